// The stand-in CUDA runtime. Whatever touches the device goes to guest/cudart.py.
#include <cuda.h>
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
thread_local bool launch_failed = false;  // and gave that error

template <class... Arguments>
int forward(const char* name, Arguments... arguments) { return kv::call<int>("cudart", name, plain(arguments)...); }

template <class... Arguments>
cudaError_t checked(const char* name, Arguments... arguments) {
    const cudaError_t error = cudaError_t(forward(name, arguments...));
    if (error != cudaSuccess) last_error = error, launch_failed = strstr(name, "Launch");
    return error;
}

struct Configuration {
    dim3 grid, block;
    size_t shared;
    cudaStream_t stream;
};
thread_local std::vector<Configuration> configurations;

int gpu(const char* property) { return forward("gpu", property); }

cudaDeviceProp properties() {
    forward("identify");
    cudaDeviceProp p{};
    strcpy(p.name, kv::call<std::string>("device_name").c_str());
    p.major = gpu("arch") / 10;
    p.minor = gpu("arch") % 10;
    p.totalGlobalMem = size_t(gpu("memory_gigabytes")) << 30;
    p.totalConstMem = 65536;
    p.multiProcessorCount = gpu("multiprocessors");
    p.warpSize = 32;
    p.cooperativeLaunch = p.concurrentKernels = p.unifiedAddressing = p.memoryPoolsSupported = p.streamPrioritiesSupported = 1;
    p.canMapHostMemory = p.managedMemory = p.concurrentManagedAccess = p.globalL1CacheSupported = p.localL1CacheSupported = 1;
    p.clusterLaunch = p.major >= 9;
    p.memoryBusWidth = gpu("memory_bus_bits");
    p.memPitch = INT_MAX;
    p.textureAlignment = 512;
    p.reservedSharedMemPerBlock = gpu("shared_bytes") - gpu("most_shared");
    p.l2CacheSize = gpu("l2_megabytes") << 20;
    p.persistingL2CacheMaxSize = p.l2CacheSize / 4 * 3;
    p.accessPolicyMaxWindowSize = 128 << 20;
    p.regsPerBlock = p.regsPerMultiprocessor = 65536;
    p.sharedMemPerBlock = 48 << 10;
    p.sharedMemPerBlockOptin = gpu("most_shared");
    p.sharedMemPerMultiprocessor = gpu("shared_bytes");
    p.maxThreadsPerBlock = p.maxThreadsDim[0] = p.maxThreadsDim[1] = 1024;
    p.maxThreadsDim[2] = 64;
    p.maxThreadsPerMultiProcessor = gpu("threads");
    p.maxBlocksPerMultiProcessor = gpu("blocks");
    p.maxGridSize[0] = INT_MAX;
    p.maxGridSize[1] = p.maxGridSize[2] = 65535;
    return p;
}

const cudaLaunchAttribute* attribute_of(const cudaLaunchConfig_t* config, cudaLaunchAttributeID id) {
    const auto *end = config->attrs + config->numAttrs, *found = std::find_if<const cudaLaunchAttribute*>(config->attrs, end, [id](const auto& a) { return a.id == id; });
    return found == end ? nullptr : found;
}

// A preferred size is only a wish, so the one that is required is taken.
dim3 cluster_of(const cudaLaunchConfig_t* config) {
    const cudaLaunchAttribute* a = attribute_of(config, cudaLaunchAttributeClusterDimension);
    return a ? dim3(a->val.clusterDim.x, a->val.clusterDim.y, a->val.clusterDim.z) : dim3();
}

struct Error {
    cudaError_t code;
    const char *name, *text;
};
#define ERROR(code, text) {code, #code, text}
constexpr Error errors[] = {
    ERROR(cudaSuccess, "no error"),
    ERROR(cudaErrorInvalidValue, "invalid argument"),
    ERROR(cudaErrorMemoryAllocation, "out of memory"),
    ERROR(cudaErrorInvalidConfiguration, "invalid configuration argument"),
    ERROR(cudaErrorInvalidMemcpyDirection, "invalid copy direction for memcpy"),
    ERROR(cudaErrorInvalidDevice, "invalid device ordinal"),
    ERROR(cudaErrorInvalidResourceHandle, "invalid resource handle"),
    ERROR(cudaErrorIllegalState, "the operation cannot be performed in the present state"),
    ERROR(cudaErrorLaunchOutOfResources, "too many resources requested for launch"),
    ERROR(cudaErrorCooperativeLaunchTooLarge, "too many blocks in cooperative launch"),
    ERROR(cudaErrorInvalidClusterSize, "a kernel launch error has occurred due to cluster misconfiguration"),
    ERROR(cudaErrorStreamCaptureUnsupported, "operation not permitted when stream is capturing"),
    ERROR(cudaErrorStreamCaptureInvalidated, "operation failed due to a previous error during capture"),
    ERROR(cudaErrorStreamCaptureImplicit, "operation would make the legacy stream depend on a capturing blocking stream"),
};

Error described(cudaError_t code) {
    for (const Error& error : errors)
        if (error.code == code) return error;
    return {code, "unrecognized error code", "unrecognized error code"};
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
void __cudaRegisterVar(void** module, char* shadow, char*, const char* name, int, size_t size, int, int) {
    forward("register_symbol", module, shadow, name, size);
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

AS(cudaLaunchKernel, cudaLaunchCooperativeKernel, (const void* f, dim3 g, dim3 b, void** a, size_t m, cudaStream_t s), f, g, b, a, m, s, dim3(), true)

int64_t kv_current_stream() { return kv::call<int64_t>("current_stream"); }
void kv_set_stream(int64_t stream) { kv::call("set_stream", stream); }
int kv_launch_failed() { return last_error != cudaSuccess && launch_failed; }
cudaError_t cudaPeekAtLastError() { return last_error; }
cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
const char* cudaGetErrorName(cudaError_t error) { return described(error).name; }
const char* cudaGetErrorString(cudaError_t error) { return described(error).text; }

FORWARD(cudaMalloc, (void** out, size_t size), out, size)
FORWARD(cudaMallocAsync, (void** out, size_t size, cudaStream_t), out, size)
FORWARD(cudaFree, (void* pointer), pointer)
FORWARD(cudaFreeAsync, (void* pointer, cudaStream_t), pointer)
FORWARD(cudaHostAlloc, (void** out, size_t size, unsigned), out, size)
AS(cudaHostAlloc, cudaMallocHost, (void** out, size_t size), out, size)
AS(cudaHostAlloc, cudaMallocManaged, (void** out, size_t size, unsigned), out, size)
FORWARD(cudaHostRegister, (void* pointer, size_t size, unsigned), pointer, size)
FORWARD(cudaFreeHost, (void* pointer), pointer)
AS(cudaFreeHost, cudaHostUnregister, (void* pointer), pointer)
cudaError_t cudaHostGetDevicePointer(void** out, void* pointer, unsigned) { return *out = pointer, cudaSuccess; }
NO_EFFECT(cudaMemPrefetchAsync, (const void*, size_t, cudaMemLocation, unsigned, cudaStream_t))
NO_EFFECT(cudaMemAdvise, (const void*, size_t, cudaMemoryAdvise, cudaMemLocation))
AS(cudaMemcpyAsync, cudaMemcpy, (void* to, const void* from, size_t size, cudaMemcpyKind kind), to, from, size, kind, -1)
FORWARD(cudaMemcpyAsync, (void* to, const void* from, size_t size, cudaMemcpyKind kind, cudaStream_t s), to, from, size, kind, s)
AS(cudaMemsetAsync, cudaMemset, (void* to, int value, size_t size), to, value, size, 0)
FORWARD(cudaMemsetAsync, (void* to, int value, size_t size, cudaStream_t s), to, value, size, s)
AS(copy_to_symbol, cudaMemcpyToSymbol, (const void* symbol, const void* from, size_t size, size_t at, cudaMemcpyKind kind), symbol, from, size, at, kind, -1)
AS(copy_to_symbol, cudaMemcpyToSymbolAsync, (const void* symbol, const void* from, size_t size, size_t at, cudaMemcpyKind kind, cudaStream_t s), symbol, from, size, at, kind, s)
AS(copy_from_symbol, cudaMemcpyFromSymbol, (void* to, const void* symbol, size_t size, size_t at, cudaMemcpyKind kind), to, symbol, size, at, kind)
FORWARD(cudaGetSymbolAddress, (void** out, const void* symbol), out, symbol)

FORWARD(cudaDeviceSynchronize, ())
AS(cudaStreamCreateWithFlags, cudaStreamCreate, (cudaStream_t* out), out, 0)
FORWARD(cudaStreamCreateWithFlags, (cudaStream_t* out, unsigned flags), out, flags)
AS(cudaStreamCreateWithFlags, cudaStreamCreateWithPriority, (cudaStream_t* out, unsigned flags, int), out, flags)
FORWARD(cudaStreamSynchronize, (cudaStream_t stream), stream)
AS(cudaStreamSynchronize, cudaStreamQuery, (cudaStream_t stream), stream)
FORWARD(cudaStreamWaitEvent, (cudaStream_t stream, cudaEvent_t event, unsigned), stream, event)
NO_EFFECT(cudaStreamDestroy, (cudaStream_t))
AS(cudaEventCreateWithFlags, cudaEventCreate, (cudaEvent_t* out), out, 0)
FORWARD(cudaEventCreateWithFlags, (cudaEvent_t* out, unsigned flags), out, flags)
FORWARD(cudaEventRecord, (cudaEvent_t event, cudaStream_t stream), event, stream)
FORWARD(cudaEventSynchronize, (cudaEvent_t event), event)
AS(cudaEventSynchronize, cudaEventQuery, (cudaEvent_t event), event)
NO_EFFECT(cudaEventDestroy, (cudaEvent_t))
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
    *milliseconds = kv::call<double>("ask", "elapsed_milliseconds");
    return checked("time_between", start, end);
}

cudaError_t cudaFuncSetAttribute(const void* stub, cudaFuncAttribute attribute, int value) {
    if (attribute == cudaFuncAttributeNonPortableClusterSizeAllowed) return checked("allow_large_clusters", stub, value);
    if (attribute >= cudaFuncAttributeRequiredClusterWidth && attribute <= cudaFuncAttributeRequiredClusterDepth && value > 1)
        return checked("refuse", "a cluster size that is set by cudaFuncSetAttribute");
    return attribute == cudaFuncAttributeMaxDynamicSharedMemorySize ? checked("allow_shared", stub, value) : cudaSuccess;
}
NO_EFFECT(cudaFuncSetCacheConfig, (const void*, cudaFuncCache))
NO_EFFECT(cudaDeviceSetCacheConfig, (cudaFuncCache))
cudaError_t cudaSetDevice(int device) { return device ? last_error = cudaErrorInvalidDevice : cudaSuccess; }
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
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* out, int device) {
    return device ? last_error = cudaErrorInvalidDevice : (*out = properties(), cudaSuccess);
}

cudaError_t cudaDeviceGetAttribute(int* out, cudaDeviceAttr attribute, int device) {
    if (device) return last_error = cudaErrorInvalidDevice;
    const cudaDeviceProp p = properties();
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
        case cudaDevAttrMaxBlocksPerMultiprocessor: *out = p.maxBlocksPerMultiProcessor; break;
        case cudaDevAttrMaxRegistersPerBlock: case cudaDevAttrMaxRegistersPerMultiprocessor: *out = p.regsPerBlock; break;
        case cudaDevAttrMaxBlockDimZ: *out = p.maxThreadsDim[2]; break;
        case cudaDevAttrTotalConstantMemory: *out = p.totalConstMem; break;
        case cudaDevAttrReservedSharedMemoryPerBlock: *out = p.reservedSharedMemPerBlock; break;
        case cudaDevAttrMaxPersistingL2CacheSize: *out = p.persistingL2CacheMaxSize; break;
        case cudaDevAttrMaxAccessPolicyWindowSize: *out = p.accessPolicyMaxWindowSize; break;
        case cudaDevAttrMemoryPoolsSupported: *out = p.memoryPoolsSupported; break;
        case cudaDevAttrClusterLaunch: *out = p.clusterLaunch; break;
        case cudaDevAttrGlobalMemoryBusWidth: *out = p.memoryBusWidth; break;
        case cudaDevAttrClockRate: *out = gpu("kilohertz"); break;
        case cudaDevAttrMemoryClockRate: *out = gpu("memory_kilohertz"); break;
        case cudaDevAttrWarpSize: *out = p.warpSize; break;
        case cudaDevAttrL2CacheSize: *out = p.l2CacheSize; break;
        case cudaDevAttrComputeCapabilityMajor: *out = p.major; break;
        case cudaDevAttrComputeCapabilityMinor: *out = p.minor; break;
        default: return checked("unknown_attribute", attribute);
    }
    return cudaSuccess;
}

AS(occupancy, cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, (int* out, const void* f, int threads, size_t shared, unsigned), out, f, threads, shared)
AS(occupancy, cudaOccupancyMaxActiveBlocksPerMultiprocessor, (int* out, const void* f, int threads, size_t shared), out, f, threads, shared)
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* out, const void* stub) {
    int found[4] = {};
    const cudaError_t error = checked("attributes", &found[0], stub);
    *out = {};
    out->numRegs = found[0], out->sharedSizeBytes = found[1], out->maxThreadsPerBlock = found[2], out->maxDynamicSharedSizeBytes = found[3];
    out->ptxVersion = out->binaryVersion = gpu("arch");
    return error;
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* stub, void** arguments) {
    const cudaLaunchAttribute* together = attribute_of(config, cudaLaunchAttributeCooperative);
    return checked("cudaLaunchKernel", stub, config->gridDim, config->blockDim, arguments, config->dynamicSmemBytes, config->stream,
                   cluster_of(config), together && together->val.cooperative);
}
cudaError_t cudaOccupancyMaxActiveClusters(int* out, const void* stub, const cudaLaunchConfig_t* config) {
    const dim3 block = config->blockDim, cluster = cluster_of(config);
    const cudaError_t error = checked("occupancy", out, stub, block.x * block.y * block.z, config->dynamicSmemBytes);
    return *out = *out * gpu("multiprocessors") / std::max(1u, cluster.x * cluster.y * cluster.z), error;
}
AS(largest_cluster, cudaOccupancyMaxPotentialClusterSize, (int* out, const void* stub, const cudaLaunchConfig_t*), out, stub)

cudaError_t cudaGetFuncBySymbol(cudaFunction_t* out, const void* stub) { return *out = cudaFunction_t(stub), cudaSuccess; }
CUresult cuLaunchKernel(CUfunction f, unsigned x, unsigned y, unsigned z, unsigned bx, unsigned by, unsigned bz, unsigned shared, CUstream stream,
                        void** arguments, void** packed) {
    if (packed) forward("refuse", "cuLaunchKernel with its arguments in one buffer");
    return forward("cudaLaunchKernel", f, dim3(x, y, z), dim3(bx, by, bz), arguments, shared, stream) ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

FORWARD(cudaStreamBeginCapture, (cudaStream_t stream, cudaStreamCaptureMode mode), stream, mode)
FORWARD(cudaStreamEndCapture, (cudaStream_t stream, cudaGraph_t* out), stream, out)
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* out) { return *out = cudaStreamCaptureStatus(forward("is_capturing", stream)), cudaSuccess; }
FORWARD(cudaGraphCreate, (cudaGraph_t* out, unsigned), out)
cudaError_t cudaGraphAddKernelNode(cudaGraphNode_t* out, cudaGraph_t graph, const cudaGraphNode_t* after, size_t count, const cudaKernelNodeParams* p) {
    const int64_t latest = count ? int64_t(*std::max_element(after, after + count)) : 0;
    return checked("cudaGraphAddKernelNode", out, graph, latest, p->func, p->gridDim, p->blockDim, p->kernelParams, p->sharedMemBytes);
}
FORWARD(cudaGraphExecKernelNodeSetParams, (cudaGraphExec_t graph, cudaGraphNode_t node, const cudaKernelNodeParams* p),
        graph, node, p->func, p->gridDim, p->blockDim, p->kernelParams, p->sharedMemBytes)
FORWARD(cudaGraphInstantiate, (cudaGraphExec_t* out, cudaGraph_t graph, unsigned long long), out, graph)
AS(cudaGraphInstantiate, cudaGraphInstantiateWithFlags, (cudaGraphExec_t* out, cudaGraph_t graph, unsigned long long), out, graph)
NO_EFFECT(cudaGraphUpload, (cudaGraphExec_t, cudaStream_t))
FORWARD(cudaGraphLaunch, (cudaGraphExec_t graph, cudaStream_t stream), graph, stream)
NO_EFFECT(cudaGraphDestroy, (cudaGraph_t))
NO_EFFECT(cudaGraphExecDestroy, (cudaGraphExec_t))

CUresult cuTensorMapEncodeTiled(CUtensorMap* out, CUtensorMapDataType type, cuuint32_t rank, void* address, const cuuint64_t* sides,
                                const cuuint64_t* strides, const cuuint32_t* box, const cuuint32_t* steps, CUtensorMapInterleave interleave,
                                CUtensorMapSwizzle swizzle, CUtensorMapL2promotion, CUtensorMapFloatOOBfill fill) {
    static constexpr unsigned shared_bits[] = {8, 16, 32, 32, 64, 64, 16, 32, 64, 16, 32, 32, 32, 4, 8, 8};  // with any padding
    if (rank < 1 || rank > 5 || uintptr_t(address) % 16 || type >= std::size(shared_bits)) return CUDA_ERROR_INVALID_VALUE;
    if (interleave) return CUresult(forward("refuse", "a tensor map that interleaves"));
    const unsigned row = box[0] * shared_bits[type] / 8;
    bool valid = row % 16 == 0 && (!swizzle || row <= 16u << std::min<unsigned>(swizzle, CU_TENSOR_MAP_SWIZZLE_128B));
    for (unsigned i = 0; i < rank; ++i) valid &= sides[i] && box[i] - 1 < 256 && steps[i] - 1 < 8 && (!i || strides[i - 1] % 16 == 0);
    using Numbers = std::vector<int64_t>;
    return !valid ? CUDA_ERROR_INVALID_VALUE
                  : CUresult(kv::call<int>("cudart", "tensor_map", plain(out), plain(address), plain(type), Numbers(sides, sides + rank), Numbers(strides, strides + rank - 1),
                                           Numbers(box, box + rank), plain(swizzle), plain(fill), Numbers(steps, steps + rank)));
}
CUresult cuInit(unsigned) { return CUDA_SUCCESS; }
CUresult cuGetErrorString(CUresult error, const char** out) { return *out = cudaGetErrorString(cudaError_t(error)), CUDA_SUCCESS; }
cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** out, unsigned, unsigned long long, cudaDriverEntryPointQueryResult* found) {
    if (strcmp(name, "cuTensorMapEncodeTiled")) return checked("refuse", name);
    if (found) *found = cudaDriverEntryPointSuccess;
    return *out = reinterpret_cast<void*>(cuTensorMapEncodeTiled), cudaSuccess;
}
cudaError_t cudaGetDriverEntryPoint(const char* name, void** out, unsigned long long flags, cudaDriverEntryPointQueryResult* found) {
    return cudaGetDriverEntryPointByVersion(name, out, 0, flags, found);
}

}  // extern "C"

// What frontends/cuda/stubs.py makes of every other call.
extern "C" int kv_unsupported(const char* what) { return checked("refuse", what); }
