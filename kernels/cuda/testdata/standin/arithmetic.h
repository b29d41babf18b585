// What PTX's instructions compute, by NVIDIA's manual. A value is its bits, extended as its type says.
namespace {
using Bits = unsigned long long;

// Type is such as f32. Its kind is one of "bsuf", or p for a predicate, or B for bf16.
struct Type {
  char kind;
  int bits;
  bool isFloat() const { return kind == 'f' || kind == 'B'; }
  Bits extend(Bits x) const { return kind == 's' ? Bits((long long)(x << (64 - bits)) >> (64 - bits)) : x << (64 - bits) >> (64 - bits); }
  double number(Bits x) const { return bits == 64 ? __builtin_bit_cast(double, x) : bits == 32 ? __builtin_bit_cast(float, unsigned(x)) : fromHalf(x); }
  // nearest gives the GPU's one NaN for any.
  Bits nearest(double x) const {
    if (x != x) return ~0ull >> (65 - bits);
    if (bits > 16) return bits == 64 ? __builtin_bit_cast(Bits, x) : __builtin_bit_cast(unsigned, float(x));
    return kind == 'B' ? __nv_bfloat16_raw(__float2bfloat16_rn(x)).x : toHalf(x);
  }
};

// Each takes the types of the result and of the arguments, and then those.
using Formula = Bits (*)(Type, Type, Bits, Bits, Bits, Bits);
#define WHOLE(result) [](Type to, Type t, Bits a, Bits b, Bits c, Bits d) -> Bits { return result; }
#define REAL(result) WHOLE(({ [[maybe_unused]] const double x = t.number(a), y = t.number(b), z = t.number(c); result; }))
#define ROUNDED(result) REAL(to.nearest(result))

bool less(Type t, Bits a, Bits b) { return t.kind == 's' ? (long long)a < (long long)b : a < b; }
__int128 wide(Type t, Bits a) { return t.kind == 's' ? __int128((long long)a) : __int128(a); }

Bits permuted(Bits bytes, Bits selectors) {
  Bits result = 0;
  for (int i = 0; i < 4; i++, selectors >>= 4) {
    const Bits byte = bytes >> 8 * (selectors & 7) & 0xff;
    result |= (selectors & 8 ? 0xff * (byte >> 7) : byte) << 8 * i;
  }
  return result;
}

Bits dot(Type half, Bits a, Type byte, Bits b) { return half.extend(a) * byte.extend(b) + half.extend(a >> 16) * byte.extend(b >> 8); }

Bits field(Bits length) { return length >= 64 ? ~0ull : (1ull << length) - 1; }

Bits saturated(Type to, double x) {
  const double most = ldexp(1, to.bits - (to.kind == 's')), least = to.kind == 's' ? -most : 0;
  return x != x ? 0 : x >= most ? field(to.bits - (to.kind == 's')) : x <= 0 ? Bits((long long)std::max(x, least)) : Bits(x);
}

float fusedIn(int mode, volatile float x, float y, float z) {
  fesetround(mode);
  const volatile float result = fmaf(x, y, z);
  fesetround(FE_TONEAREST);
  return result;
}

// approximate is off by as many ulps as the manual allows, unless the result is a power of two.
double approximate(double exact, int ulps) {
  int exponent;
  float x = exact;
  for (int i = 0; i < ulps && std::isnormal(x) && fabs(frexp(exact, &exponent)) != 0.5; i++) x = nextafterf(x, 0);
  return x;
}
double flushed(double x) { return fabs(x) < 0x1p-126 ? copysign(0, x) : x; }
double greater(double x, double y) { return x != x ? y : y != y || x > y || (x == y && !std::signbit(x)) ? x : y; }

// These only move bits, of any type.
const std::map<std::string, Formula> moves = {
    {"mov", WHOLE(a)}, {"selp", WHOLE(c & 1 ? a : b)}, {"cvta.to.global", WHOLE(a)}, {"cvta.local", WHOLE(a)}, {"cvta.to.local", WHOLE(a)},
};

const std::map<std::string, Formula> onIntegers = {
    {"add", WHOLE(a + b)}, {"sub", WHOLE(a - b)}, {"neg", WHOLE(-a)},
    {"mul.lo", WHOLE(a * b)}, {"mul.wide", WHOLE(a * b)}, {"mul.hi", WHOLE(wide(t, a) * wide(t, b) >> t.bits)},
    {"mad.lo", WHOLE(a * b + c)}, {"mad.wide", WHOLE(a * b + c)}, {"dp2a.lo", WHOLE((dot({to.kind, 16}, a, {t.kind, 8}, b) + c))},
    {"min", WHOLE(less(t, a, b) ? a : b)}, {"max", WHOLE(less(t, a, b) ? b : a)},
    {"and", WHOLE(a & b)}, {"or", WHOLE(a | b)}, {"xor", WHOLE(a ^ b)}, {"not", WHOLE(~a)},
    {"shl", WHOLE(unsigned(b) < t.bits ? a << unsigned(b) : 0)}, {"shr", WHOLE(wide(t, a) >> std::min(unsigned(b), 64u))},
    {"bfi", WHOLE((b & ~(field(d & 0xff) << (c & 0xff))) | (a & field(d & 0xff)) << (c & 0xff))}, {"prmt", WHOLE(permuted(b << 32 | a, c))},
    {"setp.eq", WHOLE(a == b)}, {"setp.ne", WHOLE(a != b)}, {"setp.lt", WHOLE(less(t, a, b))}, {"setp.gt", WHOLE(less(t, b, a))},
    {"setp.le", WHOLE(!less(t, b, a))}, {"setp.ge", WHOLE(!less(t, a, b))},
    {"cvt", WHOLE(to.extend(a))}, {"cvt.rn", WHOLE(to.nearest(to.bits == 32 ? float(wide(t, a)) : double(wide(t, a))))},
};

// One operation in float64 has digits enough for rounding it again to fp32.
const std::map<std::string, Formula> onFloats = {
    {"add.rn", ROUNDED(x + y)}, {"sub.rn", ROUNDED(x - y)}, {"mul.rn", ROUNDED(x * y)}, {"div.rn", ROUNDED(x / y)},
    {"sqrt.rn", ROUNDED(sqrt(x))}, {"rcp.rn", ROUNDED(1 / x)}, {"neg", ROUNDED(-x)}, {"abs", ROUNDED(fabs(x))}, {"copysign", ROUNDED(copysign(y, x))},
    {"max", ROUNDED(greater(x, y))}, {"min", ROUNDED(-greater(-x, -y))},
    {"setp.eq", REAL(x == y)}, {"setp.ne", REAL(x < y || x > y)}, {"setp.lt", REAL(x < y)}, {"setp.gt", REAL(x > y)},
    {"setp.le", REAL(x <= y)}, {"setp.ge", REAL(x >= y)}, {"setp.num", REAL(x == x && y == y)}, {"setp.nan", REAL(x != x || y != y)},
    {"setp.equ", REAL(!(x < y || x > y))}, {"setp.neu", REAL(x != y)}, {"setp.ltu", REAL(!(x >= y))}, {"setp.gtu", REAL(!(x <= y))},
    {"setp.leu", REAL(!(x > y))}, {"setp.geu", REAL(!(x < y))},
    {"cvt", ROUNDED(x)}, {"cvt.rn", ROUNDED(x)}, {"cvt.sat", ROUNDED(x > 0 ? std::min(x, 1.0) : 0)},
    {"cvt.rmi", REAL(to.isFloat() ? to.nearest(floor(x)) : saturated(to, floor(x)))},
    {"cvt.rpi", REAL(to.isFloat() ? to.nearest(ceil(x)) : saturated(to, ceil(x)))},
    {"cvt.rzi", REAL(to.isFloat() ? to.nearest(trunc(x)) : saturated(to, trunc(x)))},
    {"cvt.rni", REAL(to.isFloat() ? to.nearest(rint(x)) : saturated(to, rint(x)))},
};

const std::map<std::string, Formula> onFP32 = {
    {"fma.rn", ROUNDED(fmaf(x, y, z))}, {"fma.rm", ROUNDED(fusedIn(FE_DOWNWARD, x, y, z))}, {"add.rz", ROUNDED(fusedIn(FE_TOWARDZERO, x, 1, y))},
    {"ex2.approx", ROUNDED(approximate(exp2(x), 2))}, {"ex2.approx.ftz", ROUNDED(flushed(approximate(exp2(flushed(x)), 2)))},
    {"rcp.approx.ftz", ROUNDED(flushed(approximate(1 / flushed(x), 1)))},
};

// formulaOf returns null for an instruction that is unknown.
Formula formulaOf(const std::string &name, Type t) {
  for (const auto *table : {&moves, t.isFloat() ? &onFloats : &onIntegers, t.kind == 'f' && t.bits == 32 ? &onFP32 : &moves}) {
    if (table->count(name)) return table->at(name);
  }
  return nullptr;
}
}
