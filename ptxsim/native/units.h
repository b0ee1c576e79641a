// The parts of a multiprocessor that work beside its threads: mbarriers, the copy engine, and tensor cores with memory of their own.
//
// By default an operation moves its data at once, and signals only when a thread would otherwise wait. So a thread learns of no
// more than it has waited for. With `delays_units` the data moves that late too. Under any other order, the signal comes at once.
#pragma once
#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "abi.h"
#include "races.h"

// lowering/units.py mirrors these, and says what each takes.
enum Operation : u32 {
    BARRIER_INIT, BARRIER_ARRIVE, BARRIER_TEST, CLUSTER_ARRIVE, CLUSTER_TEST, CANCEL_CLUSTER, STORE_AND_SIGNAL,
    BULK_COPY, TENSOR_COPY, BULK_COMMIT, BULK_WAIT, ALLOCATE, DEALLOCATE, TENSOR_PRODUCT, TO_TENSOR_MEMORY, TENSOR_COMMIT
};

// An instruction has these sites, from its own on.
enum SiteOf : u32 { ITS_BARRIER, ITS_READS, ITS_WRITES };

// Thrown to stop the launch: where a device would, or else where the simulator does not know what a device does.
struct Complaint {
    const char* text;
    bool is_unsupported = false;
};

// The clusters of a run that have not started.
struct Backlog {
    const Context* c;
    u64 next, end, total;

    u64 take() { return c->order == IN_TURN ? next++ : (c->first_block + __uint128_t(next++) * c->block_step) % total; }
};

using Work = std::function<void()>;

// What an operation does to an mbarrier when it is done.
struct Signal {
    u64 barrier;
    u32 bytes, arrivals;
    int pipe;  // the block whose tensor cores give it, in order; or -1
    Work work;
    std::shared_ptr<const Released> released;
};

// What belongs to one block.
struct Member {
    const u32* lanes_alive;  // by warp
    u32 arrived[32];         // at the cluster's barrier, in this phase
    u32 tensor_columns;      // a bit for each 32 that are allocated
    u32 allocation_site;
    std::deque<Work> tensor_work;  // delayed
    u64 tensor_work_done;
    struct Stores {
        u32 groups = 0;
        std::deque<std::pair<u32, Work>> delayed;  // by group
    };
    std::vector<Stores> stores;  // by thread
    std::vector<u32> cluster_waits;  // by thread: the phases of the cluster's barrier that it has seen end
};

// Those of one cluster.
struct Units {
    Units(Context* context, Backlog& backlog) : c(context), backlog(backlog), members(c->cluster_size) {}

    Context* const c;
    Backlog& backlog;
    std::vector<Member> members;
    std::deque<Signal> signals;
    u32 cluster_phase = 0, cancelled = 0;
    bool is_used = false;
    u64 cost = 0;  // of the running operation, in instructions
    double tensor_cycles = 0;

    void reset();
    bool end_block();  // false if it stops the launch
    Member& own() { return members[c->rank]; }
    bool delays() const { return c->delays_units && !c->races; }

    // Does the work, and gives the signal, now or later.
    void submit(u32 site, u64 barrier, u32 bytes, Work work);
    void signal(u32 site, Signal);
};

// Where an operation reads or writes, with every observer's checks. `barrier` is the mbarrier that it will signal, if any.
struct Port {
    Context* c;
    u32 site;
    u64 barrier = 0;

    void read(u64 address, u32 size, void* out, u8* residuals = nullptr) const;
    void write(u64 address, u32 size, const void* data, const u8* residuals = nullptr) const;
};

constexpr u64 SHARED = SHARED_WINDOW << 40;

// The same place in another block of the cluster.
inline u64 in_block(const Context* c, u64 address, u32 rank) { return c->is_ranked ? (address & ~u64(15 << 24)) | rank << 24 : address; }
inline u32 rank_of(const Context* c, u64 address) { return c->is_ranked ? address >> 24 & 15 : c->rank; }

// `rows` is 0, 1, 3 or 7: the bits of a row's number that permute its atoms, which are 16 bytes times 2 ** `wide`.
inline u64 swizzled(u64 address, u32 rows, u32 wide) { return address ^ (address >> 7 & rows >> wide) << (4 + wide); }

void bulk_copy(Units&, u32 site, const u64* arguments);
void tensor_copy(Units&, u32 site, const u64* arguments);
void store_and_signal(Units&, u32 site, const u64* arguments);
void wait_for_stores(Units&, u32 groups_left, bool only_reads);
u32 allocate_columns(Units&, u32 site, u32 count);
void free_columns(Units&, u32 site, u32 address, u32 count);
void tensor_product(Units&, u32 site, const u64* arguments);
void copy_to_tensor_memory(Units&, u32 site, const u64* arguments);
void commit_tensor_work(Units&, u32 site, u64 barrier, u32 blocks);
