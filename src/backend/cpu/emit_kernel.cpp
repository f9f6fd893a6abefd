// The kernel's skeleton: parameters, control flow, checks and calls into the runtime.

#include <algorithm>
#include <cstddef>
#include <functional>
#include <optional>
#include <utility>

#include "analysis/buffers.h"
#include "analysis/cost.h"
#include "backend/cpu/casts.h"
#include "backend/cpu/nests.h"
#include "ir/faults.h"
#include "runtime/abi.h"

namespace kw::cpu {
namespace {

using ir::Opcode;

/// A partial vector at the very end of scratch is still read whole.
constexpr int64_t kScratchSlack = 512;
/// Beside this much work, in the units of analysis::estimate_work, burning fuel costs nothing.
constexpr int64_t kHeavyTrip = 4096;

class KernelEmitter {
 public:
  explicit KernelEmitter(Context& context) : context_(context), code_(context.code), kernel_(context.kernel) {}

  void emit() {
    code_.function(abi::kEntrySymbol, {code_.pointer_type(), code_.pointer_type()}, [&](const Regs& arguments) {
      frame_ = arguments[1];
      context_.launch_scratch = field(code_.pointer_type(), offsetof(abi::Frame, scratch));
      parameters(arguments[0]);
      block(kernel_.body);
    });
    context_.outliner.connect();
    const auto bytes = [&](std::string_view memory) {
      return code_.index(analysis::footprint(kernel_, memory) + kScratchSlack);
    };
    code_.global({bytes(kLaunchMemory), bytes(kThreadMemory)}, abi::kScratchSymbol);
  }

 private:
  Reg field_address(size_t offset) { return code_.advance_bytes(frame_, static_cast<int64_t>(offset)); }
  Reg field(LLVMTypeRef type, size_t offset) { return code_.load(type, field_address(offset)); }

  void parameters(const Reg& arguments) {
    int64_t next = 0;
    const auto argument = [&](LLVMTypeRef type) {
      return code_.load(type, code_.advance_bytes(arguments, 8 * next++));
    };
    for (const ir::Value size : kernel_.sizes) context_.define(size, argument(code_.int_type(64)));
    for (const ir::Parameter& parameter : kernel_.parameters) {
      if (!parameter.is_tensor()) {
        context_.define(parameter.scalar, argument(register_type(code_, context_.dtype(parameter.scalar))));
        continue;
      }
      const ir::TensorInfo& tensor = kernel_.tensors[parameter.tensor];
      View view{argument(code_.pointer_type()), {}, tensor.dtype};
      if (tensor.role == ir::Role::list) {
        context_.tensors[parameter.tensor] = view;  // its table
        continue;
      }
      for (int axis = 0; axis < tensor.rank; ++axis) view.strides.push_back(argument(code_.int_type(64)));
      if (tensor.block > 0) {
        view.blocks = {tensor.unit_axis, tensor.block, code_.index(0)};
        view.strides[2 * tensor.rank - 3 - tensor.unit_axis] = code_.index(tensor.block);  // the matrix's other axis
      } else if (tensor.unit_axis >= 0) {
        view.strides[tensor.unit_axis] = code_.index(1);
      }
      context_.tensors[parameter.tensor] = view;
      context_.sizes[parameter.tensor] = context_.scalars(tensor.shape);
      if (may_stream(parameter.tensor))
        context_.outgrows_caches[parameter.tensor] =
            dense(tensor.shape, tensor.dtype).bytes >= large_outputs(context_.options).bytes;
    }
  }

  /// Not if the kernel itself may bring the lines into the cache. Nor for a tensor that is updated, such as a KV cache,
  /// of which little may be written. Imported programs cannot say which of theirs are outputs.
  bool may_stream(int index) const {
    const ir::TensorInfo& tensor = kernel_.tensors[index];
    bool is_read = false, is_output = tensor.role == ir::Role::output;
    walk(kernel_.body, [&](const ir::Op& op) {
      is_read |= is_access(op.code) && op.code != Opcode::store && kernel_.tensors[op.tensor].memory == tensor.memory;
      is_output |= op.independent && tensor.role == ir::Role::inout;
    });
    return is_output && !is_read && tensor.block == 0 && context_.target.architecture == Architecture::x86_64;
  }

  void block(const ir::Block& block) {
    std::vector<int64_t> lengths;
    lengths.reserve(block.ops.size());
    for (const ir::Op& op : block.ops) lengths.push_back(length_of(context_, op));
    context_.outliner.emit_all(lengths, [&](size_t i) { operation(block.ops[i]); });
  }

  /// A nest counts for the line of its matmul, if it has one, and otherwise for that of its last operation.
  void mark_line(const ir::Op& op) {
    if (!context_.options.marks_lines || !(is_control(op.code) || is_root(kernel_, op))) return;
    const ir::Op* matmul = context_.nests.matmul_of(op);
    const ir::Location& location = (matmul != nullptr ? *matmul : op).location;
    const Reg site =
        code_.global({file_of(location), code_.zero(code_.pointer_type()), code_.index(location.line), code_.index(0)});
    const Reg marker = field(code_.pointer_type(), offsetof(abi::Frame, marker));
    code_.store_volatile(site, marker);
  }

  Reg file_of(const ir::Location& location) {
    Reg& file = files_[location.file];
    if (!file) file = code_.string(location.file);
    return file;
  }

  void operation(const ir::Op& op) {
    mark_line(op);
    switch (op.code) {
      case Opcode::loop: return op.is_while ? while_loop(op) : loop(op);
      case Opcode::parallel: return parallel(op);
      case Opcode::branch: return branch(op);
      case Opcode::alloc: return alloc(op);
      case Opcode::view: return view(op);
      case Opcode::strided: return strided(op);
      case Opcode::print: return print(op);
      case Opcode::scatter: return emit_scatter(context_, op);
      case Opcode::atomic: return emit_atomic(context_, op);
      case Opcode::store: return emit_nest(context_, op);
      case Opcode::check:
        return check(op, context_.scalar(op.operands[0]), op.message,
                     context_.scalars(std::span(op.operands).subspan(1)));
      case Opcode::pick: return pick(op);
      case Opcode::size: return context_.define(op.result(), context_.sizes.at(op.tensor)[op.axis]);
      case Opcode::task_count: return task_count(op);
      case Opcode::extreme:
      case Opcode::extent: internal_error("the kernel is not lowered");
      case KW_FUSIBLE:
      case Opcode::reduce:
      case Opcode::scan:
      case Opcode::sort:
      case Opcode::pack:
      case Opcode::scaled_matmul:
        if (!kernel_.is_tile(op.result())) return context_.define(op.result(), compute(context_, op, {}));
        if (context_.schedule(op.result()).stored) emit_nest(context_, op);
    }
  }

  void check(const ir::Op& op, const Reg& condition, const std::string& message, const Regs& values) {
    code_.fail_unless(condition, [&] {
      code_.store(code_.global({file_of(op.location), code_.string(message), code_.index(op.location.line),
                                code_.index(std::ssize(values))}),
                  field_address(offsetof(abi::Frame, fault)));
      for (size_t i = 0; i < values.size(); ++i)
        code_.store(values[i], field_address(offsetof(abi::Frame, fault_values) + i * sizeof(int64_t)));
    });
  }

  /// A row-major tensor.
  struct Dense {
    Regs strides;
    Reg bytes;
    Reg too_large;
  };

  Dense dense(std::span<const ir::Value> sizes, DType dtype) {
    Regs strides(sizes.size());
    Reg count = code_.index(1);
    Reg too_large = code_.truth(false);
    Reg empty = code_.truth(false);
    const auto multiply = [&](const Reg& factor) {
      const auto [product, overflow] = code_.checked_multiply(count, factor.max(1));
      too_large = too_large | overflow;
      empty = empty | factor.equals(0);
      return std::exchange(count, product);
    };
    for (size_t axis = sizes.size(); axis-- > 0;) strides[axis] = multiply(context_.scalar(sizes[axis]));
    multiply(code_.index(size_of(dtype)));
    return {strides, empty.choose(code_.index(0), count), too_large};
  }

  void view(const ir::Op& op) {
    const ir::TensorInfo& tensor = kernel_.tensors[op.tensor];
    const ir::TensorInfo& viewed = kernel_.tensors[tensor.source];
    const std::span<const ir::Value> old_sizes = std::span(op.operands).subspan(tensor.rank);
    const Dense before = dense(old_sizes, viewed.dtype);
    const Dense after = dense(std::span(op.operands).first(tensor.rank), tensor.dtype);
    const Reg old_count = before.bytes.quotient(size_of(tensor.dtype));
    const Reg count = after.too_large.choose(code_.index(INT64_MAX), after.bytes.quotient(size_of(tensor.dtype)));
    check(op, count.equals(old_count), ir::faults::count_differs(viewed), {old_count, count});
    const View source = context_.tensors[tensor.source];
    Reg contiguous = code_.truth(viewed.block == 0);
    for (int axis = 0; axis < viewed.rank; ++axis)
      contiguous = contiguous & (before.bytes.equals(0) | context_.scalar(old_sizes[axis]).equals(1) |
                                 source.strides[axis].equals(before.strides[axis]));
    check(op, contiguous, ir::faults::not_contiguous(viewed), {});
    if (size_of(tensor.dtype) > size_of(viewed.dtype)) {
      const Reg excess = source.base.convert(LLVMPtrToInt, code_.int_type(64)) & (size_of(tensor.dtype) - 1);
      check(op, count.equals(0) | excess.equals(0), ir::faults::misaligned(viewed, tensor.dtype), {});
    }
    context_.tensors[op.tensor] = {source.base, after.strides, tensor.dtype};
  }

  void strided(const ir::Op& op) {
    const ir::TensorInfo& tensor = kernel_.tensors[op.tensor];
    const View& source = context_.tensors[tensor.source];
    View view{source.address(code_, context_.scalars(kernel_.offsets(op))), Regs(tensor.rank, code_.index(0)),
              tensor.dtype};
    view.likely_contiguous = tensor.unit_axis < 0;
    const Regs steps = context_.scalars(kernel_.operands(op, ir::Group::steps));
    for (size_t i = 0, rank = source.strides.size(); i < steps.size(); ++i)
      view.strides[i / rank] = view.strides[i / rank] + steps[i] * source.strides[i % rank];
    if (tensor.unit_axis >= 0) view.strides[tensor.unit_axis] = code_.index(1);
    context_.tensors[op.tensor] = view;
    context_.outgrows_caches[op.tensor] = context_.outgrows_caches[tensor.source];
  }

  void alloc(const ir::Op& op) {
    const ir::TensorInfo& tensor = kernel_.tensors[op.tensor];
    const auto [strides, bytes, too_large] = dense(op.operands, tensor.dtype);
    check(op, ~too_large, ir::faults::too_large(tensor), {});
    const Reg base = code_.call(field(code_.pointer_type(), offsetof(abi::Frame, allocate)), code_.pointer_type(),
                                {frame_, code_.index(op.tensor), bytes});
    check(op, base.differs(code_.zero(code_.pointer_type())), ir::faults::too_large(tensor), {});
    context_.tensors[op.tensor] = {base, strides, tensor.dtype};
    context_.sizes[op.tensor] = context_.scalars(op.operands);
  }

  void pick(const ir::Op& op) {
    const ir::TensorInfo& item = kernel_.tensors[op.tensor];
    LLVMTypeRef word = code_.int_type(64);
    const Reg entry =
        code_.advance(context_.tensors[item.source].base, word, context_.scalar(op.operands[0]) * (1 + 2 * item.rank));
    const auto word_at = [&](int place) { return code_.load(word, code_.advance(entry, word, code_.index(place))); };
    View view{
        .base = code_.load(code_.pointer_type(), entry), .strides = {}, .dtype = item.dtype, .likely_contiguous = true};
    Regs& sizes = context_.sizes[op.tensor] = {};
    for (int axis = 0; axis < item.rank; ++axis) {
      sizes.push_back(word_at(1 + axis));
      view.strides.push_back(word_at(1 + item.rank + axis));
    }
    context_.tensors[op.tensor] = view;
  }

  void print(const ir::Op& op) {
    const int64_t rank = std::ssize(op.operands);
    const Reg sizes = code_.stack(8 * rank);
    for (int64_t axis = 0; axis < rank; ++axis)
      code_.store(context_.scalar(op.operands[axis]), code_.advance_bytes(sizes, 8 * axis));
    const View& tensor = context_.tensors[op.tensor];
    code_.call(field(code_.pointer_type(), offsetof(abi::Frame, print)), LLVMVoidTypeInContext(code_.context()),
               {code_.string(op.message), tensor.base, code_.index(static_cast<int64_t>(tensor.dtype)),
                code_.index(rank), sizes});
  }

  void task_count(const ir::Op& op) {
    Regs arguments = context_.scalars(op.operands);
    const Reg workers = field(code_.int_type(64), offsetof(abi::Frame, workers));
    arguments.push_back(workers * static_cast<int64_t>(context_.options.tunables[kTasksPerThread]));
    context_.define(op.result(), code_.call(field(code_.pointer_type(), offsetof(abi::Frame, task_count)),
                                            code_.int_type(64), arguments));
  }

  /// Of the values that cross a block's edge. Its tiles stay in their buffers.
  Regs scalars_among(std::span<const ir::Value> values) {
    Regs scalars;
    for (const ir::Value value : values)
      if (!kernel_.is_tile(value)) scalars.push_back(context_.scalar(value));
    return scalars;
  }

  void receive(std::span<const ir::Value> values, const Regs& scalars) {
    auto next = scalars.begin();
    for (const ir::Value value : values)
      if (!kernel_.is_tile(value)) context_.define(value, *next++);
  }

  void branch(const ir::Op& op) {
    const auto arm = [&](size_t which) {
      block(op.blocks[which]);
      return scalars_among(op.blocks[which].yields);
    };
    receive(op.results, code_.choose(context_.scalar(op.operands[0]), [&] { return arm(0); }, [&] { return arm(1); }));
  }

  /// Loops count trips rather than indices, which could overflow at the last step.
  struct Range {
    Reg begin, step, trips;

    Reg index(const Reg& trip) const { return begin + trip * step; }
  };

  Range range(const ir::Op& op, size_t index) {
    const Regs bounds =
        context_.scalars(std::span(op.operands).subspan(index * ir::kRangeOperands, ir::kRangeOperands));
    // A check reports a bad step, but in a merged loop it runs later than this division.
    const Reg step = bounds[2].max(bounds[2].alignment());
    const Reg trips = (bounds[1] - bounds[0] - 1).quotient(step) + 1;
    return {bounds[0], step,
            (bounds[0] < bounds[1]).choose((trips < 0).choose(trips.like(INT64_MAX), trips), trips.like(0))};
  }

  void burn_fuel(const Reg& work) {
    const Reg left = field(code_.int_type(64), offsetof(abi::Frame, fuel)) - work;
    code_.store(left, field_address(offsetof(abi::Frame, fuel)));
    ask_runtime_when(left < 0, offsetof(abi::Frame, refuel));
  }

  /// Calls one of the frame's functions that say whether to stop.
  void ask_runtime_when(const Reg& condition, size_t function) {
    code_.when_rarely(condition, [&] {
      const Reg status = code_.call(field(code_.pointer_type(), function), code_.int_type(32), {frame_});
      code_.fail_unless(status.equals(0), [] {});
    });
  }

  int64_t fuel_for(const ir::Block& block) const {
    return static_cast<int64_t>(std::clamp<double>(analysis::estimate_work(kernel_, block), 1, abi::kFuel));
  }

  /// A loop of the kernel, which burns fuel so that it can be interrupted. One with light trips does so for many at
  /// once, which leaves its innermost loop as it would be without.
  Regs metered_loop(const ir::Block& block, const Reg& begin, const Reg& end, const Regs& initial,
                    const std::function<Regs(const Reg&, const Regs&)>& body) {
    const int64_t work = fuel_for(block);
    // The estimate for any loop around it has all of such a loop's work.
    if (const std::optional<int64_t> trips = (end - begin).known(); trips && *trips <= abi::kFuel / work)
      return code_.loop(begin, end, 1, initial, body);
    if (work >= kHeavyTrip)
      return code_.loop(begin, end, 1, initial, [&](const Reg& trip, const Regs& carried) {
        burn_fuel(code_.index(work));
        return body(trip, carried);
      });
    const int64_t stint = abi::kFuel / work;
    return code_.loop(begin, end, stint, initial, [&](const Reg& first, const Regs& carried) {
      const Reg trips = (end - first).min(stint);
      burn_fuel(trips * work);
      return code_.loop(first, first + trips, 1, carried, body);
    });
  }

  Regs trip_of(const ir::Block& body, const Reg& index, const Regs& carried) {
    context_.define(body.arguments[0], index);
    receive(std::span(body.arguments).subspan(1), carried);
    block(body);
    return scalars_among(body.yields);
  }

  void while_loop(const ir::Op& op) {
    constexpr int64_t kTripsBetweenWaits = 1024;
    const ir::Block& body = op.blocks[0];
    const Range indices = range(op, 0);
    // Whether to go on, the number of the trip, and then what the loop carries.
    const auto state = [&](const Reg& trip, Regs carried) {
      carried.insert(carried.begin(), {carried[0] & (trip < indices.trips), trip});
      return carried;
    };
    const Regs initial = state(code_.index(0), scalars_among(kernel_.operands(op, ir::Group::initial)));
    const Regs last = code_.loop_while(initial, [&](const Regs& now) {
      const Reg following = now[1] + 1;
      burn_fuel(code_.index(fuel_for(body)));
      if (contains(body, Opcode::atomic))
        ask_runtime_when(following.remainder(kTripsBetweenWaits).equals(0), offsetof(abi::Frame, wait));
      return state(following, trip_of(body, indices.index(now[1]), {now.begin() + 2, now.end()}));
    });
    receive(op.results, {last.begin() + 2, last.end()});
  }

  void loop(const ir::Op& op) {
    const ir::Block& body = op.blocks[0];
    const Range indices = range(op, 0);
    const Regs initial = scalars_among(kernel_.operands(op, ir::Group::initial));
    receive(op.results,
            metered_loop(body, code_.index(0), indices.trips, initial, [&](const Reg& trip, const Regs& carried) {
              return trip_of(body, indices.index(trip), carried);
            }));
  }

  void parallel(const ir::Op& op) {
    const ir::Block& body = op.blocks[0];
    std::vector<Range> ranges;
    Reg count = code_.index(1);
    for (size_t i = 0; i < body.arguments.size(); ++i) {
      const auto [product, overflow] = code_.checked_multiply(count, ranges.emplace_back(range(op, i)).trips);
      count = overflow.choose(count.like(INT64_MAX), product);
    }
    const auto iteration = [&](Reg flat, const Regs& none) {
      for (size_t i = ranges.size(); i-- > 0;) {
        // Pinned, or LLVM's strength reduction may repeat the division in an inner loop.
        const Reg trip = code_.pin(i == 0 ? flat : flat.remainder(ranges[i].trips.max(1)));
        context_.define(body.arguments[i], ranges[i].index(trip));
        flat = flat.quotient(ranges[i].trips.max(1));
      }
      block(body);
      return none;
    };
    // Inside another parallel loop, the threads are taken.
    if (context_.thread_scratch) return receive({}, metered_loop(body, code_.index(0), count, {}, iteration));

    LLVMTypeRef pointer = code_.pointer_type();
    const auto [task, closure] = code_.closure(
        "kw_task", {pointer, pointer, code_.int_type(64), code_.int_type(64)}, [&](const Regs& arguments) {
          const Reg outer_frame = std::exchange(frame_, arguments[1]);
          context_.thread_scratch = field(pointer, offsetof(abi::Frame, scratch));
          metered_loop(body, arguments[2], arguments[3], {}, iteration);
          context_.thread_scratch = {};
          frame_ = outer_frame;
        });
    const Reg work = code_.index(static_cast<int64_t>(
        std::min(analysis::estimate_work(kernel_, body) * context_.options.tunables[kWorkScale], 1e15)));
    const Reg status = code_.call(field(pointer, offsetof(abi::Frame, run_parallel)), code_.int_type(32),
                                  {frame_, task, closure, count, work});
    code_.fail_unless(status.equals(0), [] {});
  }

  Context& context_;
  Code& code_;
  const ir::Kernel& kernel_;
  Reg frame_;
  std::map<std::string, Reg> files_;
};

}  // namespace

void emit_kernel(Code& code, const ir::Kernel& kernel, const CompileOptions& options) {
  Context context(code, kernel, options);
  KernelEmitter(context).emit();
}

}  // namespace kw::cpu
