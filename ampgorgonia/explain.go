package ampgorgonia

import (
	"fmt"
	"strings"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/internal/binding"
	"github.com/ampgorgonia/amp/internal/compile/autocast"
	"github.com/ampgorgonia/amp/internal/engine"
	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/tensors"
)

// Plan is how a machine runs its graph.
type Plan struct {
	// Kernels names the routines that were chosen for this processor, such as "avx2".
	Kernels   string
	Precision tensor.Dtype
	// Nodes is the forward nodes that are computed, each after its sources.
	Nodes []NodePlan
	// Memory is what a step needs, and FP32Memory what it would need with tensor.Float32.
	Memory, FP32Memory Memory
	// Moved is the nodes that checks have moved to a wider type so far.
	Moved G.Nodes
	// FP8 is the products that read 8-bit operands.
	FP8 G.Nodes
	// Warnings names what will be slow: the foreign ops on large tensors.
	Warnings []string
}

// NodePlan is how one node is computed.
type NodePlan struct {
	Node *G.Node
	// Sources is the nodes that it is computed from.
	Sources G.Nodes
	// Kind is the kind of its op, as a casting.Policy names it. It is "foreign" for an op that runs
	// through its own Do, and "input" or "layout" where nothing is computed.
	Kind string
	// Stored is the dtype of its value, if that has to go through memory. Reason says why.
	Stored tensor.Dtype
	Reason string
	// Casts is the sources that are rounded to half precision for it.
	Casts G.Nodes
}

// Explain returns the plan. It needs no run, and no bound input.
func (m *Machine) Explain() (_ *Plan, err error) {
	defer named(&err)
	if m.failure != nil {
		return nil, m.failure
	}
	own, wide, err := m.bound.Plan()
	if err != nil {
		return nil, err
	}
	module := binding.Imported(own)
	p := &Plan{Kernels: m.bound.Engine.Device.Name(), Precision: tensors.DtypeOf(m.config.format), Memory: m.memory(own), FP32Memory: m.memory(wide)}
	why, stored := autocast.Decide(module.Graph), map[*G.Node]mem.Type{}
	moved, half, inFP8 := m.bound.Moved(), m.config.format.Half(), nodesInFP8(own)
	for _, n := range m.bound.Nodes {
		if moved[n] {
			p.Moved = append(p.Moved, n)
		}
		if inFP8[n] {
			p.FP8 = append(p.FP8, n)
		}
		v := module.ValueOf(n)
		if v == nil || m.bound.IsBackward(n) || v.Op == ir.Constant {
			continue
		}
		plan := NodePlan{Node: n, Sources: m.bound.Sources(module, n), Kind: "layout"}
		base := v.Base()
		if module.NodeOf(base) == n {
			plan.Kind = base.Origin.Kind
		}
		stored[n], plan.Reason = base.Type, why[base.ID].String()
		if base.Origin.Wide && base.Type == mem.F32 && !base.Op.HasDeclaredType() {
			stored[n], plan.Reason = mem.F64, "it runs in float64"
		} else if m.config.format == mem.F32 && base.Type == mem.F32 {
			plan.Reason = "the precision is fp32"
		} else if half.IsHalf() && why[base.ID].IsHalf() {
			stored[n] = half
		}
		if moved[module.NodeOf(base)] {
			plan.Reason = "moved, since a narrower type changed the result"
		} else if base.Origin.Small {
			plan.Reason = "a product too small to gain"
		}
		if plan.Stored = n.Dtype(); stored[n] != mem.Bytes {
			plan.Stored = tensors.DtypeOf(stored[n])
		}
		for _, source := range plan.Sources {
			if half.IsHalf() && plan.Kind != "layout" && autocast.IsHalfProduct(base) && stored[source] != half {
				plan.Casts = append(plan.Casts, source)
			}
		}
		p.Nodes = append(p.Nodes, plan)
		p.warn(plan)
	}
	return p, nil
}

// largeTensor is the number of elements from which a foreign op takes longer than most kernels.
const largeTensor = 1 << 16

func (p *Plan) warn(n NodePlan) {
	largest := mem.Count(n.Node.Shape())
	for _, source := range n.Sources {
		largest = max(largest, mem.Count(source.Shape()))
	}
	if n.Kind == "foreign" && largest >= largeTensor {
		p.Warnings = append(p.Warnings, fmt.Sprintf("%s is a foreign op on %d elements: it runs through its own Do, unfused and on copies", label(n.Node), largest))
	}
}

func nodesInFP8(c *engine.Compiled) map[*G.Node]bool {
	nodes := map[*G.Node]bool{}
	for _, step := range c.Steps {
		for _, v := range step.Values {
			if v.Op == ir.MatMul && v.Args[0].Type.IsFP8() {
				nodes[binding.Imported(c).NodeOf(v)] = true
			}
		}
	}
	return nodes
}

// String is the plan as two tables, and the warnings.
func (p *Plan) String() string {
	nodes := []string{"id\tnode\tshape\tkind\tstored\twhy\tcasts"}
	for _, n := range p.Nodes {
		var casts []string
		for _, source := range n.Casts {
			casts = append(casts, fmt.Sprintf("%%%x", source.ID()))
		}
		if p.FP8.Contains(n.Node) {
			casts = append(casts, "(reads fp8)")
		}
		nodes = append(nodes, fmt.Sprintf("%%%x\t%s\t%v\t%s\t%s\t%s\t%s",
			n.Node.ID(), label(n.Node), n.Node.Shape(), n.Kind, dtypeName(n.Stored), n.Reason, strings.Join(casts, " ")))
	}
	memory := []string{"MB\tweights\tgradients\tmoments\tactivations"}
	for i, m := range []Memory{p.Memory, p.FP32Memory} {
		memory = append(memory, fmt.Sprintf("%s\t%.3f\t%.3f\t%.3f\t%.3f", []string{"this plan", "in fp32"}[i],
			float64(m.Weights)/1e6, float64(m.Gradients)/1e6, float64(m.Moments)/1e6, float64(m.Activations)/1e6))
	}
	text := fmt.Sprintf("%s on the %s kernels\n\n%s\n%s", dtypeName(p.Precision), p.Kernels, table(nodes), table(memory))
	for _, warning := range p.Warnings {
		text += "warning: " + warning + "\n"
	}
	return text
}

// Dot is the plan as a Graphviz graph. Half values are green, foreign ops orange, inputs grey and
// other values blue. A cast is a dashed edge.
func (p *Plan) Dot() string {
	// In a quoted label, only these have a meaning. An ampersand would start an entity.
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "&", "&amp;").Replace
	var text strings.Builder
	text.WriteString("digraph plan {\n\tnode [shape=box, style=filled]\n")
	drawn := map[*G.Node]bool{}
	for _, n := range p.Nodes {
		colour := "lightblue"
		switch {
		case n.Kind == "foreign":
			colour = "orange"
		case tensors.TypeOf(n.Stored).IsHalf():
			colour = "palegreen"
		case n.Kind == "input":
			colour = "gainsboro"
		}
		drawn[n.Node] = true
		fmt.Fprintf(&text, "\tn%d [fillcolor=%s, label=\"%s\\n%s %v\\n%s\"]\n", n.Node.ID(), colour, escape(label(n.Node)), escape(dtypeName(n.Stored)), n.Node.Shape(), n.Reason)
		for _, source := range n.Sources {
			style := ""
			if n.Casts.Contains(source) {
				style = fmt.Sprintf(" [style=dashed, label=\"to %s\"]", dtypeName(tensors.DtypeOf(tensors.TypeOf(p.Precision).Half())))
			}
			if drawn[source] {
				fmt.Fprintf(&text, "\tn%d -> n%d%s\n", source.ID(), n.Node.ID(), style)
			}
		}
	}
	return text.String() + "}\n"
}
