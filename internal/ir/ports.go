package ir

// The ports that every imported graph has.
const (
	// KeyPort takes the two words from which a run draws its random numbers.
	KeyPort = iota
	// SeedPort takes what a scaled backward pass starts from, and DivisorPort what its results are divided by.
	SeedPort
	DivisorPort

	// FirstFreePort is the first for other uses.
	FirstFreePort
)
