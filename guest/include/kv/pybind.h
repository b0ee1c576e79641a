// The part of pybind11 that kernel extensions use: modules, functions and Python objects.
#pragma once
#include <kv/binding.h>

struct _object;  // CPython's PyObject

namespace pybind11 {

using cast_error = kv::CastError;
using error_already_set = c10::Error;
using ssize_t = int64_t;
struct value_error : std::runtime_error { using std::runtime_error::runtime_error; };
struct type_error : std::runtime_error { using std::runtime_error::runtime_error; };
struct gil_scoped_release { gil_scoped_release() {} };  // bound functions already run without the lock
struct gil_scoped_acquire { gil_scoped_acquire() {} };
template <class...> struct call_guard {};

template <class Item>
struct iterator {
    kv::Ref items;
    int64_t at;
    Item operator*() const { return kv::from_python<Item>(kv::item(items, at)); }
    iterator& operator++() { ++at; return *this; }
    bool operator!=(const iterator&) const { return at < kv::length(items); }
};

struct accessor;

struct object {
    static constexpr const char* kind = "object";
    kv::Ref ref;
    object() = default;
    explicit object(const kv::Ref& value) : ref(value) {}
    template <class T> T cast() const { return kv::from_python<T>(ref); }
    _object* ptr() const { return static_cast<_object*>(ref.object); }
    bool is_none() const { return !ref.object; }
    bool is(const object& other) const { return ref.object == other.ref.object; }
    explicit operator bool() const { return true; }
    template <class Key> bool contains(const Key& key) const { return kv::call<bool>("operate", "contains", ref, key); }
    template <class Name> accessor attr(const Name& name) const;
    template <class Key> accessor operator[](const Key& key) const;
    template <class... Arguments> object operator()(const Arguments&... arguments) const {
        return object(kv::call("operate", "call", ref, arguments...));
    }
    iterator<object> begin() const { return {kv::call("builtin", "list", ref), 0}; }
    iterator<object> end() const { return {}; }
};
using handle = object;

// An attribute or item. Reading one that is missing fails only when its value is used.
struct accessor {
    kv::Ref owner, key;
    bool is_attribute;
    object get() const { return object(is_attribute ? kv::call("attribute", owner, key) : kv::call("operate", "getitem", owner, key)); }
    template <class T, class = std::enable_if_t<std::is_base_of_v<object, T>>> operator T() const { return T(get()); }
    template <class T> void operator=(const T& value) { kv::call(is_attribute ? "builtin" : "operate", is_attribute ? "setattr" : "setitem", owner, key, value); }
    template <class T> T cast() const { return get().cast<T>(); }
    bool is_none() const { return get().is_none(); }
    template <class Key> bool contains(const Key& item) const { return get().contains(item); }
    template <class Name> accessor attr(const Name& name) const { return get().attr(name); }
    template <class Key> accessor operator[](const Key& item) const { return get()[item]; }
    template <class... Arguments> object operator()(const Arguments&... arguments) const { return get()(arguments...); }
    iterator<object> begin() const { return get().begin(); }
    iterator<object> end() const { return {}; }
};
template <class Name> accessor object::attr(const Name& name) const { return {ref, kv::to_python(name), true}; }
template <class Key> accessor object::operator[](const Key& key) const { return {ref, kv::to_python(key), false}; }

#define KV_PYTHON_TYPE(Name, python) \
    static constexpr const char* kind = python; \
    Name() : object(kv::call("builtin", kind)) {} \
    Name(const object& value) : object(kv::call("convert", kind, value.ref)) {} \
    Name(const accessor& value) : Name(value.get()) {}
#define KV_SIZED size_t size() const { return kv::length(ref); } bool empty() const { return !size(); }
#define KV_PYTHON_VALUE(Name, python, Type) \
    struct Name : object { \
        KV_PYTHON_TYPE(Name, python) \
        template <class T, class = std::enable_if_t<std::is_convertible_v<T, Type> && !std::is_base_of_v<object, T>>> \
        Name(const T& value) : object(kv::to_python(Type(value))) {} \
        operator Type() const { return cast<Type>(); } \
    };
KV_PYTHON_VALUE(str, "str", std::string)
KV_PYTHON_VALUE(int_, "int", int64_t)
KV_PYTHON_VALUE(float_, "float", double)
KV_PYTHON_VALUE(bool_, "bool", bool)
struct none : object { static constexpr const char* kind = "None"; };
struct tuple : object { KV_PYTHON_TYPE(tuple, "tuple") KV_SIZED };
struct list : object {
    KV_PYTHON_TYPE(list, "list") KV_SIZED
    template <class T> void append(const T& item) { kv::append(ref, kv::to_python(item)); }
};
struct sequence : object {
    static constexpr const char* kind = "sequence";
    sequence(const object& value = list()) : object(value) {}
    KV_SIZED
};
struct dict : object {
    KV_PYTHON_TYPE(dict, "dict") KV_SIZED
    iterator<std::pair<object, object>> begin() const { return {kv::call("builtin", "list", attr("items")().ref), 0}; }
    iterator<std::pair<object, object>> end() const { return {}; }
};

template <class T> constexpr bool is_python = std::is_base_of_v<object, T> || std::is_same_v<T, accessor>;
template <class T, class From, class = std::enable_if_t<is_python<From>>> T cast(const From& value) { return value.template cast<T>(); }
template <class T, class = std::enable_if_t<!is_python<T>>> object cast(const T& value) { return object(kv::to_python(value)); }
template <class... T> tuple make_tuple(const T&... items) { return object(kv::list({kv::to_python(items)...})); }
template <class... T> void print(const T&... items) { kv::call("builtin", "print", items...); }
template <class Name> bool hasattr(const object& value, const Name& name) { return kv::call<bool>("builtin", "hasattr", value.ref, name); }
template <class Name> object getattr(const object& value, const Name& name) { return value.attr(name); }
inline size_t len(const object& value) { return kv::length(value.ref); }
template <class T> bool isinstance(const object& value) {
    if constexpr (is_python<T>) return kv::call<bool>("is_instance", T::kind, value.ref);
    else return false;  // pybind11 knows only the classes registered with it
}

struct arg {
    const char* name;
    kv::Ref fallback = kv::list();  // holds the default, if there is one
    explicit arg(const char* given) : name(given) {}
    template <class T> arg operator=(const T& value) const { arg copy(name); kv::append(copy.fallback, kv::to_python(value)); return copy; }
};
namespace literals { inline arg operator""_a(const char* name, size_t) { return arg(name); } }

struct module_ : object {
    using object::object;
    static module_ import(const char* name) { return module_(kv::call("import_module", name)); }
    accessor doc() const { return attr("__doc__"); }

    template <class F, class... Extra>
    module_& def(const char* name, F function, const Extra&... extra) {
        constexpr size_t named = (0 + ... + std::is_same_v<Extra, arg>);
        static_assert(!named || named == kv::Signature<F>::arity, "The number of argument annotations does not match the number of function arguments");
        kv::Ref keywords = kv::list();
        (describe(keywords, extra), ...);
        kv::call("define", ref, name, kv::bind(function), size_t(kv::Signature<F>::arity), keywords);
        return *this;
    }

  private:
    static void describe(const kv::Ref& keywords, const arg& named) { kv::append(keywords, kv::list({kv::to_python(named.name), named.fallback})); }
    template <class T> static void describe(const kv::Ref&, const T&) {}
};
using module = module_;

}  // namespace pybind11

namespace kv {
template <class T> struct Convert<T, std::enable_if_t<std::is_base_of_v<pybind11::object, T>>> {
    static Ref to(const T& value) { return value.ref; }
    static T from(const Ref& value) { return T(pybind11::object(value)); }
};
template <> struct Convert<pybind11::accessor> { static Ref to(const pybind11::accessor& value) { return value.get().ref; } };
}  // namespace kv

#include <kv/pybind_class.h>

#define PYBIND11_MODULE(name, variable) \
    static void kv_populate(::pybind11::module_&); \
    extern "C" void kv_module_init(const ::kv::Ref& target) { ::pybind11::module_ created(target); kv_populate(created); } \
    void kv_populate(::pybind11::module_& variable)
