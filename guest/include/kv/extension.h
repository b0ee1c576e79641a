// <torch/extension.h>
#pragma once
#include <kv/pybind.h>
#include <kv/torch.h>
#ifdef KV_WANTS_PYTHON
#include <kv/python_api.h>
#endif

namespace py = pybind11;

namespace torch {
template <class F> F wrap_pybind_function(F function) { return function; }
}  // namespace torch
