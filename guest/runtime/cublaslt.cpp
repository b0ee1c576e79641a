// The stand-in cuBLASLt. It keeps descriptors, and guest/cublaslt.py hands each product and its epilogue to PyTorch.
#include <cublasLt.h>
#include <kv/bridge.h>

#include <cstring>

struct cublasLtContext {};
struct kvLtPreference {};
// The attributes, by their numbers.
struct kvLtLayout { int64_t values[CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET + 1]; };
struct kvLtMatmul { int64_t values[CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE + 1]; };

namespace {

template <size_t N>
cublasStatus_t set(int64_t (&values)[N], size_t which, const void* value, size_t bytes, size_t wanted_bytes) {
    if (which >= N || !value || bytes != wanted_bytes) return CUBLAS_STATUS_INVALID_VALUE;
    values[which] = bytes == 8 ? *static_cast<const int64_t*>(value) : bytes == 4 ? *static_cast<const int32_t*>(value) : *static_cast<const int8_t*>(value);
    return CUBLAS_STATUS_SUCCESS;
}

std::vector<int64_t> matrix(const void* address, cublasLtMatrixLayout_t layout) {
    std::vector<int64_t> found{int64_t(address)};
    found.insert(found.end(), std::begin(layout->values), std::end(layout->values));
    return found;
}

double scalar(const void* value, const kvLtMatmul& matmul) {
    if (matmul.values[CUBLASLT_MATMUL_DESC_POINTER_MODE] != CUBLASLT_POINTER_MODE_HOST) return 0;  // which is refused
    const int64_t type = matmul.values[CUBLASLT_MATMUL_DESC_SCALE_TYPE];
    return type == CUDA_R_64F ? *static_cast<const double*>(value) : type == CUDA_R_16F ? __half2float(*static_cast<const __half*>(value))
                                                                                        : *static_cast<const float*>(value);
}

}  // namespace

extern "C" {

cublasStatus_t cublasLtCreate(cublasLtHandle_t* out) { return *out = new cublasLtContext, CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasLtDestroy(cublasLtHandle_t) { return CUBLAS_STATUS_SUCCESS; }
const char* cublasLtGetStatusString(cublasStatus_t status) { return cublasGetStatusString(status); }

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* out, cudaDataType type, uint64_t rows, uint64_t columns, int64_t leading) {
    return *out = new kvLtLayout{{type, CUBLASLT_ORDER_COL, int64_t(rows), int64_t(columns), leading, 1, 0}}, CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) { return delete layout, CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t which, const void* value, size_t bytes) {
    const bool is_narrow = which <= CUBLASLT_MATRIX_LAYOUT_ORDER || which == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT;
    return set(layout->values, which, value, bytes, is_narrow ? 4 : 8);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* out, cublasComputeType_t compute, cudaDataType scale) {
    *out = new kvLtMatmul{{compute, scale}};
    (*out)->values[CUBLASLT_MATMUL_DESC_EPILOGUE] = CUBLASLT_EPILOGUE_DEFAULT;
    (*out)->values[CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE] = -1;
    return CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t matmul) { return delete matmul, CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmul, cublasLtMatmulDescAttributes_t which, const void* value, size_t bytes) {
    const bool is_pointer = which == CUBLASLT_MATMUL_DESC_BIAS_POINTER || which == CUBLASLT_MATMUL_DESC_A_SCALE_POINTER ||
                            which == CUBLASLT_MATMUL_DESC_B_SCALE_POINTER;
    return set(matmul->values, which, value, bytes, is_pointer ? 8 : which == CUBLASLT_MATMUL_DESC_FAST_ACCUM ? 1 : 4);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* out) { return *out = new kvLtPreference, CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) { return delete preference, CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t, cublasLtMatmulPreferenceAttributes_t, const void*, size_t) {
    return CUBLAS_STATUS_SUCCESS;
}

// There is one algorithm, and it needs no workspace.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t, cublasLtMatrixLayout_t, cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatmulPreference_t, int wanted, cublasLtMatmulHeuristicResult_t* results,
                                              int* found) {
    if (wanted < 1) return CUBLAS_STATUS_INVALID_VALUE;
    results[0] = {};
    *found = 1;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t matmul, const void* alpha, const void* a, cublasLtMatrixLayout_t layout_a,
                              const void* b, cublasLtMatrixLayout_t layout_b, const void* beta, const void* c, cublasLtMatrixLayout_t layout_c, void* d,
                              cublasLtMatrixLayout_t layout_d, const cublasLtMatmulAlgo_t*, void*, size_t, cudaStream_t stream) {
    if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
    if (!matmul || !layout_a || !layout_b || !layout_d) return CUBLAS_STATUS_INVALID_VALUE;
    const std::vector<int64_t> attributes(std::begin(matmul->values), std::end(matmul->values));
    return cublasStatus_t(kv::call<int>("cudart", "matmul", int64_t(stream), attributes, scalar(alpha, *matmul), scalar(beta, *matmul), matrix(a, layout_a),
                                        matrix(b, layout_b), matrix(c, layout_c ? layout_c : layout_d), matrix(d, layout_d)));
}

}  // extern "C"
