// What the patched copies of torch's tensor headers call. A CUDA tensor here is a CPU tensor that Python knows to be one.
#pragma once

namespace at { class TensorBase; }

namespace kv {
bool is_on_device(const at::TensorBase& tensor);
void* address_of(const at::TensorBase& tensor);
}  // namespace kv
