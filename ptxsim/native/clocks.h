// What a thread knows to have happened before it.
#pragma once
#include <algorithm>
#include <map>
#include <memory>
#include <vector>

#include "abi.h"

// Shared and never changed in place, so a barrier costs one vector and not one for each thread.
using BlockClock = std::shared_ptr<const std::vector<u32>>;  // by thread
using GridClock = std::shared_ptr<std::map<u32, BlockClock>>;  // by block; copied before a change if it is shared

inline BlockClock joined(const BlockClock& a, const BlockClock& b) {
    if (!a || !b || a == b) return a ? a : b;
    auto both = std::make_shared<std::vector<u32>>(*a);
    for (size_t i = 0; i < both->size(); ++i) (*both)[i] = std::max((*a)[i], (*b)[i]);
    return both;
}

inline void own(GridClock& clock) {
    if (!clock) clock = std::make_shared<GridClock::element_type>();
    else if (clock.use_count() > 1) clock = std::make_shared<GridClock::element_type>(*clock);
}

inline void join(GridClock& into, const GridClock& other) {
    if (!other || into == other) return;
    if (!into) return void(into = other);
    own(into);
    for (const auto& [block, clock] : *other) (*into)[block] = joined((*into)[block], clock);
}

constexpr u32 IN_FLIGHT = ~u32(0);  // the time of an asynchronous write that not even its own thread has awaited

struct Epoch {
    u32 block, time;  // time 0: no access
    uint16_t thread, site;
};

struct Knowledge {
    BlockClock block;
    u32 warp[32] = {};  // its own warp's lanes, which __syncwarp moves ahead of `block`
    GridClock grid;

    bool covers(const Epoch& e, u32 own_block, u32 thread) const {
        if (e.block == own_block)
            return (e.thread == thread && e.time != IN_FLIGHT) || (block && (*block)[e.thread] >= e.time) ||
                   (e.thread / 32 == thread / 32 && warp[e.thread % 32] >= e.time);
        if (!grid) return false;
        const auto found = grid->find(e.block);
        return found != grid->end() && (*found->second)[e.thread] >= e.time;
    }

    void learn(const GridClock& clock, u32 own_block) {
        if (!clock) return;
        join(grid, clock);
        if (const auto found = clock->find(own_block); found != clock->end()) block = joined(block, found->second);
    }

    GridClock published(u32 own_block, u32 thread, u32 time, u32 threads) const {
        auto local = block ? std::make_shared<std::vector<u32>>(*block) : std::make_shared<std::vector<u32>>(threads);
        for (u32 lane = 0, first = thread & ~31; lane < 32 && first + lane < threads; ++lane)
            (*local)[first + lane] = std::max((*local)[first + lane], warp[lane]);
        (*local)[thread] = time;
        GridClock all = grid;
        own(all);
        (*all)[own_block] = local;
        return all;
    }
};
