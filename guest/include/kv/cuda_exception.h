// <c10/cuda/CUDAException.h>. As with the real headers, <torch/extension.h> does not bring it in.
#pragma once
#include <cuda.h>
#include <cuda_runtime.h>
#include <kv/aten.h>

#define C10_CUDA_CHECK(expression) \
    do { \
        const cudaError_t kv_error = expression; \
        if (kv_error != cudaSuccess) { cudaGetLastError(); ::kv::fail(::c10::str("CUDA error: ", cudaGetErrorString(kv_error))); } \
    } while (0)
#define C10_CUDA_KERNEL_LAUNCH_CHECK() C10_CUDA_CHECK(cudaGetLastError())
