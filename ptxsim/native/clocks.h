// What a thread knows to have happened before it.
#pragma once
#include <algorithm>
#include <map>
#include <memory>
#include <vector>

#include "abi.h"

// Shared and never changed in place, so a barrier costs one vector and not one for each thread.
using ClusterClock = std::shared_ptr<const std::vector<u32>>;  // by thread and then by agent; those past its end are 0
using GridClock = std::shared_ptr<std::map<u32, ClusterClock>>;  // by cluster; copied before a change if it is shared

inline u32 time_in(const ClusterClock& clock, u32 place) { return clock && place < clock->size() ? (*clock)[place] : 0; }

inline void raise_to(std::vector<u32>& times, const ClusterClock& other) {
    if (!other) return;
    times.resize(std::max(times.size(), other->size()));
    std::transform(other->begin(), other->end(), times.begin(), times.begin(), [](u32 a, u32 b) { return std::max(a, b); });
}

inline ClusterClock joined(const ClusterClock& a, const ClusterClock& b) {
    if (!a || !b || a == b) return a ? a : b;
    auto both = std::make_shared<std::vector<u32>>(*a);
    raise_to(*both, b);
    return both;
}

// Remembers its last few results. Threads that wait for the same thing one by one then go on sharing one clock.
class Joins {
  public:
    ClusterClock joined(const ClusterClock& a, const ClusterClock& b) {
        return remembered(a, b, 0, [&] { return ::joined(a, b); });
    }

    ClusterClock raised(const ClusterClock& clock, u32 place, u32 time) {
        if (time_in(clock, place) >= time) return clock;
        return remembered(clock, nullptr, u64(place) << 32 | time, [&] {
            auto times = std::make_shared<std::vector<u32>>(place + 1);
            (*times)[place] = time;
            raise_to(*times, clock);
            return times;
        });
    }

  private:
    struct Entry {
        ClusterClock a, b, result;
        u64 change = 0;
    };
    static constexpr u32 KEPT = 16;
    Entry entries[KEPT];
    u32 oldest = 0;

    template <class Make>
    ClusterClock remembered(const ClusterClock& a, const ClusterClock& b, u64 change, Make make) {
        for (const Entry& entry : entries)
            if (entry.a == a && entry.b == b && entry.change == change) return entry.result;
        return (entries[oldest++ % KEPT] = {a, b, make(), change}).result;
    }
};

inline void own(GridClock& clock) {
    if (!clock) clock = std::make_shared<GridClock::element_type>();
    else if (clock.use_count() > 1) clock = std::make_shared<GridClock::element_type>(*clock);
}

inline void join(GridClock& into, const GridClock& other) {
    if (!other || into == other) return;
    if (!into) return void(into = other);
    own(into);
    for (const auto& [cluster, clock] : *other) (*into)[cluster] = joined((*into)[cluster], clock);
}

constexpr u32 IN_FLIGHT = ~u32(0);  // the time of a cp.async that not even its own thread has awaited

struct Epoch {
    u32 cluster, time;  // time 0: no access
    uint16_t thread, site;
};

struct Knowledge {
    ClusterClock near;
    u32 warp[32] = {};  // its own warp's lanes, which __syncwarp moves ahead of `near`
    GridClock far;

    bool covers(const Epoch& e, u32 own_cluster, u32 thread) const {
        if (e.cluster == own_cluster)
            return (e.thread == thread && e.time != IN_FLIGHT) || time_in(near, e.thread) >= e.time ||
                   (e.thread / 32 == thread / 32 && warp[e.thread % 32] >= e.time);
        if (!far) return false;
        const auto found = far->find(e.cluster);
        return found != far->end() && time_in(found->second, e.thread) >= e.time;
    }

    void learn(const GridClock& clock, u32 own_cluster) {
        if (!clock) return;
        join(far, clock);
        if (const auto found = clock->find(own_cluster); found != clock->end()) near = joined(near, found->second);
    }

    GridClock published(u32 own_cluster, u32 thread, u32 time, u32 threads) const {
        auto local = near ? std::make_shared<std::vector<u32>>(*near) : std::make_shared<std::vector<u32>>();
        local->resize(std::max<size_t>(local->size(), threads));
        for (u32 lane = 0, first = thread & ~31; lane < 32; ++lane) (*local)[first + lane] = std::max((*local)[first + lane], warp[lane]);
        (*local)[thread] = time;
        GridClock all = far;
        own(all);
        (*all)[own_cluster] = local;
        return all;
    }
};
