//go:build !oldgorgonia

package differential

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/dtypes"
	"github.com/ampgorgonia/amp/internal/seeded"
)

// grouped is a convolution of any kind. Its filter has the shape [group, output, input, row, column].
type grouped struct {
	images, groups, inputs, outputs   int
	side, size, pad, stride, dilation []int
}

func (c grouped) out(axis int) int {
	return (c.side[axis]+2*c.pad[axis]-(c.size[axis]-1)*c.dilation[axis]-1)/c.stride[axis] + 1
}

func (c grouped) taps() int     { return c.size[0] * c.size[1] }
func (c grouped) pixels() int   { return c.images * c.out(0) * c.out(1) }
func (c grouped) channels() int { return c.groups * c.inputs }

// exact returns the result, and the gradients of its sum with some weights. Images are channel-last.
func (c grouped) exact(x, filter, weights []float64) (y, ofX, ofFilter []float64) {
	y, ofX, ofFilter = make([]float64, len(weights)), make([]float64, len(x)), make([]float64, len(filter))
	for pixel := range c.pixels() {
		image, row, col := pixel/c.out(1)/c.out(0), pixel/c.out(1)%c.out(0), pixel%c.out(1)
		for tap := range c.taps() {
			i, j := row*c.stride[0]-c.pad[0]+tap/c.size[1]*c.dilation[0], col*c.stride[1]-c.pad[1]+tap%c.size[1]*c.dilation[1]
			if i < 0 || j < 0 || i >= c.side[0] || j >= c.side[1] {
				continue
			}
			for output := range c.groups * c.outputs {
				for input := range c.inputs {
					to, by := pixel*c.groups*c.outputs+output, (output*c.inputs+input)*c.taps()+tap
					from := ((image*c.side[0]+i)*c.side[1]+j)*c.channels() + output/c.outputs*c.inputs + input
					y[to] += x[from] * filter[by]
					ofX[from] += weights[to] * filter[by]
					ofFilter[by] += weights[to] * x[from]
				}
			}
		}
	}
	return y, ofX, ofFilter
}

func reshaped(x *G.Node, shape ...int) *G.Node { return must(G.Reshape(x, shape)) }

func (c grouped) windows(x *G.Node) *G.Node {
	return must(G.Im2Col(x, c.size, c.pad, c.stride, c.dilation))
}

// padded joins zeros to the images.
func (c grouped) padded(x *G.Node) *G.Node {
	for axis, pad := range c.pad {
		if shape := x.Shape().Clone(); pad > 0 {
			shape[2+axis] = pad
			zeros := G.NewTensor(x.Graph(), x.Dtype(), 4, G.WithShape(shape...), G.WithName(fmt.Sprint("zeros", axis)), G.WithInit(G.Zeroes()))
			x = must(G.Concat(2+axis, zeros, x, zeros))
		}
	}
	return x
}

// spellings are the ways in which programs write a convolution. Each takes images with the channels second,
// and gives them last. Those without a way of their own are Conv2d at other sizes.
var spellings = map[string]struct {
	sizes func(c *grouped, rng *rand.Rand)
	build func(c grouped, x, filter *G.Node) *G.Node
}{
	"Conv2d": {
		func(c *grouped, _ *rand.Rand) { c.groups = 1 },
		func(c grouped, x, filter *G.Node) *G.Node {
			y := must(G.Conv2d(x, reshaped(filter, c.outputs, c.inputs, c.size[0], c.size[1]), c.size, c.pad, c.stride, c.dilation))
			return must(G.Transpose(y, 0, 2, 3, 1))
		},
	},
	"Conv2d of 3×3": {
		func(c *grouped, rng *rand.Rand) {
			c.groups, c.inputs, c.outputs = 1, 16+rng.IntN(60), 16+rng.IntN(60)
			c.size, c.stride, c.dilation = []int{3, 3}, []int{1, 1}, []int{1, 1}
		},
		nil,
	},
	"Conv2d of few outputs": {
		func(c *grouped, rng *rand.Rand) {
			c.groups, c.inputs, c.outputs, c.stride[1] = 1, 8+rng.IntN(9), 1+rng.IntN(16), 1
			c.side = []int{22 + rng.IntN(9), 30 + rng.IntN(9)}
		},
		nil,
	},
	"Im2Col and Mul": {
		func(c *grouped, _ *rand.Rand) { c.groups = 1 },
		func(c grouped, x, filter *G.Node) *G.Node {
			matrix := must(G.Transpose(reshaped(filter, c.outputs, c.inputs*c.taps())))
			return must(G.Mul(reshaped(c.windows(x), c.pixels(), c.inputs*c.taps()), reshaped(matrix, c.inputs*c.taps(), c.outputs)))
		},
	},
	"Im2Col and BatchedMatMul": {
		func(c *grouped, rng *rand.Rand) {
			if rng.IntN(3) == 0 {
				c.inputs, c.outputs = 1, 1+rng.IntN(2)
			}
		},
		func(c grouped, x, filter *G.Node) *G.Node {
			left := must(G.Transpose(reshaped(c.windows(x), c.pixels(), c.groups, c.inputs*c.taps()), 1, 0, 2))
			right := must(G.Transpose(reshaped(filter, c.groups, c.outputs, c.inputs*c.taps()), 0, 2, 1))
			return must(G.Transpose(must(G.BatchedMatMul(left, right)), 1, 0, 2))
		},
	},
	"Im2Col and Sum": {
		func(c *grouped, rng *rand.Rand) { c.groups, c.inputs, c.outputs = 2+rng.IntN(40), 1, 1 },
		func(c grouped, x, filter *G.Node) *G.Node {
			terms := must(G.BroadcastHadamardProd(reshaped(c.windows(x), c.pixels(), c.groups, c.taps()), reshaped(filter, 1, c.groups, c.taps()), nil, []byte{0}))
			return must(G.Sum(terms, 2))
		},
	},
	"shifted slices": {
		func(c *grouped, rng *rand.Rand) {
			c.groups, c.inputs, c.outputs, c.stride = 2+rng.IntN(40), 1, 1, []int{1, 1}
		},
		func(c grouped, x, filter *G.Node) *G.Node {
			var terms G.Nodes
			x, filter = c.padded(x), reshaped(filter, c.groups, c.taps())
			for tap := range c.taps() {
				row, col := tap/c.size[1]*c.dilation[0], tap%c.size[1]*c.dilation[1]
				shifted := must(G.Slice(x, nil, nil, G.S(row, row+c.out(0)), G.S(col, col+c.out(1))))
				weight := reshaped(must(G.Slice(filter, nil, G.S(tap))), 1, c.groups, 1, 1)
				terms = append(terms, must(G.BroadcastHadamardProd(shifted, weight, nil, []byte{0, 2, 3})))
			}
			return must(G.Transpose(must(G.ReduceAdd(terms)), 0, 2, 3, 1))
		},
	},
}

// sixteenths returns numbers that every format holds.
func sixteenths(rng *rand.Rand, n int) []float64 {
	numbers := make([]float64, n)
	for i := range numbers {
		numbers[i] = float64(rng.IntN(65)-32) / 16
	}
	return numbers
}

func inputOf(g *G.ExprGraph, dt tensor.Dtype, name string, numbers []float64, shape ...int) *G.Node {
	value := must(dtypes.Convert(tensor.New(tensor.WithShape(shape...), tensor.WithBacking(slices.Clone(numbers))), dt))
	return G.NewTensor(g, dt, len(shape), G.WithShape(shape...), G.WithName(name), G.WithValue(value))
}

// ways has a declared dtype, a precision, and the error that is allowed as a share of the largest element.
var ways = []struct {
	declared, precision tensor.Dtype
	limit               float64
}{{G.Float32, G.Float32, 2e-6}, {G.Float32, dtypes.BFloat16, 0x1p-7}, {G.Float32, dtypes.Float16, 0x1p-10}, {G.Float64, G.Float64, 1e-13}}

// requireExact runs y and the gradients of its sum with some weights, and returns the machine's profile.
func requireExact(t *testing.T, way int, y *G.Node, weights []float64, params G.Nodes, want ...[]float64) ampgorgonia.Profile {
	var result G.Value
	G.Read(y, &result)
	must(G.Grad(must(G.Mean(must(G.HadamardProd(y, inputOf(y.Graph(), y.Dtype(), "weights", weights, y.Shape()...))))), params...))
	vm := must(ampgorgonia.Wrap(y.Graph(), nil, ampgorgonia.WithPrecision(ways[way].precision), ampgorgonia.WithProfile(), ampgorgonia.WithPublished()))
	require.NoError(t, vm.RunAll())
	got := [][]float64{numbers(t, result)}
	for _, p := range params {
		got = append(got, array{data: numbers(t, must(p.Grad()))}.apply(func(x float64) float64 { return x * float64(len(weights)) }).data)
	}
	for i := range want {
		limit := ways[way].limit * array{data: want[i]}.largest()
		for j := range want[i] {
			if !(math.Abs(got[i][j]-want[i][j]) <= limit) {
				t.Fatalf("in %v, result %d, element %d: got %v, want %v", ways[way].precision, i, j, got[i][j], want[i][j])
			}
		}
	}
	return vm.Profile()
}

func TestConvolutionsHoweverTheyAreWritten(t *testing.T) {
	t.Setenv("AMP_DEBUG", "verify")
	for name, spelling := range spellings {
		if spelling.build == nil {
			spelling.build = spellings["Conv2d"].build
		}
		for trial := range seeded.Size(12, 60) {
			rng := seeded.Rand(uint64(trial))
			pair := func(least, choices int) []int { return []int{least + rng.IntN(choices), least + rng.IntN(choices)} }
			c := grouped{2 + rng.IntN(3), 2 + rng.IntN(4), 2 + rng.IntN(7), 2 + rng.IntN(7), pair(12, 8), pair(2, 4), pair(0, 4), pair(1, 3), pair(1, 2)}
			spelling.sizes(&c, rng)
			t.Run(fmt.Sprint(name, c), func(t *testing.T) {
				x, filter := sixteenths(rng, c.images*c.side[0]*c.side[1]*c.channels()), sixteenths(rng, c.channels()*c.outputs*c.taps())
				weights := sixteenths(rng, c.pixels()*c.groups*c.outputs)
				y, ofX, ofFilter := c.exact(x, filter, weights)
				g, way := G.NewGraph(), trial%len(ways)
				params := G.Nodes{
					inputOf(g, ways[way].declared, "x", x, c.images, c.side[0], c.side[1], c.channels()),
					inputOf(g, ways[way].declared, "filter", filter, c.groups*c.outputs, c.inputs*c.taps()),
				}
				result := spelling.build(c, must(G.Transpose(params[0], 0, 3, 1, 2)), params[1])
				requireExact(t, way, result, weights, params, y, ofX, ofFilter)
			})
		}
	}
}

func TestADepthwiseConvolutionIsOnePassInEachDirection(t *testing.T) {
	for _, name := range []string{"Im2Col and Sum", "Im2Col and BatchedMatMul", "shifted slices"} {
		rng, one := seeded.Rand(1), []int{1, 1}
		c := grouped{4, 32, 1, 1, []int{16, 16}, []int{5, 5}, []int{2, 2}, one, one}
		x, filter, weights := sixteenths(rng, c.pixels()*c.groups), sixteenths(rng, c.groups*c.taps()), sixteenths(rng, c.pixels()*c.groups)
		g := G.NewGraph()
		params := G.Nodes{inputOf(g, G.Float32, "x", x, 4, 16, 16, 32), inputOf(g, G.Float32, "filter", filter, 32, 25)}
		y, ofX, ofFilter := c.exact(x, filter, weights)
		profile := requireExact(t, 0, spellings[name].build(c, must(G.Transpose(params[0], 0, 3, 1, 2)), params[1]), weights, params, y, ofX, ofFilter)
		// The result, and the two gradients, each have a product for every tap.
		var products []int
		for _, timing := range profile {
			if count := strings.Count(timing.Kernel, "mul"); count > 2 || count > 0 && len(timing.Nodes) > 2 {
				products = append(products, count)
			}
		}
		require.NotEmpty(t, products, "%s\n%v", name, profile)
		require.LessOrEqual(t, len(products), 3, "%s\n%v", name, profile)
		require.GreaterOrEqual(t, slices.Min(products), c.taps()-1, "%s\n%v", name, profile)
	}
}

// standardised returns the result for groups of channel-last images, and the gradient of its sum with some weights.
func standardised(x, weights []float64, images, channels, groups int) (y, ofX []float64) {
	y, ofX = make([]float64, len(x)), make([]float64, len(x))
	members := make([][]int, images*groups)
	for i := range x {
		group := i/(len(x)/images)*groups + i%channels/(channels/groups)
		members[group] = append(members[group], i)
	}
	for _, all := range members {
		meanOf := func(f func(i int) float64) (total float64) {
			for _, i := range all {
				total += f(i) / float64(len(all))
			}
			return total
		}
		centre := meanOf(func(i int) float64 { return x[i] })
		spread := math.Sqrt(meanOf(func(i int) float64 { return (x[i] - centre) * (x[i] - centre) }) + 0x1p-7)
		for _, i := range all {
			y[i] = (x[i] - centre) / spread
		}
		common, along := meanOf(func(i int) float64 { return weights[i] }), meanOf(func(i int) float64 { return weights[i] * y[i] })
		for _, i := range all {
			ofX[i] = (weights[i] - common - y[i]*along) / spread
		}
	}
	return y, ofX
}

func TestGroupNormsOfChannelLastImages(t *testing.T) {
	t.Setenv("AMP_DEBUG", "verify")
	for trial := range seeded.Size(24, 120) {
		rng, way, g := seeded.Rand(uint64(trial)), trial%len(ways), G.NewGraph()
		images, groups, perGroup, height, width := 2+rng.IntN(3), 2+rng.IntN(5), 1+rng.IntN(3)*rng.IntN(9), 2+rng.IntN(20), 2+rng.IntN(20)
		channels, dt := groups*perGroup, ways[way].declared
		x := sixteenths(rng, images*height*width*channels)
		weights := sixteenths(rng, len(x))
		param := inputOf(g, dt, "x", x, images, height, width, channels)
		h := must(G.Neg(must(G.Neg(must(G.Transpose(param, 0, 3, 1, 2))))))
		if trial/len(ways)%2 == 0 {
			scale, bias := slices.Repeat([]float64{1}, channels), make([]float64, channels)
			h = must(G.GroupNorm(h, inputOf(g, dt, "scale", scale, 1, channels, 1, 1), inputOf(g, dt, "bias", bias, 1, channels, 1, 1), groups, channels, 0x1p-7))
		} else {
			h = reshaped(h, images, groups, perGroup, height*width)
			meanOf := func(x *G.Node) *G.Node { return reshaped(must(G.Mean(x, 2, 3)), images, groups, 1, 1) }
			h = must(G.Auto(G.BroadcastSub, h, meanOf(h)))
			epsilon := G.NewConstant(map[tensor.Dtype]any{G.Float32: float32(0x1p-7), G.Float64: 0x1p-7}[dt])
			h = reshaped(must(G.Auto(G.BroadcastHadamardDiv, h, must(G.Sqrt(must(G.Add(meanOf(must(G.Square(h))), epsilon)))))), images, channels, height, width)
		}
		y, ofX := standardised(x, weights, images, channels, groups)
		profile := requireExact(t, way, must(G.Transpose(h, 0, 2, 3, 1)), weights, G.Nodes{param}, y, ofX)
		// The first sums go down the columns of the channels.
		if height*width > max(8, perGroup) {
			require.Contains(t, profile.String(), fmt.Sprintf("%d×%d ", images*height*width, channels), "trial %d", trial)
		}
	}
}

func TestManyTinyProducts(t *testing.T) {
	t.Setenv("AMP_DEBUG", "verify")
	for trial := range seeded.Size(36, 180) {
		rng, way, g := seeded.Rand(uint64(trial)), trial%len(ways), G.NewGraph()
		batch, sides := 64+rng.IntN(40), []int{2 + rng.IntN(20), 2 + rng.IntN(20), 2 + rng.IntN(20)}
		if sides[trial%3] = 1; trial%5 == 0 {
			sides = []int{2 + rng.IntN(7), 2 + rng.IntN(5), 2 + rng.IntN(4)}
		}
		m, k, n := sides[0], sides[1], sides[2]
		x, w, weights := sixteenths(rng, batch*m*k), sixteenths(rng, batch*k*n), sixteenths(rng, batch*m*n)
		y, ofX, ofW := make([]float64, len(weights)), make([]float64, len(x)), make([]float64, len(w))
		each([]int{batch, m, k, n}, func(i []int) {
			left, right, to := (i[0]*m+i[1])*k+i[2], (i[0]*k+i[2])*n+i[3], (i[0]*m+i[1])*n+i[3]
			y[to] += x[left] * w[right]
			ofX[left] += weights[to] * w[right]
			ofW[right] += weights[to] * x[left]
		})
		params := G.Nodes{inputOf(g, ways[way].declared, "x", x, batch, m, k), inputOf(g, ways[way].declared, "w", w, batch, k, n)}
		profile := requireExact(t, way, must(G.BatchedMatMul(params[0], params[1])), weights, params, y, ofX, ofW)
		for _, timing := range profile {
			require.NotContains(t, timing.Kernel, "matmul")
		}
	}
}

// valueOf runs a float32 node in a precision.
func valueOf(t *testing.T, n *G.Node, precision tensor.Dtype) []float64 {
	var result G.Value
	G.Read(n, &result)
	require.NoError(t, must(ampgorgonia.Wrap(n.Graph(), nil, ampgorgonia.WithPrecision(precision), ampgorgonia.WithPublished())).RunAll())
	return numbers(t, result)
}

func filled(g *G.ExprGraph, name string, x float64, shape ...int) *G.Node {
	return inputOf(g, G.Float32, name, slices.Repeat([]float64{x}, count(shape)), shape...)
}

func TestProductsThatBecomeMapsStillRoundTheirOperands(t *testing.T) {
	const nearlyOne = 1.003
	for _, s := range [][3]int{{1, 8, 4}, {1, 20, 9}, {9, 3, 1}} {
		g := G.NewGraph()
		product := must(G.BatchedMatMul(filled(g, "x", nearlyOne, 64, s[0], s[1]), filled(g, "w", nearlyOne, 64, s[1], s[2])))
		require.Equal(t, slices.Repeat([]float64{float64(s[1])}, 64*s[0]*s[2]), valueOf(t, product, dtypes.BFloat16))
	}
	g, one := G.NewGraph(), []int{1, 1}
	c := grouped{2, 4, 1, 1, []int{6, 6}, []int{3, 3}, []int{0, 0}, one, one}
	depthwise := spellings["Im2Col and BatchedMatMul"].build(c, filled(g, "x", nearlyOne, 2, 4, 6, 6), filled(g, "w", nearlyOne, 4, 9))
	require.Equal(t, slices.Repeat([]float64{9}, c.pixels()*4), valueOf(t, depthwise, dtypes.BFloat16))
}

// There are as many pixels as channels and taps, so that only the layout tells these from a depthwise filter.
func TestFactorsOfWindowsThatAreNoFilter(t *testing.T) {
	const side = 9
	rng, one := seeded.Rand(1), []int{1, 1}
	c, x := grouped{1, side, 1, 1, []int{5, 5}, []int{3, 3}, []int{0, 0}, one, one}, sixteenths(rng, side*25)
	each([]int{2, 2, 2, 3}, func(choice []int) {
		g, shape, summed := G.NewGraph(), []int{1, 1, 1}, choice[3]
		var repeated []byte
		for axis, varies := range choice[:3] {
			if varies == 1 {
				shape[axis] = side
			} else {
				repeated = append(repeated, byte(axis))
			}
		}
		factors := array{shape, sixteenths(rng, count(shape))}
		windows := reshaped(c.windows(inputOf(g, G.Float32, "x", x, 1, side, 5, 5)), side, side, side)
		terms := must(G.BroadcastHadamardProd(windows, inputOf(g, G.Float32, "w", factors.data, shape...), nil, repeated))
		want := generate([]int{side, side, side}, func(i []int) float64 {
			return x[i[1]*25+(i[0]/3+i[2]/3)*5+i[0]%3+i[2]%3] * factors.at(i[0]%shape[0], i[1]%shape[1], i[2]%shape[2])
		})
		require.Equal(t, want.fold([]int{summed}, sum).data, valueOf(t, must(G.Sum(terms, summed)), G.Float32), choice)
	})
}

func TestSlicesOfTheGradientOfShifts(t *testing.T) {
	x := array{[]int{20, 8}, sixteenths(seeded.Rand(1), 160)}
	gradient := generate(x.shape, func(i []int) (sum float64) {
		for _, other := range []int{i[0] - 2, i[0] + 2} {
			if 0 <= other && other < 20 {
				sum += 2 * (x.at(i...) + x.at(other, i[1]))
			}
		}
		return sum
	})
	// Each is the first row, the step, the number of rows, and the first column.
	for _, s := range [][4]int{{0, 2, 10, 0}, {3, 1, 15, 0}, {3, 1, 15, 2}, {1, 3, 4, 1}} {
		input := inputOf(G.NewGraph(), G.Float32, "x", x.data, x.shape...)
		sums := must(G.Add(must(G.Slice(input, G.S(0, 18))), must(G.Slice(input, G.S(2, 20)))))
		whole := must(ampgorgonia.Derivative(must(G.Sum(must(G.Square(sums)))), input))
		part := must(G.Neg(must(G.Slice(whole, G.S(s[0], s[0]+s[1]*s[2], s[1]), G.S(s[3], 8)))))
		want := generate([]int{s[2], 8 - s[3]}, func(i []int) float64 { return -gradient.at(s[0]+s[1]*i[0], s[3]+i[1]) })
		require.InDeltaSlice(t, want.data, valueOf(t, part, G.Float32), 0, s)
	}
}

func TestLongSumsAcrossTheRowsOfTheirTerms(t *testing.T) {
	x := sixteenths(seeded.Rand(1), 5001*32)
	for _, rows := range []int{1, 3, 32} {
		terms := reshaped(must(G.Abs(inputOf(G.NewGraph(), G.Float32, "x", x, 5001, 32))), rows, len(x)/rows)
		want := array{[]int{rows, len(x) / rows}, x}.apply(math.Abs).fold([]int{1}, sum)
		require.Equal(t, want.data, valueOf(t, must(G.Sum(terms, 1)), G.Float32))
	}
}

// The reference has exact zeros and ties, which any order of plain sums keeps.
func TestZerosAndTiesOfStructuredConvolutions(t *testing.T) {
	const images, channels, side = 2, 48, 24
	one := []int{1, 1}
	c := grouped{images, 1, channels, channels, []int{side, side}, []int{3, 3}, one, one, one}
	noise := func(i ...int) float64 {
		return float64(float32(math.Sin(float64(1 + i[0] + 7*i[1] + 1000*i[2] + 50000*i[3]))))
	}
	inside := func(i []int, first, end int) float64 { return truth(first <= min(i[1], i[2]) && max(i[1], i[2]) < end) }
	dense := func(i []int) float64 { return noise(i...) }
	for name, of := range map[string][3]func(i []int) float64{
		"stripes":            {func(i []int) float64 { return noise(i[0], i[1], 0, i[3]) }, dense, dense},
		"bars":               {func(i []int) float64 { return noise(i[0], 0, i[2], i[3]) }, dense, dense},
		"one-hot":            {func(i []int) float64 { return truth((i[1]+i[2]*5)%7 == i[3]) }, dense, dense},
		"an object":          {func(i []int) float64 { return inside(i, 5, 10) * noise(i...) }, dense, func(i []int) float64 { return (1 - inside(i, 5, 30)) * noise(i...) }},
		"a point's gradient": {func(i []int) float64 { return truth(noise(i[3], i[2], i[1], i[0]) > 0) * noise(i...) }, dense, func(i []int) float64 { return inside(i, 9, 10) * noise(i...) }},
		"a pruned filter": {
			func(i []int) float64 { return truth(noise(i[3], i[2], i[1], i[0]) > 0.9) * noise(i...) },
			func(i []int) float64 { return truth(noise(i[3], i[2], i[1], i[0]) > 0.98) * noise(i...) }, dense,
		},
		"one output that copies a channel": {
			func(i []int) float64 { return truth(noise(i[3], i[2], i[1], i[0]) > 0) * noise(i...) },
			func(i []int) float64 { return truth(i[0] != 7 || i[1] == 3 && i[2] == 1 && i[3] == 1) * noise(i...) }, dense,
		},
	} {
		shape := []int{images, side, side, channels}
		x, filter, weights := generate(shape, of[0]), generate([]int{channels, channels, 3, 3}, of[1]), generate(shape, of[2])
		y, _, ofFilter := c.exact(x.data, filter.data, weights.data)
		for _, precision := range []tensor.Dtype{G.Float32, dtypes.BFloat16} {
			g := G.NewGraph()
			w := inputOf(g, G.Float32, "filter", filter.data, filter.shape...)
			result := spellings["Conv2d"].build(c, must(G.Transpose(inputOf(g, G.Float32, "x", x.data, shape...), 0, 3, 1, 2)), w)
			must(G.Grad(must(G.Sum(must(G.HadamardProd(result, inputOf(g, G.Float32, "weights", weights.data, shape...))))), w))
			got, twins := valueOf(t, result, precision), map[float64]float64{0: 0}
			for i, want := range y {
				if twin, isTie := twins[want]; isTie && twin != got[i] {
					t.Fatalf("%s in %v: element %d is %v, not %v", name, precision, i, got[i], twin)
				}
				twins[want] = got[i]
			}
			for i, gradient := range numbers(t, must(w.Grad())) {
				require.False(t, ofFilter[i] == 0 && gradient != 0, "%s in %v: gradient %d", name, precision, i)
			}
		}
	}
}

func TestNormsOfConstantsAreZero(t *testing.T) {
	for _, constant := range []float64{-0.4242, 2.64, 200.3} {
		for _, side := range []int{8, 23, 64} {
			for _, isBatchNorm := range []bool{false, true} {
				g := G.NewGraph()
				x, scale, bias := filled(g, "x", constant, 2, side, side, 32), filled(g, "scale", 1, 1, 32, 1, 1), filled(g, "bias", 0, 1, 32, 1, 1)
				x = must(G.Neg(must(G.Transpose(x, 0, 3, 1, 2))))
				y, err := G.GroupNorm(x, scale, bias, 4, 32, 1e-5)
				if isBatchNorm {
					y, _, _, _, err = G.BatchNorm(x, scale, bias, 0.1, 1e-5)
				}
				require.Zero(t, array{data: valueOf(t, must(y, err), G.Float32)}.largest(), "%v on a side of %d", constant, side)
			}
		}
	}
}
