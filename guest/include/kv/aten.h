// at::Tensor as a handle on a Python tensor. The three .inc files are written for each build, and hold
// only what the candidate's source names (see thin.py).
#pragma once
#include <kv/wanted.inc>
#include <kv/accessor.h>
#include <kv/c10.h>
#include <kv/dispatch.h>

namespace at {

using namespace c10;
class Tensor;
using TensorList = ArrayRef<Tensor>;
using ITensorListRef = TensorList;
using Generator = std::nullptr_t;
namespace indexing { struct TensorIndex; }
namespace Reduction { enum Reduction { None, Mean, Sum, END }; }
struct NoGradGuard { NoGradGuard() {} };

struct DeprecatedTypeProperties {
    ScalarType type;
    bool cuda;
    bool is_cuda() const { return cuda; }
    ScalarType scalarType() const { return type; }
    DeviceType device_type() const { return cuda ? kCUDA : kCPU; }
    operator TensorOptions() const { return TensorOptions(type).device(device_type()); }
    bool operator==(const DeprecatedTypeProperties& other) const { return type == other.type && cuda == other.cuda; }
    bool operator!=(const DeprecatedTypeProperties& other) const { return !(*this == other); }
};

class Tensor {
    template <class Result, class... Arguments>
    Result query(const char* name, const Arguments&... arguments) const { return kv::call<Result>("query", ref, name, arguments...); }
    template <class T>
    T* typed_pointer() const {
        constexpr ScalarType wanted = CppTypeToScalarType<std::remove_const_t<T>>::value;
        TORCH_CHECK(scalar_type() == wanted, "expected scalar type ", toString(wanted), " but found ", toString(scalar_type()));
        return static_cast<T*>(data_ptr());
    }
    template <class T, size_t N>
    T* accessor_pointer() const {
        TORCH_CHECK(dim() == N, "TensorAccessor expected ", N, " dims but tensor has ", dim());
        return typed_pointer<T>();
    }

  public:
    kv::Ref ref;
    Tensor() = default;
    Tensor(const Tensor&) = default;
    Tensor& operator=(const Tensor& other) & { ref = other.ref; return *this; }
    // Assigning to a temporary, as in x[0] = y, writes through it.
    Tensor& operator=(const Tensor& other) && { return copy_(other); }
    Tensor& operator=(const Scalar& value) && { return fill_(value); }

    bool defined() const { return ref.object; }
    void reset() { ref = kv::Ref(); }
    bool is_same(const Tensor& other) const { return ref.object == other.ref.object; }
    IntArrayRef sizes() const { return defined() ? query<IntArrayRef>("size") : IntArrayRef(kv::interned(kv::list({kv::integer(0)})), 1); }
    IntArrayRef strides() const { return query<IntArrayRef>("stride"); }
    int64_t size(int64_t dim) const { return defined() ? query<int64_t>("size", dim) : 0; }
    int64_t stride(int64_t dim) const { return query<int64_t>("stride", dim); }
    int64_t dim() const { return defined() ? query<int64_t>("dim") : 1; }
    int64_t ndimension() const { return dim(); }
    int64_t numel() const { return defined() ? query<int64_t>("numel") : 0; }
    int64_t storage_offset() const { return query<int64_t>("storage_offset"); }
    int64_t element_size() const { return query<int64_t>("element_size"); }
    size_t itemsize() const { return element_size(); }
    size_t nbytes() const { return numel() * element_size(); }
    bool is_cuda() const { return defined() && query<bool>("is_cuda"); }
    bool is_cpu() const { return defined() && !is_cuda(); }
    bool is_sparse() const { return false; }
    bool is_floating_point() const { return isFloatingType(scalar_type()); }
    bool requires_grad() const { return defined() && query<bool>("requires_grad"); }
    bool is_contiguous(MemoryFormat format = MemoryFormat::Contiguous) const { return !defined() || kv::call<bool>("is_contiguous", ref, format); }
    MemoryFormat suggest_memory_format() const {
        if (is_contiguous()) return MemoryFormat::Contiguous;
        if (is_contiguous(MemoryFormat::ChannelsLast)) return MemoryFormat::ChannelsLast;
        return is_contiguous(MemoryFormat::ChannelsLast3d) ? MemoryFormat::ChannelsLast3d : MemoryFormat::Contiguous;
    }
    ScalarType scalar_type() const { return query<ScalarType>("dtype"); }
    caffe2::TypeMeta dtype() const { return {scalar_type()}; }
    Layout layout() const { return kStrided; }
    Device device() const { return query<Device>("device"); }
    DeviceIndex get_device() const { return device().index(); }
    TensorOptions options() const { return TensorOptions(scalar_type()).device(device()); }
    DeprecatedTypeProperties type() const { return {scalar_type(), is_cuda()}; }

    void* data_ptr() const { return reinterpret_cast<void*>(query<int64_t>("data_ptr")); }
    void* mutable_data_ptr() const { return data_ptr(); }
    const void* const_data_ptr() const { return data_ptr(); }
    template <class T> T* data_ptr() const { return typed_pointer<T>(); }
    template <class T> T* mutable_data_ptr() const { return typed_pointer<T>(); }
    template <class T> const T* const_data_ptr() const { return typed_pointer<T>(); }
    template <class T> T* data() const { return typed_pointer<T>(); }
    Tensor data() const { return detach(); }
    template <class T> T item() const { return item().to<T>(); }

    template <class T, size_t N>
    TensorAccessor<T, N> accessor() const& { return {accessor_pointer<T, N>(), sizes().data(), strides().data()}; }
    template <class T, size_t N, template <class> class Traits = DefaultPtrTraits, class Index = int64_t>
    GenericPackedTensorAccessor<T, N, Traits, Index> generic_packed_accessor() const& { return {accessor_pointer<T, N>(), sizes().data(), strides().data()}; }
    template <class T, size_t N, template <class> class Traits = DefaultPtrTraits>
    PackedTensorAccessor64<T, N, Traits> packed_accessor64() const& { return generic_packed_accessor<T, N, Traits>(); }
    template <class T, size_t N, template <class> class Traits = DefaultPtrTraits>
    PackedTensorAccessor32<T, N, Traits> packed_accessor32() const& {
        TORCH_CHECK(numel() <= INT32_MAX, "numel needs to be smaller than int32_t max; otherwise, please use packed_accessor64");
        return generic_packed_accessor<T, N, Traits, int32_t>();
    }
    template <class T, size_t N> void accessor() && = delete;
    template <class T, size_t N, template <class> class Traits = DefaultPtrTraits> void packed_accessor32() && = delete;
    template <class T, size_t N, template <class> class Traits = DefaultPtrTraits> void packed_accessor64() && = delete;

    Tensor contiguous(MemoryFormat format = MemoryFormat::Contiguous) const { return is_contiguous(format) ? *this : __dispatch_contiguous(format); }
    Tensor cpu() const { return to(TensorOptions(kCPU)); }
    Tensor cuda() const { return to(TensorOptions(kCUDA)); }
    Tensor toType(ScalarType type) const { return to(type); }
    Tensor to(caffe2::TypeMeta meta, bool non_blocking = false, bool copy = false) const { return to(meta.type, non_blocking, copy); }
    Tensor to(Device where, caffe2::TypeMeta meta, bool non_blocking = false, bool copy = false) const { return to(where, meta.type, non_blocking, copy); }
    const Tensor& set_requires_grad(bool) const { return *this; }
    const Tensor& requires_grad_(bool = true) const { return *this; }

    Tensor operator[](int64_t index) const { return select(0, index); }
    Tensor operator[](const Tensor& index) const { return select(0, index.item<int64_t>()); }
    Tensor index(std::initializer_list<indexing::TensorIndex> indices) const { return index(ArrayRef<indexing::TensorIndex>(indices)); }
    Tensor index(ArrayRef<indexing::TensorIndex> indices) const;
    template <class Value> Tensor& index_put_(ArrayRef<indexing::TensorIndex> indices, const Value& value);
    template <class Value> Tensor& index_put_(std::initializer_list<indexing::TensorIndex> indices, const Value& value) {
        return index_put_(ArrayRef<indexing::TensorIndex>(indices), value);
    }

#define KV_METHOD_DECLARATIONS
#include <kv/methods.inc>
#undef KV_METHOD_DECLARATIONS
};

}  // namespace at

namespace kv {

template <> struct Convert<at::Tensor> {
    static Ref to(const at::Tensor& tensor) { return tensor.ref; }
    static at::Tensor from(const Ref& value) { at::Tensor tensor; tensor.ref = coerce("Tensor", value); return tensor; }
};

// An operator's results may be undefined tensors, which an argument may not be.
template <class T> struct Returned { static T from(const Ref& value) { return from_python<T>(value); } };
template <> struct Returned<at::Tensor> { static at::Tensor from(const Ref& value) { at::Tensor tensor; tensor.ref = value; return tensor; } };

template <class Result, class... Arguments>
Result aten(const char* name, const Arguments&... arguments) { return Returned<Result>::from(call("aten", name, arguments...)); }

}  // namespace kv

namespace at {

#include <kv/methods.inc>
#include <kv/functions.inc>

#define KV_OPERATOR(symbol, name) \
    inline Tensor operator symbol(const Tensor& a, const Tensor& b) { return kv::call<Tensor>("operate", name, a, b); } \
    inline Tensor operator symbol(const Tensor& a, const Scalar& b) { return kv::call<Tensor>("operate", name, a, b); } \
    inline Tensor operator symbol(const Scalar& a, const Tensor& b) { return kv::call<Tensor>("operate", name, a, b); }
#define KV_ARITHMETIC(symbol, name) \
    KV_OPERATOR(symbol, name) \
    template <class T, class = std::enable_if_t<std::is_same_v<std::remove_reference_t<T>, Tensor>>> \
    Tensor& operator symbol##=(T&& a, const Tensor& b) { kv::call("operate", "i" name, a, b); return a; } \
    template <class T, class = std::enable_if_t<std::is_same_v<std::remove_reference_t<T>, Tensor>>> \
    Tensor& operator symbol##=(T&& a, const Scalar& b) { kv::call("operate", "i" name, a, b); return a; }
KV_ARITHMETIC(+, "add") KV_ARITHMETIC(-, "sub") KV_ARITHMETIC(*, "mul") KV_ARITHMETIC(/, "truediv")
KV_OPERATOR(%, "mod") KV_OPERATOR(&, "and_") KV_OPERATOR(|, "or_") KV_OPERATOR(^, "xor")
KV_OPERATOR(<, "lt") KV_OPERATOR(<=, "le") KV_OPERATOR(>, "gt") KV_OPERATOR(>=, "ge") KV_OPERATOR(==, "eq") KV_OPERATOR(!=, "ne")
inline Tensor operator-(const Tensor& a) { return kv::call<Tensor>("operate", "neg", a); }
inline Tensor operator~(const Tensor& a) { return kv::call<Tensor>("operate", "invert", a); }

inline std::optional<Device> device_of(const Tensor& tensor) { return tensor.defined() ? std::optional(tensor.device()) : std::nullopt; }
inline int64_t numel(const Tensor& tensor) { return tensor.numel(); }
inline int64_t size(const Tensor& tensor, int64_t dim) { return tensor.size(dim); }

inline Tensor from_blob(void* data, IntArrayRef sizes, OptionalIntArrayRef strides, const TensorOptions& options) {
    return kv::call<Tensor>("from_blob", int64_t(data), sizes, strides, options.dtype());
}
inline Tensor from_blob(void* data, IntArrayRef sizes, const TensorOptions& options = {}) { return from_blob(data, sizes, std::nullopt, options); }

struct Context {
    bool deterministicAlgorithms() const { return kv::call<bool>("is_deterministic"); }
    bool userEnabledCuDNN() const { return true; }
    void setBenchmarkCuDNN(bool) {}
    void setDeterministicCuDNN(bool) {}
    void setAllowTF32CuDNN(bool) {}
    void setAllowTF32CuBLAS(bool) {}
};
inline Context& globalContext() { static Context context; return context; }

namespace indexing {

constexpr std::nullopt_t None = std::nullopt;
struct EllipsisIndexType {};
constexpr EllipsisIndexType Ellipsis;

struct Slice {
    kv::Ref ref;
    Slice(std::optional<int64_t> start = None, std::optional<int64_t> stop = None, std::optional<int64_t> step = None)
        : ref(kv::call("builtin", "slice", start, stop, step)) {}
};

struct TensorIndex {
    kv::Ref ref;
    TensorIndex(std::nullopt_t) {}
    TensorIndex(EllipsisIndexType) : ref(kv::call("constant", "Ellipsis", 0)) {}
    TensorIndex(const char*) : TensorIndex(Ellipsis) {}
    template <class T, class = std::enable_if_t<std::is_integral_v<T>>> TensorIndex(T index) : ref(kv::to_python(index)) {}
    TensorIndex(const Slice& slice) : ref(slice.ref) {}
    TensorIndex(const Tensor& tensor) : ref(tensor.ref) {}
};

inline kv::Ref as_tuple(ArrayRef<TensorIndex> indices) {
    kv::Ref items = kv::list();
    for (const TensorIndex& index : indices) kv::append(items, index.ref);
    return kv::call("builtin", "tuple", items);
}

}  // namespace indexing

inline Tensor Tensor::index(ArrayRef<indexing::TensorIndex> indices) const { return kv::call<Tensor>("operate", "getitem", *this, as_tuple(indices)); }
template <class Value>
Tensor& Tensor::index_put_(ArrayRef<indexing::TensorIndex> indices, const Value& value) {
    kv::call("operate", "setitem", *this, as_tuple(indices), value);
    return *this;
}

}  // namespace at

#ifdef KV_WANTS_STREAMS
#define KV_PRINTABLE(Type) inline std::ostream& operator<<(std::ostream& out, const Type& value) { return out << kv::show(value); }
namespace c10 { KV_PRINTABLE(IntArrayRef) KV_PRINTABLE(ScalarType) KV_PRINTABLE(Device) }
namespace caffe2 { KV_PRINTABLE(TypeMeta) }
namespace at { KV_PRINTABLE(Tensor) }
namespace c10 {
inline std::ostream& operator<<(std::ostream& out, const TensorOptions& options) {
    return out << "TensorOptions(dtype=" << options.dtype().type << ", device=" << options.device() << ")";
}
}
#endif
