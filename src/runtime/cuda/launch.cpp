#include "runtime/cuda/launch.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <utility>

#include "ir/faults.h"
#include "runtime/cuda/driver.h"
#include "runtime/cuda/frame.h"
#include "runtime/cuda/memory.h"
#include "runtime/cuda/transfer.h"
#include "runtime/packed_arguments.h"
#include "runtime/print.h"
#include "support/lru_cache.h"

namespace kw::cuda {
namespace {

using Kind = CheckSite::Kind;
using Code = std::shared_ptr<const Executable>;

constexpr int kPhaseBits = 32;
/// A thread keeps scratch memory for this many streams, which is as many as PyTorch's pool has.
constexpr size_t kMostStreams = 32;
constexpr int64_t kLogBytes = 16 << 20;
/// Fewer blocks run, rather than have pools of more than this.
constexpr int64_t kAllBlocksBytes = int64_t{1} << 30;

bool has(const Module& module, Kind kind) { return std::ranges::count(module.sites, kind, &CheckSite::kind) > 0; }

}  // namespace

/// Memory that is kept from launch to launch.
class Arena {
 public:
  bool reserve(int device, const Stream& stream, int64_t bytes) {
    if (bytes > bytes_) {
      memory_.reset();
      memory_ = try_to_allocate(device, bytes, stream);
      bytes_ = memory_ ? bytes : 0;
    }
    return bytes <= bytes_;
  }
  char* data() const { return static_cast<char*>(memory_.get()); }
  long long address() const { return reinterpret_cast<intptr_t>(data()); }

 private:
  std::shared_ptr<void> memory_;
  int64_t bytes_ = 0;
};

struct Failure {
  Code code;
  Fault fault;

  const CheckSite& site() const { return code->module.sites.at(fault.site - 1); }
  [[noreturn]] void raise(std::string_view addition = "") const {
    ir::faults::raise(site().location, site().message + std::string(addition),
                      Shape(fault.values, fault.values + site().value_count));
  }
};

/// What one thread's launches on one stream share.
class StreamState {
 public:
  StreamState(int device, Handle stream)
      : device_(device), stream_{stream}, control_(allocate(device, sizeof(Control), stream_)) {
    clear(device_, control_.get(), sizeof(Control), stream_);
  }

  static int64_t blocks_for(const Executable& code, int64_t block_bytes) {
    return std::clamp<int64_t>(kAllBlocksBytes / std::max<int64_t>(block_bytes, 1), 1, code.resident_blocks);
  }
  bool reserve(const Executable& code, int64_t grid_bytes, int64_t block_bytes) {
    return grid_.reserve(device_, stream_, grid_bytes) &&
           blocks_.reserve(device_, stream_, blocks_for(code, block_bytes) * block_bytes) &&
           log_.reserve(device_, stream_, has(code.module, Kind::print) ? kLogBytes : 0);
  }

  void start(const Code& code, std::vector<int64_t>& packed) {
    const int64_t grid_bytes = code->grid_bytes, block_bytes = code->block_bytes;
    if (!reserve(*code, grid_bytes, block_bytes))
      fail("there is not enough memory on GPU {} for a kernel's scratch; use smaller tiles", device_);
    char* control = static_cast<char*>(control_.get());
    if (code->module.has_grid_barrier)
      clear(device_, control + offsetof(Control, arrivals), sizeof(Control::arrivals), stream_);
    if (has(code->module, Kind::print)) clear(device_, log_.data(), kLogBytes, stream_);
    Frame frame{reinterpret_cast<intptr_t>(control),
                std::ssize(unchecked_) << kPhaseBits,
                {grid_.address(), grid_bytes},
                {blocks_.address(), block_bytes},
                {log_.address(), kLogBytes}};
    std::array<void*, 2> parameters{&frame, packed.data()};
    const auto blocks = static_cast<unsigned>(blocks_for(*code, block_bytes));
    const auto shared = static_cast<unsigned>(code->module.shared_bytes);
    expect(code->module.has_grid_barrier
               ? driver().cuLaunchCooperativeKernel(code->function, blocks, 1, 1, kBlockThreads, 1, 1, shared,
                                                    stream_.handle, parameters.data())
               : driver().cuLaunchKernel(code->function, blocks, 1, 1, kBlockThreads, 1, 1, shared, stream_.handle,
                                         parameters.data(), nullptr),
           "launch a kernel");
    if (!code->module.sites.empty()) unchecked_.push_back(code);
    // Local tensors that needed more than usual are given back. The stream frees them once the kernel has ended.
    if (grid_bytes > code->module.grid_bytes + kGridLocalBytes) grid_ = {};
    if (block_bytes > code->module.block_bytes + kBlockLocalBytes) blocks_ = {};
  }

  /// Waits for the launches that can fail. `printed` gets what the last of them has printed.
  std::optional<Failure> finish(std::vector<int64_t>& printed) {
    if (unchecked_.empty()) return std::nullopt;
    const std::vector<Code> launches = std::exchange(unchecked_, {});
    Control control{};
    copy(device_, &control, control_.get(), sizeof control, stream_);
    synchronise(device_, stream_);
    if (control.fault.site != 0 || control.printed > 0) clear(device_, control_.get(), sizeof control, stream_);
    printed.assign(std::min<int64_t>(static_cast<int64_t>(control.printed), kLogBytes) / 8, 0);
    copy(device_, printed.data(), log_.data(), 8 * std::ssize(printed), stream_);
    if (control.printed > kLogBytes) printed.push_back(0);
    if (control.fault.site == 0) return std::nullopt;
    return Failure{launches.at(control.fault.phase >> kPhaseBits), control.fault};
  }

 private:
  int device_;
  Stream stream_;
  std::shared_ptr<void> control_;
  Arena grid_, blocks_, log_;
  std::vector<Code> unchecked_;
};

/// It holds the states that have errors to report, so their eviction loses none.
struct DeferredChecks {
  std::vector<std::shared_ptr<StreamState>> states;
};

namespace {

/// Each thread has its own, because cudaStreamPerThread is another stream in each.
std::shared_ptr<StreamState> state_of(int device, const Stream& stream) {
  thread_local LruCache<std::pair<int, Handle>, std::shared_ptr<StreamState>> states(kMostStreams);
  if (const auto* found = states.find({device, stream.handle})) return *found;
  auto made = std::make_shared<StreamState>(device, stream.handle);
  states.insert({device, stream.handle}, made);
  return made;
}

void show(const Module& module, std::span<const int64_t> log) {
  while (!log.empty() && log[0] != 0) {
    const CheckSite& site = module.sites.at(log[0] - 1);
    const Tensor tensor = Tensor::view(log.data() + 1 + site.value_count, site.dtype,
                                       {log.data() + 1, log.data() + 1 + site.value_count});
    print_tensor(site.message, tensor);
    log = log.subspan(1 + site.value_count + ceil_div(tensor.count() * size_of(site.dtype), 8));
  }
  if (!log.empty()) fmt::print("The rest is left out: a launch on a GPU prints at most {} MiB.\n", kLogBytes >> 20);
}

/// Moves each list's table to the GPU, and gives that memory.
std::vector<std::shared_ptr<void>> upload_tables(PackedArguments& packed, int device, const Stream& stream) {
  std::vector<std::shared_ptr<void>> tables;
  for (const TableSlot& slot : packed.tables) {
    const auto bytes = static_cast<int64_t>(8 * slot.count);
    void* table = tables.emplace_back(allocate(device, bytes, stream)).get();
    // The driver has taken pageable memory by the time that it returns.
    copy(device, table, packed.values.data() + slot.start, bytes, stream);
    packed.values[slot.position] = reinterpret_cast<intptr_t>(table);
  }
  return tables;
}

/// Whether a launch that stopped half way has left all that it reads as it was.
bool can_start_again(const ir::Kernel& kernel, const Layouts& layouts) {
  for (size_t i = 0; i < layouts.size(); ++i)
    if (kernel.tensors[i].role == ir::Role::inout || std::cmp_not_equal(layouts[i].memory, i)) return false;
  return true;
}

void grow_or_raise(StreamState& state, const Failure& failure, bool may_start_again) {
  const bool of_grid = failure.site().kind == Kind::grid_memory;
  if (!may_start_again)
    failure.raise(fmt::format("; on a GPU, a kernel that updates its arguments has {} KiB for them {}",
                              (of_grid ? kGridLocalBytes : kBlockLocalBytes) >> 10,
                              of_grid ? "outside its tasks" : "in each task"));
  const Executable& code = *failure.code;
  std::atomic<int64_t>& bytes = of_grid ? code.grid_bytes : code.block_bytes;
  const int64_t wanted = round_up(failure.fault.values[0] + failure.fault.values[0] / 4, 128);
  if (!state.reserve(code, of_grid ? wanted : code.grid_bytes.load(), of_grid ? code.block_bytes.load() : wanted))
    failure.raise();
  bytes = wanted;
}

}  // namespace

Executable::Executable(Module generated, const std::string& cubin, int device)
    : module(std::move(generated)),
      device(device),
      grid_bytes(module.grid_bytes + (has(module, Kind::grid_memory) ? kGridLocalBytes : 0)),
      block_bytes(module.block_bytes + (has(module, Kind::block_memory) ? kBlockLocalBytes : 0)) {
  const auto ask = [](int status) { expect(status, "load a kernel"); };
  const OnDevice current(device);
  Handle loaded = nullptr;
  ask(driver().cuModuleLoadData(&loaded, cubin.data()));
  owner = owned(device, loaded, [](Handle unloaded) {
    driver().cuCtxSynchronize();  // a launch that nobody waited for may still be running it
    driver().cuModuleUnload(unloaded);
  });
  ask(driver().cuModuleGetFunction(&function, loaded, kEntryName));
  ask(driver().cuFuncSetAttribute(function, kFunctionSharedBytes, static_cast<int>(module.shared_bytes)));
  ask(driver().cuOccupancyMaxActiveBlocksPerMultiprocessor(&resident_blocks, function, kBlockThreads,
                                                           module.shared_bytes));
  if (resident_blocks == 0) internal_error("a block does not fit a multiprocessor");
  resident_blocks *= static_cast<int>(cuda::device(device).target.cores);
  module.source = {};
}

void launch(const Code& code, const ir::Kernel& kernel, const Binding& binding, const Layouts& layouts,
            const Stream& stream) {
  const OnDevice current(code->device);
  const Transfer transfer(kernel, binding, code->device, stream);
  PackedArguments packed;
  packed.pack(kernel, transfer.binding);
  const auto tables = upload_tables(packed, code->device, stream);
  packed.values.resize(std::max<size_t>(packed.values.size(), 1));
  const std::shared_ptr<StreamState> state = state_of(code->device, stream);
  state->start(code, packed.values);
  if (stream.deferred != nullptr && !transfer.has_results() && !has(code->module, Kind::print)) {
    if (std::ranges::count(stream.deferred->states, state) == 0) stream.deferred->states.push_back(state);
    return;
  }
  std::vector<int64_t> printed;
  std::optional<Failure> failure = state->finish(printed);
  for (; failure && failure->site().kind != Kind::check && stream.deferred == nullptr;
       failure = state->finish(printed)) {
    grow_or_raise(*state, *failure, can_start_again(kernel, layouts));
    state->start(code, packed.values);
  }
  show(code->module, printed);
  if (failure) failure->raise();
  transfer.bring_back();
}

void without_waiting(Stream stream, const std::function<void(const Stream&)>& launches) {
  DeferredChecks deferred;
  stream.deferred = &deferred;
  std::exception_ptr thrown;
  try {
    launches(stream);
  } catch (...) {
    thrown = std::current_exception();
  }
  std::optional<Failure> first;
  for (const std::shared_ptr<StreamState>& state : deferred.states) {
    std::vector<int64_t> printed;
    if (const std::optional<Failure> failure = state->finish(printed); !first) first = failure;
  }
  if (first) first->raise();
  if (thrown) std::rethrow_exception(thrown);
}

double milliseconds_of(int device, const Stream& stream, const std::function<void(const Stream&)>& launches) {
  const auto ask = [](int status) { expect(status, "time a launch"); };
  const OnDevice current(device);
  std::array<std::shared_ptr<void>, 2> events;
  for (std::shared_ptr<void>& event : events) {
    Handle made = nullptr;
    ask(driver().cuEventCreate(&made, 0));
    event = owned(device, made, driver().cuEventDestroy_v2);
  }
  without_waiting(stream, [&](const Stream& deferring) {
    ask(driver().cuEventRecord(events[0].get(), stream.handle));
    launches(deferring);
    ask(driver().cuEventRecord(events[1].get(), stream.handle));
  });
  synchronise(device, stream);
  float milliseconds = 0;
  ask(driver().cuEventElapsedTime(&milliseconds, events[0].get(), events[1].get()));
  return milliseconds;
}

}  // namespace kw::cuda
