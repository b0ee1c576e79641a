// Forced into the build for proofs. nvcc inlines maths functions as bit tricks and polynomials, which equal
// nothing over the reals; here each stays a call, under a name that ptxsim/symbolic/named.py knows.
#pragma once
#ifdef __CUDA_ARCH__
#include <math.h>

#include <cmath>
#include <type_traits>

// Hides an operand, so that no constant is folded into the function's body.
__host__ __device__ __forceinline__ float kv_hidden(float x) { asm("mov.f32 %0, %0;" : "+f"(x)); return x; }
__host__ __device__ __forceinline__ double kv_hidden(double x) { asm("mov.f64 %0, %0;" : "+d"(x)); return x; }
template <typename... Types>
using kv_real = std::conditional_t<((std::is_same_v<Types, float> || std::is_class_v<Types>) && ...), float, double>;

#define KV_UNARY(name) \
    extern "C" inline __host__ __device__ __noinline__ float kv_named_##name##_f32(float x) { return name##f(x); } \
    extern "C" inline __host__ __device__ __noinline__ double kv_named_##name##_f64(double x) { return name(x); } \
    __host__ __device__ __forceinline__ float kv_##name##f(float x) { return kv_named_##name##_f32(kv_hidden(x)); } \
    __host__ __device__ __forceinline__ float kv_##name(float x) { return kv_##name##f(x); } \
    __host__ __device__ __forceinline__ double kv_##name(double x) { return kv_named_##name##_f64(kv_hidden(x)); } \
    template <typename T, typename = std::enable_if_t<std::is_integral_v<T>>> \
    __host__ __device__ __forceinline__ double kv_##name(T x) { return kv_##name(double(x)); } \
    namespace std { using ::kv_##name; using ::kv_##name##f; }
#define KV_BINARY(name) \
    extern "C" inline __host__ __device__ __noinline__ float kv_named_##name##_f32(float x, float y) { return name##f(x, y); } \
    extern "C" inline __host__ __device__ __noinline__ double kv_named_##name##_f64(double x, double y) { return name(x, y); } \
    __host__ __device__ __forceinline__ float kv_##name##f(float x, float y) { return kv_named_##name##_f32(kv_hidden(x), kv_hidden(y)); } \
    template <typename A, typename B, typename = std::enable_if_t<std::is_convertible_v<A, double> && std::is_convertible_v<B, double>>> \
    __host__ __device__ __forceinline__ kv_real<A, B> kv_##name(A x, B y) { \
        if constexpr (std::is_same_v<kv_real<A, B>, float>) return kv_##name##f(x, y); \
        else return kv_named_##name##_f64(kv_hidden(double(x)), kv_hidden(double(y))); \
    } \
    namespace std { using ::kv_##name; using ::kv_##name##f; }

KV_UNARY(exp)
KV_UNARY(exp2)
KV_UNARY(expm1)
KV_UNARY(log)
KV_UNARY(log2)
KV_UNARY(log10)
KV_UNARY(log1p)
KV_UNARY(tanh)
KV_UNARY(sinh)
KV_UNARY(cosh)
KV_UNARY(erf)
KV_UNARY(erfc)
KV_UNARY(normcdf)
KV_UNARY(sin)
KV_UNARY(cos)
KV_UNARY(tan)
KV_UNARY(atan)
KV_BINARY(pow)
KV_BINARY(atan2)
KV_BINARY(fmod)

#define exp(...) kv_exp(__VA_ARGS__)
#define expf(...) kv_expf(__VA_ARGS__)
#define exp2(...) kv_exp2(__VA_ARGS__)
#define exp2f(...) kv_exp2f(__VA_ARGS__)
#define expm1(...) kv_expm1(__VA_ARGS__)
#define expm1f(...) kv_expm1f(__VA_ARGS__)
#define log(...) kv_log(__VA_ARGS__)
#define logf(...) kv_logf(__VA_ARGS__)
#define log2(...) kv_log2(__VA_ARGS__)
#define log2f(...) kv_log2f(__VA_ARGS__)
#define log10(...) kv_log10(__VA_ARGS__)
#define log10f(...) kv_log10f(__VA_ARGS__)
#define log1p(...) kv_log1p(__VA_ARGS__)
#define log1pf(...) kv_log1pf(__VA_ARGS__)
#define tanh(...) kv_tanh(__VA_ARGS__)
#define tanhf(...) kv_tanhf(__VA_ARGS__)
#define sinh(...) kv_sinh(__VA_ARGS__)
#define sinhf(...) kv_sinhf(__VA_ARGS__)
#define cosh(...) kv_cosh(__VA_ARGS__)
#define coshf(...) kv_coshf(__VA_ARGS__)
#define erf(...) kv_erf(__VA_ARGS__)
#define erff(...) kv_erff(__VA_ARGS__)
#define erfc(...) kv_erfc(__VA_ARGS__)
#define erfcf(...) kv_erfcf(__VA_ARGS__)
#define normcdf(...) kv_normcdf(__VA_ARGS__)
#define normcdff(...) kv_normcdff(__VA_ARGS__)
#define sin(...) kv_sin(__VA_ARGS__)
#define sinf(...) kv_sinf(__VA_ARGS__)
#define cos(...) kv_cos(__VA_ARGS__)
#define cosf(...) kv_cosf(__VA_ARGS__)
#define tan(...) kv_tan(__VA_ARGS__)
#define tanf(...) kv_tanf(__VA_ARGS__)
#define atan(...) kv_atan(__VA_ARGS__)
#define atanf(...) kv_atanf(__VA_ARGS__)
#define pow(...) kv_pow(__VA_ARGS__)
#define powf(...) kv_powf(__VA_ARGS__)
#define atan2(...) kv_atan2(__VA_ARGS__)
#define atan2f(...) kv_atan2f(__VA_ARGS__)
#define fmod(...) kv_fmod(__VA_ARGS__)
#define fmodf(...) kv_fmodf(__VA_ARGS__)
#endif
