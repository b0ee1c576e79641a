// One warp for each tile of 16 by 16. The sums' last bits show the order and the rounding inside a tensor core.
#include <mma.h>
#include <torch/extension.h>

using namespace nvcuda::wmma;

__global__ void product(const half* a, const half* b, float* c, int n, int k) {
    fragment<matrix_a, 16, 16, 16, half, row_major> left;
    fragment<matrix_b, 16, 16, 16, half, row_major> right;
    fragment<accumulator, 16, 16, 16, float> sum;
    fill_fragment(sum, 0);
    for (int at = 0; at < k; at += 16) {
        load_matrix_sync(left, a + blockIdx.x * 16 * k + at, k);
        load_matrix_sync(right, b + at * n + blockIdx.y * 16, n);
        mma_sync(sum, left, right, sum);
    }
    store_matrix_sync(c + blockIdx.x * 16 * n + blockIdx.y * 16, sum, n, mem_row_major);
}

torch::Tensor forward(torch::Tensor a, torch::Tensor b) {
    const int m = a.size(0), k = a.size(1), n = b.size(1);
    TORCH_CHECK(m % 16 == 0 && n % 16 == 0 && k % 16 == 0, "each side must be a multiple of 16");
    auto c = torch::empty({m, n}, a.options().dtype(torch::kFloat32));
    product<<<dim3(m / 16, n / 16), 32>>>((half*)a.data_ptr(), (half*)b.data_ptr(), c.data_ptr<float>(), n, k);
    return c;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("forward", &forward); }
