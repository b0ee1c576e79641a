// <ATen/cuda/EmptyTensor.h>: allocation without the dispatcher.
#pragma once
#include <kv/aten.h>

namespace at {
using TensorBase = Tensor;
}

namespace at::detail {

inline Tensor empty_cuda(IntArrayRef size, ScalarType type, std::optional<Device>, std::optional<MemoryFormat> format) {
    return kv::aten<Tensor>("empty.memory_format", size, type, std::nullopt, Device(kCUDA, 0), std::nullopt, format);
}
inline Tensor empty_cuda(IntArrayRef size, const TensorOptions& options) {
    return empty_cuda(size, options.dtype().toScalarType(), std::nullopt, std::nullopt);
}

}  // namespace at::detail
