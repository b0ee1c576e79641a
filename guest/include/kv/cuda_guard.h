// <c10/cuda/CUDAGuard.h>
#pragma once
#include <kv/cuda_stream.h>

namespace c10::cuda {

struct CUDAGuard {
    explicit CUDAGuard(DeviceIndex) {}
    explicit CUDAGuard(Device device) { TORCH_CHECK(device.is_cuda(), "CUDAGuard needs a CUDA device"); }
};

struct OptionalCUDAGuard {
    explicit OptionalCUDAGuard() {}
    explicit OptionalCUDAGuard(std::optional<DeviceIndex>) {}
    explicit OptionalCUDAGuard(std::optional<Device> device) { if (device) CUDAGuard check(*device); }
};

struct CUDAStreamGuard {
    CUDAStream previous = getCurrentCUDAStream();
    explicit CUDAStreamGuard(CUDAStream stream) { setCurrentCUDAStream(stream); }
    ~CUDAStreamGuard() { setCurrentCUDAStream(previous); }
};

}  // namespace c10::cuda
