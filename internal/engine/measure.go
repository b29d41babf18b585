package engine

import (
	"errors"
	"math"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/state"
	"github.com/ampgorgonia/amp/internal/update"
)

// Measurement is the size of some gradients.
type Measurement struct {
	// Norm is their joint Euclidean norm, or else Inf or NaN, as the first that is not finite holds.
	Norm float64
	// Faulty is the position of that gradient, or -1.
	Faulty int
}

// measure looks once more, at another magnitude, if the squares have left the range of their type.
func (u *Updater) measure(gradients []*state.Tensor) (Measurement, error) {
	const shift, wideShift = 1 / update.LeastSquares, 0x1p-600
	if len(gradients) == 0 {
		return Measurement{Faulty: -1}, nil
	}
	m, err := u.measureTimes(gradients, 1)
	switch {
	case err != nil:
	case m.Faulty >= 0:
		m, err = u.measureTimes(gradients, 1/shift)
		if err == nil && m.Faulty >= 0 && gradients[m.Faulty].Home().Type == mem.F64 {
			m, err = u.measureTimes(gradients, wideShift)
		}
	case m.Norm*m.Norm < update.LeastSquares:
		m, err = u.measureTimes(gradients, shift)
	}
	return m, u.settle(err)
}

func (u *Updater) measureTimes(gradients []*state.Tensor, factor float64) (Measurement, error) {
	squares, known := u.residence.Squares(gradients)
	if !known || factor != 1 {
		program, err := u.startMeasuring(gradients, factor)
		if err == nil {
			err = program.Wait()
		}
		if err != nil {
			return Measurement{}, err
		}
		squares = program.squares()
	}
	total := 0.0
	for i, sum := range squares {
		if sum-sum != 0 {
			return Measurement{sum, i}, nil
		}
		total += sum
	}
	return Measurement{math.Sqrt(total) / factor, -1}, nil
}

func (u *Updater) startMeasuring(gradients []*state.Tensor, factor float64) (*stepProgram, error) {
	u.forms = u.forms[:0]
	for _, g := range gradients {
		home := g.HomeView()
		u.forms = append(u.forms, update.Form{Count: home.Layout.Count(), GradientType: home.Type, Wide: home.Type == mem.F64 && u.engine.Device.SharesHostMemory()})
	}
	program, err := u.program(u.forms, factor)
	if err != nil {
		return nil, err
	}
	for i, g := range gradients {
		buffer, err := u.residence.ForReading(g)
		if err != nil {
			return nil, err
		}
		program.BindResident(1+i, buffer)
	}
	return program, program.Start()
}

// squares returns the sum of each gradient's, once a measurement has ended.
func (p *stepProgram) squares() []float64 {
	sums := make([]float64, len(p.numbers))
	for i, narrow := range p.numbers {
		sums[i] = float64(narrow) + p.wide[i] // one of which is not written
	}
	return sums
}

// runAndMeasure runs a program, and measures the gradients that it leaves on an accelerator within the same wait. So the
// step that follows has nothing to wait for.
func (u *Updater) runAndMeasure(run *Program, gradients []*state.Tensor) error {
	if err := run.Start(); err != nil {
		return err
	}
	measuring, err := u.startMeasuring(gradients, 1)
	if err := errors.Join(err, run.Wait()); err != nil {
		return err
	}
	u.residence.NoteSquares(gradients, measuring.squares())
	return nil
}
