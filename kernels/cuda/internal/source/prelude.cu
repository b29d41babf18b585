// What every kernel begins with. It includes no header, since NVRTC knows none.
#define EACH(i, n) _Pragma("unroll") for (unsigned i = 0; i < (n); i++)
#define INLINE static __device__ __forceinline__

struct bf16 { unsigned short bits; };
struct fp16 { unsigned short bits; };
struct e4m3 { unsigned char bits; };
struct e5m2 { unsigned char bits; };

#ifdef __CUDA_ARCH__ // the stand-in driver has its own
INLINE float fromHalf(unsigned short bits) { float x; asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits)); return x; }
INLINE unsigned short toHalf(float x) { unsigned short bits; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); return bits; }
#endif

template <class T> INLINE float widen(T x) { return float(x); }
INLINE float widen(bf16 x) { return __uint_as_float(unsigned(x.bits) << 16); }
INLINE float widen(fp16 x) { return fromHalf(x.bits); }
INLINE float widen(e5m2 x) { return fromHalf(x.bits << 8); }
// fp16 has one more bit of exponent, so its bias is 8 higher.
INLINE float widen(e4m3 x) { return 256 * fromHalf((x.bits & 0x80) << 8 | ((x.bits & 0x7f) == 0x7f ? 0x7f80 : (x.bits & 0x7f) << 7)); }

template <class T> INLINE void narrow(T &to, float x) { to = T(x); }
INLINE void narrow(fp16 &to, float x) { to.bits = toHalf(x); }
INLINE void narrow(bf16 &to, float x) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(to.bits) : "f"(x));
#else
  const unsigned bits = __float_as_uint(x);
  to.bits = x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
}

// toByte is that of package half. Cards before compute capability 8.9 have no instruction for it.
template <unsigned DIGITS, unsigned BIAS, unsigned HIGHEST> INLINE unsigned char toByte(float x) {
  constexpr unsigned DROPPED = 23 - DIGITS, REBIAS = (127 - BIAS) << 23, POWER = REBIAS + ((DROPPED + 1) << 23);
  const unsigned size = __float_as_uint(x) & 0x7fffffff;
  const unsigned subnormal = __float_as_uint(__uint_as_float(size) + __uint_as_float(POWER)) - POWER;
  const unsigned normal = (size - REBIAS + (1 << (DROPPED - 1)) - 1 + (size >> DROPPED & 1)) >> DROPPED;
  return (__float_as_uint(x) >> 24 & 0x80) | (x != x ? 0x7f : size < REBIAS + (1 << 23) ? subnormal : normal < HIGHEST ? normal : HIGHEST);
}
INLINE void narrow(e4m3 &to, float x) { to.bits = toByte<3, 7, 0x7e>(x); }
INLINE void narrow(e5m2 &to, float x) { to.bits = toByte<2, 15, 0x7c>(x); }

template <class T> INLINE float rounded(float x) { T stored; narrow(stored, x); return widen(stored); }

// Four neighbours go in one instruction if they have the type of a vector.
template <class T> struct alignas(4 * sizeof(T)) Four { T at[4]; };
template <int SIZE> struct Word;
template <> struct Word<4> { typedef unsigned type; };
template <> struct Word<8> { typedef uint2 type; };
template <> struct Word<16> { typedef uint4 type; };

template <class T> INLINE void loadFour(float *v, const T *from, bool live) {
  typedef typename Word<4 * sizeof(T)>::type W;
  union { W word; Four<T> four; } both = {};
  if (live) both.word = *(const W *)from;
  EACH(j, 4) v[j] = widen(both.four.at[j]);
}

template <class T> INLINE void storeFour(T *to, const float *v) {
  typedef typename Word<4 * sizeof(T)>::type W;
  union { W word; Four<T> four; } both;
  EACH(j, 4) narrow(both.four.at[j], v[j]);
  *(W *)to = both.word;
}

// uniform is kernel.Random.
INLINE float uniform(const float *key, unsigned stream, unsigned index) {
  unsigned h = index ^ (__float_as_uint(key[0]) + stream * 0x9e3779b9u);
  h = (h ^ h >> 16) * 0x85ebca6bu;
  h = (h ^ h >> 13 ^ __float_as_uint(key[1]) ^ stream * 0x7f4a7c15u) * 0xc2b2ae35u;
  h = (h ^ h >> 16) * 0x9e3779b1u;
  return float(h >> 8) / (1 << 24);
}

// faults returns kernel.SawInf, kernel.SawNaN or 0.
INLINE unsigned faults(float x) { return x - x == 0 ? 0 : x != x ? 2 : 1; }

INLINE unsigned lesser(unsigned x, unsigned y) { return x < y ? x : y; }

// keyOf is that of a Sorted.
template <unsigned ROWS, unsigned COLS> INLINE long long keyOf(unsigned long long index, unsigned position) {
  return (index < 1ull * ROWS * COLS ? index / COLS : ROWS) << 32 | position;
}

// countBelow returns how many of n ascending keys are less than another.
INLINE unsigned countBelow(const long long *keys, unsigned n, long long key) {
  unsigned low = 0;
  while (low < n) {
    const unsigned middle = (low + n) / 2;
    if (keys[middle] < key) low = middle + 1;
    else n = middle;
  }
  return low;
}

// foldRow combines the x of LANES neighbouring threads, for each of them. All of a block must call it.
template <unsigned LANES, class F> INLINE float foldRow(float x, F f, float *shared) {
#pragma unroll
  for (unsigned distance = (LANES < 32 ? LANES : 32) / 2; distance > 0; distance /= 2) x = f(x, __shfl_xor_sync(~0u, x, distance));
  if (LANES > 32) {
    __syncthreads();
    if (threadIdx.x % 32 == 0) shared[threadIdx.x / 32] = x;
    __syncthreads();
    const float *warps = shared + threadIdx.x / LANES * (LANES / 32);
    x = warps[0];
    EACH(w, (LANES - 1) / 32) x = f(x, warps[w + 1]);
  }
  return x;
}

// foldColumn combines the x of GROUPS threads that are LANES apart, for the first. All of a block must call it.
template <unsigned LANES, unsigned GROUPS, class F> INLINE float foldColumn(float x, F f, float *shared) {
#pragma unroll
  for (unsigned half = GROUPS / 2; half > 0; half /= 2) {
    const unsigned group = threadIdx.x / LANES;
    if (half == GROUPS / 2) __syncthreads();
    if (half <= group && group < 2 * half) shared[threadIdx.x] = x;
    __syncthreads();
    if (group < half) x = f(x, shared[threadIdx.x + half * LANES]);
  }
  return x;
}
