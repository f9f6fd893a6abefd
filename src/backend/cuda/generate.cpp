// A kernel is one launch, whose blocks take the tasks of each parallel loop in turn. Between those loops, every block
// works out the scalars that it can, and the first does the rest for all. A grid barrier follows each such phase, so
// bounds may depend on data without the host looking at it.
#include "backend/cuda/generate.h"

#include <algorithm>
#include <utility>

#include "analysis/buffers.h"
#include "analysis/queries.h"
#include "backend/cuda/bulk_copies.h"
#include "backend/cuda/statements.h"
#include "cuda_prelude.h"

namespace kw::cuda {
namespace {

using ir::Opcode;

/// With the frame, they fill the 4 KiB that a kernel's parameters may take.
constexpr size_t kMostArguments = 500;

class Grid : Statements {
 public:
  using Statements::Statements;

  void emit() {
    const size_t count = count_arguments();
    if (count > kMostArguments)
      ir::fail_at(kernel_.location, "{} has {} sizes, scalars, addresses and strides, but on a GPU the most is {}",
                  kernel_.name, count, kMostArguments);
    module_.threads = context_.warps * kWarpThreads;
    lay_out_arguments(count);
    reserve_memory();
    out_.line("// {}, for blocks with {} bytes of shared memory.", kernel_.name, module_.shared_bytes);
    out_.scope(
        fmt::format("extern \"C\" __global__ void __launch_bounds__({}, KW_LEAST_BLOCKS) "
                    "{}(const kw::Frame frame, const __grid_constant__ kw::Arguments<{}{}> arguments)",
                    module_.threads, kEntryName, module_.argument_words, module_.tensor_maps.empty() ? "" : ", 128"),
        [&] {
          out_.line("const int thread = threadIdx.x;");
          if (uses_warpgroups(kernel_)) out_.line("const int warpgroup = kw::warpgroup_index();");
          out_.line("kw::i64 phase = frame.first_phase;");
          parameters();
          declare_buffers();
          block(kernel_.body);
        });
    module_.source = out_.text();
  }

 private:
  size_t count_arguments() const {
    size_t count = kernel_.sizes.size() + kernel_.parameters.size();
    for (const ir::TensorInfo& tensor : kernel_.tensors)
      if (!is_scoped(tensor.role) && tensor.role != ir::Role::list) count += tensor.rank;
    return count;
  }

  void lay_out_arguments(size_t count) {
    context_.first_map = (count / kTensorMapWords + 1) * kTensorMapWords;
    const size_t room = (kMostArguments - std::min(context_.first_map, kMostArguments)) / kTensorMapWords;
    module_.tensor_maps = context_.tensor_maps = tensor_maps(kernel_, context_.nests, room);
    module_.argument_words = module_.tensor_maps.empty()
                                 ? std::max<size_t>(count, 1)
                                 : context_.first_map + module_.tensor_maps.size() * kTensorMapWords;
  }

  void reserve_memory() {
    next_published_ = analysis::footprint(kernel_, kGridMemory);
    int64_t results = 0;
    ir::walk(kernel_.body, [&](const ir::Op& op) {
      if (!context_.nests.inside_parallel(op)) results += std::ssize(op.results);
    });
    module_.shared_bytes = analysis::footprint(kernel_, kSharedMemory);
    module_.block_bytes = analysis::footprint(kernel_, kBlockMemory);
    module_.grid_bytes = round_up(next_published_ + 8 * results, kBufferAlignment);
    module_.uses_pools = next_published_ > 0 || module_.block_bytes > 0 || contains(kernel_.body, Opcode::alloc) ||
                         contains(kernel_.body, Opcode::atomic);
    place_.pool_top = fmt::format("{}LL", module_.grid_bytes);
  }

  void declare_buffers() {
    out_.line("char* const shared_pool = kw::shared_memory();");
    out_.line(
        "char* const block_pool = kw::global<char>(frame.of_first_block.address + blockIdx.x * "
        "frame.of_first_block.bytes);");
    out_.line("char* const grid_pool = kw::global<char>(frame.of_grid.address);");
    for (int i = 0; i < std::ssize(kernel_.buffers); ++i) {
      const ir::Buffer& buffer = kernel_.buffers[i];
      const std::string type = type_name(buffer.dtype), name = context_.buffer(i).base;
      if (buffer.offset)
        out_.line("auto* const {} = reinterpret_cast<{}*>({}_pool + {});", name, type, buffer.memory, *buffer.offset);
      else
        out_.line("{} {}[{}];", type, name, buffer.bytes / size_of(buffer.dtype));
    }
  }

  bool makes_tiles(const ir::Op& op) const {
    return std::ranges::any_of(op.results, [&](ir::Value result) { return kernel_[result].schedule.stored; });
  }

  /// Whether all blocks doing it would race.
  bool is_for_one_block(const ir::Op& op) const {
    return analysis::any_op(op, [&](const ir::Op& each) {
      return each.code == Opcode::print || makes_tiles(each) ||
             (is_root(kernel_, each) && !context_.barriers.accesses_of(each).empty());
    });
  }

  /// Whether all that follows in a block is scalars that every block works out, and then a branch that gives nothing.
  bool ends_with_branch(const ir::Block& block, std::vector<ir::Op>::const_iterator next) const {
    return next != block.ops.end() && block.ops.back().code == Opcode::branch && block.ops.back().results.empty() &&
           analysis::holds_parallel(block.ops.back()) && std::all_of(next, block.ops.end() - 1, [&](const ir::Op& op) {
             return is_map(op.code) && !makes_tiles(op);
           });
  }

  void block(const ir::Block& block) override {
    if (is_in_phase_) return Statements::block(block);
    const std::string top = place_.pool_top;
    const bool ends_kernel = &block == &kernel_.body || last_arms_.contains(&block);
    if (last_arms_.contains(&block) && !block.ops.empty()) grid_barrier();
    const auto ends_run = [](const ir::Op& op) { return analysis::holds_parallel(op) || declares_tensor(op.code); };
    for (auto op = block.ops.begin(); op != block.ops.end();) {
      auto end = op + 1;
      if (op->code == Opcode::parallel) {
        share_tasks(*op);
      } else if (analysis::holds_parallel(*op) || !is_for_one_block(*op)) {
        operation(*op++);
        continue;
      } else {
        for (auto later = end; later != block.ops.end() && !ends_run(*later); ++later)
          if (is_for_one_block(*later)) end = later + 1;
        leave_to_first_block({op, end}, ends_kernel && end == block.ops.end());
        op = end;
        continue;
      }
      op = end;
      // A split reduction ends so, and needs no barrier when it has one part.
      if (ends_kernel && ends_with_branch(block, op))
        for (const ir::Block& arm : block.ops.back().blocks) last_arms_.insert(&arm);
      else if (!ends_kernel || op != block.ops.end())
        grid_barrier();
    }
    // The next trip of a loop may publish again, or take this one's local tensors.
    if (!ends_kernel && !block.ops.empty() && block.ops.back().code != Opcode::parallel &&
        contains(block, Opcode::parallel))
      grid_barrier();
    place_.pool_top = top;
  }

  void as_phase(const Source::Body& body) {
    const Place outside = place_;
    is_in_phase_ = true;
    body();
    is_in_phase_ = false;
    place_ = outside;
  }

  void grid_barrier() {
    out_.line("if (!kw::grid_barrier(frame, phase)) return;");
    context_.barriers.forget();
    module_.has_grid_barrier = true;
  }

  /// Its scalars reach the others through the grid's pool.
  void leave_to_first_block(std::span<const ir::Op> ops, bool is_last) {
    std::vector<std::pair<ir::Value, std::string>> published;
    for (const ir::Op& op : ops)
      for (const ir::Value result : op.results)
        if (!kernel_.is_tile(result) && !is_last)
          published.emplace_back(
              result, fmt::format("*reinterpret_cast<{}*>(grid_pool + {})", type_name(context_.dtype(result)),
                                  std::exchange(next_published_, next_published_ + 8)));
    as_phase([&] {
      out_.when("blockIdx.x == 0", [&] {
        for (const ir::Op& op : ops) operation(op);
        for (const auto& [scalar, place] : published)
          out_.line("if (thread == 0) {} = {};", place, context_.scalar(scalar));
      });
    });
    if (!is_last) grid_barrier();
    for (const auto& [scalar, place] : published) define(scalar, place);
  }

  /// A task that has only scalars goes to a thread, and any other to a block.
  void share_tasks(const ir::Op& op) {
    const bool needs_block = analysis::any_op(op, [&](const ir::Op& each) {
      return each.code == Opcode::alloc || makes_tiles(each) || each.schedule.threads;
    });
    module_.has_tasks_for_threads = module_.has_tasks_for_threads || !needs_block;
    out_.line("// Line {}: a task for each {}", op.location.line, needs_block ? "block" : "thread");
    as_phase([&] {
      tasks(op, [&](const std::string& count, const std::string& task, const Source::Body& body) {
        place_ = {task, needs_block ? "" : out_.fresh('e'), true, fmt::format("{}LL", module_.block_bytes)};
        const auto head = [&](std::string_view first, std::string_view step) {
          return fmt::format("KW_ROLLED for (kw::i64 {0} = {1}; {0} < {2}; {0} += {3})", task, first, count, step);
        };
        if (needs_block)
          return out_.scope(head("blockIdx.x", "gridDim.x"), [&] { context_.barriers.repeating(true, body); });
        out_.scope(head("blockIdx.x * blockDim.x + thread", "gridDim.x * blockDim.x"),
                   [&] { context_.barriers.suspended(body); });
        out_.line("{}:;", place_.exit);
      });
    });
  }

  bool is_in_phase_ = false;
  int64_t next_published_ = 0;
  std::set<const ir::Block*> last_arms_;  // which start with the barrier of the phase before their branch
};

/// For one multiprocessor. Some work while others wait, but the more there are, the fewer registers each has.
int64_t blocks_to_aim_at(const ir::Kernel& kernel, const Module& module, const TargetInfo& target) {
  constexpr int64_t kAllRegisters = 64 << 10, kFewestRegisters = 40, kBesideTiles = 32, kMostBlocks = 32;
  int64_t registers = kFewestRegisters;
  for (const ir::Buffer& buffer : kernel.buffers)
    if (buffer.memory == ir::kRegisters)
      registers = std::max(registers, kBesideTiles + buffer.bytes / std::min<int64_t>(size_of(buffer.dtype), 4));
  ir::walk(kernel.body, [&](const ir::Op& op) {
    if (op.schedule.threads && op.schedule.threads->is_mma())
      registers = std::max({registers, int64_t{128}, thread_elements(*op.schedule.threads) + 2 * kBesideTiles});
  });
  const int64_t by_memory = target.memory(kSharedMemory).bytes / std::max<int64_t>(module.shared_bytes, 1);
  return std::clamp<int64_t>(std::min(kAllRegisters / registers / module.threads, by_memory), 1, kMostBlocks);
}

}  // namespace

Module generate(const ir::Kernel& lowered, const TargetInfo& target) {
  Module module;
  Context context(lowered);
  Grid(context, module).emit();
  module.source = fmt::format("{}{}\n{}{}\n{}", kLeastBlocks, blocks_to_aim_at(lowered, module, target),
                              uses_warpgroups(lowered) ? kWarpgroups : "", kCudaPrelude, module.source);
  return module;
}

}  // namespace kw::cuda
