package ampgorgonia

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/binding"
	"github.com/ampgorgonia/amp/internal/kernel"
)

// Timing is the time that some kernels of one sort have taken.
type Timing struct {
	// Kernel gives the size of the kernels, and the ops that are fused in them.
	Kernel string
	// Nodes is the node at which each of the kernels starts.
	Nodes    G.Nodes
	Backward bool
	// Time is their sum over all runs.
	Time time.Duration
	// Routines names the machine code that was generated for them, as Linux's perf shows it.
	Routines []string
}

// Profile is timings, the longest first.
type Profile []Timing

// Profile returns the time that each sort of kernel has taken since the graph was last compiled. It
// is empty without WithProfile.
func (m *Machine) Profile() Profile {
	if m.failure != nil || !m.config.profile || m.bound.Session.Current() == nil {
		return nil
	}
	var profile Profile
	current := m.bound.Session.Current()
	for index, step := range current.Steps {
		var ops []string
		for _, v := range step.Values {
			ops = append(ops, v.Name())
		}
		t := Timing{Kernel: size(step.Code) + strings.Join(slices.Compact(ops), " "), Backward: step.Values[0].Backward}
		i := slices.IndexFunc(profile, func(other Timing) bool { return other.Kernel == t.Kernel && other.Backward == t.Backward })
		if i < 0 {
			i, profile = len(profile), append(profile, t)
		}
		profile[i].Nodes = append(profile[i].Nodes, binding.Imported(current).NodeOf(step.Values[0]))
		profile[i].Time += current.Times[index]
		for _, name := range current.Routines(index) {
			if !slices.Contains(profile[i].Routines, name) {
				profile[i].Routines = append(profile[i].Routines, name)
			}
		}
	}
	slices.SortStableFunc(profile, func(a, b Timing) int { return cmp.Compare(b.Time, a.Time) })
	return profile
}

func size(step kernel.Step) string {
	switch step := step.(type) {
	case *kernel.Wide:
		if step.Integer {
			return "int " + size(step.Step)
		}
		return "float64 " + size(step.Step)
	case *kernel.Tiled:
		return fmt.Sprintf("%d×%d×%d ", step.Batch, step.M, step.N)
	case *kernel.Pack:
		return fmt.Sprintf("%d×%d ", step.K, step.N)
	case *kernel.Fused:
		if p := step.Product; p != nil {
			depth := 0
			for _, term := range p.Terms {
				depth += term.K
			}
			return strings.TrimPrefix(fmt.Sprintf("%d×%d×%d×%d ", p.Batch, p.M, depth, p.N), "1×")
		}
		return fmt.Sprintf("%d×%d ", step.Rows, step.Cols)
	}
	return ""
}

// String is a table of the timings.
func (p Profile) String() string {
	var total time.Duration
	for _, t := range p {
		total += t.Time
	}
	rows := []string{"share\ttime\tpass\tkernels\tfirst node\tcode\tkernel"}
	for _, t := range p {
		pass := "forward"
		if t.Backward {
			pass = "backward"
		}
		code := "-"
		if len(t.Routines) > 0 {
			code = t.Routines[0]
		}
		if len(t.Routines) > 1 {
			code += fmt.Sprint("+", len(t.Routines)-1)
		}
		rows = append(rows, fmt.Sprintf("%.1f%%\t%v\t%s\t%d\t%s\t%s\t%s",
			100*float64(t.Time)/float64(max(total, 1)), t.Time.Round(time.Microsecond), pass, len(t.Nodes), label(t.Nodes[0]), code, t.Kernel))
	}
	return table(rows)
}
