package binding

// Habits is all in which NewTapeMachine and Wrap differ.
type Habits struct {
	// ReplacesGradients says that each run replaces a gradient, unless G.BindDualValues asks for its sum.
	ReplacesGradients bool
	// EvalHasOwnGradients keeps those of a machine in evaluation mode from any other machine's step.
	EvalHasOwnGradients bool
	// NewTensors says that each run makes new tensors for its values, which the program may keep.
	NewTensors bool
	// PublishesMore adds the values and gradients that programs read from a tape machine.
	PublishesMore bool
	// SetsModes says that a new machine sets the mode of dropout and batch norms, and then follows each
	// call of SetTraining. Otherwise it takes the flags as they are, and follows their changes.
	SetsModes bool
	// ExpectsOwnSolver says that the program may step with a solver that we never see, or with one that comes
	// only after a run or a load. Such a step cannot be skipped.
	ExpectsOwnSolver bool
	// RandomSeed says that random nodes draw afresh, unless there is a seed.
	RandomSeed bool
	// CompilesLate leaves compiling to the first run, when it is known whether there is a solver.
	CompilesLate bool
	// IgnoresLogging lets options that log or watch the tape pass, and change nothing.
	IgnoresLogging bool
}

// The two sets of habits.
var (
	Tape = Habits{
		ReplacesGradients: true, NewTensors: true, PublishesMore: true, SetsModes: true,
		ExpectsOwnSolver: true, RandomSeed: true, CompilesLate: true, IgnoresLogging: true,
	}
	Wrap = Habits{EvalHasOwnGradients: true}
)
