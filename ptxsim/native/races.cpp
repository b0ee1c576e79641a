// An exact happens-before check of one launch, by the PTX memory model.
#include "races.h"

#include <cmath>
#include <cstring>
#include <tuple>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "arena.h"
#include "clocks.h"
#include "collectives.h"

namespace {

constexpr u64 PAGE = 512, MAX_PAGES = 1 << 15;
constexpr size_t MAX_PAIRS = 256, MAX_RACY_LOADS = 1 << 20;
constexpr u32 RACY_LOADS_OWED = 256;  // to each instruction, even past that limit
// Under LENIENT every strong load acquires. What only STRICT leaves unordered lacks just the acquire fence.
enum Rule { LENIENT, STRICT };

// Two concurrent accesses that lie as far apart as possible stand for all: any third races with one of them.
struct Cell {
    Epoch write, reads[2], strong[2];
    u32 agreeing_warps;  // those of the writer's block that stored this same value, unordered
};

struct ThreadState {
    u32 time = 1;
    bool waits = false;  // at a barrier of the whole block
    Knowledge knows[2];
    u32 groups = 0;                                 // of asynchronous copies, committed so far
    std::vector<std::pair<u32, Cell*>> in_flight;   // by group
    GridClock seen_in_block, seen_on_device;        // by strong loads, and acquired at the next fence
    GridClock for_block[2], for_device[2];          // as of the last fence, and released by the next strong store
};

struct BarrierState {
    const Thread* first = nullptr;
    std::vector<u32> arrived;
};

struct BlockState {
    std::vector<ThreadState> threads;
    std::vector<Cell> shared;
    std::vector<u32> stamps;  // by word
    BlockClock known_to_all;
    BarrierState barriers[BARRIERS];
    bool fenced = false;      // some thread has, since the last barrier of the whole block
    bool handshakes = false;  // some thread knows of other blocks, or the two rules differ
};

struct Flag {  // a location that has been released through
    GridClock device[2];
    std::unordered_map<u32, GridClock> blocks[2];
};

}  // namespace

struct Races {
    std::vector<Site> sites;
    u32 shift;  // a cell covers 1 << shift bytes: the narrowest store's width, up to four
    u32 garbage;
    std::unordered_set<u64> racy_loads, garbled;
    std::unordered_map<u32, u32> loads_past_limit;  // by site
    Arena arena;
    std::unordered_map<u64, Cell*> pages;
    std::vector<std::pair<u64, Cell*>> last_page;  // by site
    std::unordered_map<u64, Flag> flags;
    std::unordered_map<u64, std::unique_ptr<BlockState>> blocks;
    std::vector<std::unique_ptr<BlockState>> spare;
    BlockState* block = nullptr;
    std::map<std::tuple<u32, u32, u32>, Pair> pairs;
    bool overflowed = false;
    bool warps_stay_together = false;  // so each operation of a whole warp orders its lanes
};

namespace {

u32 threads_of(const Context* c) { return c->ntid[0] * c->ntid[1] * c->ntid[2]; }
u64 load_key(u64 address, u32 site) { return address * 0x9E3779B97F4A7C15 + site; }

// Marks the writer of a racing pair, whose own load of that address is ordered and so is not garbled.
u64 writer_key(u64 address, u32 site, const Epoch& writer) {
    const u64 block = address >> 40 == SHARED_WINDOW ? 0 : writer.block;
    return load_key(address, site) ^ (block * 1024 + writer.thread + 1) * 0xD6E8FEB86659FD93;
}

// Marks a writer's warp: that a load of another warp races with it, or that one of its own does.
u64 warp_key(u64 address, u32 site, Epoch lane, bool of_its_own) {
    lane.thread &= ~31;
    return writer_key(address, site, lane) * 3 + of_its_own;
}

// Only a load that is itself unordered gets garbage. Triton has other warps load what one warp loads and overwrites.
bool is_garbled(const Races& r, u64 address, u32 site, const Epoch& load) {
    const auto has = [&](u64 key) { return r.garbled.count(key); };
    if (!has(load_key(address, site)) || has(writer_key(address, site, load))) return false;
    return !has(warp_key(address, site, load, false)) || has(warp_key(address, site, load, true));
}

void report(Races& r, Hazard hazard, const Epoch& first, const Epoch& second, u64 address) {
    const auto key = std::tuple(u32(hazard), u32(std::min(first.site, second.site)), u32(std::max(first.site, second.site)));
    if (const auto found = r.pairs.find(key); found != r.pairs.end()) ++found->second.count;
    else if (r.pairs.size() < MAX_PAIRS || (hazard == RACE && r.pairs.size() < 2 * MAX_PAIRS))
        r.pairs[key] = {hazard, 1, address, {first.site, second.site}, {first.block, second.block}, {first.thread, second.thread}};
    for (const Epoch* e : {&first, &second})
        if (hazard == RACE && r.sites[e->site].access == READ) {
            const Epoch& writer = e == &first ? second : first;
            if (r.racy_loads.size() >= MAX_RACY_LOADS) {
                r.overflowed = true;
                if (r.loads_past_limit[e->site] >= RACY_LOADS_OWED) return;
                ++r.loads_past_limit[e->site];
            }
            r.racy_loads.insert(load_key(address, e->site));
            if (writer.time == IN_FLIGHT) continue;
            r.racy_loads.insert(writer_key(address, e->site, writer));
            const bool in_one_warp = e->block == writer.block && e->thread / 32 == writer.thread / 32;
            if (r.warps_stay_together) r.racy_loads.insert(warp_key(address, e->site, writer, in_one_warp));
        }
}

bool same_value(const u8* a, const u8* b, u32 size) {
    if (size != 4) return !std::memcmp(a, b, size);
    if (!std::memcmp(a, b, 4)) return true;
    float x, y;
    std::memcpy(&x, a, 4), std::memcpy(&y, b, 4);
    return std::isnormal(x) && std::isnormal(y) && std::abs(x - y) <= 1e-6f * std::abs(x);
}

int distance(const Epoch& a, const Epoch& b) { return a.block != b.block ? 3 : a.thread / 32 != b.thread / 32 ? 2 : 1; }

struct Accessor {
    Races& r;
    const Site& site;
    const ThreadState& self;
    Epoch now;

    bool after(const Epoch& e, Rule rule = LENIENT) const { return self.knows[rule].covers(e, now.block, now.thread); }

    bool morally_strong(const Epoch& e) const {
        const Site& other = r.sites[e.site];
        const auto [weaker, stronger] = site.strength < other.strength ? std::tie(site, other) : std::tie(other, site);
        // A volatile store is data unless it is polled for. A volatile load may watch an atomic.
        const bool strong = weaker.strength >= STRONG ||
                            (weaker.strength == VOLATILE && stronger.strength >= (weaker.access == READ ? STRONG : POLLED));
        return strong && site.size == other.size && (e.block == now.block || (site.device_wide && other.device_wide));
    }

    // Returns whether the two race.
    __attribute__((always_inline)) bool check(const Epoch& e, u64 address, bool harmless) const {
        if (!e.time || after(e, r.block->handshakes ? STRICT : LENIENT)) return false;
        return slow_check(e, address, harmless);
    }

    __attribute__((noinline)) bool slow_check(const Epoch& e, u64 address, bool harmless) const {
        if ((site.access == READ && r.sites[e.site].access == READ) || morally_strong(e)) return false;
        const bool ordered = after(e);
        report(r, ordered ? NO_ACQUIRE : harmless ? SAME_VALUE : RACE, e, now, address);
        return !ordered;
    }

    __attribute__((always_inline)) void keep(Epoch (&slots)[2]) const {
        if (!slots[0].time || after(slots[0])) slots[0] = now;
        else if (!slots[1].time || distance(slots[0], now) > distance(slots[0], slots[1]) || after(slots[1])) slots[1] = now;
    }

    void keep_latest(Epoch (&slots)[2]) const {
        const Epoch last = std::exchange(slots[1], now);
        if (last.time && !after(last) && (!slots[0].time || after(slots[0]) || distance(last, now) > distance(slots[0], now))) slots[0] = last;
    }

    __attribute__((always_inline)) void touch(Cell& cell, u64 address, bool unchanged) const {
        const u32 warp = 1u << now.thread / 32;
        const bool agrees = site.access == READ ? cell.write.block == now.block && (cell.agreeing_warps & warp) : unchanged;
        const bool raced = check(cell.write, address, agrees);
        // A handshake's last atomic has observed all those before it, so its owner may reset the counter.
        const Epoch& latest = cell.strong[1];
        if (site.access != WRITE || !r.block->handshakes || !latest.time || r.sites[latest.site].access != UPDATE || !after(latest))
            for (const Epoch& e : cell.strong) check(e, address, unchanged && r.sites[e.site].access == READ);
        if (site.access != READ)
            for (const Epoch& e : cell.reads) check(e, address, unchanged);
        if (site.strength >= STRONG) return keep_latest(cell.strong);
        if (site.access == READ) return keep(cell.reads);
        if (unchanged && raced)
            cell.agreeing_warps = warp | (cell.write.block == now.block ? cell.agreeing_warps | 1u << cell.write.thread / 32 : 0);
        else if (!unchanged) cell.agreeing_warps = 0;
        cell.write = now;
    }
};

// Compiled code skips a plain load of a shared word whose stamp is the current generation, or that plus the
// warp's number from 1: such a load could neither race nor take a slot. Every synchronisation starts a generation.
constexpr u32 GENERATION = 64, LAST_GENERATION = ~u32(0) - GENERATION + 1;

void new_generation(Context* c) { c->generation += c->generation == LAST_GENERATION ? 0 : GENERATION; }

u32 stamp_of(const Context* c, const Cell& cell) {
    const BlockState& block = *c->races->block;
    // Nobody can know of a thread's latest stretch, nor of the one that it ends by waiting for the whole block.
    const auto current = [&](const Epoch& e) {
        const ThreadState& owner = block.threads[e.thread];
        return e.time && e.time + owner.waits == owner.time;
    };
    const auto &[first, second] = cell.reads;
    if (!current(second) || !current(first) || first.thread == second.thread || cell.strong[1].time) return 0;
    if (cell.write.time && (!block.known_to_all || (*block.known_to_all)[cell.write.thread] < cell.write.time)) return 0;
    if (c->generation == LAST_GENERATION || c->races->garbage) return 0;
    return c->generation + (first.thread / 32 == second.thread / 32 ? first.thread / 32 + 1 : 0);
}

void use_block(Context* c, BlockState* block) {
    c->races->block = block;
    c->stamps = u64(block->stamps.data()) - u64(c->shared[0].host);
}

Cell* global_cell(Races& r, u32 site, u64 index) {
    auto& [number, page] = r.last_page[site];
    if (number != index / PAGE) {
        auto found = r.pages.find(index / PAGE);
        if (found == r.pages.end()) {
            void* fresh = r.pages.size() < MAX_PAGES ? r.arena.take(PAGE * sizeof(Cell)) : nullptr;
            if (!fresh) return r.overflowed = true, nullptr;
            found = r.pages.emplace(index / PAGE, static_cast<Cell*>(fresh)).first;
        }
        std::tie(number, page) = *found;
    }
    return page + index % PAGE;
}

void fence(Context* c, bool device_wide, bool acquires, bool releases) {
    BlockState& block = *c->races->block;
    ThreadState& self = block.threads[c->current->index];
    new_generation(c);
    if (acquires) {
        self.knows[STRICT].learn(self.seen_in_block, c->block);
        if (device_wide) self.knows[STRICT].learn(self.seen_on_device, c->block), self.seen_on_device = nullptr;
        self.seen_in_block = nullptr;
    }
    if (!releases) return;
    for (Rule rule : {LENIENT, STRICT}) {
        self.for_block[rule] = self.knows[rule].published(c->block, c->current->index, self.time, threads_of(c));
        if (device_wide) self.for_device[rule] = self.for_block[rule];
    }
    ++self.time;
    block.fenced = true;
}

// A fence is done when its thread goes on. So after a barrier, any thread's strong store releases what the others fenced.
void share_fences(const std::vector<ThreadState*>& met) {
    for (auto clocks : {&ThreadState::for_block, &ThreadState::for_device})
        for (Rule rule : {LENIENT, STRICT}) {
            GridClock all;
            const void* last = nullptr;
            for (const ThreadState* thread : met)
                if (const GridClock& own = (thread->*clocks)[rule]; own.get() != last) join(all, own), last = own.get();
            for (ThreadState* thread : met) (thread->*clocks)[rule] = all;
        }
}

void observe(Context* c, const Site& site, Flag& flag) {
    ThreadState& self = c->races->block->threads[c->current->index];
    c->races->block->handshakes = true;
    for (Rule rule : {LENIENT, STRICT}) {
        const auto near = flag.blocks[rule].find(c->block);
        const GridClock none, &close = near == flag.blocks[rule].end() ? none : near->second;
        const GridClock& far = site.device_wide ? flag.device[rule] : none;
        if (rule == LENIENT || site.acquires) self.knows[rule].learn(close, c->block), self.knows[rule].learn(far, c->block);
        else join(self.seen_in_block, close), join(self.seen_on_device, far);
    }
}

// An atomic carries a location's clock forward, and a store starts it anew.
void hand_over(Context* c, const Site& site, u64 key) {
    Races& r = *c->races;
    ThreadState& self = r.block->threads[c->current->index];
    if (const auto found = r.flags.find(key); found != r.flags.end()) {
        if (site.access == WRITE) r.flags.erase(found);
        else if (site.strength && !site.blind) observe(c, site, found->second);
    }
    if (site.access == READ || !site.strength || !self.for_block[LENIENT]) return;
    Flag& flag = r.flags[key];
    for (Rule rule : {LENIENT, STRICT}) {
        join(flag.blocks[rule][c->block], self.for_block[rule]);
        if (site.device_wide) join(flag.device[rule], self.for_device[rule]);
    }
}

}  // namespace

// Called before the access. `stored` is what a plain store will write. Returns what a garbled load is to give, or 0.
extern "C" u32 ptx_race_access(Context* c, u64 address, u32 number, const u8* stored) {
    Races& r = *c->races;
    const Site& site = r.sites[number];
    const u64 window = address >> 40;
    const bool shared = window == SHARED_WINDOW;
    if (window == LOCAL_WINDOW || window == PARAM_WINDOW) return 0;
    const Region& region = shared ? c->shared[(address >> 24) & 255] : c->table[window % TABLE_SIZE];
    const u64 offset = (shared ? address & ((u64(1) << 40) - 1) : address) - region.start;
    if (offset >= region.size || region.size - offset < site.size) return 0;  // the bounds check has it

    const u32 thread = c->current->index, width = 1 << r.shift;
    ThreadState& self = r.block->threads[thread];
    const Accessor accessor{r, site, self, {u32(c->block), site.asynchronous ? IN_FLIGHT : self.time, uint16_t(thread), uint16_t(number)}};
    const u64 first = shared ? region.host - c->shared[0].host + offset : address;
    bool garbled = false;
    for (u32 byte = 0; byte < site.size; byte += width) {
        Cell* cell = shared ? &r.block->shared[(first + byte) >> r.shift] : global_cell(r, number, (first + byte) >> r.shift);
        if (cell) accessor.touch(*cell, address + byte, stored && same_value(region.host + offset + byte, stored + byte, width));
        if (site.asynchronous && cell) self.in_flight.emplace_back(self.groups, cell);
        if (shared && r.shift == 2) r.block->stamps[(first + byte) / 4] = site.access == READ ? stamp_of(c, *cell) : 0;
        garbled |= r.garbage && !site.spared && is_garbled(r, address + byte, number, accessor.now);
    }
    if (site.strength || (site.access == WRITE && !r.flags.empty())) {
        if (site.releases) fence(c, site.device_wide, false, true);
        hand_over(c, site, shared ? address ^ (c->block + 1) << 50 : address);
    }
    return garbled ? r.garbage : 0;
}

// Commits a group of asynchronous copies, or waits until no more than `left` groups are in flight.
extern "C" void ptx_race_await(Context* c, int32_t left) {
    ThreadState& self = c->races->block->threads[c->current->index];
    if (left < 0) return void(++self.groups);
    auto copy = self.in_flight.begin();
    for (; copy != self.in_flight.end() && copy->first + left < self.groups; ++copy)
        if (Epoch& write = copy->second->write; write.time == IN_FLIGHT && write.thread == c->current->index) write.time = self.time;
    self.in_flight.erase(self.in_flight.begin(), copy);
}

extern "C" void ptx_race_fence(Context* c, u32 device_wide) { fence(c, device_wide, true, true); }

void race_start_block(Context* c) {
    Races& r = *c->races;
    auto& block = r.blocks[c->block];
    if (r.spare.empty()) block = std::make_unique<BlockState>();
    else block = std::move(r.spare.back()), r.spare.pop_back();
    block->threads.assign(threads_of(c), {});
    block->shared.assign((c->shared_size >> r.shift) + 1, {});
    block->fenced = block->handshakes = false;
    for (BarrierState& barrier : block->barriers) barrier.first = nullptr, barrier.arrived.clear();
    block->stamps.assign(c->shared_size / 4 + 8, 0);
    block->known_to_all = nullptr;
    new_generation(c);
    use_block(c, block.get());
}

void race_enter_block(Context* c) { use_block(c, c->races->blocks[c->block].get()); }

void race_end_block(Context* c, u64 id) {
    Races& r = *c->races;
    r.blocks[id]->threads.clear();  // so that the clocks which they share can change in place
    r.spare.push_back(std::move(r.blocks[id]));
    r.blocks.erase(id);
}

void race_arrive(Context* c, const Thread* t, u32 id) {
    Races& r = *c->races;
    BarrierState& barrier = r.block->barriers[id];
    const Thread* first = barrier.first;
    if (first && first->clamp != t->clamp && !t->mask && !first->mask && r.sites[t->clamp].aligned && r.sites[first->clamp].aligned)
        report(r, SPLIT_BARRIER, {u32(c->block), 1, uint16_t(first->index), uint16_t(first->clamp)},
               {u32(c->block), 1, uint16_t(t->index), uint16_t(t->clamp)}, 0);
    if (!first) barrier.first = t;
    if (t->mask) new_generation(c);
    else r.block->threads[t->index].waits = true;
    // One that only arrives runs on, so its time is taken now.
    barrier.arrived.push_back(t->index);
    barrier.arrived.push_back(r.block->threads[t->index].time++);
}

void race_open_barrier(Context* c, u32 id, const Thread* waiting, bool whole_block) {
    BlockState& block = *c->races->block;
    BarrierState& barrier = block.barriers[id];
    const u32 count = block.threads.size();
    auto times = std::make_shared<std::vector<u32>>(count);
    // A barrier waits for a thread's exit as it does for its arrival.
    for (u32 t = 0; whole_block && t < count; ++t) (*times)[t] = block.threads[t].time;
    for (size_t i = 0; i < barrier.arrived.size(); i += 2) (*times)[barrier.arrived[i]] = barrier.arrived[i + 1];
    for (size_t i = 0; !whole_block && i < barrier.arrived.size(); i += 2)
        for (u32 t = barrier.arrived[i], lane = 0; lane < 32 && (t & ~31) + lane < count; ++lane)
            (*times)[(t & ~31) + lane] = std::max((*times)[(t & ~31) + lane], block.threads[t].knows[LENIENT].warp[lane]);
    new_generation(c);
    if (whole_block) block.known_to_all = times;
    for (Rule rule : {LENIENT, STRICT}) {
        BlockClock local = times;
        GridClock grid;
        const void *last_local = nullptr, *last_grid = nullptr;
        for (size_t i = 0; (!whole_block || block.handshakes) && i < barrier.arrived.size(); i += 2) {
            const Knowledge& knows = block.threads[barrier.arrived[i]].knows[rule];
            if (!whole_block && knows.block.get() != last_local) local = joined(local, knows.block), last_local = knows.block.get();
            if (knows.grid.get() != last_grid) join(grid, knows.grid), last_grid = knows.grid.get();
        }
        for (const Thread* t = waiting; t; t = t->next) {
            Knowledge& knows = block.threads[t->index].knows[rule];
            block.threads[t->index].waits = false;
            knows.block = local;
            if (grid) knows.grid = grid;
        }
    }
    if (block.fenced) {
        std::vector<ThreadState*> met;
        for (const Thread* t = waiting; t; t = t->next) met.push_back(&block.threads[t->index]);
        share_fences(met);
        block.fenced = !whole_block;
    }
    barrier.first = nullptr;
    barrier.arrived.clear();
}

// `waited_for` are live lanes that the mask names and that never came.
void race_warp_meets(Context* c, const Thread* warp, u32 lanes, u32 waited_for) {
    Races& r = *c->races;
    const Thread& first = warp[__builtin_ctz(lanes)];
    const auto at = [&](u32 lane) { return Epoch{u32(c->block), 1, uint16_t(warp->index + lane), uint16_t(first.site)}; };
    if (const u32 odd = waited_for ? waited_for : lanes & ~first.mask) report(r, WAITING_LANE, at(first.index % 32), at(__builtin_ctz(odd)), 0);
    if (first.operation >= UP && first.operation <= IDX && ~lanes)
        each_lane(lanes, [&](int lane) {
            if (const int source = source_lane(warp[lane], lane, first.operation); (first.mask & ~lanes) >> source & 1)
                report(r, ABSENT_SOURCE, at(lane), at(source), 0);
        });
    if (first.operation != SYNC && first.operation != EXCHANGE && !r.warps_stay_together) return;  // the others meet, but order no memory
    new_generation(c);
    ThreadState* states = &r.block->threads[warp->index];
    for (Rule rule : {LENIENT, STRICT}) {
        Knowledge all = states[first.index % 32].knows[rule];
        each_lane(lanes, [&](int lane) {
            const Knowledge& knows = states[lane].knows[rule];
            if (knows.block != all.block) all.block = joined(all.block, knows.block);
            join(all.grid, knows.grid);
            for (int other = 0; ~lanes && other < 32; ++other) all.warp[other] = std::max(all.warp[other], knows.warp[other]);
        });
        each_lane(lanes, [&](int lane) { all.warp[lane] = states[lane].time; });
        each_lane(lanes, [&](int lane) { states[lane].knows[rule] = all; });
    }
    each_lane(lanes, [&](int lane) { ++states[lane].time; });
    if (!r.block->fenced) return;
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

// Pairs, racy loads, pages of cells, and whether a limit cut the check short.
extern "C" void ptx_race_counts(const Races* r, u64* counts) {
    counts[0] = r->pairs.size(), counts[1] = r->racy_loads.size(), counts[2] = r->pages.size() * PAGE * sizeof(Cell), counts[3] = r->overflowed;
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
        for (u64 byte = 0; start < size && byte < PAGE << r->shift && start + byte < size; ++byte) {
            const Cell& cell = page[byte >> r->shift];
            any |= uses[start + byte] = !!cell.reads[0].time | !!cell.write.time << 1 | !!cell.strong[0].time << 2;
        }
    }
    return any;
}
