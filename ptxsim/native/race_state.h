// What the happens-before check keeps. It treats a cluster as one row of threads, followed by the cluster's agents.
#pragma once
#include <deque>
#include <map>
#include <tuple>
#include <unordered_map>
#include <unordered_set>

#include "arena.h"
#include "clocks.h"
#include "races.h"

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
    u32 groups[AGENTS] = {};                        // committed so far; THREAD's are those of cp.async
    std::vector<std::pair<u32, Cell*>> in_flight;   // of cp.async, by group
    GridClock seen_in_block, seen_on_device;        // by strong loads, and acquired at the next fence
    GridClock for_block[2], for_device[2];          // as of the last fence, and released by the next strong store
};

struct BarrierState {
    const Thread* first = nullptr;
    std::vector<u32> arrived;
};

// What a waiter learns, under each rule.
struct Released {
    ClusterClock near[2];
    GridClock far[2], fenced[2];
};

struct MbarrierState {
    std::vector<u32> arriving[2];  // in this phase and all before
    ClusterClock last_joined[2];
    Released gathered, opened;  // `near` is only the second's
};

// An agent has a place in every clock, as a thread does. Whoever has waited for it knows its time.
struct Slot {
    u32 agent, owner, issuer, time;
};

// What one strong store or atomic hands over, under each rule.
struct Release {
    u32 cluster;
    GridClock for_block[2], for_device[2];
    bool device_wide;
};

struct ClusterState {
    std::vector<ThreadState> threads;
    std::vector<Cell> shared;
    std::vector<u32> stamps;  // by word
    ClusterClock known_to_all;
    u32 phase = 0;                       // the barriers of a whole block so far
    std::vector<BarrierState> barriers;  // by block and number
    bool fenced = false;                 // some thread has, since the last barrier of the whole block
    bool handshakes = false;             // some thread knows of other clusters, or the two rules differ

    std::vector<Slot> slots;
    std::unordered_map<u64, u32> slot_numbers;
    std::pair<u64, u32> last_slot;
    std::unordered_map<u64, MbarrierState> mbarriers;
    std::vector<u32> proxied;  // by thread: the time up to which a proxy fence has followed its writes
    ClusterClock last_proxied;
    struct Visit {
        Epoch when;
        u64 address;
    };
    std::vector<std::vector<Visit>> visits;  // by block and visitor: the last access from outside its own threads
    u32 exited = 0;                          // a bit for each block
    Joins joins;
    std::shared_ptr<const Release> last_release;  // neighbours mostly hand over the same
};

struct Flag {  // a location that has been released through
    GridClock device[2];
    std::unordered_map<u32, GridClock> clusters[2];
    std::vector<std::shared_ptr<const Release>> pending;  // most atomics only add up data, and nothing ever acquires them
    bool is_incomplete = false;                           // some releases were not kept
};

// The cells of a stretch of global memory.
struct Page {
    Cell* cells = nullptr;
    bool is_written = false;
    bool lost_reads = false;  // its cells have been given to another page
};

struct Races {
    std::vector<Site> sites;
    u32 shift;  // a cell covers 1 << shift bytes: the narrowest store's width, up to four
    u32 garbage;
    std::unordered_set<u64> racy_loads, garbled;
    std::unordered_map<u32, u32> loads_past_limit;  // by site
    Arena arena;
    std::unordered_map<u64, Page> pages;
    std::deque<Page*> by_age;  // those that hold cells, and were not written when last looked at
    std::vector<Cell*> spare_cells;
    u64 pages_taken = 0;  // from the arena
    bool lost_reads = false;
    std::vector<std::pair<u64, Cell*>> last_page;  // by site
    std::unordered_map<u64, Flag> flags;
    u64 bytes_of_sums = 0;    // that the releases of floating-point sums have taken
    bool lost_order = false;  // an incomplete flag was read, so accesses may be ordered that do not seem so
    std::unordered_map<u64, std::unique_ptr<ClusterState>> clusters;
    std::vector<std::unique_ptr<ClusterState>> spare;
    ClusterState* cluster = nullptr;
    u32 running = 0;  // its number
    std::map<std::tuple<u32, u32, u32>, Pair> pairs;
    bool overflowed = false;
    bool warps_stay_together = false;  // so each operation of a whole warp orders its lanes
};

// Compiled code skips a plain load of a shared word whose stamp is the current generation, or that plus the
// warp's number from 1: such a load could neither race nor take a slot. Every synchronisation starts a generation.
constexpr u32 GENERATION = 64, LAST_GENERATION = ~u32(0) - GENERATION + 1;

inline void new_generation(Context* c) { c->generation += c->generation == LAST_GENERATION ? 0 : GENERATION; }
inline ThreadState& own_state(const Context* c) { return c->races->cluster->threads[current_thread(c)]; }

void report(Races&, Hazard, const Epoch& first, const Epoch& second, u64 address);
Epoch epoch_of_agent(Context*, u32 site, u64 barrier);
bool in_issue_order(const ClusterState&, const Epoch& earlier, const Epoch& later);
void visit(Context*, u32 rank, const Epoch&, u64 address);
