// Metal's mathematical and integer functions, for scalars and for each component of a vector.
#pragma once
#include "vectors.h"

#undef M_E
#undef M_PI

namespace msl {
namespace metal {

constexpr float M_PI_F = 3.14159265358979f, M_PI_2_F = M_PI_F / 2, M_PI_4_F = M_PI_F / 4, M_1_PI_F = 1 / M_PI_F,
                M_2_PI_F = 2 / M_PI_F, M_2_SQRTPI_F = 1.12837916709551f, M_E_F = 2.71828182845905f,
                M_LN2_F = 0.693147180559945f, M_LN10_F = 2.30258509299405f, M_LOG2E_F = 1.44269504088896f,
                M_LOG10E_F = 0.434294481903252f, M_SQRT2_F = 1.4142135623731f, M_SQRT1_2_F = M_SQRT2_F / 2;

template <class V> using kv_vector = std::common_type_t<vec<typename V::element, V::lanes>>;  // which is never deduced
#define KV_CALL1(c, f) f(a.c)
#define KV_CALL2(c, f) f(a.c, b.c)
#define KV_CALL3(c, f) f(a.c, b.c, d.c)
#define KV_LIFT(R, f, F, ...) template <class V> KV_FN vec<R, V::lanes> f(V a, ##__VA_ARGS__) { KV_EACH(R, V::lanes, F, f) }
#define KV_LIFT1(f) KV_LIFT(typename V::element, f, KV_CALL1)
#define KV_FROM_SCALAR(f, formals, actuals) \
    template <class S, class V, kv_scalars<S> = 0> KV_FN kv_vector<V> f formals { return f actuals; }
#define KV_LIFT2(f) KV_LIFT(typename V::element, f, KV_CALL2, kv_vector<V> b) KV_FROM_SCALAR(f, (S a, V b), (kv_vector<V>(a), b))
#define KV_LIFT3(f)                                                           \
    KV_LIFT(typename V::element, f, KV_CALL3, kv_vector<V> b, kv_vector<V> d) \
    KV_FROM_SCALAR(f, (S a, V b, kv_vector<V> d), (kv_vector<V>(a), b, d))

#define KV_REAL1(f, value) KV_FN float f(float a) { return value; } KV_LIFT1(f)
#define KV_REAL2(f, value) KV_FN float f(float a, float b) { return value; } KV_LIFT2(f)
#define KV_REAL3(f, value) KV_FN float f(float a, float b, float c) { return value; } KV_LIFT3(f)
#define KV_NAMED1(name) KV_REAL1(name, ::name##f(a))
#define KV_NAMED2(name) KV_REAL2(name, ::name##f(a, b))
KV_NAMED1(acos) KV_NAMED1(acosh) KV_NAMED1(asin) KV_NAMED1(asinh) KV_NAMED1(atan) KV_NAMED1(atanh) KV_NAMED1(ceil)
KV_NAMED1(cos) KV_NAMED1(cosh) KV_NAMED1(cospi) KV_NAMED1(exp) KV_NAMED1(exp2) KV_NAMED1(exp10) KV_NAMED1(fabs)
KV_NAMED1(floor) KV_NAMED1(log) KV_NAMED1(log2) KV_NAMED1(log10) KV_NAMED1(rint) KV_NAMED1(round) KV_NAMED1(rsqrt)
KV_NAMED1(sin) KV_NAMED1(sinh) KV_NAMED1(sinpi) KV_NAMED1(sqrt) KV_NAMED1(tan) KV_NAMED1(tanh) KV_NAMED1(trunc)
KV_NAMED2(atan2) KV_NAMED2(copysign) KV_NAMED2(fdim) KV_NAMED2(fmax) KV_NAMED2(fmin) KV_NAMED2(fmod)
KV_REAL1(fract, ::fminf(a - ::floorf(a), 0x1.fffffep-1f))
KV_REAL1(saturate, ::__saturatef(a))
KV_REAL1(sign, float((a > 0) - (a < 0)))
KV_REAL2(divide, a / b)
KV_REAL2(powr, ::powf(a, b))
KV_REAL2(pow, a < 0 && b == ::rintf(b) ? ::powf(-a, b) * (int(b) & 1 ? -1 : 1) : b ? ::powf(a, b) : 1)
KV_REAL2(step, float(b >= a))
KV_REAL3(fma, ::fmaf(a, b, c))
KV_REAL3(mix, a + (b - a) * c)
KV_FN float ldexp(float a, int n) { return ::ldexpf(a, n); }
template <class T> KV_FN T sincos(std::common_type_t<T> a, T& cosine) { return cosine = cos(a), sin(a); }

#define KV_CLASS(f) KV_FN bool f(float a) { return ::f(a); } KV_LIFT(bool, f, KV_CALL1)
KV_CLASS(isfinite) KV_CLASS(isinf) KV_CLASS(isnan) KV_CLASS(signbit)

template <class A, class B> using kv_common = conditional_t<is_same_v<A, B>, A, decltype(A() + B())>;
#define KV_EXTREME(name, op, real)                                                             \
    template <class A, class B, kv_scalars<A, B> = 0> KV_CONSTANT_FN auto name(A a, B b) {     \
        using T = kv_common<A, B>;                                                             \
        if constexpr (std::is_integral_v<T>) return T(a) op T(b) ? T(a) : T(b);                \
        else return T(real(a, b));                                                             \
    }                                                                                          \
    KV_LIFT2(name)                                                                             \
    template <class T> KV_FN T name##3(T a, T b, T c) { return name(name(a, b), c); }
KV_EXTREME(min, <, ::fminf) KV_EXTREME(max, >, ::fmaxf)
template <class T, class L, class H> KV_FN auto clamp(T a, L low, H high) { return min(max(a, low), high); }

template <class T, kv_scalars<T> = 0> KV_FN T abs(T a) {
    if constexpr (std::is_integral_v<T>) return a < 0 ? T(-a) : a;
    else return ::fabsf(a);
}
KV_LIFT1(abs)

template <class A, class B, kv_scalars<A, B> = 0> KV_CONSTANT_FN kv_common<A, B> select(A a, B b, bool d) {
    return d ? kv_common<A, B>(b) : kv_common<A, B>(a);
}
KV_LIFT(typename V::element, select, KV_CALL3, kv_vector<V> b, vec<bool, V::lanes> d)

template <class T> using kv_integer = enable_if_t<std::is_integral_v<T>, T>;
template <class T> KV_FN ulong kv_bits(T a) { return std::make_unsigned_t<T>(a); }
template <class T> KV_FN kv_integer<T> popcount(T a) { return sizeof a > 4 ? __popcll(a) : __popc(kv_bits(a)); }
template <class T> KV_FN kv_integer<T> clz(T a) { return sizeof a > 4 ? __clzll(a) : __clz(kv_bits(a)) - (32 - 8 * sizeof a); }
template <class T> KV_FN kv_integer<T> reverse_bits(T a) {
    if constexpr (sizeof a > 4) return __brevll(a);
    else return __brev(a) >> (32 - 8 * sizeof a);
}
template <class T> KV_FN kv_integer<T> ctz(T a) { return clz(reverse_bits(a)); }
KV_FN int __builtin_ctz(uint a) { return ctz(a); }
KV_FN int __builtin_clz(uint a) { return clz(a); }
template <class T> KV_FN kv_integer<T> rotate(T a, std::common_type_t<T> b) {
    constexpr uint last = 8 * sizeof a - 1;
    const std::make_unsigned_t<T> bits = a;
    return bits << (b & last) | bits >> (-b & last);
}
template <class T> KV_FN kv_integer<T> mulhi(T a, std::common_type_t<T> b) {
    if constexpr (sizeof a > 4) return std::is_signed_v<T> ? __mul64hi(a, b) : __umul64hi(a, b);
    else if constexpr (sizeof a == 4) return std::is_signed_v<T> ? __mulhi(a, b) : __umulhi(a, b);
    else return long(a) * b >> 8 * sizeof a;
}
template <class T> KV_FN kv_integer<T> madhi(T a, std::common_type_t<T> b, std::common_type_t<T> c) { return mulhi(a, b) + c; }
template <class T> KV_FN kv_integer<T> mul24(T a, std::common_type_t<T> b) { return a * b; }
template <class T> KV_FN kv_integer<T> mad24(T a, std::common_type_t<T> b, std::common_type_t<T> c) { return a * b + c; }
template <class T> KV_FN kv_integer<T> absdiff(T a, std::common_type_t<T> b) { return max(a, b) - min(a, b); }
template <class T> KV_FN T extract_bits(T a, uint offset, uint count) {
    return count ? T(a << (8 * sizeof a - offset - count)) >> (8 * sizeof a - count) : 0;
}
template <class T> KV_FN T insert_bits(T a, std::common_type_t<T> b, uint offset, uint count) {
    const T mask = count ? ~0ul >> (64 - count) << offset : 0;
    return (a & ~mask) | (b << offset & mask);
}
KV_LIFT1(popcount) KV_LIFT1(clz) KV_LIFT1(ctz) KV_LIFT1(reverse_bits) KV_LIFT2(rotate) KV_LIFT2(mulhi) KV_LIFT2(absdiff)

#define KV_FOLD(op)                                           \
    if constexpr (V::lanes == 2) return a.x op a.y;           \
    else if constexpr (V::lanes == 3) return a.x op a.y op a.z; \
    else return a.x op a.y op a.z op a.w;
template <class V> KV_FN typename V::element any(V a) { KV_FOLD(||) }
template <class V> KV_FN typename V::element all(V a) { KV_FOLD(&&) }
KV_FN bool any(bool a) { return a; }
KV_FN bool all(bool a) { return a; }
template <class V> KV_FN typename V::element dot(V left, kv_vector<V> right) { const auto a = left * right; KV_FOLD(+) }
template <class V> KV_FN typename V::element length_squared(V a) { return dot(a, a); }
template <class V> KV_FN typename V::element length(V a) { return sqrt(dot(a, a)); }
template <class V> KV_FN typename V::element distance_squared(V a, V b) { return length_squared(a - b); }
template <class V> KV_FN typename V::element distance(V a, V b) { return length(a - b); }
template <class V> KV_FN kv_vector<V> normalize(V a) { return a * rsqrt(dot(a, a)); }
KV_FN float3 cross(float3 a, float3 b) { return {a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x}; }

namespace fast = ::msl::metal;
namespace precise = ::msl::metal;

}  // namespace metal
}  // namespace msl
