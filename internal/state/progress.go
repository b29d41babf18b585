package state

import (
	"encoding/json"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/ampgorgonia/amp/internal/check"
	"github.com/ampgorgonia/amp/scaler"
)

// Counts is how many steps a model has taken.
type Counts struct {
	Steps, Skipped int
	LastSkipped    bool
	// Streak counts the latest skipped steps.
	Streak int
}

// Moves names the nodes that were moved to a wider type. Its lists are replaced, and never changed.
type Moves struct{ FP32, Float64 []string }

// Equal reports whether both have the same lists.
func (m Moves) Equal(other Moves) bool {
	return slices.Equal(m.FP32, other.FP32) && slices.Equal(m.Float64, other.Float64)
}

// Union returns the moves of both, with m's first.
func (m Moves) Union(other Moves) Moves {
	return Moves{union(m.FP32, other.FP32), union(m.Float64, other.Float64)}
}

func union(names, more []string) []string {
	if names == nil || slices.Equal(names, more) {
		return more
	}
	names = slices.Clone(names)
	for _, name := range more {
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// Progress is how far the training of a model has come. Graphs that share their tensors and a solver
// have one between them, and may run at once, so it must be locked.
type Progress struct {
	sync.Mutex
	Counts
	Seed uint64
	// Draws counts the runs, each of which has a random key of its own.
	Draws uint64
	// Scaler is the one that fp16 gets by default.
	Scaler   scaler.Scaler
	Moves    Moves
	Checks   check.Schedules
	Metadata map[string]string
	History  History
}

// NewProgress returns progress before the first run.
func NewProgress(seed uint64) *Progress {
	s, _ := scaler.Dynamic() // the defaults are valid
	return &Progress{Seed: seed, Scaler: *s}
}

// Clone returns progress that carries on from p on its own.
func (p *Progress) Clone() *Progress {
	p.Lock()
	defer p.Unlock()
	return &Progress{
		Counts: p.Counts, Seed: p.Seed, Draws: p.Draws, Scaler: p.Scaler,
		Moves: p.Moves, Checks: maps.Clone(p.Checks), Metadata: maps.Clone(p.Metadata), History: p.History.clone(),
	}
}

// absorb takes in what some runs have learned before it was known that they belong to p's model.
func (p *Progress) absorb(other *Progress, runs int) {
	p.Lock()
	defer p.Unlock()
	if other.Metadata != nil {
		p.Metadata = other.Metadata
	}
	if runs == 0 {
		return
	}
	p.Draws = max(p.Draws+uint64(runs), other.Draws)
	p.Moves = p.Moves.Union(other.Moves)
	for _, graph := range slices.Sorted(maps.Keys(other.Checks)) {
		if s := other.Checks[graph]; s.Runs > p.Checks[graph].Runs {
			p.Checks.Set(graph, s)
		}
	}
	if other.Scaler.Scale() < p.Scaler.Scale() {
		p.Scaler = other.Scaler
	}
}

// RandomKey returns the two words from which a program draws its random numbers.
func RandomKey(seed, count uint64) [2]uint32 {
	var keys rand.PCG
	keys.Seed(seed, count)
	key := keys.Uint64()
	return [2]uint32{uint32(key), uint32(key >> 32)}
}

func (p *Progress) fields() []Field {
	return []Field{
		NewField("steps", &p.Steps), NewField("skipped", &p.Skipped), NewField("last_skipped", &p.LastSkipped), NewField("streak", &p.Streak),
		NewField("seed", &p.Seed), NewField("draws", &p.Draws), NewField("metadata", &p.Metadata),
		NewField("healed", &p.Moves.FP32), NewField("widened", &p.Moves.Float64), NewField("checks", &p.Checks),
	}
}

// SavedScaler is a scaler.State as files hold it.
type SavedScaler struct {
	Scale      float64 `json:"scale"`
	CleanSteps int     `json:"clean_steps"`
	Overflows  int     `json:"overflows"`
}

func scalerField(s *scaler.Scaler) Field {
	return Field{"scaler", func() any { return SavedScaler(s.State()) }, func(text json.RawMessage) (func(), error) {
		if text == nil {
			return func() {}, nil // the checkpoint is from a precision that needs no scale
		}
		var saved SavedScaler
		if err := json.Unmarshal(text, &saved); err != nil {
			return nil, err
		}
		restored := *s
		err := restored.Restore(scaler.State(saved))
		return func() { *s = restored }, err
	}}
}
