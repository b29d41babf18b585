package mem

import (
	"errors"
	"fmt"
	"sync/atomic"
)

// checkedSize is how many bytes may be allocated between two trials, each of which costs two system calls.
const checkedSize = 32 << 20

// unchecked counts those since the last trial that succeeded.
var unchecked atomic.Int64

// CheckRoom returns an error if the system would refuse an allocation of so many bytes. Go itself
// would end the program.
func CheckRoom(size int) error {
	if size < 0 {
		return errors.New("the size of an allocation overflows")
	}
	if unchecked.Add(int64(min(size, checkedSize))) < checkedSize {
		return nil
	}
	if err := tryMapping(size); err != nil {
		return fmt.Errorf("allocating %.1f MB: %w", float64(size)/1e6, err)
	}
	unchecked.Store(0)
	return nil
}
