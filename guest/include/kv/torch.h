// <torch/all.h>: the commonest parts of torch::nn::functional, forwarded to their Python twins.
#pragma once
#include <kv/types.h>
#ifdef KV_WANTS_LIBRARY
#include <kv/library.h>
#endif

namespace torch::cuda {
inline bool is_available() { return true; }
inline size_t device_count() { return 1; }
inline void synchronize(int64_t = -1) { kv::call("cudart", "cudaDeviceSynchronize"); }
}  // namespace torch::cuda

#ifdef KV_WANTS_FUNCTIONAL
namespace torch::nn::functional {

struct Keywords {
    kv::Ref pairs = kv::list();
    template <class T> void set(const char* name, const T& value) { kv::append(pairs, kv::list({kv::to_python(name), kv::to_python(value)})); }
};

// One integer for every dimension, or one each.
struct Expanding {
    std::vector<int64_t> sizes;
    Expanding(int64_t size) : sizes{size} {}
    Expanding(std::initializer_list<int64_t> given) : sizes(given) {}
    Expanding(const std::vector<int64_t>& given) : sizes(given) {}
    Expanding(IntArrayRef given) : sizes(given.vec()) {}
};

#define KV_OPTION(Type, name) auto& name(const Type& value) { set(#name, value); return *this; }
#define KV_SIZES(name) auto& name(const Expanding& value) { set(#name, value.sizes); return *this; }
#define KV_FUNCTION(name, Options) \
    inline Tensor name(const Tensor& input, const Options& options) { return kv::call<Tensor>("functional", #name, options.pairs, input); }
#define KV_DEFAULTED(name, Options) \
    KV_FUNCTION(name, Options) inline Tensor name(const Tensor& input) { return name(input, Options()); }

struct InPlaceOptions : Keywords { KV_OPTION(bool, inplace) };
struct LeakyReLUFuncOptions : Keywords { KV_OPTION(double, negative_slope) KV_OPTION(bool, inplace) };
struct GELUFuncOptions : Keywords { KV_OPTION(std::string, approximate) };
struct DropoutFuncOptions : Keywords { KV_OPTION(double, p) KV_OPTION(bool, training) KV_OPTION(bool, inplace) };
struct NormalizeFuncOptions : Keywords { KV_OPTION(double, p) KV_OPTION(int64_t, dim) KV_OPTION(double, eps) };
struct SoftmaxFuncOptions : Keywords { SoftmaxFuncOptions(int64_t dim) { set("dim", dim); } };
struct LayerNormFuncOptions : Keywords {
    LayerNormFuncOptions(std::vector<int64_t> shape) { set("normalized_shape", shape); }
    KV_OPTION(Tensor, weight) KV_OPTION(Tensor, bias) KV_OPTION(double, eps)
};
struct GroupNormFuncOptions : Keywords {
    GroupNormFuncOptions(int64_t groups) { set("num_groups", groups); }
    KV_OPTION(Tensor, weight) KV_OPTION(Tensor, bias) KV_OPTION(double, eps)
};
using ReLUFuncOptions = InPlaceOptions;
using LogSoftmaxFuncOptions = SoftmaxFuncOptions;

KV_DEFAULTED(relu, ReLUFuncOptions) KV_DEFAULTED(leaky_relu, LeakyReLUFuncOptions) KV_DEFAULTED(gelu, GELUFuncOptions)
KV_DEFAULTED(dropout, DropoutFuncOptions) KV_DEFAULTED(normalize, NormalizeFuncOptions)
KV_FUNCTION(softmax, SoftmaxFuncOptions) KV_FUNCTION(log_softmax, LogSoftmaxFuncOptions)
KV_FUNCTION(layer_norm, LayerNormFuncOptions) KV_FUNCTION(group_norm, GroupNormFuncOptions)

inline Tensor linear(const Tensor& input, const Tensor& weight, const Tensor& bias = {}) {
    return kv::call<Tensor>("functional", "linear", kv::list(), input, weight, bias);
}

#define KV_CONVOLUTION(name, Options, more) \
    struct Options : Keywords { KV_OPTION(Tensor, bias) KV_OPTION(int64_t, groups) KV_SIZES(stride) KV_SIZES(padding) KV_SIZES(dilation) more }; \
    inline Tensor name(const Tensor& input, const Tensor& weight, const Options& options = {}) { \
        return kv::call<Tensor>("functional", #name, options.pairs, input, weight); \
    }
#define KV_CONVOLUTIONS(n) \
    KV_CONVOLUTION(conv##n, Conv##n##FuncOptions, ) KV_CONVOLUTION(conv_transpose##n, ConvTranspose##n##FuncOptions, KV_SIZES(output_padding))
KV_CONVOLUTIONS(1d) KV_CONVOLUTIONS(2d) KV_CONVOLUTIONS(3d)

}  // namespace torch::nn::functional
#endif
