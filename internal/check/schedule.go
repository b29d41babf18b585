package check

import (
	"maps"
	"math"
	"math/bits"
	"slices"
)

const (
	// Each gap between two checks is growth times the last, up to longestGap runs.
	growth, longestGap = 16, 1000
	// An input brings a check when it has grown by so many powers of two.
	sizeStep = 4
)

// Schedule says when the runs of one graph are checked. Checkpoints hold it, so that a resumed training moves the
// same nodes in the same run. Its map and its lists are replaced, and never changed.
type Schedule struct {
	// Runs counts the runs so far. The one that has Next before it is checked.
	Runs int `json:"runs"`
	Next int `json:"next"`
	Gap  int `json:"gap"`
	// Cost follows the size of the cost. Rounding errors stay as a fit gets close, so a check is due below LowCost.
	Cost    float64 `json:"cost,omitempty"`
	LowCost float64 `json:"low_cost,omitempty"`
	// Signed says that the cost has been negative, so that nearing zero means nothing.
	Signed bool `json:"signed,omitempty"`
	// Sizes holds the largest that were checked, by port, other than 0.
	Sizes Sizes `json:"sizes,omitempty"`
	// Harmless is the faults that end finite and change nothing, such as a mask's. Incurable is those of the latest
	// runs whose results are not finite in the declared types either, and Alarms counts those runs.
	Harmless  []int `json:"harmless,omitempty"`
	Incurable []int `json:"incurable,omitempty"`
	Alarms    int   `json:"alarms,omitempty"`

	// changes stays in this process.
	changes *Changes
}

// Changes is for a graph that does not train. It is changed in place.
func (s *Schedule) Changes() *Changes {
	if s.changes == nil {
		s.changes = &Changes{inputs: map[int]*history{}}
	}
	return s.changes
}

// IsDue reports whether the next run is to be checked, given the sizes of its inputs.
func (s *Schedule) IsDue(sizes Sizes) bool {
	return s.Runs >= s.Next || !s.Signed && s.Cost < s.LowCost || sizes.outgrow(s.Sizes)
}

// LeastCost is the size by which a cost near zero is judged.
func (s *Schedule) LeastCost() float64 {
	if s.Signed {
		return s.Cost
	}
	return 0
}

// Passed records the check of a run that was due.
func (s *Schedule) Passed(v Verdict, cost float64, sizes Sizes) {
	s.Sizes = s.Sizes.with(sizes, s.Runs == 0)
	switch {
	case s.Runs < s.Next:
	case v.Inconclusive:
		s.Next = s.Runs + min(s.Runs+1, longestGap)
	default:
		s.Gap = min(max(1, s.Gap)*growth, longestGap)
		s.Next = s.Runs + s.Gap
	}
	if s.LowCost = 0; !s.Signed && isFinite(cost) {
		// The error of a cost grows as that falls, and that of the gradients as its root does.
		s.Cost = math.Abs(cost)
		s.LowCost = s.Cost * min(max(v.Cost.Share(), math.Pow(v.Gradients.Share(), 2), 1.0/64), 1.0/4)
	}
}

// Moved makes the checks frequent again, since the data has proved to be hard.
func (s *Schedule) Moved() {
	s.Next, s.Gap = s.Runs, 0
	s.Harmless, s.Incurable = nil, nil
}

// Count records a run. Its cost is NaN if there is none.
func (s *Schedule) Count(cost float64) {
	s.Runs++
	if !isFinite(cost) {
		return
	}
	s.Signed = s.Signed || cost < 0
	s.Cost += (math.Abs(cost) - s.Cost) / 4
	if !s.Signed {
		s.Cost = min(s.Cost, 4*cost)
	}
}

// Alarm reports whether a run's Infs and NaNs call for a check. Equal numbers stand for the same fault, and
// inResults says that some are in its results.
func (s *Schedule) Alarm(faults []int, inResults bool) bool {
	if s.Alarms++; !inResults {
		s.Alarms, s.Incurable = 0, nil
	}
	isNew := func(fault int) bool {
		return !slices.Contains(s.Harmless, fault) && !slices.Contains(s.Incurable, fault)
	}
	// The same results may be faulty for another reason by now, so they are examined ever less often.
	return slices.ContainsFunc(faults, isNew) || bits.OnesCount(uint(s.Alarms)) == 1
}

// Excuse records faults that no wider type cures.
func (s *Schedule) Excuse(faults []int, inResults bool) {
	known := &s.Harmless
	if inResults {
		known = &s.Incurable
	}
	*known = slices.Compact(slices.Sorted(slices.Values(slices.Concat(*known, faults))))
}

// Schedules holds that of each graph of a model.
type Schedules map[string]Schedule

// maxSchedules is for graphs of many lengths.
const maxSchedules = 256

// Set makes room by forgetting the graph that has run the least.
func (all *Schedules) Set(graph string, s Schedule) {
	if *all == nil {
		*all = Schedules{}
	}
	if _, known := (*all)[graph]; !known && len(*all) >= maxSchedules {
		byRuns := func(a, b string) int { return (*all)[a].Runs - (*all)[b].Runs }
		delete(*all, slices.MinFunc(slices.Sorted(maps.Keys(*all)), byRuns))
	}
	(*all)[graph] = s
}

// Join returns one schedule for the same runs on two ranks. It checks whenever either would.
func (s Schedule) Join(other Schedule) Schedule {
	s.Runs, s.Next, s.Gap = max(s.Runs, other.Runs), min(s.Next, other.Next), min(s.Gap, other.Gap)
	s.Cost, s.LowCost = max(s.Cost, other.Cost), max(s.LowCost, other.LowCost)
	s.Signed, s.Sizes = s.Signed || other.Signed, s.Sizes.with(other.Sizes, s.Runs <= 1)
	s.Excuse(other.Harmless, false)
	s.Excuse(other.Incurable, true)
	s.Alarms = max(s.Alarms, other.Alarms)
	return s
}
