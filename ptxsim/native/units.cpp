// The entry of every unit operation, and the barriers among them.
#include "units.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "collectives.h"

extern "C" void ptx_residual_copy(const u8* host, u64 size, u8* buffer, u32 store);

namespace {

constexpr u32 MOST_CANCELLED = 2;  // by one cluster: enough for its loop to go round, while other clusters still start

// An mbarrier's word. symbolic/units.py has the same rules.
struct Counts {
    u64 pending : 20, expected : 20;
    int64_t bytes : 23;
    u64 phase : 1;
};

Counts& counts_at(Context* c, u32 site, u64 barrier) { return *reinterpret_cast<Counts*>(ptx_access(c, barrier, site, 8, false)); }

void count(Context* c, Counts& counts, u64 barrier, u32 arrivals, int64_t bytes) {
    if (arrivals > counts.pending) throw Complaint{"arrives at an mbarrier that expects no more arrivals in this phase"};
    counts.pending -= arrivals;
    counts.bytes += bytes;
    ++c->progress;
    if (counts.pending || counts.bytes) return;
    counts.pending = counts.expected;
    counts.phase ^= 1;
    if (c->races) race_open_mbarrier(c, barrier);
}

void deliver(Context* c, u32 site, const Signal& signal) {
    if (signal.work) signal.work();
    if (c->races) race_release(c, signal.barrier, *signal.released);
    count(c, counts_at(c, site, signal.barrier), signal.barrier, signal.arrivals, -int64_t(signal.bytes));
}

// Gives the oldest signal that is due to this barrier, if there is one. Tensor cores give theirs in order.
bool deliver_next(Units& units, u32 site, u64 barrier) {
    auto& all = units.signals;
    const auto due = std::find_if(all.begin(), all.end(), [&](const Signal& signal) { return signal.barrier == barrier; });
    if (due == all.end()) return false;
    const auto first = due->pipe < 0 ? due : std::find_if(all.begin(), due, [&](const Signal& signal) { return signal.pipe == due->pipe; });
    const Signal signal = std::move(*first);
    all.erase(first);
    deliver(units.c, site, signal);
    return true;
}

void init(Units& units, u32 site, u64 barrier, u32 expected) {
    while (deliver_next(units, site, barrier)) {}
    if (expected - 1 >= (1 << 20) - 1) throw Complaint{"gives an mbarrier a count outside 1 to 1,048,575"};
    const Counts counts{expected, expected, 0, 0};
    Port{units.c, site + ITS_WRITES}.write(barrier, sizeof counts, &counts);
    if (units.c->races) race_reset_mbarrier(units.c, barrier);
}

// Gives the barrier's word as it was.
u64 arrive(Units& units, u32 site, u64 barrier, u32 arrivals, int32_t bytes, bool drops) {
    Context* c = units.c;
    Counts& counts = counts_at(c, site, barrier);
    while (counts.pending < std::max(arrivals, 1u) && deliver_next(units, site, barrier)) {}
    u64 before;
    std::memcpy(&before, &counts, sizeof before);
    if (c->races) race_touch_mbarrier(c, site, barrier), race_arrive_at_mbarrier(c, barrier);
    counts.expected -= drops ? arrivals : 0;
    count(c, counts, barrier, arrivals, bytes);
    return before;
}

bool test(Units& units, u32 site, u64 barrier, u32 parity) {
    Context* c = units.c;
    const Counts& counts = counts_at(c, site, barrier);
    while (counts.phase == parity)
        if (!deliver_next(units, site, barrier)) return false;
    if (c->races) race_touch_mbarrier(c, site, barrier), race_acquire(c, barrier);
    return true;
}

void arrive_in_cluster(Units& units) {
    Context* c = units.c;
    units.own().arrived[c->current->index / 32] |= 1u << c->current->index % 32;
    ++c->progress;
    if (c->races) race_arrive_at_mbarrier(c, CLUSTERS_BARRIER);
}

// A thread's exit counts as its arrival.
bool test_cluster(Units& units) {
    Context* c = units.c;
    u32& seen = units.own().cluster_waits[c->current->index];
    if (seen == units.cluster_phase) {
        for (const Member& member : units.members)
            for (u32 warp = 0; warp < padded_threads(c) / 32; ++warp)
                if (member.lanes_alive[warp] & ~member.arrived[warp]) return false;
        for (Member& member : units.members) {
            if (c->races) race_count_exits(c, &member - units.members.data(), member.arrived);
            std::fill_n(member.arrived, 32, 0);
        }
        if (c->races) race_open_mbarrier(c, CLUSTERS_BARRIER);
        ++units.cluster_phase;
    }
    ++seen;
    if (c->races) race_acquire(c, CLUSTERS_BARRIER);
    return true;
}

// Takes over a cluster that has not started. The answer is its first block's coordinates, and whether there was one.
void cancel_cluster(Units& units, u32 site, u64 answer_at, u64 barrier, bool tells_all) {
    Context* c = units.c;
    std::vector<u32> answer(4);
    if (!c->meter && units.cancelled < MOST_CANCELLED && units.backlog.next < units.backlog.end) {
        ++units.cancelled;
        for (u64 axis = 0, rest = units.backlog.take(); axis < 3; ++axis) {
            const u32 clusters = c->nctaid[axis] / c->cluster_nctaid[axis];
            answer[axis] = rest % clusters * c->cluster_nctaid[axis];
            rest /= clusters;
        }
        answer[3] = true;
    }
    each_lane(tells_all ? (1u << c->cluster_size) - 1 : 1u << c->rank, [&](u32 rank) {
        const Port port{c, site + ITS_WRITES, in_block(c, barrier, rank)};
        units.submit(site, port.barrier, 16, [=] { port.write(in_block(c, answer_at, rank), 16, answer.data()); });
    });
}

u64 run(Units& units, u32 operation, u32 site, const u64* given) {
    Context* c = units.c;
    switch (operation) {
        case BARRIER_INIT: return init(units, site, given[0], given[1]), 0;
        case BARRIER_ARRIVE: return arrive(units, site, given[0], given[1], given[2], given[3]);
        case BARRIER_TEST: return test(units, site, given[0], given[1] & 1) && ++c->progress;
        case CLUSTER_ARRIVE: return arrive_in_cluster(units), 0;
        case CLUSTER_TEST: return test_cluster(units) && ++c->progress;
        case CANCEL_CLUSTER: return cancel_cluster(units, site, given[0], given[1], given[2]), 0;
        case STORE_AND_SIGNAL: return store_and_signal(units, site, given), 0;
        case BULK_COPY: return bulk_copy(units, site, given), 0;
        case TENSOR_COPY: return tensor_copy(units, site, given), 0;
        case BULK_COMMIT:
            if (c->races) ptx_race_commit(c, COPY_OUT_READS), ptx_race_commit(c, COPY_OUT_WRITES);
            return ++units.own().stores[c->current->index].groups;
        case BULK_WAIT: return wait_for_stores(units, given[0], given[1]), 0;
        case ALLOCATE: return allocate_columns(units, site, given[0]);
        case DEALLOCATE: return free_columns(units, site, given[0], given[1]), 0;
        case TENSOR_PRODUCT: return tensor_product(units, site, given), 0;
        case TO_TENSOR_MEMORY: return copy_to_tensor_memory(units, site, given), 0;
        default: return commit_tensor_work(units, site, given[0], given[1]), 0;
    }
}

void note(Context* c, const Complaint& complaint) { c->complaint = complaint.text, c->is_unsupported = complaint.is_unsupported; }

// The bytes on the host, if nothing about the access needs a closer look.
u8* plain_span(const Context* c, u64 address, u32 size, bool store) {
    u64 offset;
    const Region region = region_of(c, address, &offset);
    if (offset >= region.size || region.size - offset < size || address % std::min(size & -size, 16u)) return nullptr;
    if (store) std::memset(region.shadow + offset, 0xFF, size);
    else if (region.tracked && std::memchr(region.shadow + offset, 0, size)) return nullptr;
    return region.host + offset;
}

// Calls `move` with each part's place on the host, its offset and its size.
template <class Move>
void each_part(const Port& port, u64 address, u32 size, bool store, Move move) {
    if (u8* host = plain_span(port.c, address, size, store)) return move(host, 0, size);
    for (u32 done = 0, part = std::min(size & -size, 16u); done < size; done += part)
        move(ptx_access(port.c, address + done, port.site, part, store), done, part);
}

}  // namespace

void Port::read(u64 address, u32 size, void* out, u8* residuals) const {
    u8* bytes = static_cast<u8*>(out);
    each_part(*this, address, size, false, [&](const u8* host, u32 done, u32 part) {
        std::memcpy(bytes + done, host, part);
        if (residuals && c->rounding_bias) ptx_residual_copy(host, part, residuals + done, false);
    });
    for (u32 done = 0; c->races && done < size; done += 16)
        if (const u32 garbage = race_access(c, address + done, std::min(size - done, 16u), site, nullptr, barrier))
            std::memset(bytes + done, garbage & 255, std::min(size - done, 16u));
}

void Port::write(u64 address, u32 size, const void* data, const u8* residuals) const {
    const u8* bytes = static_cast<const u8*>(data);
    if (c->races) race_access(c, address, size, site, bytes, barrier);
    each_part(*this, address, size, true, [&](u8* host, u32 done, u32 part) {
        std::memcpy(host, bytes + done, part);
        if (!c->rounding_bias) return;
        std::vector<u8> twin(part);
        if (residuals) std::copy_n(residuals + done, part, twin.data());
        ptx_residual_copy(host, part, twin.data(), true);
    });
}

void Units::reset() {
    if (!std::exchange(is_used, false) && !members[0].stores.empty()) return;
    signals.clear();
    cluster_phase = cancelled = 0;
    for (Member& member : members) {
        member = {member.lanes_alive};
        member.stores.resize(block_threads(c));
        member.cluster_waits.resize(block_threads(c));
    }
}

bool Units::end_block() {
    if (!is_used) return true;
    try {
        for (Member::Stores& stores : own().stores)
            for (; !stores.delayed.empty(); stores.delayed.pop_front()) stores.delayed.front().second();
        if (!own().tensor_columns) return true;
        c->stop_site = own().allocation_site, c->stop_thread = 0;
        throw Complaint{"exits while the tensor memory that is allocated here has not been freed"};
    } catch (const Complaint& complaint) {
        return note(c, complaint), false;
    }
}

void Units::submit(u32 site, u64 barrier, u32 bytes, Work work) {
    if (c->races) race_issue(c, COPY_IN, barrier);
    if (!delays()) std::exchange(work, nullptr)();
    signal(site, {barrier, bytes, 0, -1, std::move(work)});
}

void Units::signal(u32 site, Signal signal) {
    if (c->races) {
        race_touch_mbarrier(c, site, signal.barrier);
        signal.released = race_completion(c, signal.pipe < 0 ? COPY_IN : TENSOR_CORE, signal.barrier);
    }
    ++c->progress;
    if (c->order == IN_TURN && !c->lockstep) signals.push_back(std::move(signal));
    else deliver(c, site, signal);
}

// Leaves the result in place of the first argument. Returns the cost in instructions, or -1 to stop the launch.
extern "C" int64_t ptx_unit(Context* c, u32 operation, u32 site, u64* arguments) {
    Units& units = *c->units;
    units.is_used = true;
    units.tensor_cycles = units.cost = 0;
    try {
        arguments[0] = run(units, operation, site, arguments);
        meter_unit(c, units.tensor_cycles, units.cost);
        return units.cost;
    } catch (const Complaint& complaint) {
        return note(c, complaint), -1;
    }
}
