package engine

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/check"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

// foreignCalls stands between a program and the user's ops. A trial calls one again only if that has no state and
// draws no random numbers. Otherwise it goes on from the result that the run has got.
type foreignCalls struct {
	recording bool
	// repeating says that the run is no trial, and takes the place of the earlier one.
	repeating bool
	// calls is those of the latest run that was recorded, and earlier those that it was a trial of.
	calls, earlier []*foreignCall
}

type foreignCall struct {
	// turn counts the earlier calls of the same callee in the run.
	callee, turn int
	args         []mem.Buffer
	result       mem.Buffer
	// mayBePure says that nothing has shown the op to have state or to be random. tested says that it has been
	// given the same arguments again.
	mayBePure, tested bool
}

// record applies to the next run. earlier may be nil.
func (f *foreignCalls) record(earlier []*foreignCall) {
	*f = foreignCalls{recording: true, earlier: earlier}
}

// recordRepeat is record for a run that counts. An op gets a second call only if its arguments have changed.
func (f *foreignCalls) recordRepeat(earlier []*foreignCall) {
	*f = foreignCalls{recording: true, repeating: true, earlier: earlier}
}

func (f *foreignCalls) forget() { *f = foreignCalls{} }

func (f *foreignCalls) around(host kernel.Backend, m *Module) kernel.Callees {
	wrapped := make(kernel.Callees, len(m.Callees))
	for i, callee := range m.Callees {
		wrapped[i] = func(result mem.Buffer, args []mem.Buffer) error {
			if !f.recording {
				return callee(result, args)
			}
			call := &foreignCall{callee: i}
			for findCall(f.calls, i, call.turn) != nil {
				call.turn++
			}
			for _, arg := range args {
				call.args = append(call.args, cloned(arg))
			}
			f.calls = append(f.calls, call)
			earlier := findCall(f.earlier, i, call.turn)
			if earlier == nil || f.repeating && !slices.EqualFunc(args, earlier.args, sameBytes) {
				return call.first(m, result)
			}
			if f.repeating {
				*call = *earlier
			}
			return earlier.again(host, m, result, args)
		}
	}
	return wrapped
}

func (c *foreignCall) first(m *Module, result mem.Buffer) error {
	before, known := m.StateOfCallee(c.callee)
	err := m.Callees[c.callee](result, c.args)
	after, stillKnown := m.StateOfCallee(c.callee)
	c.result, c.mayBePure = cloned(result), known && stillKnown && before == after
	return err
}

// again gives a trial the result for its own arguments, or else an estimate of that.
func (c *foreignCall) again(host kernel.Backend, m *Module, result mem.Buffer, args []mem.Buffer) error {
	callee, differ := m.Callees[c.callee], !slices.EqualFunc(args, c.args, sameBytes)
	if differ && c.mayBePure && !c.tested {
		c.tested = true
		c.mayBePure = callee(result, c.args) == nil && sameBytes(result, c.result)
	}
	if differ && c.mayBePure {
		return callee(result, args)
	}
	copy(mem.As[byte](result), mem.As[byte](c.result))
	for i, arg := range args {
		if !sameBytes(arg, c.args[i]) {
			check.CarryOver(host, result, c.args[i], arg)
		}
	}
	return nil
}

func findCall(calls []*foreignCall, callee, turn int) *foreignCall {
	for _, call := range calls {
		if call.callee == callee && call.turn == turn {
			return call
		}
	}
	return nil
}

func sameBytes(x, y mem.Buffer) bool { return slices.Equal(mem.As[byte](x), mem.As[byte](y)) }

func cloned(b mem.Buffer) mem.Buffer {
	copied := mem.Alloc(b.Type, b.Len)
	copy(mem.As[byte](copied), mem.As[byte](b))
	return copied
}
