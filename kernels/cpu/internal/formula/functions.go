package formula

import (
	"math"

	pw "github.com/ampgorgonia/amp/internal/pointwise"
)

// Of returns fn of x and y. A function of one argument ignores y. A function that has no formula
// gives false.
func (v Maths[V]) Of(fn pw.Fn, x, y V) (V, bool) {
	if fn.Arity() == 1 {
		return v.unary(fn, x)
	}
	return v.binary(fn, x, y)
}

func (v Maths[V]) unary(fn pw.Fn, x V) (result V, ok bool) {
	switch fn {
	case pw.Identity:
		result = x
	case pw.Abs:
		result = v.abs(x)
	case pw.Sign:
		result = v.sign(x)
	case pw.Ceil:
		result = v.Apply(Ceil, x)
	case pw.Floor:
		result = v.floor(x)
	case pw.Sin:
		result = v.sin(x)
	case pw.Cos:
		result = v.cos(x)
	case pw.Exp:
		result = v.exp(x)
	case pw.Log:
		result = v.log(x)
	case pw.Log2:
		result = v.log2(x)
	case pw.Neg:
		result = v.neg(x)
	case pw.Square:
		result = v.mul(x, x)
	case pw.Sqrt:
		result = v.sqrt(x)
	case pw.Inverse:
		result = v.div(v.Number(1), x)
	case pw.InverseSqrt:
		result = v.div(v.Number(1), v.sqrt(x))
	case pw.Cube:
		result = v.mul(v.mul(x, x), x)
	case pw.Tanh:
		result = v.tanh(x)
	case pw.Sigmoid:
		result = v.sigmoid(x)
	case pw.Log1p:
		result = v.log1p(x)
	case pw.Expm1:
		result = v.expm1(x)
	case pw.Softplus:
		result = v.add(v.atLeast(v.Bits(0), x), v.log1p(v.exp(v.or(x, v.Bits(signBit)))))
	case pw.Relu:
		result = v.Choose(v.compare(x, Less, v.Bits(0)), v.Bits(signBit), v.abs(x))
	default:
		return result, false
	}
	return result, true
}

var relations = map[pw.Fn]Relation{pw.Lt: Less, pw.Gt: Greater, pw.Le: LessEqual, pw.Ge: GreaterEqual, pw.Eq: Equal, pw.Ne: NotEqual}

func (v Maths[V]) binary(fn pw.Fn, x, y V) (result V, ok bool) {
	switch fn {
	case pw.Add:
		result = v.add(x, y)
	case pw.Sub:
		result = v.sub(x, y)
	case pw.Mul:
		result = v.mul(x, y)
	case pw.Div:
		result = v.div(x, y)
	case pw.Pow:
		result = v.pow(x, y)
	case pw.Min:
		result = v.min(x, y)
	case pw.Max:
		result = v.max(x, y)
	case pw.Lt, pw.Gt, pw.Le, pw.Ge, pw.Eq, pw.Ne:
		result = v.Choose(v.compare(x, relations[fn], y), v.Number(1), v.Bits(0))
	case pw.ReluGrad:
		result = v.Apply(AndNot, v.rightSigned(y, 31), x)
	case pw.TanhGrad:
		result = v.mul(x, v.fma(v.neg(y), y, v.Number(1)))
	case pw.SigmoidGrad:
		result = v.mul(x, v.mul(y, v.sub(v.Number(1), y)))
	case pw.Dither:
		result = v.dither(x, y)
	default:
		return result, false
	}
	return result, true
}

// Uniform is the rest of kernel.Random, given the two words that it makes of the key and the stream.
func (v Maths[V]) Uniform(index, key0, key1 V) V {
	h := v.xor(index, key0)
	h = v.Apply(MulInt, v.xor(h, v.right(h, 16)), v.Bits(0x85ebca6b))
	h = v.Apply(MulInt, v.xor(v.xor(h, v.right(h, 13)), key1), v.Bits(0xc2b2ae35))
	h = v.Apply(MulInt, v.xor(h, v.right(h, 16)), v.Bits(0x9e3779b1))
	return v.mul(v.toFloat(v.right(h, 8)), v.Number(0x1p-24))
}

func (v Maths[V]) dither(x, uniform V) V {
	noise := v.and(v.right(v.add(uniform, v.Number(1)), 7), v.Bits(0xffff))
	return v.Choose(v.IsNaN(x), x, v.and(v.addInt(x, noise), v.Bits(0xffff0000)))
}

func (v Maths[V]) abs(x V) V { return v.and(x, v.Bits(0x7fffffff)) }

func (v Maths[V]) neg(x V) V { return v.xor(x, v.Bits(signBit)) }

func (v Maths[V]) clamp(x, low, high V) V { return v.atLeast(low, v.atMost(high, x)) }

// BiasBF16 leaves the rounded number in the upper half of each lane. VCVTNEPS2BF16 would be
// shorter, but it loses subnormals.
func (v Maths[V]) BiasBF16(x V) V {
	odd := v.and(v.right(x, 16), v.Bits(1))
	return v.Choose(v.IsNaN(x), v.or(x, v.Bits(0x400000)), v.addInt(v.addInt(x, v.Bits(0x7fff)), odd))
}

// ToE4M3 leaves the rounded number in the lowest byte of each lane, as package half gives it.
func (v Maths[V]) ToE4M3(x V) V { return v.toByte(x, 3, 7, 448) }

// ToE5M2 is like ToE4M3. Its Inf stands where 65536 would.
func (v Maths[V]) ToE5M2(x V) V { return v.toByte(x, 2, 15, 65536) }

func (v Maths[V]) toByte(x V, digits uint8, bias uint32, highest float64) V {
	const singleDigits, singleBias, nan = 23, 127, 0x7f
	dropped, rebias := singleDigits-digits, (singleBias-bias)<<singleDigits
	size := v.atMost(v.Number(highest), v.abs(x))
	// Beside this power of two, the last digit of a float32 is worth the smallest subnormal.
	power := v.Bits(rebias + uint32(dropped+1)<<singleDigits)
	subnormal := v.subInt(v.add(size, power), power)
	odd := v.and(v.right(size, dropped), v.Bits(1))
	normal := v.right(v.addInt(v.addInt(size, v.Bits(1<<(dropped-1)-1-rebias)), odd), dropped)
	rounded := v.Choose(v.compare(size, Less, v.Bits(rebias+1<<singleDigits)), subnormal, normal)
	return v.or(v.Choose(v.IsNaN(x), v.Bits(nan), rounded), v.right(v.and(x, v.Bits(signBit)), 24))
}

// min and max give NaN if either argument is NaN.
func (v Maths[V]) min(x, y V) V { return v.Choose(v.IsNaN(x), x, v.atMost(x, y)) }
func (v Maths[V]) max(x, y V) V { return v.Choose(v.IsNaN(x), x, v.atLeast(x, y)) }

func (v Maths[V]) sign(x V) V {
	unit := v.or(v.and(x, v.Bits(signBit)), v.Number(1))
	return v.Choose(v.IsNaN(x), x, v.Choose(v.compare(x, Equal, v.Bits(0)), v.Bits(0), unit))
}

// polynomial takes the coefficients from the highest power down.
func (v Maths[V]) polynomial(x V, coefficients ...float64) V {
	sum := v.Number(coefficients[0])
	for _, c := range coefficients[1:] {
		sum = v.fma(sum, x, v.Number(c))
	}
	return sum
}

// reduceExp returns n and p with exp(x) = 2^n * (1+p). p is the Taylor series on |r| <= ln(2)/2.
func (v Maths[V]) reduceExp(x V) (n, p V) {
	const ln2High = 0.693359375 // few bits, so that n*ln2High is exact
	n = v.nearest(v.mul(x, v.Number(math.Log2E)))
	r := v.fma(n, v.Number(ln2High-math.Ln2), v.fma(n, v.Number(-ln2High), x))
	q := v.polynomial(r, 1.0/5040, 1.0/720, 1.0/120, 1.0/24, 1.0/6, 0.5)
	return n, v.fma(v.mul(r, r), q, r)
}

func (v Maths[V]) exp(x V) V {
	// Masked logits are common. Zeroing them first spares the slow underflow in the last product.
	tiny := v.compare(x, Less, v.Number(-104))
	n, p := v.reduceExp(v.atMost(v.Number(89), v.Choose(tiny, v.Bits(0), x)))
	return v.Choose(tiny, v.Bits(0), v.scale(v.add(p, v.Number(1)), n))
}

// expm1 is 2 * (h*p + h - 1/2) with h = 2^(n-1), since 2^n alone can overflow.
func (v Maths[V]) expm1(x V) V {
	n, p := v.reduceExp(v.clamp(x, v.Number(-20), v.Number(89)))
	h := v.scale(v.Number(0.5), n)
	half := v.fma(h, p, v.sub(h, v.Number(0.5)))
	return v.add(half, half)
}

func (v Maths[V]) tanh(x V) V {
	size := v.atMost(v.Number(10), v.abs(x))
	n, p := v.reduceExp(v.add(size, size))
	h := v.scale(v.Number(1), n)
	e := v.fma(h, p, v.sub(h, v.Number(1)))
	return v.or(v.div(e, v.add(e, v.Number(2))), v.and(x, v.Bits(signBit)))
}

func (v Maths[V]) sigmoid(x V) V {
	e := v.exp(v.or(x, v.Bits(signBit)))
	return v.div(v.Choose(v.compare(x, Less, v.Bits(0)), e, v.Number(1)), v.add(e, v.Number(1)))
}

// mantissa splits a positive x into 2^e * m, with m between the roots of 1/2 and 2.
func (v Maths[V]) mantissa(x V) (e, m V) {
	const rootHalf = 0x3f3504f3
	subnormal := v.compare(x, Less, v.Number(0x1p-126))
	normal := v.Choose(subnormal, v.mul(x, v.Number(0x1p23)), x)
	exponent := v.rightSigned(v.subInt(normal, v.Bits(rootHalf)), 23)
	m = v.subInt(normal, v.left(exponent, 23))
	return v.sub(v.toFloat(exponent), v.Choose(subnormal, v.Number(23), v.Bits(0))), m
}

// logarithm lets combine join the exponent of x and the logarithm of its mantissa.
func (v Maths[V]) logarithm(x V, combine func(e, lnM V) V) V {
	e, m := v.mantissa(x)
	s := v.div(v.sub(m, v.Number(1)), v.add(m, v.Number(1)))
	y := combine(e, v.mul(s, v.polynomial(v.mul(s, s), 2.0/9, 2.0/7, 2.0/5, 2.0/3, 2)))
	y = v.Choose(v.compare(x, Less, v.Number(math.Inf(1))), y, x)
	y = v.Choose(v.compare(x, Less, v.Bits(0)), v.Bits(0x7fc00000), y)
	return v.Choose(v.compare(x, Equal, v.Bits(0)), v.Number(math.Inf(-1)), y)
}

func (v Maths[V]) log(x V) V {
	return v.logarithm(x, func(e, lnM V) V { return v.fma(e, v.Number(math.Ln2), lnM) })
}

func (v Maths[V]) log2(x V) V {
	return v.logarithm(x, func(e, lnM V) V { return v.fma(lnM, v.Number(math.Log2E), e) })
}

// log1p scales log(1+x) by the share of x that survived the addition.
func (v Maths[V]) log1p(x V) V {
	u := v.add(x, v.Number(1))
	y := v.mul(v.log(u), v.div(x, v.sub(u, v.Number(1))))
	y = v.Choose(v.compare(u, Equal, v.Number(1)), x, y)
	return v.Choose(v.compare(x, Equal, v.Number(math.Inf(1))), x, y)
}
