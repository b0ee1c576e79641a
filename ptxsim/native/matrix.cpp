// A warp's matrix operations. Each lane has put its operands at the start of its frame, and finds its results there.
// A plan is 16-bit numbers that jit/warp_matrices.py lays out.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <vector>

#include "collectives.h"
#include "formats.h"
#include "tensor_core.h"

namespace {

using u16 = uint16_t;
constexpr u32 BITS[] = {16, 16, 32, 32, 8, 8, 64, 8, 8, 32, 8, 8, 8, 4};  // in a register
constexpr int LARGEST = 32 * 256;

struct Operand {
    const Thread* warp;
    u32 lanes, offset, each;
    const u16* places;

    // An absent lane offers zeros. Returns where the next operand starts.
    template <class Stored, class Number, class Decode>
    u32 read(Number* matrix, Decode decode) const {
        if (~lanes) std::fill_n(matrix, 32 * each, 0);
        each_lane(lanes, [&](int lane) {
            const Stored* held = reinterpret_cast<const Stored*>(warp[lane].registers + offset);
            for (u32 i = 0; i < each; ++i) matrix[places[lane * each + i]] = decode(held[i]);
        });
        return offset + each * sizeof(Stored);
    }

    template <class Number>
    u32 read_nibbles(Number* matrix) const {
        if (~lanes) std::fill_n(matrix, 32 * each, 0);
        each_lane(lanes, [&](int lane) {
            for (u32 i = 0; i < each; ++i) matrix[places[lane * each + i]] = decoded(E2M1, warp[lane].registers[offset + i / 2] >> i % 2 * 4);
        });
        return offset + each / 2;
    }

    template <class Stored, class Number, class Encode>
    void write(const Number* matrix, Encode encode) const {
        each_lane(lanes, [&](int lane) {
            Stored* held = reinterpret_cast<Stored*>(warp[lane].registers);
            for (u32 i = 0; i < each; ++i) held[i] = encode(matrix[places[lane * each + i]]);
        });
    }

    template <class Number>
    u32 read(u32 format, Number* matrix) const {
        const auto same = [](auto value) { return value; };
        const float* half = halves();
        switch (format) {
            case F16: return read<u16>(matrix, [half](u16 bits) { return half[bits]; });
            case BF16: return read<u16>(matrix, [](u32 bits) { return bits_as<float>(bits << 16); });
            case TF32: return read<u32>(matrix, [](u32 bits) { return bits_as<float>(bits & ~0x1FFFu); });
            case F32: return read<float>(matrix, same);
            case E4M3: return read<u8>(matrix, [](u32 bits) { return decoded(E4M3, bits); });
            case E2M3: case E3M2: return read<u8>(matrix, [format](u32 bits) { return decoded(format, bits); });
            case E2M1: return read<u8>(matrix, [](u32 bits) { return decoded(E2M1, bits >> 2); });  // in the middle of its byte
            case PACKED_E2M1: return read_nibbles(matrix);
            case E5M2: return read<u8>(matrix, [half](u32 bits) { return half[bits << 8]; });
            case F64: return read<double>(matrix, same);
            case S8: return read<int8_t>(matrix, same);
            case U8: return read<u8>(matrix, same);
            default: return read<int32_t>(matrix, same);
        }
    }
};

// Sums in order of k. A float holds the product of two narrow operands exactly, so that equals a chain of fma.
template <class Number>
void chain(u32 m, u32 n, u32 k, const Number* a, const Number* b, Number* c) {
    typedef Number Four __attribute__((vector_size(4 * sizeof(Number))));
    for (u32 row = 0; row < m; row += 4)
        for (u32 column = 0; column < n; column += 4) {
            const auto at = [&](u32 r) { return reinterpret_cast<Four*>(c + (row + r) * n + column); };
            Four sum[4] = {*at(0), *at(1), *at(2), *at(3)};
            for (u32 i = 0; i < k; ++i) {
                const Four right = *reinterpret_cast<const Four*>(b + i * n + column);
#pragma GCC unroll 4
                for (u32 r = 0; r < 4; ++r) sum[r] += a[(row + r) * k + i] * right;
            }
            for (u32 r = 0; r < 4; ++r) *at(r) = sum[r];
        }
}

#if defined(__x86_64__)
__attribute__((target_clones("avx2", "default")))
#endif
void as_a_tensor_core(const Adder& adder, u32 m, u32 n, u32 k, const float* a, const float* b, float* c) {
    tensor_core::multiply<LARGEST>(adder, m, n, k, a, b, c);
}

// Gives whether all were finite, and makes zeros of those that were not.
bool made_finite(float* matrix, u32 size) {
    u32 any = 0;
    for (u32 i = 0; i < size; ++i) any |= (bits_as<u32>(matrix[i]) & 0x7F800000) + 0x800000;
    if (!(any >> 31)) return true;
    std::replace_if(matrix, matrix + size, [](float x) { return !std::isfinite(x); }, 0);
    return false;
}

// An infinity or a NaN spreads as it does in any sum, so a chain finds those.
void fused(const Adder& adder, u32 m, u32 n, u32 k, const float* a, const float* b, float* c) {
    alignas(32) float left[LARGEST], right[LARGEST], sums[LARGEST];
    std::copy_n(a, m * k, left), std::copy_n(b, k * n, right), std::copy_n(c, m * n, sums);
    const bool finite = made_finite(left, m * k) & made_finite(right, k * n) & made_finite(sums, m * n);
    if (adder.addend_last) std::fill_n(sums, m * n, 0);
    as_a_tensor_core(adder, m, n, k, left, right, sums);
    if (adder.addend_last) std::transform(sums, sums + m * n, c, sums, std::plus<>());
    if (!finite) chain(m, n, k, a, b, c);
    for (u32 i = 0; i < m * n; ++i) c[i] = finite || std::isfinite(c[i]) ? sums[i] : c[i];
}

// Block scaling. After C each lane has six words: its factors for A, the first of their bytes, and which lanes' count; then B's.
template <class Number>
void scale(const Thread* warp, u32 lanes, u32 offset, const u16* plan, Number* a, Number* b) {
    const u32 m = plan[0], n = plan[1], k = plan[2], count = plan[12], format = plan[13];
    const auto word = [&](u32 lane, u32 place) { return lanes >> lane & 1 ? reinterpret_cast<const u32*>(warp[lane].registers + offset)[place] : 0; };
    const u32 first = __builtin_ctz(lanes);
    for (u32 block = 0; block < count; ++block)
        for (u32 row = 0; row < m + n; ++row) {
            const u32 side = row < m ? 0 : 3, chosen = word(first, side + 2) & 3;
            const u32 lane = side ? 4 * (row - m) + chosen : 4 * (row % 8) + 2 * (chosen & 1) + row / 8;
            const float factor = decoded(format, word(lane, side) >> (word(first, side + 1) + block) % 4 * 8);
            for (u32 i = block * k / count; i < (block + 1) * k / count; ++i) (side ? b[i * n + row - m] : a[row * k + i]) *= factor;
        }
}

template <class Number>
void multiply(const Thread* warp, u32 lanes, const u16* plan, bool as_a_chain) {
    const u32 m = plan[0], n = plan[1], k = plan[2], saturates = plan[3];
    const u16 *formats = plan + 4, *places = plan + 14;
    alignas(32) Number a[LARGEST], b[LARGEST], c[LARGEST];
    u32 offset = Operand{warp, lanes, 0, m * k / 32, places}.read(formats[1], a);
    offset = Operand{warp, lanes, offset, k * n / 32, places + m * k}.read(formats[2], b);
    const Operand sums{warp, lanes, offset, m * n / 32, places + m * k + k * n};
    offset = sums.read(formats[3], c);
    if (plan[12]) scale(warp, lanes, offset, plan, a, b);
    const bool through_half = plan[11];
    const auto least = [&](int operand) { return least_exponent(plan[12] ? u32(F32) : through_half ? u32(F16) : formats[operand]); };
    const Adder adder{plan[8], plan[9], -int(plan[10]), least(1), least(2), formats[0] == F16, through_half};
    if constexpr (std::is_same_v<Number, float>) add_products(adder, m, n, k, a, b, c, as_a_chain);
    else chain(m, n, k, a, b, c);
    if (formats[0] == F16) sums.write<u16>(c, [](Number x) { return ptx_narrow(x, 0, 0); });
    else if (formats[0] == S32) sums.write<u32>(c, [=](double x) { return int64_t(saturates ? std::clamp(x, -0x1p31, 0x1p31 - 1) : x); });
    else if (formats[1] == PACKED_E2M1) sums.write<u32>(c, [](double x) { return ptx_narrow(x, 2, 1); });
    else sums.write<Number>(c, [](Number x) { return x; });
}

// As in a survey. The result lies where the operands did, so it is already there.
bool holds_only_zeros(const Thread* warp, u32 lanes, const u16* plan) {
    const auto bits = [plan](int operand) { return BITS[plan[4 + operand]]; };
    const u32 m = plan[0], n = plan[1], k = plan[2];
    const u32 held = (m * k * bits(1) + k * n * bits(2) + m * n * bits(3)) / 256;
    bool zeros = m * n * bits(0) / 256 <= held && !plan[12];  // a scale may be NaN
    each_lane(lanes, [&](int lane) {
        const u8* start = reinterpret_cast<const u8*>(warp[lane].registers);
        zeros = zeros && !*start && !std::memcmp(start, start + 1, held - 1);
    });
    return zeros;
}

}  // namespace

void add_products(const Adder& adder, u32 m, u32 n, u32 k, const float* a, const float* b, float* c, bool as_a_chain) {
    as_a_chain ? chain(m, n, k, a, b, c) : fused(adder, m, n, k, a, b, c);
}

void matrix_product(const Thread* warp, u32 lanes, bool as_a_chain) {
    const u16* plan = reinterpret_cast<const u16*>(warp[__builtin_ctz(lanes)].value);
    if (holds_only_zeros(warp, lanes, plan)) return;
    // FP4's adder is some ten bits wider than a float, so doubles stand in for it.
    plan[4] >= F64 || plan[5] == PACKED_E2M1 ? multiply<double>(warp, lanes, plan, true) : multiply<float>(warp, lanes, plan, as_a_chain);
}

void matrix_exchange(const Thread* warp, u32 lanes) {
    const u16 *plan = reinterpret_cast<const u16*>(warp[__builtin_ctz(lanes)].value), each = plan[0];
    u16 offered[32 * 8] = {};
    each_lane(lanes, [&](int lane) { std::memcpy(offered + 8 * lane, warp[lane].registers, 16); });
    each_lane(lanes, [&](int lane) {
        for (u32 i = 0; i < each; ++i) reinterpret_cast<u16*>(warp[lane].registers)[i] = offered[plan[1 + lane * each + i]];
    });
}
