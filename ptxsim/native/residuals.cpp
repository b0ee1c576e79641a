// A twin of all memory, for a run in higher precision. Each value's residual lies in the twin of its place.
#include <algorithm>
#include <cstring>
#include <memory>
#include <unordered_map>

#include "abi.h"

namespace {

constexpr u64 PAGE = 4096, WIDEST_ACCESS = 32;
std::unordered_map<u64, std::unique_ptr<u8[]>> pages;  // by the number of the host's page

}  // namespace

extern "C" u8* ptx_residual(const u8* host) {
    auto& page = pages[u64(host) / PAGE];
    if (!page) page = std::make_unique<u8[]>(PAGE + WIDEST_ACCESS);
    return page.get() + u64(host) % PAGE;
}

extern "C" void ptx_residual_copy(const u8* host, u64 size, u8* buffer, u32 store) {
    for (u64 done = 0; done < size;) {
        const u64 part = std::min(size - done, PAGE - u64(host + done) % PAGE);
        u8* twin = ptx_residual(host + done);
        std::memcpy(store ? twin : buffer + done, store ? buffer + done : twin, part);
        done += part;
    }
}

extern "C" void ptx_residual_clear() { pages.clear(); }
