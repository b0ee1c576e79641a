// The approximate instructions, whose last bits only a GPU can tell.
#include <torch/extension.h>

__global__ void approximate(const float* x, float* y, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    const float v = x[i];
    const float results[] = {__expf(v), __logf(v), __sinf(v), __cosf(v), rsqrtf(v), __fdividef(1, v)};
    for (int k = 0; k < 6; ++k) y[k * n + i] = results[k];
}

torch::Tensor forward(torch::Tensor x) {
    auto y = torch::empty({6, x.numel()}, x.options());
    approximate<<<(x.numel() + 127) / 128, 128>>>(x.data_ptr<float>(), y.data_ptr<float>(), x.numel());
    return y;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("forward", &forward); }
