package engine

import (
	"errors"
	"slices"

	"github.com/ampgorgonia/amp/internal/cluster"
	"github.com/ampgorgonia/amp/internal/compile"
	"github.com/ampgorgonia/amp/internal/compile/shard"
	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/internal/mem"
)

// sharding stands between a program and the ranks that hold its weights and gradients.
type sharding struct {
	// calls is the program's collectives, in their order, and next the one to come.
	calls []collective
	next  int
	// used says of each sharded port whether the program has a call for it.
	used map[int]bool
	// look, unless nil, is shown each gradient.
	look func(port int, gradient mem.Buffer)

	// These last for one run. inputs is by port, and stream is nil if nothing comes or goes.
	inputs  map[int]*Input
	stream  *cluster.Stream
	sending bool
}

// collective is a step that gathers a port, or else sends it in a type.
type collective struct {
	port   int
	isSent bool
	typ    mem.Type
}

func (m *Module) shardedPorts() shard.Ports {
	ports := shard.Ports{Gathered: m.Gathered, FirstCallee: len(m.Callees)}
	for _, g := range m.Gradients {
		if g.Param.IsSharded() {
			ports.Sent = append(ports.Sent, g.Port)
		}
	}
	return ports
}

// callees returns those that follow the module's own.
func (s *sharding) callees(m *Module, x *compile.Executable) (all kernel.Callees) {
	sharded := m.shardedPorts()
	ports := slices.Concat(sharded.Gathered, sharded.Sent)
	s.used = map[int]bool{}
	for _, step := range x.Steps {
		if call, isCall := step.Code.(*kernel.Call); isCall && call.Callee >= sharded.FirstCallee {
			v := step.Values[0]
			c := collective{port: ports[call.Callee-sharded.FirstCallee], isSent: v.IsSent()}
			if c.isSent {
				c.typ = v.ArgTypes[0]
			}
			s.calls, s.used[c.port] = append(s.calls, c), true
		}
	}
	for _, port := range ports {
		all = append(all, func(result mem.Buffer, args []mem.Buffer) error { return s.call(port, result, args) })
	}
	return all
}

func (s *sharding) call(port int, result mem.Buffer, args []mem.Buffer) error {
	c := s.calls[s.next]
	s.next++
	switch {
	case c.port != port:
		return errors.New("internal error: the device has changed the order of the collectives")
	case c.isSent && s.sending:
		s.stream.Reduce(args[0])
	case c.isSent && s.look != nil:
		s.look(port, args[0])
	case c.isSent:
	case s.inputs[port].Sharded != nil:
		s.stream.Gather(result)
	default: // the program holds it whole for now
		copy(mem.As[byte](result), mem.As[byte](s.inputs[port].Elements))
	}
	return nil
}

func (c *Compiled) hasCollectives() bool { return len(c.sharding.calls) > 0 }

func (c *Compiled) hasShardedGradients() bool { return len(c.whole) < len(c.Module.Gradients) }

// reads reports whether a run needs the input of a port.
func (c *Compiled) reads(port int) bool { return c.Uses(port) || c.sharding.used[port] }

// sends reports whether an output is a sharded gradient.
func (c *Compiled) sends(port int) bool { return c.sharding.used[port] }

// run is Run with the collectives. Unless it is sending, sharded gradients are dropped.
func (c *Compiled) run(sending bool) error {
	if !c.hasCollectives() {
		return c.Run()
	}
	s := &c.sharding
	s.next, s.sending, s.inputs = 0, sending, map[int]*Input{}
	defer func() { s.inputs, s.stream = nil, nil }()
	for i := range c.inputs {
		s.inputs[c.inputs[i].Port] = &c.inputs[i]
	}
	if err := s.openStream(c.Module.Gradients); err != nil {
		return err
	}
	err := c.Run()
	if s.stream != nil {
		err = errors.Join(err, s.stream.Close())
	}
	return err
}

func (s *sharding) openStream(gradients []GradientPort) (err error) {
	byPort := map[int]*cluster.Sharded{}
	for _, g := range gradients {
		byPort[g.Port] = g.Param.Gradient.Sharded
	}
	var gathered, reduced []*cluster.Sharded
	var types []mem.Type
	for _, c := range s.calls {
		if c.isSent && s.sending {
			reduced, types = append(reduced, byPort[c.port]), append(types, c.typ)
		} else if !c.isSent && s.inputs[c.port].Sharded != nil {
			gathered = append(gathered, s.inputs[c.port].Sharded)
		}
	}
	if all := slices.Concat(gathered, reduced); len(all) > 0 {
		s.stream, err = all[0].Group().OpenStream(gathered, reduced, types)
	}
	return err
}
