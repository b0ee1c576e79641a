// Runs a block's threads from pause to pause.
#pragma once
#include <cstring>
#include <memory>
#include <vector>

#include "abi.h"
#include "collectives.h"
#include "lanes.h"
#include "races.h"

constexpr u32 STALLED = 200;  // rounds in which a block does nothing but poll

inline u64 mix(u64 x) {
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
    x = (x ^ x >> 27) * 0x94D049BB133111EB;
    return x ^ x >> 31;
}

// Fresh memory, with its shadow behind it.
inline void poison(const Context* c, u8* bytes, size_t size) {
    std::memset(bytes, c->fill, size);
    std::memset(bytes + size, 0, size);
}

struct Queue {
    Thread *head = nullptr, *tail = nullptr;

    void push(Thread* t) {
        t->next = nullptr;
        (head ? tail->next : head) = t;
        tail = t;
    }
    void push_row(Thread* first, u32 count) {
        push(first);
        for (u32 i = 1; i < count; ++i) first[i - 1].next = first + i;
        (tail = first + count - 1)->next = nullptr;
    }
    Thread* take() {
        Thread* all = head;
        head = nullptr;
        return all;
    }
};

// Any two barriers of one id pair up, and exited threads are not waited for.
struct Barrier {
    Queue waiting;
    u32 arrived = 0, expected = 0, votes = 0;
};

class Block {
  public:
    // `shared_memory` is that of the whole cluster: each block's bytes, and then the shadow of them all.
    Block(Context* context, Lanes& lanes, u32 rank, u8* shared_memory)
        : c(context), lanes(lanes), rank(rank), count(block_threads(c)), warps((count + 31) / 32), threads(warps * 32),
          registers(size_t(count) * c->register_size), locals(size_t(count) * c->local_size * 2), shared(256),
          ready(c->lockstep ? c->pauses + 1 : 1), converging(ready.size()) {
        map_shared_arrays(shared_memory);
        for (u32 i = 0; i < count; ++i) {
            Thread& t = threads[i];
            t.index = i;
            t.tid[0] = i % c->ntid[0];
            t.tid[1] = i / c->ntid[0] % c->ntid[1];
            t.tid[2] = i / c->ntid[0] / c->ntid[1];
            t.registers = registers.data() + size_t(i) * c->register_size;
            t.local = locals.data() + size_t(i) * c->local_size * 2;
        }
        all_from_the_start();
    }

    bool finished() const { return !live; }
    bool stalled() const { return polls_in_a_row >= STALLED || stuck(); }
    bool stuck() const { return idle_rounds >= 2 && progress_seen == c->progress; }  // it only spins
    bool polls_barriers() const { return !polled_memory; }                           // and no flag in memory
    const u32* lanes_alive() const { return live_lanes; }

    // Every block of a cluster is set up before any of them starts.
    void set_up(u64 cluster_index, Units* cluster_units) {
        cluster = cluster_index, units = cluster_units, id = 0;
        for (u64 axis = 0, rest = cluster, inner = rank, stride = 1; axis < 3; stride *= c->nctaid[axis++]) {
            const u32 side = c->cluster_nctaid[axis], clusters = c->nctaid[axis] / side;
            coordinates[axis] = rest % clusters * side + inner % side;
            id += coordinates[axis] * stride;
            rest /= clusters, inner /= side;
        }
        reset();
    }

    void enter() {
        c->block = id, c->cluster = cluster, c->rank = rank;
        std::copy_n(coordinates, 3, c->ctaid);
        c->shared = shared.data();
        c->units = units;
    }

    // These two return why the launch ends, or 0 if it goes on.
    u32 start() {
        enter();
        if (c->order == IN_TURN) {
            if (u32 end = c->pauses ? advance(all_from_the_start()) : run_to_the_end()) return end;
        } else {
            for (u32 i = 0; i < count; ++i) threads[i].resume = 0, wake(&threads[i]);
        }
        return c->fuel < 0 ? OUT_OF_FUEL : 0;
    }

    // One step in lockstep, and else as far as it gets without other blocks.
    u32 proceed() {
        if (c->shared != shared.data()) {
            enter();
            if (c->races) race_enter_cluster(c);
        }
        for (;;) {
            settle();
            Thread* t = c->order == PREEMPTED ? some_at_random() : furthest_behind();
            if (!t) return unblock() ? 0 : point_at_a_waiter();
            if (c->order == REVERSED || c->order == SHUFFLED) t = reordered(t);
            if (const u32 end = advance(t); end || c->lockstep || !live) return end;
        }
    }

    // Says where the launch is stuck: at the spin or the barrier that comes first in the code.
    u32 point_at_a_waiter() {
        enter();
        for (const Barrier& barrier : barriers)
            if (const Thread* t = barrier.waiting.head) c->stop_thread = t->index, c->stop_site = t->clamp;
        if (first_spinner) c->stop_thread = first_spinner->index, c->stop_site = first_spinner->site;
        return DEADLOCK;
    }

  private:
    Context* const c;
    Lanes& lanes;
    const u32 rank, count, warps;
    std::vector<Thread> threads;
    std::vector<u8> registers, locals;
    std::vector<Region> shared;
    Units* units = nullptr;
    u64 id = 0, cluster = 0;
    u32 coordinates[3];
    u64 spinners = 0, progress_seen = 0;  // as of the last round of polls; the first is a hash of who spun where
    u32 idle_rounds = 0;
    bool polled_memory = false;
    const Thread* first_spinner = nullptr;
    std::vector<Queue> ready;    // by pause in lockstep, else one queue
    std::vector<u8> converging;  // the pauses that are an `activemask`
    Queue polling;
    Barrier barriers[BARRIERS];
    u32 live_lanes[32], waiting_lanes[32], live = 0, lowest = 0, open_barriers = 0, waiting_warps = 0, polls_in_a_row = 0;
    std::vector<std::pair<u64, Thread*>> keyed;

    u64 draw() { return mix(c->random += 0x9E3779B97F4A7C15); }

    void map_shared_arrays(u8* memory) {
        const size_t all = size_t(c->shared_size) * c->cluster_size;
        shared[0].host = memory;  // no array has this number; the race observer counts from here
        for (u32 array = 1, offset = 0; array < 256; offset += c->shared_layout[array++].size)
            for (u32 owner = 0; c->shared_layout[array].start && owner < c->cluster_size; ++owner) {
                if (!c->is_ranked && owner != rank) continue;
                const u32 named = c->is_ranked ? owner : 0;
                Region& region = shared[array + named] = c->shared_layout[array];
                region.start += u64(named) << 24;
                region.host = memory + size_t(owner) * c->shared_size + offset;
                region.shadow = region.host + all;
            }
    }

    void reset() {
        live = count;
        open_barriers = waiting_warps = polls_in_a_row = idle_rounds = 0;
        first_spinner = nullptr, polled_memory = false;
        for (Barrier& barrier : barriers) barrier = {};
        for (u32 w = 0; w < warps; ++w) {
            live_lanes[w] = count - w * 32 >= 32 ? ~0u : (1u << (count - w * 32)) - 1;
            waiting_lanes[w] = 0;
        }
        if (c->local_size)
            for (u32 i = 0; i < count; ++i) poison(c, threads[i].local, c->local_size);
    }

    void wake(Thread* t) {
        const u32 place = c->lockstep ? t->resume : 0;
        ready[place].push(t);
        lowest = std::min(lowest, place);
    }

    Thread* all_from_the_start() {
        for (u32 i = 0; i < count; ++i) threads[i].resume = 0, threads[i].next = i + 1 < count ? &threads[i + 1] : nullptr;
        return threads.data();
    }

    Thread* step(Thread* list) {
        if (c->fuel < c->promote_below && c->promote) c->promote();
        return c->step_lanes ? lanes.step(list) : c->step(c, list);
    }

    // Threads that never pause stay in their list, and need no account.
    u32 run_to_the_end() {
        for (Thread* t = threads.data(); t;)
            if (t = step(t); c->current->pause != EXITED) return account(c->current);
        return live = 0;
    }

    u32 advance(Thread* t) {
        while (t) {
            const u64 before = c->in_lanes;
            Thread* rest = step(t);
            if (c->in_lanes != before && t->pause == WARP && t->index % LANES == 0) {
                waiting_lanes[t->index / 32] |= ((u64(1) << LANES) - 1) << t->index % 32;
                waiting_warps |= 1u << t->index / 32;
                t = rest;
            }
            for (Thread* next; t != rest; t = next) {
                next = t->next;
                if (u32 end = account(t)) return end;
            }
        }
        return 0;
    }

    __attribute__((always_inline)) u32 account(Thread* t) {
        const u32 pause = t->pause, warp = t->index / 32, lane = 1u << t->index % 32;
        if (pause == EXITED) {
            --live;
            polls_in_a_row = 0;
            live_lanes[warp] &= ~lane;
        } else if (pause == BARRIER || pause == ARRIVED) {
            arrive(t, pause == BARRIER);
        } else if (pause == WARP) {
            waiting_lanes[warp] |= lane;
            waiting_warps |= 1u << warp;
        } else if (pause == STEPPED || pause == CONVERGING) {
            converging[t->resume] = pause == CONVERGING;
            wake(t);
        } else if (pause == POLLING || pause == SPINNING) {
            ++c->polls;
            polling.push(t);
        } else {
            c->stop_thread = t->index;
            return pause;
        }
        return 0;
    }

    void arrive(Thread* t, bool waits) {
        const u32 id = t->selector % BARRIERS;
        Barrier& barrier = barriers[id];
        open_barriers |= 1u << id;
        barrier.expected = t->mask;
        barrier.votes += t->value != 0;
        if (c->races) race_arrive(c, t, id);
        waits ? barrier.waiting.push(t) : wake(t);
        if (++barrier.arrived == barrier.expected) release(id);
    }

    void release(u32 id) {
        Barrier& barrier = barriers[id];
        if (c->races) race_open_barrier(c, id, barrier.waiting.head, !barrier.expected);
        if (!polled_memory) polls_in_a_row = 0;  // in Triton one thread polls, and a barrier shows the others its value
        for (Thread *t = barrier.waiting.take(), *next; t; t = next) {
            next = t->next;
            t->value = t->operation == ALL ? barrier.votes == barrier.arrived
                       : t->operation == ANY ? barrier.votes != 0 : barrier.votes;
            wake(t);
        }
        barrier = {};
        open_barriers &= ~(1u << id);
    }

    // Completes every barrier and warp operation that has all its participants.
    void settle() {
        each_lane(open_barriers, [&](u32 id) { if (!barriers[id].expected && barriers[id].arrived >= live) release(id); });
        each_lane(waiting_warps, [&](u32 warp) { meet(warp, false); });
    }

    void meet(u32 index, bool without_absent_lanes) {
        Thread* warp = &threads[index * 32];
        for (u32 pending = waiting_lanes[index]; pending;) {
            const Thread& first = warp[__builtin_ctz(pending)];
            const u32 group = alike(warp, pending);
            pending &= ~group;
            if (!without_absent_lanes && (first.mask & live_lanes[index] & ~group)) continue;
            if (c->races) race_warp_meets(c, warp, group, first.mask & live_lanes[index] & ~group);
            complete(warp, group, first.operation, c->absent, c->chains_products);
            waiting_lanes[index] &= ~group;
            if (c->lockstep || ~group) each_lane(group, [&](int lane) { wake(&warp[lane]); });
            else ready[0].push_row(warp, 32), lowest = 0;
        }
        if (!waiting_lanes[index]) waiting_warps &= ~(1u << index);
    }

    Thread* furthest_behind() {
        while (lowest < ready.size() && !ready[lowest].head) ++lowest;
        if (lowest == ready.size()) return nullptr;
        u32 place = lowest;
        for (u32 later = place + 1; c->held && place == c->held && later < ready.size(); ++later)
            if (ready[later].head) place = later;
        Thread* all = ready[place].take();
        if (!c->lockstep) return all;
        // Highest thread first: where lanes store to one address at once, the lowest lane's value stays.
        u32 active[32] = {}, present = 0;
        for (; all; all = all->next) active[all->index / 32] |= 1u << all->index % 32, present |= 1u << all->index / 32;
        each_lane(present, [&](int warp) {
            each_lane(active[warp], [&](int lane) {
                Thread& t = threads[warp * 32 + lane];
                if (converging[place]) t.value = active[warp];
                t.next = all;
                all = &t;
            });
        });
        return all;
    }

    // Warps take turns in a new order each time, and so do the lanes of each.
    Thread* reordered(Thread* all) {
        const u64 salt = draw();
        keyed.clear();
        for (; all; all = all->next)
            keyed.emplace_back(c->order == REVERSED ? ~u64(all->index) : mix(salt + all->index / 32) << 32 | u32(mix(~salt + all->index)), all);
        std::sort(keyed.rbegin(), keyed.rend());
        for (auto [key, t] : keyed) t->next = all, all = t;
        return all;
    }

    // One step for some of the threads at one pause. Each warp has a pace of its own, and its lanes drift apart.
    Thread* some_at_random() {
        u32 place = 0, found = 0;
        for (u32 r = 0; r < ready.size(); ++r)
            if (ready[r].head && draw() % ++found == 0) place = r;
        if (!found) return nullptr;
        if (converging[place]) return lowest = 0, furthest_behind();
        Queue chosen;
        Thread* first = ready[place].take();
        for (Thread *t = first->next, *next; t; t = next) {
            next = t->next;
            const u64 pace = mix(c->first_block + id * 32 + t->index / 32) % 4;
            (draw() % 8 <= 2 * pace ? chosen : ready[place]).push(t);
        }
        chosen.push(first);
        return chosen.head;
    }

    // Counts the rounds in which the same threads spun in the same loops, and nothing else happened anywhere.
    void count_idle_round() {
        u64 now = 0;
        bool all_spin = true;
        first_spinner = polling.head;
        polled_memory = false;
        for (const Thread* t = polling.head; t; t = t->next) {
            now += mix(u64(t->resume) << 32 | t->index);
            all_spin &= t->pause == SPINNING;
            polled_memory |= t->flag;
            if (std::pair(t->resume, t->index) < std::pair(first_spinner->resume, first_spinner->index)) first_spinner = t;
        }
        c->progress += !all_spin || now != spinners;
        idle_rounds = progress_seen == c->progress ? idle_rounds + 1 : 0;
        spinners = now, progress_seen = c->progress;
    }

    // With nothing left to run: pollers go again, and failing that, undefined waits end kindly.
    bool unblock() {
        first_spinner = nullptr;
        if (!polling.head) return end_undefined_waits();
        ++polls_in_a_row;
        count_idle_round();
        for (Thread *t = polling.take(), *next; t; t = next) next = t->next, wake(t);
        return true;
    }

    bool end_undefined_waits() {
        bool woke = waiting_warps;
        each_lane(waiting_warps, [&](u32 warp) { meet(warp, true); });
        if (woke) return true;
        each_lane(open_barriers, [&](u32 id) {
            const Barrier& barrier = barriers[id];
            if (barrier.expected && barrier.waiting.head && barrier.arrived + warps * 32 - live >= barrier.expected)
                release(id), woke = true;
        });
        return woke;
    }
};
