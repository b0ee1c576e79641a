// The bridge from a candidate's C++ to Python, where real PyTorch does the work.
// Kept to declarations, since every candidate parses it; runtime/bridge.cpp has the definitions.
#pragma once
#include <array>
#include <cassert>
#include <cfloat>
#include <climits>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <initializer_list>
#include <limits>
#include <optional>
#include <stdexcept>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

namespace c10 {
inline namespace thin {  // so that it differs from the real one, in a library that has both
struct Error : std::exception {
    std::string message;
    explicit Error(std::string text);
    const char* what() const noexcept override;
    const char* what_without_backtrace() const noexcept { return what(); }
};
}  // namespace thin
}  // namespace c10

namespace kv {

// A counted reference to a Python object. Null stands for None.
struct Ref {
    void* object = nullptr;
    Ref() = default;
    Ref(const Ref&);
    Ref& operator=(const Ref&);
    ~Ref();
};

struct CastError : std::runtime_error {
    using std::runtime_error::runtime_error;
};

Ref invoke(const char* helper, std::initializer_list<Ref> arguments);
Ref share(void* object);  // a further reference to a PyObject
Ref integer(int64_t), real(double), boolean(bool), text(const char*, size_t), list(std::initializer_list<Ref> = {});
void append(const Ref& list, const Ref& item);
int64_t length(const Ref&);
Ref item(const Ref&, int64_t index);
// These follow pybind11's rules, and throw CastError.
Ref coerce(const char* kind, const Ref&);
int64_t as_integer(const Ref&, int64_t lowest, int64_t highest);
double as_real(const Ref&);
bool as_boolean(const Ref&);
std::string as_text(const Ref&);
const int64_t* interned(const Ref& integers);  // storage that never moves, for an ArrayRef
[[noreturn]] void fail(const std::string& message);

template <class T, class = void>
struct Convert;

template <class T>
Ref to_python(const T& value) { return Convert<std::decay_t<const T>>::to(value); }

template <class T>
T from_python(const Ref& value) { return Convert<std::decay_t<T>>::from(value); }

template <class Result = Ref, class... Arguments>
Result call(const char* helper, const Arguments&... arguments) {
    return from_python<Result>(invoke(helper, {to_python(arguments)...}));
}

template <> struct Convert<void> { static void from(const Ref&) {} };
template <> struct Convert<Ref> {
    static Ref to(const Ref& value) { return value; }
    static Ref from(const Ref& value) { return value; }
};
template <> struct Convert<bool> {
    static Ref to(bool value) { return boolean(value); }
    static bool from(const Ref& value) { return as_boolean(value); }
};
template <class T> struct Convert<T, std::enable_if_t<std::is_integral_v<T> && !std::is_same_v<T, bool>>> {
    static Ref to(T value) { return integer(int64_t(value)); }
    static T from(const Ref& value) {
        return T(as_integer(value, std::numeric_limits<T>::min(), sizeof(T) < 8 ? int64_t(std::numeric_limits<T>::max()) : INT64_MAX));
    }
};
template <class T> struct Convert<T, std::enable_if_t<std::is_floating_point_v<T>>> {
    static Ref to(T value) { return real(value); }
    static T from(const Ref& value) { return T(as_real(value)); }
};
template <> struct Convert<const char*> { static Ref to(const char* value) { return text(value, strlen(value)); } };
template <> struct Convert<std::string_view> { static Ref to(std::string_view value) { return text(value.data(), value.size()); } };
template <> struct Convert<std::string> : Convert<std::string_view> {
    static std::string from(const Ref& value) { return as_text(value); }
};
template <> struct Convert<std::nullopt_t> { static Ref to(std::nullopt_t) { return {}; } };
template <> struct Convert<std::nullptr_t> { static Ref to(std::nullptr_t) { return {}; } };
template <class T> struct Convert<std::optional<T>> {
    static Ref to(const std::optional<T>& value) { return value ? to_python(*value) : Ref(); }
    static std::optional<T> from(const Ref& value) {
        if (!value.object) return std::nullopt;
        return from_python<T>(value);
    }
};

struct ToList {
    template <class Items>
    static Ref to(const Items& items) {
        Ref result = list();
        for (const auto& one : items) append(result, to_python(one));
        return result;
    }
};
template <class T> struct Convert<std::vector<T>> : ToList {
    static std::vector<T> from(const Ref& value) {
        const Ref items = coerce("sequence", value);
        std::vector<T> result;
        for (int64_t i = 0, n = length(items); i < n; ++i) result.push_back(from_python<T>(item(items, i)));
        return result;
    }
};

inline Ref sequence_of(const Ref& value, int64_t count) {
    Ref items = coerce("sequence", value);
    if (length(items) != count) throw CastError("the sequence has the wrong length");
    return items;
}
template <class T, size_t N> struct Convert<std::array<T, N>> : ToList {
    static std::array<T, N> from(const Ref& value) {
        const Ref items = sequence_of(value, N);
        std::array<T, N> result;
        for (size_t i = 0; i < N; ++i) result[i] = from_python<T>(item(items, i));
        return result;
    }
};
template <class Tuple, class... T> struct ConvertTuple {
    template <size_t... I>
    static Ref pack(const Tuple& value, std::index_sequence<I...>) {
        return invoke("builtin", {to_python("tuple"), list({to_python(std::get<I>(value))...})});
    }
    template <size_t... I>
    static Tuple unpack(const Ref& items, std::index_sequence<I...>) { return Tuple{from_python<T>(item(items, I))...}; }
    static Ref to(const Tuple& value) { return pack(value, std::index_sequence_for<T...>{}); }
    static Tuple from(const Ref& value) { return unpack(sequence_of(value, sizeof...(T)), std::index_sequence_for<T...>{}); }
};
template <class... T> struct Convert<std::tuple<T...>> : ConvertTuple<std::tuple<T...>, T...> {};
template <class A, class B> struct Convert<std::pair<A, B>> : ConvertTuple<std::pair<A, B>, A, B> {};

template <class T, class = void> constexpr bool convertible = false;
template <class T> constexpr bool convertible<T, std::void_t<decltype(&Convert<std::decay_t<const T>>::to)>> = true;

// A value as an error message shows it.
template <class T>
std::string show(const T& value) {
    if constexpr (std::is_same_v<T, char>) return std::string(1, value);
    else if constexpr (std::is_convertible_v<const T&, std::string_view>) return std::string(value);
    else if constexpr (convertible<T> || std::is_same_v<T, int64_t>) return call<std::string>("builtin", "str", value);
    else if constexpr (std::is_enum_v<T>) return show(int64_t(value));
    else return "?";
}

// Queues a registration. A static constructor could not report its errors.
bool after_loading(void (*registration)());

// A function that the extension offers to Python.
struct Binding {
    bool calls_python = false;  // through CPython's own API, which needs the interpreter lock
    virtual Ref apply(const Ref& arguments, bool& converted) = 0;
};

}  // namespace kv
