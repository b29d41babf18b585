package binding

import (
	"fmt"
	"hash/crc32"
	"maps"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/importer"
	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/state"
	"github.com/ampgorgonia/amp/internal/store"
)

// A model may have weights that are not trained. A checkpoint leaves those out, since they are often most of
// the model, and nothing tells them from data for sure. But it holds their checksums, so that it is never
// loaded beside others.

// feed is what runs have seen of an input that has no gradient.
type feed struct {
	sample uint32
	// loads is that count when it was seen. changes counts those that no load explains.
	loads   uint64
	changes int
}

// varies reports whether the input is data. A weight may get other numbers once, after a first trial run.
func (f *feed) varies() bool { return f != nil && f.changes > 1 }

func (f *feed) matches(home mem.View) bool { return f.sample == state.SampleOf(home) }

func (s *graphState) noteFeed(n *G.Node, home mem.View) {
	f, sample := s.fed[n.ID()], state.SampleOf(home)
	if f == nil {
		s.fed[n.ID()] = &feed{sample: sample, loads: loads.Load()}
		return
	}
	if sample != f.sample && f.loads == loads.Load() {
		f.changes++
	}
	f.sample, f.loads = sample, loads.Load()
}

// FixedWeights returns the inputs that are frozen, and those without a gradient that the graph uses as
// weights: as tables, in products with what follows from data, or as a layer's bias or scale.
func (m *Machine) FixedWeights(module *importer.Module) map[*G.Node]bool {
	found := maps.Clone(m.frozen)
	// undeclared returns the input that v shows, if nothing says what that is.
	undeclared := func(v *ir.Value) *G.Node {
		base := v.Base()
		n := module.NodeOf(base)
		if base.Op != ir.Input || !base.Type.IsFloat() || n.Op() != nil || m.isParam[n] || m.frozen[n] {
			return nil
		}
		return n
	}
	varies := func(n *G.Node) bool { return m.state.fed[n.ID()].varies() }
	values := module.Graph.Values
	fromData, fromProduct, toProduct := make([]bool, len(values)), make([]bool, len(values)), make([]bool, len(values))
	for _, v := range values {
		fromData[v.ID] = v.Op == ir.Input && (undeclared(v) != nil || !v.Type.IsFloat())
		fromProduct[v.ID] = v.Op == ir.MatMul
		for _, arg := range v.Args {
			fromData[v.ID] = fromData[v.ID] || fromData[arg.ID]
			fromProduct[v.ID] = fromProduct[v.ID] || fromProduct[arg.ID]
		}
	}
	for _, v := range slices.Backward(values) {
		for _, arg := range v.Args {
			toProduct[arg.ID] = toProduct[arg.ID] || toProduct[v.ID] || v.Op == ir.MatMul
		}
	}
	for _, v := range values {
		if len(v.Args) != 2 {
			continue
		}
		for i, arg := range v.Args {
			n, other := undeclared(arg), v.Args[1-i]
			if n == nil || varies(n) || !fromData[other.ID] || arg.Base().Count() == 1 {
				continue
			}
			switch otherInput := undeclared(other); v.Op {
			case ir.Gather:
				found[n] = true
			case ir.MatMul: // of two inputs that both stay, data is usually the left one
				found[n] = found[n] || i == 1 || otherInput == nil || varies(otherInput)
			case ir.Map:
				repeated := arg.Base().Count() < v.Count() && (len(n.Shape()) < 2 || n.Shape()[0] == 1)
				found[n] = found[n] || fromProduct[other.ID] && (repeated || toProduct[v.ID])
			}
		}
	}
	maps.DeleteFunc(found, func(_ *G.Node, fixed bool) bool { return !fixed })
	return found
}

// fingerprint is empty for an input without a value. It does not depend on the dtype.
func (m *Machine) fingerprint(n *G.Node) string {
	home := homeOf(n.Value(), n.Shape())
	if home.Data == nil {
		return ""
	}
	const stretch = 1 << 16
	host := m.Engine.Host
	elements, sum := state.Dense(host, home), uint32(0)
	part := mem.Alloc(mem.F32, min(stretch, elements.Len))
	for first := 0; first < elements.Len; first += stretch {
		count := min(stretch, elements.Len-first)
		host.Copy(part.Slice(0, count).Whole(), elements.Slice(first, count).Whole())
		sum = crc32.Update(sum, crc32.IEEETable, mem.As[byte](part.Slice(0, count)))
	}
	return fmt.Sprintf("%08x", sum)
}

const fixedField = "fixed"

func fixedKey(n *G.Node) string { return fmt.Sprint(store.WithoutIDs(n.Name()), []int(n.Shape())) }

// fixedFingerprints returns those of the fixed weights that are not saved.
func (m *Machine) fixedFingerprints(saved G.Nodes) (map[string]string, error) {
	module, err := m.Import(importer.Request{Totals: m.Costs, Values: m.Published}, m.settings(m.Session.Precision(m.Config.Format)))
	if err != nil {
		return nil, err
	}
	fixed, all := m.FixedWeights(module), map[string]string{}
	for _, n := range m.inputs {
		if !fixed[n] || m.isParam[n] || saved.Contains(n) {
			continue
		}
		// Of several with one name, each is compared with all.
		all[fixedKey(n)] += m.fingerprint(n)
	}
	return all, nil
}

// checkFixed returns an error if an input that is not loaded has other elements than it had in the saved model.
func (m *Machine) checkFixed(fingerprints map[string]string, loaded G.Nodes) error {
	const size = 8
	for _, n := range m.inputs {
		saved := fingerprints[fixedKey(n)]
		if saved == "" || !m.isMember(n) || m.isParam[n] || loaded.Contains(n) {
			continue
		}
		own := m.fingerprint(n)
		matches := own == ""
		for i := 0; i+size <= len(saved); i += size {
			matches = matches || saved[i:i+size] == own
		}
		if !matches {
			return fmt.Errorf("the checkpoint lacks the untrained weight %q, which had other values in the saved model; "+
				"give it those first, or name it to SaveCheckpoint; if it is to differ, bind it after loading", n.Name())
		}
	}
	return nil
}
