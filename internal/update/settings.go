package update

import (
	"fmt"
	"math"

	"github.com/ampgorgonia/amp/internal/mem"
)

// Settings is what a solver asks of one parameter's next update. rules.go says how each rule uses them.
type Settings struct {
	Rule Rule
	// Beta1 is also the momentum, and Beta2 RMSProp's decay.
	LearnRate, Beta1, Beta2, Epsilon, WeightDecay float64
	// Clip is +Inf for none.
	L1, L2, Batch, Clip float64
	// Scalar says that the parameter is one of gorgonia's scalars, which some of its solvers treat
	// in another way than tensors.
	Scalar bool
	// MomentType is fp32 or bf16, until OnHost. NoMaster says that a bf16 parameter has no master copy. Whatever
	// is then kept in bf16 alone is rounded stochastically.
	MomentType mem.Type
	NoMaster   bool
}

// HasMaster reports whether a parameter of the given type has an fp32 master copy.
func (s Settings) HasMaster(t mem.Type) bool { return t == mem.F16 || t == mem.BF16 && !s.NoMaster }

// OnHost returns the settings of a parameter that the CPU updates. One of float64 is updated so, unless it is
// large and its gradient comes from a narrowed run, which has no more digits than fp32 anyway.
func (s Settings) OnHost(t mem.Type, count int, narrowed bool) Settings {
	const large = 1 << 16
	if t == mem.F64 && s.MomentType == mem.F32 && (count < large || !narrowed || !s.fitFP32()) {
		s.MomentType = mem.F64
	}
	return s
}

// fitFP32 reports whether the gradients whose squares vanish in fp32 count for nothing beside epsilon.
func (s Settings) fitFP32() bool {
	const leastEpsilon, largestRate = 1e-15, 1e6
	squares := s.Rule == Adam || s.Rule == RMSProp || s.Rule == AdaGrad
	return (!squares || s.Epsilon >= leastEpsilon) && math.Abs(s.LearnRate) <= largestRate
}

// StateBytes is what the solver keeps for each element of a parameter of the given type.
func (s Settings) StateBytes(t mem.Type) int {
	bytes := s.Rule.Moments() * s.MomentType.Size()
	if s.Rule != Foreign && s.HasMaster(t) {
		bytes += mem.F32.Size()
	}
	return bytes
}

// Validate returns an error unless the numbers make sense.
func (s Settings) Validate() error {
	// Gorgonia's older solvers take any number, and some programs climb with a negative rate.
	low, highestBeta := -math.MaxFloat32, math.MaxFloat32
	if s.Rule == Adam {
		low, highestBeta = 0, 1
	}
	for _, c := range []struct {
		name        string
		value, high float64
	}{
		{"learning rate", s.LearnRate, math.MaxFloat32}, {"epsilon", s.Epsilon, math.MaxFloat32},
		{"beta1", s.Beta1, highestBeta}, {"beta2", s.Beta2, highestBeta}, {"weight decay", s.WeightDecay, math.MaxFloat32},
		{"L1 factor", s.L1, math.MaxFloat32}, {"L2 factor", s.L2, math.MaxFloat32},
	} {
		if !(low <= c.value && c.value < c.high) {
			return fmt.Errorf("the %s is %v, but must be at least %.3g and below %.3g", c.name, c.value, low, c.high)
		}
	}
	if !(s.Clip > 0 || s.Clip == 0 && s.Rule != Adam) {
		return fmt.Errorf("the clip is %v, but must be above 0", s.Clip)
	}
	if !(s.Batch > 0) {
		return fmt.Errorf("the batch size is %v, but must be above 0", s.Batch)
	}
	return nil
}
