// <ATen/cuda/CUDAContext.h> and <ATen/cuda/Exceptions.h>
#pragma once
#include <cublas_v2.h>
#include <kv/cuda_stream.h>

#define AT_CUDA_CHECK C10_CUDA_CHECK
#define TORCH_CUDABLAS_CHECK(expression) do { TORCH_CHECK((expression) == CUBLAS_STATUS_SUCCESS, "cuBLAS error"); } while (0)

namespace at::cuda {

inline cudaDeviceProp* getDeviceProperties(DeviceIndex) {
    static cudaDeviceProp properties;
    cudaGetDeviceProperties(&properties, 0);
    return &properties;
}
inline cudaDeviceProp* getCurrentDeviceProperties() { return getDeviceProperties(0); }
inline int warp_size() { return 32; }
inline cublasHandle_t getCurrentCUDABlasHandle() {
    static cublasHandle_t handle = nullptr;
    if (!handle) cublasCreate(&handle);
    cublasSetStream(handle, getCurrentCUDAStream());
    return handle;
}

}  // namespace at::cuda
