// Runs a grid's blocks, and a block's threads from pause to pause.
#include <cstring>
#include <memory>
#include <vector>

#include "abi.h"
#include "collectives.h"
#include "lanes.h"
#include "races.h"

namespace {

constexpr u32 STALLED = 200;  // rounds in which a block does nothing but poll

u64 mix(u64 x) {
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
    x = (x ^ x >> 27) * 0x94D049BB133111EB;
    return x ^ x >> 31;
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
    Block(Context* context, Lanes& lanes)
        : c(context), lanes(lanes), count(c->ntid[0] * c->ntid[1] * c->ntid[2]), warps((count + 31) / 32), threads(warps * 32),
          registers(size_t(count) * c->register_size), locals(size_t(count) * c->local_size * 2),
          shared_bytes(size_t(c->shared_size) * 2), shared(c->shared_layout, c->shared_layout + 256),
          ready(c->lockstep ? c->pauses + 1 : 1), converging(ready.size()) {
        u8* host = shared_bytes.data();
        for (Region& array : shared) {
            array.host = host;
            array.shadow = host + c->shared_size;
            host += array.size;
        }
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
    bool stalled() const { return polls_in_a_row >= STALLED; }
    u64 index() const { return id; }

    // These two return why the launch ends, or 0 if it goes on.
    u32 start(u64 index) {
        id = index;
        enter();
        reset();
        if (c->races) race_start_block(c);
        if (c->order == IN_TURN) {
            if (u32 end = c->pauses ? advance(all_from_the_start()) : run_to_the_end()) return end;
        } else {
            for (u32 i = 0; i < count; ++i) threads[i].resume = 0, wake(&threads[i]);
        }
        return c->fuel < 0 ? OUT_OF_FUEL : 0;
    }

    u32 proceed() {
        if (c->block != id) {
            enter();
            if (c->races) race_enter_block(c);
        }
        settle();
        Thread* t = c->order == PREEMPTED ? some_at_random() : furthest_behind();
        if (!t && !unblock()) return deadlock();
        if (c->order == REVERSED || c->order == SHUFFLED) t = reordered(t);
        return advance(t);
    }

  private:
    Context* const c;
    Lanes& lanes;
    const u32 count, warps;
    std::vector<Thread> threads;
    std::vector<u8> registers, locals, shared_bytes;
    std::vector<Region> shared;
    u64 id = 0;
    std::vector<Queue> ready;    // by pause in lockstep, else one queue
    std::vector<u8> converging;  // the pauses that are an `activemask`
    Queue polling;
    Barrier barriers[BARRIERS];
    u32 live_lanes[32], waiting_lanes[32], live = 0, lowest = 0, open_barriers = 0, waiting_warps = 0, polls_in_a_row = 0;
    std::vector<std::pair<u64, Thread*>> keyed;

    u64 draw() { return mix(c->random += 0x9E3779B97F4A7C15); }

    void enter() {
        c->block = id;
        c->ctaid[0] = id % c->nctaid[0];
        c->ctaid[1] = id / c->nctaid[0] % c->nctaid[1];
        c->ctaid[2] = id / c->nctaid[0] / c->nctaid[1];
        c->shared = shared.data();
    }

    void reset() {
        live = count;
        open_barriers = waiting_warps = polls_in_a_row = 0;
        for (Barrier& barrier : barriers) barrier = {};
        for (u32 w = 0; w < warps; ++w) {
            live_lanes[w] = count - w * 32 >= 32 ? ~0u : (1u << (count - w * 32)) - 1;
            waiting_lanes[w] = 0;
        }
        poison(shared_bytes.data(), c->shared_size);
        if (c->local_size)
            for (u32 i = 0; i < count; ++i) poison(threads[i].local, c->local_size);
    }

    void poison(u8* bytes, size_t size) {
        std::memset(bytes, c->fill, size);
        std::memset(bytes + size, 0, size);
    }

    void wake(Thread* t) {
        const u32 rank = c->lockstep ? t->resume : 0;
        ready[rank].push(t);
        lowest = std::min(lowest, rank);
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
        } else if (pause == POLLING) {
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
        polls_in_a_row = 0;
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
        u32 rank = lowest;
        for (u32 later = rank + 1; c->held && rank == c->held && later < ready.size(); ++later)
            if (ready[later].head) rank = later;
        Thread* all = ready[rank].take();
        if (!c->lockstep) return all;
        // Highest thread first: where lanes store to one address at once, the lowest lane's value stays.
        u32 active[32] = {}, present = 0;
        for (; all; all = all->next) active[all->index / 32] |= 1u << all->index % 32, present |= 1u << all->index / 32;
        each_lane(present, [&](int warp) {
            each_lane(active[warp], [&](int lane) {
                Thread& t = threads[warp * 32 + lane];
                if (converging[rank]) t.value = active[warp];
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
        u32 rank = 0, found = 0;
        for (u32 r = 0; r < ready.size(); ++r)
            if (ready[r].head && draw() % ++found == 0) rank = r;
        if (!found) return nullptr;
        if (converging[rank]) return lowest = 0, furthest_behind();
        Queue chosen;
        Thread* first = ready[rank].take();
        for (Thread *t = first->next, *next; t; t = next) {
            next = t->next;
            const u64 pace = mix(c->first_block + id * 32 + t->index / 32) % 4;
            (draw() % 8 <= 2 * pace ? chosen : ready[rank]).push(t);
        }
        chosen.push(first);
        return chosen.head;
    }

    // With nothing left to run: pollers go again, and failing that, undefined waits end kindly.
    bool unblock() {
        if (polling.head) {
            ++polls_in_a_row;
            for (Thread *t = polling.take(), *next; t; t = next) next = t->next, wake(t);
            return true;
        }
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

    u32 deadlock() {
        for (const Barrier& barrier : barriers)
            if (const Thread* t = barrier.waiting.head) c->stop_thread = t->index, c->stop_site = t->clamp;
        return DEADLOCK;
    }
};

}  // namespace

// Runs blocks [first, end) in waves of `resident`, whose blocks take turns step by step.
// A wave that only polls takes in further blocks, so that one which waits for another still finishes.
// It takes as many as are waiting. One at a time, a barrier over the grid would cost the square of its blocks in polls.
extern "C" u32 ptx_run(Context* c, u64 first, u64 end, u64 resident) {
    const u64 total = u64(c->nctaid[0]) * c->nctaid[1] * c->nctaid[2];
    Lanes lanes(c);
    std::vector<std::unique_ptr<Block>> blocks;
    std::vector<Block*> running;
    while (first < end) {
        c->fuel_at_wave_start = c->fuel;
        u64 count = 0;
        const auto keep = [&](Block* block) {
            if (block->finished() && c->races) race_end_block(c, block->index());
            return !block->finished();
        };
        const auto admit = [&]() -> u32 {
            if (count == blocks.size()) blocks.push_back(std::make_unique<Block>(c, lanes));
            Block* block = blocks[count].get();
            const u64 n = first + count++;
            if (c->fuel < 0) return OUT_OF_FUEL;
            if (u32 why = block->start(c->order == IN_TURN ? n : (c->first_block + __uint128_t(n) * c->block_step) % total)) return why;
            if (keep(block)) running.push_back(block);
            return 0;
        };
        while (count < std::min(resident, end - first))
            if (u32 why = admit()) return why;
        while (!running.empty()) {
            size_t kept = 0;
            bool stalled = true;
            for (Block* block : running) {
                if (u32 why = block->proceed()) return why;
                if (keep(block)) running[kept++] = block;
                stalled &= block->stalled();
            }
            running.resize(kept);
            const u64 wanted = stalled ? std::min({count + std::max<u64>(kept, 1), end - first, c->most_resident}) : 0;
            while (count < wanted)
                if (u32 why = admit()) return why;
        }
        if (c->meter) meter_finished_block(c);
        first += count;
        c->blocks_finished += count;
    }
    return EXITED;
}
