// pybind11's `class_`, with constructors and member functions. The Python object holds the C++ one's address.
#pragma once

namespace pybind11 {

template <class... Arguments> struct init {};

template <class T, class... Options>
struct class_ {
    module_ type;
    class_(const object& scope, const char* name, const char* = "") : type(kv::call("define_class", scope.ref, name)) {}

    // The object is never destroyed, since its process serves one trial.
    template <class... A, class... Extra>
    class_& def(init<A...>, const Extra&... extra) {
        return method("__init__", [](object self, A... given) { self.attr("_address") = int64_t(new T(given...)); }, extra...);
    }
    template <class R, class... A, class... Extra>
    class_& def(const char* name, R (T::*member)(A...), const Extra&... extra) {
        return method(name, [member](object self, A... given) -> R { return (held(self).*member)(static_cast<A&&>(given)...); }, extra...);
    }
    template <class R, class... A, class... Extra>
    class_& def(const char* name, R (T::*member)(A...) const, const Extra&... extra) {
        return method(name, [member](object self, A... given) -> R { return (held(self).*member)(static_cast<A&&>(given)...); }, extra...);
    }

  private:
    static T& held(const object& self) { return *reinterpret_cast<T*>(self.attr("_address").cast<int64_t>()); }

    template <class F, class... Extra>
    class_& method(const char* name, F function, const Extra&... extra) {
        if constexpr ((... || std::is_same_v<Extra, arg>)) type.def(name, function, arg("self"), extra...);
        else type.def(name, function);
        return *this;
    }
};

}  // namespace pybind11
