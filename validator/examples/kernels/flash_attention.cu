#include <torch/extension.h>

constexpr int TILE = 16, WIDEST = 32;

// A thread owns a query. Keys and values pass through shared memory a tile at a time.
__global__ void attention(const float* q, const float* k, const float* v, float* out, int length, int width) {
    __shared__ float keys[TILE][WIDEST], values[TILE][WIDEST];
    const int query = blockIdx.x * TILE + threadIdx.x, head = blockIdx.y * length;
    float top = -INFINITY, sum = 0, mixed[WIDEST] = {}, scores[TILE];
    for (int start = 0; start < length; start += TILE) {
        const int count = min(TILE, length - start);
        for (int d = 0; threadIdx.x < count && d < width; ++d) {
            keys[threadIdx.x][d] = k[(head + start + threadIdx.x) * width + d];
            values[threadIdx.x][d] = v[(head + start + threadIdx.x) * width + d];
        }
        __syncthreads();
        if (query < length) {
            float next = top;
            for (int j = 0; j < count; ++j) {
                float dot = 0;
                for (int d = 0; d < width; ++d) dot += q[(head + query) * width + d] * keys[j][d];
                scores[j] = dot * rsqrtf(width);
                next = fmaxf(next, scores[j]);
            }
            const float rescale = expf(top - next);
            sum *= rescale;
            for (int d = 0; d < width; ++d) mixed[d] *= rescale;
            for (int j = 0; j < count; ++j) {
                const float weight = expf(scores[j] - next);
                sum += weight;
                for (int d = 0; d < width; ++d) mixed[d] += weight * values[j][d];
            }
            top = next;
        }
        __syncthreads();
    }
    for (int d = 0; query < length && d < width; ++d) out[(head + query) * width + d] = mixed[d] / sum;
}

torch::Tensor forward(torch::Tensor q, torch::Tensor k, torch::Tensor v) {
    const int length = q.size(2), width = q.size(3);
    TORCH_CHECK(width <= WIDEST, "the heads are too wide");
    auto out = torch::empty_like(q);
    attention<<<dim3((length + TILE - 1) / TILE, q.size(0) * q.size(1)), TILE>>>(
        q.data_ptr<float>(), k.data_ptr<float>(), v.data_ptr<float>(), out.data_ptr<float>(), length, width);
    return out;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("forward", &forward); }
