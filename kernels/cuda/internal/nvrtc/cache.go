package nvrtc

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/ampgorgonia/amp/internal/store"
)

const imageSuffix = ".kernel"

// Cache keeps images in a folder, which processes may share. A file appears whole or not at all, and begins with a
// checksum. Any failure of the folder only costs a compilation.
type Cache struct {
	// Folder is empty if nothing is to be kept.
	Folder string
	// Limit is the bytes that the folder may hold when a process first adds to it.
	Limit int64
	trim  sync.Once
}

// UsersCache returns the one that AMP_CUDA_CACHE names, or else one among the user's caches.
func UsersCache() *Cache {
	c := &Cache{Folder: os.Getenv("AMP_CUDA_CACHE"), Limit: 1 << 30}
	if c.Folder == "off" {
		c.Folder = ""
	} else if all, err := os.UserCacheDir(); c.Folder == "" && err == nil {
		c.Folder = filepath.Join(all, "ampgorgonia", "cuda")
	}
	return c
}

// Compile is that of the compiler, unless a process has done it before.
func (c *Cache) Compile(compiler *Compiler, source, target string) ([]byte, error) {
	var major, minor int32
	if c.Folder == "" || compiler.Version(&major, &minor) != 0 {
		return compiler.Compile(source, target)
	}
	key := sha256.Sum256(fmt.Appendln(nil, major, minor, optionsFor(target), source))
	checksum := func(image []byte) []byte {
		sum := sha256.Sum256(slices.Concat(key[:], image))
		return sum[:]
	}
	path := filepath.Join(c.Folder, fmt.Sprintf("%x%s", key, imageSuffix))
	if file, err := os.ReadFile(path); err == nil && len(file) > sha256.Size && bytes.HasPrefix(file, checksum(file[sha256.Size:])) {
		return file[sha256.Size:], nil
	}
	image, err := compiler.Compile(source, target)
	if err == nil && os.MkdirAll(c.Folder, 0o700) == nil {
		c.trim.Do(c.dropOldest)
		_ = store.Replace(path, func(w io.Writer) error {
			_, err := w.Write(slices.Concat(checksum(image), image))
			return err
		})
	}
	return image, err
}

// dropOldest removes only images, since the user may have named a folder that holds more.
func (c *Cache) dropOldest() {
	entries, _ := os.ReadDir(c.Folder) // of which there are then none
	var images []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && strings.HasSuffix(entry.Name(), imageSuffix) && len(entry.Name()) == 2*sha256.Size+len(imageSuffix) {
			images = append(images, info)
		}
	}
	slices.SortFunc(images, func(x, y fs.FileInfo) int { return y.ModTime().Compare(x.ModTime()) })
	kept := int64(0)
	for _, image := range images {
		if kept += image.Size(); kept > c.Limit {
			_ = os.Remove(filepath.Join(c.Folder, image.Name())) // which another process may have done
		}
	}
}
