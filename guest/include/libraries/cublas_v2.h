// A stand-in for cuBLAS: its handles, and the matrix products that runtime/cublas.cpp forwards to PyTorch.
#pragma once
#include <cuda_runtime.h>
#include <library_types.h>
#ifdef KV_LIGHT_CUBLAS  // the half types take long to parse, so they come only when the source names one
struct __half;
#else
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

typedef struct cublasContext* cublasHandle_t;
typedef cudaDataType cublasDataType_t;
typedef enum {
    CUBLAS_STATUS_SUCCESS = 0, CUBLAS_STATUS_NOT_INITIALIZED = 1, CUBLAS_STATUS_ALLOC_FAILED = 3, CUBLAS_STATUS_INVALID_VALUE = 7,
    CUBLAS_STATUS_ARCH_MISMATCH = 8, CUBLAS_STATUS_MAPPING_ERROR = 11, CUBLAS_STATUS_EXECUTION_FAILED = 13, CUBLAS_STATUS_INTERNAL_ERROR = 14,
    CUBLAS_STATUS_NOT_SUPPORTED = 15, CUBLAS_STATUS_LICENSE_ERROR = 16
} cublasStatus_t;
typedef enum { CUBLAS_OP_N, CUBLAS_OP_T, CUBLAS_OP_C } cublasOperation_t;
typedef enum {
    CUBLAS_DEFAULT_MATH, CUBLAS_TENSOR_OP_MATH, CUBLAS_PEDANTIC_MATH, CUBLAS_TF32_TENSOR_OP_MATH,
    CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION = 16
} cublasMath_t;
typedef enum { CUBLAS_GEMM_DEFAULT = -1, CUBLAS_GEMM_DFALT = -1, CUBLAS_GEMM_DEFAULT_TENSOR_OP = 99, CUBLAS_GEMM_DFALT_TENSOR_OP = 99 } cublasGemmAlgo_t;
typedef enum {
    CUBLAS_COMPUTE_16F = 64, CUBLAS_COMPUTE_32F = 68, CUBLAS_COMPUTE_32F_PEDANTIC = 69, CUBLAS_COMPUTE_64F = 70,
    CUBLAS_COMPUTE_32F_FAST_16F = 74, CUBLAS_COMPUTE_32F_FAST_16BF = 75, CUBLAS_COMPUTE_32F_FAST_TF32 = 77
} cublasComputeType_t;

#define KV_GEMM cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb, int m, int n, int k
#define KV_TYPED_GEMM(letter, T)                                                                                                    \
    cublasStatus_t cublas##letter##gemm(KV_GEMM, const T* alpha, const T* a, int lda, const T* b, int ldb, const T* beta, T* c, int ldc); \
    cublasStatus_t cublas##letter##gemmStridedBatched(KV_GEMM, const T* alpha, const T* a, int lda, long long stride_a, const T* b, int ldb, \
                                                      long long stride_b, const T* beta, T* c, int ldc, long long stride_c, int batches);

extern "C" {
cublasStatus_t cublasCreate(cublasHandle_t* handle);
cublasStatus_t cublasDestroy(cublasHandle_t handle);
cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream);
cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode);
cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace, size_t bytes);
const char* cublasGetStatusString(cublasStatus_t status);
KV_TYPED_GEMM(S, float)
KV_TYPED_GEMM(D, double)
KV_TYPED_GEMM(H, __half)
cublasStatus_t cublasSgemv(cublasHandle_t handle, cublasOperation_t trans, int m, int n, const float* alpha, const float* a, int lda,
                           const float* x, int incx, const float* beta, float* y, int incy);
cublasStatus_t cublasGemmEx(KV_GEMM, const void* alpha, const void* a, cudaDataType type_a, int lda, const void* b, cudaDataType type_b, int ldb,
                            const void* beta, void* c, cudaDataType type_c, int ldc, cublasComputeType_t compute, cublasGemmAlgo_t algorithm);
cublasStatus_t cublasGemmStridedBatchedEx(KV_GEMM, const void* alpha, const void* a, cudaDataType type_a, int lda, long long stride_a,
                                          const void* b, cudaDataType type_b, int ldb, long long stride_b, const void* beta, void* c,
                                          cudaDataType type_c, int ldc, long long stride_c, int batches, cublasComputeType_t compute,
                                          cublasGemmAlgo_t algorithm);
}

// As the real header does, for callers that give the compute type as a data type.
inline cublasComputeType_t kv_compute_type(cudaDataType type) {
    return type == CUDA_R_16F ? CUBLAS_COMPUTE_16F : type == CUDA_R_64F ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F;
}
inline cublasStatus_t cublasGemmStridedBatchedEx(KV_GEMM, const void* alpha, const void* a, cudaDataType type_a, int lda, long long stride_a,
                                                 const void* b, cudaDataType type_b, int ldb, long long stride_b, const void* beta, void* c,
                                                 cudaDataType type_c, int ldc, long long stride_c, int batches, cudaDataType compute,
                                                 cublasGemmAlgo_t algorithm) {
    return cublasGemmStridedBatchedEx(handle, transa, transb, m, n, k, alpha, a, type_a, lda, stride_a, b, type_b, ldb, stride_b, beta, c,
                                      type_c, ldc, stride_c, batches, kv_compute_type(compute), algorithm);
}
inline cublasStatus_t cublasGemmEx(KV_GEMM, const void* alpha, const void* a, cudaDataType type_a, int lda, const void* b, cudaDataType type_b,
                                   int ldb, const void* beta, void* c, cudaDataType type_c, int ldc, cudaDataType compute, cublasGemmAlgo_t algorithm) {
    return cublasGemmEx(handle, transa, transb, m, n, k, alpha, a, type_a, lda, b, type_b, ldb, beta, c, type_c, ldc, kv_compute_type(compute), algorithm);
}
