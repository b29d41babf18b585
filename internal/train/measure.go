package train

import (
	"errors"
	"math"

	"github.com/ampgorgonia/amp/internal/ir"
	pw "github.com/ampgorgonia/amp/internal/pointwise"
)

// Measurement is the size of some gradients.
type Measurement struct {
	// Norm is their joint Euclidean norm, or else Inf or NaN, as the first that is not finite holds.
	Norm float64
	// Faulty is the position of that gradient, or -1.
	Faulty int
}

// Measure looks at the gradients of the parameters.
func (u *Updater) Measure(params []Param) (Measurement, error) {
	switch {
	case len(params) == 0:
		return Measurement{Faulty: -1}, nil
	case u.deviceHolds(params):
		return u.device.measure(params)
	}
	if err := u.device.Download(); err != nil {
		return Measurement{}, err
	}
	m, err := u.host.measure(params)
	return m, errors.Join(err, u.host.Evict())
}

const (
	shift = 0x1p80
	// Below leastSquares, too many of a sum's terms may have underflowed.
	leastSquares = 1 / shift
)

// measure looks once more, at another magnitude, if the squares have left the range of fp32.
func (s *site) measure(params []Param) (Measurement, error) {
	m, err := s.measureTimes(params, 1)
	switch {
	case err != nil:
		return m, err
	case m.Faulty >= 0:
		return s.measureTimes(params, 1/shift)
	case m.Norm*m.Norm < leastSquares:
		return s.measureTimes(params, shift)
	}
	return m, nil
}

func (s *site) measureTimes(params []Param, factor float64) (Measurement, error) {
	forms := make([]form, len(params))
	for i, p := range params {
		forms[i] = form{count: p.Gradient.Layout.Count(), gradientType: p.Gradient.Type}
	}
	program, err := s.program(forms, purpose{factor: factor})
	if err != nil {
		return Measurement{}, err
	}
	for i, p := range params {
		buffer, err := s.ForReading(p.Gradient)
		if err != nil {
			return Measurement{}, err
		}
		program.BindResident(1+i, buffer)
	}
	if err := program.Run(); err != nil {
		return Measurement{}, err
	}
	squares := 0.0
	for i, sum := range program.numbers {
		if sum-sum != 0 {
			return Measurement{float64(sum), i}, nil
		}
		squares += float64(sum)
	}
	return Measurement{math.Sqrt(squares) / factor, -1}, nil
}

// squaresGraph writes to port 0 the sum of the squares of factor times each further port.
func squaresGraph(forms []form, factor float64) *ir.Graph {
	b := &ir.Builder{Origin: &ir.Origin{Name: "the norm of the gradients"}}
	var sums []*ir.Value
	var boxes []ir.Box
	for i, f := range forms {
		scaled := b.With(pw.Mul, b.Input(1+i, f.gradientType, f.count), factor)
		sums = append(sums, b.Reduce(pw.Add, b.Map(pw.Square, scaled), 0))
		boxes = append(boxes, ir.Box{i, 1})
	}
	return b.Graph([]ir.Output{{Value: b.Place(sums, boxes, len(forms))}})
}
