// The results of warp-wide operations, once their lanes have met.
#pragma once
#include <algorithm>

#include "abi.h"

template <typename Visit>
inline void each_lane(u32 lanes, Visit visit) {
    for (; lanes; lanes &= lanes - 1) visit(__builtin_ctz(lanes));
}

template <u32 operation>
void shuffle(Thread* warp, u32 lanes) {
    u64 offered[32] = {};  // an absent lane's value is undefined; zero is the kindest
    each_lane(lanes, [&](int lane) { offered[lane] = warp[lane].value; });
    each_lane(lanes, [&](int lane) {
        Thread& t = warp[lane];
        const int b = t.selector & 31, segment = (t.clamp >> 8) & 31;
        const int limit = (lane & segment) | (t.clamp & 31 & ~segment);
        const int source = operation == UP     ? lane - b
                           : operation == DOWN ? lane + b
                           : operation == BFLY ? lane ^ b
                                               : (lane & segment) | (b & ~segment);
        t.flag = operation == UP ? source >= limit : source <= limit;
        t.value = offered[t.flag ? source : lane];
    });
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

inline void complete(Thread* warp, u32 lanes, u32 operation) {
    if (operation == SYNC) return;
    if (operation == UP) return shuffle<UP>(warp, lanes);
    if (operation == DOWN) return shuffle<DOWN>(warp, lanes);
    if (operation == BFLY) return shuffle<BFLY>(warp, lanes);
    if (operation == IDX) return shuffle<IDX>(warp, lanes);
    if (operation == MATCH_ANY || operation == MATCH_ALL) return match(warp, lanes, operation);
    const u32 result = reduce(warp, lanes, operation);
    each_lane(lanes, [&](int lane) { warp[lane].value = result; });
}
