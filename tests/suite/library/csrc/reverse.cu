#include <torch/extension.h>

__global__ void reverse_kernel(float* x, bool waits) {
    __shared__ float tile[64];
    tile[threadIdx.x] = x[threadIdx.x];
    if (waits) __syncthreads();
    x[threadIdx.x] = tile[63 - threadIdx.x];  // the racing load
}

__global__ void count_kernel(int* total) { atomicAdd(total, 1); }

void reverse(torch::Tensor x, bool waits) { reverse_kernel<<<1, 64>>>(x.data_ptr<float>(), waits); }

int count_in(bool is_managed) {
    int* total;
    is_managed ? cudaMallocManaged(&total, sizeof(int)) : cudaMallocHost(&total, sizeof(int));
    *total = 5;
    count_kernel<<<2, 32>>>(total);
    cudaDeviceSynchronize();
    const int found = *total;
    is_managed ? cudaFree(total) : cudaFreeHost(total);
    return found;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
    m.def("reverse", &reverse);
    m.def("count_in", &count_in);
}
