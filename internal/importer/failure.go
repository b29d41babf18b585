package importer

import (
	"fmt"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/bug"
)

// failure carries an error up through the importer's recursion, to catch. It never leaves this package.
type failure struct{ error }

func fail(n *G.Node, format string, args ...any) {
	panic(failure{fmt.Errorf("node %v: %w", Name{n}, fmt.Errorf(format, args...))})
}

// catch runs f, and returns what it failed with. Any other panic is a bug of ours.
func catch(f func()) (err error) {
	defer func() {
		switch r := recover().(type) {
		case nil:
		case failure:
			err = r.error
		default:
			err = bug.Error(r)
		}
	}()
	f()
	return nil
}

// Guarded runs a user's op, and turns a panic into an error.
func Guarded(f func() error) (err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("its op panicked: %v", r)
		}
	}()
	return f()
}
