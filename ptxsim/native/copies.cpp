// The copy engine: bulk copies, and boxes of a tensor. A copy into shared memory signals an mbarrier; one out of it joins a group.
#include <algorithm>

#include "collectives.h"
#include "formats.h"
#include "units.h"

namespace {

constexpr u32 CHUNK = 16, MOST_ROWS = 4;  // the second is of a gather

// lowering/tensor_maps.py has the same layout.
struct TensorMap {
    u64 address;
    u32 last_axis, type, swizzle, fills_with_nan, sides[5], box[5];
    u64 strides[4];
    u32 steps[5], interleave, atomicity, unused;
};
enum Element : u32 { T_U8, T_U16, T_U32, T_S32, T_U64, T_S64, T_F16, T_F32, T_F32_FTZ, T_F64, T_BF16, T_TF32, T_TF32_FTZ, T_B4, T_B4_PADDED, T_B6_PADDED };
constexpr u32 BITS[] = {8, 16, 32, 32, 64, 64, 16, 32, 32, 64, 16, 32, 32, 4, 4, 6};
enum Reduction : u32 { REPLACE, SUM, LEAST, MOST, INCREMENT, DECREMENT, BIT_AND, BIT_OR, BIT_XOR };

// Of one chunk of shared memory. The bytes past `size` lie outside the tensor.
struct Piece {
    u64 global, shared, size;
};

struct Box {
    std::vector<Piece> pieces;
    u32 chunk_bytes;  // what a whole chunk takes in global memory: fewer, where shared memory holds it padded
};

// The map is not what a device would accept if it fails these.
void require_usable(const TensorMap& map, u32 axes) {
    if (map.last_axis + 1 != axes || map.type >= std::size(BITS)) throw Complaint{"copies through a tensor map that is not valid for this instruction"};
    for (u32 axis = 0; axis < axes; ++axis)
        if (map.box[axis] - 1 >= 256 || map.steps[axis] - 1 >= 8) throw Complaint{"copies through a tensor map that is not valid for this instruction"};
    if (map.interleave) throw Complaint{"a tensor map that interleaves", true};
    if (map.swizzle > 3 || map.atomicity > 1) throw Complaint{"a tensor map with this swizzle", true};
}

// A gather has one column, and then the numbers of four rows.
Box box_of(const TensorMap& map, u64 shared, const u64* coordinates, u32 axes, bool gathers) {
    require_usable(map, axes);
    const u32 bits = BITS[map.type];
    Box box{{}, map.type >= T_B4_PADDED ? 2 * bits : CHUNK};
    const u32 chunks = map.box[0] * bits / 8 / box.chunk_bytes;
    u64 counts[5], rows = 1;
    for (u32 axis = 1; axis < axes; ++axis) rows *= counts[axis] = gathers ? MOST_ROWS : (map.box[axis] - 1) / map.steps[axis] + 1;
    if (rows * chunks * CHUNK > 1 << 18) throw Complaint{"copies a box that is larger than shared memory"};
    if (map.swizzle && rows > 1 && chunks < 1u << map.swizzle) throw Complaint{"a tensor map whose rows are narrower than its swizzle", true};
    const int64_t first_byte = int64_t(int32_t(coordinates[0])) * bits / 8, row_bytes = (u64(map.sides[0]) * bits + 7) / 8;
    for (u64 row = 0; row < rows; ++row) {
        u64 start = map.address;
        bool is_inside = true;
        for (u64 axis = 1, rest = row; axis < axes; rest /= counts[axis++]) {
            const u32 index = gathers ? coordinates[1 + row] : coordinates[axis] + rest % counts[axis] * map.steps[axis];
            is_inside &= index < map.sides[axis];
            start += index * map.strides[axis - 1];
        }
        for (u32 chunk = 0; chunk < chunks; ++chunk, shared += CHUNK) {
            const int64_t byte = first_byte + chunk * box.chunk_bytes;
            const u64 size = is_inside && byte >= 0 ? std::clamp<int64_t>(row_bytes - byte, 0, box.chunk_bytes) : 0;
            box.pieces.push_back({start + byte, swizzled(shared, (1 << map.swizzle) - 1, map.atomicity), size});
        }
    }
    return box;
}

template <class Number>
Number reduced(u32 how, Number old, Number given) {
    if (how == SUM) return old + given;
    if (how == LEAST) return given < old || old != old ? given : old;
    if (how == MOST) return given > old || old != old ? given : old;
    if constexpr (std::is_integral_v<Number>) {
        if (how == INCREMENT) return old >= given ? 0 : old + 1;
        if (how == DECREMENT) return old == 0 || old > given ? given : old - 1;
        return how == BIT_AND ? old & given : how == BIT_OR ? old | given : old ^ given;
    }
    throw Complaint{"a reduction of floats by their bits", true};
}

u64 reduced_bits(u32 how, u32 type, u64 old, u64 given) {
    const auto real = [&](u32 format) { return reduced<double>(how, decoded(format, old), decoded(format, given)); };
    switch (type) {
        case T_F16: return ptx_narrow(real(F16), 0, 0);
        case T_BF16: return ptx_narrow(real(BF16), 1, 0);
        case T_F32: case T_F32_FTZ: case T_TF32: case T_TF32_FTZ: return bits_as<u32>(float(real(F32)));
        case T_F64: return bits_as<u64>(reduced(how, bits_as<double>(old), bits_as<double>(given)));
        case T_S32: return reduced<int64_t>(how, int32_t(old), int32_t(given));
        case T_S64: return how == SUM ? old + given : reduced<int64_t>(how, old, given);
        default: return reduced(how, old, given);
    }
}

// Writes a chunk, or combines it with what is there.
void put(const Port& port, u64 address, u32 size, const u8* data, const u8* residuals, u32 how, u32 type) {
    if (how == REPLACE) return port.write(address, size, data, residuals);
    const u32 width = std::max(1u, BITS[type] / 8);
    u8 result[CHUNK];
    for (u32 at = 0; at < size; at += width) {
        u64 old = 0, given = 0;
        std::memcpy(&old, ptx_access(port.c, address + at, port.site, width, false), width), std::memcpy(&given, data + at, width);
        const u64 bits = reduced_bits(how, type, old, given);
        std::memcpy(result + at, &bits, width);
    }
    port.write(address, size, result);
}

void round_to_tf32(u8* chunk) {
    for (u32* word = reinterpret_cast<u32*>(chunk); word < reinterpret_cast<u32*>(chunk + CHUNK); ++word)
        if (std::isfinite(bits_as<float>(*word))) *word = (*word + 0xFFF + (*word >> 13 & 1)) & ~0x1FFFu;
}

// Calls `copy` for each block that gets the data, with a port to it and its rank.
// With `in_pairs`, the barrier may lie in the other block of a pair.
template <class Copy>
void to_each_block(Units& units, u32 site, u64 target, u64 barrier, u32 blocks, bool in_pairs, u32 bytes, Copy copy) {
    Context* c = units.c;
    if (blocks >> c->cluster_size) throw Complaint{"multicasts to a block that its cluster does not have"};
    const u32 all = blocks ? blocks : 1u << rank_of(c, target);
    each_lane(all, [&](u32 rank) {
        const u32 signalled = !blocks ? rank_of(c, barrier) : in_pairs ? (rank & ~1) | (rank_of(c, barrier) & 1) : rank;
        const Port port{c, site + ITS_WRITES, in_block(c, barrier, signalled)};
        units.submit(site, port.barrier, bytes, [=] { copy(port, rank); });
    });
}

void join_group(Units& units, Work work) {
    Member::Stores& stores = units.own().stores[units.c->current->index];
    if (units.delays()) stores.delayed.emplace_back(stores.groups, std::move(work));
    else work();
}

}  // namespace

// Target, source, size, barrier, blocks to multicast to, reduction and its type.
void bulk_copy(Units& units, u32 site, const u64* given) {
    Context* c = units.c;
    const u64 target = given[0], source = given[1];
    const u32 size = given[2], how = given[5], type = given[6];
    if (size % CHUNK || size > 1 << 18) throw Complaint{"asks for a bulk copy whose size is not a multiple of 16 bytes within shared memory"};
    const auto copy = [=](const Port& to, u64 start) {
        u8 data[CHUNK], residuals[CHUNK] = {};
        for (u32 at = 0; at < size; at += CHUNK) {
            Port{c, site + ITS_READS, to.barrier}.read(source + at, CHUNK, data, residuals);
            put(to, start + at, CHUNK, data, residuals, how, type);
        }
    };
    units.cost = size / 2;
    for (const u64 address : {target, source})
        if (address >> 40 != SHARED_WINDOW) meter_copy(c, address, size);
    if (target >> 40 != SHARED_WINDOW) return join_group(units, [=] { copy(Port{c, site + ITS_WRITES}, target); });
    to_each_block(units, site, target, given[3], given[4], false, size, [=](const Port& port, u32 rank) { copy(port, in_block(c, target, rank)); });
}

// Shared tile, map, barrier (0 for a store), blocks to multicast to, in pairs, reduction, gathers, axes, and the coordinates.
void tensor_copy(Units& units, u32 site, const u64* given) {
    Context* c = units.c;
    const u64 tile = given[0], barrier = given[2];
    const u32 how = given[5];
    TensorMap map;
    for (u32 at = 0; at < sizeof map; at += CHUNK) std::memcpy(reinterpret_cast<u8*>(&map) + at, ptx_access(c, given[1] + at, site + ITS_READS, CHUNK, false), CHUNK);
    if (tile % 128) record_fault(c, site + (barrier ? ITS_WRITES : ITS_READS), MISALIGNED, tile);
    const auto box = std::make_shared<const Box>(box_of(map, tile, given + 8, given[7], given[6]));
    units.cost = box->pieces.size() * CHUNK / 2;
    for (const Piece& piece : box->pieces)
        if (c->meter && piece.size) meter_copy(c, piece.global, piece.size);
    if (!barrier)
        return join_group(units, [=] {
            u8 data[CHUNK], residuals[CHUNK] = {};
            for (const Piece& piece : box->pieces) {
                if (!piece.size) continue;
                Port{c, site + ITS_READS}.read(piece.shared, piece.size, data, residuals);
                put(Port{c, site + ITS_WRITES}, piece.global, piece.size, data, residuals, how, map.type);
            }
        });
    c->used_tf32 |= map.type == T_TF32 || map.type == T_TF32_FTZ;
    to_each_block(units, site, tile, barrier, given[3], given[4], box->pieces.size() * box->chunk_bytes, [=](const Port& port, u32 rank) {
        for (const Piece& piece : box->pieces) {
            alignas(4) u8 data[CHUNK] = {}, residuals[CHUNK] = {};
            for (u32 at = 0; map.fills_with_nan && at < CHUNK; ++at) data[at] = at % 2 ? 0x7F : 0xF7;
            if (piece.size) Port{c, site + ITS_READS, port.barrier}.read(piece.global, piece.size, data, residuals);
            if (map.type == T_TF32 || map.type == T_TF32_FTZ) round_to_tf32(data);
            port.write(in_block(c, piece.shared, rank), CHUNK, data, residuals);
        }
    });
}

// `st.async` and `red.async`: target, barrier, size, reduction and its type, and the bytes in two words.
void store_and_signal(Units& units, u32 site, const u64* given) {
    const Port port{units.c, site + ITS_WRITES, given[1]};
    const std::vector<u64> all(given, given + 7);
    units.submit(site, port.barrier, given[2], [=] { put(port, all[0], all[2], reinterpret_cast<const u8*>(&all[5]), nullptr, all[3], all[4]); });
}

void wait_for_stores(Units& units, u32 groups_left, bool only_reads) {
    Context* c = units.c;
    Member::Stores& stores = units.own().stores[c->current->index];
    for (; !stores.delayed.empty() && stores.delayed.front().first + groups_left < stores.groups; stores.delayed.pop_front())
        stores.delayed.front().second();
    if (c->races) ptx_race_wait(c, COPY_OUT_READS, groups_left);
    if (c->races && !only_reads) ptx_race_wait(c, COPY_OUT_WRITES, groups_left);
}

// For a symbolic run: a box's pieces, of which `out` has room for all. Returns their number, or -1 if the map is refused.
extern "C" int ptx_box_pieces(const u8* map_bytes, u64 tile, const u64* coordinates, u32 axes, u32 gathers, Piece* out) {
    TensorMap map;
    std::memcpy(&map, map_bytes, sizeof map);
    if (map.fills_with_nan || map.type >= T_TF32) return -1;
    try {
        const Box box = box_of(map, tile, coordinates, axes, gathers);
        return std::copy(box.pieces.begin(), box.pieces.end(), out) - out;
    } catch (const Complaint&) {
        return -1;
    }
}
