// cuBLAS.
namespace {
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

CUresult gemm(cublasHandle_t handle, cublasOperation_t opA, cublasOperation_t opB, int m, int n, int k, const void *alpha,
              const void *a, cudaDataType aType, int lda, long long aStride, const void *b, cudaDataType bType, int ldb,
              long long bStride, const void *beta, void *c, cudaDataType cType, int ldc, long long cStride, int batch,
              cublasComputeType_t compute, cublasGemmAlgo_t algorithm) {
  ENTER;
  REQUIRE(is(handle, "blas") && ((Object *)handle)->mathMode == CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
  REQUIRE(compute == CUBLAS_COMPUTE_32F && algorithm == CUBLAS_GEMM_DEFAULT && onHost(alpha) && onHost(beta));
  REQUIRE((aType == CUDA_R_32F || aType == CUDA_R_16BF || aType == CUDA_R_16F) && aType == bType && (cType == aType || cType == CUDA_R_32F) && (aType != CUDA_R_16BF || major >= 8));
  REQUIRE(m > 0 && n > 0 && k > 0 && batch > 0 && opA <= CUBLAS_OP_T && opB <= CUBLAS_OP_T && aStride >= 0 && bStride >= 0);
  auto fits = [batch](const void *p, cudaDataType t, bool turned, long long rows, long long cols, int lead, long long stride) {
    if (turned) std::swap(rows, cols);
    return lead >= rows && onDevice(p, ((batch - 1) * stride + (cols - 1) * lead + rows) * (t == CUDA_R_32F ? 4 : 2));
  };
  REQUIRE(fits(a, aType, opA, m, k, lda, aStride) && fits(b, bType, opB, k, n, ldb, bStride) && fits(c, cType, false, m, n, ldc, cStride));
  REQUIRE(batch == 1 || cStride >= (long long)ldc * (n - 1) + m);
  REQUIRE(*(const float *)alpha == 1 && (*(const float *)beta == 0 || *(const float *)beta == 1));
  const bool adds = *(const float *)beta == 1;
  // cuBLAS would take these, but not with its fastest kernels.
  auto aligned = [](const void *p, cudaDataType t, long long lead, long long stride) { return ((size_t)p | (lead | stride) * (t == CUDA_R_32F ? 4 : 2)) % 16 == 0; };
  REQUIRE(aType == CUDA_R_32F || (aligned(a, aType, lda, aStride) && aligned(b, bType, ldb, bStride) && aligned(c, cType, ldc, cStride)));
  return submit(((Object *)handle)->stream, {{"gemm", cType == CUDA_R_32F ? "fp32 gemm" : "half gemm"}, [=] {
    for (const void *p : {a, b, (const void *)c}) stillOnDevice(p, 1);
    for (long long i = 0; i < batch; i++)
      multiply({a, aType, opA == CUBLAS_OP_T, lda, i * aStride}, {b, bType, opB == CUBLAS_OP_T, ldb, i * bStride}, {c, cType, false, ldc, i * cStride}, adds, m, n, k);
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
  return status(gemm(handle, opA, opB, m, n, k, alpha, a, aType, lda, 0, b, bType, ldb, 0, beta, c, cType, ldc, 0, 1, compute, algorithm));
}
cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t opA, cublasOperation_t opB, int m, int n, int k,
                                          const void *alpha, const void *a, cudaDataType aType, int lda, long long aStride, const void *b,
                                          cudaDataType bType, int ldb, long long bStride, const void *beta, void *c, cudaDataType cType,
                                          int ldc, long long cStride, int batch, cublasComputeType_t compute, cublasGemmAlgo_t algorithm) {
  return status(gemm(handle, opA, opB, m, n, k, alpha, a, aType, lda, aStride, b, bType, ldb, bStride, beta, c, cType, ldc, cStride, batch, compute, algorithm));
}
}
