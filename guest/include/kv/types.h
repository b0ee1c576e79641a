// <torch/types.h>: the torch namespace.
#pragma once
#include <kv/aten.h>

namespace torch {

using namespace at;
using Dtype = at::ScalarType;
constexpr Dtype kUInt8 = kByte, kInt8 = kChar, kInt16 = kShort, kInt32 = kInt, kInt64 = kLong;
constexpr Dtype kFloat16 = kHalf, kFloat32 = kFloat, kFloat64 = kDouble;
constexpr Dtype kU8 = kByte, kI8 = kChar, kI16 = kShort, kI32 = kInt, kI64 = kLong, kF16 = kHalf, kF32 = kFloat, kF64 = kDouble;

// A number, or nested braces or a vector of numbers.
struct TensorData {
    kv::Ref ref;
    template <class T, class = std::enable_if_t<std::is_arithmetic_v<T>>> TensorData(T number) : ref(kv::to_python(number)) {}
    template <class T> TensorData(const std::vector<T>& numbers) : ref(kv::to_python(numbers)) {}
    template <class T> TensorData(ArrayRef<T> numbers) : ref(kv::to_python(numbers)) {}
    TensorData() : ref(kv::list()) {}
    TensorData(std::initializer_list<TensorData> items) : TensorData() { for (const TensorData& item : items) kv::append(ref, item.ref); }
};

inline Tensor tensor(TensorData data, const TensorOptions& options = {}) {
    return kv::call<Tensor>("tensor", data.ref, options.dtype_opt(), options.device());
}

}  // namespace torch
