// The driver of a GPU with three multiprocessors. Its memory cannot be reached from outside these functions, and each
// of them does its work at once.
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "runtime/cuda/api.h"
#include "threads.h"

using kw::cuda::Handle;

namespace {

using namespace kw::cuda;

constexpr int kBlocks = 3;
constexpr int kSharedBytes = 227 << 10, kUsualSharedBytes = 48 << 10;
constexpr size_t kMemoryBytes = size_t{4} << 30, kGuardBytes = 1 << 16, kMostLogBytes = 1 << 20;
constexpr int kInvalid = 1, kNoContext = 201, kLaunchFailed = 719;

struct Allocation {
  char* mapping;
  size_t room;  ///< Between its two guards.
};

struct Function {
  void (*enter)(void**);
  void* library;
  int file;
  int shared_bytes = kUsualSharedBytes;
};

std::mutex mutex;
std::map<void*, Allocation>& allocations() {
  static auto* all = new std::map<void*, Allocation>;  // threads free their memory after statics are gone
  return *all;
}
thread_local int contexts = 0;
const char* problem = "";
std::string& stream_log() {
  static auto* text = new std::string;  // never destroyed, like the allocations
  return *text;
}
std::atomic<int> loaded_modules = 0;
size_t copied_bytes = 0;

/// Adds a line such as "launch 7" to the log.
void note(const char* call, Handle stream) {
  const std::lock_guard lock(mutex);
  if (stream_log().size() < kMostLogBytes)
    stream_log() += std::string(call) + " " + std::to_string(reinterpret_cast<uintptr_t>(stream)) + "\n";
}

template <typename Action>
int with_memory(const Action& action) {
  if (contexts == 0) return kNoContext;
  const std::lock_guard lock(mutex);
  const auto protect = [](int rights) {
    for (const auto& [data, each] : allocations()) mprotect(each.mapping + kGuardBytes, each.room, rights);
  };
  protect(PROT_READ | PROT_WRITE);
  const int status = action();
  protect(PROT_NONE);
  return status;
}

int launch(Handle handle, unsigned blocks, unsigned threads, unsigned shared, Handle stream, void** parameters,
           bool together) {
  const Function& function = *static_cast<Function*>(handle);
  if (blocks == 0 || std::cmp_greater(shared, function.shared_bytes) || (together && blocks > kBlocks)) return kInvalid;
  note("launch", stream);
  return with_memory([&] {
    problem = stand_in::run_grid([&] { function.enter(parameters); }, blocks, threads, shared, together);
    return problem == nullptr ? 0 : kLaunchFailed;
  });
}

template <typename T>
int give(T* place, std::type_identity_t<T> value) {
  *place = value;
  return 0;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): NVIDIA's names
extern "C" {

#define KW_DECLARE(name, ...) int name(__VA_ARGS__);
KW_CUDA_DRIVER(KW_DECLARE)

// For tests.
/// Which stream each call was given, since this was last called.
const char* stand_in_take_stream_log() {
  static std::string taken;
  const std::lock_guard lock(mutex);
  taken = std::exchange(stream_log(), {});
  return taken.c_str();
}
int stand_in_loaded_modules() { return loaded_modules; }
size_t stand_in_copied_bytes() { return copied_bytes; }
size_t stand_in_allocated_bytes() {
  const std::lock_guard lock(mutex);
  size_t bytes = 0;
  for (const auto& [data, allocation] : allocations()) bytes += allocation.room;
  return bytes;
}

int cuInit(unsigned) { return 0; }
int cuGetErrorString(int status, const char** text) {
  return give(text, status == kLaunchFailed ? problem
                    : status == kNoContext  ? "no context is current"
                                            : "invalid value");
}
int cuDeviceGetCount(int* count) { return give(count, 1); }
int cuDeviceGet(int* device, int number) { return give(device, number); }
int cuDeviceGetName(char* name, int room, int) { return std::snprintf(name, room, "Stand-in GPU") > 0 ? 0 : kInvalid; }
int cuDeviceTotalMem_v2(size_t* bytes, int) { return give(bytes, kMemoryBytes); }
int cuDeviceGetAttribute(int* value, int which, int) {
  static const std::map<int, int> values{{kMultiprocessorCount, kBlocks},
                                         {kL2Bytes, 128 << 10},
                                         {kCapabilityMajor, 9},
                                         {kCapabilityMinor, 0},
                                         {kMostSharedBytesOfBlock, kSharedBytes}};
  return values.contains(which) ? give(value, values.at(which)) : kInvalid;
}
int cuDeviceGetDefaultMemPool(Handle* pool, int) { return give(pool, &mutex); }
int cuMemPoolSetAttribute(Handle, int, void*) { return 0; }
int cuDevicePrimaryCtxRetain(Handle* context, int) { return give(context, &mutex); }
int cuCtxPushCurrent_v2(Handle context) { return context == &mutex ? give(&contexts, contexts + 1) : kInvalid; }
int cuCtxPopCurrent_v2(Handle*) { return contexts > 0 ? give(&contexts, contexts - 1) : kNoContext; }

/// It ends as near to a guard as alignment allows, and starts as NaNs unless it is large.
int cuMemAllocAsync(void** data, size_t bytes, Handle stream) {
  note("allocate", stream);
  if (bytes > kMemoryBytes) return kOutOfMemory;
  return with_memory([&] {
    const size_t aligned = (bytes + 15) / 16 * 16, room = (aligned / kGuardBytes + 1) * kGuardBytes;
    auto* mapping = static_cast<char*>(
        mmap(nullptr, room + 2 * kGuardBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    if (mapping == MAP_FAILED || mprotect(mapping + kGuardBytes, room, PROT_READ | PROT_WRITE) != 0)
      return kOutOfMemory;
    *data = mapping + kGuardBytes + room - aligned;
    std::memset(*data, 0xFF, std::min<size_t>(aligned, 1 << 20));
    allocations()[*data] = {mapping, room};
    return 0;
  });
}
int cuMemFreeAsync(void* data, Handle stream) {
  note("free", stream);
  const std::lock_guard lock(mutex);
  const auto freed = allocations().extract(data);
  return freed ? munmap(freed.mapped().mapping, freed.mapped().room + 2 * kGuardBytes) : kInvalid;
}
int cuMemcpyAsync(void* to, const void* from, size_t bytes, Handle stream) {
  note("copy", stream);
  return with_memory([&] {
    std::memmove(to, from, bytes);
    return give(&copied_bytes, copied_bytes + bytes);
  });
}
int cuMemsetD8Async(void* data, unsigned char byte, size_t bytes, Handle stream) {
  note("clear", stream);
  return with_memory([&] {
    std::memset(data, byte, bytes);
    return 0;
  });
}

/// An image is its length, and then a shared library.
int cuModuleLoadData(Handle* module, const void* image) {
  if (contexts == 0) return kNoContext;
  ssize_t bytes = 0;
  std::memcpy(&bytes, image, sizeof bytes);
  // The file stays open, since the loader tells libraries apart by name.
  const int file = memfd_create("kernel", MFD_CLOEXEC);
  if (write(file, static_cast<const char*>(image) + sizeof bytes, bytes) != bytes) return kInvalid;
  void* library = dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW);
  if (library == nullptr) return kInvalid;
  ++loaded_modules;
  return give(module, new Function{reinterpret_cast<void (*)(void**)>(dlsym(library, "kw_enter")), library, file});
}
int cuModuleUnload(Handle module) {
  const std::unique_ptr<Function> function(static_cast<Function*>(module));
  --loaded_modules;
  return dlclose(function->library) == 0 ? close(function->file) : kInvalid;
}
int cuModuleGetFunction(Handle* function, Handle module, const char* name) {
  return dlsym(static_cast<Function*>(module)->library, name) != nullptr ? give(function, module) : kInvalid;
}
int cuFuncSetAttribute(Handle function, int which, int value) {
  return which == kFunctionSharedBytes && value <= kSharedBytes
             ? give(&static_cast<Function*>(function)->shared_bytes, value)
             : kInvalid;
}
int cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Handle, int, size_t) { return give(blocks, 1); }
int cuLaunchKernel(Handle function, unsigned blocks, unsigned, unsigned, unsigned threads, unsigned, unsigned,
                   unsigned shared, Handle stream, void** parameters, void**) {
  return launch(function, blocks, threads, shared, stream, parameters, false);
}
int cuLaunchCooperativeKernel(Handle function, unsigned blocks, unsigned, unsigned, unsigned threads, unsigned,
                              unsigned, unsigned shared, Handle stream, void** parameters) {
  return launch(function, blocks, threads, shared, stream, parameters, true);
}
int cuCtxSynchronize() { return contexts > 0 ? 0 : kNoContext; }
int cuStreamSynchronize(Handle stream) {
  note("wait", stream);
  return cuCtxSynchronize();
}

using Event = std::chrono::steady_clock::time_point;
int cuEventCreate(Handle* event, unsigned) { return contexts > 0 ? give(event, new Event) : kNoContext; }
int cuEventDestroy_v2(Handle event) {
  delete static_cast<Event*>(event);
  return 0;
}
int cuEventRecord(Handle event, Handle) { return give(static_cast<Event*>(event), Event::clock::now()); }
int cuEventElapsedTime(float* milliseconds, Handle start, Handle end) {
  return give(
      milliseconds,
      std::chrono::duration<float, std::milli>(*static_cast<Event*>(end) - *static_cast<Event*>(start)).count());
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
