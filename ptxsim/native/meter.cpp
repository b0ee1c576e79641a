// The cost observer. Threads run one at a time, so a warp's request is rebuilt afterwards:
// the n-th visits of its lanes to one instruction count as made together.
#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "abi.h"

namespace {

constexpr size_t MAX_VISITS = 1024;  // addresses kept for one thread at one instruction; the rest are like them
constexpr u64 SECTOR = 32, LINE = 128, BANKS = 32;

struct Visits {
    u64 count = 0;
    std::vector<u64> addresses;
};

struct Log {
    std::vector<u64> runs;       // by thread and basic block
    std::vector<Visits> visits;  // by thread and site
    std::vector<u32> sizes, atomic;
    struct Contention { u64 count = 0, last_block = 0, blocks = 0; };
    std::unordered_map<u64, Contention> contended;
};

size_t distinct(u64* values, size_t count) {
    std::sort(values, values + count);
    return std::unique(values, values + count) - values;
}

// Lanes that read one word share it, but atomics on it take turns.
u64 bank_turns(u64* addresses, size_t count, u32 size, bool atomic) {
    u32 banks[BANKS] = {};
    for (size_t i = 0; i < count; ++i) addresses[i] /= 4;
    if (!atomic) count = distinct(addresses, count);
    for (size_t i = 0; i < count; ++i)
        for (u32 word = 0; word < (size + 3) / 4; ++word) ++banks[(addresses[i] + word) % BANKS];
    return *std::max_element(banks, banks + BANKS);
}

void count_instructions(Meter& m, const Log& log, u32 threads) {
    for (u64 b = 0; b < m.basic_blocks; ++b) {
        u64 longest = 0;
        for (u32 first = 0; first < threads; first += 32) {
            u64 most = 0;
            for (u32 t = first; t < std::min(first + 32, threads); ++t) most = std::max(most, log.runs[t * m.basic_blocks + b]);
            m.warp_runs[b] += most;
            longest = std::max(longest, most);
        }
        m.longest_runs[b] += longest;
        m.deepest_runs[b] = std::max(m.deepest_runs[b], double(longest));
    }
}

void count_accesses(Meter& m, Log& log, u32 threads, u64 block) {
    std::unordered_set<u64> fetched;
    for (u64 site = 0; site < m.sites; ++site)
        for (u32 first = 0; first < threads; first += 32) {
            const u32 end = std::min(first + 32, threads);
            u64 requests = 0;
            for (u32 t = first; t < end; ++t) requests = std::max(requests, log.visits[t * m.sites + site].count);
            const double share = double(requests) / std::max<u64>(1, std::min<u64>(requests, MAX_VISITS));
            for (u64 n = 0; n < std::min<u64>(requests, MAX_VISITS); ++n) {
                u64 lanes[32];
                size_t count = 0;
                for (u32 t = first; t < end; ++t)
                    if (const auto& kept = log.visits[t * m.sites + site].addresses; n < kept.size()) lanes[count++] = kept[n];
                const u64 window = lanes[0] >> 40;
                if (window == SHARED_WINDOW) {
                    m.wavefronts += share * bank_turns(lanes, count, log.sizes[site], log.atomic[site]);
                } else if (window == LOCAL_WINDOW || window == PARAM_WINDOW) {
                    m.wavefronts += share * ((log.sizes[site] + 3) / 4);
                } else {
                    for (size_t i = 0; log.atomic[site] && i < count; ++i) {
                        auto& at = log.contended[lanes[i]];
                        at.count += share;
                        at.blocks += at.last_block != block + 1;
                        at.last_block = block + 1;
                        double& hottest = at.blocks > 1 ? m.hottest_across_blocks : m.hottest_in_block;
                        hottest = std::max(hottest, double(at.count));
                    }
                    for (size_t i = 0; i < count; ++i) lanes[i] /= SECTOR;
                    count = distinct(lanes, count);
                    m.sectors += share * count;
                    for (size_t i = 0; i < count; ++i)
                        if (fetched.insert(lanes[i]).second || log.atomic[site]) {
                            m.missed_sectors += share;
                            m.touched[(lanes[i] * SECTOR >> 40) % TABLE_SIZE] = 1;
                        }
                    for (size_t i = 0; i < count; ++i) lanes[i] /= LINE / SECTOR;
                    m.wavefronts += share * distinct(lanes, count);
                }
            }
        }
}

Log* log_of(Context* c) {
    Meter& m = *c->meter;
    if (c->cluster % m.stride) return nullptr;
    if (!m.log)
        m.log = new Log{std::vector<u64>(cluster_threads(c) * m.basic_blocks), std::vector<Visits>(cluster_threads(c) * m.sites),
                        std::vector<u32>(m.sites), std::vector<u32>(m.sites), {}};
    return static_cast<Log*>(m.log);
}

}  // namespace

extern "C" void ptx_meter_block(Context* c, u32 basic_block) {
    if (Log* log = log_of(c)) ++log->runs[current_thread(c) * c->meter->basic_blocks + basic_block];
}

extern "C" void ptx_meter_access(Context* c, u64 address, u32 site, u32 size, u32 atomic) {
    if (Log* log = log_of(c)) {
        Visits& visits = log->visits[current_thread(c) * c->meter->sites + site];
        if (visits.count++ < MAX_VISITS) visits.addresses.push_back(address);
        log->sizes[site] = size, log->atomic[site] = atomic;
    }
}

// A bulk copy goes round the load units, straight to the second-level cache.
void meter_copy(Context* c, u64 address, u32 size) {
    if (!c->meter || !log_of(c)) return;
    c->meter->sectors += double(size) / SECTOR;
    c->meter->missed_sectors += double(size) / SECTOR;
    c->meter->touched[(address >> 40) % TABLE_SIZE] = 1;
}

void meter_unit(Context* c, double tensor_cycles, u64 instructions) {
    if (c->meter && log_of(c)) c->meter->tensor_cycles += tensor_cycles, c->meter->unit_instructions += instructions;
}

void meter_finished_cluster(Context* c) {
    if (Log* log = log_of(c)) {
        count_instructions(*c->meter, *log, cluster_threads(c));
        count_accesses(*c->meter, *log, cluster_threads(c), c->cluster);
        std::fill(log->runs.begin(), log->runs.end(), 0);
        for (Visits& visits : log->visits) visits.count = 0, visits.addresses.clear();
        ++c->meter->blocks;
    }
}

extern "C" void ptx_meter_release(Meter* m) {
    delete static_cast<Log*>(m->log);
    m->log = nullptr;
}
