// The driver of two GPUs with three multiprocessors each. Their memory cannot be reached from outside these functions.
// It has no default pool, since that is not ours to use or change.
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <cstring>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "runtime/cuda/frame.h"
#include "streams.h"
#include "threads.h"

namespace kw::cuda {
namespace {

using namespace stand_in;

constexpr int kBlocks = 3;
constexpr int kSharedBytes = 227 << 10, kUsualSharedBytes = 48 << 10;
constexpr size_t kMemoryBytes = size_t{4} << 30, kGuardBytes = 1 << 16;

struct Allocation {
  char* mapping;
  size_t room;  ///< Between its two guards.
  bool is_pinned;
  const char* end;  ///< Of the bytes that were asked for.
};

struct Function {
  void (*enter)(void**);
  size_t argument_bytes;
  void* library;
  int file;
  int device;
  int shared_bytes = kUsualSharedBytes;
  std::shared_ptr<int> users = std::make_shared<int>();  ///< Each launch that is still to run has a copy.
};

/// By the start of their mappings.
std::map<const void*, Allocation>& allocations() {
  static auto* all = new std::map<const void*, Allocation>;  // threads free their memory after statics are gone
  return *all;
}
const Allocation* allocation_at(const void* data) {
  const auto after = allocations().upper_bound(data);
  if (after == allocations().begin()) return nullptr;
  const Allocation& found = std::prev(after)->second;
  return data < found.mapping + found.room + 2 * kGuardBytes ? &found : nullptr;
}

std::array<bool, 2> is_open{};  // a context's handle is the address of its entry
thread_local std::array<int, 64> contexts{};
thread_local int depth = 0;
const char* problem = "";
std::atomic<int> loaded_modules = 0;
size_t copied_bytes = 0;
int driver_version = 13000;

Work with_memory(Work action) {
  return [action = std::move(action)] {
    const auto protect = [](int rights) {
      for (const auto& [start, each] : allocations())
        if (!each.is_pinned) mprotect(each.mapping + kGuardBytes, each.room, rights);
    };
    protect(PROT_READ | PROT_WRITE);
    const int status = action();
    protect(PROT_NONE);
    return status;
  };
}

/// It ends as near to a guard as alignment allows, and starts as NaNs unless it is large.
int map_memory(void** data, size_t bytes, bool is_pinned) {
  if (current_device() < 0) return kNoContext;
  if (const int status = forbid_during_capture(false)) return status;
  if (bytes > kMemoryBytes) return kOutOfMemory;
  const size_t aligned = (bytes + 15) / 16 * 16, room = (aligned / kGuardBytes + 1) * kGuardBytes;
  auto* mapping = static_cast<char*>(
      mmap(nullptr, room + 2 * kGuardBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  if (mapping == MAP_FAILED || mprotect(mapping + kGuardBytes, room, PROT_READ | PROT_WRITE) != 0) return kOutOfMemory;
  *data = mapping + kGuardBytes + room - aligned;
  std::memset(*data, 0xFF, std::min<size_t>(aligned, 1 << 20));
  allocations()[mapping] = {mapping, room, is_pinned, static_cast<char*>(*data) + bytes};
  return is_pinned ? 0 : mprotect(mapping + kGuardBytes, room, PROT_NONE);
}

/// Its addresses stay taken, so that a later use is a crash.
int unmap_memory(const void* data) {
  const Allocation* found = allocation_at(data);
  if (found == nullptr) stop("memory is freed that was not allocated");
  const Allocation freed = allocations().extract(found->mapping).mapped();
  constexpr int kFlags = MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  return mmap(freed.mapping, freed.room + 2 * kGuardBytes, PROT_NONE, kFlags, -1, 0) == MAP_FAILED ? kInvalid : 0;
}

int launch(Handle handle, unsigned blocks, unsigned threads, unsigned shared, Handle stream, void** parameters,
           bool together) {
  const auto lock = locked();
  const Function& function = *static_cast<Function*>(handle);
  if (blocks == 0 || std::cmp_greater(shared, function.shared_bytes) || (together && blocks > kBlocks) ||
      function.device != current_device())
    return kInvalid;
  note("launch", stream);
  Frame frame{};
  std::memcpy(&frame, parameters[0], sizeof frame);
  std::vector<int64_t> arguments(function.argument_bytes / 8);
  std::memcpy(arguments.data(), parameters[1], function.argument_bytes);
  return enqueue(stream, with_memory([=, enter = function.enter, user = function.users]() mutable {
                   std::array<void*, 2> copies{&frame, arguments.data()};
                   const char* found = run_grid([&] { enter(copies.data()); }, blocks, threads, shared, together);
                   if (found != nullptr) problem = found;
                   return found == nullptr ? 0 : kLaunchFailed;
                 }));
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): NVIDIA's names
extern "C" {

// For tests.
int stand_in_loaded_modules() { return loaded_modules; }
int stand_in_is_open(int device) { return is_open.at(device) ? 1 : 0; }
void stand_in_set_driver_version(int version) { driver_version = version; }
size_t stand_in_copied_bytes() { return copied_bytes; }
size_t stand_in_allocated_bytes() {
  const auto lock = locked();
  size_t bytes = 0;
  for (const auto& [start, allocation] : allocations()) bytes += allocation.room;
  return bytes;
}

int cuInit(unsigned) { return 0; }
int cuDriverGetVersion(int* version) { return give(version, driver_version); }
int cuGetErrorString(int status, const char** text) {
  return give(text, status == kLaunchFailed       ? problem
                    : status == kNoContext        ? "no context is current"
                    : status >= kNotDuringCapture ? "that is not permitted during a capture"
                                                  : "invalid value");
}
int cuDeviceGetCount(int* count) { return give(count, is_open.size()); }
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
int cuDevicePrimaryCtxRetain(Handle* context, int device) { return give(context, &(is_open.at(device) = true)); }
int cuCtxPushCurrent_v2(Handle context) {
  return give(&contexts.at(depth++), static_cast<int>(static_cast<bool*>(context) - is_open.data()));
}
int cuCtxPopCurrent_v2(Handle*) { return depth > 0 ? give(&depth, depth - 1) : kNoContext; }
int cuCtxGetDevice(int* device) { return depth > 0 ? give(device, current_device()) : kNoContext; }

int cuMemPoolCreate(Handle* pool, const PoolProperties* properties) {
  return give(pool, &is_open.at(properties->device));
}
int cuMemPoolSetAttribute(Handle, int, void*) { return 0; }
int cuMemAllocFromPoolAsync(void** data, size_t bytes, Handle pool, Handle stream) {
  const auto lock = locked();
  note("allocate", stream);
  if (is_capturing(stream)) stop("memory is allocated that would exist only while a graph runs");
  return current_device() >= 0 && pool != &is_open.at(current_device()) ? kInvalid : map_memory(data, bytes, false);
}
int cuMemAlloc_v2(void** data, size_t bytes) {
  const auto lock = locked();
  return map_memory(data, bytes, false);
}
/// Unlike other work, it is done as early as it may be.
int cuMemFreeAsync(void* data, Handle stream) {
  const auto lock = locked();
  note("free", stream);
  if (is_capturing(stream) || forbid_during_capture(false) != 0) stop("a free has broken a capture");
  drain(stream);
  return unmap_memory(data);
}
int cuMemHostAlloc(void** data, size_t bytes, unsigned) {
  const auto lock = locked();
  return map_memory(data, bytes, true);
}
int cuMemFreeHost(void* data) {
  const auto lock = locked();
  if (forbid_during_capture(false) != 0) stop("a free has broken a capture");
  return unmap_memory(data);
}
/// Pageable memory is read before this returns, and written only once the stream has come that far.
int cuMemcpyAsync(void* to, const void* from, size_t bytes, Handle stream) {
  const auto lock = locked();
  note("copy", stream);
  const bool is_from_pageable = allocation_at(from) == nullptr, is_to_pageable = allocation_at(to) == nullptr;
  if ((is_from_pageable || is_to_pageable) && is_capturing(stream)) return forbid_during_capture(true);
  copied_bytes += bytes;
  const std::string staged(static_cast<const char*>(from), is_from_pageable ? bytes : 0);
  const int status = enqueue(stream, with_memory([=] {
                               std::memmove(to, is_from_pageable ? staged.data() : from, bytes);
                               return 0;
                             }));
  return status == 0 && is_to_pageable ? cuStreamSynchronize(stream) : status;
}
int cuMemsetD8Async(void* data, unsigned char byte, size_t bytes, Handle stream) {
  const auto lock = locked();
  note("clear", stream);
  return enqueue(stream, with_memory([=] {
                   std::memset(data, byte, bytes);
                   return 0;
                 }));
}

/// An image is its length, and then a shared library.
int cuModuleLoadData(Handle* module, const void* image) {
  const auto lock = locked();
  if (current_device() < 0) return kNoContext;
  if (const int status = forbid_during_capture(false)) return status;
  ssize_t bytes = 0;
  std::memcpy(&bytes, image, sizeof bytes);
  // The file stays open, since the loader tells libraries apart by name.
  const int file = memfd_create("kernel", MFD_CLOEXEC);
  if (write(file, static_cast<const char*>(image) + sizeof bytes, bytes) != bytes) return kInvalid;
  void* library = dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW);
  if (library == nullptr) return kInvalid;
  ++loaded_modules;
  return give(module, new Function{reinterpret_cast<void (*)(void**)>(dlsym(library, "kw_enter")),
                                   *static_cast<size_t*>(dlsym(library, "kw_argument_bytes")), library, file,
                                   current_device()});
}
int cuModuleUnload(Handle module) {
  const auto lock = locked();
  const std::unique_ptr<Function> function(static_cast<Function*>(module));
  if (function->users.use_count() > 1) stop("a module is unloaded that a stream or a graph has yet to run");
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

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
}  // namespace kw::cuda

int stand_in::current_device() { return kw::cuda::depth > 0 ? kw::cuda::contexts.at(kw::cuda::depth - 1) : -1; }

bool stand_in::passes_end_of_allocation(const void* data, size_t bytes) {
  const auto* found = kw::cuda::allocation_at(data);
  return found != nullptr && static_cast<const char*>(data) + bytes > found->end;
}
