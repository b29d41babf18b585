package state

// Use is how a graph reads a weight, which tells how other programs would store it.
type Use struct {
	Kind UseKind
	// Summed is the axis of a factor that its product sums over.
	Summed int
}

// UseKind is the sort of op that reads a weight.
type UseKind uint8

// The kinds of use. A factor is a matrix or a vector.
const (
	OtherUse UseKind = iota
	Factor
	Lookup
	Elementwise
)

// MatrixSides returns those of a matrix, which may be a batch of one, or else nil.
func MatrixSides(shape []int) []int {
	if len(shape) == 2 || len(shape) == 3 && shape[0] == 1 {
		return shape[len(shape)-2:]
	}
	return nil
}

// IsSquare reports whether a shape is that of a matrix which fits either way round.
func IsSquare(shape []int) bool {
	sides := MatrixSides(shape)
	return sides != nil && sides[0] == sides[1] && sides[0] > 1
}
