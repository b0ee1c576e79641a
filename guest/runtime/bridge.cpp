// Defines kv/bridge.h on CPython's stable ABI, declared here so that no Python headers are needed.
#include <kv/bridge.h>

#include <mutex>
#include <set>
#include <unordered_set>

extern "C" {
using Py = void*;
extern char _Py_NoneStruct;
int PyGILState_Ensure();
void PyGILState_Release(int), Py_IncRef(Py), Py_DecRef(Py), PyErr_Fetch(Py*, Py*, Py*), PyErr_NormalizeException(Py*, Py*, Py*);
Py PyLong_FromLongLong(long long), PyFloat_FromDouble(double), PyBool_FromLong(long), PyList_New(long), PyErr_Occurred();
Py PyUnicode_DecodeUTF8(const char*, long, const char*), PyObject_Str(Py), PyObject_GetAttrString(Py, const char*);
Py PyList_AsTuple(Py), PyObject_CallObject(Py, Py), PySequence_GetItem(Py, long);
int PyList_Append(Py, Py);
long PyObject_Size(Py);
long long PyLong_AsLongLong(Py);
double PyFloat_AsDouble(Py);
const char* PyUnicode_AsUTF8(Py);
}

c10::Error::Error(std::string text) : message(std::move(text)) {}
const char* c10::Error::what() const noexcept { return message.c_str(); }

namespace kv {
namespace {

Py helpers;

// Bound functions run without the interpreter lock, so that their own threads can take it.
struct Lock {
    int state = PyGILState_Ensure();
    ~Lock() { PyGILState_Release(state); }
};

Py borrow(const Ref& value) { return value.object ? value.object : &_Py_NoneStruct; }

void throw_if_raised() {
    if (!PyErr_Occurred()) return;
    Py type, value, traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    Py shown = PyObject_Str(value);
    const char* utf8 = shown ? PyUnicode_AsUTF8(shown) : nullptr;
    const std::string message = utf8 ? utf8 : "Python error";
    for (Py object : {type, value, traceback, shown}) Py_DecRef(object);
    fail(message);
}

Ref own(Py object) {
    if (!object) throw_if_raised();
    Ref result;
    if (object == &_Py_NoneStruct) Py_DecRef(object);
    else result.object = object;
    return result;
}

}  // namespace

Ref share(Py object) {
    Lock lock;
    Py_IncRef(object);
    return own(object);
}

Ref::Ref(const Ref& other) : object(other.object) {
    if (object) Lock(), Py_IncRef(object);
}
Ref::~Ref() {
    if (object) Lock(), Py_DecRef(object);
}
Ref& Ref::operator=(const Ref& other) {
    Ref copy(other);
    std::swap(object, copy.object);
    return *this;
}

void fail(const std::string& message) { throw c10::Error(message); }
Ref integer(int64_t value) { return Lock(), own(PyLong_FromLongLong(value)); }
Ref real(double value) { return Lock(), own(PyFloat_FromDouble(value)); }
Ref boolean(bool value) { return Lock(), own(PyBool_FromLong(value)); }
Ref text(const char* data, size_t size) { return Lock(), own(PyUnicode_DecodeUTF8(data, size, "replace")); }
Ref item(const Ref& items, int64_t index) { return Lock(), own(PySequence_GetItem(borrow(items), index)); }

void append(const Ref& items, const Ref& one) {
    Lock lock;
    PyList_Append(borrow(items), borrow(one));
    throw_if_raised();
}

Ref list(std::initializer_list<Ref> items) {
    Lock lock;
    Ref result = own(PyList_New(0));
    for (const Ref& one : items) append(result, one);
    return result;
}

int64_t length(const Ref& items) {
    Lock lock;
    const int64_t size = PyObject_Size(borrow(items));
    throw_if_raised();
    return size;
}

Ref invoke(const char* helper, std::initializer_list<Ref> arguments) {
    Lock lock;
    const Ref function = own(PyObject_GetAttrString(helpers, helper)), packed = own(PyList_AsTuple(list(arguments).object));
    return own(PyObject_CallObject(function.object, packed.object));
}

Ref coerce(const char* kind, const Ref& value) {
    try {
        return call("coerce", kind, value);
    } catch (const c10::Error& error) {
        throw CastError(error.message);
    }
}

int64_t as_integer(const Ref& value, int64_t lowest, int64_t highest) {
    Lock lock;
    const int64_t number = PyLong_AsLongLong(coerce("int", value).object);
    throw_if_raised();
    if (number < lowest || number > highest) throw CastError(std::to_string(number) + " does not fit the C++ parameter");
    return number;
}

double as_real(const Ref& value) { return Lock(), PyFloat_AsDouble(coerce("float", value).object); }
bool as_boolean(const Ref& value) { return Lock(), PyLong_AsLongLong(coerce("bool", value).object); }

std::string as_text(const Ref& value) {
    Lock lock;
    const Ref held = coerce("str", value);
    const char* utf8 = PyUnicode_AsUTF8(held.object);
    throw_if_raised();
    return utf8;
}

const int64_t* interned(const Ref& integers) {
    static std::set<std::vector<int64_t>> known;
    std::vector<int64_t> values = from_python<std::vector<int64_t>>(integers);
    values.push_back(0);  // an index one past the end, which torch does not check, reads this
    Lock lock;
    return known.insert(values).first->data();
}

namespace {

enum Status { RETURNED, MISMATCHED, THREW };

// Appends the result, or the exception's message, to `out`.
template <class Body>
int guarded(Py out, const bool& converted, Body body) {
    std::string message = "an unknown C++ exception";
    try {
        append(share(out), body());
        return RETURNED;
    } catch (const std::exception& error) {
        message = error.what();
    } catch (...) {
    }
    append(share(out), to_python(message));
    return converted ? THREW : MISMATCHED;
}

std::vector<void (*)()> registrations;
std::mutex reached_lock;
std::unordered_set<uintptr_t> reached;

}  // namespace

bool after_loading(void (*registration)()) { return registrations.push_back(registration), true; }

extern "C" int kv_register(Py out) {
    return guarded(out, true, [] {
        for (const auto registration : std::exchange(registrations, {})) registration();
        return Ref();
    });
}

extern "C" void kv_connect(Py given) { helpers = given; }

extern "C" int kv_initialise(void (*init)(const Ref&), Py module, Py out) {
    Lock lock;
    return guarded(out, true, [&] { return init(share(module)), Ref(); });
}

extern "C" int kv_apply(Binding* binding, Py arguments, Py out) {
    bool converted = false;
    std::optional<Lock> lock;
    if (binding->calls_python) lock.emplace();
    return guarded(out, converted, [&] { return binding->apply(share(arguments), converted); });
}

// g++ calls this from every basic block of a candidate's host code.
extern "C" void __sanitizer_cov_trace_pc() {
    static uintptr_t recent[4096];
    const uintptr_t address = uintptr_t(__builtin_return_address(0));
    if (recent[address % 4096] == address) return;
    recent[address % 4096] = address;
    std::lock_guard<std::mutex> hold(reached_lock);
    reached.insert(address);
}

extern "C" void kv_reached(Py out) {
    std::vector<uintptr_t> addresses;
    {
        std::lock_guard<std::mutex> hold(reached_lock);
        addresses.assign(reached.begin(), reached.end());
    }
    for (uintptr_t address : addresses) append(share(out), integer(address));
}

}  // namespace kv
