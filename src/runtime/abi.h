// The contract between generated code and the runtime. Generated code calls the runtime only through Frame.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace kw::abi {

inline constexpr size_t kMaxFaultValues = 7;

/// A place where generated code can fail.
struct CheckSite {
  const char* file;
  const char* message;
  int64_t line;
  int64_t value_count;
};

struct Frame;

/// Runs iterations [begin, end) of a parallel loop. It and Entry return 0, or 1 after recording a fault.
using Task = int32_t (*)(const void* closure, Frame* frame, int64_t begin, int64_t end);
/// `arguments` holds each size; then, for each parameter, a scalar's bits, a tensor's address and strides, or for a
/// list the address of a table with each item's address, sizes and strides.
using Entry = int32_t (*)(const int64_t* arguments, Frame* frame);

/// What one thread's generated code sees.
struct Frame {
  std::byte* scratch;
  int64_t workers;
  /// `work` estimates one iteration, in the units of ir::estimate_work.
  int32_t (*run_parallel)(Frame* frame, Task task, const void* closure, int64_t count, int64_t work);
  /// Memory for a local tensor, valid until the same one is asked for again. Null if there is not enough.
  void* (*allocate)(Frame* frame, int64_t tensor, int64_t bytes);
  /// Into how many tasks, up to `most`, to cut each iteration of a parallel loop, for that many workers.
  int64_t (*task_count)(int64_t tasks, int64_t most, int64_t workers);
  /// Shows a row-major tensor.
  void (*print)(const char* label, const void* data, int64_t dtype, int64_t rank, const int64_t* sizes);
  /// Code that is compiled for a profile keeps its place here.
  const CheckSite* volatile* marker;
  const CheckSite* fault;
  std::array<int64_t, kMaxFaultValues> fault_values;
  /// Loops take their work from this, and call `refuel` when it is negative. That gives 1 if the launch must stop.
  int64_t fuel = INT64_MAX;
  int32_t (*refuel)(Frame* frame) = nullptr;
  /// For a loop that may be waiting for another thread. It lets others run, and gives 1 if the launch must stop or if
  /// another thread has failed, perhaps while it held a lock.
  int32_t (*wait)(Frame* frame) = nullptr;
};

struct ScratchSizes {
  int64_t shared;  ///< For the code outside parallel loops.
  int64_t per_thread;
};

inline constexpr const char* kEntrySymbol = "kw_entry";
inline constexpr const char* kScratchSymbol = "kw_scratch_sizes";
inline constexpr int64_t kScratchAlignment = 64;
/// A millisecond or so of work, in the units of ir::estimate_work.
inline constexpr int64_t kFuel = 1 << 24;

}  // namespace kw::abi
