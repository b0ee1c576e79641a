// The race observer, as the scheduler, the units and Python see it. abi.py mirrors the structs.
#pragma once
#include <memory>

#include "abi.h"

enum Access : u32 { READ, WRITE, UPDATE };
enum Strength : u32 { WEAK, VOLATILE, STRONG, POLLED };
enum Hazard : u32 { RACE, SAME_VALUE, NO_ACQUIRE, SPLIT_BARRIER, WAITING_LANE, ABSENT_SOURCE, NO_PROXY_FENCE, EARLY_USE, OUTLIVES_BLOCK, BEFORE_BLOCK };
// Who makes an access. All but a thread do so some time after the instruction, and each has a wait of its own.
enum Agent : u32 { THREAD, COPY_IN, COPY_OUT_READS, COPY_OUT_WRITES, WARPGROUP, TENSOR_CORE, TENSOR_LOAD, TENSOR_STORE, AGENTS };

struct Site {
    u32 size;  // 0 where it varies
    u32 access, strength, device_wide, acquires, releases, aligned, asynchronous, blind, sums, spared;
    u32 agent, needs_proxy_fence;
};

struct Pair {
    u64 hazard, count, address, site[2], cluster[2], thread[2];  // the earlier one first
};

constexpr u64 CLUSTERS_BARRIER = 1;  // it works as an mbarrier does, and this stands for its address
struct Released;

// races.cpp
void race_start_cluster(Context*);
void race_enter_cluster(Context*);
void race_end_cluster(Context*);
u32 race_access(Context*, u64 address, u32 size, u32 site, const u8* stored, u64 barrier);
void race_arrive(Context*, const Thread*, u32 barrier);
void race_open_barrier(Context*, u32 barrier, const Thread* waiting, bool whole_block);
void race_warp_meets(Context*, const Thread* warp, u32 lanes, u32 waited_for);

// agents.cpp
void race_end_block(Context*);
void race_issue(Context*, Agent, u64 barrier);
std::shared_ptr<const Released> race_completion(Context*, Agent, u64 barrier);
void race_release(Context*, u64 barrier, const Released&);
void race_reset_mbarrier(Context*, u64 barrier);
void race_touch_mbarrier(Context*, u32 site, u64 barrier);
void race_arrive_at_mbarrier(Context*, u64 barrier);
void race_count_exits(Context*, u32 rank, const u32* arrived);
void race_open_mbarrier(Context*, u64 barrier);
void race_acquire(Context*, u64 barrier);
extern "C" void ptx_race_commit(Context*, u32 agent);
extern "C" void ptx_race_wait(Context*, u32 agent, u32 groups_left);
