// A tensor core's sums, bit for bit. ptxsim/tensor_cores.py describes them.
#pragma once
#include <cmath>
#include <cstdint>
#include <cstring>

struct Adder {
    int group, fraction_bits, least_exponent;
    int least_of_a, least_of_b;  // the exponents of the operands' subnormals
    bool gives_half, addend_last;
};

namespace tensor_core {

constexpr int WIDTH = 4;
typedef double Reals __attribute__((vector_size(8 * WIDTH)));
typedef int64_t Bits __attribute__((vector_size(8 * WIDTH)));
typedef int32_t Whole __attribute__((vector_size(4 * WIDTH)));
typedef float Floats __attribute__((vector_size(4 * WIDTH), aligned(4)));
constexpr int64_t EXPONENT = int64_t(0x7FF) << 52;

#define ALWAYS inline __attribute__((always_inline))
#define LARGER(a, b) ((a) > (b) ? (a) : (b))
#define POWER_BELOW(x) Reals(Bits(x) & EXPONENT)
#define INVERSE_OF_A_POWER(x) Reals((int64_t(2046) << 52) - Bits(x))

// All positive ones.
ALWAYS bool are_zeros(const void* start, int words) {
    uint64_t any = 0, pair;
    for (int i = 0; i < words / 2; ++i) std::memcpy(&pair, static_cast<const char*>(start) + 8 * i, 8), any |= pair;
    return !any;
}

// The power of two that a number is aligned by. A zero takes no part.
ALWAYS void widen(const float* from, int count, int least, double* values, double* powers) {
    const Reals floor = Reals{} + std::ldexp(1.0, least);
    for (int i = 0; i < count; i += WIDTH) {
        const Reals value = __builtin_convertvector(*reinterpret_cast<const Floats*>(from + i), Reals), power = POWER_BELOW(value);
        *reinterpret_cast<Reals*>(values + i) = value;
        *reinterpret_cast<Reals*>(powers + i) = value == 0 ? Reals{} : LARGER(power, floor);
    }
}

// All operands are finite. A double holds each product, and each sum of a group, exactly.
template <int LARGEST>
ALWAYS void multiply(const Adder& adder, int m, int n, int k, const float* a, const float* b, float* c) {
    alignas(32) double left[LARGEST / 8], left_powers[LARGEST / 8], right[LARGEST], right_powers[LARGEST];
    widen(a, m * k, adder.least_of_a, left, left_powers);
    widen(b, k * n, adder.least_of_b, right, right_powers);
    const int kept_bits = adder.gives_half ? 10 : adder.fraction_bits < 23 ? adder.fraction_bits : 23;
    const double fraction = std::ldexp(1.0, adder.fraction_bits), kept = std::ldexp(1.0, kept_bits);
    const Reals least = Reals{} + std::ldexp(1.0, adder.least_exponent);
    const Reals smallest_normal = Reals{} + (adder.gives_half ? 0x1p-14 : 0x1p-126);
    const Reals overflow = Reals{} + (adder.gives_half ? 0x1p16 : 0x1p128);
    // At small sizes most of a tile is padding, where zeros are added to zeros.
    bool has_terms[LARGEST / 8 / WIDTH] = {};
    for (int i = 0; i < k; ++i)
        for (int column = 0; column < n; column += WIDTH) has_terms[column / WIDTH] |= !are_zeros(b + i * n + column, WIDTH);
    for (int row = 0; row < m; ++row) {
        const bool is_padding = are_zeros(a + row * k, k);
        for (int column = 0; column < n; column += WIDTH) {
            Floats& result = *reinterpret_cast<Floats*>(c + row * n + column);
            if ((is_padding || !has_terms[column / WIDTH]) && are_zeros(c + row * n + column, WIDTH)) continue;
            Reals sum = __builtin_convertvector(result, Reals);
            Bits overflowed = {};
            for (int first = 0; first < k; first += adder.group) {
                const auto at = [&](double* matrix, int i) -> Reals& { return *reinterpret_cast<Reals*>(matrix + i * n + column); };
                Reals largest = POWER_BELOW(sum), other = least;
                for (int i = first; i < first + adder.group; i += 2) {
                    const Reals even = left_powers[row * k + i] * at(right_powers, i);
                    const Reals odd = left_powers[row * k + i + 1] * at(right_powers, i + 1);
                    largest = LARGER(even, largest), other = LARGER(odd, other);
                }
                largest = LARGER(largest, other);
                const Reals scale = INVERSE_OF_A_POWER(largest) * fraction;
                Reals total = __builtin_convertvector(__builtin_convertvector(sum * scale, Whole), Reals);
                for (int i = first; i < first + adder.group; i += 4) {  // an integer has room for a few terms only
                    Whole few = {};
#pragma GCC unroll 4
                    for (int j = i; j < i + 4; ++j) few += __builtin_convertvector(left[row * k + j] * at(right, j) * scale, Whole);
                    total += __builtin_convertvector(few, Reals);
                }
                total *= largest * (1 / fraction);
                const Reals power = POWER_BELOW(total), unit = LARGER(power, smallest_normal) * (1 / kept);
                const Reals units = total * INVERSE_OF_A_POWER(unit);
                const Reals cut = __builtin_convertvector(__builtin_convertvector(units, Whole), Reals);
                const Reals next = (adder.gives_half ? (units + 0x1.8p52) - 0x1.8p52 : cut) * unit;
                sum = overflowed ? sum : next;
                overflowed = POWER_BELOW(sum) >= overflow;
            }
            result = __builtin_convertvector(overflowed ? sum * HUGE_VAL : sum, Floats);
        }
    }
}

#undef ALWAYS
#undef LARGER
#undef POWER_BELOW
#undef INVERSE_OF_A_POWER

}  // namespace tensor_core
