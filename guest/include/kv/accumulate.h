// <ATen/AccumulateType.h> and <ATen/OpMathType.h>
#pragma once
#include <kv/aten.h>

namespace at {
template <class T> using opmath_type = std::conditional_t<std::is_arithmetic_v<T>, T, float>;
template <class T, bool is_cuda>
using acc_type = std::conditional_t<std::is_integral_v<T>, int64_t, std::conditional_t<std::is_same_v<T, float> && !is_cuda, double, opmath_type<T>>>;
}  // namespace at
