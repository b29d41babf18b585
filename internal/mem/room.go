package mem

import (
	"errors"
	"fmt"
)

// checkedSize is the least size whose allocation is tried beforehand. Trying costs two system calls.
const checkedSize = 32 << 20

// CheckRoom returns an error if the system would refuse an allocation of so many bytes. Go itself
// would end the program.
func CheckRoom(size int) error {
	if size < 0 {
		return errors.New("the size of an allocation overflows")
	}
	if size < checkedSize {
		return nil
	}
	if err := tryMapping(size); err != nil {
		return fmt.Errorf("allocating %.1f MB: %w", float64(size)/1e6, err)
	}
	return nil
}
