// The race observer, as the scheduler and Python see it. abi.py mirrors the structs.
#pragma once
#include "abi.h"

enum Access : u32 { READ, WRITE, UPDATE };
enum Strength : u32 { WEAK, VOLATILE, STRONG, POLLED };
enum Hazard : u32 { RACE, SAME_VALUE, NO_ACQUIRE, SPLIT_BARRIER, WAITING_LANE, ABSENT_SOURCE };

struct Site {
    u32 size, access, strength, device_wide, acquires, releases, aligned, asynchronous, blind, spared;
};

struct Pair {
    u64 hazard, count, address, site[2], block[2], thread[2];  // the earlier one first
};

void race_start_block(Context*);
void race_enter_block(Context*);
void race_end_block(Context*, u64 block);
void race_arrive(Context*, const Thread*, u32 barrier);
void race_open_barrier(Context*, u32 barrier, const Thread* waiting, bool whole_block);
void race_warp_meets(Context*, const Thread* warp, u32 lanes, u32 waited_for);
