package cpu

import "github.com/ampgorgonia/amp/internal/pointwise"

// wave is some parts of a tiled step's batch elements, each of them a task. They are numbered through the whole batch.
// Their sums wait to be added up in order, so a wave has only as many as the threads need.
type wave struct {
	*tiled
	first, end int
	// sums is nil between runs.
	sums area
}

func (t *tiled) runParts(w *worker) {
	tasks := t.Batch * t.parts
	size := min(tasks, 2*w.threads)
	if t.partWords == 0 {
		size = tasks
	}
	v := &t.wave
	v.tiled, v.sums = t, borrowCommon(max(1, size*t.partWords))
	defer func() {
		giveBackCommon(v.sums)
		v.sums = nil
	}()
	for v.first = 0; v.first < tasks; v.first = v.end {
		v.end = min(tasks, v.first+size)
		w.parallel(v, v.end-v.first)
		if t.partWords > 0 {
			w.parallel((*waveJoiner)(v), v.strips())
		}
	}
}

func (v *wave) task(s *scratch, index int) {
	batch, part := (v.first+index)/v.parts, (v.first+index)%v.parts
	v.computeAlone(s, v.partSums, batch, part, part+1) // whose sums are the wave's
}

// partial returns where a part leaves its share of a sink that sums rows.
func (v *wave) partial(sink, batch, part int) []float32 {
	return v.sums[(batch*v.parts+part-v.first)*v.partWords+v.partStarts[sink]:][:v.Sinks[sink].Width*v.N]
}

func (v *wave) strips() int { return ceilDiv((v.end-v.first)*v.partWords, 4*taskSize) }

// waveJoiner is the job that adds the sums to the results, which the first part of each element has begun. A task has a strip of each sink.
type waveJoiner wave

func (j *waveJoiner) task(_ *scratch, strip int) {
	v := (*wave)(j)
	for sink, spec := range v.Sinks {
		strips := newStrips(spec.Width*v.N, v.strips(), 16)
		if !spec.SumsRows || strip >= strips.count {
			continue
		}
		first, n := strips.part(strip)
		for number := v.first; number < v.end; number++ {
			if batch, part := number/v.parts, number%v.parts; part > 0 {
				total := v.result(sink, batch)[first:][:n]
				v.code.set.Binary[pointwise.Add](total, total, v.partial(sink, batch, part)[first:])
			}
		}
	}
}
