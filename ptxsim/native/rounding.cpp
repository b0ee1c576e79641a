// Floating point that LLVM has no instruction for: directed rounding and the 16-bit formats.
#include <algorithm>
#include <cfenv>
#include <cmath>
#include <cstring>

#include "abi.h"

namespace {

enum Format : u32 { F16, BF16, F32, F64 };
enum Rounding : u32 { NEAREST, ZERO, DOWNWARD, UPWARD };
enum Operation : u32 { F_ADD, F_SUB, F_MUL, F_DIV, F_FMA, F_SQRT };

template <typename To, typename From>
To cast_bits(From from) {
    To to;
    std::memcpy(&to, &from, sizeof to);
    return to;
}

template <int EXPONENT, int FRACTION>
u64 narrow(double value, u32 mode) {
    constexpr int BIAS = (1 << (EXPONENT - 1)) - 1;
    constexpr u64 INFINITE = ((u64(1) << EXPONENT) - 1) << FRACTION, SIGN = u64(1) << (EXPONENT + FRACTION);
    const u64 bits = cast_bits<u64>(value), sign = bits >> 63 ? SIGN : 0;
    if (std::isnan(value)) return SIGN - 1;
    if (std::isinf(value)) return sign | INFINITE;
    if (value == 0) return sign;
    const int exponent = int(bits >> 52 & 2047) - 1023 + BIAS;
    const u64 significand = (bits & ((u64(1) << 52) - 1)) | u64(1) << 52;
    const int dropped = std::min(52 - FRACTION + std::max(0, 1 - exponent), 63);
    const u64 rest = significand & ((u64(1) << dropped) - 1), half = u64(1) << (dropped - 1);
    u64 result = (u64(std::max(exponent - 1, 0)) << FRACTION) + (significand >> dropped);
    const bool away = mode == (sign ? DOWNWARD : UPWARD);
    result += mode == NEAREST ? rest + (result & 1) > half : away && rest;
    return sign | std::min(result, mode == NEAREST || away ? INFINITE : INFINITE - 1);
}

// Rounding to odd keeps the fact that bits were lost, so a second, narrower rounding is still right.
double sum_to_odd(double a, double b, u32 mode) {
    const double sum = a + b, part = sum - a, error = (a - (sum - part)) + (b - part);
    if (sum == 0 && mode == DOWNWARD) return -(-a - b);
    if (!(error < 0 || error > 0)) return sum;
    return cast_bits<double>((cast_bits<u64>(sum) - ((error < 0) != (sum < 0))) | 1);
}

template <typename Compute>
u64 in_mode(u32 mode, Compute compute) {
    static const int MODES[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
    std::fesetround(MODES[mode]);
    volatile double result = compute();
    std::fesetround(FE_TONEAREST);
    return cast_bits<u64>(double(result));
}

u64 in_double(u32 operation, u32 mode, double x, double y, double z) {
    volatile double a = x, b = y, c = z;
    return in_mode(mode, [&]() -> double {
        switch (operation) {
            case F_ADD: return a + b;
            case F_SUB: return a - b;
            case F_MUL: return a * b;
            case F_DIV: return a / b;
            case F_FMA: return std::fma(a, b, c);
            default: return std::sqrt(a);
        }
    });
}

inline u64 to_format(double value, u32 format, u32 mode) {
    return format == F32 ? narrow<8, 23>(value, mode) : format == F16 ? narrow<5, 10>(value, mode) : narrow<8, 7>(value, mode);
}

}  // namespace

extern "C" u64 ptx_narrow(double value, u32 format, u32 mode) { return to_format(value, format, mode); }

// The operands are values of `format`. Below f64 their product is exact in a double, and an inexact
// quotient or root never lies close enough to a rounding boundary for the double's rounding to matter.
extern "C" u64 ptx_arithmetic(u32 operation, u32 format, u32 mode, double a, double b, double c) {
    if (format == F64) return in_double(operation, mode, a, b, c);
    const double exact = operation == F_FMA   ? sum_to_odd(a * b, c, mode)
                         : operation == F_ADD ? sum_to_odd(a, b, mode)
                         : operation == F_SUB ? sum_to_odd(a, -b, mode)
                         : operation == F_MUL ? a * b
                         : operation == F_DIV ? a / b
                                              : std::sqrt(a);
    return to_format(exact, format, mode);
}

extern "C" u64 ptx_from_integer(u64 value, u32 is_signed, u32 format, u32 mode) {
    const bool negative = is_signed && int64_t(value) < 0;
    const u64 size = negative ? -value : value;
    volatile double high = double(size >> 32) * (negative ? -0x1p32 : 0x1p32), low = double(u32(size)) * (negative ? -1 : 1);
    if (format == F64) return in_mode(mode, [&] { return high + low; });
    return to_format(sum_to_odd(high, low, NEAREST), format, mode);
}

extern "C" float ptx_widen_half(u32 bits) {
    const u32 magnitude = (bits & 0x7FFF) << 13, sign = (bits & 0x8000) << 16;
    if ((bits & 0x7C00) == 0x7C00) return cast_bits<float>(sign | magnitude | 0x7F800000);
    if ((bits & 0x7C00) == 0) return cast_bits<float>(sign | cast_bits<u32>(float(bits & 0x3FF) * 0x1p-24f));
    return cast_bits<float>(sign | (magnitude + (112 << 23)));
}
