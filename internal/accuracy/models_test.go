package accuracy

import "math"

const rows, width = 32, 32

// model returns its output and its cost.
type model struct {
	name  string
	build func(b *builder) (out, cost value)
}

var models = []model{
	{"LSTM, 200 steps", lstm}, {"GRU, 200 steps", gru}, {"plain RNN, 50 steps", rnn}, {"state space, 200 steps", stateSpace},
	{"48 residual layers", residual}, {"integrator, 100 steps", integrator}, {"attention with rotary positions", rotary},
	{"transformer block", transformer}, {"VAE", vae}, {"GAN with a gradient penalty", penalised},
	{"physics-informed network", physics}, {"sine network", sines}, {"saturated sigmoids", saturated}, {"convnet", convnet},
}

func regress(out value) (_, cost value) {
	return out, out.minus(out.input(out.node.Shape()...)).then("square", "mean")
}

// gate is a layer with two inputs.
func (b *builder) gate(bias float64) func(x, h value) value {
	ofInput, ofState := b.dense(width, width, bias), b.matrix(width, width)
	return func(x, h value) value { return ofInput(x).plus(h.matmul(ofState)) }
}

func lstm(b *builder) (out, cost value) {
	forget, admit, candidate, emit := b.gate(5), b.gate(-3), b.gate(0), b.gate(0)
	h, cell := b.input(rows, width), b.input(rows, width)
	for range 200 {
		x := b.input(rows, width)
		cell = forget(x, h).then("sigmoid").times(cell).plus(admit(x, h).then("sigmoid").times(candidate(x, h).then("tanh")))
		h = emit(x, h).then("sigmoid").times(cell.then("tanh"))
	}
	return regress(b.dense(width, width, 0)(h))
}

func gru(b *builder) (out, cost value) {
	update, reset, candidate := b.gate(-5), b.gate(0), b.gate(0)
	h := b.input(rows, width)
	for range 200 {
		x := b.input(rows, width)
		next := candidate(x, reset(x, h).then("sigmoid").times(h)).then("tanh")
		h = h.plus(update(x, h).then("sigmoid").times(next.minus(h)))
	}
	return regress(b.dense(width, width, 0)(h))
}

func rnn(b *builder) (out, cost value) {
	cell, h := b.gate(0), b.input(rows, width)
	for range 50 {
		h = cell(b.input(rows, width), h).then("tanh")
	}
	return regress(b.dense(width, width, 0)(h))
}

func stateSpace(b *builder) (out, cost value) {
	drive, decay, state := b.dense(width, width, 0), b.param(0.997, 0.001, 1, width), b.input(rows, width)
	for range 200 {
		state = state.times(decay).plus(drive(b.input(rows, width)).scaled(0.01))
	}
	return regress(b.dense(width, width, 0)(state))
}

func residual(b *builder) (out, cost value) {
	x := b.dense(width, width, 0)(b.input(rows, width))
	for range 48 {
		x = x.plus(b.dense(width, width, 0)(b.dense(width, width, 0)(x).then("tanh")).scaled(0.05))
	}
	return regress(b.dense(width, width, 0)(x))
}

func integrator(b *builder) (out, cost value) {
	first, second, x := b.dense(width, width, 0), b.dense(width, width, 0), b.input(rows, width)
	for range 100 {
		x = x.plus(second(first(x).then("tanh")).scaled(0.002))
	}
	return regress(x)
}

func attend(q, k, v value) value {
	return q.matmul(k.then("transpose")).scaled(float32(1 / math.Sqrt(width))).then("softmax").matmul(v)
}

func rotary(b *builder) (out, cost value) {
	const half = width / 2
	// Positions that half precision holds exactly, or PyTorch would be far off and easy to beat.
	positions := b.tensor("input", func(i int) float64 { return float64(i) }, rows, 1)
	angles := positions.matmul(b.tensor("input", func(i int) float64 { return math.Exp2(-float64(i)) }, 1, half))
	cos, sin := angles.then("cos"), angles.then("sin")
	turn := func(x value) value {
		low, high := x.columns(0, half), x.columns(half, width)
		return low.times(cos).minus(high.times(sin)).beside(low.times(sin).plus(high.times(cos)))
	}
	x := b.input(rows, width)
	project := func() value { return x.matmul(b.matrix(width, width)) }
	return regress(b.dense(width, width, 0)(attend(turn(project()), turn(project()), project())))
}

func normalise(x value) value {
	centred := x.minus(x.then("rowmean"))
	return centred.over(centred.then("square", "rowmean").plus(x.number(1e-5)).then("sqrt")).times(x.param(1, 0.1, 1, width))
}

func transformer(b *builder) (out, cost value) {
	x := b.input(rows, width)
	for range 2 {
		h := normalise(x)
		project := func() value { return h.matmul(b.matrix(width, width)) }
		x = x.plus(b.dense(width, width, 0)(attend(project(), project(), project())))
		h = b.dense(width, 4*width, 0)(normalise(x))
		gelu := h.plus(h.times(h).times(h).scaled(0.044715)).scaled(0.7978846).then("tanh").plus(b.number(1)).times(h).scaled(0.5)
		x = x.plus(b.dense(4*width, width, 0)(gelu))
	}
	out = b.dense(width, width, 0)(normalise(x))
	labels := b.tensor("input", func(i int) float64 { return max(0, 1-float64(i%(width+1))) }, rows, width)
	return out, out.then("softmax", "log").times(labels).then("mean").scaled(-width)
}

func vae(b *builder) (out, cost value) {
	x := b.input(rows, width)
	h := b.dense(width, width, 0)(x).then("softplus")
	mean, logVariance := b.dense(width, 8, 0)(h), b.dense(width, 8, -1)(h)
	z := mean.plus(logVariance.scaled(0.5).then("exp").times(b.input(rows, 8)))
	out = b.dense(width, width, 0)(b.dense(8, width, 0)(z).then("tanh"))
	divergence := mean.then("square").plus(logVariance.then("exp")).minus(logVariance).then("mean")
	return out, out.minus(x).then("square", "mean").plus(divergence.scaled(0.5))
}

func penalised(b *builder) (out, cost value) {
	first, second, last := b.dense(width, width, 0), b.dense(width, width, 0), b.matrix(width, 1)
	critic := func(x value) value { return second(first(x).then("tanh")).then("tanh").matmul(last) }
	genuine, fake := b.input(rows, width), b.dense(8, width, 0)(b.input(rows, 8)).then("tanh")
	between := genuine.plus(fake).scaled(0.5)
	out = critic(between).derivative(between)
	penalty := out.then("square", "rowmean").scaled(width).then("sqrt").minus(b.number(1)).then("square", "mean")
	return out, critic(fake).minus(critic(genuine)).then("mean").plus(penalty.scaled(10))
}

func physics(b *builder) (out, cost value) {
	x := b.input(4*rows, 2)
	u := b.dense(width, width, 0)(b.dense(2, width, 0)(x).then("tanh")).then("tanh").matmul(b.matrix(width, 1))
	return regress(u.derivative(x).derivative(x))
}

func sines(b *builder) (out, cost value) {
	h := b.dense(2, width, 0)(b.input(4*rows, 2)).scaled(3).then("sin")
	for range 3 {
		h = b.dense(width, width, 0)(h).then("sin")
	}
	return regress(b.dense(width, 3, 0)(h))
}

func saturated(b *builder) (out, cost value) {
	h := b.dense(width, width, 7)(b.input(rows, width)).then("sigmoid")
	return regress(b.dense(width, width, 0)(b.dense(width, width, 0)(h).then("sigmoid")))
}

func convnet(b *builder) (out, cost value) {
	h := b.input(rows, 3, 8, 8).conv(b.param(0, 0.25, 8, 3, 3, 3)).then("relu", "maxpool")
	h = h.conv(b.param(0, 0.15, 8, 8, 3, 3)).then("relu")
	return regress(b.dense(8*16, width, 0)(h.reshape(rows, 8*16)))
}
