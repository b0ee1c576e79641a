#include <torch/extension.h>

__global__ void mix(const int* x, int* y, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    const unsigned a = x[i], b = x[n - 1 - i];
    y[i] = (((a | b) - (a & b)) + (a << 3) + a + max(x[i], 17)) & 0xFFFFF;
}

torch::Tensor forward(torch::Tensor x) {
    auto y = torch::empty_like(x);
    mix<<<(x.numel() + 31) / 32, 32>>>(x.data_ptr<int>(), y.data_ptr<int>(), x.numel());
    return y;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("forward", &forward); }
