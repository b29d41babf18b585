package state

import "slices"

// maxSamples bounds a history. When it is full, neighbours merge and later samples span twice as
// many steps.
const maxSamples = 1024

// Sample is the last step of a span, and whether any step in it was skipped.
type Sample struct {
	Step        int
	Scale, Loss float64
	Skipped     bool
}

// History is the scale and the loss over time, for the audit's plots. No result depends on it, so
// checkpoints leave it out.
type History struct {
	Samples   []Sample
	doublings int
	// filled is the number of steps in the last sample.
	filled int
}

func (h *History) add(s Sample) {
	if last := len(h.Samples) - 1; last >= 0 && h.filled < 1<<h.doublings {
		h.Samples[last] = merge(h.Samples[last], s)
		h.filled++
		return
	}
	if len(h.Samples) == maxSamples {
		for i := range maxSamples / 2 {
			h.Samples[i] = merge(h.Samples[2*i], h.Samples[2*i+1])
		}
		h.Samples = h.Samples[:maxSamples/2]
		h.doublings++
	}
	h.Samples = append(h.Samples, s)
	h.filled = 1
}

func merge(earlier, later Sample) Sample {
	later.Skipped = later.Skipped || earlier.Skipped
	return later
}

func (h History) clone() History {
	h.Samples = slices.Clone(h.Samples)
	return h
}
