// Stand-ins for c10's value types and checks.
#pragma once
#include <kv/bridge.h>

#ifdef __CUDACC__
#define KV_HOST_DEVICE __host__ __device__
#else
#define KV_HOST_DEVICE
#endif

#define TORCH_CHECK(condition, ...) \
    if (!(condition)) { ::kv::fail(::c10::check_message("Expected " #condition " to be true, but got false.", ##__VA_ARGS__)); }
#define TORCH_CHECK_VALUE TORCH_CHECK
#define TORCH_CHECK_TYPE TORCH_CHECK
#define TORCH_CHECK_INDEX TORCH_CHECK
#define TORCH_INTERNAL_ASSERT TORCH_CHECK
#define AT_ASSERT(...) do { TORCH_CHECK(__VA_ARGS__) } while (false)
#define AT_ASSERTM AT_ASSERT
#define AT_ERROR(...) do { ::kv::fail(::c10::str(__VA_ARGS__)); } while (false)
#define TORCH_WARN(...) (void)::c10::str(__VA_ARGS__);
#define TORCH_WARN_ONCE TORCH_WARN

namespace c10 {

using std::make_optional;
using std::nullopt;
using std::nullopt_t;
using std::optional;
using std::string_view;
struct Half;
struct BFloat16;
struct Float8_e5m2;
struct Float8_e4m3fn;

template <class... Parts>
std::string str(const Parts&... parts) {
    std::string whole;
    ((whole += kv::show(parts)), ...);
    return whole;
}
template <class... Parts>
std::string check_message(const char* otherwise, const Parts&... parts) { return sizeof...(parts) ? str(parts...) : otherwise; }

#define KV_SCALAR_TYPES(X) \
    X(uint8_t, Byte, 0) X(int8_t, Char, 1) X(int16_t, Short, 2) X(int, Int, 3) X(int64_t, Long, 4) X(c10::Half, Half, 5) \
    X(float, Float, 6) X(double, Double, 7) X(bool, Bool, 11) X(c10::BFloat16, BFloat16, 15) \
    X(c10::Float8_e5m2, Float8_e5m2, 23) X(c10::Float8_e4m3fn, Float8_e4m3fn, 24) \
    X(uint16_t, UInt16, 27) X(uint32_t, UInt32, 28) X(uint64_t, UInt64, 29)
#define KV_ENUMERATOR(type, name, code) name = code,
enum class ScalarType : int8_t { KV_SCALAR_TYPES(KV_ENUMERATOR) };
template <class T> struct CppTypeToScalarType;
namespace impl { template <ScalarType> struct ScalarTypeToCPPType; }
#define KV_SCALAR_TRAITS(cpp, name, code) \
    constexpr ScalarType k##name = ScalarType::name; \
    template <> struct CppTypeToScalarType<cpp> : std::integral_constant<ScalarType, ScalarType::name> {}; \
    template <> struct impl::ScalarTypeToCPPType<ScalarType::name> { using type = cpp; };
KV_SCALAR_TYPES(KV_SCALAR_TRAITS)

enum class DeviceType : int8_t { CPU, CUDA };
enum class Layout : int8_t { Strided };
enum class MemoryFormat : int8_t { Contiguous, Preserve, ChannelsLast, ChannelsLast3d };
constexpr DeviceType kCPU = DeviceType::CPU, kCUDA = DeviceType::CUDA;
constexpr Layout kStrided = Layout::Strided;
using DeviceIndex = int8_t;

struct Device {
    using Type = DeviceType;
    DeviceType type_;
    DeviceIndex index_;
    Device(DeviceType type, DeviceIndex index = -1) : type_(type), index_(index) {}
    Device(const std::string& name) : Device(name.rfind("cuda", 0) == 0 ? kCUDA : kCPU, name.size() > 4 ? 0 : -1) {}
    DeviceType type() const { return type_; }
    DeviceIndex index() const { return index_; }
    bool has_index() const { return index_ >= 0; }
    bool is_cuda() const { return type_ == kCUDA; }
    bool is_cpu() const { return type_ == kCPU; }
    std::string str() const { return is_cuda() ? "cuda:0" : "cpu"; }
    bool operator==(const Device& other) const { return type_ == other.type_ && index_ == other.index_; }
    bool operator!=(const Device& other) const { return !(*this == other); }
};

// There is one device, so a guard has nothing to switch.
struct DeviceGuard { explicit DeviceGuard(Device) {} };
struct OptionalDeviceGuard { explicit OptionalDeviceGuard(std::optional<Device> = {}) {} };
struct InferenceMode { InferenceMode(bool = true) {} };

template <class T>
class ArrayRef {
    const T* data_ = nullptr;
    size_t size_ = 0;

  public:
    using value_type = T;
    using iterator = const T*;
    constexpr ArrayRef() {}
    constexpr ArrayRef(const T& one) : data_(&one), size_(1) {}
    KV_HOST_DEVICE constexpr ArrayRef(const T* data, size_t size) : data_(data), size_(size) {}
    constexpr ArrayRef(const T* begin, const T* end) : data_(begin), size_(end - begin) {}
    template <class A> ArrayRef(const std::vector<T, A>& items) : ArrayRef(items.data(), items.size()) {}
    template <size_t N> constexpr ArrayRef(const std::array<T, N>& items) : ArrayRef(items.data(), N) {}
    template <size_t N> constexpr ArrayRef(const T (&items)[N]) : ArrayRef(items, N) {}
    constexpr ArrayRef(const std::initializer_list<T>& items) : ArrayRef(items.begin(), items.size()) {}
    constexpr const T* begin() const { return data_; }
    constexpr const T* end() const { return data_ + size_; }
    constexpr const T* data() const { return data_; }
    constexpr size_t size() const { return size_; }
    constexpr bool empty() const { return !size_; }
    constexpr const T& operator[](size_t index) const { return data_[index]; }
    const T& at(size_t index) const { TORCH_CHECK(index < size_, "ArrayRef: invalid index"); return data_[index]; }
    const T& front() const { return at(0); }
    const T& back() const { return at(size_ - 1); }
    ArrayRef slice(size_t start, size_t count) const { TORCH_CHECK(start + count <= size_, "ArrayRef: invalid slice"); return {data_ + start, count}; }
    ArrayRef slice(size_t start) const { return slice(start, size_ - start); }
    std::vector<T> vec() const { return std::vector<T>(begin(), end()); }
    bool equals(ArrayRef other) const { return vec() == other.vec(); }
};
#define KV_ARRAY_EQUALITY(Left, Right) \
    template <class T> bool operator==(Left a, Right b) { return ArrayRef<T>(a).equals(b); } \
    template <class T> bool operator!=(Left a, Right b) { return !ArrayRef<T>(a).equals(b); }
KV_ARRAY_EQUALITY(ArrayRef<T>, ArrayRef<T>)
KV_ARRAY_EQUALITY(const std::vector<T>&, ArrayRef<T>)
KV_ARRAY_EQUALITY(ArrayRef<T>, const std::vector<T>&)
using IntArrayRef = ArrayRef<int64_t>;

template <class T>
struct OptionalArrayRef {
    std::optional<ArrayRef<T>> items;
    OptionalArrayRef() = default;
    OptionalArrayRef(std::nullopt_t) {}
    OptionalArrayRef(const std::optional<ArrayRef<T>>& given) : items(given) {}
    OptionalArrayRef(const T& one) : items(ArrayRef<T>(one)) {}
    OptionalArrayRef(const std::initializer_list<T>& given) : items(ArrayRef<T>(given)) {}
    template <class U, class = std::enable_if_t<std::is_convertible_v<const U&, ArrayRef<T>> && !std::is_convertible_v<const U&, T>>>
    OptionalArrayRef(const U& given) : items(ArrayRef<T>(given)) {}
};
using OptionalIntArrayRef = OptionalArrayRef<int64_t>;

template <class T>
struct List : std::vector<T> {
    using std::vector<T>::vector;
};

struct Scalar {
    kv::Ref value = kv::integer(0);
    Scalar() = default;
    template <class T, std::enable_if_t<std::is_arithmetic_v<T>, int> = 0>
    Scalar(T number) : value(kv::to_python(number)) {}
    template <class T, std::enable_if_t<std::is_same_v<T, Half> || std::is_same_v<T, BFloat16>, int> = 0>
    Scalar(T number) : Scalar(float(number)) {}
    template <class T> T to() const {
        if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) return kv::call<T>("builtin", "int", value);
        else return T(kv::as_real(value));
    }
    double toDouble() const { return to<double>(); }
    float toFloat() const { return to<float>(); }
    int toInt() const { return to<int>(); }
    int64_t toLong() const { return to<int64_t>(); }
    bool toBool() const { return to<bool>(); }
};

inline int64_t maybe_wrap_dim(int64_t dim, int64_t rank) {
    if (rank < 1) rank = 1;
    TORCH_CHECK(-rank <= dim && dim < rank, "Dimension out of range (expected to be in range of [", -rank, ", ", rank - 1, "], but got ", dim, ")");
    return dim < 0 ? dim + rank : dim;
}

}  // namespace c10

namespace kv {
#define KV_CONVERT_ENUM(Type) \
    template <> struct Convert<c10::Type> { \
        static Ref to(c10::Type value) { return call("constant", #Type, int(value)); } \
        static c10::Type from(const Ref& value) { return c10::Type(call<int>("code", #Type, value)); } \
    };
KV_CONVERT_ENUM(ScalarType)
KV_CONVERT_ENUM(Layout)
KV_CONVERT_ENUM(MemoryFormat)
template <> struct Convert<c10::Device> {
    static Ref to(c10::Device device) { return call("constant", "DeviceType", int(device.type())); }
    static c10::Device from(const Ref& value) { return call<int>("code", "DeviceType", value) ? c10::Device(c10::kCUDA, 0) : c10::kCPU; }
};
template <> struct Convert<c10::Scalar> {
    static Ref to(const c10::Scalar& scalar) { return scalar.value; }
    static c10::Scalar from(const Ref& value) { c10::Scalar scalar; scalar.value = coerce("number", value); return scalar; }
};
template <class T> struct Convert<c10::ArrayRef<T>> : ToList {
    static Ref to(c10::ArrayRef<T> items) { return ToList::to(items); }
    static c10::IntArrayRef from(const Ref& value) { Ref items = coerce("integers", value); return {interned(items), size_t(length(items))}; }
};
template <class T> struct Convert<c10::List<T>> : ToList {};
template <class T> struct Convert<c10::OptionalArrayRef<T>> {
    static Ref to(const c10::OptionalArrayRef<T>& given) { return to_python(given.items); }
};
}  // namespace kv

namespace caffe2 {
struct TypeMeta {
    c10::ScalarType type;
    template <class T> static TypeMeta Make() { return {c10::CppTypeToScalarType<T>::value}; }
    c10::ScalarType toScalarType() const { return type; }
    size_t itemsize() const { return kv::call<size_t>("attribute", type, "itemsize"); }
    std::string name() const { return kv::show(type); }
};
#define KV_TYPE_EQUALITY(Left, Right, left, right) \
    inline bool operator==(Left a, Right b) { return left == right; } \
    inline bool operator!=(Left a, Right b) { return left != right; }
KV_TYPE_EQUALITY(TypeMeta, TypeMeta, a.type, b.type)
KV_TYPE_EQUALITY(TypeMeta, c10::ScalarType, a.type, b)
KV_TYPE_EQUALITY(c10::ScalarType, TypeMeta, a, b.type)
}  // namespace caffe2

template <> struct kv::Convert<caffe2::TypeMeta> { static Ref to(caffe2::TypeMeta meta) { return to_python(meta.type); } };

namespace c10 {

class TensorOptions {
    std::optional<ScalarType> dtype_;
    std::optional<Device> device_;
    std::optional<MemoryFormat> format_;

  public:
    TensorOptions() {}
    TensorOptions(ScalarType type) : dtype_(type) {}
    TensorOptions(caffe2::TypeMeta meta) : dtype_(meta.type) {}
    TensorOptions(Layout) {}
    TensorOptions(MemoryFormat format) : format_(format) {}
    template <class... Arguments, class = std::enable_if_t<std::is_constructible_v<Device, Arguments&&...>>>
    TensorOptions(Arguments&&... arguments) : device_(Device(arguments...)) {}

    TensorOptions dtype(std::optional<ScalarType> type) const { TensorOptions copy = *this; copy.dtype_ = type; return copy; }
    TensorOptions dtype(caffe2::TypeMeta meta) const { return dtype(meta.type); }
    template <class T> TensorOptions dtype() const { return dtype(CppTypeToScalarType<T>::value); }
    TensorOptions device(std::optional<Device> where) const { TensorOptions copy = *this; copy.device_ = where; return copy; }
    template <class First, class... Rest>
    TensorOptions device(const First& first, Rest... rest) const { return device(std::optional<Device>(Device(first, rest...))); }
    TensorOptions memory_format(std::optional<MemoryFormat> format) const { TensorOptions copy = *this; copy.format_ = format; return copy; }
    TensorOptions layout(std::optional<Layout>) const { return *this; }
    TensorOptions requires_grad(std::optional<bool>) const { return *this; }
    TensorOptions pinned_memory(std::optional<bool>) const { return *this; }

    caffe2::TypeMeta dtype() const { return {dtype_.value_or(kFloat)}; }
    Device device() const { return device_.value_or(kCPU); }
    Layout layout() const { return kStrided; }
    std::optional<ScalarType> dtype_opt() const { return dtype_; }
    std::optional<Device> device_opt() const { return device_; }
    std::optional<MemoryFormat> memory_format_opt() const { return format_; }
    std::optional<Layout> layout_opt() const { return {}; }
    std::optional<bool> pinned_memory_opt() const { return {}; }
};

inline TensorOptions dtype(ScalarType type) { return type; }
inline TensorOptions dtype(caffe2::TypeMeta meta) { return meta; }
template <class T> TensorOptions dtype() { return CppTypeToScalarType<T>::value; }
inline TensorOptions device(Device where) { return where; }
inline TensorOptions layout(Layout) { return {}; }
inline TensorOptions requires_grad(bool = true) { return {}; }
inline ScalarType typeMetaToScalarType(caffe2::TypeMeta meta) { return meta.type; }
inline size_t elementSize(ScalarType type) { return caffe2::TypeMeta{type}.itemsize(); }
inline bool isFloatingType(ScalarType type) {
    return type == kFloat || type == kDouble || type == kHalf || type == kBFloat16 || type == kFloat8_e5m2 || type == kFloat8_e4m3fn;
}
inline const char* toString(ScalarType type) {
#define KV_TYPE_NAME(cpp, name, code) if (type == ScalarType::name) return #name;
    KV_SCALAR_TYPES(KV_TYPE_NAME)
    return "UNKNOWN_SCALAR";
}

// The bodies copied from ATen's own headers call these.
inline IntArrayRef fromIntArrayRefSlow(IntArrayRef sizes) { return sizes; }
inline std::optional<ScalarType> optTypeMetaToScalarType(std::optional<ScalarType> type) { return type; }
namespace impl {
inline std::optional<MemoryFormat> check_tensor_options_and_extract_memory_format(const TensorOptions& options, std::optional<MemoryFormat> format) {
    return format ? format : options.memory_format_opt();
}
}  // namespace impl

}  // namespace c10
