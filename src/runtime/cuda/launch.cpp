#include "runtime/cuda/launch.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <utility>

#include "runtime/cuda/driver.h"
#include "runtime/cuda/memory.h"
#include "runtime/cuda/tensor_maps.h"
#include "runtime/cuda/transfer.h"
#include "runtime/packed_arguments.h"
#include "runtime/print.h"
#include "runtime/tensor_access.h"

namespace kw::cuda {
namespace {

using Kind = CheckSite::Kind;
using Code = std::shared_ptr<const Executable>;

constexpr int kPhaseBits = 32;
constexpr int64_t kLogBytes = 16 << 20;
/// Fewer blocks run, rather than have pools of more than this.
constexpr int64_t kAllBlocksBytes = int64_t{1} << 30;
/// The hardware balances blocks better than they can share out tasks, but each has to start. So there are this many
/// for each that is resident, at most.
constexpr int64_t kMostWaves = 32;
/// Beside its tensors, a launch uses its code, four arenas and its report.
constexpr size_t kOwnUses = 6;

bool has(const Module& module, Kind kind) { return std::ranges::count(module.sites, kind, &CheckSite::kind) > 0; }

}  // namespace

/// Memory that is kept from launch to launch.
struct Arena {
  bool reserve(const Queue& queue, int64_t wanted) {
    if (wanted > bytes) {
      memory.reset();
      memory = try_to_allocate(queue.device, wanted, {queue.stream});
      bytes = memory ? wanted : 0;
    }
    return wanted <= bytes;
  }
  char* data() const { return memory ? static_cast<char*>(memory->handle()) : nullptr; }
  long long address() const { return reinterpret_cast<intptr_t>(data()); }

  std::shared_ptr<Resource> memory;
  int64_t bytes = 0;
};

/// What the launches of one queue share.
struct Workspace {
  std::shared_ptr<Report> report;
  Arena control{}, grid{}, blocks{}, log{};
  int64_t launches = 0;
};

struct DeferredChecks {
  std::set<std::shared_ptr<Queue>> queues;
};

namespace {

/// What launches with the same sizes, strides and scalars have in common.
struct Plan {
  Code code;
  Forecast forecast;
  TensorMaps maps;
  bool may_start_again;
};

/// One launch, which may have to start again with more memory.
class Launch {
 public:
  /// It adds to `arguments` and `uses`.
  Launch(const Plan& plan, Queue& queue, std::vector<int64_t>& arguments, std::vector<Use>& uses)
      : code_(*plan.code),
        queue_(queue),
        space_(workspace_of(queue)),
        arguments_(arguments),
        uses_(uses),
        tasks_(plan.forecast.tasks) {
    arguments_.resize(code_.module.argument_words);
    plan.maps.encode(arguments_);
  }

  bool reserve(int64_t grid_bytes, int64_t block_bytes) {
    grid_bytes_ = grid_bytes;
    block_bytes_ = block_bytes;
    return space_.control.reserve(queue_, sizeof(Control)) && space_.grid.reserve(queue_, grid_bytes) &&
           space_.blocks.reserve(queue_, blocks() * block_bytes) &&
           space_.log.reserve(queue_, code_.prints ? kLogBytes : 0);
  }

  void start(bool may_fail) {
    // The first launch of a graph clears it in each replay, so that an error spoils no later one.
    const bool is_stale = (!queue_.is_captured && space_.report->was_taken()) || space_.launches == 0;
    first_phase_ = space_.launches % (int64_t{1} << 30) << kPhaseBits;
    Frame frame{space_.control.address(),
                first_phase_,
                {space_.grid.address(), grid_bytes_},
                {space_.blocks.address(), block_bytes_},
                {space_.log.address(), kLogBytes},
                reinterpret_cast<intptr_t>(space_.report->memory->handle()),
                may_fail ? space_.report->expect_failure_of(code_.sites) : kNoSites};
    // An event takes about 2 us. Without memory to order, only the code would need it.
    const bool uses_workspace =
        may_fail || is_stale || code_.module.has_grid_barrier || code_.prints || code_.module.uses_pools;
    if (!uses_workspace && !queue_.is_captured &&
        std::ranges::none_of(uses_, [](const Use& use) { return use.resource != nullptr; })) {
      code_.owner->mark_as_untracked();
      return enqueue(frame);
    }
    uses_.push_back({code_.owner});
    for (const Arena* arena : {&space_.control, &space_.grid, &space_.blocks, &space_.log})
      uses_.push_back({arena->memory, true});
    uses_.push_back({space_.report->memory, true});
    queue_.submit(uses_, [&] {
      if (is_stale)
        clear(space_.control.data(), sizeof(Control));
      else if (code_.prints)
        clear(space_.control.data() + offsetof(Control, printed), sizeof(Control::printed));
      if (code_.prints) clear(space_.log.data(), kLogBytes);
      enqueue(frame);
    });
    ++space_.launches;
    // Local tensors that needed more than usual are given back, once the kernel has ended. A graph keeps them anyway.
    if (queue_.is_captured) return;
    if (grid_bytes_ > code_.module.grid_bytes + kGridLocalBytes) space_.grid = {};
    if (block_bytes_ > code_.module.block_bytes + kBlockLocalBytes) space_.blocks = {};
  }

  /// Waits for it. The failure may be that of an earlier launch.
  std::optional<Failure> finish() const {
    queue_.finish("wait for a kernel");
    std::optional<Failure> failure = space_.report->take();
    space_.report->forget_sites();
    return failure;
  }
  bool is_cause_of(const Failure& failure) const {
    return failure.fault.phase >> kPhaseBits == first_phase_ >> kPhaseBits;
  }

  std::vector<int64_t> printed() const {
    if (!code_.prints) return {};
    Control control{};
    download(&control, space_.control.data(), sizeof control);
    std::vector<int64_t> log(std::min<int64_t>(static_cast<int64_t>(control.printed), kLogBytes) / 8);
    download(log.data(), space_.log.data(), 8 * log.size());
    if (control.printed > kLogBytes) log.push_back(0);
    return log;
  }

 private:
  static Workspace& workspace_of(Queue& queue) {
    if (!queue.workspace) queue.workspace = std::make_shared<Workspace>(Workspace{Report::make(queue)});
    return *queue.workspace;
  }

  int64_t blocks() const {
    const Module& module = code_.module;
    const bool may_queue = tasks_ && !module.has_grid_barrier && !module.has_tasks_for_threads && block_bytes_ == 0;
    const int64_t most = std::clamp<int64_t>(kAllBlocksBytes / std::max<int64_t>(block_bytes_, 1), 1,
                                             code_.resident_blocks * (may_queue ? kMostWaves : 1));
    return std::min(tasks_.value_or(most), most);
  }
  void clear(void* data, size_t bytes) const {
    expect(driver().cuMemsetD8Async(data, 0, bytes, queue_.stream), "clear memory");
  }
  void download(void* to, const void* from, size_t bytes) const {
    if (bytes > 0) expect(driver().cuMemcpyAsync(to, from, bytes, queue_.stream), "copy memory");
    queue_.finish("print");
  }

  void enqueue(Frame& frame) {
    std::array<void*, 2> parameters{&frame, arguments_.data()};
    const auto count = static_cast<unsigned>(blocks()), shared = static_cast<unsigned>(code_.module.shared_bytes);
    expect(code_.module.has_grid_barrier
               ? driver().cuLaunchCooperativeKernel(code_.function, count, 1, 1, code_.module.threads, 1, 1, shared,
                                                    queue_.stream, parameters.data())
               : driver().cuLaunchKernel(code_.function, count, 1, 1, code_.module.threads, 1, 1, shared, queue_.stream,
                                         parameters.data(), nullptr),
           "launch a kernel");
  }

  const Executable& code_;
  Queue& queue_;
  Workspace& space_;
  std::vector<int64_t>& arguments_;
  std::vector<Use>& uses_;
  std::optional<int64_t> tasks_;
  int64_t grid_bytes_ = 0, block_bytes_ = 0, first_phase_ = 0;
};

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

/// Whether a launch that stopped half way has left all that it reads as it was.
bool can_start_again(const ir::Kernel& kernel, const Layouts& layouts) {
  for (size_t i = 0; i < layouts.size(); ++i)
    if (kernel.tensors[i].role == ir::Role::inout || std::cmp_not_equal(layouts[i].memory, i)) return false;
  return true;
}

void grow_or_raise(Launch& launch, const Executable& code, const Forecast& forecast, const Failure& failure,
                   bool may_start_again) {
  const bool of_grid = failure.site.kind == Kind::grid_memory;
  if (!may_start_again)
    failure.raise(fmt::format(
        "; on a GPU, a kernel that updates its arguments has {} KiB {} for those whose sizes depend on data",
        (of_grid ? kGridLocalBytes : kBlockLocalBytes) >> 10, of_grid ? "outside its tasks" : "in each task"));
  const int64_t wanted = round_up(failure.fault.values[0] + failure.fault.values[0] / 4, 128);
  if (!launch.reserve(of_grid ? wanted : forecast.grid_bytes.value_or(code.grid_bytes),
                      of_grid ? forecast.block_bytes.value_or(code.block_bytes) : wanted))
    failure.raise();
  (of_grid ? code.grid_bytes : code.block_bytes) = wanted;
}

std::shared_ptr<Resource> upload_table(Queue& queue, const TableSlot& slot, std::vector<int64_t>& packed) {
  const size_t bytes = 8 * slot.count;
  std::shared_ptr<Resource> table = allocate(queue.device, static_cast<int64_t>(bytes), {queue.stream});
  upload_constant(queue, packed.data() + slot.start, bytes, table, table->handle());
  packed[slot.position] = reinterpret_cast<intptr_t>(table->handle());
  return table;
}

void refuse_beforehand(const Executable& code, const Forecast& forecast, const Queue& queue, const Stream& stream) {
  if (forecast.failure && (forecast.fails_first || queue.is_captured || stream.defers_errors))
    forecast.failure->raise();
  if (code.prints) queue.refuse_if_captured("print");
}

void run(const Plan& plan, const std::shared_ptr<Queue>& queue, std::vector<int64_t>& arguments, std::vector<Use>& uses,
         const Stream& stream, bool must_wait) {
  const Executable& code = *plan.code;
  Launch launch(plan, *queue, arguments, uses);
  const auto reserve = [&](const Forecast& each) {
    return launch.reserve(each.grid_bytes.value_or(code.grid_bytes), each.block_bytes.value_or(code.block_bytes));
  };
  // With less than it needs, the kernel says which of its tensors is too large.
  const Forecast unknown;
  const Forecast& forecast = reserve(plan.forecast) ? plan.forecast : unknown;
  if (&forecast == &unknown && !reserve(unknown))
    fail("there is not enough memory on GPU {} for a kernel's scratch; use smaller tiles", code.device);
  launch.start(forecast.may_fail);
  if (!must_wait && !code.prints) {
    if (!forecast.may_fail || queue->is_captured || stream.defers_errors) return;
    if (stream.deferred != nullptr) return void(stream.deferred->queues.insert(queue));
  }
  std::optional<Failure> failure = launch.finish();
  for (; failure && failure->site.kind != Kind::check && launch.is_cause_of(*failure); failure = launch.finish()) {
    grow_or_raise(launch, code, forecast, *failure, plan.may_start_again);
    launch.start(true);
  }
  show(code.module, launch.printed());
  if (failure) failure->raise();
  raise_failures(code.device);
}

}  // namespace

Executable::Executable(Module generated, const std::string& cubin, int device)
    : module(std::move(generated)),
      sites(std::make_shared<const std::vector<CheckSite>>(module.sites)),
      device(device),
      prints(has(module, Kind::print)),
      grid_bytes(module.grid_bytes + (has(module, Kind::grid_memory) ? kGridLocalBytes : 0)),
      block_bytes(module.block_bytes + (has(module, Kind::block_memory) ? kBlockLocalBytes : 0)) {
  const auto ask = [](int status) { expect(status, "load a kernel"); };
  const OnDevice current(device);
  Handle loaded = nullptr;
  ask(driver().cuModuleLoadData(&loaded, cubin.data()));
  owner = std::make_shared<Resource>(device, loaded, [](Handle unloaded, std::span<const Event> uses) {
    for (const Event& use : uses) driver().cuEventSynchronize(use.get());
    driver().cuModuleUnload(unloaded);
  });
  ask(driver().cuModuleGetFunction(&function, loaded, kEntryName));
  ask(driver().cuFuncSetAttribute(function, kFunctionSharedBytes, static_cast<int>(module.shared_bytes)));
  ask(driver().cuOccupancyMaxActiveBlocksPerMultiprocessor(&resident_blocks, function, module.threads,
                                                           module.shared_bytes));
  if (resident_blocks == 0) internal_error("a block does not fit a multiprocessor");
  resident_blocks *= static_cast<int>(cuda::device(device).target.cores);
  module.source = {};
}

void launch(const Code& code, const ir::Kernel& kernel, const Binding& binding, const Layouts& layouts,
            const Forecast& forecast, const Stream& stream) {
  const OnDevice current(code->device);
  const std::shared_ptr<Queue> queue = Queue::of(code->device, stream);
  refuse_beforehand(*code, forecast, *queue, stream);
  const Transfer transfer(kernel, binding, *queue, stream);
  const Binding& moved = transfer.binding;
  PackedArguments packed;
  packed.pack(kernel, moved);
  std::vector<Use> uses;
  for (size_t i = 0; i < moved.tensors.size(); ++i) {
    for (const Tensor& item : moved.lists[i]) uses.push_back({TensorAccess::resource(item)});
    if (moved.tensors[i] != nullptr)
      uses.push_back({TensorAccess::resource(*moved.tensors[i]), !is_read_only(kernel.tensors[i].role)});
  }
  for (const TableSlot& slot : packed.tables) uses.push_back({upload_table(*queue, slot, packed.values), true});
  const Plan plan{code, forecast, TensorMaps(code->module, moved, packed), can_start_again(kernel, layouts)};
  run(plan, queue, packed.values, uses, stream, transfer.has_results());
  transfer.bring_back();
}

DeviceCall bind_launch(const Code& code, const ir::Kernel& kernel, const Binding& binding, const Layouts& layouts,
                       const Forecast& forecast, bool defers_errors) {
  PackedArguments packed;
  packed.pack(kernel, binding);
  const auto is_elsewhere = [&](const AddressSlot& slot) { return slot.tensor->cuda_device() != code->device; };
  if (!packed.tables.empty() || std::ranges::any_of(packed.addresses, is_elsewhere) ||
      contains(kernel.body, ir::Opcode::view))
    return {};
  std::vector<bool> writes;
  for (const ir::Parameter& parameter : kernel.parameters)
    if (parameter.is_tensor()) writes.push_back(!is_read_only(kernel.tensors[parameter.tensor].role));
  const Plan plan{code, forecast, TensorMaps(code->module, binding, packed), can_start_again(kernel, layouts)};
  return [plan, writes, defers_errors](std::vector<int64_t>& arguments, Bases owners, Stream stream) {
    stream.defers_errors = defers_errors;
    const OnDevice current(plan.code->device);
    const std::shared_ptr<Queue> queue = Queue::of(plan.code->device, stream);
    refuse_beforehand(*plan.code, plan.forecast, *queue, stream);
    std::vector<Use> uses;
    uses.reserve(owners.size() + kOwnUses);
    for (size_t i = 0; i < owners.size(); ++i)
      if (owners[i] != nullptr) uses.push_back({TensorAccess::resource(*owners[i]), writes[i]});
    run(plan, queue, arguments, uses, stream, false);
  };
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
  for (const std::shared_ptr<Queue>& queue : deferred.queues) wait(queue->device, stream, "wait for a kernel");
  if (thrown) std::rethrow_exception(thrown);
}

double milliseconds_of(int device, const Stream& stream, const std::function<void(const Stream&)>& launches) {
  const auto ask = [](int status) { expect(status, "time a launch"); };
  const OnDevice current(device);
  const std::array events{new_event(device, 0), new_event(device, 0)};
  without_waiting(stream, [&](const Stream& deferring) {
    ask(driver().cuEventRecord(events[0].get(), stream.handle));
    launches(deferring);
    ask(driver().cuEventRecord(events[1].get(), stream.handle));
  });
  wait(device, stream, "be timed");
  float milliseconds = 0;
  ask(driver().cuEventElapsedTime(&milliseconds, events[0].get(), events[1].get()));
  return milliseconds;
}

}  // namespace kw::cuda
