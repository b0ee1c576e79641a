// Uses much of the thin header and the stand-in runtime. Every route computes relu(x) for an 8 x 100 input.
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAGuard.h>
#include <cublas_v2.h>
#include <cudnn.h>
#include <pybind11/stl.h>
#include <torch/extension.h>

namespace F = torch::nn::functional;
__constant__ float floor_value;

template <typename scalar_t>
__global__ void rectify(const torch::PackedTensorAccessor32<scalar_t, 2, torch::RestrictPtrTraits> x, scalar_t* y) {
    const scalar_t value = x[blockIdx.x][threadIdx.x];
    y[blockIdx.x * x.size(1) + threadIdx.x] = float(value) > floor_value ? value : scalar_t(0);
}

torch::Tensor by_kernel(const torch::Tensor& x) {
    const at::cuda::OptionalCUDAGuard guard(device_of(x));
    const float zero = 0;
    C10_CUDA_CHECK(cudaMemcpyToSymbol(floor_value, &zero, sizeof zero));
    auto y = torch::empty(x.sizes(), torch::TensorOptions().dtype(x.dtype()).device(torch::kCUDA));
    AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, x.scalar_type(), "rectify", [&] {
        rectify<<<x.size(0), x.size(-1), 0, at::cuda::getCurrentCUDAStream()>>>(
            x.packed_accessor32<scalar_t, 2, torch::RestrictPtrTraits>(), y.data_ptr<scalar_t>());
    });
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return y;
}

torch::Tensor by_copies(const torch::Tensor& x) {
    std::vector<float> host(x.numel());
    cudaMemcpy(host.data(), x.data_ptr(), x.nbytes(), cudaMemcpyDeviceToHost);
    std::transform(host.begin(), host.end(), host.begin(), [](float v) { return std::max(v, 0.f); });
    float* block;
    cudaMalloc(&block, x.nbytes());
    cudaMemset(block, 0, x.nbytes());
    cudaMemcpy(block, host.data(), x.nbytes(), cudaMemcpyHostToDevice);
    auto y = torch::from_blob(block, x.sizes(), x.options()).clone();
    cudaFree(block);
    return y;
}

torch::Tensor by_gemm(const torch::Tensor& x) {
    auto reversal = torch::eye(8, x.options()).flip({0}), y = torch::empty({100, 8}, x.options());
    const float one = 1, zero = 0;
    cublasSgemm(at::cuda::getCurrentCUDABlasHandle(), CUBLAS_OP_N, CUBLAS_OP_T, 8, 100, 8, &one, reversal.data_ptr<float>(), 8,
                x.data_ptr<float>(), 100, &zero, y.data_ptr<float>(), 8);
    return y.t().flip({0}).relu_();
}

torch::Tensor by_operators(const torch::Tensor& x) {
    auto weight = torch::tensor({1.0f}).to(x.device()).view({1, 1, 1, 1});
    auto same = at::conv2d(x.unsqueeze(0).unsqueeze(0), weight, torch::Tensor(), {1, 1}).squeeze();
    auto [peak, index] = torch::max(torch::stack({same, torch::zeros_like(x)}), 0);
    auto y = torch::empty_like(x);
    at::add_out(y, torch::cat({peak.slice(1, 0, 40), peak.narrow(1, 40, 60)}, 1), x, 0);
    y[0] = 2 * y[0] / 2;
    y += 0.0;
    return F::dropout(F::linear(y, torch::eye(100, x.options())), F::DropoutFuncOptions().training(false));
}

std::tuple<torch::Tensor, std::vector<torch::Tensor>> forward(torch::Tensor x) {
    std::map<std::string, bool> facts{{"type", x.type().is_cuda()}, {"sizes", x.sizes() == torch::IntArrayRef({8, 100})}};
    for (const auto& [name, holds] : facts) TORCH_CHECK(holds, name, x.sizes(), x.dtype(), x.device());
    TORCH_CHECK(torch::equal(by_kernel(x.to(torch::kHalf)), x.to(torch::kHalf).relu()));
    auto eighths = x.to(torch::kFloat8_e4m3fn);
    TORCH_CHECK(eighths.is_floating_point());
    TORCH_CHECK(eighths.element_size() == 1 && eighths.data_ptr<c10::Float8_e4m3fn>() + 1 > eighths.data_ptr());
    TORCH_CHECK(x.abs().sum().item<float>() > 0);
    bool threw = false;
    try { x.data_ptr<double>(); } catch (const c10::Error&) { threw = true; }
    TORCH_CHECK(threw);
    return {by_kernel(x), {by_copies(x), by_gemm(x), by_operators(x)}};
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("forward", &forward); }
