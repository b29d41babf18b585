package store

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"
)

// Replace writes a new file beside path, and renames it once it is whole on the disk. Whatever
// happens before that, the earlier file stays. (github.com/google/renameio does this too, but not
// on Windows.)
func Replace(path string, write func(io.Writer) error) error {
	var drafts Drafts
	defer drafts.Discard()
	if err := drafts.Write(path, write); err != nil {
		return err
	}
	return drafts.Commit()
}

// Drafts is whole files that have not taken their places yet. It must be discarded in the end.
type Drafts struct {
	waiting []draft
	// claims is by folder.
	claims map[string]*claim
}

type draft struct{ temporary, target string }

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

// RemoveTarget removes the file that a draft for path would replace, if there is one.
func RemoveTarget(path string) error {
	target, _, err := targetOf(path)
	if err != nil {
		return err
	}
	if err := os.Remove(target); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Write adds a draft.
func (d *Drafts) Write(path string, write func(io.Writer) error) error {
	path, old, err := targetOf(path)
	if err != nil {
		return err
	}
	mode := os.FileMode(0o666)
	if old != nil {
		mode = old.Mode().Perm()
	}
	file, err := d.create(path, mode)
	if err != nil {
		return fmt.Errorf("writing %s: %w", path, err)
	}
	w := bufio.NewWriter(file)
	if err = write(w); err == nil && old != nil {
		err = file.Chmod(mode) // whatever the umask
	}
	if err == nil {
		err = cmp.Or(w.Flush(), file.Sync())
	}
	if err := cmp.Or(err, file.Close()); err != nil {
		return fmt.Errorf("writing %s: %w", path, err)
	}
	return nil
}

func (d *Drafts) create(target string, mode os.FileMode) (*os.File, error) {
	folder := filepath.Dir(target)
	if d.claims[folder] == nil {
		c, err := newClaim(folder)
		if err != nil {
			return nil, err
		}
		if d.claims == nil {
			d.claims = map[string]*claim{}
		}
		d.claims[folder] = c
	}
	temporary := d.claims[folder].draftPath(len(d.waiting))
	d.waiting = append(d.waiting, draft{temporary, target})
	return os.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
}

// Discard removes the drafts that are not committed. Any that it cannot are swept up by a later write.
func (d *Drafts) Discard() {
	for _, waiting := range d.waiting {
		_ = os.Remove(waiting.temporary)
	}
	for _, c := range d.claims {
		c.release()
	}
	*d = Drafts{}
}

// Commit puts the drafts in their places, in their order. One that it cannot stays, and the error says where.
func (d *Drafts) Commit() (err error) {
	var patience time.Duration
	if runtime.GOOS == "windows" {
		// It refuses to replace a file while a reader, such as a virus scanner, has it open.
		patience = 2 * time.Second
	}
	for _, waiting := range d.waiting {
		err = errors.Join(err, waiting.rename(os.Rename, patience))
	}
	d.waiting = nil
	for path := range d.claims {
		// Some file systems cannot sync a folder, and the file is in its place either way.
		if folder, err := os.Open(path); err == nil {
			_ = folder.Sync()
			_ = folder.Close()
		}
	}
	return err
}

func (d draft) rename(rename func(from, to string) error, patience time.Duration) error {
	err := rename(d.temporary, d.target)
	for pause := 10 * time.Millisecond; err != nil && pause < patience; pause *= 2 {
		time.Sleep(pause)
		err = rename(d.temporary, d.target)
	}
	if err == nil {
		return nil
	}
	kept := strings.TrimSuffix(d.temporary, draftSuffix) + ".kept" // which no sweep removes
	if os.Rename(d.temporary, kept) != nil {
		kept = d.temporary
	}
	return fmt.Errorf("%s could not be replaced, so the new file is kept as %s: %w", d.target, kept, err)
}
