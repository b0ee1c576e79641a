// Metal's scalar and vector types. Operators are written for each component: loops over them take minutes to compile.
#pragma once
#include <cfloat>
#include <climits>
#include <cstdint>
#include <type_traits>

#define KV_FN __device__ __forceinline__
#define KV_CONSTANT_FN __device__ __forceinline__ constexpr

namespace msl {
namespace metal {

using uchar = unsigned char;
using ushort = unsigned short;
using uint = unsigned int;
using ulong = unsigned long;
using std::conditional, std::conditional_t, std::enable_if, std::enable_if_t, std::is_same, std::is_same_v;

struct half {
    ushort bits;
    half() = default;
    KV_FN half(float x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); }
    KV_FN operator float() const {
        float x;
        asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
        return x;
    }
    KV_FN half operator-() const { return -float(*this); }
};

#define KV_HALF_OPERATOR(op)                                                                \
    template <class H, enable_if_t<is_same_v<H, half>, int> = 0>                            \
    KV_FN half operator op(H a, H b) { return float(a) op float(b); }                       \
    KV_FN half& operator op##=(half& a, float b) { return a = float(a) op b; }
KV_HALF_OPERATOR(+) KV_HALF_OPERATOR(-) KV_HALF_OPERATOR(*) KV_HALF_OPERATOR(/)

template <class... T>
using kv_scalars = enable_if_t<(... && (std::is_arithmetic_v<T> || std::is_enum_v<T> || is_same_v<T, half>)), int>;

// A shift takes its count modulo the width. PTX clamps it.
struct kv_shift_count { uint count; };
template <class T, kv_scalars<T> = 0> KV_CONSTANT_FN kv_shift_count kv_count(T n) { return {uint(n)}; }
template <class V, int = V::lanes> KV_CONSTANT_FN V kv_count(V n) { return n; }
#define KV_SHIFT(op)                                                                                                 \
    template <class T, kv_scalars<T> = 0>                                                                            \
    KV_CONSTANT_FN auto operator op(T x, kv_shift_count n) { return +x op(n.count & (8 * sizeof(+x) - 1)); }         \
    template <class V, int = V::lanes, class = void>                                                                 \
    KV_CONSTANT_FN auto operator op(V x, kv_shift_count n) { return x op typename V::element(n.count); }             \
    template <class T> KV_CONSTANT_FN T& operator op##=(T& x, kv_shift_count n) { return x = T(x op n); }
KV_SHIFT(<<) KV_SHIFT(>>)

template <class T, int N> struct vec;
template <class T, int N> struct kv_lanes;

template <class T>
struct kv_lanes<T, 2> {
    T x, y;
    kv_lanes() = default;
    template <class A, kv_scalars<A> = 0> KV_CONSTANT_FN kv_lanes(A a) : x(a), y(a) {}
    template <class A, class B, kv_scalars<A, B> = 0> KV_CONSTANT_FN kv_lanes(A a, B b) : x(a), y(b) {}
    template <class U> KV_CONSTANT_FN explicit kv_lanes(const kv_lanes<U, 2>& v) : x(v.x), y(v.y) {}
};

template <class T>
struct kv_lanes<T, 3> {
    T x, y, z;
    kv_lanes() = default;
    template <class A, kv_scalars<A> = 0> KV_CONSTANT_FN kv_lanes(A a) : x(a), y(a), z(a) {}
    template <class A, class B, class C, kv_scalars<A, B, C> = 0> KV_CONSTANT_FN kv_lanes(A a, B b, C c) : x(a), y(b), z(c) {}
    template <class U> KV_CONSTANT_FN explicit kv_lanes(const kv_lanes<U, 3>& v) : x(v.x), y(v.y), z(v.z) {}
    KV_CONSTANT_FN kv_lanes(const kv_lanes<T, 2>& a, T b) : x(a.x), y(a.y), z(b) {}
    KV_CONSTANT_FN kv_lanes(T a, const kv_lanes<T, 2>& b) : x(a), y(b.x), z(b.y) {}
};

template <class T>
struct kv_lanes<T, 4> {
    T x, y, z, w;
    kv_lanes() = default;
    template <class A, kv_scalars<A> = 0> KV_CONSTANT_FN kv_lanes(A a) : x(a), y(a), z(a), w(a) {}
    template <class A, class B, class C, class D, kv_scalars<A, B, C, D> = 0>
    KV_CONSTANT_FN kv_lanes(A a, B b, C c, D d) : x(a), y(b), z(c), w(d) {}
    template <class U> KV_CONSTANT_FN explicit kv_lanes(const kv_lanes<U, 4>& v) : x(v.x), y(v.y), z(v.z), w(v.w) {}
    KV_CONSTANT_FN kv_lanes(const kv_lanes<T, 3>& a, T b) : x(a.x), y(a.y), z(a.z), w(b) {}
    KV_CONSTANT_FN kv_lanes(T a, const kv_lanes<T, 3>& b) : x(a), y(b.x), z(b.y), w(b.z) {}
    KV_CONSTANT_FN kv_lanes(const kv_lanes<T, 2>& a, const kv_lanes<T, 2>& b) : x(a.x), y(a.y), z(b.x), w(b.y) {}
    KV_CONSTANT_FN kv_lanes(const kv_lanes<T, 2>& a, T b, T c) : x(a.x), y(a.y), z(b), w(c) {}
    KV_CONSTANT_FN kv_lanes(T a, const kv_lanes<T, 2>& b, T c) : x(a), y(b.x), z(b.y), w(c) {}
    KV_CONSTANT_FN kv_lanes(T a, T b, const kv_lanes<T, 2>& c) : x(a), y(b), z(c.x), w(c.y) {}
};

// Returns a vector of N components, each of them F(component, ...).
#define KV_EACH(R, N, F, ...)                                                                           \
    if constexpr (N == 2) return vec<R, 2>(F(x, __VA_ARGS__), F(y, __VA_ARGS__));                       \
    else if constexpr (N == 3) return vec<R, 3>(F(x, __VA_ARGS__), F(y, __VA_ARGS__), F(z, __VA_ARGS__)); \
    else return vec<R, 4>(F(x, __VA_ARGS__), F(y, __VA_ARGS__), F(z, __VA_ARGS__), F(w, __VA_ARGS__));
#define KV_PREFIX(c, op) op a.c
#define KV_INFIX(c, op) a.c op b.c
#define KV_SHIFTED(c, op) a.c op(b.c & (8 * sizeof(T) - 1))

// Some of a vector's components, as the target of an assignment.
template <class T, int... I>
struct kv_swizzled {
    using part = vec<T, sizeof...(I)>;
    T* lanes;
    KV_FN void operator=(const part& v) { int n = 0; ((lanes[I] = v[n++]), ...); }
#define KV_UPDATE(op) KV_FN void operator op##=(const part& v) { *this = part(lanes[I]...) op v; }
    KV_UPDATE(+) KV_UPDATE(-) KV_UPDATE(*) KV_UPDATE(/) KV_UPDATE(%) KV_UPDATE(&) KV_UPDATE(|) KV_UPDATE(^)
    KV_UPDATE(<<) KV_UPDATE(>>)
    KV_FN void operator<<=(kv_shift_count n) { *this = part(lanes[I]...) << n; }
    KV_FN void operator>>=(kv_shift_count n) { *this = part(lanes[I]...) >> n; }
};

template <class T, int N>
struct kv_indexed : kv_lanes<T, N> {
    using kv_lanes<T, N>::kv_lanes;
    using element = T;
    static constexpr int lanes = N;
    KV_FN T& operator[](int i) { return (&this->x)[i]; }
    KV_CONSTANT_FN T operator[](int i) const {
        if constexpr (N > 3) if (i == 3) return this->w;
        if constexpr (N > 2) if (i == 2) return this->z;
        return i ? this->y : this->x;
    }
    // Const, so that a write which the rewrite missed fails to build, and is not lost in a copy.
    template <int... I> KV_CONSTANT_FN const vec<T, sizeof...(I)> kv_read() const { return {(*this)[I]...}; }
    template <int... I> KV_FN kv_swizzled<T, I...> kv_write() { return {&this->x}; }
};

template <class T, int N>
struct alignas(sizeof(T) * (N == 3 ? 4 : N)) vec : kv_indexed<T, N> {
    using kv_indexed<T, N>::kv_indexed;
    vec() = default;
#define KV_ARITHMETIC(op, F)                                                                   \
    friend KV_CONSTANT_FN vec operator op(vec a, vec b) { KV_EACH(T, N, F, op) }               \
    KV_CONSTANT_FN vec& operator op##=(vec b) { return *this = *this op b; }
#define KV_TEST(op) friend KV_CONSTANT_FN vec<bool, N> operator op(vec a, vec b) { KV_EACH(bool, N, KV_INFIX, op) }
#define KV_UNARY(R, op) friend KV_CONSTANT_FN vec<R, N> operator op(vec a) { KV_EACH(R, N, KV_PREFIX, op) }
    KV_ARITHMETIC(+, KV_INFIX) KV_ARITHMETIC(-, KV_INFIX) KV_ARITHMETIC(*, KV_INFIX) KV_ARITHMETIC(/, KV_INFIX)
    KV_ARITHMETIC(%, KV_INFIX) KV_ARITHMETIC(&, KV_INFIX) KV_ARITHMETIC(|, KV_INFIX) KV_ARITHMETIC(^, KV_INFIX)
    KV_ARITHMETIC(<<, KV_SHIFTED) KV_ARITHMETIC(>>, KV_SHIFTED)
    KV_TEST(==) KV_TEST(!=) KV_TEST(<) KV_TEST(<=) KV_TEST(>) KV_TEST(>=) KV_TEST(&&) KV_TEST(||)
    KV_UNARY(T, -) KV_UNARY(T, +) KV_UNARY(T, ~) KV_UNARY(bool, !)
};

// Its argument lends it that vector's operators.
template <class V>
struct kv_packed : kv_indexed<typename V::element, V::lanes> {
    using kv_indexed<typename V::element, V::lanes>::kv_indexed;
    kv_packed() = default;
    KV_FN kv_packed(const V& v) { static_cast<kv_lanes<typename V::element, V::lanes>&>(*this) = v; }
    KV_FN operator V() const { const kv_packed& a = *this; KV_EACH(typename V::element, V::lanes, KV_PREFIX, ) }
#undef KV_UPDATE
#define KV_UPDATE(op) KV_FN kv_packed& operator op##=(const V& v) { return *this = V(*this) op v; }
    KV_UPDATE(+) KV_UPDATE(-) KV_UPDATE(*) KV_UPDATE(/)
};
template <class T, int N> using packed_vec = kv_packed<vec<T, N>>;

#define KV_VECTOR(name, T, N) using name##N = vec<T, N>; using packed_##name##N = packed_vec<T, N>;
#define KV_VECTORS(name, T) KV_VECTOR(name, T, 2) KV_VECTOR(name, T, 3) KV_VECTOR(name, T, 4)
KV_VECTORS(bool, bool) KV_VECTORS(char, signed char) KV_VECTORS(uchar, uchar) KV_VECTORS(short, short)
KV_VECTORS(ushort, ushort) KV_VECTORS(int, int) KV_VECTORS(uint, uint) KV_VECTORS(long, long)
KV_VECTORS(ulong, ulong) KV_VECTORS(half, half) KV_VECTORS(float, float)

template <class To, class From>
KV_FN To as_type(const From& from) {
    static_assert(sizeof(To) == sizeof(From), "as_type needs two types of one size");
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

template <class T, size_t N>
struct array {
    T items[N];
    KV_CONSTANT_FN T& operator[](size_t i) { return items[i]; }
    KV_CONSTANT_FN const T& operator[](size_t i) const { return items[i]; }
    KV_CONSTANT_FN size_t size() const { return N; }
};

}  // namespace metal
}  // namespace msl
