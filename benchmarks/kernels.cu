// The simulator benchmark's kernels; scalar.cpp computes the same things.
constexpr int TILE = 32, THREADS = 256, CHANNELS = 16;

extern "C" __global__ void matmul(const float* a, const float* b, float* c, int n) {
    __shared__ float left[TILE][TILE], right[TILE][TILE];
    const int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * TILE + y, column = blockIdx.x * TILE + x;
    float sum = 0;
    for (int start = 0; start < n; start += TILE) {
        left[y][x] = row < n && start + x < n ? a[row * n + start + x] : 0;
        right[y][x] = column < n && start + y < n ? b[(start + y) * n + column] : 0;
        __syncthreads();
        for (int k = 0; k < TILE; ++k) sum += left[y][k] * right[k][x];
        __syncthreads();
    }
    if (row < n && column < n) c[row * n + column] = sum;
}

template <typename Combine>
__device__ float block_reduce(float value, Combine combine) {
    __shared__ float partial[THREADS / 32];
    for (int step = 16; step > 0; step /= 2) value = combine(value, __shfl_xor_sync(0xffffffff, value, step));
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = value;
    __syncthreads();
    value = partial[0];
    for (int warp = 1; warp < THREADS / 32; ++warp) value = combine(value, partial[warp]);
    return value;
}

extern "C" __global__ void softmax(const float* x, float* y, int n) {
    x += blockIdx.x * n;
    y += blockIdx.x * n;
    float peak = -INFINITY, sum = 0;
    for (int i = threadIdx.x; i < n; i += THREADS) peak = fmaxf(peak, x[i]);
    peak = block_reduce(peak, [](float a, float b) { return fmaxf(a, b); });
    for (int i = threadIdx.x; i < n; i += THREADS) sum += y[i] = expf(x[i] - peak);
    sum = block_reduce(sum, [](float a, float b) { return a + b; });
    for (int i = threadIdx.x; i < n; i += THREADS) y[i] /= sum;
}

// 3x3 with zero padding, from CHANNELS planes of n x n to as many.
extern "C" __global__ void convolution(const float* x, const float* w, float* y, int n) {
    const int column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y, out = blockIdx.z;
    if (row >= n || column >= n) return;
    float sum = 0;
    for (int in = 0; in < CHANNELS; ++in)
        for (int down = 0; down < 3; ++down)
            for (int across = 0; across < 3; ++across)
                if (const int r = row + down - 1, c = column + across - 1; r >= 0 && r < n && c >= 0 && c < n)
                    sum += x[(in * n + r) * n + c] * w[((out * CHANNELS + in) * 3 + down) * 3 + across];
    y[(out * n + row) * n + column] = sum;
}

extern "C" __global__ void add(const float* a, const float* b, float* y, int n) {
    if (const int i = blockIdx.x * THREADS + threadIdx.x; i < n) y[i] = a[i] + b[i];
}

// A mega-kernel's pattern: every block adds to every sum, all threads fence, and the grid meets.
extern "C" __global__ void persistent(float* sums, float* y, int rounds) {
    __device__ static unsigned arrived, left;
    for (int round = 0; round < rounds; ++round) {
        for (int i = threadIdx.x; i < 4 * THREADS; i += THREADS) atomicAdd(sums + i, 1.0f);
        __threadfence();
        __syncthreads();
        if (threadIdx.x == 0)
            for (atomicAdd(&arrived, 1); *(volatile unsigned*)&arrived < (round + 1) * gridDim.x;) {}
        __threadfence();
        __syncthreads();
    }
    if (blockIdx.x == 0) y[threadIdx.x] = sums[threadIdx.x];
    if (threadIdx.x == 0 && atomicInc(&left, gridDim.x - 1) == gridDim.x - 1) atomicExch(&arrived, 0);
}
