#include "backend/cuda/nests.h"

#include <algorithm>

namespace kw::cuda {
namespace {

using ir::Opcode;
using Mode = Traversal::Mode;

Position whole(Position run) {
  run.count = std::to_string(run.lanes);
  return run;
}

void emit_concat(Context& context, const ir::Op& op) {
  std::string start = "0";
  for (const ir::Value part : op.operands) {
    const Shape& shape = context.shape(part);
    const ThreadLayout layout = tile_layout(shape, ir::innermost_axis(shape), context.widest_run, context.warps);
    Traversal(context.out, layout, context.extents(part), Mode::rolled).runs({[&](const Position& position) {
      Position place = position;
      place.index[op.axis] = plus(start, place.index[op.axis]);
      place.is_aligned = place.axis != op.axis;
      context.buffer(op.result()).store(context.out, place, read(context, part, position));
    }});
    start = context.out.index(plus(start, context.extents(part)[op.axis]));
  }
}

/// Single elements are written by one warp, 32 at a time along `axis`. Lanes that name the same place take turns.
void scatter_elements(Context& context, const ir::Op& op, const Expressions& outer, int axis) {
  Source& out = context.out;
  const Expressions extents = context.extents(op.operands[0]);
  out.repeat(fmt::format("({} + {}) / {}", extents[axis], kWarpThreads - 1, kWarpThreads), Unroll::never,
             [&](const std::string& trip) {
               Position position{outer};
               position.index.push_back(out.index(fmt::format("{} * {} + thread", trip, kWarpThreads)));
               position.index.resize(extents.size(), "0");
               std::string exists;
               for (size_t i = axis; i < extents.size(); ++i)
                 exists = both(exists, position.index[i] + " < " + extents[i]);
               const std::string place = out.fresh('p');
               out.line("const void* {} = nullptr;", place);
               out.when(exists, [&] {
                 out.when(read_mask(context, op, position), [&] {
                   const std::string element =
                       context.tensors[op.tensor].element(place_in_tensor(context, op, position).index);
                   out.line("{} = &{};", place, element);
                 });
               });
               out.scope(
                   fmt::format("KW_ROLLED for (int turn = kw::turn_at({}); kw::is_any_left(turn); --turn)", place),
                   [&] { out.when("turn == 0", [&] { emit_update(context, op, position); }); });
             });
}

/// Windows are written one after another, since they may overlap. The same thread has the same place in each.
void emit_scatter(Context& context, const ir::Op& op) {
  const ir::Value tile = op.operands[0];
  const int leading = context.kernel.index_rank(op);
  const Expressions extents = context.extents(tile);
  const bool windows_shift = std::ranges::any_of(context.kernel.offsets(op).last(context.kernel.window_rank(op)),
                                                 [&](ir::Value offset) { return context.kernel.is_tile(offset); });
  const int innermost = ir::innermost_axis(context.shape(tile));
  const bool has_elements = innermost < leading && element_count(context.shape(tile)) > 1;
  Expressions outer;
  const std::function<void()> next_axis = [&] {
    if (std::ssize(outer) < (has_elements ? innermost : leading))
      return context.out.repeat(extents[outer.size()], Unroll::never, [&](const std::string& index) {
        outer.push_back(index);
        next_axis();
      });
    if (has_elements) return scatter_elements(context, op, outer, innermost);
    const Expressions window(extents.begin() + leading, extents.end());
    Traversal(context.out, op.schedule.threads.value(), window.empty() ? Expressions{"1"} : window, Mode::rolled)
        .runs({[&](Position position) {
          position.index.resize(window.size());
          position.index.insert(position.index.begin(), outer.begin(), outer.end());
          if (position.axis >= 0) position.axis += leading;
          emit_update(context, op, position);
        }});
    if (windows_shift) context.out.line("__syncthreads();");
  };
  context.out.when(has_elements ? fmt::format("thread < {}", kWarpThreads) : "", next_axis);
}

void update(Context& context, const ir::Op& write, const Position& position, Known known) {
  Lanes value = read(context, write.operands[0], position, std::move(known));
  const Position place = place_in_tensor(context, write, position);
  const View tensor = tensor_of(context, write, place);
  if (write.code == Opcode::scatter && write.combiner != Opcode::store) {
    const Lanes old = tensor.load(context.out, place);
    const std::string before = tensor.dtype == boolean ? cast_of(old.at_lane(), i8, boolean) : old.at_lane();
    value = define(context.out, tensor.dtype, position.lanes, old.varies,
                   arithmetic(write.combiner, tensor.dtype, {before, value.at_lane()}));
  }
  tensor.store(context.out, place, value);
}

void start_copies(Context& context, const ir::Op& root) {
  const View to = context.buffer(root.result());
  const Visitor visitor{[&](const Position& run) { fetch(context, root, run, to, whole(run)); }};
  const Traversal traversal(context.out, root.schedule.threads.value(), context.extents(root.result()), Mode::filling);
  const bool has_rows = root.code == Opcode::gather && !context.kernel.operand(root, ir::Group::mask) &&
                        root.schedule.threads.value().axis >= context.kernel.index_rank(root);
  context.out.versions([&] {
    traversal.lines([&](const Line& line) {
      // NVIDIA's compiler would read a row's offsets again after each copy.
      ir::ValueMap<std::string> offsets;
      for (const ir::Value offset : has_rows ? context.kernel.offsets(root) : std::span<const ir::Value>()) {
        if (!context.kernel.is_tile(offset)) continue;
        const std::string& name = offsets[offset] = context.out.fresh('o');
        context.out.line("{} {} = 0;", type_name(context.dtype(offset)), name);
        context.out.when(line.exists,
                         [&] { context.out.line("{} = {};", name, read_index(context, root, offset, line)); });
      }
      context.line_offsets = std::move(offsets);
      traversal.runs_of_line(line, visitor);
      context.line_offsets.clear();
    });
  });
}

}  // namespace

void emit_fetch(Context& context, const ir::Op& root, int first_thread) {
  Source& out = context.out;
  const int threads = context.warps * kWarpThreads;
  out.line("// Line {}: {}, to {}", root.location.line, name_of(root.code), context.buffer(root.result()).base);
  out.repeat(std::to_string(threads / (threads - first_thread)), Unroll::never, [&](const std::string& share) {
    out.scope("", [&] {
      out.line("const int thread = kw::thread_index() - {} * {};", share, threads - first_thread);
      start_copies(context, root);
    });
  });
}

void emit_update(Context& context, const ir::Op& write, const Position& position, Known known) {
  context.out.when(read_mask(context, write, position), [&] { update(context, write, position, std::move(known)); });
}

Expressions extents_for_registers(const Context& context, const ir::Op* op, ir::Value tile) {
  const auto is_evaluated = [&](const ir::Op& reader, ir::Value operand) {
    return reader.code != Opcode::matmul || reads_in_place(context.kernel, reader, operand);
  };
  const auto is_unsafe = [](const ir::Op* each) {
    return is_access(each->code) || each->code == Opcode::slice || each->code == Opcode::concat;
  };
  if (op != nullptr && std::ranges::any_of(context.nests.members(*op, is_evaluated), is_unsafe))
    return context.extents(tile);
  Expressions capacities;
  for (const int64_t capacity : context.shape(tile)) capacities.push_back(std::to_string(capacity));
  return capacities;
}

Traversal traversal_of(Context& context, const ir::Op& root, const Expressions& corner) {
  const ir::Value tile = ir::Kernel::accessed(root);
  const ThreadLayout& layout = root.schedule.threads.value();
  if (root.code != Opcode::store && context.buffer(root.result()).is_in_registers)
    return {context.out, layout, extents_for_registers(context, &root, tile), Mode::to_registers, corner};
  return {context.out, layout, context.extents(tile), root.schedule.unrolled ? Mode::unrolled : Mode::rolled, corner};
}

Visitor result_writer(Context& context, const ir::Op& root, const std::function<Known(const Position&)>& known) {
  if (root.code == Opcode::store)
    return {[&context, &root, known](const Position& run) {
      emit_update(context, root, run, known ? known(run) : Known());
    }};
  const View to = context.buffer(root.result());
  Visitor visitor{[&context, &root, known, to](const Position& run) {
    const Lanes value = compute(context, root, run, known ? known(run) : Known());
    if (to.swizzled_lines == 0) return to.store(context.out, run, value);
    to.store(context.out, whole(run), padded(context, value, run, to.dtype, to.dtype));
  }};
  // Registers that were left as they are would have to be kept all through the kernel.
  if (to.is_in_registers)
    visitor.outside = [&context, to](const Position& run) { to.store(context.out, run, {type_name(to.dtype) + "()"}); };
  if (to.swizzled_lines > 0)
    visitor.outside = [&context, &shape = context.shape(root.result()), to](const Position& run) {
      context.out.when(fmt::format("{} < {} && {} < {}", run.index[0], shape[0], run.index[1], shape[1]),
                       [&] { to.store(context.out, run, {type_name(to.dtype) + "()"}); });
    };
  return visitor;
}

void emit_nest(Context& context, const ir::Op& root) {
  if (root.code == Opcode::copy && context.buffer_of(root.operands[0]) == context.buffer_of(root.result())) return;
  const int stages = is_write(root.code) ? 0 : context.kernel.buffers[context.buffer_of(root.result())].stages;
  if (stages > 1) return;  // an earlier trip has done it
  context.barriers.prepare(context.barriers.accesses_of(root));
  if (stages == 1) {
    emit_fetch(context, root);
    return context.out.line("kw::commit_copies();");
  }
  const ir::Op* matmul = context.nests.matmul_of(root);
  context.out.line("// Line {}: {}{}, to {}", root.location.line,
                   matmul != nullptr && matmul != &root ? "matmul and " : "", name_of(root.code),
                   is_write(root.code) ? context.tensors[root.tensor].base : context.buffer(root.result()).base);
  context.out.scope("", [&] {
    context.out.line("const int thread = kw::thread_index();");
    if (matmul != nullptr) return emit_matmul(context, root, *matmul);
    if (works_along_axis(root.code)) return emit_along_axis(context, root);
    if (root.code == Opcode::concat && context.buffer(root.result()).swizzled_lines == 0)
      return emit_concat(context, root);
    context.out.versions([&] {
      root.code == Opcode::scatter ? emit_scatter(context, root)
                                   : traversal_of(context, root).runs(result_writer(context, root));
    });
  });
}

}  // namespace kw::cuda
