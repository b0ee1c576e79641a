// Uses torch::nn, which the thin headers lack, beside what extensions commonly ask of a CUDA tensor.
#include <torch/extension.h>
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAGuard.h>
__global__ void relu(const float* x, float* y, int64_t n) {
    int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (i < n) y[i] = fmaxf(x[i], 0);
}
torch::Tensor forward(torch::Tensor x) {
    TORCH_CHECK(x.is_cuda() && x.type().is_cuda() && x.device().index() == 0);
    const at::cuda::CUDAGuard guard(x.device());
    const c10::DeviceGuard other(x.device());
    x = torch::nn::Identity()(x).contiguous();
    auto y = torch::empty(x.sizes(), x.options());
    auto t = torch::tensor({1.f, 2.f}).to(torch::kCUDA).to(torch::kHalf);
    TORCH_CHECK(t.is_cuda() && t.cpu().is_cpu() && torch::zeros({2}).is_cpu());
    relu<<<(x.numel() + 255) / 256, 256, 0, at::cuda::getCurrentCUDAStream()>>>(x.data_ptr<float>(), y.data_ptr<float>(), x.numel());
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return y * 1;
}
TORCH_LIBRARY(real_headers, m) { m.def("relu(Tensor x) -> Tensor"); m.impl("relu", torch::kCUDA, &forward); }
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("forward", &forward); }
