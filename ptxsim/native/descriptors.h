// What `tcgen05`'s two kinds of descriptor say: where an operand lies in shared memory, and what product to compute.
#pragma once
#include "formats.h"
#include "units.h"

// Sixteen bytes of an operand. They run along k from this element, or along the rows if the operand is transposed.
struct Chunk {
    u64 address, row, k;
};

// A descriptor keeps the low bits of an address. Arrays do not overlap in those, so the nearest start below tells the array.
inline u64 whole_address(const Region* arrays, u32 tensor_memory, u32 low) {
    constexpr u32 KEPT = (1 << 18) - 1;
    u64 best = 0;
    for (u32 id = 1; id < 256; ++id)
        if (const u64 start = arrays[id].start; arrays[id].size && id != tensor_memory && (start & KEPT) <= low && (start & KEPT) >= (best & KEPT)) best = start;
    return SHARED | (best & ~u64(KEPT)) | low;
}

// The chunks of an operand with so many rows, each `depth` bytes long. A chunk holds `each` elements.
inline std::vector<Chunk> chunks_of(const Region* arrays, u32 tensor_memory, u64 descriptor, u32 rows, u32 depth, u32 each, bool transposed) {
    const u64 start = whole_address(arrays, tensor_memory, (descriptor & 0x3FFF) << 4);
    const u32 leading = (descriptor >> 16 & 0x3FFF) << 4, stride = (descriptor >> 32 & 0x3FFF) << 4, layout = descriptor >> 61;
    if (descriptor >> 52 & 1 || (layout && descriptor >> 49 & 7)) throw Complaint{"a matrix descriptor with a base offset or an absolute leading address", true};
    if (layout > 1 && layout % 2) throw Complaint{"gives a matrix descriptor with no valid swizzle"};
    const u32 wide = layout == 1, width = !layout ? 16 : wide ? 128 : 256 >> layout / 2, atom_rows = 8 >> wide;
    const u32 across = layout ? leading : stride, deeper = layout ? stride : leading;
    std::vector<Chunk> chunks;
    const auto add = [&](u32 offset, u32 row, u32 k) { chunks.push_back({swizzled(start + offset, width / 16 - 1, wide), row, k}); };
    if (transposed)
        for (u32 k = 0; k < depth / 16 * each; ++k)
            for (u32 row = 0, byte = 0; row < rows; row += each, byte += 16)
                add(k % atom_rows * width + k / atom_rows * deeper + byte % width + byte / width * across, row, k);
    else
        for (u32 row = 0; row < rows; ++row)
            for (u32 part = 0; part < depth / 16; ++part) add(row % 8 * width + row / 8 * stride + part * (layout ? 16 : leading), row, part * each);
    return chunks;
}

enum Kind : u32 { OF_F16, OF_TF32, OF_F8F6F4, OF_I8, OF_MXF8F6F4, OF_MXF4 };

// abi.py mirrors this.
struct Product {
    u32 m, n, k;      // `m` is one block's share of the rows
    u32 formats[3];   // of D, A and B
    u32 negates[2], transposed[2], scale_bytes[2], scale_format, saturates, blocks;

    Product(u32 kind, u32 bits, u32 blocks) : blocks(blocks) {
        const auto field = [bits](u32 first, u32 count) { return bits >> first & ((1 << count) - 1); };
        constexpr u32 NONE = ~0u, OPERANDS[][8] = {
            {F16, BF16, NONE, NONE, NONE, NONE, NONE, NONE}, {NONE, NONE, TF32, NONE, NONE, NONE, NONE, NONE},
            {E4M3, E5M2, NONE, E2M3, E3M2, E2M1, NONE, NONE}, {U8, S8, NONE, NONE, NONE, NONE, NONE, NONE},
            {E4M3, E5M2, NONE, E2M3, E3M2, E2M1, NONE, NONE}, {NONE, PACKED_E2M1, NONE, NONE, NONE, NONE, NONE, NONE}};
        constexpr u32 SUMS[] = {F16, F32, S32, NONE}, DEPTHS[] = {16, 8, 32, 32, 32, 64};
        const bool is_scaled = kind >= OF_MXF8F6F4;
        m = field(24, 5) * 16 / blocks, n = field(17, 6) * 8, k = DEPTHS[kind];
        formats[0] = is_scaled ? F32 : SUMS[field(4, 2)], formats[1] = OPERANDS[kind][field(7, 3)], formats[2] = OPERANDS[kind][field(10, 3)];
        for (u32 side : {0, 1}) negates[side] = field(13 + side, 1), transposed[side] = field(15 + side, 1);
        scale_bytes[0] = field(29, 2), scale_bytes[1] = field(4, 2), scale_format = field(23, 1) ? UE8M0 : UE4M3, saturates = field(3, 1);
        if (field(2, 1) || (is_scaled && (field(31, 1) || m != 128))) throw Complaint{"tcgen05.mma with this shape or with a sparse operand", true};
        const bool has_formats = formats[0] != NONE && formats[1] != NONE && formats[2] != NONE && (formats[0] == S32) == (kind == OF_I8);
        if (!has_formats || (m != 64 && m != 128) || !n || n > 256 || n % (8 * blocks) || (kind == OF_MXF4 && (transposed[0] || transposed[1])))
            throw Complaint{"gives tcgen05.mma an instruction descriptor that is not valid"};
    }

    // Where a row of D or of A starts in tensor memory, in lanes.
    u32 lane(u32 row) const { return m == 128 || blocks == 2 ? row : row % 16 + row / 16 * 32; }
    // A pair of blocks with 64 rows each puts the second half of the columns 64 lanes further down.
    u32 folds() const { return m == 64 && blocks == 2 ? 2 : 1; }
};
