// `tcgen05`: tensor memory, and the tensor cores that sum into it. A block's operations there run in the order of their issue.
#include <algorithm>

#include "collectives.h"
#include "descriptors.h"
#include "tensor_core.h"

namespace {

constexpr u32 COLUMNS = 512, LANES_OF_MEMORY = 128, GRANULE = 32, DEPTH = 32;  // the last is an operand's, in bytes

u32 granules(u32 first, u32 count) { return ((1u << ((first + count - 1) / GRANULE + 1)) - 1) & ~((1u << first / GRANULE) - 1); }

// A part of one block's tensor memory. An address has its lane in the upper half, and its column in the lower.
struct Area {
    u64 start;

    Area(const Units& units, u32 rank, u32 address, u32 columns) {
        const Context* c = units.c;
        const u32 column = address & 0xFFFF;
        if (column + columns > COLUMNS || granules(column, columns) & ~units.members[rank].tensor_columns)
            throw Complaint{"uses columns of tensor memory that are not allocated"};
        start = in_block(c, SHARED | c->shared_layout[c->tensor_memory].start, rank) + (u64(address >> 16) * COLUMNS + column) * 4;
    }
    u64 at(u32 lane, u32 column = 0) const { return start + (lane * COLUMNS + column) * 4; }
};

// The blocks that an instruction works for.
std::vector<u32> ranks_of(const Context* c, u32 blocks) {
    if (blocks == 1) return {c->rank};
    if (c->cluster_size % 2) throw Complaint{"works for a pair of blocks, in a cluster that has no pairs"};
    return {c->rank & ~1u, c->rank | 1};
}

void enqueue(Units& units, Work work) {
    if (units.c->races) race_issue(units.c, TENSOR_CORE, 0);
    if (units.delays()) units.own().tensor_work.push_back(std::move(work));
    else work();
}

u32 bits_of(u32 format) { return format == TF32 ? 32 : format <= BF16 ? 16 : format == E2M3 || format == E3M2 ? 6 : format == E2M1 || format == PACKED_E2M1 ? 4 : 8; }

// Spreads a chunk's elements, which are packed from its start, `step` apart.
void decode(const u8* chunk, u32 format, u32 count, float* out, u32 step) {
    const u32 bits = bits_of(format);
    for (u32 i = 0; i < count; ++i) {
        u32 word;
        std::memcpy(&word, chunk + i * bits / 8, 4);
        out[i * step] = decoded(format, word >> i * bits % 8);
    }
}

// One `tcgen05.mma`, with its addresses worked out.
struct Multiplication {
    struct Share {  // of one block
        u32 rank;
        Area sums;
        std::vector<Chunk> left, right;
        std::vector<Area> scales;  // of A and of B
    };
    Context* c;
    u32 site;
    Product p;
    std::vector<Share> shares;
    u32 scales_each;  // row; 0 without block scaling
    bool accumulates;
    float kept;  // the factor of the old sums

    // An operand's element lies at row * row_step + k * k_step.
    void read(const Share& share, u32 side, u32 rows, float* matrix, u32 row_step, u32 k_step) const {
        const u32 each = p.k / 2;
        for (const Chunk& chunk : side ? share.right : share.left) {
            u8 bytes[20] = {};
            const u32 count = p.transposed[side] ? std::min<u32>(each, rows - chunk.row) : each;
            Port{c, site + ITS_READS}.read(in_block(c, chunk.address, share.rank), (count * bits_of(p.formats[1 + side]) + 7) / 8, bytes);
            decode(bytes, p.formats[1 + side], count, matrix + chunk.row * row_step + chunk.k * k_step, p.transposed[side] ? row_step : k_step);
        }
    }

    // Row r has its factors in column r / 32, in every quarter of the lanes.
    void scale(const Share& share, u32 side, u32 rows, float* matrix, u32 row_step, u32 k_step) const {
        for (u32 row = 0; row < rows; ++row) {
            u8 factors[4] = {};
            if (scales_each) Port{c, site + ITS_READS}.read(share.scales[side].at(side ? row % 32 : row, row / 32), 4, factors);
            for (u32 block = 0, blocks = std::max(scales_each, 1u); block < blocks; ++block) {
                const float size = scales_each ? decoded(p.scale_format, factors[(p.scale_bytes[side] + block) % 4]) : 1;
                const float factor = p.negates[side] ? -size : size;
                for (u32 k = block * p.k / blocks; factor != 1 && k < (block + 1) * p.k / blocks; ++k) matrix[row * row_step + k * k_step] *= factor;
            }
        }
    }

    void add_in_tiles(const float* a, const float* b, float* sums) const {
        const auto least = [&](u32 side) { return scales_each ? -126 : least_exponent(p.formats[side]); };
        const Adder adder{int(p.k), 25, p.formats[0] == F16 ? -21 : -133, least(1), least(2), p.formats[0] == F16, false};
        for (u32 row = 0; row < p.m; row += 16) add_products(adder, 16, p.n, p.k, a + row * p.k, b, sums + row * p.n, c->chains_products);
    }

    // Integers are exact. So are FP4's products, whose adder is some ten bits wider than a float.
    void add_exactly(const float* a, const float* b, u32* words) const {
        std::vector<double> totals(p.n);
        for (u32 row = 0; row < p.m; ++row, words += p.n) {
            for (u32 n = 0; n < p.n; ++n) totals[n] = p.formats[0] == S32 ? double(int32_t(words[n])) : bits_as<float>(words[n]);
            for (u32 k = 0; k < p.k; ++k)
                for (u32 n = 0; n < p.n; ++n) totals[n] += double(a[row * p.k + k]) * b[k * p.n + n];
            for (u32 n = 0; n < p.n; ++n)
                words[n] = p.formats[0] != S32 ? ptx_narrow(totals[n], 2, 1) : u64(int64_t(p.saturates ? std::clamp(totals[n], -0x1p31, 0x1p31 - 1) : totals[n]));
        }
    }

    // In higher precision the running sum is widened, as ptxsim/precise.py does for a warp's product.
    void add_precisely(const float* a, const float* b, float* sums, float* residuals) const {
        std::vector<float> products(p.m * p.n);
        add_in_tiles(a, b, products.data());
        for (u32 i = 0; i < products.size(); ++i) {
            const double exact = double(sums[i]) + (std::abs(residuals[i]) <= 0x1p-22 * std::abs(sums[i]) ? residuals[i] : 0) + products[i];
            sums[i] = float(exact) == exact ? exact : exact + int32_t(c->rounding_bias) * 0x1p-24 * std::abs(exact);
            residuals[i] = exact - sums[i];
        }
    }

    void add(const float* a, const float* b, std::vector<u32>& words, std::vector<float>& residuals) const {
        if (p.formats[0] == S32 || p.k == 64) return add_exactly(a, b, words.data());
        std::vector<float> sums(words.size());
        for (u32 i = 0; i < sums.size(); ++i) sums[i] = kept * (p.formats[0] == F16 ? decoded(F16, words[i]) : bits_as<float>(words[i]));
        if (c->rounding_bias && p.formats[0] == F32) add_precisely(a, b, sums.data(), residuals.data());
        else add_in_tiles(a, b, sums.data());
        for (u32 i = 0; i < sums.size(); ++i) words[i] = p.formats[0] == F16 ? ptx_narrow(sums[i], 0, 0) : bits_as<u32>(sums[i]);
    }

    void operator()() const {
        const u32 part = p.n / p.blocks, folded = p.n / p.folds();
        std::vector<float> columns(p.k * p.n), a(p.m * p.k), residuals(c->rounding_bias ? p.m * p.n : 0);
        for (u32 block = 0; block < p.blocks; ++block) read(shares[block], 1, part, columns.data() + block * part, 1, p.n);
        for (const Share& share : shares) {
            std::vector<float> b = columns;
            std::vector<u32> words(p.m * p.n);
            read(share, 0, p.m, a.data(), p.k, 1);
            scale(share, 0, p.m, a.data(), p.k, 1), scale(share, 1, p.n, b.data(), 1, p.n);
            const auto each_stretch = [&](auto visit) {
                for (u32 row = 0, at = 0; row < p.m; ++row)
                    for (u32 fold = 0; fold < p.folds(); ++fold, at += folded)
                        visit(share.sums.at(p.lane(row) + 64 * fold), &words[at], residuals.empty() ? nullptr : reinterpret_cast<u8*>(&residuals[at]));
            };
            std::fill(residuals.begin(), residuals.end(), 0);
            if (accumulates) each_stretch([&](u64 address, u32* row, u8* twin) { Port{c, site + ITS_READS}.read(address, 4 * folded, row, twin); });
            const auto is_zero = [](const auto& all) { return tensor_core::are_zeros(all.data(), all.size()); };
            if (!is_zero(a) || !is_zero(b) || !is_zero(words)) add(a.data(), b.data(), words, residuals);  // a survey has only zeros
            each_stretch([&](u64 address, u32* row, u8* twin) { Port{c, site + ITS_WRITES}.write(address, 4 * folded, row, twin); });
        }
    }
};

std::vector<Chunk> chunks_in_tensor_memory(const Area& area, const Product& p) {
    if (p.k == 32 && bits_of(p.formats[1]) < 8) throw Complaint{"tcgen05.mma with FP4 or FP6 bytes in tensor memory", true};
    if (p.transposed[0]) throw Complaint{"gives tcgen05.mma an instruction descriptor that is not valid"};
    std::vector<Chunk> chunks;
    for (u32 row = 0; row < p.m; ++row)
        for (u32 part : {0, 1}) chunks.push_back({area.at(p.lane(row), 4 * part), row, part * p.k / 2});
    return chunks;
}

}  // namespace

// Gives the first column. A block is taken to have its multiprocessor's tensor memory to itself.
u32 allocate_columns(Units& units, u32 site, u32 count) {
    if (count < GRANULE || count > COLUMNS || count & (count - 1)) throw Complaint{"asks for columns of tensor memory that are not a power of two from 32 to 512"};
    Member& own = units.own();
    own.allocation_site = site;
    for (u32 first = 0; first < COLUMNS; first += count)
        if (!(own.tensor_columns & granules(first, count))) return own.tensor_columns |= granules(first, count), first;
    throw Complaint{"waits for ever for more tensor memory than its block has left"};
}

void free_columns(Units& units, u32 site, u32 address, u32 count) {
    Context* c = units.c;
    const Area area(units, c->rank, address, std::max(count, 1u));
    // Another block may write there next.
    for (u32 lane = 0; c->races && lane < LANES_OF_MEMORY; ++lane) race_access(c, area.at(lane), 4 * count, site + ITS_WRITES, nullptr, 0);
    units.own().tensor_columns &= ~granules(address & 0xFFFF, std::max(count, 1u));
}

// D, A, B, the instruction descriptor, accumulates, kind, blocks, A is in tensor memory, the old sums' shift, lanes left out,
// scales for each row, and the scales of A and of B.
void tensor_product(Units& units, u32 site, const u64* given) {
    Context* c = units.c;
    const Product p(given[5], given[3], given[6]);
    if (given[9]) throw Complaint{"tcgen05.mma that leaves lanes out", true};
    auto work = std::make_shared<Multiplication>(Multiplication{c, site, p, {}, u32(given[10]), given[4] != 0, std::ldexp(1.0f, -int(given[8]))});
    const auto in_shared = [&](u32 side, u32 rows) { return chunks_of(c->shared_layout, c->tensor_memory, given[1 + side], rows, DEPTH, p.k / 2, p.transposed[side]); };
    for (const u32 rank : ranks_of(c, p.blocks)) {
        std::vector<Area> scales;
        if (work->scales_each)  // the top bits of these addresses may repeat the descriptor's choice of byte
            scales = {Area(units, rank, given[11] & 0x3FFFFFFF, p.m / 32), Area(units, rank, given[12] & 0x3FFFFFFF, (p.n + 31) / 32)};
        auto left = given[7] ? chunks_in_tensor_memory(Area(units, rank, given[1], DEPTH / 4), p) : in_shared(0, p.m);
        work->shares.push_back({rank, Area(units, rank, given[0], p.n / p.folds()), std::move(left), in_shared(1, p.n / p.blocks), scales});
    }
    const u64 multiply_adds = p.blocks * p.m * p.n * p.k;
    units.cost = multiply_adds / 2;
    units.tensor_cycles = multiply_adds / (16.0 * p.k);  // at the rates of ptxsim/matrices.py
    c->used_tf32 |= p.formats[1] == TF32;
    enqueue(units, [work] { (*work)(); });
}

// Target, descriptor, rows, bytes in a row, blocks, and for each quarter of the lanes the first of its rows.
void copy_to_tensor_memory(Units& units, u32 site, const u64* given) {
    Context* c = units.c;
    const auto chunks = chunks_of(c->shared_layout, c->tensor_memory, given[1], given[2], given[3], 4, false);
    const std::vector<u64> first_rows(given + 5, given + 9);
    std::vector<std::pair<u32, Area>> targets;
    for (const u32 rank : ranks_of(c, given[4])) targets.emplace_back(rank, Area(units, rank, given[0], given[3] / 4));
    units.cost = LANES_OF_MEMORY * given[3];
    enqueue(units, [=] {
        for (const auto& [rank, area] : targets)
            for (const Chunk& chunk : chunks) {
                u8 data[16], residuals[16] = {};
                Port{c, site + ITS_READS}.read(in_block(c, chunk.address, rank), 16, data, residuals);
                for (u32 quarter = 0; quarter < 4; ++quarter)
                    if (const u64 lane = chunk.row - first_rows[quarter]; lane < 32)
                        Port{c, site + ITS_WRITES}.write(area.at(32 * quarter + lane, chunk.k), 16, data, residuals);
            }
    });
}

// Arrives at the barrier, in each of `blocks` if any are named, once all the work so far is done.
void commit_tensor_work(Units& units, u32 site, u64 barrier, u32 blocks) {
    Context* c = units.c;
    if (blocks >> c->cluster_size) throw Complaint{"multicasts to a block that its cluster does not have"};
    Member* own = &units.own();
    const Work finish = [own, issued = own->tensor_work_done + own->tensor_work.size()] {
        for (; own->tensor_work_done < issued; ++own->tensor_work_done) own->tensor_work.front()(), own->tensor_work.pop_front();
    };
    if (c->races) race_issue(c, TENSOR_CORE, 0);
    each_lane(blocks ? blocks : 1u << rank_of(c, barrier), [&](u32 rank) { units.signal(site, {in_block(c, barrier, rank), 0, 1, int(c->rank), finish}); });
}

// These two are for a symbolic run. They return -1 for what is refused, and else 0 or the number of chunks.
extern "C" int ptx_describe_product(u32 kind, u32 descriptor, u32 blocks, Product* out) {
    try {
        return *out = Product(kind, descriptor, blocks), 0;
    } catch (const Complaint&) {
        return -1;
    }
}

extern "C" int ptx_operand_chunks(const Region* arrays, u32 tensor_memory, u64 descriptor, u32 rows, u32 each, u32 transposed, Chunk* out) {
    try {
        const auto chunks = chunks_of(arrays, tensor_memory, descriptor, rows, DEPTH, each, transposed);
        return std::copy(chunks.begin(), chunks.end(), out) - out;
    } catch (const Complaint&) {
        return -1;
    }
}
