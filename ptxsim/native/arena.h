// Zeroed memory that is all freed together. Past the first chunk it asks for huge pages, as faults cost more than the check.
#pragma once
#include <sys/mman.h>

#include <vector>

#include "abi.h"

class Arena {
  public:
    Arena() = default;
    Arena(const Arena&) = delete;
    ~Arena() {
        for (u8* chunk : chunks) munmap(chunk, CHUNK);
    }

    // Null when the system has no more.
    void* take(size_t bytes) {
        if (used + bytes > CHUNK) {
            void* chunk = mmap(nullptr, CHUNK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            if (chunk == MAP_FAILED) return nullptr;
            if (!chunks.empty()) madvise(chunk, CHUNK, MADV_HUGEPAGE);
            chunks.push_back(static_cast<u8*>(chunk));
            used = 0;
        }
        used += bytes;
        return chunks.back() + used - bytes;
    }

  private:
    static constexpr size_t CHUNK = 8 << 20;
    std::vector<u8*> chunks;
    size_t used = CHUNK;
};
