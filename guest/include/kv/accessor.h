// Tensor accessors, usable in kernels.
#pragma once
#include <kv/c10.h>

namespace at {

template <class T> struct DefaultPtrTraits { using PtrType = T*; };
#ifdef __CUDACC__
template <class T> struct RestrictPtrTraits { using PtrType = T* __restrict__; };
#endif

template <class T, size_t N, template <class> class Traits = DefaultPtrTraits, class Index = int64_t>
struct TensorAccessor {
    T* data_;
    const Index *sizes_, *strides_;
    KV_HOST_DEVICE T* data() const { return data_; }
    KV_HOST_DEVICE Index size(Index dim) const { return sizes_[dim]; }
    KV_HOST_DEVICE Index stride(Index dim) const { return strides_[dim]; }
    KV_HOST_DEVICE decltype(auto) operator[](Index i) const {
        if constexpr (N == 1) return (data_[strides_[0] * i]);
        else return TensorAccessor<T, N - 1, Traits, Index>{data_ + strides_[0] * i, sizes_ + 1, strides_ + 1};
    }
};

template <class T, size_t N, template <class> class Traits = DefaultPtrTraits, class Index = int64_t>
struct GenericPackedTensorAccessor {
    T* data_;
    Index sizes_[N], strides_[N];
    GenericPackedTensorAccessor(T* data, const int64_t* sizes, const int64_t* strides) : data_(data) {
        for (size_t i = 0; i < N; ++i) sizes_[i] = sizes[i], strides_[i] = strides[i];
    }
    KV_HOST_DEVICE T* data() const { return data_; }
    KV_HOST_DEVICE Index size(Index dim) const { return sizes_[dim]; }
    KV_HOST_DEVICE Index stride(Index dim) const { return strides_[dim]; }
    KV_HOST_DEVICE decltype(auto) operator[](Index i) const { return TensorAccessor<T, N, Traits, Index>{data_, sizes_, strides_}[i]; }
};

template <class T, size_t N, template <class> class Traits = DefaultPtrTraits>
using PackedTensorAccessor32 = GenericPackedTensorAccessor<T, N, Traits, int32_t>;
template <class T, size_t N, template <class> class Traits = DefaultPtrTraits>
using PackedTensorAccessor64 = GenericPackedTensorAccessor<T, N, Traits, int64_t>;

}  // namespace at
