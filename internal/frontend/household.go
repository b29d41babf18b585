package frontend

import (
	"slices"
	"weak"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/train"
)

// household is what the machines of a graph know of each other. Graphs that share state have one
// between them.
type household struct {
	// residences is those of the open machines whose devices hold state.
	residences []*train.Residence
	// loads counts the files that were loaded into the graphs.
	loads int
	// links is weak, since it leads back to the graphs.
	links weak.Pointer[links]
}

type address struct{ *household }

// householdOf changes nothing, so that several goroutines may save the weights of one graph.
func householdOf(g *G.ExprGraph) *household {
	if a := Attached[address](g); a.household != nil {
		return a.household
	}
	return new(household)
}

// settle gives a graph its household, if it has none yet.
func settle(g *G.ExprGraph) {
	Attached[address](g).household = householdOf(g)
}

// Register tells the other machines, SaveWeights and LoadWeights that a device holds some of m's state.
func (m *Model) Register(r *train.Residence) {
	h := householdOf(m.graph)
	h.residences = append(h.residences, r)
}

// Residences returns those of all machines that have state in common with m.
func (m *Model) Residences() []*train.Residence { return householdOf(m.graph).residences }

// NoteLoad records that a file was loaded into m's graph.
func (m *Model) NoteLoad() { householdOf(m.graph).loads++ }

// Loads counts those records, in all graphs that have state in common with m's.
func (m *Model) Loads() int { return householdOf(m.graph).loads }

// Leave ends m's part in the household. The nodes keep what is bound to them.
func (m *Model) Leave(r *train.Residence) {
	h := householdOf(m.graph)
	h.residences = slices.DeleteFunc(h.residences, func(other *train.Residence) bool { return other == r })
	m.links.remove(m)
	m.Results = nil
}
