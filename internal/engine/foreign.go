package engine

import (
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

// foreignCalls stands between a program and the user's ops. Those may have state, or draw random numbers, so a
// check does not call them again: it gives each trial the results of the first.
type foreignCalls struct {
	recording bool
	// calls is those of the latest run that was recorded, and earlier those whose results it was given.
	calls, earlier []foreignCall
}

type foreignCall struct {
	// turn counts the earlier calls of the same callee in the run.
	callee, turn int
	args         []mem.Buffer
	result       mem.Buffer
}

// record applies to the next run. earlier may be nil.
func (f *foreignCalls) record(earlier []foreignCall) {
	*f = foreignCalls{recording: true, earlier: earlier}
}

func (f *foreignCalls) forget() { *f = foreignCalls{} }

func (f *foreignCalls) around(callees kernel.Callees) kernel.Callees {
	wrapped := make(kernel.Callees, len(callees))
	for i, callee := range callees {
		wrapped[i] = func(result mem.Buffer, args []mem.Buffer) error {
			if !f.recording {
				return callee(result, args)
			}
			call := foreignCall{callee: i}
			for findCall(f.calls, i, call.turn) != nil {
				call.turn++
			}
			for _, arg := range args {
				call.args = append(call.args, cloned(arg))
			}
			if earlier := findCall(f.earlier, i, call.turn); earlier != nil {
				copy(mem.As[byte](result), mem.As[byte](earlier.result))
			} else if err := callee(result, args); err != nil {
				return err
			} else {
				call.result = cloned(result)
			}
			f.calls = append(f.calls, call)
			return nil
		}
	}
	return wrapped
}

func findCall(calls []foreignCall, callee, turn int) *foreignCall {
	for i := range calls {
		if calls[i].callee == callee && calls[i].turn == turn {
			return &calls[i]
		}
	}
	return nil
}

func cloned(b mem.Buffer) mem.Buffer {
	copied := mem.Alloc(b.Type, b.Len)
	copy(mem.As[byte](copied), mem.As[byte](b))
	return copied
}
