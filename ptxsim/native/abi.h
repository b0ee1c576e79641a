// What compiled kernels, the scheduler and Python share. abi.py mirrors this file.
#pragma once
#include <cstdint>

using u8 = uint8_t;
using u32 = uint32_t;
using u64 = uint64_t;

constexpr u64 SHARED_WINDOW = 256, LOCAL_WINDOW = 257, PARAM_WINDOW = 258;
constexpr u32 BARRIERS = 24;  // a kernel's 16, and one for each warpgroup
constexpr u64 TABLE_SIZE = 1 << 20, LOCAL_START = 1 << 24, POISON_BYTES = 1 << 13;

constexpr u32 LARGEST_CLUSTER = 16;  // blocks
constexpr u32 LANES = 16, UNDO_BYTES = 1 << 20;

// Why a thread handed control back, or (from STOPPED on) why the launch ended.
// A thread that is SPINNING polls in a loop that changes nothing, so only another thread can end it.
enum Pause : u32 {
    EXITED, STEPPED, POLLING, SPINNING, CONVERGING, BARRIER, ARRIVED, WARP,
    STOPPED, OUT_OF_FUEL, DEADLOCK, WAITS_FOR_A_FLAG, NOT_RESIDENT
};
enum Collective : u32 {
    SYNC, POPC, ALL, ANY, UNI, BALLOT, UP, DOWN, BFLY, IDX, MATCH_ANY, MATCH_ALL,
    ADD, MIN, MAX, UMIN, UMAX, AND, OR, XOR, MMA, EXCHANGE
};
enum Order : u32 { IN_TURN, REVERSED, SHUFFLED, PREEMPTED };
enum FaultKind : u32 { OUT_OF_BOUNDS, MISALIGNED, UNINITIALIZED, FREED, FAULT_KINDS };

struct Region {
    u64 start;     // device address of byte 0
    u64 size;      // 0 once freed, so that every access takes the slow path
    u8* host;
    u8* shadow;    // non-zero for each byte written; equal to `host` where all count as written
    u64 retained;  // bytes of a freed region that are still readable
    u64 tracked;   // whether reading an unwritten byte is a fault
    u64 unused[2];
};

struct Thread {
    u32 resume;  // which pause to continue from; also the thread's place in lockstep order
    u32 tid[3];
    u32 index;
    u32 operation, mask, selector, clamp, flag, site;  // operands and results of a collective
    u32 pause;                                         // why it last handed control back
    u64 value;
    u8* registers;
    u8* local;
    Thread* next;
};

struct Fault {
    u64 count, address, block, thread;
};

// Sums over the metered blocks.
struct Meter {
    void* log;
    double *warp_runs, *longest_runs, *deepest_runs;  // by basic block: of warps; of a block's busiest thread; its peak
    u8* touched;                                      // by allocation
    u64 basic_blocks, sites, stride, blocks;
    double wavefronts, sectors, missed_sectors, hottest_in_block, hottest_across_blocks, tensor_cycles, unit_instructions;
};

struct Context {
    Region* table;
    Region* shared;  // 256 entries, one for each shared array
    u8* parameters;
    u8* coverage;
    Fault* faults;
    const Region* shared_layout;  // their starts and sizes, from which each block makes its own
    Thread* (*step)(Context*, Thread*);  // runs each thread of a list to its next pause; returns those that it left
    u8* (*step_lanes)(Context*, Thread*, u8* undo);  // the same for LANES neighbours at once: see lanes.h
    void (*promote)();  // puts faster code in one of those two; called once `fuel` is under `promote_below`
    void* spill;
    Thread* current;
    Meter* meter;
    struct Races* races;
    struct Units* units;    // of the running block's cluster
    const char* complaint;  // why a unit stopped the launch
    int64_t fuel, fuel_at_wave_start;
    u64 block, cluster, blocks_finished, polls, in_lanes;
    u64 progress;  // grows whenever something happens that could end a spin
    u64 random, first_block, block_step;  // the n-th cluster to start is first_block + n * block_step, round the grid
    int64_t promote_below;
    u64 most_resident, workspace;
    u64 stamps;     // added to a shared word's host address, it gives that of its stamp: see races.cpp
    u32 ctaid[3], ntid[3], nctaid[3], cluster_nctaid[3];
    u32 rank, cluster_size;  // without clusters, each block is a cluster of one
    u32 is_ranked;           // a shared address names a block of the cluster too: see jit/layout.py
    u32 tensor_memory;       // the number of that shared array, or 0
    u32 delays_units, is_unsupported, used_tf32;
    u32 parameter_size, shared_size, dynamic_shared, local_size, register_size, pauses;
    u32 fill, lockstep, stop_site, stop_thread;
    u32 order, held, absent;  // threads at the pause `held` wait until nothing else can run
    u32 generation, chains_products;
    u32 rounding_bias;  // in higher precision: 1 or -1
    u8 poison[POISON_BYTES];  // what a refused load reads first, which sends it to the slow path
};

inline u32 block_threads(const Context* c) { return c->ntid[0] * c->ntid[1] * c->ntid[2]; }

// The observers number the threads of a cluster in one row, in which each block starts a new warp.
inline u32 padded_threads(const Context* c) { return (block_threads(c) + 31) & ~31u; }
inline u32 cluster_threads(const Context* c) { return padded_threads(c) * c->cluster_size; }
inline u32 first_thread(const Context* c) { return c->rank ? c->rank * padded_threads(c) : 0; }
inline u32 current_thread(const Context* c) { return first_thread(c) + c->current->index; }

Region region_of(const Context*, u64 address, u64* offset);
void record_fault(Context*, u32 site, FaultKind, u64 address);
extern "C" u8* ptx_access(Context*, u64 address, u32 site, u32 size, u32 store);
void meter_finished_cluster(Context*);
void meter_copy(Context*, u64 address, u32 size);
void meter_unit(Context*, double tensor_cycles, u64 instructions);
