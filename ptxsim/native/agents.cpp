// Happens-before for asynchronous work, and for the blocks of a cluster.
//
// An operation follows all that its thread knew when it was issued. But its accesses bear the time of an agent, which
// nobody knows until they wait for it: at an mbarrier, or for a group that they have committed.
#include "collectives.h"
#include "race_state.h"

namespace {

constexpr u32 MOST_CLOCKS = 1 << 16;  // threads and agents of a cluster

u64 key_of(const Context* c, u32 agent, u64 barrier) {
    const u32 thread = current_thread(c);
    const u32 owner = agent == COPY_IN       ? u32(barrier) + (c->is_ranked ? 0 : c->rank << 19)
                      : agent == WARPGROUP   ? first_thread(c) + c->current->index / 128
                      : agent == TENSOR_CORE ? c->rank
                      : agent >= TENSOR_LOAD ? thread / 32
                                             : thread;
    return u64(agent) << 32 | owner;
}

u32 slot_number(Context* c, u32 agent, u64 barrier) {
    ClusterState& cluster = *c->races->cluster;
    const u64 key = key_of(c, agent, barrier);
    if (key == cluster.last_slot.first) return cluster.last_slot.second;
    if (cluster.threads.size() + cluster.slots.size() == MOST_CLOCKS && !cluster.slot_numbers.count(key)) return c->races->overflowed = true, 0;
    const auto [found, is_new] = cluster.slot_numbers.emplace(key, cluster.slots.size());
    if (is_new) cluster.slots.push_back({agent, u32(key), current_thread(c), 0});
    return (cluster.last_slot = *found).second;
}

MbarrierState& state_of(Context* c, u64 barrier) {
    const bool is_of_the_block = !c->is_ranked && barrier != CLUSTERS_BARRIER;
    return c->races->cluster->mbarriers[barrier + (is_of_the_block ? u64(c->rank) << 56 : 0)];
}

// Adds all that a thread knows and has done. Neighbours mostly share one clock, which `last` spares a second visit.
void add_thread(std::vector<u32>& times, ClusterClock& last, const ClusterState& cluster, u32 thread, Rule rule) {
    const ThreadState& state = cluster.threads[thread];
    const Knowledge& knows = state.knows[rule];
    times.resize(std::max(times.size(), cluster.threads.size()));
    if (knows.near != last) raise_to(times, last = knows.near);
    for (u32 lane = 0, first = thread & ~31; lane < 32; ++lane) times[first + lane] = std::max(times[first + lane], knows.warp[lane]);
    times[thread] = state.time;
}

void arrive(Context* c, MbarrierState& barrier, u32 thread) {
    ClusterState& cluster = *c->races->cluster;
    ThreadState& state = cluster.threads[thread];
    for (Rule rule : {LENIENT, STRICT}) {
        add_thread(barrier.arriving[rule], barrier.last_joined[rule], cluster, thread, rule);
        barrier.gathered.far[rule].join(state.knows[rule].far);
        barrier.gathered.fenced[rule].join(state.for_device[rule]);
    }
    ++state.time;
    new_generation(c);
}

Epoch now_at(const Context* c, u32 site) { return {u32(c->cluster), own_state(c).time, uint16_t(current_thread(c)), uint16_t(site)}; }

}  // namespace

Epoch epoch_of_agent(Context* c, u32 site, u64 barrier) {
    ClusterState& cluster = *c->races->cluster;
    const u32 agent = c->races->sites[site].agent, number = slot_number(c, agent, barrier);
    Slot& slot = cluster.slots[number];
    slot.issuer = current_thread(c);
    const u32 time = agent == COPY_IN || agent == TENSOR_CORE ? slot.time : own_state(c).groups[agent] + 1;
    return {u32(c->cluster), time, uint16_t(cluster.threads.size() + number), uint16_t(site)};
}

// A block's tensor cores keep the order of issue. So do one warp's loads and stores of tensor memory.
bool in_issue_order(const ClusterState& cluster, const Epoch& earlier, const Epoch& later) {
    const size_t threads = cluster.threads.size();
    if (earlier.cluster != later.cluster || earlier.thread < threads || later.thread < threads) return false;
    const Slot &first = cluster.slots[earlier.thread - threads], &second = cluster.slots[later.thread - threads];
    return first.owner == second.owner && (first.agent == TENSOR_CORE ? second.agent == TENSOR_CORE : first.agent >= TENSOR_LOAD && second.agent >= TENSOR_LOAD);
}

// Notes an access to a block's shared memory by an agent or by another block. The block must live for as long as that takes.
void visit(Context* c, u32 rank, const Epoch& now, u64 address) {
    ClusterState& cluster = *c->races->cluster;
    auto& visits = cluster.visits[rank];
    if (visits.size() <= now.thread) visits.resize(now.thread + 1);
    const u32 first = rank * padded_threads(c);
    const Epoch host{now.cluster, 1, uint16_t(first), now.site};
    if (cluster.exited >> rank & 1) report(*c->races, OUTLIVES_BLOCK, now, host, address);
    if (rank != c->rank && !visits[now.thread].when.time) {
        bool has_started = false;
        for (u32 t = first; t < first + block_threads(c); ++t) has_started |= time_in(own_state(c).knows[LENIENT].near, t);
        if (!has_started) report(*c->races, BEFORE_BLOCK, now, host, address);
    }
    visits[now.thread] = {now, address};
}

void race_end_block(Context* c) {
    ClusterState& cluster = *c->races->cluster;
    cluster.exited |= 1u << c->rank;
    const auto own = cluster.threads.begin() + first_thread(c);
    for (const auto& [when, address] : cluster.visits[c->rank]) {
        const auto knows_of_it = [&, when = when](const ThreadState& thread) { return time_in(thread.knows[LENIENT].near, when.thread) >= when.time; };
        if (when.time && std::none_of(own, own + block_threads(c), knows_of_it))
            report(*c->races, OUTLIVES_BLOCK, when, {when.cluster, 1, uint16_t(first_thread(c)), when.site}, address);
    }
}

void race_issue(Context* c, Agent agent, u64 barrier) {
    const u32 number = slot_number(c, agent, barrier);
    ++c->races->cluster->slots[number].time;
}

// What the operation that was issued last releases when it is done: itself, and all that it followed.
std::shared_ptr<const Released> race_completion(Context* c, Agent agent, u64 barrier) {
    ClusterState& cluster = *c->races->cluster;
    ThreadState& self = own_state(c);
    const u32 number = slot_number(c, agent, barrier), place = cluster.threads.size() + number;
    const auto released = std::make_shared<Released>();
    for (Rule rule : {LENIENT, STRICT}) {
        std::vector<u32> times(place + 1);
        ClusterClock none;
        add_thread(times, none, cluster, current_thread(c), rule);
        times[place] = cluster.slots[number].time;
        released->near[rule] = std::make_shared<const std::vector<u32>>(std::move(times));
        released->far[rule] = self.knows[rule].far;
    }
    ++self.time;
    new_generation(c);
    return released;
}

void race_release(Context* c, u64 address, const Released& released) {
    MbarrierState& barrier = state_of(c, address);
    for (Rule rule : {LENIENT, STRICT}) raise_to(barrier.arriving[rule], released.near[rule]), barrier.gathered.far[rule].join(released.far[rule]);
}

void race_reset_mbarrier(Context* c, u64 barrier) { state_of(c, barrier) = {}; }
void race_touch_mbarrier(Context* c, u32 site, u64 barrier) { race_access(c, barrier, 8, site, nullptr, 0); }
void race_arrive_at_mbarrier(Context* c, u64 barrier) { arrive(c, state_of(c, barrier), current_thread(c)); }

void race_count_exits(Context* c, u32 rank, const u32* arrived) {
    MbarrierState& barrier = state_of(c, CLUSTERS_BARRIER);
    for (u32 t = 0; t < block_threads(c); ++t)
        if (!(arrived[t / 32] >> t % 32 & 1)) arrive(c, barrier, rank * padded_threads(c) + t);
}

void race_open_mbarrier(Context* c, u64 address) {
    MbarrierState& barrier = state_of(c, address);
    barrier.opened = barrier.gathered;
    barrier.opened.near[LENIENT] = barrier.opened.near[STRICT] = std::make_shared<const std::vector<u32>>(barrier.arriving[LENIENT]);
    if (c->races->cluster->handshakes) barrier.opened.near[STRICT] = std::make_shared<const std::vector<u32>>(barrier.arriving[STRICT]);
}

// A wait learns of the phases that have ended, and nothing of arrivals in this one.
void race_acquire(Context* c, u64 address) {
    const Released& opened = state_of(c, address).opened;
    ThreadState& self = own_state(c);
    for (Rule rule : {LENIENT, STRICT}) {
        self.knows[rule].near = c->races->cluster->joins.joined(self.knows[rule].near, opened.near[rule]);
        self.knows[rule].far.join(opened.far[rule]);
        self.for_device[rule].join(opened.fenced[rule]);
        self.for_block[rule].join(opened.fenced[rule]);
    }
    new_generation(c);
}

extern "C" void ptx_race_commit(Context* c, u32 agent) { ++own_state(c).groups[agent]; }

// Waits until no more than so many of the thread's committed groups are in flight.
extern "C" void ptx_race_wait(Context* c, u32 agent, u32 groups_left) {
    ClusterState& cluster = *c->races->cluster;
    ThreadState& self = own_state(c);
    if (agent == THREAD) {
        auto copy = self.in_flight.begin();
        for (; copy != self.in_flight.end() && copy->first + groups_left < self.groups[THREAD]; ++copy)
            if (Epoch& write = copy->second->write; write.time == IN_FLIGHT && write.thread == current_thread(c)) write.time = self.time;
        self.in_flight.erase(self.in_flight.begin(), copy);
    } else if (const auto slot = cluster.slot_numbers.find(key_of(c, agent, 0)); slot != cluster.slot_numbers.end() && self.groups[agent] > groups_left) {
        for (Knowledge& knows : self.knows) knows.near = cluster.joins.raised(knows.near, cluster.threads.size() + slot->second, self.groups[agent] - groups_left);
    }
}

// The fence may be the writer's, or that of any thread which knows of the write.
extern "C" void ptx_race_proxy_fence(Context* c) {
    ClusterState& cluster = *c->races->cluster;
    add_thread(cluster.proxied, cluster.last_proxied, cluster, current_thread(c), LENIENT);
    ++own_state(c).time;
    new_generation(c);
}

// A ticket goes with the registers that `wgmma` fills. It holds the instruction's site, and its group.
extern "C" u64 ptx_race_ticket(Context* c, u32 site) { return u64(site) << 32 | (own_state(c).groups[WARPGROUP] + 1); }

extern "C" void ptx_race_use(Context* c, u32 site, u64 ticket) {
    if (!ticket) return;
    const u32 place = c->races->cluster->threads.size() + slot_number(c, WARPGROUP, 0);
    if (time_in(own_state(c).knows[LENIENT].near, place) < u32(ticket)) report(*c->races, EARLY_USE, now_at(c, ticket >> 32), now_at(c, site), 0);
}
