// For an extension that defines functions with CPython's own API, to spare pybind11's time.
#pragma once
#include <Python.h>
#include <kv/aten.h>
#include <kv/pybind.h>

inline bool THPVariable_Check(PyObject* value) { return kv::call<bool>("is_instance", "Tensor", kv::share(value)); }
inline at::Tensor THPVariable_Unpack(PyObject* value) { return kv::from_python<at::Tensor>(kv::share(value)); }
inline PyObject* THPVariable_Wrap(const at::Tensor& tensor) { return Py_NewRef(tensor.defined() ? static_cast<PyObject*>(tensor.ref.object) : Py_None); }

#define HANDLE_TH_ERRORS try {
#define END_HANDLE_TH_ERRORS \
    } catch (const std::exception& error) { \
        PyErr_SetString(PyExc_RuntimeError, error.what()); \
        return nullptr; \
    }

namespace pybind11 {

template <class T> T reinterpret_borrow(PyObject* value) { return T(object(kv::share(value))); }
template <class T> T reinterpret_steal(PyObject* value) {
    T result = reinterpret_borrow<T>(value);
    Py_DECREF(value);
    return result;
}

}  // namespace pybind11
