// Is linked into an extension that was built with the real torch headers. It defines what a CUDA build of torch would.
#include <ATen/cuda/CUDAContextLight.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/csrc/utils/pybind.h>

extern "C" int64_t kv_current_stream();
extern "C" void kv_set_stream(int64_t);

namespace kv {

static pybind11::object ask(const at::TensorBase& tensor, const char* name) {
    return pybind11::module_::import("validator.guest.real_extensions").attr(name)(at::Tensor(tensor));
}

bool is_on_device(const at::TensorBase& tensor) {
    if (!tensor.defined()) return false;
    pybind11::gil_scoped_acquire lock;
    return ask(tensor, "is_on_device").cast<bool>();
}

void* address_of(const at::TensorBase& tensor) {
    pybind11::gil_scoped_acquire lock;
    return reinterpret_cast<void*>(ask(tensor, "address_of").cast<uintptr_t>());
}

}  // namespace kv

namespace c10::cuda {

static CUDAStream stream_with(int64_t handle) {
    return CUDAStream(CUDAStream::UNCHECKED, Stream(Stream::UNSAFE, Device(DeviceType::CUDA, 0), handle));
}

cudaStream_t CUDAStream::stream() const { return cudaStream_t(id()); }
CUDAStream getDefaultCUDAStream(DeviceIndex) { return stream_with(0); }
CUDAStream getCurrentCUDAStream(DeviceIndex) { return stream_with(kv_current_stream()); }
CUDAStream getStreamFromExternal(cudaStream_t stream, DeviceIndex) { return stream_with(int64_t(stream)); }
void setCurrentCUDAStream(CUDAStream stream) { kv_set_stream(stream.id()); }
CUDAStream getStreamFromPool(const int, DeviceIndex) {
    cudaStream_t created;
    cudaStreamCreateWithFlags(&created, cudaStreamNonBlocking);
    return stream_with(int64_t(created));
}
CUDAStream getStreamFromPool(const bool, DeviceIndex device) { return getStreamFromPool(0, device); }

DeviceIndex device_count() noexcept { return 1; }
DeviceIndex device_count_ensure_non_zero() { return 1; }
DeviceIndex current_device() { return 0; }
DeviceIndex ExchangeDevice(DeviceIndex) { return 0; }
DeviceIndex MaybeExchangeDevice(DeviceIndex) { return 0; }
cudaError_t GetDevice(DeviceIndex* device) { return *device = 0, cudaSuccess; }
cudaError_t SetDevice(DeviceIndex, const bool) { return cudaSuccess; }
cudaError_t MaybeSetDevice(DeviceIndex) { return cudaSuccess; }
void set_device(DeviceIndex, const bool) {}
void device_synchronize() { cudaDeviceSynchronize(); }

void c10_cuda_check_implementation(const int32_t error, const char*, const char*, const uint32_t, const bool) {
    if (error != cudaSuccess) cudaGetLastError();
    TORCH_CHECK(error == cudaSuccess, "CUDA error: ", cudaGetErrorString(cudaError_t(error)));
}

}  // namespace c10::cuda

namespace at::cuda {

cudaDeviceProp* getDeviceProperties(c10::DeviceIndex) {
    static cudaDeviceProp properties;
    cudaGetDeviceProperties(&properties, 0);
    return &properties;
}
cudaDeviceProp* getCurrentDeviceProperties() { return getDeviceProperties(0); }
int warp_size() { return 32; }
cublasHandle_t getCurrentCUDABlasHandle(bool) {
    static cublasHandle_t handle = nullptr;
    if (!handle) cublasCreate(&handle);
    cublasSetStream(handle, c10::cuda::getCurrentCUDAStream());
    return handle;
}

}  // namespace at::cuda

// Tells the guest how this library was built.
extern "C" void kv_real_headers() {}
