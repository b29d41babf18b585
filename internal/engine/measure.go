package engine

import (
	"math"

	"github.com/ampgorgonia/amp/internal/mem"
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
func (u *Updater) measure(gradients []mem.View) (Measurement, error) {
	const shift, wideShift = 1 / update.LeastSquares, 0x1p-600
	if len(gradients) == 0 {
		return Measurement{Faulty: -1}, nil
	}
	m, err := u.measureTimes(gradients, 1)
	switch {
	case err != nil:
	case m.Faulty >= 0:
		m, err = u.measureTimes(gradients, 1/shift)
		if err == nil && m.Faulty >= 0 && gradients[m.Faulty].Type == mem.F64 {
			m, err = u.measureTimes(gradients, wideShift)
		}
	case m.Norm*m.Norm < update.LeastSquares:
		m, err = u.measureTimes(gradients, shift)
	}
	return m, u.settle(err)
}

func (u *Updater) measureTimes(gradients []mem.View, factor float64) (Measurement, error) {
	forms := make([]update.Form, len(gradients))
	for i, g := range gradients {
		forms[i] = update.Form{Count: g.Layout.Count(), GradientType: g.Type, Wide: g.Type == mem.F64 && u.engine.Device.SharesHostMemory()}
	}
	program, err := u.program(forms, purpose{factor: factor})
	if err != nil {
		return Measurement{}, err
	}
	for i, g := range gradients {
		buffer, err := u.residence.ForReading(g)
		if err != nil {
			return Measurement{}, err
		}
		program.BindResident(1+i, buffer)
	}
	if err := program.Run(); err != nil {
		return Measurement{}, err
	}
	squares := 0.0
	for i, narrow := range program.numbers {
		sum := float64(narrow) + program.wide[i] // one of which is not written
		if sum-sum != 0 {
			return Measurement{sum, i}, nil
		}
		squares += sum
	}
	return Measurement{math.Sqrt(squares) / factor, -1}, nil
}
