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
