// The ways round pybind11's functions by which fast extensions are called.
#include <ATen/cuda/EmptyTensor.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/python_variable.h>
#include <torch/extension.h>

__global__ void shift(const float* x, float* y, float by) { y[blockIdx.x] = x[blockIdx.x] + by; }

struct Shifter {
    float by;
    explicit Shifter(float given) : by(given) {}
    at::Tensor run(const at::Tensor& x, int times) const {
        at::Tensor y(at::detail::empty_cuda(x.sizes(), at::kFloat, x.device(), std::nullopt));
        shift<<<x.numel(), 1>>>(x.data_ptr<float>(), y.data_ptr<float>(), times * by);
        return y;
    }
};

static PyObject* add_one(PyObject*, PyObject* given) {
    HANDLE_TH_ERRORS
    TORCH_CHECK(THPVariable_Check(given), "no tensor");
    const at::Tensor& x = THPVariable_Unpack(given);
    return THPVariable_Wrap(Shifter(1).run(x, 1));
    END_HANDLE_TH_ERRORS
}

static PyMethodDef functions[] = {{"add_one", add_one, METH_O, nullptr}, {}};

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
    py::class_<Shifter>(m, "Shifter").def(py::init<float>()).def("run", &Shifter::run, py::arg("x"), py::arg("times") = 1);
    PyModule_AddFunctions(m.ptr(), functions);
    m.attr("again") = py::reinterpret_steal<py::object>(PyCFunction_New(functions, nullptr));
}
