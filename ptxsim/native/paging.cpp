// Memory whose rows repeat a few distinct ones. A page is filled when it is touched, by a kernel or by anyone else, and
// dropped again when too many are held. paging.py says how it is used.
#include <signal.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "abi.h"

namespace {

constexpr u64 PAGE = 1 << 16;
constexpr u64 MOST_CLEAN = 8192, MOST_DIRTY = 6144;  // pages
constexpr int POPULATE = 23;                         // MADV_POPULATE_WRITE, which older headers lack
constexpr int UNRESERVED = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

enum State : u8 { HELD = 1, DIRTY = 2, TOUCHED = 4, WRITTEN = 8 };

struct Paged {
    u8 *data, *shadow, *distinct, *states;
    const u8* order;
    u8 *highest, *lowest;  // for each distinct element, keys of what twins have stored there; `lowest` is inverted
    u64 size, row_bytes, width;
    u64 stored;  // elements that have been merged
};

struct Pager {
    u64 dirty, faults_left, has_lost_pages;
};

struct Page {
    Paged* owner;
    u64 number;
};

Pager pager{0, ~u64(0), 0};
std::vector<Paged*> regions;
Page clean[MOST_CLEAN];  // a ring, since a signal handler may not allocate
u64 next_clean;
struct sigaction earlier;

u64 length_of(const Paged& p, u64 page) { return std::min(PAGE, p.size - page * PAGE); }

// Calls `visit(offset, offset among the distinct rows, bytes)` for each part of a page that lies in one row.
template <class Visit>
void each_part(const Paged& p, u64 page, Visit visit) {
    for (u64 at = page * PAGE, end = at + length_of(p, page); at < end;) {
        const u64 row = at / p.row_bytes, inside = at % p.row_bytes, bytes = std::min(end - at, p.row_bytes - inside);
        visit(at, p.order[row] * p.row_bytes + inside, bytes);
        at += bytes;
    }
}

// A new mapping merges with its neighbours. One that was only emptied may not, and a process may have 65,530 of them.
void renew(u8* start, u64 bytes, int rights) { mmap(start, bytes, rights, UNRESERVED | MAP_FIXED, -1, 0); }

void drop(Paged& p, u64 page) {
    if (p.states[page] & DIRTY) {
        --pager.dirty;
        madvise(p.shadow + page * PAGE, PAGE, MADV_DONTNEED);
    }
    renew(p.data + page * PAGE, PAGE, PROT_NONE);
    p.states[page] &= ~(HELD | DIRTY);
}

void hold(Paged& p, u64 page) {
    Page& oldest = clean[next_clean++ % MOST_CLEAN];
    if (oldest.owner && (oldest.owner->states[oldest.number] & (HELD | DIRTY)) == HELD) drop(*oldest.owner, oldest.number);
    oldest = {&p, page};
}

bool is_a_write(void* context) {
#if defined(__x86_64__)
    return static_cast<ucontext_t*>(context)->uc_mcontext.gregs[REG_ERR] & 2;
#else
    return false;  // then a write faults a second time
#endif
}

void touch(Paged& p, u64 page, bool writes) {
    u8 *start = p.data + page * PAGE, &state = p.states[page];
    if (!pager.faults_left || mprotect(start, PAGE, PROT_READ | PROT_WRITE)) {
        pager.has_lost_pages = 1;  // it goes round more pages than can be held, so let it end quickly on zeros
        return renew(p.data, p.size, PROT_READ | PROT_WRITE);
    }
    --pager.faults_left;
    writes |= state & HELD;
    if (!(state & HELD)) {
        madvise(start, PAGE, POPULATE);
        each_part(p, page, [&](u64 at, u64 from, u64 bytes) { std::memcpy(p.data + at, p.distinct + from, bytes); });
    }
    state |= HELD | TOUCHED;
    if (!writes) {
        mprotect(start, PAGE, PROT_READ);
        return hold(p, page);
    }
    if (pager.dirty >= MOST_DIRTY) {
        pager.has_lost_pages = 1;
        return hold(p, page);
    }
    ++pager.dirty;
    state |= DIRTY | WRITTEN;
    madvise(p.shadow + page * PAGE, PAGE, POPULATE);
}

void on_fault(int, siginfo_t* info, void* context) {
    const u8* address = static_cast<u8*>(info->si_addr);
    for (Paged* p : regions)
        if (address >= p->data && address < p->data + p->size) return touch(*p, (address - p->data) / PAGE, is_a_write(context));
    sigaction(SIGSEGV, &earlier, nullptr);  // a true crash, which comes again
}

// Keys are in the order of floats, with each sign's NaNs outermost. For integers, any order will do.
template <class Key>
constexpr Key SIGN = Key(1) << (8 * sizeof(Key) - 1);
template <class Key>
Key key_of(Key bits) { return bits & SIGN<Key> ? Key(~bits) : Key(bits | SIGN<Key>); }
template <class Key>
Key bits_of(Key key) { return key & SIGN<Key> ? Key(key ^ SIGN<Key>) : Key(~key); }

// Without `flags`, every value counts.
template <class Key>
__attribute__((optimize("O3"))) u64 merge(const Key* __restrict values, const Key* __restrict flags, Key* __restrict highest,
                                         Key* __restrict lowest, u64 count) {
    u64 merged = 0;
    for (u64 i = 0; i < count; ++i) {
        const Key counts = !flags || flags[i] ? Key(~Key(0)) : Key(0), key = key_of(values[i]);
        highest[i] = std::max<Key>(highest[i], key & counts);
        lowest[i] = std::max<Key>(lowest[i], ~key & counts);
        merged += counts & 1;
    }
    return merged;
}

template <class Visit>
void with_key_type(u64 width, Visit visit) {
    width == 1 ? visit(u8()) : width == 2 ? visit(uint16_t()) : width == 4 ? visit(u32()) : visit(u64());
}

void merge_page(Paged& p, u64 page, bool only_stored) {
    const bool is_dirty = p.states[page] & DIRTY;
    with_key_type(p.width, [&](auto type) {
        using Key = decltype(type);
        const auto keys = [](u8* bytes) { return reinterpret_cast<Key*>(bytes); };
        each_part(p, page, [&](u64 at, u64 to, u64 bytes) {
            const Key* values = keys(is_dirty ? p.data + at : p.distinct + to);
            p.stored += merge(values, only_stored ? keys(p.shadow + at) : nullptr, keys(p.highest + to), keys(p.lowest + to), bytes / p.width);
        });
    });
    if (is_dirty) drop(p, page);
}

}  // namespace

extern "C" Pager* ptx_pager() { return &pager; }

extern "C" u32 ptx_paged_open(Paged* p) {
    void* data = mmap(nullptr, (p->size + PAGE - 1) / PAGE * PAGE, PROT_NONE, UNRESERVED, -1, 0);
    if (data == MAP_FAILED) return 0;
    p->data = static_cast<u8*>(data);
    struct sigaction ours = {}, before;
    ours.sa_sigaction = on_fault;
    ours.sa_flags = SA_SIGINFO | SA_ONSTACK;
    sigaction(SIGSEGV, &ours, &before);
    if (before.sa_sigaction != on_fault) earlier = before;
    regions.push_back(p);
    return 1;
}

// Drops every page, with whatever was written to it.
extern "C" void ptx_paged_forget(Paged* p) {
    const u64 pages = (p->size + PAGE - 1) / PAGE;
    for (u64 page = 0; page < pages; ++page) {
        pager.dirty -= (p->states[page] & DIRTY) != 0;
        p->states[page] &= TOUCHED;
    }
    for (Page& page : clean)
        if (page.owner == p) page.owner = nullptr;
    renew(p->data, pages * PAGE, PROT_NONE);
    madvise(p->shadow, pages * PAGE, MADV_DONTNEED);
}

extern "C" void ptx_paged_close(Paged* p) {
    ptx_paged_forget(p);
    munmap(p->data, (p->size + PAGE - 1) / PAGE * PAGE);
    regions.erase(std::find(regions.begin(), regions.end(), p));
}

// `which` is one of paging.py's `Pages`.
extern "C" void ptx_paged_merge(Paged* p, u32 which) {
    enum { FULL, STORED, ALL };
    for (u64 page = 0; page * PAGE < p->size; ++page) {
        const u8 state = p->states[page];
        if (state & DIRTY) {
            const bool is_full = which == FULL && !std::memchr(p->shadow + page * PAGE, 0, length_of(*p, page));
            if (which != FULL || is_full) merge_page(*p, page, which == STORED);
        } else if (which == ALL && !(state & WRITTEN)) {
            merge_page(*p, page, false);
        }
    }
}

// Puts the lowest of what twins have stored into the distinct rows, and the highest into `highest`, as values.
// Flags each element that was stored, and returns whether any twins differ.
extern "C" u32 ptx_paged_resolve(Paged* p, u8* stored, u64 count) {
    bool differ = false;
    with_key_type(p->width, [&](auto type) {
        using Key = decltype(type);
        Key *low = reinterpret_cast<Key*>(p->distinct), *high = reinterpret_cast<Key*>(p->highest);
        const Key* lowest = reinterpret_cast<Key*>(p->lowest);
        for (u64 i = 0; i < count; ++i) {
            if (!(stored[i] = high[i] || lowest[i])) continue;
            low[i] = bits_of<Key>(~lowest[i]);
            high[i] = bits_of(high[i]);
            differ |= low[i] != high[i];
        }
    });
    return differ;
}
