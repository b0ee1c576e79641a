// kernels.cu for Oclgrind. It has no shuffles, so the softmax reduces through local memory.
#define TILE 32
#define THREADS 256
#define CHANNELS 16

kernel void matmul(global const float* a, global const float* b, global float* c, int n) {
    local float left[TILE][TILE], right[TILE][TILE];
    const int x = get_local_id(0), y = get_local_id(1), row = get_global_id(1), column = get_global_id(0);
    float sum = 0;
    for (int start = 0; start < n; start += TILE) {
        left[y][x] = row < n && start + x < n ? a[row * n + start + x] : 0;
        right[y][x] = column < n && start + y < n ? b[(start + y) * n + column] : 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < TILE; ++k) sum += left[y][k] * right[k][x];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (row < n && column < n) c[row * n + column] = sum;
}

float block_reduce(local float* partial, float value, bool adds) {
    const int t = get_local_id(0);
    partial[t] = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int step = THREADS / 2; step > 0; step /= 2) {
        if (t < step) partial[t] = adds ? partial[t] + partial[t + step] : fmax(partial[t], partial[t + step]);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    return partial[0];
}

kernel void softmax(global const float* x, global float* y, int n) {
    local float peaks[THREADS], sums[THREADS];
    x += get_group_id(0) * n;
    y += get_group_id(0) * n;
    float peak = -INFINITY, sum = 0;
    for (int i = get_local_id(0); i < n; i += THREADS) peak = fmax(peak, x[i]);
    peak = block_reduce(peaks, peak, false);
    for (int i = get_local_id(0); i < n; i += THREADS) sum += y[i] = exp(x[i] - peak);
    sum = block_reduce(sums, sum, true);
    for (int i = get_local_id(0); i < n; i += THREADS) y[i] /= sum;
}

kernel void convolution(global const float* x, global const float* w, global float* y, int n) {
    const int column = get_global_id(0), row = get_global_id(1), out = get_global_id(2);
    if (row >= n || column >= n) return;
    float sum = 0;
    for (int in = 0; in < CHANNELS; ++in)
        for (int down = 0; down < 3; ++down)
            for (int across = 0; across < 3; ++across) {
                const int r = row + down - 1, c = column + across - 1;
                if (r >= 0 && r < n && c >= 0 && c < n)
                    sum += x[(in * n + r) * n + c] * w[((out * CHANNELS + in) * 3 + down) * 3 + across];
            }
    y[(out * n + row) * n + column] = sum;
}

kernel void add(global const float* a, global const float* b, global float* y, int n) {
    const int i = get_global_id(0);
    if (i < n) y[i] = a[i] + b[i];
}
