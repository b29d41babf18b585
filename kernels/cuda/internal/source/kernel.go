package source

import (
	_ "embed"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/ampgorgonia/amp/internal/kernel"
)

//go:embed prelude.cu
var prelude string

// Entry is the name of the one function in each source.
const Entry = "step"

const (
	// maxPointers fits in the 4 KB that the parameters of a launch may take.
	maxPointers = 500
	// maxParts bounds the time of one compilation.
	maxParts = 16
	// With more than smallBlocks, a kernel takes much longer than its launch, and had better have the registers to itself.
	smallBlocks = 4096
)

// Kernel is one launch. Its one parameter is a list of addresses.
type Kernel struct{ parts []part }

// part is code for some blocks of a launch.
type part struct {
	body            string
	blocks, threads int
	folds           bool
	// bytes is what it reads and writes, if the cache serves whatever it reads twice.
	bytes int
	// copies is how often it runs, on other memory. pointers holds the first element of each operand, for one copy after the other.
	copies   int
	pointers []kernel.Operand
}

// Blocks is the size of the grid.
func (k *Kernel) Blocks() (blocks int) {
	for _, p := range k.parts {
		blocks += p.copies * p.blocks
	}
	return blocks
}

func (k *Kernel) bytes() (bytes int) {
	for _, p := range k.parts {
		bytes += p.copies * p.bytes
	}
	return bytes
}

// Threads is the size of a block.
func (k *Kernel) Threads() (threads int) {
	for _, p := range k.parts {
		threads = max(threads, p.threads)
	}
	return threads
}

// Pointers returns the operands whose addresses make the parameter.
func (k *Kernel) Pointers() (all []kernel.Operand) {
	for _, p := range k.parts {
		all = append(all, p.pointers...)
	}
	return all
}

// IsSmall reports whether k is worth merging with other code.
func (k *Kernel) IsSmall() bool { return k.Blocks() <= smallBlocks }

// Text returns the whole source. Unless its bounds say that one block is enough, ptxas may spill registers
// to fit more. Indexing the parameter would copy it to the stack, were it not __grid_constant__.
func (k *Kernel) Text() string {
	var text strings.Builder
	fmt.Fprintf(&text, `%s
struct Pointers { void *at[%d]; };
extern "C" __global__ void __launch_bounds__(%d, 1) %s(const __grid_constant__ Pointers pointers) {
// Moves %d bytes.
`, prelude, len(k.Pointers()), k.Threads(), Entry, k.bytes())
	firstBlock, firstPointer := 0, 0
	for i, p := range k.parts {
		condition, place := "", fmt.Sprintf("(blockIdx.x - %du)", firstBlock)
		if firstBlock += p.copies * p.blocks; i < len(k.parts)-1 {
			condition = fmt.Sprintf("if (blockIdx.x < %du) ", firstBlock)
		}
		fmt.Fprintf(&text, "%s{\n", condition)
		if p.threads < k.Threads() {
			fmt.Fprintf(&text, "  if (threadIdx.x >= %d) return;\n", p.threads)
		}
		if p.copies > 1 {
			fmt.Fprintf(&text, "  const unsigned block = %s %% %du;\n  void *const *at = pointers.at + %d + %[1]s / %[2]du * %[4]d;\n", place, p.blocks, firstPointer, len(p.pointers)/p.copies)
		} else {
			fmt.Fprintf(&text, "  const unsigned block = %s;\n  void *const *at = pointers.at + %d;\n", place, firstPointer)
		}
		fmt.Fprintf(&text, "%s  return;\n}\n", p.body)
		firstPointer += len(p.pointers)
	}
	return text.String() + "}\n"
}

// Absorb makes k do the work of another too, if one launch can. Neither may write what the other uses.
func (k *Kernel) Absorb(other *Kernel) bool {
	merged := Kernel{slices.Clone(k.parts)}
	for _, p := range other.parts {
		like := slices.IndexFunc(merged.parts, func(q part) bool { return q.blocks == p.blocks && q.threads == p.threads && q.body == p.body })
		if like < 0 {
			merged.parts = append(merged.parts, p)
			continue
		}
		merged.parts[like].copies += p.copies
		merged.parts[like].pointers = slices.Concat(merged.parts[like].pointers, p.pointers)
	}
	// All threads of a block must come to a barrier, so a part that folds can have none to spare.
	hasSpare := func(p part) bool { return p.folds && p.threads < merged.Threads() }
	if len(merged.parts) > maxParts || len(merged.Pointers()) > maxPointers || merged.Blocks() > math.MaxInt32 || slices.ContainsFunc(merged.parts, hasSpare) {
		return false
	}
	*k = merged
	return true
}
