// The results of warp-wide operations, once their lanes have met.
#pragma once
#include <algorithm>

#include "abi.h"

template <typename Visit>
inline void each_lane(u32 lanes, Visit visit) {
    for (; lanes; lanes &= lanes - 1) visit(__builtin_ctz(lanes));
}

// Those of `lanes` that wait for the same operation, with the same mask, as the first of them.
inline u32 alike(const Thread* warp, u32 lanes) {
    const Thread& first = warp[__builtin_ctz(lanes)];
    const auto differs = [&](int lane) { return (warp[lane].mask ^ first.mask) | (warp[lane].operation ^ first.operation); };
    u32 any = 0, same = 0;
    for (int lane = 0; lane < 32; ++lane) any |= differs(lane);
    if (!any) return lanes;
    each_lane(lanes, [&](int lane) { same |= u32(!differs(lane)) << lane; });
    return same;
}

// A lane whose source lies outside its segment is its own source.
inline int source_lane(const Thread& t, int lane, u32 operation, u32* inside = nullptr) {
    const int b = t.selector & 31, segment = (t.clamp >> 8) & 31;
    const int limit = (lane & segment) | (t.clamp & 31 & ~segment);
    const int source = operation == UP     ? lane - b
                       : operation == DOWN ? lane + b
                       : operation == BFLY ? lane ^ b
                                           : (lane & segment) | (b & ~segment);
    const bool valid = operation == UP ? source >= limit : source <= limit;
    if (inside) *inside = valid;
    return valid ? source : lane;
}

template <u32 operation>
void shuffle(Thread* warp, u32 lanes, u32 absent) {
    const u32 named = warp[__builtin_ctz(lanes)].mask;
    u64 offered[32];
    if (!~lanes) {  // usually the whole warp asks for one pattern
        const Thread first = *warp;
        u32 differs = 0, sources[32], inside[32];
        for (int lane = 0; lane < 32; ++lane) sources[lane] = source_lane(first, lane, operation, &inside[lane]);
#pragma GCC unroll 8
        for (int lane = 0; lane < 32; ++lane) {
            offered[lane] = warp[sources[lane]].value;
            differs |= (warp[lane].selector ^ first.selector) | (warp[lane].clamp ^ first.clamp);
        }
        if (!differs) {
#pragma GCC unroll 8
            for (int lane = 0; lane < 32; ++lane) warp[lane].value = offered[lane], warp[lane].flag = inside[lane];
            return;
        }
    }
    for (int lane = 0; lane < 32; ++lane) offered[lane] = lanes >> lane & 1 ? warp[lane].value : named >> lane & 1 ? absent : 0;
    each_lane(lanes, [&](int lane) { warp[lane].value = offered[source_lane(warp[lane], lane, operation, &warp[lane].flag)]; });
}

inline void match(Thread* warp, u32 lanes, u32 operation) {
    u32 same[32] = {};
    each_lane(lanes, [&](int a) { each_lane(lanes, [&](int b) { same[a] |= u32(warp[a].value == warp[b].value) << b; }); });
    each_lane(lanes, [&](int lane) {
        warp[lane].flag = same[lane] == lanes;
        warp[lane].value = operation == MATCH_ANY || warp[lane].flag ? same[lane] : 0;
    });
}

inline u32 reduce(const Thread* warp, u32 lanes, u32 operation) {
    u32 ballot = 0, total = warp[__builtin_ctz(lanes)].value;
    each_lane(lanes, [&](int lane) { ballot |= u32(warp[lane].value != 0) << lane; });
    switch (operation) {
        case ALL: return ballot == lanes;
        case ANY: return ballot != 0;
        case UNI: return ballot == lanes || ballot == 0;
        case BALLOT: return ballot;
    }
    each_lane(lanes & (lanes - 1), [&](int lane) {
        const u32 value = warp[lane].value;
        switch (operation) {
            case ADD: total += value; break;
            case MIN: total = std::min<int32_t>(total, value); break;
            case MAX: total = std::max<int32_t>(total, value); break;
            case UMIN: total = std::min(total, value); break;
            case UMAX: total = std::max(total, value); break;
            case AND: total &= value; break;
            case OR: total |= value; break;
            case XOR: total ^= value; break;
        }
    });
    return total;
}

void matrix_product(const Thread* warp, u32 lanes, bool as_a_chain);
void matrix_exchange(const Thread* warp, u32 lanes);

// `absent` is what a missing lane of the mask offers: it is undefined, and zero is the kindest.
inline void complete(Thread* warp, u32 lanes, u32 operation, u32 absent, bool chains_products) {
    if (operation == SYNC) return;
    if (operation == MMA) return matrix_product(warp, lanes, chains_products);
    if (operation == EXCHANGE) return matrix_exchange(warp, lanes);
    if (operation == UP) return shuffle<UP>(warp, lanes, absent);
    if (operation == DOWN) return shuffle<DOWN>(warp, lanes, absent);
    if (operation == BFLY) return shuffle<BFLY>(warp, lanes, absent);
    if (operation == IDX) return shuffle<IDX>(warp, lanes, absent);
    if (operation == MATCH_ANY || operation == MATCH_ALL) return match(warp, lanes, operation);
    const u32 result = reduce(warp, lanes, operation);
    each_lane(lanes, [&](int lane) { warp[lane].value = result; });
}
