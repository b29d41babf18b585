package ampgorgonia

import "math"

// maxSamples bounds the history. When it is full, neighbours merge and later samples span twice as
// many steps.
const maxSamples = 1024

// sample is the last step of a span, and whether any step in it was skipped.
type sample struct {
	step        int
	scale, loss float64
	skipped     bool
}

type history struct {
	samples   []sample
	doublings int
	// filled is the number of steps in the last sample.
	filled int
}

func (h *history) add(step int, scale float64, costs []float32, skipped bool) {
	s := sample{step, scale, math.NaN(), skipped}
	if len(costs) > 0 {
		s.loss = float64(costs[0])
	}
	if last := len(h.samples) - 1; last >= 0 && h.filled < 1<<h.doublings {
		s.skipped = skipped || h.samples[last].skipped
		h.samples[last] = s
		h.filled++
		return
	}
	if len(h.samples) == maxSamples {
		for i := range maxSamples / 2 {
			skipped := h.samples[2*i].skipped
			h.samples[i] = h.samples[2*i+1]
			h.samples[i].skipped = h.samples[i].skipped || skipped
		}
		h.samples = h.samples[:maxSamples/2]
		h.doublings++
	}
	h.samples, h.filled = append(h.samples, s), 1
}
