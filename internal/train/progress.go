package train

import (
	"encoding/json"
	"math/rand/v2"

	"github.com/ampgorgonia/amp/internal/cluster"
	"github.com/ampgorgonia/amp/scaler"
)

// Course is what carries over when a program makes a new machine for each step.
type Course struct {
	// Scaler is the one that fp16 gets by default, once that is needed.
	Scaler *scaler.Scaler
	// Streak counts the latest skipped steps, and Runs all runs, each of which has a random key of its own.
	Streak int
	Runs   uint64
	// In a cluster, WindowRuns counts the runs since the last step, and UsualRuns those before it.
	// Unaveraged says that the gradients hold something of this rank alone.
	WindowRuns, UsualRuns int
	Unaveraged            bool
}

// Window is the runs from one step to the next.
type Window struct {
	// Ran says that there has been a run, and Open that there has been one since the last step.
	Ran, Open bool
	// Overflow says that a gradient was not finite, TooLarge that the scale was the cause, and Cured
	// that healing has removed the cause.
	Overflow, TooLarge, Cured bool
}

// Progress counts runs and steps, and decides which steps are skipped.
type Progress struct {
	*Course
	Window
	// Scaling is nil if the loss is not scaled.
	Scaling *scaler.Scaler
	Seed    uint64
	// Shard is whole, unless this is one rank of a cluster.
	Shard cluster.Shard

	Steps, Skipped int
	LastSkipped    bool
	// Healed names the nodes that were moved to fp32, and Widened those that were moved to float64.
	Healed, Widened []string
	Metadata        map[string]string
	History         History

	undo undoLog
}

// NewProgress returns progress before the first run. scaling may be nil.
func NewProgress(course *Course, scaling *scaler.Scaler, seed uint64) *Progress {
	return &Progress{Course: course, Scaling: scaling, Seed: seed, undo: undoLog{}}
}

// UseDefaultScaler scales the loss with the course's own scaler.
func (p *Progress) UseDefaultScaler() {
	if p.Scaler == nil {
		p.Scaler, _ = scaler.Dynamic() // the defaults are valid
	}
	p.Scaling = p.Scaler
}

// Follow changes over to another course. One that has not begun carries on from the present one.
func (p *Progress) Follow(course *Course) {
	usedDefault := p.Scaling != nil && p.Scaling == p.Scaler
	switch {
	case course.Runs == 0:
		*course = *p.Course
		if course.Scaler != nil {
			own := *course.Scaler
			course.Scaler = &own
		}
	case p.Ran && p.LastSkipped:
		course.Streak++
	case p.Ran:
		course.Streak = 0
	}
	p.Course = course
	if usedDefault {
		p.UseDefaultScaler()
	}
}

// Scale is the loss scale of the next run.
func (p *Progress) Scale() float64 {
	if p.Scaling == nil {
		return 1
	}
	return p.Scaling.Scale()
}

// Key is the random key of the next run.
func (p *Progress) Key() [2]uint32 {
	const apart = 0x9e3779b97f4a7c15 // so that no rank has the numbers of a neighbouring seed
	return randomKey(p.Seed+apart*uint64(p.Shard.Rank), p.Runs)
}

func randomKey(seed, count uint64) [2]uint32 {
	var keys rand.PCG
	keys.Seed(seed, count)
	key := keys.Uint64()
	return [2]uint32{uint32(key), uint32(key >> 32)}
}

// CountRun records a run that has come to its end.
func (p *Progress) CountRun() {
	if !p.Open {
		p.Window = Window{Ran: true, Open: true}
	}
	p.Runs++
}

// Blend moves running statistics toward those of a batch, unless these are not finite.
func (p *Progress) Blend(running, batch Statistics, momentum float64) {
	if batch.Finite() {
		p.undo.record(running[:], func() { running.Blend(batch, momentum) })
	}
}

// EndStep counts a step and moves the scale, or takes the window's runs back if it has overflowed.
// Further steps before the next run, such as another solver's, count as the same one.
func (p *Progress) EndStep(loss float64) {
	if p.Overflow && (p.Open || !p.LastSkipped) {
		p.Skipped++
	}
	p.LastSkipped = p.Overflow
	if !p.Open {
		return
	}
	p.Open = false
	p.Steps++
	p.UsualRuns, p.WindowRuns = p.WindowRuns, 0
	p.History.add(Sample{p.Steps, p.Scale(), loss, p.Overflow})
	if p.Overflow {
		p.undo.takeBack()
	}
	clear(p.undo)
	if p.Scaling != nil && (!p.Overflow || p.TooLarge) {
		p.Scaling.Update(!p.Overflow)
	}
	if p.Overflow && !p.Cured {
		p.Streak++
	} else {
		p.Streak = 0
	}
}

// UndoRows returns the rows from which a skipped step restores a batch norm.
func (p *Progress) UndoRows(norm Norm) []Row { return p.undo.rows(norm) }

// Fields returns all of p that is no tensor.
func (p *Progress) Fields() []Field {
	fields := []Field{
		field("steps", &p.Steps), field("skipped", &p.Skipped), field("last_skipped", &p.LastSkipped), field("streak", &p.Streak),
		field("seed", &p.Seed), field("draws", &p.Runs), field("healed", &p.Healed), field("widened", &p.Widened), field("metadata", &p.Metadata),
		field("ran", &p.Ran), field("open", &p.Open), field("overflow", &p.Overflow), field("too_large", &p.TooLarge), field("cured", &p.Cured),
	}
	if !p.Shard.IsWhole() {
		fields = append(fields, field("window_runs", &p.WindowRuns), field("usual_runs", &p.UsualRuns), field("unaveraged", &p.Unaveraged))
	}
	if p.Scaling != nil {
		fields = append(fields, Field{"scaler", func() any { return savedScaler(p.Scaling.State()) }, p.parseScaler})
	}
	return fields
}

type savedScaler struct {
	Scale      float64 `json:"scale"`
	CleanSteps int     `json:"clean_steps"`
	Overflows  int     `json:"overflows"`
}

func (p *Progress) parseScaler(text json.RawMessage) (func(), error) {
	if text == nil {
		return func() {}, nil // the checkpoint is from a precision that needs no scale
	}
	var saved savedScaler
	if err := json.Unmarshal(text, &saved); err != nil {
		return nil, err
	}
	restored := *p.Scaling
	err := restored.Restore(scaler.State(saved))
	return func() { *p.Scaling = restored }, err
}
