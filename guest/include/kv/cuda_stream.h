// <c10/cuda/CUDAStream.h>
#pragma once
#include <kv/cuda_exception.h>

namespace c10::cuda {

struct CUDAStream {
    cudaStream_t handle;
    cudaStream_t stream() const { return handle; }
    operator cudaStream_t() const { return handle; }
    int64_t id() const { return int64_t(handle); }
    DeviceIndex device_index() const { return 0; }
    Device device() const { return {kCUDA, 0}; }
    void synchronize() const { cudaStreamSynchronize(handle); }
};

inline CUDAStream getDefaultCUDAStream(DeviceIndex = -1) { return {nullptr}; }
inline CUDAStream getCurrentCUDAStream(DeviceIndex = -1) { return {cudaStream_t(kv::call<int64_t>("current_stream"))}; }
inline void setCurrentCUDAStream(CUDAStream stream) { kv::call("set_stream", stream.id()); }
inline CUDAStream getStreamFromPool(bool = false, DeviceIndex = -1) {
    CUDAStream created;
    cudaStreamCreateWithFlags(&created.handle, cudaStreamNonBlocking);
    return created;
}
inline DeviceIndex current_device() { return 0; }
inline DeviceIndex device_count() { return 1; }
inline void set_device(DeviceIndex) {}
inline void device_synchronize() { cudaDeviceSynchronize(); }

}  // namespace c10::cuda

namespace at::cuda { using namespace c10::cuda; }
