// Package bug turns a panic of this module's own code into an error.
package bug

import (
	"fmt"
	"runtime/debug"
)

// Error describes a panic that was just recovered, with the stack that it came from.
func Error(recovered any) error {
	return fmt.Errorf("internal error, which is no fault of the model: %v\n%s", recovered, debug.Stack())
}

// Recover stores any panic in err. It must be deferred.
func Recover(err *error) {
	if r := recover(); r != nil {
		*err = Error(r)
	}
}
