package compile

import (
	"github.com/ampgorgonia/amp/internal/compile/fuse"
	"github.com/ampgorgonia/amp/internal/compile/plan"
	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

// linker gives each stored value a slot.
type linker struct {
	*Executable
	config  Config
	watched []bool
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
		l.slotOf[v.ID] = l.FlagSlot() + len(l.buffers)
	}
	return l.slotOf[v.ID]
}

func (l *linker) Flag(v *ir.Value) (kernel.Operand, bool) {
	if !v.Checked && !l.config.Probe && !l.watched[v.ID] || v.IsInteger() {
		return kernel.Operand{}, false
	}
	word := mem.Dense(1)
	word.Offset = len(l.Checked)
	l.Checked = append(l.Checked, v)
	return kernel.Operand{Slot: l.FlagSlot(), Layout: word}, true
}

// probe adds a step that checks a value which no fused step has in its registers.
func (l *linker) probe(v *ir.Value) {
	if !v.Type.IsFloat() {
		return
	}
	if flag, ok := l.Flag(v); ok {
		at := kernel.Operand{Slot: l.Slot(v), Type: v.Type, Layout: v.Where()}
		code := []kernel.Instr{{Op: kernel.Load, At: at}, {Op: kernel.Check, At: flag}}
		l.Steps = append(l.Steps, Step{Code: asWideAs(v, &kernel.Fused{Rows: 1, Cols: v.Count(), Code: code}), Values: []*ir.Value{v}})
	}
}

// asWideAs makes the step that computes v run in float64, if v is wide, or on integers.
func asWideAs(v *ir.Value, step kernel.Step) kernel.Step {
	switch step.(type) {
	case *kernel.Fused, *kernel.Gather:
		if v.Wide || v.IsInteger() {
			return &kernel.Wide{Step: step, Integer: v.IsInteger()}
		}
	}
	return step
}

func (l *linker) size(v *ir.Value) int {
	switch v.Op {
	case ir.Pack:
		return l.config.Device.PackedSize(v.Shape[0], v.Shape[1], v.Round, v.Frozen)
	case ir.Tiled:
		return l.config.Device.(kernel.Tiler).WorkspaceSize(v.Tiling)
	}
	return v.Count() * v.Type.Size()
}

func link(g *ir.Graph, schedule *fuse.Schedule, c Config) *Executable {
	l := &linker{Executable: &Executable{Ports: portsOf(g)}, config: c, watched: watched(g, c.Watch), slotOf: make([]int, len(g.Values))}
	for _, v := range g.Values {
		if v.Op == ir.Input {
			l.probe(v)
		}
	}
	for _, group := range schedule.Groups {
		l.emit(schedule, group)
	}
	l.placeBuffers()
	return l.Executable
}

func portsOf(g *ir.Graph) (ports []Port) {
	use := func(number, size int) *Port {
		for len(ports) <= number {
			ports = append(ports, Port{})
		}
		ports[number].Size = size
		return &ports[number]
	}
	for _, v := range g.Values {
		switch {
		case v.Op == ir.Input:
			port := use(v.Port, v.Count()*v.Type.Size())
			port.Read, port.Frozen = true, v.Frozen
		case v.Op == ir.Uniform:
			const keySize = 8
			use(v.Port, keySize).Read = true
		case v.External:
			use(v.Port, v.Count()*v.Type.Size()).Written = true
		case v.Accumulate && v.Target().External:
			ports[v.Target().Port].Read = true
		}
	}
	return ports
}

func (l *linker) emit(schedule *fuse.Schedule, group *fuse.Group) {
	switch step := (Step{Code: asWideAs(group.Members[0], schedule.Emit(group, l)), Values: group.Members}); {
	case step.Code == nil:
	case group.Members[0].Frozen:
		l.Setup = append(l.Setup, step)
	default:
		l.Steps = append(l.Steps, step)
	}
	for _, v := range group.Members {
		if v.Op == ir.Foreign && !v.IsSent() || v.Op == ir.Gather || v.Op == ir.Reduce && v.Shape[2] > 1 {
			l.probe(v)
		}
	}
}

// placeBuffers lets a buffer live from the first step that names it to the last.
func (l *linker) placeBuffers() {
	firstSlot := l.FlagSlot() + 1
	lives := make([]plan.Buffer, len(l.buffers))
	for i, step := range l.Steps {
		for _, operand := range step.Code.Operands() {
			if index := operand.Slot - firstSlot; index >= 0 {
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
			l.Frozen.Slots = append(l.Frozen.Slots, firstSlot+i)
		} else {
			passing = append(passing, lives[i])
			l.Arena.Slots = append(l.Arena.Slots, firstSlot+i)
		}
	}
	l.Arena.Offsets, l.Arena.Size = plan.Offsets(passing)
	l.Frozen.Offsets, l.Frozen.Size = plan.Offsets(lasting)
	if budget := l.config.Budget; budget > 0 {
		sizes := make([]int, len(passing))
		for i, buffer := range passing {
			sizes[i] = buffer.Size
		}
		l.fit(budget, sizes, l.config.Device)
	}
}
