package store

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"time"
)

// Replace writes a new file beside path, and renames it once it is whole on the disk. Whatever
// happens before that, the earlier file stays. (github.com/google/renameio does this too, but not
// on Windows.)
func Replace(path string, write func(io.Writer) error) error {
	draft, err := WriteDraft(path, write)
	if err != nil {
		return err
	}
	return draft.Commit()
}

// Draft is a whole file that has not taken its place yet.
type Draft struct{ temporary, target string }

// targetOf follows a link, unless that leads to a read-only file. Model caches share those.
func targetOf(path string) (target string, old os.FileInfo, err error) {
	old, err = os.Stat(path)
	if err != nil {
		return path, nil, nil // creating the draft tells what is wrong, if anything is
	}
	if !old.Mode().IsRegular() {
		return "", nil, fmt.Errorf("%s is not a regular file", path)
	}
	if _, err := os.Readlink(path); err == nil && old.Mode().Perm()&0o222 == 0 {
		return path, nil, nil
	}
	target, err = filepath.EvalSymlinks(path)
	return target, old, err
}

// WriteDraft is the first half of Replace.
func WriteDraft(path string, write func(io.Writer) error) (_ Draft, err error) {
	path, old, err := targetOf(path)
	if err != nil {
		return Draft{}, err
	}
	mode := os.FileMode(0o666)
	if old != nil {
		mode = old.Mode().Perm()
	}
	name := fmt.Sprintf(".amp-%010x.tmp", rand.Uint64N(1<<40))
	d := Draft{filepath.Join(filepath.Dir(path), name), path}
	file, err := os.OpenFile(d.temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return Draft{}, fmt.Errorf("writing %s: %w", path, err)
	}
	w := bufio.NewWriter(file)
	if err = write(w); err == nil && old != nil {
		err = file.Chmod(mode) // whatever the umask
	}
	if err == nil {
		err = cmp.Or(w.Flush(), file.Sync())
	}
	if err := cmp.Or(err, file.Close()); err != nil {
		return Draft{}, errors.Join(fmt.Errorf("writing %s: %w", path, err), d.Discard())
	}
	return d, nil
}

// Discard removes d.
func (d Draft) Discard() error { return os.Remove(d.temporary) }

// Commit puts d in its place. If it cannot, d stays, and the error says where.
func (d Draft) Commit() error {
	if runtime.GOOS == "windows" {
		// It refuses to replace a file while a reader, such as a virus scanner, has it open.
		return d.rename(os.Rename, 2*time.Second)
	}
	if err := d.rename(os.Rename, 0); err != nil {
		return err
	}
	// Some file systems cannot sync a folder, and the file is in its place either way.
	if folder, err := os.Open(filepath.Dir(d.target)); err == nil {
		_ = folder.Sync()
		_ = folder.Close()
	}
	return nil
}

func (d Draft) rename(rename func(from, to string) error, patience time.Duration) error {
	err := rename(d.temporary, d.target)
	for pause := 10 * time.Millisecond; err != nil && pause < patience; pause *= 2 {
		time.Sleep(pause)
		err = rename(d.temporary, d.target)
	}
	if err != nil {
		return fmt.Errorf("%s could not be replaced, so the new file is kept as %s: %w", d.target, d.temporary, err)
	}
	return nil
}
