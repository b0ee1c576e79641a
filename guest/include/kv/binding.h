// Makes a C++ function one that Python can call.
#pragma once
#include <kv/wanted.inc>
#include <kv/bridge.h>

namespace kv {

template <class F, class = void> struct Signature {};
template <class F> struct Signature<F, std::void_t<decltype(&F::operator())>> : Signature<decltype(&F::operator())> {};
template <class C, class R, class... A> struct Signature<R (C::*)(A...) const> : Signature<R (*)(A...)> {};
template <class R, class... A> struct Signature<R (*)(A...) noexcept> : Signature<R (*)(A...)> {};
template <class R, class... A> struct Signature<R (*)(A...)> {
    using Pointer = R (*)(A...);
    static constexpr size_t arity = sizeof...(A);
    template <class F, size_t... I>
    static Ref apply(F& function, const Ref& given, bool& converted, std::index_sequence<I...>) {
        std::tuple<std::decay_t<A>...> values{from_python<std::decay_t<A>>(item(given, I))...};
        converted = true;
        if constexpr (std::is_void_v<R>) return function(static_cast<A&&>(std::get<I>(values))...), Ref();
        else return to_python(function(static_cast<A&&>(std::get<I>(values))...));
    }
};

template <class F>
struct Bound : Binding {
    F function;
    explicit Bound(F given) : function(given) {}
    Ref apply(const Ref& given, bool& converted) override {
        return Signature<F>::apply(function, given, converted, std::make_index_sequence<Signature<F>::arity>{});
    }
};

// Gives the binding's address.
template <class F>
int64_t bind(F function) {
    Binding* binding = new Bound<F>(function);
#ifdef KV_WANTS_PYTHON
    binding->calls_python = true;
#endif
    return int64_t(binding);
}

}  // namespace kv
