// The kernels of the CUDA back end. kernels.ptx is made from this file by ".ci/cuda ptx".
// The structs and the numbers of the enums mirror fused.go and packages kernel, mem and pointwise.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

enum Type { F32, BF16, F16, F64, INT, BOOL };
enum Op { LOAD, CONSTANT, UNIFORM, RESULT, MAP, ROUND, REDUCE_ROWS, SPREAD, STORE, REDUCE_COLUMNS, CHECK, ADD_TO };
enum Fn {
  IDENTITY, ABS, SIGN, CEIL, FLOOR, SIN, COS, EXP, LOG, LOG2, NEG, SQUARE, SQRT, INVERSE, INVERSE_SQRT, CUBE, TANH,
  SIGMOID, LOG1P, EXPM1, SOFTPLUS, RELU, ADD, SUB, MUL, DIV, POW, MIN, MAX, LT, GT, LE, GE, EQ, NE, RELU_GRAD,
  TANH_GRAD, SIGMOID_GRAD, DITHER
};
constexpr int MAX_RANK = 10, MAX_THREADS = 256, SHARED_FLOATS = 10 * 1024;

struct Operand {
  int slot, type, rank, offset;
  int shape[MAX_RANK], strides[MAX_RANK];
};

struct Instr {
  int op, fn, perRow, dst, x, y, sum;
  unsigned stream;
  float value;
  Operand at;
};

struct Grid {
  int cols, segment, segments, bands, band, strips, tileRows, tileCols, instrs, registers, reductions;
};

static __device__ int position(const Operand &o, unsigned index) {
  int at = o.offset;
  for (int axis = o.rank - 1; axis > 0; axis--) {
    unsigned outer = index / o.shape[axis];
    at += int(index - outer * o.shape[axis]) * o.strides[axis];
    index = outer;
  }
  return at + int(index) * o.strides[0];
}

static __device__ float load(const void *p, int type, long long at) {
  switch (type) {
  case F32: return ((const float *)p)[at];
  case BF16: return __bfloat162float(((const __nv_bfloat16 *)p)[at]);
  case F16: return __half2float(((const __half *)p)[at]);
  case F64: return float(((const double *)p)[at]);
  case INT: return float(((const long long *)p)[at]);
  default: return ((const unsigned char *)p)[at];
  }
}

static __device__ void store(void *p, int type, long long at, float x) {
  switch (type) {
  case F32: ((float *)p)[at] = x; break;
  case BF16: ((__nv_bfloat16 *)p)[at] = __float2bfloat16_rn(x); break;
  case F16: ((__half *)p)[at] = __float2half_rn(x); break;
  case F64: ((double *)p)[at] = x; break;
  case INT: ((long long *)p)[at] = (long long)x; break;
  default: ((unsigned char *)p)[at] = x != 0;
  }
}

static __device__ float rounded(int type, float x) {
  long long cell;
  store(&cell, type, 0, x);
  return load(&cell, type, 0);
}

static __device__ float sign(float x) { return x != x ? x : float(x > 0) - float(x < 0); }

static __device__ float apply(int fn, float x, float y) {
  switch (fn) {
  case ABS: return fabsf(x);
  case SIGN: return sign(x);
  case CEIL: return ceilf(x);
  case FLOOR: return floorf(x);
  case SIN: return sinf(x);
  case COS: return cosf(x);
  case EXP: return expf(x);
  case LOG: return logf(x);
  case LOG2: return log2f(x);
  case NEG: return -x;
  case SQUARE: return x * x;
  case SQRT: return sqrtf(x);
  case INVERSE: return 1 / x;
  case INVERSE_SQRT: return 1 / sqrtf(x);
  case CUBE: return x * x * x;
  case TANH: return tanhf(x);
  case SIGMOID: return 1 / (1 + expf(-x));
  case LOG1P: return log1pf(x);
  case EXPM1: return expm1f(x);
  case SOFTPLUS: return fmaxf(x, 0) + log1pf(expf(-fabsf(x)));
  case RELU: return x < 0 ? -0.0f : fabsf(x); // the sign bit is the gradient's mask
  case ADD: return x + y;
  case SUB: return x - y;
  case MUL: return x * y;
  case DIV: return x / y;
  case POW: return powf(x, y);
  case MIN: return x != x || x < y ? x : y;
  case MAX: return x != x || x > y ? x : y;
  case LT: return x < y;
  case GT: return x > y;
  case LE: return x <= y;
  case GE: return x >= y;
  case EQ: return x == y;
  case NE: return x != y;
  case RELU_GRAD: return signbit(y) ? 0 : x;
  case TANH_GRAD: return x * (1 - y * y);
  case SIGMOID_GRAD: return x * y * (1 - y);
  case DITHER: return x != x ? x : __uint_as_float((__float_as_uint(x) + (__float_as_uint(1 + y) >> 7 & 0xffff)) & 0xffff0000u);
  default: return x;
  }
}

// uniform gives the numbers of the CPU's routine.
static __device__ float uniform(const unsigned *key, unsigned stream, unsigned index) {
  unsigned h = index ^ (key[0] + stream * 0x9e3779b9u);
  h = (h ^ h >> 16) * 0x85ebca6bu;
  h = (h ^ h >> 13 ^ key[1] ^ stream * 0x7f4a7c15u) * 0xc2b2ae35u;
  h = (h ^ h >> 16) * 0x9e3779b1u;
  return float(h >> 8) / (1 << 24);
}

// reduceRows gives each row as many threads as there are to spare. All threads must call it.
static __device__ void reduceRows(int fn, float *dst, const float *x, int rows, int cols, float *lanes) {
  int threads = blockDim.x, width = 1;
  while (2 * width * rows <= threads && 2 * width <= cols) width *= 2;
  for (int first = 0; first < rows; first += threads / width) {
    int row = first + threadIdx.x / width, lane = threadIdx.x % width;
    if (row < rows) {
      float total = x[row * cols + lane];
      for (int col = lane + width; col < cols; col += width) total = apply(fn, total, x[row * cols + col]);
      lanes[threadIdx.x] = total;
    }
    for (int distance = width / 2; distance > 0; distance /= 2) {
      __syncthreads();
      if (row < rows && lane < distance) lanes[threadIdx.x] = apply(fn, lanes[threadIdx.x], lanes[threadIdx.x + distance]);
    }
    if (row < rows && lane == 0) dst[row] = lanes[threadIdx.x];
  }
}

// fused interprets code on tiles of a grid, as the CPU does. A register holds a tile. Element i of
// each belongs to one thread, so only the instructions that cross elements need barriers. The
// registers are in shared memory, or else in spill.
extern "C" __global__ void __launch_bounds__(MAX_THREADS)
    fused(const Grid *grid, const Instr *code, void *const *slots, float *partials, float *spill) {
  __shared__ float shared[SHARED_FLOATS], lanes[MAX_THREADS];
  const Grid g = *grid;
  const int tile = g.tileRows * g.tileCols;
  float *registers = spill ? spill + (long long)blockIdx.x * g.registers * tile : shared;
  for (int task = blockIdx.x; task < g.segments * g.bands * g.strips; task += gridDim.x) {
    int band = task / g.strips, col = task % g.strips * g.tileCols, cols = min(g.tileCols, g.cols - col);
    int first = band / g.bands * g.segment + band % g.bands * g.band;
    int end = min(first + g.band, (band / g.bands + 1) * g.segment);
    for (int row = first; row < end; row += g.tileRows) {
      int rows = min(g.tileRows, end - row);
      for (const Instr *in = code; in < code + g.instrs; in++) {
        const int op = in->op, fn = in->fn, type = in->at.type, n = in->perRow ? rows : rows * cols;
        float *dst = registers + in->dst * tile;
        const float *x = registers + in->x * tile, *y = registers + in->y * tile;
        void *memory = slots[in->at.slot];
        // A tile is whole rows or a part of one, so its elements are neighbours in the grid.
        const unsigned start = in->perRow ? row : row * g.cols + col;
        const bool crosses = op == REDUCE_ROWS || op == SPREAD || op == REDUCE_COLUMNS;
        if (crosses) __syncthreads();
        if (op == REDUCE_ROWS) {
          reduceRows(fn, dst, x, rows, cols, lanes);
        } else if (op == REDUCE_COLUMNS) {
          float *sums = partials + ((long long)band * g.reductions + in->sum) * g.cols + col;
          for (int c = threadIdx.x; c < cols; c += blockDim.x) {
            float total = x[c];
            for (int r = 1; r < rows; r++) total = apply(fn, total, x[r * cols + c]);
            sums[c] = row == first ? total : apply(fn, sums[c], total);
          }
        } else {
          for (int i = threadIdx.x; i < n; i += blockDim.x) {
            switch (op) {
            case LOAD: dst[i] = load(memory, type, position(in->at, start + i)); break;
            case CONSTANT: dst[i] = in->value; break;
            case UNIFORM: dst[i] = uniform((const unsigned *)memory, in->stream, start + i); break;
            case MAP: dst[i] = apply(fn, x[i], y[i]); break;
            case ROUND: dst[i] = rounded(type, x[i]); break;
            case SPREAD: dst[i] = x[i / cols]; break;
            case STORE: store(memory, type, position(in->at, start + i), x[i]); break;
            case ADD_TO: ((double *)memory)[position(in->at, start + i)] += x[i]; break;
            case CHECK:
              if (x[i] - x[i] != 0) atomicOr((unsigned *)memory + in->at.offset, x[i] != x[i] ? 2 : 1);
            }
          }
        }
        if (crosses) __syncthreads();
      }
    }
  }
}

static __device__ long long firstItem() { return (long long)blockIdx.x * blockDim.x + threadIdx.x; }
static __device__ long long itemStep() { return (long long)gridDim.x * blockDim.x; }

// joinBands finishes the column reductions of fused, in the order of the bands.
extern "C" __global__ void joinBands(const Grid *grid, const Instr *code, void *const *slots, const float *partials) {
  const Grid g = *grid;
  const long long pitch = (long long)g.reductions * g.cols;
  for (const Instr *in = code; in < code + g.instrs; in++) {
    if (in->op != REDUCE_COLUMNS) continue;
    for (long long i = firstItem(); i < g.segments * g.cols; i += itemStep()) {
      const float *sums = partials + i / g.cols * g.bands * pitch + (long long)in->sum * g.cols + i % g.cols;
      float total = sums[0];
      for (int band = 1; band < g.bands; band++) total = apply(in->fn, total, sums[band * pitch]);
      store(slots[in->at.slot], in->at.type, position(in->at, i), total);
    }
  }
}

// gather leaves in *bad one more than the position of an index that is out of range.
extern "C" __global__ void gather(const void *table, void *picked, const long long *indices, unsigned *bad, long long tableType,
                                  long long pickedType, long long outer, long long size, long long count, long long inner) {
  for (long long i = firstItem(); i < outer * count * inner; i += itemStep()) {
    long long which = i / inner % count, from = indices[which];
    if (from < 0 || from >= size) atomicMax(bad, unsigned(which + 1));
    else store(picked, pickedType, i, load(table, tableType, (i / inner / count * size + from) * inner + i % inner));
  }
}

// scatter gives each thread a column, so that repeated indices are summed in their order.
extern "C" __global__ void scatter(float *table, const void *picked, const long long *indices, unsigned *bad, long long,
                                   long long pickedType, long long outer, long long size, long long count, long long inner) {
  for (long long i = firstItem(); i < outer * inner; i += itemStep()) {
    for (long long which = 0; which < count; which++) {
      long long to = indices[which];
      if (to < 0 || to >= size) atomicMax(bad, unsigned(which + 1));
      else table[(i / inner * size + to) * inner + i % inner] += load(picked, pickedType, (i / inner * count + which) * inner + i % inner);
    }
  }
}
