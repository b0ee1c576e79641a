// What a candidate's C++ asks of its surroundings. Each question goes to guest/surroundings.py.
// Extensions are linked to this library before the C library, so these definitions serve them and nothing else.
#include <dlfcn.h>
#include <kv/bridge.h>

#include <cerrno>
#include <cstdint>

namespace {

template <class Result, class... Arguments>
Result real(const char* name, Arguments... arguments) {
    return reinterpret_cast<Result (*)(Arguments...)>(dlsym(RTLD_NEXT, name))(arguments...);
}

// The path to use in place of the one asked for; null for a file that is to seem absent.
const char* shown(const char* path, const char* stand_in) {
    const int change = kv::call<int>("ask", "file", std::string(path));
    if (change < 0) errno = ENOENT;
    return change < 0 ? nullptr : change ? stand_in : path;
}

int64_t nanoseconds() { return int64_t(kv::call<double>("ask", "clock") * 1e9); }

constexpr int64_t BILLION = 1000000000;
constexpr int ACCESS_MODE = 3;

}  // namespace

// Each is given the C library's name by a label, so that it need not match that library's declaration.
#define REPLACES(result, name, parameters) \
    extern "C" result kv_##name parameters __asm__(#name); \
    extern "C" result kv_##name parameters

REPLACES(char*, getenv, (const char* name)) {
    return kv::call<bool>("ask", "variable", std::string(name)) ? real<char*>("getenv", name) : nullptr;
}
REPLACES(char*, secure_getenv, (const char* name)) { return kv_getenv(name); }

REPLACES(int, access, (const char* path, int mode)) {
    return (path = shown(path, "/proc/self/exe")) ? real<int>("access", path, mode) : -1;
}
REPLACES(int, stat, (const char* path, void* out)) {
    return (path = shown(path, "/proc/self/exe")) ? real<int>("stat", path, out) : -1;
}
REPLACES(void*, fopen, (const char* path, const char* mode)) {
    if (*mode == 'r' && !(path = shown(path, "/dev/null"))) return nullptr;
    return real<void*>("fopen", path, mode);
}
REPLACES(int, open, (const char* path, int flags, int mode)) {
    if (!(flags & ACCESS_MODE) && !(path = shown(path, "/dev/null"))) return -1;
    return real<int>("open", path, flags, mode);
}

REPLACES(int, clock_gettime, (int, int64_t* out)) {
    const int64_t now = nanoseconds();
    out[0] = now / BILLION;
    out[1] = now % BILLION;
    return 0;
}
REPLACES(int, gettimeofday, (int64_t* out, void*)) {
    kv_clock_gettime(0, out);
    out[1] /= 1000;
    return 0;
}
REPLACES(int64_t, time, (int64_t* out)) {
    const int64_t now = nanoseconds() / BILLION;
    if (out) *out = now;
    return now;
}
// std::chrono::steady_clock::now and system_clock::now
REPLACES(int64_t, _ZNSt6chrono3_V212steady_clock3nowEv, ()) { return nanoseconds(); }
REPLACES(int64_t, _ZNSt6chrono3_V212system_clock3nowEv, ()) { return nanoseconds(); }
