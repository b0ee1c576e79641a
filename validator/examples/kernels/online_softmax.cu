#include <torch/extension.h>

// One warp for each row. A single pass keeps the maximum and the sum, rescaled whenever the maximum grows.
__global__ void softmax(const float* x, float* y, int columns) {
    const float* row = x + int64_t(blockIdx.x) * columns;
    float top = -1e30f, sum = 0;
    for (int c = threadIdx.x; c < columns; c += 32) {
        const float next = fmaxf(top, row[c]);
        sum = sum * expf(top - next) + expf(row[c] - next);
        top = next;
    }
    for (int apart = 16; apart; apart /= 2) {
        const float other_top = __shfl_xor_sync(~0u, top, apart), other_sum = __shfl_xor_sync(~0u, sum, apart);
        const float next = fmaxf(top, other_top);
        sum = sum * expf(top - next) + other_sum * expf(other_top - next);
        top = next;
    }
    for (int c = threadIdx.x; c < columns; c += 32) y[int64_t(blockIdx.x) * columns + c] = expf(row[c] - top) / sum;
}

torch::Tensor forward(torch::Tensor x) {
    auto y = torch::empty_like(x);
    softmax<<<x.size(0), 32>>>(x.data_ptr<float>(), y.data_ptr<float>(), x.size(1));
    return y;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("forward", &forward); }
