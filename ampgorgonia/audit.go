package ampgorgonia

import (
	"fmt"
	"math"
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/dtypes"
	"github.com/ampgorgonia/amp/internal/importer"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/state"
	"github.com/ampgorgonia/amp/internal/tensors"
)

// Audit compares one batch in a machine's precision with fp32.
type Audit struct {
	Precision tensor.Dtype
	// Scale is the loss scale at which the gradients were judged.
	Scale float64
	// Layers has an entry for each matrix product and convolution, in the order of the graph.
	Layers []LayerAudit

	history []state.Sample
}

// LayerAudit is about the result of one product, and that result's gradient.
type LayerAudit struct {
	Node *G.Node
	// Error and GradientError are the Euclidean distances from fp32's, as shares of fp32's norms.
	Error, GradientError float64
	// Underflow and Overflow are the shares of the fp32 gradient's nonzero elements that, times the
	// scale, round to zero and to Inf. A product in FP8 has a scale of its own.
	Underflow, Overflow float64

	// exponents counts those elements, unscaled, by their binary exponent.
	exponents map[int]int
}

// Audit runs the values that the inputs hold now, in the machine's precision and in fp32. It changes
// no value, gradient or statistic.
func (m *Machine) Audit() (_ *Audit, err error) {
	defer named(&err)
	if m.failure != nil {
		return nil, m.failure
	}
	status := m.bound.Status(true)
	a := &Audit{Precision: tensors.DtypeOf(m.config.format), Scale: status.Scale, history: status.History}
	var compared G.Nodes
	for _, n := range m.bound.Nodes {
		if m.bound.IsProduct(n) && !m.bound.IsBackward(n) && importer.TypeOf(n).IsFloat() {
			a.Layers, compared = append(a.Layers, LayerAudit{Node: n}), append(compared, n)
			if slices.Contains(m.bound.Costs, m.bound.CostOf(n)) {
				compared = append(compared, n.Deriv())
			}
		}
	}
	got, err := m.bound.Evaluate(compared, m.config.format, a.Scale)
	if err != nil {
		return nil, err
	}
	want, err := m.bound.Evaluate(compared, mem.F32, 1)
	if err != nil {
		return nil, err
	}
	inFP8, err := m.productsInFP8()
	if err != nil {
		return nil, err
	}
	stored, _ := dtypes.LimitsOf(tensors.DtypeOf(m.config.format.Half()))
	for i := range a.Layers {
		layer := &a.Layers[i]
		grad := layer.Node.Deriv()
		layer.Error, layer.GradientError = distance(got[layer.Node], want[layer.Node]), distance(got[grad], want[grad])
		scale, limits := a.Scale, stored
		if inFP8.Contains(layer.Node) {
			limits, _ = dtypes.LimitsOf(dtypes.Float8E5M2)
			scale = limits.Max / largest(want[grad])
		}
		layer.judge(want[grad], scale, limits)
	}
	return a, nil
}

func (m *Machine) productsInFP8() (G.Nodes, error) {
	if !m.config.format.IsFP8() {
		return nil, nil
	}
	plan, err := m.Explain()
	if err != nil {
		return nil, err
	}
	return plan.FP8, nil
}

func largest(numbers []float32) (size float64) {
	for _, x := range numbers {
		size = max(size, math.Abs(float64(x)))
	}
	return size
}

func distance(got, want []float32) float64 {
	var off, norm float64
	for i, x := range want {
		d := float64(got[i]) - float64(x)
		off, norm = off+d*d, norm+float64(x)*float64(x)
	}
	if off == 0 {
		return 0
	}
	return math.Sqrt(off / norm)
}

func (l *LayerAudit) judge(grads []float32, scale float64, limits dtypes.Limits) {
	l.exponents = map[int]int{}
	nonzero := 0.0
	for _, g := range grads {
		if g == 0 {
			continue
		}
		nonzero++
		size := math.Abs(float64(g))
		if size <= math.MaxFloat32 {
			l.exponents[math.Ilogb(size)]++
		}
		if size*scale <= limits.SmallestSubnormal/2 {
			l.Underflow++
		} else if !(size*scale < limits.Max+math.Ldexp(limits.Epsilon/2, math.Ilogb(limits.Max))) {
			l.Overflow++
		}
	}
	l.Underflow, l.Overflow = l.Underflow/max(1, nonzero), l.Overflow/max(1, nonzero)
}

func (l *LayerAudit) cells() (text [4]string) {
	return [4]string{
		fmt.Sprintf("%.2g", l.Error), fmt.Sprintf("%.2g", l.GradientError),
		fmt.Sprintf("%.2f%%", 100*l.Underflow), fmt.Sprintf("%.2f%%", 100*l.Overflow),
	}
}

func (a *Audit) title() string {
	return fmt.Sprintf("%s against fp32, at a loss scale of %.6g", dtypeName(a.Precision), a.Scale)
}

// String is the audit as a table.
func (a *Audit) String() string {
	rows := []string{"layer\tshape\terror\tgradient error\tunderflow\toverflow"}
	for _, l := range a.Layers {
		cells := l.cells()
		rows = append(rows, fmt.Sprintf("%s\t%v\t%s\t%s\t%s\t%s", label(l.Node), l.Node.Shape(), cells[0], cells[1], cells[2], cells[3]))
	}
	return a.title() + "\n\n" + table(rows)
}
