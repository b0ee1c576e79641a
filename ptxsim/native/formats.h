// The number formats of tensor cores. ptxsim/matrices.py has them in the same order.
#pragma once
#include <cmath>
#include <cstring>
#include <vector>

#include "abi.h"

extern "C" float ptx_widen_half(u32);
extern "C" u64 ptx_narrow(double, u32 format, u32 rounding);

enum Format : u32 { F16, BF16, TF32, F32, E4M3, E5M2, F64, S8, U8, S32, E2M3, E3M2, E2M1, PACKED_E2M1, UE8M0, UE4M3 };

template <class To, class From>
To bits_as(From from) {
    To to;
    std::memcpy(&to, &from, sizeof to);
    return to;
}

inline const float* halves() {
    static const std::vector<float> table = [] {
        std::vector<float> all(1 << 16);
        for (u32 bits = 0; bits < all.size(); ++bits) all[bits] = ptx_widen_half(bits);
        return all;
    }();
    return table.data();
}

// A small float is a half with the same fields, times a power of two. Its bits are the low ones of `bits`.
inline float small_float(u32 bits, u32 exponent_bits, u32 mantissa_bits) {
    const u32 width = exponent_bits + mantissa_bits, half = (bits >> width & 1) << 15 | (bits & ((1 << width) - 1)) << (10 - mantissa_bits);
    return halves()[half] * float(1 << (16 - (1 << (exponent_bits - 1))));
}

inline float decoded(u32 format, u32 bits) {
    switch (format) {
        case F16: return halves()[bits & 0xFFFF];
        case BF16: return bits_as<float>(bits << 16);
        case TF32: return bits_as<float>(bits & ~0x1FFFu);
        case E4M3: return (bits & 127) == 127 ? NAN : small_float(bits, 4, 3);
        case E5M2: return halves()[(bits & 255) << 8];
        case E2M3: return small_float(bits, 2, 3);
        case E3M2: return small_float(bits, 3, 2);
        case E2M1: case PACKED_E2M1: return small_float(bits, 2, 1);
        case UE8M0: return (bits & 255) == 255 ? NAN : std::ldexp(1.0f, int(bits & 255) - 127);
        case UE4M3: return decoded(E4M3, bits & 127);
        case S8: return int8_t(bits);
        case U8: return u8(bits);
        default: return bits_as<float>(bits);
    }
}

// The exponent of a format's subnormals.
inline int least_exponent(u32 format) {
    return format == E4M3 ? -6 : format == F16 || format == E5M2 ? -14 : format == E3M2 ? -2 : format == E2M3 || format == E2M1 ? 0 : -126;
}

// matrix.cpp: C += A B, all by rows. There may be 16 rows, and 8,192 elements in B.
struct Adder;
void add_products(const Adder&, u32 m, u32 n, u32 k, const float* a, const float* b, float* c, bool as_a_chain);
