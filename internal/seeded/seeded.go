// Package seeded decides which random cases the tests draw, and how many.
//
// Every run draws the same cases. The flag -rapid.seed chooses others, both for rapid and for Rand.
// Only the tests that import this package have that flag, so for all packages at once use
//
//	RAPID_SEED=2 go test -count 1 ./...
//
// The slow tests take a small sample, unless the environment has AMP_TEST_FULL=1.
package seeded

import (
	"flag"
	"math/rand/v2"
	"os"
	"strconv"
	"testing"

	_ "pgregory.net/rapid" // defines the flags
)

// DefaultSeed is the seed of a run that chooses none.
const DefaultSeed = 1

const seedFlag, checksFlag = "rapid.seed", "rapid.checks"

func init() {
	if os.Getenv("RAPID_SEED") == "" {
		setFlag(seedFlag, strconv.Itoa(DefaultSeed))
	}
	setFlag("rapid.nofailfile", "true")
}

// setFlag does not count as a choice of the user's, as flag.Set would.
func setFlag(name, value string) {
	if err := flag.Lookup(name).Value.Set(value); err != nil {
		panic(err)
	}
}

// Seed is that of this run.
func Seed() uint64 { return flag.Lookup(seedFlag).Value.(flag.Getter).Get().(uint64) }

// Rand returns one of the streams of random numbers that follow from the seed.
func Rand(stream uint64) *rand.Rand { return rand.New(rand.NewPCG(Seed(), stream)) }

// Full reports whether the tests are to take their full samples. Call it within a test: go test notices
// only there that its cached result depends on the environment.
func Full() bool { return os.Getenv("AMP_TEST_FULL") == "1" }

// Size returns one of two sizes of a sample.
func Size(small, full int) int {
	if Full() {
		return full
	}
	return small
}

// SkipUnlessFull skips a test that has no small sample.
func SkipUnlessFull(t testing.TB, reason string) {
	t.Helper()
	if !Full() {
		t.Skip(reason + "; AMP_TEST_FULL=1 runs it")
	}
}

// FewerChecks makes rapid draw so many cases until the test ends, unless the run is full or has chosen
// a number. The setting is global, so the test must not be parallel.
func FewerChecks(t testing.TB, checks int) {
	if Full() || flagIsChosen(checksFlag) || os.Getenv("RAPID_CHECKS") != "" {
		return
	}
	setFlagDuring(t, checksFlag, strconv.Itoa(checks))
}

func setFlagDuring(t testing.TB, name, value string) {
	before := flag.Lookup(name).Value.String()
	t.Cleanup(func() { setFlag(name, before) })
	setFlag(name, value)
}

func flagIsChosen(name string) (chosen bool) {
	flag.Visit(func(f *flag.Flag) { chosen = chosen || f.Name == name })
	return chosen
}
