// cuBLAS.
namespace {
int sizeOf(cudaDataType t) { return t == CUDA_R_32F ? 4 : 2; }

float load(const void *p, cudaDataType t, long long at) {
  if (t == CUDA_R_32F) return ((const float *)p)[at];
  const unsigned short bits = ((const unsigned short *)p)[at];
  return t == CUDA_R_16F ? fromHalf(bits) : __builtin_bit_cast(float, unsigned(bits) << 16);
}

void store(void *p, cudaDataType t, long long at, float x) {
  if (t == CUDA_R_32F) ((float *)p)[at] = x;
  else if (t == CUDA_R_16F) ((__half *)p)[at] = __float2half_rn(x);
  else ((__nv_bfloat16 *)p)[at] = __float2bfloat16_rn(x);
}

// Matrix is column-major, unless it is turned.
struct Matrix {
  const void *data;
  cudaDataType type;
  bool turned;
  long long lead, start;
  float at(long long row, long long col) const { return load(data, type, start + (turned ? row * lead + col : col * lead + row)); }
};

// multiply works on tiles, which are small enough for the registers.
void multiply(Matrix a, Matrix b, Matrix c, bool adds, int m, int n, int k) {
  const int DOWN = 16, ACROSS = 4;
  std::vector<float> left(size_t(k) * DOWN), right(size_t(k) * (n + ACROSS));
  for (long long j = 0; j < n; j++)
    for (long long l = 0; l < k; l++) right[(j / ACROSS * k + l) * ACROSS + j % ACROSS] = b.at(l, j);
  for (int row = 0; row < m; row += DOWN) {
    const int rows = std::min(DOWN, m - row);
    for (long long l = 0; l < k; l++)
      for (int r = 0; r < rows; r++) left[l * DOWN + r] = a.at(row + r, l);
    for (long long col = 0; col < n; col += ACROSS) {
      typedef float Eight __attribute__((vector_size(32), aligned(4)));
      Eight sums[ACROSS][DOWN / 8] = {};
      for (long long l = 0; l < k; l++)
        for (int j = 0; j < ACROSS; j++)
          for (int r = 0; r < DOWN / 8; r++) sums[j][r] += *(Eight *)&left[l * DOWN + 8 * r] * right[col * k + l * ACROSS + j];
      for (int j = 0; j < ACROSS && col + j < n; j++)
        for (int r = 0; r < rows; r++) store((void *)c.data, c.type, c.start + (col + j) * c.lead + row + r, sums[j][r / 8][r % 8] + (adds ? c.at(row + r, col + j) : -0.0f));
    }
  }
}

// Batch is some matrices: one every stride from data on, or else wherever the table at data says.
struct Batch {
  const void *data;
  cudaDataType type;
  bool turned;
  long long lead, stride;
  bool tabled;
  Matrix at(int i) const { return tabled ? Matrix{((void *const *)data)[i], type, turned, lead, 0} : Matrix{data, type, turned, lead, i * stride}; }
};

// suits is false for memory that is not the device's, and for some that cuBLAS would take, but not with its fastest kernels.
bool suits(Matrix m, long long rows, long long cols, bool aligned) {
  if (m.turned) std::swap(rows, cols);
  const char *first = (const char *)m.data + m.start * sizeOf(m.type);
  return m.lead >= rows && onDevice(first, ((cols - 1) * m.lead + rows) * sizeOf(m.type)) && (!aligned || (size_t(first) | m.lead * sizeOf(m.type)) % 16 == 0);
}

CUresult gemm(cublasHandle_t handle, int m, int n, int k, const void *alpha, Batch a, Batch b, const void *beta, Batch c, int batch,
              cublasComputeType_t compute, cublasGemmAlgo_t algorithm) {
  ENTER;
  REQUIRE(is(handle, "blas") && ((Object *)handle)->mathMode == CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
  REQUIRE(compute == CUBLAS_COMPUTE_32F && algorithm == CUBLAS_GEMM_DEFAULT && onHost(alpha) && onHost(beta));
  REQUIRE((a.type == CUDA_R_32F || a.type == CUDA_R_16BF || a.type == CUDA_R_16F) && a.type == b.type && (c.type == a.type || c.type == CUDA_R_32F));
  REQUIRE((a.type != CUDA_R_16BF || major >= 8) && m > 0 && n > 0 && k > 0 && batch > 0 && a.stride >= 0 && b.stride >= 0);
  REQUIRE(batch == 1 || c.tabled || c.stride >= c.lead * (n - 1) + m);
  REQUIRE(*(const float *)alpha == 1 && (*(const float *)beta == 0 || (*(const float *)beta == 1 && c.type == CUDA_R_32F)));
  const bool adds = *(const float *)beta == 1, aligned = a.type != CUDA_R_32F || a.tabled;
  const auto allSuit = [=](int i) { return suits(a.at(i), m, k, aligned) && suits(b.at(i), k, n, aligned) && suits(c.at(i), m, n, aligned); };
  for (const Batch &each : {a, b, c}) REQUIRE(!each.tabled || onDevice(each.data, 8 * batch));
  REQUIRE(a.tabled || (allSuit(0) && allSuit(batch > 1) && allSuit(batch - 1)));
  const auto count = [=](const Batch &each) { return each.tabled || each.stride ? 1LL * batch : 1; };
  const long long bytes = (count(a) * m * k + count(b) * k * n) * sizeOf(a.type) + count(c) * m * n * sizeOf(c.type) * (1 + adds);
  return submit(((Object *)handle)->stream, {{"gemm", c.type == CUDA_R_32F ? "fp32 gemm" : "half gemm"}, bytes, [=] {
    for (const Batch &each : {a, b, c}) stillOnDevice(each.data, 1);
    for (int i = 0; i < batch && !failure; i++) {
      if (allSuit(i)) multiply(a.at(i), b.at(i), c.at(i), adds, m, n, k);
      else failure = "a matrix is misaligned, or not on the device";
    }
  }});
}

cublasStatus_t status(CUresult result) { return result == CUDA_SUCCESS ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE; }
cublasStatus_t configure(cublasHandle_t handle, bool sound, const std::function<void(Object *)> &change) {
  return status([&] {
    ENTER;
    REQUIRE(is(handle, "blas") && sound);
    change((Object *)handle);
    return CUDA_SUCCESS;
  }());
}
}

extern "C" {
cublasStatus_t cublasCreate_v2(cublasHandle_t *handle) { return status([&] { ENTER; return make(handle, "blas"); }()); }
cublasStatus_t cublasDestroy_v2(cublasHandle_t handle) { return status(destroy(handle, "blas")); }
cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t stream) {
  return configure(handle, is(stream, "stream"), [=](Object *blas) { blas->stream = (Object *)stream; });
}
cublasStatus_t cublasSetWorkspace_v2(cublasHandle_t handle, void *p, size_t size) {
  return configure(handle, onDevice(p, size) && (size_t)p % 256 == 0, [=](Object *) { if (inArena(p)) discard(p, size); });
}
cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  return configure(handle, true, [=](Object *blas) { blas->mathMode = mode; });
}
cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t opA, cublasOperation_t opB, int m, int n, int k, const void *alpha,
                            const void *a, cudaDataType aType, int lda, const void *b, cudaDataType bType, int ldb, const void *beta,
                            void *c, cudaDataType cType, int ldc, cublasComputeType_t compute, cublasGemmAlgo_t algorithm) {
  return status(gemm(handle, m, n, k, alpha, {a, aType, opA == CUBLAS_OP_T, lda}, {b, bType, opB == CUBLAS_OP_T, ldb}, beta, {c, cType, false, ldc}, 1, compute, algorithm));
}
cublasStatus_t cublasGemmBatchedEx(cublasHandle_t handle, cublasOperation_t opA, cublasOperation_t opB, int m, int n, int k, const void *alpha,
                                   const void *const a[], cudaDataType aType, int lda, const void *const b[], cudaDataType bType, int ldb, const void *beta,
                                   void *const c[], cudaDataType cType, int ldc, int batch, cublasComputeType_t compute, cublasGemmAlgo_t algorithm) {
  return status(gemm(handle, m, n, k, alpha, {a, aType, opA == CUBLAS_OP_T, lda, 0, true}, {b, bType, opB == CUBLAS_OP_T, ldb, 0, true}, beta,
                     {c, cType, false, ldc, 0, true}, batch, compute, algorithm));
}
cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t opA, cublasOperation_t opB, int m, int n, int k,
                                          const void *alpha, const void *a, cudaDataType aType, int lda, long long aStride, const void *b,
                                          cudaDataType bType, int ldb, long long bStride, const void *beta, void *c, cudaDataType cType,
                                          int ldc, long long cStride, int batch, cublasComputeType_t compute, cublasGemmAlgo_t algorithm) {
  return status(gemm(handle, m, n, k, alpha, {a, aType, opA == CUBLAS_OP_T, lda, aStride}, {b, bType, opB == CUBLAS_OP_T, ldb, bStride}, beta,
                     {c, cType, false, ldc, cStride}, batch, compute, algorithm));
}
}
