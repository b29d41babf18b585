package cuda

import (
	"fmt"
	"os"
	"strings"

	"github.com/ampgorgonia/amp/internal/compile/plan"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/kernels/cuda/internal/source"
)

// planner turns steps into calls to the driver. Its slots are the program's, one for the words that
// report bad indices, and then the temporaries.
type planner struct {
	*sequence
	calls []call
	// misalignments holds each address of the program's, modulo 16.
	misalignments []int
	// temporaries holds their sizes and lives, in steps until merge counts those in calls. copies holds the matrices that some of them hold.
	temporaries []plan.Buffer
	copies      map[string]copied
	// tabled is the matrices that cuBLAS finds by a table of addresses.
	tabled []kernel.Operand
	// tileSize is the most elements of a tile, and bandSize those of a copy of windows.
	tileSize, bandSize int
	// step is the index of the one that is being planned.
	step int
}

// plan returns the calls of all the steps. The order must be up to date.
func (s *sequence) plan(misalignments []int) (*planner, error) {
	// These are large enough to fill the largest GPU many times over, and take 64 MB each.
	p := &planner{sequence: s, misalignments: misalignments, copies: map[string]copied{}, tileSize: 1 << 24, bandSize: 1 << 25}
	if strings.Contains(os.Getenv("AMP_DEBUG"), "tiles") {
		p.tileSize, p.bandSize = 1<<12, 1<<10
	}
	for ; p.step < len(s.steps); p.step++ {
		if err := p.planStep(s.steps[p.step]); err != nil {
			return nil, &kernel.StepError{Index: p.step, Err: err}
		}
	}
	p.merge()
	return p, nil
}

// call launches a kernel, or else is run.
type call struct {
	// It serves one step, and perhaps that one's tails, which come next.
	step, tails int
	kernel      *source.Kernel
	function    handle
	run         func() error
	// temporaries is the slots of those that it uses.
	temporaries []int
	// copies is the operands of a product that it puts into one of those.
	copies []kernel.Operand
}

func (p *planner) firstTemporary() int { return len(p.misalignments) + 1 }

func (p *planner) IsAligned(o kernel.Operand, bytes int) bool {
	start := o.Layout.Offset * o.Type.Size()
	if o.Slot < len(p.misalignments) {
		start += p.misalignments[o.Slot]
	}
	return start%bytes == 0
}

func (p *planner) Temporary(t mem.Type, n int) kernel.Operand {
	const alignment = 256 // which some algorithms of cuBLAS ask for
	p.temporaries = append(p.temporaries, plan.Buffer{Size: ceilDiv(n*t.Size(), alignment) * alignment, First: p.step, Last: p.step})
	return kernel.Operand{Slot: p.firstTemporary() + len(p.temporaries) - 1, Type: t, Layout: mem.Dense(n)}
}

// add takes the operands that may be temporaries.
func (p *planner) add(run func() error, operands ...kernel.Operand) {
	p.calls = append(p.calls, call{step: p.step, run: run, temporaries: p.temporariesOf(operands)})
}

func (p *planner) temporariesOf(operands []kernel.Operand) (slots []int) {
	for _, o := range operands {
		if o.Slot >= p.firstTemporary() {
			slots = append(slots, o.Slot)
		}
	}
	return slots
}

func (p *planner) launch(kernels []*source.Kernel, err error) error {
	if err != nil {
		return fmt.Errorf("cuda: %w", err)
	}
	p.addKernels(kernels)
	return nil
}

func (p *planner) addKernels(kernels []*source.Kernel) {
	for _, k := range kernels {
		p.calls = append(p.calls, call{step: p.step, kernel: k, temporaries: p.temporariesOf(k.Pointers())})
	}
}

func (p *planner) planStep(step kernel.Step) error {
	defer p.forgetCopiesOf(step)
	switch step := step.(type) {
	case *kernel.Fused:
		return p.fused(step)
	case *kernel.Tiled:
		return p.tiled(step)
	case *kernel.Pack:
		return p.launch(source.Fused(conversion(packed(step.Dst.Slot, step.K, step.N, step.Round), step.Src), p))
	case *kernel.Gather:
		return p.gather(step)
	case *kernel.Call:
		if step.Callee == kernel.CopyBytes {
			p.copyBytes(step.Result, step.Args[0])
		} else {
			p.add(func() error { return p.callHost(step) })
		}
	case *kernel.Wide:
		onHost, err := loadOnHost(step)
		if err != nil {
			return err
		}
		p.add(func() error { return p.runOnHost(step, onHost) })
	}
	return nil
}

// fused moves on past any tails.
func (p *planner) fused(f *kernel.Fused) (err error) {
	if f.Product != nil {
		if f, err = p.product(f); f == nil {
			return err
		}
	}
	tails := p.tailsOf(f)
	if err := p.launch(source.Fused(f, p, tails...)); err != nil {
		return err
	}
	p.calls[len(p.calls)-1].tails = len(tails)
	for _, tail := range tails {
		p.step++
		p.forgetCopiesOf(tail)
	}
	return nil
}

func conversion(dst, src kernel.Operand) *kernel.Fused {
	return &kernel.Fused{Rows: 1, Cols: src.Layout.Count(), Code: []kernel.Instr{{Op: kernel.Load, At: src}, {Op: kernel.Store, At: dst}}}
}

func (p *planner) copyBytes(dst, src kernel.Operand) {
	p.add(func() error {
		return p.check("copying", p.MemcpyDtoD(p.addressOf(dst), p.addressOf(src), uintptr(p.slots.Buffer(dst).Size()), p.stream))
	})
}

func (p *planner) gather(g *kernel.Gather) error {
	if g.Reversed && !g.Accumulate {
		p.add(func() error {
			return p.check("clearing memory", p.Memset(p.addressOf(g.Table), 0, uintptr(p.slots.Buffer(g.Table).Size()), p.stream))
		})
	}
	return p.launch(source.Gather(g, p.badWord(), p))
}

// badWord is where the step reports an index that is out of range.
func (p *planner) badWord() kernel.Operand {
	return kernel.Operand{Slot: len(p.misalignments), Layout: mem.Layout{Offset: p.step}}
}
