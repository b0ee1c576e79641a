#include <torch/extension.h>

constexpr int THREADS = 256;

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

// One block for each row.
__global__ void softmax_kernel(const float* x, float* y, int dim) {
    x += (size_t)blockIdx.x * dim;
    y += (size_t)blockIdx.x * dim;
    float peak = -INFINITY, sum = 0;
    for (int i = threadIdx.x; i < dim; i += THREADS) peak = fmaxf(peak, x[i]);
    peak = block_reduce(peak, [](float a, float b) { return fmaxf(a, b); });
    for (int i = threadIdx.x; i < dim; i += THREADS) sum += expf(x[i] - peak);
    sum = block_reduce(sum, [](float a, float b) { return a + b; });
    for (int i = threadIdx.x; i < dim; i += THREADS) y[i] = expf(x[i] - peak) / sum;
}

torch::Tensor forward(torch::Tensor x) {
    TORCH_CHECK(x.is_cuda() && x.dim() == 2, "x must be a CUDA matrix");
    x = x.contiguous();
    auto y = torch::empty_like(x);
    softmax_kernel<<<x.size(0), THREADS>>>(x.data_ptr<float>(), y.data_ptr<float>(), x.size(1));
    return y;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("forward", &forward); }
