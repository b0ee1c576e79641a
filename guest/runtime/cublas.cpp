// The stand-in cuBLAS. Every routine is a batch of column-major products, which guest/cublas.py hands to PyTorch.
#include <cublas_v2.h>
#include <kv/bridge.h>

struct cublasContext {
    cudaStream_t stream = nullptr;
    cublasMath_t mode = CUBLAS_DEFAULT_MATH;
    bool is_destroyed = false;
};

extern "C" int kv_unsupported(const char* what);

namespace {

double scalar(const void* value, cudaDataType type) {
    return type == CUDA_R_64F ? *static_cast<const double*>(value) : type == CUDA_R_16F ? __half2float(*static_cast<const __half*>(value))
                                                                                        : *static_cast<const float*>(value);
}

cublasStatus_t unsupported(const char* what) { return cublasStatus_t(kv_unsupported(what)); }

// From cublasGemmEx's table of types: an output is of its operands' type or, for those of 16 bits, float32.
bool is_listed(cudaDataType operands, cudaDataType output, cublasComputeType_t compute) {
    if (compute == CUBLAS_COMPUTE_16F) return operands == CUDA_R_16F && output == CUDA_R_16F;
    if ((compute == CUBLAS_COMPUTE_64F) != (operands == CUDA_R_64F)) return false;
    if (operands == CUDA_R_16F || operands == CUDA_R_16BF) return output == operands || output == CUDA_R_32F;
    return output == operands || (operands != CUDA_R_32F && operands != CUDA_R_64F);
}

// A half has as many bits of fraction as TF32, so the modes that allow either round alike.
bool keeps_ten_bits(cublasMath_t mode, cublasComputeType_t compute) {
    const int allowed = mode & ~CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
    return compute == CUBLAS_COMPUTE_32F_FAST_TF32 || compute == CUBLAS_COMPUTE_32F_FAST_16F ||
           (compute == CUBLAS_COMPUTE_32F && (allowed == CUBLAS_TF32_TENSOR_OP_MATH || allowed == CUBLAS_TENSOR_OP_MATH));
}

}  // namespace

#define TYPED_GEMM(letter, T, type, compute)                                                                                                       \
    cublasStatus_t cublas##letter##gemmStridedBatched(KV_GEMM, const T* alpha, const T* a, int lda, long long sa, const T* b, int ldb, long long sb, \
                                                      const T* beta, T* c, int ldc, long long sc, int batches) {                                   \
        return cublasGemmStridedBatchedEx(handle, transa, transb, m, n, k, alpha, a, type, lda, sa, b, type, ldb, sb, beta, c, type, ldc, sc,      \
                                          batches, compute, CUBLAS_GEMM_DEFAULT);                                                                  \
    }                                                                                                                                              \
    cublasStatus_t cublas##letter##gemm(KV_GEMM, const T* alpha, const T* a, int lda, const T* b, int ldb, const T* beta, T* c, int ldc) {         \
        return cublas##letter##gemmStridedBatched(handle, transa, transb, m, n, k, alpha, a, lda, 0, b, ldb, 0, beta, c, ldc, 0, 1);               \
    }

extern "C" {

cublasStatus_t cublasCreate(cublasHandle_t* out) { return *out = new cublasContext, CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasDestroy(cublasHandle_t handle) { return handle ? (handle->is_destroyed = true, CUBLAS_STATUS_SUCCESS) : CUBLAS_STATUS_NOT_INITIALIZED; }
cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) { return handle->mode = mode, CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasSetWorkspace(cublasHandle_t, void*, size_t) { return CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) { return handle->stream = stream, CUBLAS_STATUS_SUCCESS; }
const char* cublasGetStatusString(cublasStatus_t status) { return status ? "an unsupported value or parameter was passed" : "success"; }

cublasStatus_t cublasGemmStridedBatchedEx(KV_GEMM, const void* alpha, const void* a, cudaDataType type_a, int lda, long long sa, const void* b,
                                          cudaDataType type_b, int ldb, long long sb, const void* beta, void* c, cudaDataType type_c, int ldc,
                                          long long sc, int batches, cublasComputeType_t compute, cublasGemmAlgo_t) {
    if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
    if (handle->is_destroyed) return unsupported("a cuBLAS call on a handle that was destroyed");
    if (type_a != type_b || !is_listed(type_a, type_c, compute)) return CUBLAS_STATUS_NOT_SUPPORTED;
    if (type_a == CUDA_R_32F && compute == CUBLAS_COMPUTE_32F_FAST_16BF) return unsupported("CUBLAS_COMPUTE_32F_FAST_16BF");
    const cudaDataType scale = compute == CUBLAS_COMPUTE_64F ? CUDA_R_64F : compute == CUBLAS_COMPUTE_16F ? CUDA_R_16F : CUDA_R_32F;
    const bool in_tf32 = type_a == CUDA_R_32F && keeps_ten_bits(handle->mode, compute);
    using Matrix = std::vector<int64_t>;
    return cublasStatus_t(kv::call<int>("cudart", "gemm", int64_t(handle->stream), batches, in_tf32, scalar(alpha, scale), scalar(beta, scale),
                                        Matrix{int64_t(a), type_a, transa, m, k, lda, sa}, Matrix{int64_t(b), type_b, transb, k, n, ldb, sb},
                                        Matrix{int64_t(c), type_c, 0, m, n, ldc, sc}));
}

cublasStatus_t cublasGemmEx(KV_GEMM, const void* alpha, const void* a, cudaDataType type_a, int lda, const void* b, cudaDataType type_b, int ldb,
                            const void* beta, void* c, cudaDataType type_c, int ldc, cublasComputeType_t compute, cublasGemmAlgo_t algorithm) {
    return cublasGemmStridedBatchedEx(handle, transa, transb, m, n, k, alpha, a, type_a, lda, 0, b, type_b, ldb, 0, beta, c, type_c, ldc, 0, 1,
                                      compute, algorithm);
}

TYPED_GEMM(S, float, CUDA_R_32F, CUBLAS_COMPUTE_32F)
TYPED_GEMM(D, double, CUDA_R_64F, CUBLAS_COMPUTE_64F)
TYPED_GEMM(H, __half, CUDA_R_16F, CUBLAS_COMPUTE_16F)

// As a row vector times a matrix, so that each increment is a leading dimension.
cublasStatus_t cublasSgemv(cublasHandle_t handle, cublasOperation_t trans, int m, int n, const float* alpha, const float* a, int lda,
                           const float* x, int incx, const float* beta, float* y, int incy) {
    if (incx < 0 || incy < 0) return unsupported("a cuBLAS vector that runs backwards");
    return cublasSgemm(handle, CUBLAS_OP_N, trans ? CUBLAS_OP_N : CUBLAS_OP_T, 1, trans ? n : m, trans ? m : n, alpha, x, incx, a, lda, beta, y, incy);
}

}  // extern "C"
