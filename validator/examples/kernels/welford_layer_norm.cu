#include <torch/extension.h>

__global__ void layer_norm(const float* x, const float* gain, const float* bias, float* y, int columns) {
    const float* row = x + int64_t(blockIdx.x) * columns;
    float count = 0, mean = 0, squares = 0;
    for (int c = threadIdx.x; c < columns; c += 32) {
        const float delta = row[c] - mean;
        count += 1;
        mean += delta / count;
        squares += delta * (row[c] - mean);
    }
    for (int apart = 16; apart; apart /= 2) {
        const float other_count = __shfl_xor_sync(~0u, count, apart), delta = __shfl_xor_sync(~0u, mean, apart) - mean;
        const float share = other_count / fmaxf(count + other_count, 1);
        squares += __shfl_xor_sync(~0u, squares, apart) + delta * delta * count * share;
        mean += delta * share;
        count += other_count;
    }
    const float scale = rsqrtf(squares / columns + 1e-5f);
    for (int c = threadIdx.x; c < columns; c += 32)
        y[int64_t(blockIdx.x) * columns + c] = (row[c] - mean) * scale * gain[c] + bias[c];
}

torch::Tensor forward(torch::Tensor x, torch::Tensor gain, torch::Tensor bias) {
    auto y = torch::empty_like(x);
    layer_norm<<<x.size(0), 32>>>(x.data_ptr<float>(), gain.data_ptr<float>(), bias.data_ptr<float>(), y.data_ptr<float>(), x.size(1));
    return y;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("forward", &forward); }
