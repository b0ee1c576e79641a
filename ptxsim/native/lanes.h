// Tries neighbouring threads as the lanes of a vector. An attempt that gives up is undone, and they run one by one.
#pragma once
#include <cstring>
#include <memory>
#include <utility>
#include <vector>

#include "abi.h"

class Lanes {
  public:
    explicit Lanes(Context* context) : c(context), credit(c->pauses + 1, FIRST_CREDIT) {}

    // As `Context::step`.
    Thread* step(Thread* list) {
        int64_t& account = credit[list->resume];
        const int64_t fuel = c->fuel;
        if (account < 0 || !neighbours(list)) {
            Thread* rest = c->step(c, list);
            account += (fuel - c->fuel) / WASTE_ALLOWED;
            return rest;
        }
        if (!undo) undo.reset(new u8[UNDO_BYTES]);
        Thread* last = list + LANES - 1;
        u8* logged = c->step_lanes(c, list, undo.get());
        const int64_t spent = fuel - c->fuel;
        if (!logged) {
            account += spent;
            c->in_lanes += spent;
            return (c->current = last)->next;
        }
        account -= (spent + ATTEMPT_COST) / SPEEDUP;
        roll_back(logged);
        c->fuel = fuel;
        Thread* after = std::exchange(last->next, nullptr);
        Thread* rest = c->step(c, list);
        last->next = after;
        return rest ? rest : after;
    }

  private:
    // In scalar instructions. Attempts from one pause go on while they save more than the failed ones cost,
    // and may waste one part in WASTE_ALLOWED besides.
    static constexpr int64_t FIRST_CREDIT = 10000, ATTEMPT_COST = 400, SPEEDUP = 3, WASTE_ALLOWED = 32;

    struct Footer {  // of an entry in the undo log; the old bytes and their old shadow come before it
        u8 *host, *shadow;
        u64 length;
    };

    Context* const c;
    std::vector<int64_t> credit;  // by pause
    std::unique_ptr<u8[]> undo;

    static bool neighbours(const Thread* t) {
#pragma GCC unroll LANES
        for (u32 lane = 1; lane < LANES; ++lane)
            if (t[lane - 1].next != t + lane || t[lane].resume != t->resume) return false;
        return true;
    }

    void roll_back(const u8* end) const {
        while (end != undo.get()) {
            Footer entry;
            std::memcpy(&entry, end -= sizeof entry, sizeof entry);
            std::memcpy(entry.shadow, end -= entry.length, entry.length);
            std::memcpy(entry.host, end -= entry.length, entry.length);
        }
    }
};
