package main

import (
	"fmt"
	"go/format"
	"os"
	"path/filepath"
	"slices"
	"strings"

	. "github.com/mmcloughlin/avo/operand"
)

// chain is the source of a simd.Chain. Its methods append a term, and return its index.
type chain struct {
	name    string
	terms   []term
	outputs []int
}

// term is "Elements", a "Number", or a function of package pointwise.
type term struct {
	what string
	args []int
}

func (c *chain) term(what string, args ...int) int {
	c.terms = append(c.terms, term{what, args})
	return len(c.terms) - 1
}

func (c *chain) stream() int      { return c.term("Elements") }
func (c *chain) add(x, y int) int { return c.term("Add", x, y) }
func (c *chain) scaled(x int) int { return c.term("Mul", x, c.term("Number")) }
func (c *chain) offset(x int) int { return c.add(x, c.term("Number")) }

func (c *chain) clamped(x int) int {
	return c.term("Min", c.term("Max", x, c.term("Number")), c.term("Number"))
}

func (c *chain) output(x int) int {
	c.outputs = append(c.outputs, x)
	return x
}

// The formulas below are those of internal/update/rules.go. A test in kernels/cpu fails if they part.

func (c *chain) regularised(x, bounded int) int {
	g := c.add(c.add(c.scaled(c.stream()), c.scaled(c.term("Sign", x))), c.scaled(bounded))
	return c.clamped(c.scaled(g))
}

func (c *chain) blendSquare(g int) int {
	return c.output(c.add(c.scaled(c.stream()), c.term("Mul", c.scaled(g), g)))
}

func adamChange(c *chain) int {
	weight := c.stream()
	bounded := c.clamped(weight)
	g := c.regularised(weight, bounded)
	mean := c.output(c.add(c.scaled(c.stream()), c.scaled(g)))
	root := c.offset(c.term("Sqrt", c.blendSquare(g)))
	return c.add(c.term("Div", c.scaled(mean), root), c.scaled(bounded))
}

func rootOfSquaresChange(c *chain) int {
	g := c.clamped(c.scaled(c.stream()))
	root := c.term("Sqrt", c.offset(c.blendSquare(g)))
	return c.add(c.term("Div", c.scaled(c.clamped(g)), root), c.scaled(c.clamped(c.stream())))
}

func momentumChange(c *chain) int {
	velocity := c.stream()
	return c.output(c.add(c.scaled(velocity), c.scaled(c.regularised(velocity, c.clamped(velocity)))))
}

func plainChange(c *chain) int {
	weight := c.stream()
	return c.scaled(c.regularised(weight, c.clamped(weight)))
}

// allChains has each update twice: as the change, for a float64 weight, and added to an fp32 one.
func allChains() (all []*chain) {
	for _, rule := range []struct {
		name   string
		change func(*chain) int
	}{{"adam", adamChange}, {"rootOfSquares", rootOfSquaresChange}, {"momentum", momentumChange}, {"plain", plainChange}} {
		alone := &chain{name: rule.name + "Change"}
		if change := rule.change(alone); !slices.Contains(alone.outputs, change) {
			alone.output(change)
		}
		added := &chain{name: rule.name + "Update"}
		change := rule.change(added)
		added.output(added.add(added.stream(), change))
		all = append(all, alone, added)
	}
	return all
}

// access is how an instruction set reaches the addresses of a chain, by their index.
type access struct {
	load, broadcast func(address int) Op
	store           func(address int, x Op)
}

// chain computes one vector of each output. It stores last, since an output may overwrite a stream.
func (v maths) chain(c *chain, at access) {
	values, address := make([]Op, len(c.terms)), 0
	for i, t := range c.terms {
		switch len(t.args) {
		case 0:
			read := at.load
			if t.what == "Number" {
				read = at.broadcast
			}
			values[i] = read(address)
			address++
		case 1:
			all := v.unary()
			values[i] = all[slices.IndexFunc(all, func(f unaryFormula) bool { return f.name == t.what })].of(values[t.args[0]])
		default:
			all := v.binary()
			if c.terms[t.args[1]].what == "Number" { // which is never NaN, so one instruction will do
				all = slices.Insert(all, 0,
					binaryFormula{"Min", func(x, high Op) Op { return v.atMost(high, x) }},
					binaryFormula{"Max", func(x, low Op) Op { return v.atLeast(low, x) }})
			}
			values[i] = all[slices.IndexFunc(all, func(f binaryFormula) bool { return f.name == t.what })].of(values[t.args[0]], values[t.args[1]])
		}
	}
	for i, output := range c.outputs {
		at.store(address+i, values[output])
	}
}

const chainSignature = "addresses **float32, n int"

func (v *isa) chains() {
	for i, c := range allChains() {
		function(c.name+v.name, "func("+chainSignature+")", fmt.Sprintf("computes Chains[%d].", i))
		v.set("Chains[%d] = %s", i, c.name+v.name)
		v.chainLoop(c)
	}
}

func (v *neon) chains() {
	for i, c := range allChains() {
		v.set("s.Chains[%d] = %sNEON", i, c.name)
		v.begin(c.name+"NEON", chainSignature, "addresses", "n")
		v.line("MOVD $constants<>(SB), R7\n\tMOVD $0, R2\nloop:")
		// fetch leaves an address in R3, moved on by the given register.
		fetch := func(address int, offset string) {
			v.emit(func(int, []int) string { return fmt.Sprintf("MOVD %d(R0), R3\n\tADD %s, R3", 8*address, offset) })
		}
		v.chain(c, access{
			load:      func(address int) Op { fetch(address, "R2"); return v.read("FMOVQ", "R3", 0) },
			broadcast: func(address int) Op { fetch(address, "ZR"); return v.broadcast("R3", 0) },
			store:     func(address int, x Op) { fetch(address, "R2"); v.write("FMOVQ", "R3", 0, x) },
		})
		v.flush()
		v.line("ADD $16, R2\n\tSUBS $4, R1\n\tBNE loop\n\tRET")
	}
}

func writeChains(dir string) {
	var text strings.Builder
	text.WriteString("// Code generated by gen. DO NOT EDIT.\n\npackage simd\n\nimport \"github.com/ampgorgonia/amp/internal/pointwise\"\n\n")
	text.WriteString("// Chains is the formulas of Set.Chains.\nvar Chains = [...]Chain{\n")
	for _, c := range allChains() {
		fmt.Fprintf(&text, "{ // %s\nOutputs: %#v,\nTerms: []Term{\n", c.name, c.outputs)
		for _, t := range c.terms {
			if t.args == nil {
				fmt.Fprintf(&text, "{Kind: %s},\n", t.what)
			} else {
				fmt.Fprintf(&text, "{Fn: pointwise.%s, Args: %#v},\n", t.what, t.args)
			}
		}
		text.WriteString("},\n},\n")
	}
	source, err := format.Source([]byte(text.String() + "}\n"))
	check(err)
	check(os.WriteFile(filepath.Join(dir, "chains.go"), source, 0o644))
}
