// What a thread knows to have happened before it.
#pragma once
#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "abi.h"

// Shared and never changed in place, so a barrier costs one vector and not one for each thread.
using ClusterClock = std::shared_ptr<const std::vector<u32>>;  // by thread and then by agent; those past its end are 0

inline u32 time_in(const ClusterClock& clock, u32 place) { return clock && place < clock->size() ? (*clock)[place] : 0; }

inline void raise_to(std::vector<u32>& times, const ClusterClock& other) {
    if (!other) return;
    times.resize(std::max(times.size(), other->size()));
    std::transform(other->begin(), other->end(), times.begin(), times.begin(), [](u32 a, u32 b) { return std::max(a, b); });
}

inline bool knows_all_of(const ClusterClock& clock, const ClusterClock& other) {
    if (!other || clock == other) return true;
    if (!clock || clock->size() < other->size()) return false;
    u32 behind = 0;  // no early exit, so that the loop is vectorised
    const u32 *a = clock->data(), *b = other->data();
    for (size_t i = 0, size = other->size(); i < size; ++i) behind |= a[i] < b[i];
    return !behind;
}

// One of the two where that will do, since equal pointers make later joins free.
inline ClusterClock joined(const ClusterClock& a, const ClusterClock& b) {
    if (knows_all_of(a, b)) return a;
    if (knows_all_of(b, a)) return b;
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

// A clock for each cluster. After a barrier of the whole grid, every thread knows of every cluster, and then fences
// its own. So the table is shared, and one cluster's clock stands beside it.
class GridClock {
  public:
    explicit operator bool() const { return table || latest.clock; }
    bool operator==(const GridClock& other) const { return table == other.table && latest.clock == other.latest.clock; }

    ClusterClock of(u32 cluster) const {
        const ClusterClock& listed = in_table(cluster);
        return latest.cluster == cluster ? joined(latest.clock, listed) : listed;
    }

    u32 time_of(u32 cluster, u32 thread) const {
        return std::max(time_in(in_table(cluster), thread), latest.cluster == cluster ? time_in(latest.clock, thread) : 0);
    }

    void add(u32 cluster, const ClusterClock& clock) {
        if (latest.cluster != cluster) add_to_table(std::exchange(latest, {cluster, nullptr}));
        // Nothing else can see the change of a clock that has no other owner.
        if (latest.clock.use_count() == 1) raise_to(const_cast<std::vector<u32>&>(*latest.clock), clock);
        else latest.clock = joined(latest.clock, clock);
    }

    // `before` has been joined already. Neighbours mostly share their table, which then needs no second visit.
    void join(const GridClock& other, const GridClock* before = nullptr) {
        if (before && other == *before) return;
        if (other.table && other.table != table && !(before && other.table == before->table)) {
            if (!table || (table->size() <= other.table->size() && other.lists_all_of(*table))) table = other.table;
            else for (const Entry& entry : *other.table) add_to_table(entry);
        }
        if (other.latest.clock) add(other.latest.cluster, other.latest.clock);
    }

    // For a clock that many threads will copy and add to: else each would do this to a copy of the table.
    void settle() { add_to_table(std::exchange(latest, {})); }

  private:
    struct Entry {
        u32 cluster = 0;
        ClusterClock clock;
    };
    using Table = std::vector<Entry>;  // in the order of the clusters
    std::shared_ptr<Table> table;      // copied before a change if it is shared
    Entry latest;

    size_t place_of(u32 cluster) const {
        if (cluster < table->size() && (*table)[cluster].cluster == cluster) return cluster;
        return std::partition_point(table->begin(), table->end(), [=](const Entry& e) { return e.cluster < cluster; }) - table->begin();
    }

    const ClusterClock& in_table(u32 cluster) const {
        static const ClusterClock none;
        const size_t place = table ? place_of(cluster) : 0;
        return table && place < table->size() && (*table)[place].cluster == cluster ? (*table)[place].clock : none;
    }

    bool lists_all_of(const Table& other) const {
        return std::all_of(other.begin(), other.end(), [&](const Entry& e) { return knows_all_of(in_table(e.cluster), e.clock); });
    }

    void add_to_table(const Entry& entry) {
        if (knows_all_of(in_table(entry.cluster), entry.clock)) return;
        if (!table || table.use_count() > 1) table = table ? std::make_shared<Table>(*table) : std::make_shared<Table>();
        auto place = table->begin() + place_of(entry.cluster);
        if (place == table->end() || place->cluster != entry.cluster) table->insert(place, entry);
        else place->clock = joined(place->clock, entry.clock);
    }
};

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
        return far.time_of(e.cluster, e.thread) >= e.time;
    }

    void learn(const GridClock& clock, u32 own_cluster) {
        if (!clock) return;
        far.join(clock), far.settle();
        near = joined(near, clock.of(own_cluster));
    }

    GridClock published(u32 own_cluster, u32 thread, u32 time, u32 threads) const {
        auto local = near ? std::make_shared<std::vector<u32>>(*near) : std::make_shared<std::vector<u32>>();
        local->resize(std::max<size_t>(local->size(), threads));
        for (u32 lane = 0, first = thread & ~31; lane < 32; ++lane) (*local)[first + lane] = std::max((*local)[first + lane], warp[lane]);
        (*local)[thread] = time;
        GridClock all = far;
        all.add(own_cluster, local);
        return all;
    }
};
