#include <metal_stdlib>
using namespace metal;

#define DEFINE(name, op) template <typename T> inline T name(T a, T b) { return a op b; }
DEFINE(added, +)

constant uint TABLE[3] = {5, 6, 7};
constexpr constant uint2 PAIR = uint2(1, 2) * 3u;
constant float HALF = 0.5;

struct Point {
    uint yy;  // no swizzle
    Point(uint value) : yy(value) {}
    uint twice() const thread { return 2 * this->yy; }
};

inline uint first(device const uint *from) { return from[0]; }
inline uint first(threadgroup const uint *from) { return from[0]; }

[[max_total_threads_per_threadgroup(64)]] kernel void tour(
    device uint *out [[buffer(0)]], device atomic_uint *counter [[buffer(1)]], device const packed_float3 *points [[buffer(2)]],
    constant float *ramp [[buffer(3)]], threadgroup float *tile [[threadgroup(0)]],
    uint2 at [[thread_position_in_grid]], uint lane [[thread_index_in_simdgroup]], uint2 group [[threads_per_threadgroup]]) {
    const uint i = at.x;
    device uint *mine = out + 16 * i;
    threadgroup uint shared[64], other[2];
    shared[i % 64] = i;
    threadgroup_barrier(mem_flags::mem_threadgroup | mem_flags::mem_device);
    threadgroup const uint *view = shared;
    float4 v = float4(points[i], 1);
    v.zw = v.xy * 2.0;
    v.xy += HALF;
    mine[0] = uint(dot(v, float4(1, 10, 100, 1000)) * 2);
    mine[1] = 1u << (i + 30);
    mine[2] = added(PAIR, uint2(i)).y + TABLE[i % 3] + Point(i).twice() + first(view);
    mine[3] = i % 3 ? simd_sum(1u) : 0;
    mine[4] = simd_shuffle_down(i, 1) * (lane % 8 == 0);
    mine[5] = simd_prefix_exclusive_sum(2u);
    mine[6] = as_type<uint2>(mulhi(ulong(i) << 40, 1ul << 56)).y + ctz(i + 1) * 1000 + clz(ushort(1)) * 100000;
    mine[7] = select(uint4(1), uint4(2), uint4(i) > uint4(0, 1, 2, 3))[i % 4];
    mine[8] = uint(float(half(2049 + i)) + 1.0h);
    mine[9] = group.x;
    mine[10] = char(200 + i % 2) < 0;
    uint4 u = uint4(i);
    u.xy %= 7u;
    u.yz <<= 2;
    u.zw >>= i % 2;
    mine[13] = u.x + 10 * u.y + 1000 * (u.z + u.w);
    atomic_fetch_add_explicit(counter, i, memory_order_relaxed);
    if (i < 32) {
        simdgroup_float8x8 a, b, c(1);
        simdgroup_load(a, ramp);
        simdgroup_load(b, ramp, 8, ulong2(0), true);
        simdgroup_multiply_accumulate(c, a, b, c);
        simdgroup_store(c, tile);
        simdgroup_barrier(mem_flags::mem_threadgroup);
        #pragma clang loop unroll(full)
        for (uint n = 0; n < 2; ++n) mine[11 + n] = uint(tile[2 * i + n]);
    }
}
