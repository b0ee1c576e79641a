#include <torch/extension.h>

__global__ void loss(const float* x, const float* target, float* y, int n) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
        const float gelu = 0.5f * x[i] * (1 + erff(x[i] * 0.70710678f)), apart = fabsf(gelu - target[i]);
        const float huber = apart < 1.5f ? 0.5f * apart * apart : 1.5f * (apart - 0.75f);
        y[i] = huber / (1 + __expf(-target[i])) + log1pf(apart) * tanhf(x[i] / 3);
    }
}

torch::Tensor forward(torch::Tensor x, torch::Tensor target) {
    auto y = torch::empty_like(x);
    loss<<<2, 32>>>(x.data_ptr<float>(), target.data_ptr<float>(), y.data_ptr<float>(), x.numel());
    return y;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("forward", &forward); }
