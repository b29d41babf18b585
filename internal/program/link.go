package program

import (
	"github.com/ampgorgonia/amp/internal/compile/fuse"
	"github.com/ampgorgonia/amp/internal/compile/plan"
	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

// linker gives each stored value a slot. The ports come first, then the flags, then the buffers.
type linker struct {
	*Program
	config  Config
	slotOf  []int
	buffers []*ir.Value
}

func (l *linker) Slot(v *ir.Value) int {
	switch {
	case v.Op == ir.Filled:
		return l.Slot(v.Args[0])
	case v.Op.IsLeaf() || v.External:
		return v.Port
	case l.slotOf[v.ID] == 0:
		l.buffers = append(l.buffers, v)
		l.slotOf[v.ID] = l.ports + len(l.buffers)
	}
	return l.slotOf[v.ID]
}

func (l *linker) Flag(v *ir.Value) (kernel.Operand, bool) {
	if !v.Checked && !l.config.Probe {
		return kernel.Operand{}, false
	}
	word := mem.Dense(1)
	word.Offset = len(l.checked)
	l.checked = append(l.checked, v)
	return kernel.Operand{Slot: l.ports, Layout: word}, true
}

// probe adds a step that checks a value which no fused step has in its registers.
func (l *linker) probe(v *ir.Value) {
	if !v.Type.IsFloat() {
		return
	}
	if flag, ok := l.Flag(v); ok {
		at := kernel.Operand{Slot: l.Slot(v), Type: v.Type, Layout: v.Where()}
		code := []kernel.Instr{{Op: kernel.Load, At: at}, {Op: kernel.Check, At: flag}}
		l.Steps = append(l.Steps, Step{Code: &kernel.Fused{Rows: 1, Cols: v.Count(), Code: code}, Values: []*ir.Value{v}})
	}
}

func (l *linker) size(v *ir.Value) int {
	if v.Op == ir.Pack && l.config.Device != nil {
		return l.config.Device.PackedSize(v.Shape[0], v.Shape[1], v.Round)
	} else if v.Op == ir.Pack {
		return l.config.Backend.PackedSize(v.Shape[0], v.Shape[1], v.Round)
	}
	return v.Count() * v.Type.Size()
}

func link(g *ir.Graph, schedule *fuse.Schedule, c Config) *Program {
	p := &Program{backend: c.Backend}
	for _, v := range g.Values {
		p.ports = max(p.ports, v.Port+1)
	}
	if c.Device != nil {
		p.remote = newRemote(c.Device, g, p.ports)
	}
	l := &linker{Program: p, config: c, slotOf: make([]int, len(g.Values))}
	for _, v := range g.Values {
		if v.Op == ir.Input {
			l.probe(v)
		}
	}
	for _, group := range schedule.Groups {
		switch step := (Step{Code: schedule.Emit(group, l), Values: group.Members}); {
		case step.Code == nil:
		case group.Members[0].Frozen:
			p.setup = append(p.setup, step)
		default:
			p.Steps = append(p.Steps, step)
		}
		for _, v := range group.Members {
			if v.Op == ir.Foreign || v.Op == ir.Gather || v.Op == ir.Scatter || v.Op == ir.Reduce && v.Shape[2] > 1 {
				l.probe(v)
			}
		}
	}
	for _, step := range p.Steps {
		if call, ok := step.Code.(*kernel.Call); ok {
			call.Func = func(result mem.Buffer, args []mem.Buffer) error { return c.Callees.Call(call.Callee, result, args) }
		}
	}
	lives := make([]plan.Buffer, len(l.buffers))
	for i, step := range p.Steps {
		for _, operand := range step.Code.Operands() {
			if index := operand.Slot - p.ports - 1; index >= 0 {
				if lives[index].Size == 0 {
					lives[index] = plan.Buffer{Size: l.size(l.buffers[index]), First: i}
				}
				lives[index].Last = i
			}
		}
	}
	var passing, lasting []plan.Buffer
	for i, v := range l.buffers {
		if v.Frozen {
			lasting = append(lasting, plan.Buffer{Size: lives[i].Size})
			p.frozen.slots = append(p.frozen.slots, p.ports+1+i)
		} else {
			passing = append(passing, lives[i])
			p.arena.slots = append(p.arena.slots, p.ports+1+i)
		}
	}
	p.arena.offsets, p.arena.size = plan.Offsets(passing)
	p.frozen.offsets, p.frozen.size = plan.Offsets(lasting)
	p.flags = make([]uint32, len(p.checked))
	p.slots = make(kernel.Slots, p.ports+1+len(l.buffers))
	p.slots[p.ports] = mem.Of(mem.F32, p.flags).Data
	return p
}
