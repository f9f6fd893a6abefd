#include "runtime/cuda/launch.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <utility>

#include "ir/faults.h"
#include "runtime/cpu/launch.h"
#include "runtime/cuda/driver.h"
#include "runtime/cuda/frame.h"
#include "runtime/cuda/memory.h"
#include "runtime/cuda/transfer.h"
#include "runtime/print.h"

namespace kw::cuda {
namespace {

using Kind = Site::Kind;
using Code = std::shared_ptr<const Executable>;

constexpr int kPhaseBits = 32;
constexpr int64_t kLogBytes = 16 << 20;
/// Fewer blocks run, rather than have pools of more than this.
constexpr int64_t kAllBlocksBytes = int64_t{1} << 30;

bool has(const Module& module, Kind kind) { return std::ranges::count(module.sites, kind, &Site::kind) > 0; }

/// Memory that is kept from launch to launch.
class Arena {
 public:
  bool reserve(int device, int64_t bytes) {
    if (bytes > bytes_) {
      memory_.reset();
      memory_ = try_to_allocate(device, bytes);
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

  const Site& site() const { return code->module.sites.at(fault.site - 1); }
  [[noreturn]] void raise(std::string_view addition = "") const {
    ir::faults::raise(site().location, site().message + std::string(addition),
                      Shape(fault.values, fault.values + site().value_count));
  }
};

/// What one thread's launches on one stream share.
class Queue {
 public:
  explicit Queue(int device) : device_(device), control_(allocate(device, sizeof(Control))) {
    clear(device_, control_.get(), sizeof(Control));
  }

  static int64_t blocks_for(const Executable& code, int64_t block_bytes) {
    return std::clamp<int64_t>(kAllBlocksBytes / std::max<int64_t>(block_bytes, 1), 1, code.resident_blocks);
  }
  bool reserve(const Executable& code, int64_t grid_bytes, int64_t block_bytes) {
    return grid_.reserve(device_, grid_bytes) &&
           blocks_.reserve(device_, blocks_for(code, block_bytes) * block_bytes) &&
           log_.reserve(device_, has(code.module, Kind::print) ? kLogBytes : 0);
  }

  void start(const Code& code, std::vector<int64_t>& words) {
    const int64_t grid_bytes = code->grid_bytes, block_bytes = code->block_bytes;
    if (!reserve(*code, grid_bytes, block_bytes))
      fail("there is not enough memory on GPU {} for a kernel's scratch; use smaller tiles", device_);
    char* control = static_cast<char*>(control_.get());
    if (code->module.meets) clear(device_, control + offsetof(Control, arrivals), sizeof(Control::arrivals));
    if (has(code->module, Kind::print)) clear(device_, log_.data(), kLogBytes);
    Frame frame{reinterpret_cast<intptr_t>(control),
                std::ssize(unchecked_) << kPhaseBits,
                {grid_.address(), grid_bytes},
                {blocks_.address(), block_bytes},
                {log_.address(), kLogBytes}};
    std::array<void*, 2> parameters{&frame, words.data()};
    const auto blocks = static_cast<unsigned>(blocks_for(*code, block_bytes));
    const auto shared = static_cast<unsigned>(code->module.shared_bytes);
    expect(code->module.meets ? driver().cuLaunchCooperativeKernel(code->function, blocks, 1, 1, kBlockThreads, 1, 1,
                                                                   shared, stream(), parameters.data())
                              : driver().cuLaunchKernel(code->function, blocks, 1, 1, kBlockThreads, 1, 1, shared,
                                                        stream(), parameters.data(), nullptr),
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
    copy(device_, &control, control_.get(), sizeof control);
    synchronise();
    if (control.fault.site != 0 || control.printed > 0) clear(device_, control_.get(), sizeof control);
    printed.assign(std::min<int64_t>(static_cast<int64_t>(control.printed), kLogBytes) / 8, 0);
    copy(device_, printed.data(), log_.data(), 8 * std::ssize(printed));
    if (control.printed > kLogBytes) printed.push_back(0);
    if (control.fault.site == 0) return std::nullopt;
    return Failure{launches.at(control.fault.phase >> kPhaseBits), control.fault};
  }

 private:
  int device_;
  std::shared_ptr<void> control_;
  Arena grid_, blocks_, log_;
  std::vector<Code> unchecked_;
};

thread_local std::map<std::pair<int, Handle>, Queue> queues;
thread_local bool is_deferring = false;

void show(const Module& module, std::span<const int64_t> log) {
  while (!log.empty() && log[0] != 0) {
    const Site& site = module.sites.at(log[0] - 1);
    const Tensor tensor = Tensor::view(log.data() + 1 + site.value_count, site.dtype,
                                       {log.data() + 1, log.data() + 1 + site.value_count});
    print_tensor(site.message, tensor);
    log = log.subspan(1 + site.value_count + ceil_div(tensor.count() * size_of(site.dtype), 8));
  }
  if (!log.empty()) fmt::print("The rest is left out: a launch on a GPU prints at most {} MiB.\n", kLogBytes >> 20);
}

/// Moves each list's table to the GPU, and gives that memory.
std::vector<std::shared_ptr<void>> upload_tables(const ir::Kernel& kernel, const Binding& binding, int device,
                                                 std::vector<int64_t>& words) {
  std::vector<std::shared_ptr<void>> tables;
  size_t word = kernel.sizes.size();
  for (const ir::Parameter& parameter : kernel.parameters) {
    const ir::TensorInfo* tensor = parameter.is_tensor() ? &kernel.tensors[parameter.tensor] : nullptr;
    if (tensor == nullptr || tensor->role != ir::Role::list) {
      word += 1 + (tensor != nullptr ? tensor->rank : 0);
      continue;
    }
    const int64_t bytes = 8 * std::ssize(binding.lists[parameter.tensor]) * (1 + 2 * tensor->rank);
    void* table = tables.emplace_back(allocate(device, bytes)).get();
    // The driver has taken pageable memory by the time that it returns.
    copy(device, table, reinterpret_cast<const void*>(words[word]), bytes);  // NOLINT(performance-no-int-to-ptr)
    words[word++] = reinterpret_cast<intptr_t>(table);
  }
  return tables;
}

/// Whether a launch that stopped half way has left all that it reads as it was.
bool can_start_again(const ir::Kernel& kernel, const Layouts& layouts) {
  for (size_t i = 0; i < layouts.size(); ++i)
    if (kernel.tensors[i].role == ir::Role::inout || std::cmp_not_equal(layouts[i].memory, i)) return false;
  return true;
}

void grow_or_raise(Queue& queue, const Failure& failure, bool may_start_again) {
  const bool of_grid = failure.site().kind == Kind::grid_memory;
  if (!may_start_again)
    failure.raise(fmt::format("; on a GPU, a kernel that updates its arguments has {} KiB for them {}",
                              (of_grid ? kGridLocalBytes : kBlockLocalBytes) >> 10,
                              of_grid ? "outside its tasks" : "in each task"));
  const Executable& code = *failure.code;
  std::atomic<int64_t>& bytes = of_grid ? code.grid_bytes : code.block_bytes;
  const int64_t wanted = round_up(failure.fault.values[0] + failure.fault.values[0] / 4, 128);
  if (!queue.reserve(code, of_grid ? wanted : code.grid_bytes.load(), of_grid ? code.block_bytes.load() : wanted))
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
  owner = owned(device, loaded, driver().cuModuleUnload);
  ask(driver().cuModuleGetFunction(&function, loaded, kEntryName));
  ask(driver().cuFuncSetAttribute(function, kFunctionSharedBytes, static_cast<int>(module.shared_bytes)));
  ask(driver().cuOccupancyMaxActiveBlocksPerMultiprocessor(&resident_blocks, function, kBlockThreads,
                                                           module.shared_bytes));
  if (resident_blocks == 0) internal_error("a block does not fit a multiprocessor");
  resident_blocks *= static_cast<int>(cuda::device(device).target.cores);
  module.source = {};
}

void launch(const Code& code, const ir::Kernel& kernel, const Binding& binding, const Layouts& layouts) {
  const OnDevice current(code->device);
  const Transfer transfer(kernel, binding, code->device);
  std::vector<int64_t> words, printed;
  fill_words(kernel, transfer.binding, words);
  const auto tables = upload_tables(kernel, transfer.binding, code->device, words);
  words.resize(std::max<size_t>(words.size(), 1));
  Queue& queue = queues.try_emplace({code->device, stream()}, code->device).first->second;
  queue.start(code, words);
  if (is_deferring && !transfer.has_results() && !has(code->module, Kind::print)) return;
  std::optional<Failure> failure = queue.finish(printed);
  for (; failure && failure->site().kind != Kind::check && !is_deferring; failure = queue.finish(printed)) {
    grow_or_raise(queue, *failure, can_start_again(kernel, layouts));
    queue.start(code, words);
  }
  show(code->module, printed);
  if (failure) failure->raise();
  transfer.bring_back();
}

void without_waiting(const std::function<void()>& launches) {
  if (std::exchange(is_deferring, true)) return launches();
  std::exception_ptr thrown;
  try {
    launches();
  } catch (...) {
    thrown = std::current_exception();
  }
  is_deferring = false;
  std::optional<Failure> first;
  Handle usual = stream();
  for (auto& [place, queue] : queues) {
    const OnDevice current(place.first);
    set_cuda_stream(place.second);
    std::vector<int64_t> printed;
    if (const std::optional<Failure> failure = queue.finish(printed); !first) first = failure;
  }
  set_cuda_stream(usual);
  if (first) first->raise();
  if (thrown) std::rethrow_exception(thrown);
}

double milliseconds_of(int device, const std::function<void()>& launches) {
  const auto ask = [](int status) { expect(status, "time a launch"); };
  const OnDevice current(device);
  std::array<std::shared_ptr<void>, 2> events;
  for (std::shared_ptr<void>& event : events) {
    Handle made = nullptr;
    ask(driver().cuEventCreate(&made, 0));
    event = owned(device, made, driver().cuEventDestroy_v2);
  }
  without_waiting([&] {
    ask(driver().cuEventRecord(events[0].get(), stream()));
    launches();
    ask(driver().cuEventRecord(events[1].get(), stream()));
  });
  synchronise();
  float milliseconds = 0;
  ask(driver().cuEventElapsedTime(&milliseconds, events[0].get(), events[1].get()));
  return milliseconds;
}

}  // namespace kw::cuda
