// An exact happens-before check of one launch, by the PTX memory model.
#include <cmath>
#include <cstring>
#include <utility>

#include "collectives.h"
#include "race_state.h"

namespace {

constexpr u64 PAGE = 512, MAX_PAGES = 1 << 15, RECYCLED_PAGES = 1 << 10;
constexpr size_t MAX_PAIRS = 256, MAX_PENDING = 1024, MAX_RACY_LOADS = 1 << 20;
constexpr u64 MAX_BYTES_OF_SUMS = 1 << 28;
constexpr u32 RACY_LOADS_OWED = 256;  // to each instruction, even past that limit

u64 load_key(u64 address, u32 site) { return address * 0x9E3779B97F4A7C15 + site; }

// Marks the writer of a racing pair, whose own load of that address is ordered and so is not garbled.
u64 writer_key(u64 address, u32 site, const Epoch& writer) {
    const u64 cluster = address >> 40 == SHARED_WINDOW ? 0 : writer.cluster;
    return load_key(address, site) ^ (cluster * 65536 + writer.thread + 1) * 0xD6E8FEB86659FD93;
}

// Marks a writer's warp: that a load of another warp races with it, or that one of its own does.
u64 warp_key(u64 address, u32 site, Epoch lane, bool of_its_own) {
    lane.thread &= ~31;
    return writer_key(address, site, lane) * 3 + of_its_own;
}

// Marks a load of shared memory between the last barrier of the whole block and the next. A loop's earlier trips are
// ordered, so that a prefetch past its last tile can be told from the loads whose values are used.
u64 phase_key(const Races& r, u64 address, u32 site) { return load_key(address, site) * 5 + (u64(r.cluster->phase) + 1) * 0xC2B2AE3D27D4EB4F; }

// Only a load that is itself unordered gets garbage. Triton has other warps load what one warp loads and overwrites.
bool is_garbled(const Races& r, u64 address, u32 site, const Epoch& load) {
    const auto has = [&](u64 key) { return r.garbled.count(key); };
    if (!(has(load_key(address, site)) || has(phase_key(r, address, site))) || has(writer_key(address, site, load))) return false;
    return !has(warp_key(address, site, load, false)) || has(warp_key(address, site, load, true));
}

// The thread behind an access. That of an agent is the last that gave it work.
u64 issuer_of(const Races& r, const Epoch& e) {
    const size_t threads = r.cluster->threads.size();
    return e.thread < threads ? e.thread : e.cluster == r.running ? r.cluster->slots[e.thread - threads].issuer : 0;
}

}  // namespace

void report(Races& r, Hazard hazard, const Epoch& first, const Epoch& second, u64 address) {
    const auto key = std::tuple(u32(hazard), u32(std::min(first.site, second.site)), u32(std::max(first.site, second.site)));
    if (const auto found = r.pairs.find(key); found != r.pairs.end()) ++found->second.count;
    else if (r.pairs.size() < MAX_PAIRS || (hazard == RACE && r.pairs.size() < 2 * MAX_PAIRS))
        r.pairs[key] = {hazard, 1, address, {first.site, second.site}, {first.cluster, second.cluster}, {issuer_of(r, first), issuer_of(r, second)}};
    for (const Epoch* e : {&first, &second})
        if ((hazard == RACE || hazard == NO_PROXY_FENCE) && r.sites[e->site].access == READ) {
            const Epoch& writer = e == &first ? second : first;
            if (r.racy_loads.size() >= MAX_RACY_LOADS) {
                r.overflowed = true;
                if (r.loads_past_limit[e->site] >= RACY_LOADS_OWED) return;
                ++r.loads_past_limit[e->site];
            }
            const Site& load = r.sites[e->site];
            const bool in_this_phase = address >> 40 == SHARED_WINDOW && !load.agent && !load.asynchronous && r.cluster->visits.size() == 1;
            r.racy_loads.insert(in_this_phase ? phase_key(r, address, e->site) : load_key(address, e->site));
            if (writer.time == IN_FLIGHT) continue;
            r.racy_loads.insert(writer_key(address, e->site, writer));
            const bool in_one_warp = e->cluster == writer.cluster && e->thread / 32 == writer.thread / 32;
            if (r.warps_stay_together) r.racy_loads.insert(warp_key(address, e->site, writer, in_one_warp));
        }
}

namespace {

bool same_value(const u8* a, const u8* b, u32 size) {
    if (size != 4) return !std::memcmp(a, b, size);
    if (!std::memcmp(a, b, 4)) return true;
    float x, y;
    std::memcpy(&x, a, 4), std::memcpy(&y, b, 4);
    return std::isnormal(x) && std::isnormal(y) && std::abs(x - y) <= 1e-6f * std::abs(x);
}

int distance(const Epoch& a, const Epoch& b) { return a.cluster != b.cluster ? 3 : a.thread / 32 != b.thread / 32 ? 2 : 1; }

struct Accessor {
    Races& r;
    const Site& site;
    const ThreadState& self;
    Epoch now;
    u32 thread;        // that runs the instruction; `now` may be an agent's
    u32 block_threads;

    bool after(const Epoch& e, Rule rule = LENIENT) const { return self.knows[rule].covers(e, now.cluster, thread); }

    bool morally_strong(const Epoch& e) const {
        const Site& other = r.sites[e.site];
        const auto [weaker, stronger] = site.strength < other.strength ? std::tie(site, other) : std::tie(other, site);
        // A volatile store is data unless it is polled for. A volatile load may watch an atomic.
        const bool strong = weaker.strength >= STRONG ||
                            (weaker.strength == VOLATILE && stronger.strength >= (weaker.access == READ ? STRONG : POLLED));
        const bool in_one_block = e.cluster == now.cluster && e.thread / block_threads == now.thread / block_threads;
        return strong && (site.size == other.size || !site.size || !other.size) && (in_one_block || (site.device_wide && other.device_wide));
    }

    // Copies of one store. CUTLASS has all the lanes of a warp issue a bulk store, and Triton all threads that hold a value.
    bool is_one_store(const Epoch& e, u64 address) const {
        if (e.site != now.site || e.cluster != now.cluster) return false;
        return site.agent == COPY_OUT_WRITES ? issuer_of(r, e) / 32 == thread / 32 : r.warps_stay_together && address >> 40 == SHARED_WINDOW;
    }

    // Returns whether the two race.
    __attribute__((always_inline)) bool check(const Epoch& e, u64 address, bool harmless) const {
        if (!e.time || after(e, r.cluster->handshakes ? STRICT : LENIENT)) return false;
        return slow_check(e, address, harmless);
    }

    __attribute__((noinline)) bool slow_check(const Epoch& e, u64 address, bool harmless) const {
        if ((site.access == READ && r.sites[e.site].access == READ) || morally_strong(e) || in_issue_order(*r.cluster, e, now)) return false;
        if (harmless && is_one_store(e, address)) return false;
        const bool ordered = after(e);
        if (r.lost_order && address >> 40 != SHARED_WINDOW) return r.overflowed |= !ordered && !harmless, false;
        report(r, ordered ? NO_ACQUIRE : harmless ? SAME_VALUE : RACE, e, now, address);
        return !ordered;
    }

    __attribute__((always_inline)) void keep(Epoch (&slots)[2]) const {
        if (!slots[0].time || supersedes(slots[0])) slots[0] = now;
        else if (!slots[1].time || distance(slots[0], now) > distance(slots[0], slots[1]) || supersedes(slots[1])) slots[1] = now;
    }

    // Whoever knows of this access knows of that one too.
    bool supersedes(const Epoch& e) const { return site.agent ? (e.thread == now.thread && e.cluster == now.cluster) || after(e) : after(e); }

    // The asynchronous proxy sees a plain store only after a fence. A store by cp.async needs none in practice.
    void check_proxy(const Epoch& write, u64 address) const {
        const auto& proxied = r.cluster->proxied;
        if (!write.time || write.thread >= proxied.size() || proxied[write.thread] >= write.time || !after(write)) return;
        if (write.thread < r.cluster->threads.size() && !r.sites[write.site].asynchronous) report(r, NO_PROXY_FENCE, write, now, address);
    }

    void keep_latest(Epoch (&slots)[2]) const {
        const Epoch last = std::exchange(slots[1], now);
        if (last.time && !after(last) && (!slots[0].time || after(slots[0]) || distance(last, now) > distance(slots[0], now))) slots[0] = last;
    }

    __attribute__((always_inline)) void touch(Cell& cell, u64 address, bool unchanged) const {
        const u32 warp = site.agent ? 0 : 1u << now.thread / 32 % 32;
        const bool agrees = site.access == READ ? cell.write.cluster == now.cluster && (cell.agreeing_warps & warp) : unchanged;
        const bool raced = check(cell.write, address, agrees);
        // A handshake's last atomic has observed all those before it, so its owner may reset the counter.
        const Epoch& latest = cell.strong[1];
        if (site.access != WRITE || !r.cluster->handshakes || !latest.time || r.sites[latest.site].access != UPDATE || !after(latest))
            for (const Epoch& e : cell.strong) check(e, address, unchanged && r.sites[e.site].access == READ);
        if (site.access != READ)
            for (const Epoch& e : cell.reads) check(e, address, unchanged);
        if (site.strength >= STRONG) return keep_latest(cell.strong);
        if (site.access == READ) return keep(cell.reads);
        if (unchanged && raced)
            cell.agreeing_warps = warp | (cell.write.cluster == now.cluster ? cell.agreeing_warps | 1u << cell.write.thread / 32 % 32 : 0);
        else if (!unchanged) cell.agreeing_warps = 0;
        cell.write = now;
    }
};

u32 stamp_of(const Context* c, const Cell& cell) {
    const ClusterState& cluster = *c->races->cluster;
    // Nobody can know of a thread's latest stretch, nor of the one that it ends by waiting for the whole block.
    const auto current = [&](const Epoch& e) {
        return e.time && e.thread < cluster.threads.size() && e.time + cluster.threads[e.thread].waits == cluster.threads[e.thread].time;
    };
    const auto &[first, second] = cell.reads;
    if (!current(second) || !current(first) || first.thread == second.thread || cell.strong[1].time) return 0;
    if (cell.write.time && time_in(cluster.known_to_all, cell.write.thread) < cell.write.time) return 0;
    if (c->generation == LAST_GENERATION || c->races->garbage || c->cluster_size > 1) return 0;
    return c->generation + (first.thread / 32 == second.thread / 32 ? first.thread / 32 + 1 : 0);
}

void use_cluster(Context* c, ClusterState* cluster) {
    c->races->cluster = cluster;
    c->races->running = c->cluster;
    c->stamps = u64(cluster->stamps.data()) - u64(c->shared[0].host);
}

// A mega-kernel reads far more weights than can be shadowed. Those reads matter only if something writes there later,
// so the oldest pages that were only read give up their cells.
void recycle_pages(Races& r) {
    for (; !r.by_age.empty() && r.spare_cells.size() < RECYCLED_PAGES; r.by_age.pop_front())
        if (Page& page = *r.by_age.front(); !page.is_written) {
            r.spare_cells.push_back(std::exchange(page.cells, nullptr));
            r.lost_reads = page.lost_reads = true;
        }
    r.last_page.assign(r.last_page.size(), {~u64(0), nullptr});
}

Cell* fresh_cells(Races& r) {
    if (r.pages_taken < MAX_PAGES) return ++r.pages_taken, static_cast<Cell*>(r.arena.take(PAGE * sizeof(Cell)));
    if (r.spare_cells.empty() && !r.by_age.empty()) recycle_pages(r);
    if (r.spare_cells.empty()) return nullptr;
    Cell* cells = r.spare_cells.back();
    r.spare_cells.pop_back();
    return std::fill_n(cells, PAGE, Cell{}), cells;
}

Cell* global_cell(Races& r, u32 site, u64 index) {
    if (r.last_page[site].first != index / PAGE) {
        Page& page = r.pages[index / PAGE];
        if (!page.cells && (page.cells = fresh_cells(r))) r.by_age.push_back(&page);
        page.is_written |= r.sites[site].access != READ;
        r.overflowed |= !page.cells || (page.is_written && page.lost_reads);
        r.last_page[site] = {index / PAGE, page.cells};
    }
    Cell* cells = r.last_page[site].second;
    return cells ? cells + index % PAGE : nullptr;
}

void fence(Context* c, bool device_wide, bool acquires, bool releases) {
    ClusterState& cluster = *c->races->cluster;
    ThreadState& self = cluster.threads[current_thread(c)];
    new_generation(c);
    if (acquires) {
        self.knows[STRICT].learn(self.seen_in_block, c->cluster);
        if (device_wide) self.knows[STRICT].learn(self.seen_on_device, c->cluster), self.seen_on_device = {};
        self.seen_in_block = {};
    }
    if (!releases) return;
    for (Rule rule : {LENIENT, STRICT}) {
        self.for_block[rule] = self.knows[rule].published(c->cluster, current_thread(c), self.time, cluster_threads(c));
        if (device_wide) self.for_device[rule] = self.for_block[rule];
    }
    ++self.time;
    cluster.fenced = true;
}

// A fence is done when its thread goes on. So after a barrier, any thread's strong store releases what the others fenced.
void share_fences(const std::vector<ThreadState*>& met) {
    for (auto clocks : {&ThreadState::for_block, &ThreadState::for_device})
        for (Rule rule : {LENIENT, STRICT}) {
            GridClock all;
            const GridClock* last = nullptr;
            for (const ThreadState* thread : met) all.join((thread->*clocks)[rule], last), last = &(thread->*clocks)[rule];
            for (ThreadState* thread : met) (thread->*clocks)[rule] = all;
        }
}

void take_pending(Flag& flag) {
    for (const auto& release : flag.pending)
        for (Rule rule : {LENIENT, STRICT}) {
            flag.clusters[rule][release->cluster].join(release->for_block[rule]);
            if (release->device_wide) flag.device[rule].join(release->for_device[rule]), flag.device[rule].settle();
        }
    flag.pending.clear();
}

void observe(Context* c, const Site& site, Flag& flag) {
    take_pending(flag);
    c->races->lost_order |= flag.is_incomplete;
    ThreadState& self = c->races->cluster->threads[current_thread(c)];
    c->races->cluster->handshakes = true;
    for (Rule rule : {LENIENT, STRICT}) {
        const auto near = flag.clusters[rule].find(c->cluster);
        const GridClock none, &close = near == flag.clusters[rule].end() ? none : near->second;
        const GridClock& far = site.device_wide ? flag.device[rule] : none;
        if (rule == LENIENT || site.acquires) self.knows[rule].learn(close, c->cluster), self.knows[rule].learn(far, c->cluster);
        else self.seen_in_block.join(close), self.seen_on_device.join(far);
    }
}

// An atomic carries a location's clock forward, and a store starts it anew.
void hand_over(Context* c, const Site& site, u64 key) {
    Races& r = *c->races;
    ThreadState& self = r.cluster->threads[current_thread(c)];
    if (const auto found = r.flags.find(key); found != r.flags.end()) {
        if (site.access == WRITE) r.flags.erase(found);
        else if (site.strength && !site.blind) observe(c, site, found->second);
    }
    if (site.access == READ || !site.strength || !self.for_block[LENIENT]) return;
    Flag& flag = r.flags[key];
    // Each of Triton's atomics releases, and a mega-kernel adds up its products with millions of them.
    if (site.sums && r.bytes_of_sums > MAX_BYTES_OF_SUMS) return void(flag.is_incomplete = true);
    auto& release = r.cluster->last_release;
    const auto same = [](const GridClock (&a)[2], const GridClock (&b)[2]) { return a[0] == b[0] && a[1] == b[1]; };
    if (!release || release->device_wide != bool(site.device_wide) || !same(release->for_block, self.for_block) || !same(release->for_device, self.for_device)) {
        release.reset(new Release{u32(c->cluster), {self.for_block[0], self.for_block[1]}, {self.for_device[0], self.for_device[1]}, bool(site.device_wide)});
        if (site.sums) r.bytes_of_sums += sizeof(Release) + 2 * sizeof(u32) * cluster_threads(c);
    }
    if (flag.pending.empty() || flag.pending.back() != release) flag.pending.push_back(release);
    if (flag.pending.size() >= MAX_PENDING) take_pending(flag);
}

}  // namespace

// Called before the access. `stored` is what a plain store will write. Returns what a garbled load is to give, or 0.
u32 race_access(Context* c, u64 address, u32 size, u32 number, const u8* stored, u64 barrier) {
    Races& r = *c->races;
    const Site& site = r.sites[number];
    const u64 window = address >> 40;
    const bool shared = window == SHARED_WINDOW;
    if (window == LOCAL_WINDOW || window == PARAM_WINDOW) return 0;
    const Region& region = shared ? c->shared[(address >> 24) & 255] : c->table[window % TABLE_SIZE];
    const u64 offset = (shared ? address & ((u64(1) << 40) - 1) : address) - region.start;
    if (offset >= region.size || region.size - offset < size) return 0;  // the bounds check has it

    const u32 thread = current_thread(c), width = 1 << r.shift;
    ThreadState& self = r.cluster->threads[thread];
    const Epoch own{u32(c->cluster), site.asynchronous ? IN_FLIGHT : self.time, uint16_t(thread), uint16_t(number)};
    const Accessor accessor{r, site, self, site.agent ? epoch_of_agent(c, number, barrier) : own, thread, padded_threads(c)};
    const u64 first = shared ? region.host - c->shared[0].host + offset : address;
    if (shared && (site.agent || c->cluster_size > 1)) {
        const bool outlives_thread = site.agent == COPY_IN || site.agent == COPY_OUT_READS || site.agent == TENSOR_CORE;
        if (const u32 rank = first / c->shared_size; outlives_thread || rank != c->rank) visit(c, rank, accessor.now, address);
    }
    bool garbled = false;
    for (u32 byte = 0; byte < size; byte += width) {
        Cell* cell = shared ? &r.cluster->shared[(first + byte) >> r.shift] : global_cell(r, number, (first + byte) >> r.shift);
        if (shared && site.needs_proxy_fence) accessor.check_proxy(cell->write, address + byte);
        if (cell) accessor.touch(*cell, address + byte, stored && same_value(region.host + offset + byte, stored + byte, std::min(width, size - byte)));
        if (site.asynchronous && cell) self.in_flight.emplace_back(self.groups[THREAD], cell);
        if (shared && r.shift == 2) r.cluster->stamps[(first + byte) / 4] = site.access == READ && !site.agent ? stamp_of(c, *cell) : 0;
        garbled |= r.garbage && !site.spared && is_garbled(r, address + byte, number, accessor.now);
    }
    return garbled ? r.garbage : 0;
}

// The same for compiled code, whose strong accesses also pass knowledge on.
extern "C" u32 ptx_race_access(Context* c, u64 address, u32 number, const u8* stored) {
    const Site& site = c->races->sites[number];
    const u32 garbage = race_access(c, address, site.size, number, stored, 0);
    const u64 window = address >> 40;
    if ((site.strength || (site.access == WRITE && !c->races->flags.empty())) && window != LOCAL_WINDOW && window != PARAM_WINDOW) {
        if (site.releases) fence(c, site.device_wide, false, true);
        hand_over(c, site, window == SHARED_WINDOW ? address ^ ((c->is_ranked ? c->cluster : c->block) + 1) << 50 : address);
    }
    return garbage;
}

extern "C" void ptx_race_fence(Context* c, u32 device_wide) { fence(c, device_wide, true, true); }

void race_start_cluster(Context* c) {
    Races& r = *c->races;
    auto& cluster = r.clusters[c->cluster];
    if (r.spare.empty()) cluster = std::make_unique<ClusterState>();
    else cluster = std::move(r.spare.back()), r.spare.pop_back();
    const size_t bytes = size_t(c->shared_size) * c->cluster_size;
    cluster->threads.assign(cluster_threads(c), {});
    cluster->shared.assign((bytes >> r.shift) + 1, {});
    cluster->fenced = cluster->handshakes = false;
    cluster->barriers.resize(BARRIERS * c->cluster_size);
    for (BarrierState& barrier : cluster->barriers) barrier.first = nullptr, barrier.arrived.clear();
    cluster->stamps.assign(bytes / 4 + 8, 0);
    cluster->known_to_all = cluster->last_proxied = nullptr;
    cluster->slots.clear(), cluster->slot_numbers.clear(), cluster->mbarriers.clear();
    cluster->last_slot = {};
    cluster->proxied.assign(cluster_threads(c), 0);
    cluster->visits.assign(c->cluster_size, {});
    cluster->exited = cluster->phase = 0;
    new_generation(c);
    use_cluster(c, cluster.get());
}

void race_enter_cluster(Context* c) { use_cluster(c, c->races->clusters[c->cluster].get()); }

void race_end_cluster(Context* c) {
    Races& r = *c->races;
    r.cluster->threads.clear();  // so that the clocks which they share can change in place
    r.cluster->mbarriers.clear();
    r.cluster->last_release = nullptr;
    r.spare.push_back(std::move(r.clusters[c->cluster]));
    r.clusters.erase(c->cluster);
}

void race_arrive(Context* c, const Thread* t, u32 id) {
    Races& r = *c->races;
    BarrierState& barrier = r.cluster->barriers[c->rank * BARRIERS + id];
    const Thread* first = barrier.first;
    const u32 base = first_thread(c);
    if (first && first->clamp != t->clamp && !t->mask && !first->mask && r.sites[t->clamp].aligned && r.sites[first->clamp].aligned)
        report(r, SPLIT_BARRIER, {u32(c->cluster), 1, uint16_t(base + first->index), uint16_t(first->clamp)},
               {u32(c->cluster), 1, uint16_t(base + t->index), uint16_t(t->clamp)}, 0);
    if (!first) barrier.first = t;
    ThreadState& state = r.cluster->threads[base + t->index];
    if (t->mask) new_generation(c);
    else state.waits = true;
    // One that only arrives runs on, so its time is taken now.
    barrier.arrived.push_back(base + t->index);
    barrier.arrived.push_back(state.time++);
}

void race_open_barrier(Context* c, u32 id, const Thread* waiting, bool whole_block) {
    ClusterState& cluster = *c->races->cluster;
    BarrierState& barrier = cluster.barriers[c->rank * BARRIERS + id];
    const u32 base = first_thread(c), end = base + block_threads(c);
    auto times = std::make_shared<std::vector<u32>>(cluster.threads.size());
    // A barrier waits for a thread's exit as it does for its arrival.
    for (u32 t = base; whole_block && t < end; ++t) (*times)[t] = cluster.threads[t].time;
    for (size_t i = 0; i < barrier.arrived.size(); i += 2) (*times)[barrier.arrived[i]] = barrier.arrived[i + 1];
    for (size_t i = 0; !whole_block && i < barrier.arrived.size(); i += 2)
        for (u32 t = barrier.arrived[i], lane = 0; lane < 32; ++lane)
            (*times)[(t & ~31) + lane] = std::max((*times)[(t & ~31) + lane], cluster.threads[t].knows[LENIENT].warp[lane]);
    new_generation(c);
    if (whole_block) cluster.known_to_all = times, ++cluster.phase;
    // Those times say all that a whole block knows, unless its threads know of agents or of other blocks.
    const bool knows_more = !whole_block || cluster.handshakes || !cluster.slots.empty() || c->cluster_size > 1;
    ClusterClock near;
    GridClock far;
    for (Rule rule : {LENIENT, STRICT}) {
        if (rule == LENIENT || cluster.handshakes) {
            near = times, far = {};
            const void* last_near = nullptr;
            const GridClock* last_far = nullptr;
            const auto add = [&](u32 thread) {
                const Knowledge& knows = cluster.threads[thread].knows[rule];
                if (knows.near.get() != last_near) near = joined(near, knows.near), last_near = knows.near.get();
                far.join(knows.far, last_far), last_far = &knows.far;
            };
            for (u32 t = base; whole_block && knows_more && t < end; ++t) add(t);
            for (size_t i = 0; !whole_block && i < barrier.arrived.size(); i += 2) add(barrier.arrived[i]);
        }
        for (const Thread* t = waiting; t; t = t->next) {
            ThreadState& state = cluster.threads[base + t->index];
            state.waits = false;
            state.knows[rule].near = near;
            if (far) state.knows[rule].far = far;
        }
    }
    if (cluster.fenced) {
        std::vector<ThreadState*> met;
        for (const Thread* t = waiting; t; t = t->next) met.push_back(&cluster.threads[base + t->index]);
        share_fences(met);
        cluster.fenced = !whole_block || c->cluster_size > 1;
    }
    barrier.first = nullptr;
    barrier.arrived.clear();
}

// `waited_for` are live lanes that the mask names and that never came.
void race_warp_meets(Context* c, const Thread* warp, u32 lanes, u32 waited_for) {
    Races& r = *c->races;
    const Thread& first = warp[__builtin_ctz(lanes)];
    const auto at = [&](u32 lane) { return Epoch{u32(c->cluster), 1, uint16_t(first_thread(c) + warp->index + lane), uint16_t(first.site)}; };
    if (const u32 odd = waited_for ? waited_for : lanes & ~first.mask) report(r, WAITING_LANE, at(first.index % 32), at(__builtin_ctz(odd)), 0);
    if (first.operation >= UP && first.operation <= IDX && ~lanes)
        each_lane(lanes, [&](int lane) {
            if (const int source = source_lane(warp[lane], lane, first.operation); (first.mask & ~lanes) >> source & 1)
                report(r, ABSENT_SOURCE, at(lane), at(source), 0);
        });
    if (first.operation != SYNC && first.operation != EXCHANGE && !r.warps_stay_together) return;  // the others meet, but order no memory
    new_generation(c);
    ThreadState* states = &r.cluster->threads[first_thread(c) + warp->index];
    for (Rule rule : {LENIENT, STRICT}) {
        Knowledge all = states[first.index % 32].knows[rule];
        ClusterClock last = all.near;
        const GridClock* last_far = &states[first.index % 32].knows[rule].far;
        each_lane(lanes, [&](int lane) {
            const Knowledge& knows = states[lane].knows[rule];
            if (knows.near != all.near && knows.near != last) last = knows.near, all.near = r.cluster->joins.joined(all.near, knows.near);
            all.far.join(knows.far, last_far), last_far = &knows.far;
            for (int other = 0; ~lanes && other < 32; ++other) all.warp[other] = std::max(all.warp[other], knows.warp[other]);
        });
        each_lane(lanes, [&](int lane) { all.warp[lane] = states[lane].time; });
        each_lane(lanes, [&](int lane) { states[lane].knows[rule] = all; });
    }
    each_lane(lanes, [&](int lane) { ++states[lane].time; });
    if (!r.cluster->fenced) return;
    std::vector<ThreadState*> met;
    each_lane(lanes, [&](int lane) { met.push_back(states + lane); });
    share_fences(met);
}

extern "C" Races* ptx_race_open(const Site* sites, u64 count, u32 shift, const u64* garbled, u64 garbled_count, u32 garbage,
                                u32 warps_stay_together) {
    Races* r = new Races{{sites, sites + count}, shift, garbage};
    r->warps_stay_together = warps_stay_together;
    r->garbled.insert(garbled, garbled + garbled_count);
    r->last_page.assign(count, {~u64(0), nullptr});
    return r;
}

extern "C" void ptx_race_close(Races* r) { delete r; }

// Pairs, racy loads, bytes of cells, whether a limit cut the check short, and whether reads were forgotten.
extern "C" void ptx_race_counts(const Races* r, u64* counts) {
    counts[0] = r->pairs.size(), counts[1] = r->racy_loads.size(), counts[2] = r->pages_taken * PAGE * sizeof(Cell);
    counts[3] = r->overflowed, counts[4] = r->lost_reads;
}

extern "C" void ptx_race_results(const Races* r, Pair* pairs, u64* racy_loads) {
    for (const auto& entry : r->pairs) *pairs++ = entry.second;
    std::copy(r->racy_loads.begin(), r->racy_loads.end(), racy_loads);
}

// For each byte of an allocation: 1 if it was read, 2 if written, 4 if updated atomically. Returns whether any was.
extern "C" u32 ptx_race_footprint(const Races* r, u64 address, u64 size, u8* uses) {
    u32 any = 0;
    for (const auto& [number, page] : r->pages) {
        const u64 start = (number * PAGE << r->shift) - address;
        for (u64 byte = 0; page.cells && start < size && byte < PAGE << r->shift && start + byte < size; ++byte) {
            const Cell& cell = page.cells[byte >> r->shift];
            any |= uses[start + byte] = !!cell.reads[0].time | !!cell.write.time << 1 | !!cell.strong[0].time << 2;
        }
    }
    return any;
}
