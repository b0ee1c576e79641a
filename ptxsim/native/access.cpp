// The slow path of a memory access: generic addresses, faults and suspected uninitialised reads.
#include <cstring>
#include <unordered_map>

#include "abi.h"

namespace {

// A refused access lands here, so that the run goes on as kindly as it could on a device:
// such memory starts as zeros and keeps what was stored in it.
struct Spill {
    static constexpr size_t MAX_CHUNKS = 1 << 21;
    struct Chunk { u8 bytes[64]; };
    std::unordered_map<u64, Chunk> chunks;
    Chunk scratch;

    u8* at(u64 address, u64 owner, bool store) {
        const u64 key = (address >> 5) ^ (owner * 0x9E3779B97F4A7C15);
        auto found = chunks.find(key);
        if (found == chunks.end() && store && chunks.size() < MAX_CHUNKS) found = chunks.emplace(key, Chunk{}).first;
        return (found == chunks.end() ? scratch = Chunk{} : found->second).bytes + (address & 31);
    }
};

bool holds_unwritten_poison(const Context* c, const Region& region, u64 offset, u32 size) {
    for (u64 i = offset; i < offset + size; ++i)
        if (!region.shadow[i] && region.host[i] == c->poison[0]) return true;
    return false;
}

}  // namespace

void record_fault(Context* c, u32 site, FaultKind kind, u64 address) {
    Fault& fault = c->faults[site * FAULT_KINDS + kind];
    if (fault.count++ == 0) fault = {1, address, c->block, c->current->index};
}

// The region that a generic address was derived from. The offset may lie outside it.
Region region_of(const Context* c, u64 address, u64* offset) {
    const u64 window = address >> 40, low = address & ((u64(1) << 40) - 1);
    Region region = c->table[window % TABLE_SIZE];
    if (window == SHARED_WINDOW) region = c->shared[(low >> 24) & 255];
    else if (window == LOCAL_WINDOW) region = {LOCAL_START, c->local_size, c->current->local, c->current->local + c->local_size, 0, 1, {}};
    else if (window == PARAM_WINDOW) region = {0, c->parameter_size, c->parameters, c->parameters, 0, 0, {}};
    *offset = (window >= SHARED_WINDOW && window <= PARAM_WINDOW ? low : address) - region.start;
    return region;
}

extern "C" u8* ptx_access(Context* c, u64 address, u32 site, u32 size, u32 store) {
    const u64 window = address >> 40;
    u64 offset, owner = 0;
    const Region region = region_of(c, address, &offset);
    if (window == SHARED_WINDOW) owner = c->block + 1;
    if (window == LOCAL_WINDOW) owner = (c->block + 1) * 1024 + c->current->index;

    const u64 extent = region.size ? region.size : region.retained;
    if (offset >= extent || extent - offset < size) {
        record_fault(c, site, OUT_OF_BOUNDS, address);
        if (!c->spill) c->spill = new Spill;
        u8* spilled = static_cast<Spill*>(c->spill)->at(address, owner, store);
        // A vector load that straddles the end still sees the bytes inside.
        if (offset < extent && !store) std::memcpy(spilled, region.host + offset, extent - offset);
        return spilled;
    }
    if (!region.size) record_fault(c, site, FREED, address);
    if (address % size) record_fault(c, site, MISALIGNED, address);
    if (store)
        std::memset(region.shadow + offset, 0xFF, size);
    else if (region.tracked && holds_unwritten_poison(c, region, offset, size))
        record_fault(c, site, UNINITIALIZED, address);
    return region.host + offset;
}

// Copies what each lane loads into one row. Returns whether every one of those loads is in bounds and aligned.
extern "C" u32 ptx_gather(u8* row, const u8* host, u64 extent, const u64* offsets, u32 size) {
    for (u32 lane = 0; lane < LANES; ++lane, row += size) {
        const u64 offset = offsets[lane];
        if (offset >= extent || extent - offset < size || offset & (size - 1)) return false;
        size == 4 ? std::memcpy(row, host + offset, 4) : std::memcpy(row, host + offset, size);
    }
    return true;
}

extern "C" void ptx_release(Context* c) {
    delete static_cast<Spill*>(c->spill);
    c->spill = nullptr;
}

extern "C" u64 ptx_abi_size() { return sizeof(Context) + sizeof(Thread) + sizeof(Region) + sizeof(Fault) + sizeof(Meter); }
