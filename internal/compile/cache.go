package compile

import (
	"os"
	"reflect"
	"sync"

	"github.com/ampgorgonia/amp/internal/ir"
)

// cacheSize leaves room for a training and an evaluation program, their probes, and the updates.
const cacheSize = 12

// Cache keeps the latest executables, with all that they were compiled from.
type Cache struct {
	mutex   sync.Mutex
	entries []entry
}

type entry struct {
	source
	executable *Executable
}

type source struct {
	device, debug string
	config        Config
	graph         *ir.Graph
}

// Compile is like the function of that name. g must not change afterwards. A nil cache keeps nothing.
func (c *Cache) Compile(g *ir.Graph, config Config) (*Executable, error) {
	if c == nil {
		return Compile(g, config)
	}
	wanted := source{config.Device.Name(), os.Getenv("AMP_DEBUG"), config, g}
	wanted.config.Device = nil
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for _, e := range c.entries {
		if reflect.DeepEqual(e.source, wanted) {
			return e.executable, nil
		}
	}
	executable, err := Compile(g, config)
	if err == nil {
		c.entries = append([]entry{{wanted, executable}}, c.entries[:min(len(c.entries), cacheSize-1)]...)
	}
	return executable, err
}
