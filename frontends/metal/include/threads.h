// Barriers, atomics and SIMD-group functions. The last act on whichever lanes are active.
#pragma once
#include "maths.h"

namespace msl {
namespace metal {

// Every barrier orders all memory, whatever its flags: the kinder reading.
enum class mem_flags { mem_none = 0, mem_device = 1, mem_threadgroup = 2, mem_texture = 4 };
KV_CONSTANT_FN mem_flags operator|(mem_flags a, mem_flags b) { return mem_flags(int(a) | int(b)); }
KV_FN void threadgroup_barrier(mem_flags) { __syncthreads(); }
KV_FN void simdgroup_barrier(mem_flags) { __syncwarp(__activemask()); }

enum memory_order { memory_order_relaxed };
template <class T> struct atomic { T value; };
using atomic_int = atomic<int>;
using atomic_uint = atomic<uint>;
using atomic_float = atomic<float>;
template <class T> KV_FN T* kv_cell(const volatile atomic<T>* cell) { return const_cast<T*>(&cell->value); }

#define KV_ATOMIC(name, update)                                                                                \
    template <class T> KV_FN T atomic_##name##_explicit(volatile atomic<T>* cell, std::common_type_t<T> x, memory_order) { \
        return update;                                                                                         \
    }
#define KV_FETCH(name, builtin) KV_ATOMIC(fetch_##name, builtin(kv_cell(cell), x))
KV_FETCH(add, atomicAdd) KV_FETCH(and, atomicAnd) KV_FETCH(or, atomicOr) KV_FETCH(xor, atomicXor)
KV_FETCH(min, atomicMin) KV_FETCH(max, atomicMax)
KV_ATOMIC(fetch_sub, atomicAdd(kv_cell(cell), -x))
KV_ATOMIC(exchange, atomicExch(kv_cell(cell), x))

template <class T> KV_FN T atomic_load_explicit(const volatile atomic<T>* cell, memory_order) {
    uint bits;
    asm volatile("ld.relaxed.gpu.b32 %0, [%1];" : "=r"(bits) : "l"(cell) : "memory");
    return as_type<T>(bits);
}
template <class T> KV_FN void atomic_store_explicit(volatile atomic<T>* cell, std::common_type_t<T> x, memory_order) {
    asm volatile("st.relaxed.gpu.b32 [%0], %1;" : : "l"(cell), "r"(as_type<uint>(x)) : "memory");
}
template <class T>
KV_FN bool atomic_compare_exchange_weak_explicit(volatile atomic<T>* cell, T* expected, std::common_type_t<T> x, memory_order, memory_order) {
    const uint wanted = as_type<uint>(*expected), found = atomicCAS((uint*)kv_cell(cell), wanted, as_type<uint>(x));
    *expected = as_type<T>(found);
    return found == wanted;
}

KV_FN uint kv_lane() {
    uint lane;
    asm("mov.u32 %0, %%laneid;" : "=r"(lane));
    return lane;
}

template <class T> KV_FN T kv_from_lane(uint active, T x, uint lane) {
    uint words[(sizeof x + 3) / 4] = {};
    memcpy(words, &x, sizeof x);
#pragma unroll
    for (uint& word : words) word = __shfl_sync(active, word, lane);
    memcpy(&x, words, sizeof x);
    return x;
}

#define KV_SHUFFLE(name, source)                                   \
    template <class T> KV_FN T name(T x, ushort n) {               \
        const uint lane = kv_lane();                               \
        return kv_from_lane(__activemask(), x, source);            \
    }
KV_SHUFFLE(simd_shuffle, n) KV_SHUFFLE(simd_broadcast, n) KV_SHUFFLE(simd_shuffle_xor, lane ^ n)
KV_SHUFFLE(simd_shuffle_up, lane >= n ? lane - n : lane) KV_SHUFFLE(simd_shuffle_down, lane + n < 32 ? lane + n : lane)
KV_SHUFFLE(simd_shuffle_rotate_up, lane - n) KV_SHUFFLE(simd_shuffle_rotate_down, lane + n)
KV_SHUFFLE(quad_shuffle, (lane & ~3) | (n & 3)) KV_SHUFFLE(quad_broadcast, (lane & ~3) | (n & 3)) KV_SHUFFLE(quad_shuffle_xor, lane ^ (n & 3))

template <class T> KV_FN T simd_broadcast_first(T x) {
    const uint active = __activemask();
    return kv_from_lane(active, x, ctz(active));
}
KV_FN bool simd_is_first() { return kv_lane() == ctz(__activemask()); }
KV_FN bool simd_any(bool x) { return __any_sync(__activemask(), x); }
KV_FN bool simd_all(bool x) { return __all_sync(__activemask(), x); }

struct simd_vote {
    using vote_t = ulong;
    vote_t lanes;
    KV_FN explicit operator vote_t() const { return lanes; }
    KV_FN bool any() const { return lanes; }
    KV_FN bool all() const { return lanes == ~0u; }
};
KV_FN simd_vote simd_ballot(bool x) { return {__ballot_sync(__activemask(), x)}; }
KV_FN simd_vote simd_active_threads_mask() { return {__activemask()}; }

// Combines `total` with what the active lanes among `wanted` hold.
template <class T, class Combine> KV_FN T kv_gather(uint active, uint wanted, T x, T total, Combine combine) {
    for (uint left = active; left; left &= left - 1) {
        const T other = kv_from_lane(active, x, ctz(left));
        if (wanted >> ctz(left) & 1) total = combine(total, other);
    }
    return total;
}

#define KV_REDUCE(name, combined)                                                                          \
    template <class T> KV_FN T simd_##name(T x) {                                                          \
        const auto combine = [](T a, T b) { return T(combined); };                                         \
        const uint active = __activemask();                                                                \
        if (~active) return kv_gather(active, active & (active - 1), x, kv_from_lane(active, x, ctz(active)), combine); \
        for (uint step = 16; step; step /= 2) x = combine(x, kv_from_lane(active, x, kv_lane() ^ step));   \
        return x;                                                                                          \
    }
KV_REDUCE(sum, a + b) KV_REDUCE(product, a * b) KV_REDUCE(min, min(a, b)) KV_REDUCE(max, max(a, b))
KV_REDUCE(and, a & b) KV_REDUCE(or, a | b) KV_REDUCE(xor, a ^ b)

#define KV_SCAN(name, lanes, op, neutral)                                                                  \
    template <class T> KV_FN T simd_prefix_##name(T x) {                                                   \
        return kv_gather(__activemask(), (lanes << kv_lane()) - 1, x, T(neutral), [](T a, T b) { return T(a op b); }); \
    }
KV_SCAN(exclusive_sum, 1u, +, 0) KV_SCAN(inclusive_sum, 2u, +, 0) KV_SCAN(exclusive_product, 1u, *, 1) KV_SCAN(inclusive_product, 2u, *, 1)

// Each lane holds two neighbours in one row, as on Apple's GPUs.
KV_FN uint kv_row() { return (kv_lane() >> 2 & 4) | (kv_lane() >> 1 & 3); }
KV_FN uint kv_column() { return (kv_lane() >> 1 & 4) | (kv_lane() << 1 & 2); }
KV_FN uint kv_holder(uint row, uint column) { return (row & 4) << 2 | (row & 3) << 1 | (column & 4) << 1 | (column & 2) >> 1; }

template <class T, int Columns = 8, int Rows = 8>
struct simdgroup_matrix {
    vec<T, 2> pair;
    simdgroup_matrix() = default;
    KV_FN simdgroup_matrix(T diagonal) : pair(kv_row() == kv_column() ? diagonal : T(0), kv_row() == kv_column() + 1 ? diagonal : T(0)) {}
    KV_FN vec<T, 2>& thread_elements() { return pair; }
    KV_FN const vec<T, 2>& thread_elements() const { return pair; }
};
using simdgroup_float8x8 = simdgroup_matrix<float>;
using simdgroup_half8x8 = simdgroup_matrix<half>;

template <class T, int Columns = 8, int Rows = 8> KV_FN simdgroup_matrix<T> make_filled_simdgroup_matrix(T x) {
    simdgroup_matrix<T> filled;
    return filled.pair = x, filled;
}
KV_FN ulong kv_place(int n, ulong stride, ulong2 origin, bool transposed) {
    return transposed ? (origin.y + kv_column() + n) * stride + origin.x + kv_row() : (origin.y + kv_row()) * stride + origin.x + kv_column() + n;
}
template <class T> KV_FN void simdgroup_load(simdgroup_matrix<T>& m, const T* from, ulong stride = 8, ulong2 origin = 0, bool transposed = false) {
    for (int n = 0; n < 2; ++n) m.pair[n] = from[kv_place(n, stride, origin, transposed)];
}
template <class T> KV_FN void simdgroup_store(simdgroup_matrix<T> m, T* to, ulong stride = 8, ulong2 origin = 0, bool transposed = false) {
    for (int n = 0; n < 2; ++n) to[kv_place(n, stride, origin, transposed)] = m.pair[n];
}
template <class T, class A, class B, class C>
KV_FN void simdgroup_multiply_accumulate(simdgroup_matrix<T>& result, simdgroup_matrix<A> a, simdgroup_matrix<B> b, simdgroup_matrix<C> c) {
    const uint active = __activemask();
    float2 total(c.pair);
#pragma unroll
    for (uint k = 0; k < 8; ++k) {
        const float left = kv_from_lane(active, a.pair[k & 1], kv_holder(kv_row(), k));
        total = fma(float2(kv_from_lane(active, b.pair, kv_holder(k, kv_column()))), left, total);
    }
    result.pair = vec<T, 2>(total);
}
template <class T, class A, class B> KV_FN void simdgroup_multiply(simdgroup_matrix<T>& result, simdgroup_matrix<A> a, simdgroup_matrix<B> b) {
    simdgroup_multiply_accumulate(result, a, b, make_filled_simdgroup_matrix(T(0)));
}

}  // namespace metal
}  // namespace msl
