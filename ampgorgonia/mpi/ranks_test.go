package mpi_test

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"math"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/ampgorgonia/mpi"
	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/dtypes"
	"github.com/ampgorgonia/amp/internal/cluster"
	"github.com/ampgorgonia/amp/internal/cluster/clustertest"
	"github.com/ampgorgonia/amp/kernels/cuda"
	"github.com/ampgorgonia/amp/optim"
)

var (
	mpirun  = flag.String("mpirun", "", "the launcher of MPICH or Open MPI; without it, the ranks are goroutines")
	folder  = flag.String("folder", "", "set in a process that the launcher has started")
	withGPU = flag.Bool("gpu", false, "give each rank GPU 0")

	// launched is nil, except in such a process.
	launched *mpi.World
)

func TestMain(m *testing.M) {
	flag.Parse()
	slog.SetDefault(slog.New(slog.NewTextHandler(io.Discard, nil)))
	if *folder == "" {
		os.Exit(m.Run())
	}
	var err error
	if launched, err = mpi.Init(); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
	if launched.Size() > 1 {
		launched.Group().BucketSize = 1000
	}
	if m.Run() != 0 || launched.Close() != nil {
		os.Exit(1)
	}
}

// commonFolder is the same for all ranks.
func commonFolder(t *testing.T) string {
	if launched != nil {
		return *folder
	}
	return t.TempDir()
}

// launch runs the present test in so many processes.
func launch(t *testing.T, size int, dir string, env ...string) (string, error) {
	pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
	args := append(clustertest.LauncherArgs(*mpirun, size), os.Args[0], "-test.run", pattern, "-test.v", "-folder", dir, fmt.Sprint("-gpu=", *withGPU))
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	defer cancel()
	command := exec.CommandContext(ctx, *mpirun, args...)
	command.Env, command.WaitDelay = append(os.Environ(), env...), time.Second
	output, err := command.CombinedOutput()
	require.NoError(t, ctx.Err(), "the job hangs:\n%s", output)
	return string(output), err
}

// rank is one of a test's.
type rank struct {
	*testing.T
	ampgorgonia.Cluster
}

// onRanks is a subtest whose body runs on each of so many ranks.
func onRanks(t *testing.T, name string, size int, dir string, body func(r rank)) {
	t.Run(fmt.Sprint(name, "on", size), func(t *testing.T) {
		switch {
		case launched != nil:
			require.Equal(t, size, launched.Size())
			body(rank{t, launched})
		case *mpirun != "":
			output, err := launch(t, size, dir)
			require.NoError(t, err, output)
			require.Equal(t, size, strings.Count(output, "--- PASS: "+t.Name()), output)
		default:
			clustertest.Run(size, func(c *clustertest.Rank) { body(rank{t, c}) })
		}
	})
}

func on(t *testing.T, size int, body func(r rank)) { onRanks(t, "", size, t.TempDir(), body) }

// all returns each rank's numbers.
func (r rank) all(own []float64) [][]float64 {
	if r.Size() == 1 {
		return [][]float64{own}
	}
	all, err := cluster.Gather(r.Group(), own)
	require.NoError(r, err)
	return all
}

func (r rank) requireSame(own []float64) {
	r.Helper()
	for _, other := range r.all(own) {
		require.Equal(r, own, other)
	}
}

var (
	must       = G.Must
	fp32, fp16 = ampgorgonia.WithPrecision(tensor.Float32), ampgorgonia.WithPrecision(dtypes.Float16)
)

// batch is the rows of all ranks together.
const batch, width = 24, 13

// spec says which model to build.
type spec struct {
	// dtype is that of the graph, and params that of the parameters, if it is another.
	dtype, params tensor.Dtype
	// middle follows the first layer. The default is tanh.
	middle func(n *net, h *G.Node) *G.Node
	// stage is that of WithSharding, or 0.
	stage int
	// bare leaves the parameters without values.
	bare bool
}

// net is a regression on one rank's rows. Each rank begins from other weights.
type net struct {
	rank
	spec
	g          *G.ExprGraph
	x, y, cost *G.Node
	params     G.Nodes
	vm         *ampgorgonia.Machine
	batches    int
}

// building lets one rank at a time build a graph: G.Grad writes to constants that all graphs share.
var building sync.Mutex

func (r rank) net(s spec) *net {
	building.Lock()
	defer building.Unlock()
	n := &net{rank: r, spec: s, g: G.NewGraph()}
	n.dtype = cmp.Or(s.dtype, tensor.Float32)
	n.x, n.y = n.input("x", n.dtype, 0, batch/r.Size(), width), n.input("y", n.dtype, 0, batch/r.Size(), 2)
	h := must(G.BroadcastAdd(must(G.Mul(n.x, n.param("w1", width, 31))), n.param("b1", 1, 31), nil, []byte{0}))
	if s.middle != nil {
		h = s.middle(n, h)
	} else {
		h = must(G.Tanh(h))
	}
	// The last bias has fewer elements than there are ranks.
	out := must(G.BroadcastAdd(must(G.Mul(h, n.param("w2", 31, 2))), n.param("b2", 1, 2), nil, []byte{0}))
	n.cost = must(G.Mean(must(G.Square(must(G.Sub(out, n.y))))))
	_, err := G.Grad(n.cost, n.params...)
	require.NoError(r, err)
	return n
}

// alone is a world of one, for the same test.
func (r rank) alone() rank { return rank{r.T, new(mpi.World)} }

// wave returns elements of an endless list of numbers, from the given one.
func wave(dt tensor.Dtype, first int, shape ...int) *tensor.Dense {
	data := make([]float64, tensor.Shape(shape).TotalSize())
	for i := range data {
		data[i] = 0.4 * math.Sin(0.37*math.Pow(float64(first+i), 2))
	}
	converted, _ := dtypes.Convert(tensor.New(tensor.WithShape(shape...), tensor.WithBacking(data)), dt)
	return converted
}

func (n *net) input(name string, dt tensor.Dtype, first int, shape ...int) *G.Node {
	return G.NodeFromAny(n.g, wave(dt, first, shape...), G.WithName(name))
}

func (n *net) param(name string, shape ...int) *G.Node {
	dt := cmp.Or(n.spec.params, n.dtype)
	var p *G.Node
	if n.bare {
		p = G.NewTensor(n.g, dt, len(shape), G.WithShape(shape...), G.WithName(name))
	} else {
		p = n.input(name, dt, 1000*len(n.params)+77*n.Rank(), shape...)
	}
	n.params = append(n.params, p)
	if p.Dtype() == n.dtype {
		return p
	}
	return must(casting.Cast(p, n.dtype))
}

func (n *net) options(opts ...ampgorgonia.Option) []ampgorgonia.Option {
	if *withGPU {
		opts = append(opts, ampgorgonia.WithDevice(cuda.GPU(0)))
	}
	if *withGPU && n.stage != 1 { // which is to update on the host, as the later stages do
		opts = append(opts, ampgorgonia.WithResidentWeights())
	}
	if n.stage > 0 {
		opts = append(opts, ampgorgonia.WithSharding(n.stage))
	}
	return append(opts, ampgorgonia.WithCluster(n.Cluster))
}

func (n *net) wrap(solver G.Solver, opts ...ampgorgonia.Option) *net {
	var err error
	n.vm, err = ampgorgonia.Wrap(n.g, solver, n.options(opts...)...)
	require.NoError(n, err)
	n.Cleanup(func() { require.NoError(n, n.vm.Close()) })
	return n
}

// feed binds this rank's rows of the next batch.
func (n *net) feed() {
	for _, in := range []*G.Node{n.x, n.y} {
		own := in.Shape().TotalSize()
		require.NoError(n, G.Let(in, wave(n.dtype, own*(n.batches*n.Size()+n.Rank()), in.Shape()...)))
	}
	n.batches++
}

func (n *net) tryRun() error {
	n.vm.Reset()
	return n.vm.RunAll()
}

func (n *net) costBy(vm *ampgorgonia.Machine) float32 {
	vm.Reset()
	require.NoError(n, vm.RunAll())
	return n.cost.Value().Data().(float32)
}

func (n *net) tryStep() error { return n.vm.Step(G.NodesToValueGrads(n.params)) }

func (n *net) run(runs int) {
	n.Helper()
	for range runs {
		n.feed()
		require.NoError(n, n.tryRun())
	}
}

// train takes a step after each count of runs.
func (n *net) train(windows ...int) *net {
	n.Helper()
	for _, runs := range windows {
		n.run(runs)
		require.NoError(n, n.tryStep())
	}
	return n
}

func numbers(v G.Value) []float64 {
	wide, _ := dtypes.Convert(v.(tensor.Tensor), tensor.Float64)
	return wide.Float64s()
}

func (n *net) weights() (all []float64) {
	require.NoError(n, n.vm.Download())
	for _, p := range n.params {
		all = append(all, numbers(p.Value())...)
	}
	return all
}

func (n *net) gradients() (all []float64) {
	require.NoError(n, n.vm.Download())
	for _, p := range n.params {
		grad, err := p.Grad()
		require.NoError(n, err)
		all = append(all, numbers(grad)...)
	}
	return all
}

func adam(opts ...optim.Option) G.Solver {
	solver, _ := optim.NewAdamW(append(opts, optim.WithLearnRate(0.01), optim.WithEpsilon(1e-3))...)
	return solver
}

func dropout(_ *net, h *G.Node) *G.Node { return must(G.Dropout(must(G.Tanh(h)), 0.3)) }
