package compile

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/internal/ir"
	"github.com/ampgorgonia/amp/internal/ir/irtest"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/kernels/cpu"
)

func chainOfProducts(t *testing.T) *Executable {
	b := irtest.New()
	x := b.Port(8, 8)
	w := b.Add(ir.Value{Op: ir.Input, Port: 2, Shape: x.Shape, Frozen: true})
	for range 4 {
		x = b.In(ir.Half).MatMul(x, w, mem.F32)
	}
	device, err := cpu.Backend()
	require.NoError(t, err)
	e, err := Compile(b.Graph([]ir.Output{{Value: x, Port: 3, Accumulate: true, Checked: true}}), Config{Device: device, Format: mem.BF16})
	require.NoError(t, err)
	return e
}

func TestLink(t *testing.T) {
	t.Setenv("AMP_DEBUG", "verify")
	e := chainOfProducts(t)
	irtest.Require(t, e, `
		setup 0: pack(%2)
		kernel 0: matmul(%3)
		kernel 1: matmul(%4)
		kernel 2: matmul(%5)
		kernel 3: matmul(%6) put(%8)
		arena: 256 bytes`)
	require.Equal(t, []Port{{Size: 256, Read: true}, {}, {Size: 256, Read: true, Frozen: true}, {Size: 256, Read: true, Written: true}}, e.Ports)
	require.Equal(t, []int{0, 128, 0}, e.Arena.Offsets, "two of the three results are never needed at once")
	require.Len(t, e.Checked, 1)
}

func TestPrintsEachPass(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "printed"))
	require.NoError(t, err)
	defer func(before *os.File) { os.Stderr = before }(os.Stderr)
	os.Stderr = file
	t.Setenv("AMP_DEBUG", "print")
	chainOfProducts(t)
	require.NoError(t, file.Close())
	text, err := os.ReadFile(file.Name())
	require.NoError(t, err)
	for _, p := range passes {
		require.Contains(t, string(text), "== "+p.name+"\n%0 = input")
	}
}

func TestAPanicStaysInThePackage(t *testing.T) {
	b := irtest.New()
	x := b.Port(2)
	_, err := Compile(b.Giving(b.Add(ir.Value{Op: ir.Foreign, Args: []*ir.Value{x}, Shape: x.Shape})), Config{})
	require.ErrorContains(t, err, "internal error")
}
