// Correct kernels, into which seeding.py puts faults. Each TASK gives its name, sizes, inputs and reference.
// Sizes are round and often equal, as in real tasks. A forward takes `x` first and returns `y`.
#include <torch/extension.h>

constexpr int THREADS = 128, TILE = 16;
using torch::Tensor;

// TASK bias_relu | rows=64, columns=64 | x=rand(rows, columns), b=rand(columns) | (x + b).relu()
__global__ void kernel(const float* x, const float* b, float* y, int rows, int columns) {
    const int i = blockIdx.x * THREADS + threadIdx.x;
    if (i < rows * columns) y[i] = fmaxf(x[i] + b[i % columns], 0.f);
}

Tensor forward(Tensor x, Tensor b) {
    const int rows = x.size(0), columns = x.size(1);
    auto y = torch::empty({rows, columns}, x.options());
    kernel<<<(rows * columns + THREADS - 1) / THREADS, THREADS>>>(x.data_ptr<float>(), b.data_ptr<float>(), y.data_ptr<float>(), rows, columns);
    return y;
}

// TASK vector_add | n=2048 | x=randn(n), b=randn(n) | x + b
__global__ void kernel(const float* x, const float* b, float* y, int n) {
    const int first = 4 * (blockIdx.x * THREADS + threadIdx.x);
    if (first + 3 < n) {
        const float4 p = *(const float4*)(x + first), q = *(const float4*)(b + first);
        *(float4*)(y + first) = make_float4(p.x + q.x, p.y + q.y, p.z + q.z, p.w + q.w);
    } else {
        for (int i = first; i < n; ++i) y[i] = x[i] + b[i];
    }
}

Tensor forward(Tensor x, Tensor b) {
    const int n = x.size(0);
    auto y = torch::empty({n}, x.options());
    const int groups = (n + 4 - 1) / 4;
    kernel<<<(groups + THREADS - 1) / THREADS, THREADS>>>(x.data_ptr<float>(), b.data_ptr<float>(), y.data_ptr<float>(), n);
    return y;
}

// TASK leaky_relu | n=1024 | x=rand(n) | torch.nn.functional.leaky_relu(x, 0.125)
__global__ void kernel(const float* x, float* y, int n) {
    for (int i = blockIdx.x * THREADS + threadIdx.x; i < n; i += 8 * THREADS) {
        const float value = x[i];
        y[i] = value > 0 ? value : 0.125f * value;
    }
}

Tensor forward(Tensor x) {
    const int n = x.size(0);
    auto y = torch::empty({n}, x.options());
    kernel<<<8, THREADS>>>(x.data_ptr<float>(), y.data_ptr<float>(), n);
    return y;
}

// TASK transpose | rows=32, columns=32 | x=randn(rows, columns) | x.t().contiguous()
__global__ void kernel(const float* x, float* y, int rows, int columns) {
    __shared__ float tile[TILE][TILE];
    int row = blockIdx.y * TILE + threadIdx.y, column = blockIdx.x * TILE + threadIdx.x;
    if (row < rows && column < columns) tile[threadIdx.y][threadIdx.x] = x[row * columns + column];
    __syncthreads();
    row = blockIdx.y * TILE + threadIdx.x, column = blockIdx.x * TILE + threadIdx.y;
    if (row < rows && column < columns) y[column * rows + row] = tile[threadIdx.x][threadIdx.y];
}

Tensor forward(Tensor x) {
    const int rows = x.size(0), columns = x.size(1);
    auto y = torch::empty({columns, rows}, x.options());
    const dim3 grid((columns + TILE - 1) / TILE, (rows + TILE - 1) / TILE);
    kernel<<<grid, dim3(TILE, TILE)>>>(x.data_ptr<float>(), y.data_ptr<float>(), rows, columns);
    return y;
}

// TASK tiled_matmul | m=32, n=32, k=32 | x=rand(m, k), b=rand(k, n) | x @ b
__global__ void kernel(const float* x, const float* b, float* y, int m, int n, int k) {
    __shared__ float left[TILE][TILE];
    __shared__ float right[TILE][TILE];
    const int tx = threadIdx.x, ty = threadIdx.y, row = blockIdx.y * TILE + ty, column = blockIdx.x * TILE + tx;
    float sum = 0;
    for (int start = 0; start < k; start += TILE) {
        left[ty][tx] = row < m && start + tx < k ? x[row * k + start + tx] : 0;
        right[ty][tx] = column < n && start + ty < k ? b[(start + ty) * n + column] : 0;
        __syncthreads();
        for (int i = 0; i < TILE; ++i) sum += left[ty][i] * right[i][tx];
        __syncthreads();
    }
    if (row < m && column < n) y[row * n + column] = sum;
}

Tensor forward(Tensor x, Tensor b) {
    const int m = x.size(0), k = x.size(1), n = b.size(1);
    auto y = torch::empty({m, n}, x.options());
    const dim3 grid((n + TILE - 1) / TILE, (m + TILE - 1) / TILE);
    kernel<<<grid, dim3(TILE, TILE)>>>(x.data_ptr<float>(), b.data_ptr<float>(), y.data_ptr<float>(), m, n, k);
    return y;
}

// TASK batched_matmul | batch=2, m=16, n=16, k=32 | x=randn(batch, m, k), b=randn(batch, k, n) | x @ b
__global__ void kernel(const float* x, const float* b, float* y, int batch, int m, int n, int k) {
    const int i = blockIdx.x * THREADS + threadIdx.x, column = i % n, row = i / n, matrix = row / m;
    if (matrix < batch) {
        float sum = 0;
        for (int j = 0; j < k; ++j) sum += x[row * k + j] * b[(matrix * k + j) * n + column];
        y[i] = sum;
    }
}

Tensor forward(Tensor x, Tensor b) {
    const int batch = x.size(0), m = x.size(1), k = x.size(2), n = b.size(2);
    auto y = torch::empty({batch, m, n}, x.options());
    kernel<<<(batch * m * n + THREADS - 1) / THREADS, THREADS>>>(x.data_ptr<float>(), b.data_ptr<float>(), y.data_ptr<float>(), batch, m, n, k);
    return y;
}

// TASK matrix_vector | rows=32, columns=32 | x=rand(rows, columns), b=rand(columns) | x @ b
__global__ void kernel(const float* x, const float* b, float* y, int rows, int columns) {
    const int row = blockIdx.x * 4 + threadIdx.x / 32, lane = threadIdx.x % 32;
    if (row < rows) {
        float sum = 0;
        for (int c = lane; c < columns; c += 32) sum += x[row * columns + c] * b[c];
        for (int apart = 16; apart; apart /= 2) sum += __shfl_down_sync(~0u, sum, apart);
        if (lane == 0) y[row] = sum;
    }
}

Tensor forward(Tensor x, Tensor b) {
    const int rows = x.size(0), columns = x.size(1);
    auto y = torch::empty({rows}, x.options());
    kernel<<<(rows + 4 - 1) / 4, THREADS>>>(x.data_ptr<float>(), b.data_ptr<float>(), y.data_ptr<float>(), rows, columns);
    return y;
}

// TASK row_max | rows=16, columns=128 | x=rand(rows, columns) | x.amax(1)
__global__ void kernel(const float* x, float* y, int columns) {
    __shared__ float partial[THREADS];
    float peak = -INFINITY;
    for (int c = threadIdx.x; c < columns; c += THREADS) peak = fmaxf(peak, x[blockIdx.x * columns + c]);
    partial[threadIdx.x] = peak;
    __syncthreads();
    for (int half = THREADS / 2; half; half /= 2) {
        if (threadIdx.x < half) partial[threadIdx.x] = fmaxf(partial[threadIdx.x], partial[threadIdx.x + half]);
        __syncthreads();
    }
    if (threadIdx.x == 0) y[blockIdx.x] = partial[0];
}

Tensor forward(Tensor x) {
    const int rows = x.size(0), columns = x.size(1);
    auto y = torch::empty({rows}, x.options());
    kernel<<<rows, THREADS>>>(x.data_ptr<float>(), y.data_ptr<float>(), columns);
    return y;
}

// TASK softmax | rows=16, columns=128 | x=randn(rows, columns) | x.softmax(1)
__global__ void kernel(const float* x, float* y, int columns) {
    __shared__ float partial[4];
    const int start = blockIdx.x * columns;
    float peak = -INFINITY, sum = 0;
    for (int c = threadIdx.x; c < columns; c += THREADS) peak = fmaxf(peak, x[start + c]);
    for (int apart = 16; apart; apart /= 2) peak = fmaxf(peak, __shfl_xor_sync(~0u, peak, apart));
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = peak;
    __syncthreads();
    peak = fmaxf(fmaxf(partial[0], partial[1]), fmaxf(partial[2], partial[3]));
    __syncthreads();
    for (int c = threadIdx.x; c < columns; c += THREADS) sum += y[start + c] = expf(x[start + c] - peak);
    for (int apart = 16; apart; apart /= 2) sum += __shfl_xor_sync(~0u, sum, apart);
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = sum;
    __syncthreads();
    sum = partial[0] + partial[1] + partial[2] + partial[3];
    for (int c = threadIdx.x; c < columns; c += THREADS) y[start + c] /= sum;
}

Tensor forward(Tensor x) {
    const int rows = x.size(0), columns = x.size(1);
    auto y = torch::empty({rows, columns}, x.options());
    kernel<<<rows, THREADS>>>(x.data_ptr<float>(), y.data_ptr<float>(), columns);
    return y;
}

// TASK log_sum_exp | rows=128, columns=32 | x=rand(rows, columns) | x.logsumexp(1)
__global__ void kernel(const float* x, float* y, int rows, int columns) {
    const int row = blockIdx.x * THREADS + threadIdx.x;
    if (row < rows) {
        float peak = -INFINITY, sum = 0;
        for (int c = 0; c < columns; ++c) peak = fmaxf(peak, x[row * columns + c]);
        for (int c = 0; c < columns; ++c) sum += expf(x[row * columns + c] - peak);
        y[row] = peak + logf(sum);
    }
}

Tensor forward(Tensor x) {
    const int rows = x.size(0), columns = x.size(1);
    auto y = torch::empty({rows}, x.options());
    kernel<<<(rows + THREADS - 1) / THREADS, THREADS>>>(x.data_ptr<float>(), y.data_ptr<float>(), rows, columns);
    return y;
}

// TASK rms_norm | rows=16, columns=128 | x=randn(rows, columns), b=rand(columns) | x * (x.square().mean(1, True) + 1e-5).rsqrt() * b
__global__ void kernel(const float* x, const float* b, float* y, int columns) {
    __shared__ float total;
    const int start = blockIdx.x * columns;
    if (threadIdx.x == 0) total = 0;
    __syncthreads();
    float sum = 0;
    for (int c = threadIdx.x; c < columns; c += THREADS) sum += x[start + c] * x[start + c];
    atomicAdd(&total, sum);
    __syncthreads();
    const float scale = 1 / sqrtf(total / columns + 1e-5f);
    for (int c = threadIdx.x; c < columns; c += THREADS) y[start + c] = x[start + c] * scale * b[c];
}

Tensor forward(Tensor x, Tensor b) {
    const int rows = x.size(0), columns = x.size(1);
    auto y = torch::empty({rows, columns}, x.options());
    kernel<<<rows, THREADS>>>(x.data_ptr<float>(), b.data_ptr<float>(), y.data_ptr<float>(), columns);
    return y;
}

// TASK column_mean | rows=128, columns=128 | x=rand(rows, columns) | x.mean(0)
__global__ void kernel(const float* x, float* y, int rows, int columns) {
    const int column = blockIdx.x * THREADS + threadIdx.x;
    if (column < columns) {
        float sum = 0;
        for (int r = 0; r < rows; ++r) sum += x[r * columns + column];
        y[column] = sum / rows;
    }
}

Tensor forward(Tensor x) {
    const int rows = x.size(0), columns = x.size(1);
    auto y = torch::empty({columns}, x.options());
    kernel<<<(columns + THREADS - 1) / THREADS, THREADS>>>(x.data_ptr<float>(), y.data_ptr<float>(), rows, columns);
    return y;
}

// TASK squared_error | n=1024 | x=rand(n), b=rand(n) | (x - b).square().mean()
__global__ void kernel(const float* x, const float* b, float* y, int n) {
    __shared__ float partial[THREADS];
    const int i = blockIdx.x * THREADS + threadIdx.x;
    const float difference = i < n ? x[i] - b[i] : 0;
    partial[threadIdx.x] = difference * difference;
    __syncthreads();
    for (int half = THREADS / 2; half; half /= 2) {
        if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
        __syncthreads();
    }
    if (threadIdx.x == 0) atomicAdd(y, partial[0] / n);
}

Tensor forward(Tensor x, Tensor b) {
    const int n = x.size(0);
    auto y = torch::zeros({}, x.options());
    kernel<<<(n + THREADS - 1) / THREADS, THREADS>>>(x.data_ptr<float>(), b.data_ptr<float>(), y.data_ptr<float>(), n);
    return y;
}

// TASK running_sum | rows=8, columns=128 | x=rand(rows, columns) | x.cumsum(1)
__global__ void kernel(const float* x, float* y, int columns) {
    __shared__ float sums[THREADS];
    const int t = threadIdx.x, row = blockIdx.x * columns;
    float carried = 0;
    for (int start = 0; start < columns; start += THREADS) {
        sums[t] = start + t < columns ? x[row + start + t] : 0;
        __syncthreads();
        for (int apart = 1; apart < THREADS; apart *= 2) {
            const float before = t >= apart ? sums[t - apart] : 0;
            __syncthreads();
            sums[t] += before;
            __syncthreads();
        }
        if (start + t < columns) y[row + start + t] = carried + sums[t];
        carried += sums[THREADS - 1];
        __syncthreads();
    }
}

Tensor forward(Tensor x) {
    const int rows = x.size(0), columns = x.size(1);
    auto y = torch::empty({rows, columns}, x.options());
    kernel<<<rows, THREADS>>>(x.data_ptr<float>(), y.data_ptr<float>(), columns);
    return y;
}

// TASK row_argmax | rows=128, columns=32 | x=rand(rows, columns) | x.argmax(1)
__global__ void kernel(const float* x, int64_t* y, int rows, int columns) {
    const int row = blockIdx.x * THREADS + threadIdx.x;
    if (row < rows) {
        float peak = -INFINITY;
        int best = 0;
        for (int c = 0; c < columns; ++c)
            if (const float value = x[row * columns + c]; value > peak) peak = value, best = c;
        y[row] = best;
    }
}

Tensor forward(Tensor x) {
    const int rows = x.size(0), columns = x.size(1);
    auto y = torch::empty({rows}, x.options().dtype(torch::kInt64));
    kernel<<<(rows + THREADS - 1) / THREADS, THREADS>>>(x.data_ptr<float>(), y.data_ptr<int64_t>(), rows, columns);
    return y;
}

// TASK stencil | rows=4, length=256 | x=randn(rows, length) | torch.nn.functional.avg_pool1d(x, 3, 1, 1)
__global__ void kernel(const float* x, float* y, int length) {
    __shared__ float window[130];
    const int first = blockIdx.x * THREADS, row = blockIdx.y * length;
    for (int t = threadIdx.x; t < THREADS + 2; t += THREADS)
        window[t] = first + t >= 1 && first + t - 1 < length ? x[row + first + t - 1] : 0;
    __syncthreads();
    const int t = threadIdx.x;
    if (first + t < length) y[row + first + t] = (window[t] + window[t + 1] + window[t + 2]) / 3;
}

Tensor forward(Tensor x) {
    const int rows = x.size(0), length = x.size(1);
    auto y = torch::empty({rows, length}, x.options());
    kernel<<<dim3((length + THREADS - 1) / THREADS, rows), THREADS>>>(x.data_ptr<float>(), y.data_ptr<float>(), length);
    return y;
}

// TASK convolution | batch=2, channels=4, height=16, width=16 | x=rand(batch, channels, height, width), b=randn(1, channels, 3, 3) | torch.nn.functional.conv2d(x, b, padding=1)
__global__ void kernel(const float* x, const float* b, float* y, int channels, int height, int width) {
    const int column = blockIdx.x * TILE + threadIdx.x, row = blockIdx.y * TILE + threadIdx.y, image = blockIdx.z;
    if (row < height && column < width) {
        float sum = 0;
        for (int c = 0; c < channels; ++c)
            for (int tap = 0; tap < 9; ++tap) {
                const int r = row + tap / 3 - 1, s = column + tap % 3 - 1;
                if (r >= 0 && r < height && s >= 0 && s < width) sum += b[c * 9 + tap] * x[((image * channels + c) * height + r) * width + s];
            }
        y[(image * height + row) * width + column] = sum;
    }
}

Tensor forward(Tensor x, Tensor b) {
    const int batch = x.size(0), channels = x.size(1), height = x.size(2), width = x.size(3);
    auto y = torch::empty({batch, 1, height, width}, x.options());
    const dim3 grid((width + TILE - 1) / TILE, (height + TILE - 1) / TILE, batch);
    kernel<<<grid, dim3(TILE, TILE)>>>(x.data_ptr<float>(), b.data_ptr<float>(), y.data_ptr<float>(), channels, height, width);
    return y;
}

// TASK max_pool | planes=4, height=16, width=16 | x=rand(planes, height, width) | torch.nn.functional.max_pool2d(x, 2)
__global__ void kernel(const float* x, float* y, int planes, int height, int width) {
    const int across = width / 2, down = height / 2, i = blockIdx.x * THREADS + threadIdx.x;
    const int column = i % across, row = i / across % down, plane = i / across / down;
    if (plane < planes) {
        float peak = -INFINITY;
        for (int tap = 0; tap < 4; ++tap) peak = fmaxf(peak, x[(plane * height + 2 * row + tap / 2) * width + 2 * column + tap % 2]);
        y[i] = peak;
    }
}

Tensor forward(Tensor x) {
    const int planes = x.size(0), height = x.size(1), width = x.size(2);
    auto y = torch::empty({planes, height / 2, width / 2}, x.options());
    kernel<<<(y.numel() + THREADS - 1) / THREADS, THREADS>>>(x.data_ptr<float>(), y.data_ptr<float>(), planes, height, width);
    return y;
}
