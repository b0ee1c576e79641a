// The stand-in CUDA runtime. Whatever touches the device goes to worker/cudart.py.
#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <kv/bridge.h>

#include <algorithm>

namespace {

template <class T>
auto plain(T value) {
    if constexpr (std::is_same_v<T, dim3>) return std::vector<int64_t>{value.x, value.y, value.z};
    else if constexpr (std::is_floating_point_v<T>) return value;
    else return int64_t(value);
}

thread_local cudaError_t last_error = cudaSuccess;

template <class... Arguments>
int forward(const char* name, Arguments... arguments) { return kv::call<int>("cudart", name, plain(arguments)...); }

template <class... Arguments>
cudaError_t checked(const char* name, Arguments... arguments) {
    const cudaError_t error = cudaError_t(forward(name, arguments...));
    if (error != cudaSuccess) last_error = error;
    return error;
}

struct Configuration {
    dim3 grid, block;
    size_t shared;
    cudaStream_t stream;
};
thread_local std::vector<Configuration> configurations;

cudaDeviceProp a100() {
    forward("identify");
    cudaDeviceProp p{};
    strcpy(p.name, "NVIDIA A100 (simulated)");
    p.major = 8;
    p.totalGlobalMem = size_t(80) << 30;
    p.totalConstMem = 65536;
    p.multiProcessorCount = 108;
    p.warpSize = 32;
    p.cooperativeLaunch = 1;
    p.l2CacheSize = 40 << 20;
    p.persistingL2CacheMaxSize = 30 << 20;
    p.accessPolicyMaxWindowSize = 128 << 20;
    p.regsPerBlock = p.regsPerMultiprocessor = 65536;
    p.sharedMemPerBlock = 48 << 10;
    p.sharedMemPerBlockOptin = 163 << 10;
    p.sharedMemPerMultiprocessor = 164 << 10;
    p.maxThreadsPerBlock = p.maxThreadsDim[0] = p.maxThreadsDim[1] = 1024;
    p.maxThreadsDim[2] = 64;
    p.maxThreadsPerMultiProcessor = 2048;
    p.maxBlocksPerMultiProcessor = 32;
    p.maxGridSize[0] = INT_MAX;
    p.maxGridSize[1] = p.maxGridSize[2] = 65535;
    return p;
}

}  // namespace

#define FORWARD(name, parameters, ...) cudaError_t name parameters { return checked(#name, ##__VA_ARGS__); }
#define AS(other, name, parameters, ...) cudaError_t name parameters { return checked(#other, ##__VA_ARGS__); }
#define NO_EFFECT(name, parameters) cudaError_t name parameters { return cudaSuccess; }

extern "C" {

void** __cudaRegisterFatBinary(void* wrapper) { return forward("register_module", wrapper), static_cast<void**>(wrapper); }
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
char __cudaInitModule(void**) { return 1; }
void __cudaRegisterFunction(void** module, const char* stub, char*, const char* name, int, void*, void*, void*, void*, int*) {
    forward("register_symbol", module, stub, name);
}
void __cudaRegisterVar(void** module, char* shadow, char*, const char* name, int, size_t, int, int) {
    forward("register_symbol", module, shadow, name);
}
unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
    configurations.push_back({grid, block, shared, stream});
    return 0;
}
cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared, cudaStream_t* stream) {
    const Configuration& last = configurations.back();
    *grid = last.grid, *block = last.block, *shared = last.shared, *stream = last.stream;
    configurations.pop_back();
    return cudaSuccess;
}
cudaError_t __cudaGetKernel(const void** kernel, const void* stub) { return *kernel = stub, cudaSuccess; }
AS(cudaLaunchKernel, __cudaLaunchKernel, (const void* f, dim3 g, dim3 b, void** a, size_t m, cudaStream_t s), f, g, b, a, m, s)
FORWARD(cudaLaunchKernel, (const void* f, dim3 g, dim3 b, void** a, size_t m, cudaStream_t s), f, g, b, a, m, s)

FORWARD(cudaLaunchCooperativeKernel, (const void* f, dim3 g, dim3 b, void** a, size_t m, cudaStream_t s), f, g, b, a, m, s)

cudaError_t cudaPeekAtLastError() { return last_error; }
cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
const char* cudaGetErrorName(cudaError_t error) { return cudaGetErrorString(error); }
const char* cudaGetErrorString(cudaError_t error) {
    return error == cudaSuccess ? "no error" : error == cudaErrorInvalidConfiguration ? "invalid configuration argument" : "invalid argument";
}

FORWARD(cudaMalloc, (void** out, size_t size), out, size)
AS(cudaMalloc, cudaMallocAsync, (void** out, size_t size, cudaStream_t), out, size)
FORWARD(cudaFree, (void* pointer), pointer)
AS(cudaFree, cudaFreeAsync, (void* pointer, cudaStream_t), pointer)
AS(cudaMemcpyAsync, cudaMemcpy, (void* to, const void* from, size_t size, cudaMemcpyKind), to, from, size, -1)
FORWARD(cudaMemcpyAsync, (void* to, const void* from, size_t size, cudaMemcpyKind, cudaStream_t s), to, from, size, s)
AS(cudaMemsetAsync, cudaMemset, (void* to, int value, size_t size), to, value, size, 0)
FORWARD(cudaMemsetAsync, (void* to, int value, size_t size, cudaStream_t s), to, value, size, s)
AS(copy_to_symbol, cudaMemcpyToSymbol, (const void* symbol, const void* from, size_t size, size_t at, cudaMemcpyKind), symbol, from, size, at, -1)
AS(copy_to_symbol, cudaMemcpyToSymbolAsync, (const void* symbol, const void* from, size_t size, size_t at, cudaMemcpyKind, cudaStream_t s), symbol, from, size, at, s)
AS(copy_from_symbol, cudaMemcpyFromSymbol, (void* to, const void* symbol, size_t size, size_t at, cudaMemcpyKind), to, symbol, size, at)
FORWARD(cudaGetSymbolAddress, (void** out, const void* symbol), out, symbol)

FORWARD(cudaDeviceSynchronize, ())
AS(cudaStreamCreateWithFlags, cudaStreamCreate, (cudaStream_t* out), out, 0)
FORWARD(cudaStreamCreateWithFlags, (cudaStream_t* out, unsigned flags), out, flags)
AS(cudaStreamCreateWithFlags, cudaStreamCreateWithPriority, (cudaStream_t* out, unsigned flags, int), out, flags)
FORWARD(cudaStreamSynchronize, (cudaStream_t stream), stream)
AS(cudaStreamSynchronize, cudaStreamQuery, (cudaStream_t stream), stream)
FORWARD(cudaStreamWaitEvent, (cudaStream_t stream, cudaEvent_t event, unsigned), stream, event)
NO_EFFECT(cudaStreamDestroy, (cudaStream_t))
FORWARD(cudaEventCreate, (cudaEvent_t* out), out)
AS(cudaEventCreate, cudaEventCreateWithFlags, (cudaEvent_t* out, unsigned), out)
FORWARD(cudaEventRecord, (cudaEvent_t event, cudaStream_t stream), event, stream)
FORWARD(cudaEventSynchronize, (cudaEvent_t event), event)
AS(cudaEventSynchronize, cudaEventQuery, (cudaEvent_t event), event)
NO_EFFECT(cudaEventDestroy, (cudaEvent_t))
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t, cudaEvent_t) { return *milliseconds = 1, checked("identify"); }

cudaError_t cudaFuncSetAttribute(const void* stub, cudaFuncAttribute attribute, int value) {
    return attribute == cudaFuncAttributeMaxDynamicSharedMemorySize ? checked("allow_shared", stub, value) : cudaSuccess;
}
NO_EFFECT(cudaFuncSetCacheConfig, (const void*, cudaFuncCache))
NO_EFFECT(cudaDeviceSetCacheConfig, (cudaFuncCache))
NO_EFFECT(cudaSetDevice, (int))
NO_EFFECT(cudaDeviceSetLimit, (cudaLimit, size_t))
AS(persist, cudaCtxResetPersistingL2Cache, (), 0)
cudaError_t cudaStreamSetAttribute(cudaStream_t, cudaStreamAttrID attribute, const cudaStreamAttrValue* value) {
    const cudaAccessPolicyWindow& window = value->accessPolicyWindow;
    const bool persists = attribute == cudaStreamAttributeAccessPolicyWindow && window.num_bytes && window.hitRatio > 0 &&
                          window.hitProp == cudaAccessPropertyPersisting;
    return persists ? checked("persist", window.num_bytes) : cudaSuccess;
}
cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
cudaError_t cudaGetDeviceCount(int* count) { return *count = 1, cudaSuccess; }
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* out, int) { return *out = a100(), cudaSuccess; }

cudaError_t cudaDeviceGetAttribute(int* out, cudaDeviceAttr attribute, int) {
    const cudaDeviceProp p = a100();
    switch (attribute) {
        case cudaDevAttrMaxThreadsPerBlock: case cudaDevAttrMaxBlockDimX: case cudaDevAttrMaxBlockDimY: *out = p.maxThreadsPerBlock; break;
        case cudaDevAttrMaxGridDimX: *out = p.maxGridSize[0]; break;
        case cudaDevAttrMaxGridDimY: case cudaDevAttrMaxGridDimZ: *out = p.maxGridSize[1]; break;
        case cudaDevAttrMaxSharedMemoryPerBlock: *out = p.sharedMemPerBlock; break;
        case cudaDevAttrMaxSharedMemoryPerBlockOptin: *out = p.sharedMemPerBlockOptin; break;
        case cudaDevAttrMaxSharedMemoryPerMultiprocessor: *out = p.sharedMemPerMultiprocessor; break;
        case cudaDevAttrMaxThreadsPerMultiProcessor: *out = p.maxThreadsPerMultiProcessor; break;
        case cudaDevAttrMultiProcessorCount: *out = p.multiProcessorCount; break;
        case cudaDevAttrCooperativeLaunch: *out = p.cooperativeLaunch; break;
        case cudaDevAttrWarpSize: *out = p.warpSize; break;
        case cudaDevAttrL2CacheSize: *out = p.l2CacheSize; break;
        case cudaDevAttrComputeCapabilityMajor: *out = p.major; break;
        case cudaDevAttrComputeCapabilityMinor: *out = p.minor; break;
        default: return checked("unknown_attribute", attribute);
    }
    return cudaSuccess;
}

// Registers are not modelled, so threads and shared memory alone bound the answer.
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* out, const void*, int threads, size_t shared, unsigned) {
    const cudaDeviceProp p = a100();
    *out = std::min({p.maxBlocksPerMultiProcessor, p.maxThreadsPerMultiProcessor / std::max(threads, 1),
                     int(p.sharedMemPerMultiprocessor / (shared + 1024))});
    return cudaSuccess;
}
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* out, const void* stub, int threads, size_t shared) {
    return cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(out, stub, threads, shared, 0);
}
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* out, const void*) {
    *out = {};
    out->maxThreadsPerBlock = 1024;
    out->maxDynamicSharedSizeBytes = 48 << 10;
    out->ptxVersion = out->binaryVersion = 80;
    return cudaSuccess;
}

struct cublasContext { cudaStream_t stream = nullptr; };
cublasStatus_t cublasCreate(cublasHandle_t* out) { return *out = new cublasContext, CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasDestroy(cublasHandle_t) { return CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasSetMathMode(cublasHandle_t, cublasMath_t) { return CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) { return handle->stream = stream, CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasSgemmStridedBatched(cublasHandle_t handle, cublasOperation_t ta, cublasOperation_t tb, int m, int n, int k,
                                         const float* alpha, const float* a, int lda, long long sa, const float* b, int ldb,
                                         long long sb, const float* beta, float* c, int ldc, long long sc, int batches) {
    if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
    using Matrix = std::vector<int64_t>;
    return cublasStatus_t(kv::call<int>("cudart", "gemm", plain(handle->stream), batches, *alpha, *beta, Matrix{plain(a), ta, m, k, lda, sa},
                                        Matrix{plain(b), tb, k, n, ldb, sb}, Matrix{plain(c), 0, m, n, ldc, sc}));
}
cublasStatus_t cublasSgemm(cublasHandle_t handle, cublasOperation_t ta, cublasOperation_t tb, int m, int n, int k, const float* alpha,
                           const float* a, int lda, const float* b, int ldb, const float* beta, float* c, int ldc) {
    return cublasSgemmStridedBatched(handle, ta, tb, m, n, k, alpha, a, lda, 0, b, ldb, 0, beta, c, ldc, 0, 1);
}

}  // extern "C"
