package engine

import (
	"slices"
	"sync"

	"github.com/ampgorgonia/amp/internal/compile"
)

// executables is the one cache. It goes by what a graph computes, so a new machine or a new graph that
// computes the same compiles nothing, and no change to a graph can leave it stale.
var executables = cache{limit: 40_000}

// cache keeps the executables that were used last. They hold no tensor, and nothing of the user's.
type cache struct {
	mutex sync.Mutex
	// entries has the latest at its end. size is theirs together, which stays within limit but for the latest few.
	entries     []*entry
	size, limit int
}

type entry struct {
	key        digest
	executable *compile.Executable
	size       int
}

// get compiles outside the lock, so that one large graph holds up no other.
func (c *cache) get(key digest, build func() (*compile.Executable, error)) (*compile.Executable, error) {
	if found := c.use(key); found != nil {
		return found, nil
	}
	executable, err := build()
	if err != nil {
		return nil, err
	}
	c.add(&entry{key, executable, sizeOf(executable)})
	return executable, nil
}

// sizeOf counts values, each of which takes a kilobyte or so with its instructions.
func sizeOf(e *compile.Executable) int {
	const least = 100
	values := 0
	for _, step := range e.Steps {
		values += len(step.Values)
	}
	return max(least, values)
}

func (c *cache) use(key digest) *compile.Executable {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for i, e := range slices.Backward(c.entries) {
		if e.key == key {
			c.entries = append(slices.Delete(c.entries, i, i+1), e)
			return e.executable
		}
	}
	return nil
}

func (c *cache) add(e *entry) {
	const alwaysKept = 4 // a run, an evaluation, the norm and the update
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.entries = append(c.entries, e)
	c.size += e.size
	for c.size > c.limit && len(c.entries) > alwaysKept {
		c.size -= c.entries[0].size
		c.entries = slices.Delete(c.entries, 0, 1)
	}
}
