package ir

// Op says how a value comes from its arguments.
type Op uint8

// The ops. Each has a row in the table below.
const (
	Input     Op = iota // the contents of Port
	Constant            // Number, in every element
	Uniform             // random numbers in [0, 1), from the key in Port and the stream Ints[0]
	Parameter           // argument number Port of a Derivative

	Reshape
	Transpose // axis i is axis Ints[i] of the argument
	Broadcast // repeats axes of size 1
	Slice     // Ints is a Box
	Window    // see Builder.Window

	Map     // Fn of arguments of the same shape
	Reduce  // folds the middle of three axes with Fn
	MatMul  // the sum of the products of each two arguments, rounded to Round
	Place   // the sum of the arguments, each in its Box in Ints, and zero elsewhere
	Gather  // picks along the middle of three axes, by a vector of Int
	Scatter // the reverse of Gather, summed over each two arguments
	Foreign // what Callee returns

	// Differentiation and unwrapping remove these.
	Composite // equals its first argument, but sends its gradient to the others
	Gradient  // of the first argument, a cost, with respect to the second

	// Addressing replaces the views, Place and Scatter with these.
	View    // the elements of the argument that Layout picks
	Blank   // memory to Put things in: Port, if External
	Put     // writes the first argument to Layout in the second, after the others
	PutRows // scatters the first two arguments into the third, after the others
	Filled  // the first argument, once the others have been put in it
	Pack    // the argument, laid out for products

	Tiled // the working memory of the step Tiling, which fills the Blanks among the arguments

	opCount
)

type trait uint8

const (
	leaf     trait = 1 << iota // has no arguments, and needs no computing
	view                       // only picks elements of its first argument
	pure                       // gives the same for the same arguments, so that equal values can be one
	declared                   // has a type that no policy changes
)

// gradientRule returns the gradient of each argument of v, given v's own. A nil one is zero, and
// those that nobody wants are dropped with the rest of the dead code.
type gradientRule func(b *Builder, v, grad *Value) []*Value

type opRow struct {
	name   string
	traits trait
	// arity is the least number of arguments.
	arity int
	// fits reports whether the shape of a value suits those of its arguments. nil takes any.
	fits func(v *Value) bool
	// gradient is nil for an op that no backward pass goes through.
	gradient gradientRule
}

var ops [opCount]opRow

// The rules use the builder, which reads the table, so Go cannot fill it in its declaration.
func init() {
	ops = [opCount]opRow{
		Input:     {"input", leaf | pure | declared, 0, nil, nil},
		Constant:  {"constant", leaf | pure | declared, 0, nil, nil},
		Uniform:   {"uniform", leaf | pure | declared, 0, nil, nil},
		Parameter: {"parameter", leaf | pure | declared, 0, nil, nil},
		Reshape:   {"reshape", view | pure, 1, keepsCount, reshapeGradient},
		Transpose: {"transpose", view | pure, 1, transposeFits, transposeGradient},
		Broadcast: {"broadcast", view | pure, 1, broadcastFits, broadcastGradient},
		Slice:     {"slice", view | pure, 1, sliceFits, sliceGradient},
		Window:    {"window", view | pure, 1, windowFits, windowGradient},
		Map:       {"map", pure, 1, mapFits, mapGradient},
		Reduce:    {"reduce", pure, 1, reduceFits, reduceGradient},
		MatMul:    {"matmul", pure, 2, matMulFits, matMulGradient},
		Place:     {"place", pure, 1, placeFits, placeGradient},
		Gather:    {"gather", pure, 2, gatherFits, gatherGradient},
		Scatter:   {"scatter", pure | declared, 2, scatterFits, scatterGradient},
		Foreign:   {"foreign", declared, 0, nil, foreignGradient},
		Composite: {"composite", 0, 2, keepsCount, compositeGradient},
		Gradient:  {"gradient", pure | declared, 2, nil, nil},
		View:      {"view", view | pure, 1, viewFits, nil},
		Blank:     {"blank", 0, 0, nil, nil},
		Put:       {"put", 0, 2, putFits, nil},
		PutRows:   {"scatter", 0, 3, nil, nil},
		Filled:    {"filled", 0, 1, keepsCount, nil},
		Pack:      {"pack", pure, 1, keepsCount, nil},
		Tiled:     {"tiled", 0, 1, nil, nil},
	}
}

func (op Op) String() string { return ops[op].name }

func (op Op) is(t trait) bool { return ops[op].traits&t != 0 }

// IsLeaf reports whether op has no arguments and needs no computing.
func (op Op) IsLeaf() bool { return op.is(leaf) }

// IsView reports whether op only picks elements of its first argument.
func (op Op) IsView() bool { return op.is(view) }

// HasDeclaredType reports whether the results of op keep their type whatever the policy says.
func (op Op) HasDeclaredType() bool { return op.is(declared) }
