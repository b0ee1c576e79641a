#include <torch/extension.h>

__global__ void fused(const float* x, const float* w, float* y, int rows, int length, int taps) {
    const int half = length / 2, i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= rows * half) return;
    float best = -INFINITY;
    for (int place = i % half * 2; place < i % half * 2 + 2; ++place) {
        float sum = 0.25f;
        for (int t = 0; t < taps; ++t)
            if (const int at = place + t - 2; at >= 0 && at < length) sum += w[t] * x[i / half * length + at];
        best = fmaxf(best, sum > 0 ? sum : 0.1f * sum);
    }
    y[i] = fminf(best, 3.5f);
}

torch::Tensor forward(torch::Tensor x, torch::Tensor w) {
    auto y = torch::empty({x.size(0), 1, x.size(2) / 2}, x.options());
    fused<<<(y.numel() + 63) / 64, 64>>>(x.data_ptr<float>(), w.data_ptr<float>(), y.data_ptr<float>(), x.size(0), x.size(2), w.size(2));
    return y;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("forward", &forward); }
