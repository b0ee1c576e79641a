// Correct kernels, each launched as 4 blocks of 128 threads on 4096 inputs, with zeroed outputs and flags.
// races.py deletes or weakens each synchronisation in turn. One that no run needs says `redundant:` and why.
#include <cooperative_groups.h>

#define KERNEL(name) extern "C" __global__ void name(const int* x, int* y, int* flags)
#define T threadIdx.x
#define B blockIdx.x
#define I (B * 128 + T)

KERNEL(tree_sum) {
    __shared__ int s[128];
    s[T] = x[I];
    __syncthreads();
    if (T < 64) s[T] += s[T + 64];
    __syncthreads();
    if (T < 32) {
        int v = s[T] + s[T + 32];
        s[T] = v;
        __syncwarp();
        v += s[T ^ 16];
        __syncwarp();
        s[T] = v;
        __syncwarp();
        v += s[T ^ 8];
        __syncwarp();
        s[T] = v;
        __syncwarp();
        if (T < 8) atomicAdd(y, v + s[T ^ 4]);
    }
}

KERNEL(tiled_product) {
    __shared__ int a[128], b[128];
    int sum = 0;
    for (int tile = 0; tile < 4; ++tile) {
        a[T] = x[tile * 128 + T], b[T] = x[2048 + tile * 512 + I];
        __syncthreads();
        for (int k = 0; k < 8; ++k) sum += a[T / 8 * 8 + k] * b[k * 16 + T % 16];
        __syncthreads();
    }
    y[I] = sum;
}

KERNEL(double_buffer) {
    __shared__ int s[2][128];
    int sum = 0;
    s[0][T] = x[I];
    __syncthreads();
    for (int tile = 0; tile < 6; ++tile) {
        s[~tile & 1][T] = x[tile * 512 + 512 + I];
        sum += s[tile & 1][127 - T];
        __syncthreads();
    }
    y[I] = sum;
}

KERNEL(scan) {
    __shared__ int s[128];
    int carry = 0;
    for (int chunk = 0; chunk < 3; ++chunk) {
        s[T] = x[chunk * 512 + I];
        __syncthreads();
        for (int d = 1; d < 128; d *= 2) {
            const int v = T >= d ? s[T - d] : 0;
            __syncthreads();
            s[T] += v;
            __syncthreads();
        }
        y[chunk * 512 + I] = carry + s[T];
        carry += s[127];
        __syncthreads();
    }
}

KERNEL(up_and_down_sweep) {
    __shared__ int s[256];
    s[T] = x[I], s[T + 128] = x[I + 512];
    for (int d = 1; d < 256; d *= 2) {
        __syncthreads();
        if (T < 128 / d) s[d * (2 * T + 2) - 1] += s[d * (2 * T + 1) - 1];
    }
    for (int d = 64; d > 0; d /= 2) {
        __syncthreads();
        if (T + 1 < 128 / d) s[d * (2 * T + 3) - 1] += s[d * (2 * T + 2) - 1];
    }
    __syncthreads();
    y[I] = s[T] + s[255 - T];
}

KERNEL(softmax_shape) {
    __shared__ int partial[4], total;
    int v = x[I];
    for (int d = 16; d; d /= 2) v = max(v, __shfl_xor_sync(~0u, v, d));
    if (T % 32 == 0) partial[T / 32] = v;
    __syncthreads();
    v = x[I] - max(max(partial[0], partial[1]), max(partial[2], partial[3]));
    __syncthreads();
    for (int d = 16; d; d /= 2) v += __shfl_xor_sync(~0u, v, d);
    if (T % 32 == 0) partial[T / 32] = v;
    __syncthreads();
    if (T == 0) total = partial[0] + partial[1] + partial[2] + partial[3];
    __syncthreads();
    y[I] = x[I] + total;
}

KERNEL(histogram) {
    __shared__ int bins[128];
    bins[T] = 0;
    __syncthreads();
    for (int k = I; k < 4096; k += 512)
        atomicAdd(&bins[x[k] % 128], 1);
    __syncthreads();
    atomicAdd(&y[T], bins[T]);
}

KERNEL(transpose_bytes) {
    __shared__ char s[8][17];
    for (int tile = 0; tile < 2; ++tile) {
        s[T / 16][T % 16] = x[tile * 512 + I];
        __syncthreads();
        y[tile * 512 + I] = s[T % 8][T / 8];
        __syncthreads();
    }
}

KERNEL(stencil_steps) {
    __shared__ int s[130];
    s[T + 1] = x[I];
    if (T < 2) s[T * 129] = 0;
    for (int step = 0; step < 3; ++step) {
        __syncthreads();
        const int v = s[T] + s[T + 1] + s[T + 2];
        __syncthreads();
        s[T + 1] = v;
    }
    y[I] = s[T + 1];
}

KERNEL(bitonic_sort) {
    __shared__ int s[128];
    s[T] = x[I];
    __syncthreads();  // redundant: beyond a __syncwarp, since the first exchange stays inside a warp
    for (int k = 2; k <= 128; k *= 2)
        for (int j = k / 2; j; j /= 2) {
            if (const int a = s[T], b = s[T ^ j]; true) {
                __syncthreads();
                s[T] = ((T & j) == 0) == ((T & k) == 0) ? min(a, b) : max(a, b);
            }
            __syncthreads();
        }
    y[I] = s[T];
}

KERNEL(compaction) {
    __shared__ int count, base, kept[128];
    if (T == 0) count = 0;
    __syncthreads();
    if (x[I] % 2) {
        const int at = atomicAdd(&count, 1);
        kept[at] = x[I];
    }
    __syncthreads();
    if (T == 127) {
        const int at = atomicAdd(flags, count);
        base = at;
    }
    __syncthreads();
    if (T < count) y[base + T] = kept[T];
}

KERNEL(through_global_memory) {
    y[I] = x[I];
    __syncthreads();
    const int v = y[B * 128 + 127 - T];
    __syncthreads();
    y[I] = v + 1;
    __syncwarp();
    y[512 + I] = y[I ^ 1];
}

KERNEL(last_block_sums) {
    __shared__ int last;
    y[1024 + I] = x[I];
    __syncthreads();
    if (T == 0) {
        __threadfence();
        const int ticket = atomicAdd(flags, 1);
        __threadfence();  // redundant: only the acquire half, whose lack is a note
        last = ticket == 3;
    }
    __syncthreads();
    if (last) y[T] = y[1024 + T] + y[1152 + T] + y[1280 + T] + y[1408 + T];
}

KERNEL(spin_lock) {
    if (T % 32 == 0) {
        while (atomicCAS(flags, 0, 1)) {}
        __threadfence();  // redundant: only the acquire half, whose lack is a note
        *(volatile int*)y += x[I] + 1;
        __threadfence();
        atomicExch(flags, 0);
    }
}

KERNEL(chained_blocks) {
    __shared__ int carry;
    if (T == 0) {
        while (B < 3 && !*(volatile int*)&flags[B + 1]) {}
        __threadfence();  // redundant: only the acquire half, whose lack is a note
        carry = B < 3 ? y[512 + B + 1] : 0;
        y[512 + B] = carry + x[B] + 1;
        __threadfence();
        atomicExch(&flags[B], 1);
    }
    __syncthreads();
    y[I] = carry;
}

KERNEL(producer_and_consumer) {
    __shared__ int s[64];
    for (int round = 0; round < 3; ++round) {
        if (T < 64) {
            s[T] = x[round * 512 + I];
            asm volatile("bar.arrive 1, 128;" ::: "memory");
            asm volatile("bar.sync 2, 128;" ::: "memory");
        } else {
            asm volatile("bar.sync 1, 128;" ::: "memory");
            y[round * 512 + I] = s[127 - T];
            asm volatile("bar.arrive 2, 128;" ::: "memory");
        }
    }
}

KERNEL(vectors) {
    __shared__ int4 s[128];
    s[T] = ((const int4*)x)[I];
    __syncthreads();
    const int v = ((int*)s)[511 - T] + ((int*)s)[T];
    __syncthreads();
    ((short*)s)[T] = v;
    __syncthreads();
    y[I] = s[T % 16].x + s[T % 16].w;
}

KERNEL(scatter_maximum) {
    atomicMax(&y[x[I] % 16], x[I + 512]);
    atomicMin(&y[16 + x[I] % 4], -x[I + 512]);
    atomicAdd(&y[32 + T], x[I]);
}

KERNEL(grid_phases) {
    const auto grid = cooperative_groups::this_grid();
    y[I] = x[I];
    grid.sync();
    const int v = y[511 - I];
    grid.sync();
    y[I] = v + 1;
    grid.sync();
    y[512 + I] = y[(I + 128) % 512];
}
