// Kernels for test_launches.py. A test finds a line by its trailing comment.
#include <cassert>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#define KERNEL extern "C" __global__ void
constexpr unsigned ALL = 0xffffffff;

KERNEL read_at(const float* x, float* y, int at) { y[0] = x[at]; }  // read_at
KERNEL write_at(float* x, int at) { x[at] = 1; }
KERNEL vector_at(const float* x, float4* y, int at) { y[0] = *(const float4*)(x + at); }
KERNEL byte_at(unsigned char* x, int* y, int at) { x[0] = 0xFF; y[0] = x[at]; }

KERNEL shared_at(float* y, int at) {
    __shared__ float first[8], second[8];
    first[threadIdx.x] = second[threadIdx.x] = threadIdx.x;
    __syncthreads();
    y[threadIdx.x] = first[at] + second[7 - threadIdx.x];
}

KERNEL dynamic_reverse(int* x) {
    extern __shared__ int cells[];
    cells[threadIdx.x] = x[threadIdx.x];
    __syncthreads();
    x[threadIdx.x] = cells[blockDim.x - 1 - threadIdx.x];
}

KERNEL local_at(int* y, int filled, int at) {
    int table[16];
    for (int i = 0; i < filled; ++i) table[i] = i * i;
    y[0] = table[at];
}

__constant__ int primes[4] = {2, 3, 5, 7};
__device__ int counter = 10;
KERNEL variables(int* y) { y[threadIdx.x] = primes[threadIdx.x] + atomicAdd(&counter, 0); }

struct Pair { int low; long long high; };
__device__ __noinline__ Pair exchange(int* cells, Pair given) {
    cells[threadIdx.x] = given.low;
    __syncthreads();
    return {cells[threadIdx.x ^ 1], given.high + 1};
}
__device__ __noinline__ int twice(int n) { return 2 * n; }
__device__ __noinline__ int factorial(int n) { return n < 2 ? 1 : n * factorial(n - 1) % 1000003; }
__device__ int (*choices[2])(int) = {twice, factorial};
KERNEL calls(int* y, int n) {
    __shared__ int cells[2];
    const Pair got = exchange(cells, {int(threadIdx.x) + 100, n});
    y[threadIdx.x] = got.low + got.high + choices[threadIdx.x](n);
}

KERNEL warp_operations(unsigned* y) {
    const unsigned t = threadIdx.x;
    y += 8 * t;
    y[0] = __shfl_down_sync(ALL, t, 3);
    y[1] = __shfl_up_sync(ALL, t, 2, 8);
    y[2] = __shfl_xor_sync(ALL, t, 5);
    y[3] = __shfl_sync(ALL, t, 9, 16);
    y[4] = __ballot_sync(ALL, t % 3 == 0);
    y[5] = __match_any_sync(ALL, t / 4);
    y[6] = __reduce_add_sync(ALL, t);
    y[7] = __syncthreads_count(t < 40) + 100 * __any_sync(ALL, t == 33);
}

KERNEL active_masks(unsigned* y) {
    const unsigned t = threadIdx.x;
    for (unsigned i = 0; i < t % 4; ++i) y[64 + t] += i;
    if (t % 2) y[t] = __activemask();
    y[32 + t] = __activemask();
}

KERNEL atomics(int* counts, float* total, __half* halves) {
    atomicAdd(counts, 1);
    atomicMax(counts + 1, int(threadIdx.x) - 5);
    atomicInc((unsigned*)counts + 2, 9);
    atomicAdd(total, 0.5f);
    atomicAdd(halves + 1, __float2half(1));
}

KERNEL spin_lock(int* lock, volatile int* sum) {
    while (atomicCAS(lock, 0, 1)) {}
    *sum += threadIdx.x;
    __threadfence();
    atomicExch(lock, 0);
}

KERNEL grid_barrier(int* arrived) {
    atomicAdd(arrived, 1);
    while (*(volatile int*)arrived < gridDim.x) {}
}

KERNEL wait_for_last_thread(volatile int* flag) {
    if (threadIdx.x == blockDim.x - 1) flag[0] = 1;
    while (!flag[0]) {}
}

KERNEL warp_tail(int* y) {
    __shared__ volatile int cells[64];
    const int t = threadIdx.x;
    cells[t] = t;
    __syncthreads();
    if (t < 32) for (int step = 32; step; step /= 2) cells[t] += cells[t + step];
    if (t == 0) y[0] = cells[0];
}

KERNEL many_steps(volatile int* y) {
#pragma unroll
    for (int i = 0; i < 60; ++i) y[i + 1] = y[i] + 1;
}

KERNEL one_address(int* y) { y[0] = threadIdx.x + 1; }

KERNEL early_exit(int* y) {
    if (threadIdx.x >= 5) return;
    __syncthreads();
    y[threadIdx.x] = 1;
}

KERNEL two_barrier_ids() {
    if (threadIdx.x < 32) asm volatile("bar.sync 1;");
    else asm volatile("bar.sync 2;");
}

KERNEL maths(const float* x, float* y) {
    const float v = x[threadIdx.x];
    y += 6 * threadIdx.x;
    y[0] = expf(v), y[1] = tanhf(v), y[2] = erff(v), y[3] = sinf(v * 1e5f), y[4] = powf(fabsf(v), 1.7f), y[5] = log1p(double(v) * v);
}

KERNEL asserting(int n) { assert(n > 0); }  // asserting
KERNEL trapping() { __trap(); }
KERNEL endless(unsigned* y, int n) { for (unsigned i = 0; i < n; i *= 2) y[0] += i + 1; }
KERNEL exotic(int* y, int n) { if (n) asm volatile("vadd4.u32.u32.u32 %0, %0, %0, %0;" : "+r"(y[0])); }
KERNEL mark_block(int* y) { y[blockIdx.x] = 1; }
KERNEL branch(int* y, int n) {
    if (n > 5)
        y[1] = 2;  // rare
}
extern "C" __global__ __launch_bounds__(64) void bounded() {}
