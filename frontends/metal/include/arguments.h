// What a dispatch hands to a kernel. standin.py packs the same layout.
#pragma once
#include "threads.h"

extern __shared__ __align__(16) char kv_threadgroup_memory[];

namespace msl {
using namespace metal;

struct kv_dispatch {
    void* buffers[31];
    uint threadgroup_offsets[31];
    uint threads[3];

    KV_FN uint3 threads_per_grid() const { return {threads[0], threads[1], threads[2]}; }
    KV_FN uint3 threadgroups_per_grid() const { return {gridDim.x, gridDim.y, gridDim.z}; }
    KV_FN uint3 threadgroup_position_in_grid() const { return {blockIdx.x, blockIdx.y, blockIdx.z}; }
    KV_FN uint3 dispatch_threads_per_threadgroup() const { return {blockDim.x, blockDim.y, blockDim.z}; }
    KV_FN uint3 corner() const { return threadgroup_position_in_grid() * dispatch_threads_per_threadgroup(); }
    // A group at the grid's edge is cut to fit.
    KV_FN uint3 threads_per_threadgroup() const { return min(dispatch_threads_per_threadgroup(), threads_per_grid() - corner()); }
    KV_FN uint3 thread_position_in_threadgroup() const { return {threadIdx.x, threadIdx.y, threadIdx.z}; }
    KV_FN uint3 thread_position_in_grid() const { return corner() + thread_position_in_threadgroup(); }
    KV_FN bool outside() const { return any(thread_position_in_grid() >= threads_per_grid()); }
    KV_FN uint3 thread_index_in_threadgroup() const {
        const uint3 sides = threads_per_threadgroup();
        return (threadIdx.z * sides.y + threadIdx.y) * sides.x + threadIdx.x;
    }
    KV_FN uint3 threads_per_simdgroup() const { return 32; }
    KV_FN uint3 thread_execution_width() const { return 32; }
    KV_FN uint3 thread_index_in_simdgroup() const { return kv_lane(); }
    KV_FN uint3 thread_index_in_quadgroup() const { return kv_lane() % 4; }
    KV_FN uint3 simdgroup_index_in_threadgroup() const { return ((threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x) / 32; }
    KV_FN uint3 dispatch_simdgroups_per_threadgroup() const { return (blockDim.x * blockDim.y * blockDim.z + 31) / 32; }
    KV_FN uint3 simdgroups_per_threadgroup() const {
        const uint3 sides = threads_per_threadgroup();
        return (sides.x * sides.y * sides.z + 31) / 32;
    }
};

template <class T> KV_FN std::remove_const_t<T> kv_position(uint3 p) {
    if constexpr (std::is_integral_v<T>) return p.x;
    else if constexpr (T::lanes == 2) return {p.x, p.y};
    else return {p.x, p.y, p.z};
}

// A small constant is read once, as it would be from constant memory.
template <class T> KV_FN decltype(auto) kv_at(void* address) {
    using Target = std::remove_reference_t<T>;
    if constexpr (!std::is_reference_v<T>) return static_cast<decltype(+Target())>(address);
    else if constexpr (std::is_const_v<Target> && std::is_arithmetic_v<Target>) return std::remove_const_t<Target>(*static_cast<Target*>(address));
    else return *static_cast<Target*>(address);
}
template <class T> KV_FN decltype(auto) kv_buffer(const kv_dispatch& d, int index) { return kv_at<T>(d.buffers[index]); }
template <class T> KV_FN decltype(auto) kv_threadgroup(const kv_dispatch& d, int index) {
    return kv_at<T>(kv_threadgroup_memory + d.threadgroup_offsets[index]);
}

}  // namespace msl
