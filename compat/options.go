package compat

import (
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"strings"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/internal/stock"
)

// Options applies each option to a stock machine of its own, and reads what changed there.
func (a *access) Options(opts []G.VMOpt) (stock.Options, error) {
	var all stock.Options
	for _, opt := range opts {
		if opt == nil {
			return all, errors.New("a VM option is nil")
		}
		if err := readOption(opt, &all); err != nil {
			return all, fmt.Errorf("the VM option %s: %w", optionName(opt), err)
		}
	}
	return all, nil
}

func readOption(opt G.VMOpt, into *stock.Options) (err error) {
	machine, plain := newMachine(), newMachine()
	defer func() {
		if recover() != nil {
			err = errors.New("a tape machine does not take it")
		}
	}()
	opt(machine)
	into.Probes = append(into.Probes, machine)
	f := fieldsOf(machine)
	// like reports whether the option set the flags that another one sets.
	like := func(other G.VMOpt) bool {
		reference := newMachine()
		other(reference)
		bits := flags(fieldsOf(reference), "runFlags") &^ flags(fieldsOf(plain), "runFlags")
		return flags(f, "runFlags")&bits == bits
	}
	into.Trace, into.WatchNaN, into.WatchInf = into.Trace || like(G.TraceExec()), into.WatchNaN || like(G.WithNaNWatch()), into.WatchInf || like(G.WithInfWatch())
	into.BindsDuals = into.BindsDuals || like(G.BindDualValues())
	into.Eval = into.Eval || f.has("evalMode") && get[bool](f, "evalMode")
	into.Duals = append(into.Duals, get[G.Nodes](f, "bindNodesDV")...)
	if program := get[any](f, "p"); f.err == nil {
		p := fieldsOf(program)
		if g := get[*G.ExprGraph](p, "g"); p.err != nil {
			return p.err
		} else if len(g.ByName(probeName)) == 0 {
			into.Graph = g
		}
	}
	switch get[tensor.Engine](f, "Engine").(type) {
	case G.StandardEngine, tensor.StdEng, tensor.Float32Engine, tensor.Float64Engine:
	default:
		return errors.Join(f.err, errors.New("the wrapper runs its own kernels, not another engine"))
	}
	for _, name := range []string{"logger", "watchNodes", "watchRegs", "watchNodeIDs"} {
		if f.has(name) && !f.value.FieldByName(name).IsZero() {
			into.Logging = optionName(opt)
		}
	}
	if flags(f, "logFlags") != flags(fieldsOf(plain), "logFlags") || optionName(opt) == "WithPointerWatch" {
		into.Logging = optionName(opt)
	}
	return f.err
}

const probeName = "compat's probe"

func newMachine() G.VM {
	g := G.NewGraph()
	G.NewScalar(g, G.Float32, G.WithName(probeName))
	return G.NewTapeMachine(g)
}

// flags reads a set of bits, whose width differs between releases.
func flags(f *fields, name string) uint64 {
	field := f.value.FieldByName(name)
	if !field.IsValid() || !field.CanUint() {
		f.lacks(name, reflect.TypeFor[uint16]())
		return 0
	}
	return field.Uint()
}

// optionName returns the name of the function that made opt, such as "WithLogger".
func optionName(opt G.VMOpt) string {
	parts := strings.Split(runtime.FuncForPC(reflect.ValueOf(opt).Pointer()).Name(), ".")
	return parts[max(0, len(parts)-2)]
}
