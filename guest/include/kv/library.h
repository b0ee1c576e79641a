// <torch/library.h>. guest/custom_operators.py registers each operator with torch's own dispatcher.
#pragma once
#include <kv/aten.h>
#include <kv/binding.h>

namespace c10 {
enum class DispatchKey { CPU, CUDA, Meta, Autograd, AutogradCUDA, CompositeImplicitAutograd, CompositeExplicitAutograd, CatchAll };
}

namespace at {
enum class Tag { needs_fixed_stride_order, needs_contiguous_strides, needs_exact_strides, flexible_layout, pt2_compliant_tag };
}

namespace kv {

// A C++ type as a schema spells it.
template <class T> struct InSchema;
template <class T> std::string in_schema() { return InSchema<std::decay_t<T>>::name(); }
#define KV_IN_SCHEMA(Type, spelled) template <> struct InSchema<Type> { static std::string name() { return spelled; } };
KV_IN_SCHEMA(at::Tensor, "Tensor") KV_IN_SCHEMA(int64_t, "int") KV_IN_SCHEMA(double, "float") KV_IN_SCHEMA(bool, "bool")
KV_IN_SCHEMA(std::string, "str") KV_IN_SCHEMA(c10::Scalar, "Scalar") KV_IN_SCHEMA(c10::ScalarType, "ScalarType") KV_IN_SCHEMA(void, "()")
template <class T> struct InSchema<std::optional<T>> { static std::string name() { return in_schema<T>() + "?"; } };
template <class T> struct InSchema<std::vector<T>> { static std::string name() { return in_schema<T>() + "[]"; } };
template <class T> struct InSchema<c10::ArrayRef<T>> : InSchema<std::vector<T>> {};
template <class... T> struct InSchema<std::tuple<T...>> {
    static std::string name() {
        std::string listed;
        int place = 0;
        ((listed += (place ? ", " : "") + in_schema<T>() + " _" + std::to_string(place), ++place), ...);
        return "(" + listed + ")";
    }
};

}  // namespace kv

namespace torch {

using c10::DispatchKey;
using c10::kCPU;
using c10::kCUDA;

class Library {
    const char* space;
    c10::DispatchKey usual_key;

  public:
    Library(const char* name, c10::DispatchKey key) : space(name), usual_key(key) {}

    Library& def(const std::string& schema, std::initializer_list<at::Tag> = {}) { return kv::call("define_operator", space, schema), *this; }

    // Given only a name, it reads the schema off the function.
    template <class F, class = decltype(kv::Signature<F>::arity)>
    Library& def(std::string schema, F function, std::initializer_list<at::Tag> = {}) {
        if (schema.find('(') == std::string::npos) schema += spelled(typename kv::Signature<F>::Pointer{});
        return impl(kv::call<std::string>("define_operator", space, schema), c10::DispatchKey::CatchAll, function);
    }

    template <class F> Library& impl(const std::string& name, F function) { return impl(name, usual_key, function); }
    template <class F> Library& impl(const std::string& name, c10::DeviceType type, F function) {
        return impl(name, type == c10::kCUDA ? c10::DispatchKey::CUDA : c10::DispatchKey::CPU, function);
    }
    template <class F> Library& impl(const std::string& name, c10::DispatchKey key, F function) {
        static const char* keys[] = {"CPU", "CUDA", "Meta", "Autograd", "AutogradCUDA", "CompositeImplicitAutograd", "CompositeExplicitAutograd", ""};
        kv::call("implement_operator", space, name, keys[int(key)], kv::bind(function), size_t(kv::Signature<F>::arity));
        return *this;
    }

    Library& set_python_module(const char*, const char* = "") { return *this; }

  private:
    template <class R, class... A>
    static std::string spelled(R (*)(A...)) { return kv::in_schema<std::tuple<A...>>() + " -> " + kv::in_schema<R>(); }
};

}  // namespace torch

#define TORCH_FN(function) (function)
#define KV_LIBRARY(space, key, variable, number) \
    static void kv_library_##number(::torch::Library&); \
    static const bool kv_is_queued_##number = ::kv::after_loading([] { \
        ::torch::Library library(#space, ::c10::DispatchKey::key); \
        kv_library_##number(library); \
    }); \
    void kv_library_##number(::torch::Library& variable)
#define KV_NUMBERED_LIBRARY(...) KV_LIBRARY(__VA_ARGS__)
#define TORCH_LIBRARY_IMPL(space, key, variable) KV_NUMBERED_LIBRARY(space, key, variable, __COUNTER__)
#define TORCH_LIBRARY(space, variable) TORCH_LIBRARY_IMPL(space, CatchAll, variable)
#define TORCH_LIBRARY_FRAGMENT TORCH_LIBRARY
