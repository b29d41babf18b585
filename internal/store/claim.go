package store

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"

	"github.com/gofrs/flock"
)

// claim is a locked file that says that the drafts with its name are in use. The lock ends with its
// process, so any other drafts are leftovers of one that was killed.
type claim struct {
	stem string
	lock *flock.Flock
}

const lockSuffix, draftSuffix = ".lock", ".tmp"

var leftover = regexp.MustCompile(`^(\.amp-[0-9a-f]{10})(\.lock|(-\d+)?\.tmp)$`)

// newClaim first sweeps the folder, since its leftovers may have filled the disk.
func newClaim(folder string) (*claim, error) {
	sweep(folder)
	for {
		stem := filepath.Join(folder, fmt.Sprintf(".amp-%010x", rand.Uint64N(1<<40)))
		if err := os.WriteFile(stem+lockSuffix, nil, 0o666); err != nil {
			return nil, err
		}
		c := &claim{stem, existingLock(stem)}
		// Where a file system has no locks, no sweep gets one either.
		locked, err := c.lock.TryLock()
		if _, gone := os.Stat(stem + lockSuffix); gone == nil && (locked || err != nil) {
			return c, nil
		}
		c.release() // another's sweep came before the lock
	}
}

func existingLock(stem string) *flock.Flock {
	return flock.New(stem+lockSuffix, flock.SetFlag(os.O_RDWR))
}

func (c *claim) draftPath(number int) string { return fmt.Sprint(c.stem, "-", number, draftSuffix) }

func (c *claim) release() {
	_ = os.Remove(c.lock.Path()) // while it is locked, so that nobody takes it in between
	_ = c.lock.Close()
	_ = os.Remove(c.lock.Path()) // Windows removes no open file
}

// sweep removes what it can.
func sweep(folder string) {
	entries, _ := os.ReadDir(folder)
	for _, entry := range entries {
		match := leftover.FindStringSubmatch(entry.Name())
		if match == nil {
			continue
		}
		c := &claim{lock: existingLock(filepath.Join(folder, match[1]))}
		if locked, err := c.lock.TryLock(); locked || errors.Is(err, fs.ErrNotExist) {
			c.release()
			_ = os.Remove(filepath.Join(folder, entry.Name()))
		}
	}
}
