// Runs a grid, cluster by cluster. Without clusters, each block is a cluster of one.
#include <memory>
#include <vector>

#include "block.h"
#include "units.h"

namespace {

class Cluster {
  public:
    Cluster(Context* context, Lanes& lanes, Backlog& backlog)
        : c(context), shared_memory(size_t(c->shared_size) * c->cluster_size * 2), units(c, backlog) {
        for (u32 rank = 0; rank < c->cluster_size; ++rank) {
            blocks.push_back(std::make_unique<Block>(c, lanes, rank, shared_memory.data()));
            units.members[rank].lanes_alive = blocks[rank]->lanes_alive();
        }
    }

    bool finished() const { return running.empty(); }
    bool stalled() const { return all(&Block::stalled); }
    bool stuck() const { return all(&Block::stuck); }
    bool polls_barriers() const { return all(&Block::polls_barriers); }
    void point_at_a_waiter() { running.front()->point_at_a_waiter(); }

    // These two return why the launch ends, or 0 if it goes on.
    u32 start(u64 index) {
        poison(c, shared_memory.data(), shared_memory.size() / 2);
        units.reset();
        for (auto& block : blocks) block->set_up(index, &units), running.push_back(block.get());
        if (c->order != IN_TURN) std::rotate(running.begin(), running.end() - 1 - c->random % running.size(), running.end());
        if (c->order == REVERSED) std::reverse(running.begin() + 1, running.end());
        running.front()->enter();
        if (c->races) race_start_cluster(c);
        return each_block(&Block::start);
    }

    u32 proceed() { return each_block(&Block::proceed); }

  private:
    Context* const c;
    std::vector<u8> shared_memory;
    Units units;
    std::vector<std::unique_ptr<Block>> blocks;
    std::vector<Block*> running;

    bool all(bool (Block::*holds)() const) const {
        return std::all_of(running.begin(), running.end(), [&](const Block* block) { return (block->*holds)(); });
    }

    u32 each_block(u32 (Block::*run)()) {
        size_t kept = 0;
        for (Block* block : running) {
            if (const u32 why = (block->*run)()) return why;
            if (!block->finished()) running[kept++] = block;
            else if (const u32 why = end_block()) return why;
        }
        running.resize(kept);
        if (!kept && c->races) race_end_cluster(c);
        return 0;
    }

    u32 end_block() {
        ++c->progress;
        if (c->races) race_end_block(c);
        return units.end_block() ? 0 : u32(STOPPED);
    }
};

// Why a launch ends in which every resident thread is stuck, and some wait for a flag in memory.
u32 stuck_because(Context* c, const Backlog& backlog, bool is_whole_grid) {
    // The flag may be that of a block which a sample leaves out. And a device starts blocks in order, though it need not.
    const bool has_more = backlog.next < backlog.end;
    if (!is_whole_grid || (has_more && c->order != IN_TURN)) return c->fuel = -1, OUT_OF_FUEL;
    return has_more ? NOT_RESIDENT : WAITS_FOR_A_FLAG;
}

}  // namespace

// Runs clusters [first, end) in waves of `resident`, which take turns.
// A wave that only polls takes in further clusters, up to what the device holds, so that one which waits for another finishes.
// It takes as many as are waiting. One at a time, a barrier over the grid would cost the square of its blocks in polls.
// No further wave starts once the clusters before `enough` have run.
extern "C" u32 ptx_run(Context* c, u64 first, u64 enough, u64 end, u64 resident) {
    const u64 total = u64(c->nctaid[0]) * c->nctaid[1] * c->nctaid[2] / c->cluster_size;
    Lanes lanes(c);
    Backlog backlog{c, first, end, total};
    std::vector<std::unique_ptr<Cluster>> running, spare;
    const auto admit_up_to = [&](u64 count) -> u32 {
        for (u64 room = count - std::min<u64>(count, running.size()); room && backlog.next < end; --room) {
            if (c->fuel < 0) return OUT_OF_FUEL;
            if (spare.empty()) spare.push_back(std::make_unique<Cluster>(c, lanes, backlog));
            if (const u32 why = spare.back()->start(backlog.take())) return why;
            if (!spare.back()->finished()) running.push_back(std::move(spare.back())), spare.pop_back();
        }
        return 0;
    };
    while (backlog.next < enough) {
        c->fuel_at_wave_start = c->fuel;
        const u64 before = backlog.next;
        if (const u32 why = admit_up_to(resident)) return why;
        while (!running.empty()) {
            size_t kept = 0;
            for (auto& cluster : running) {
                if (const u32 why = cluster->proceed()) return why;
                if (cluster->finished()) spare.push_back(std::move(cluster));
                else std::swap(running[kept++], cluster);
            }
            running.resize(kept);
            const auto all = [&](bool (Cluster::*holds)() const) {
                return std::all_of(running.begin(), running.end(), [&](const auto& cluster) { return (*cluster.*holds)(); });
            };
            if (!kept || !all(&Cluster::stalled)) continue;
            if (!all(&Cluster::polls_barriers) && backlog.next < end && kept < c->most_resident) {
                if (const u32 why = admit_up_to(std::min<u64>(2 * kept, c->most_resident))) return why;
                ++c->progress;
            } else if (all(&Cluster::stuck)) {
                running.front()->point_at_a_waiter();
                return all(&Cluster::polls_barriers) ? DEADLOCK : stuck_because(c, backlog, first == 0 && end == total);
            }
        }
        if (c->meter) meter_finished_cluster(c);
        c->blocks_finished += (backlog.next - before) * c->cluster_size;
    }
    return EXITED;
}
