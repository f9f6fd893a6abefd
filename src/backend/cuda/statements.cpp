#include "backend/cuda/statements.h"

#include <algorithm>
#include <utility>

#include "analysis/queries.h"
#include "backend/cuda/nests.h"
#include "backend/cuda/operands.h"
#include "ir/faults.h"

namespace kw::cuda {

using ir::Opcode;

namespace {

bool is_retyped(const ir::Kernel& kernel, int tensor) {
  return std::ranges::any_of(kernel.tensors, [&, &own = kernel.tensors[tensor]](const ir::TensorInfo& other) {
    return other.memory == own.memory && other.dtype != own.dtype;
  });
}

/// The two indices of a parallel loop that step over the tiles of a large matmul. Blocks that work on a square of those
/// share the most in the cache. That changes which task fails first, so the tasks must not look at data.
std::optional<std::array<size_t, 2>> tiles_of_product(const ir::Kernel& kernel, const ir::Op& parallel) {
  std::vector<size_t> found;
  for (size_t i = 0; i < ir::index_count(parallel); ++i)
    if (kernel.known(parallel.operands[i * ir::kRangeOperands + 2]).value_or(1) >= kWarpgroupRows) found.push_back(i);
  const auto is_tile = [&](ir::Value each) { return kernel.is_tile(each); };
  const bool reads_scalars = analysis::any_op(parallel, [&](const ir::Op& op) {
    return has_one_result(op.code) && !is_tile(op.result()) &&
           (is_access(op.code) || std::ranges::any_of(op.operands, is_tile));
  });
  if (found.size() != 2 || reads_scalars || !contains(parallel.blocks[0], Opcode::matmul)) return std::nullopt;
  return std::array{found[0], found[1]};
}

}  // namespace

void Statements::block(const ir::Block& block) {
  const std::string top = place_.pool_top;
  for (const ir::Op& op : block.ops) operation(op);
  place_.pool_top = top;
}

void Statements::operation(const ir::Op& op) {
  if (op.code == Opcode::atomic) return atomic(op);
  if (op.schedule.threads) return emit_nest(context_, op);
  if (!is_control(op.code) && !is_root(kernel_, op)) return;
  if (!is_control(op.code)) context_.barriers.prepare(context_.barriers.accesses_of(op));
  // A thread by itself has no barriers, and C++ assumes that elements of two types lie apart.
  if (is_access(op.code) && is_retyped(kernel_, op.tensor)) out_.line(R"(asm volatile("" ::: "memory");)");
  switch (op.code) {
    case Opcode::loop: return loop(op);
    case Opcode::branch: return branch(op);
    case Opcode::alloc: return alloc(op);
    case Opcode::view: return view(op);
    case Opcode::pick: return pick(op);
    case Opcode::print: return print(op);
    case Opcode::size: return define(op.result(), fmt::format("{}_entry[{}]", tensor_name(op.tensor), 1 + op.axis));
    case Opcode::store:
    case Opcode::scatter: return by_one_thread([&] { emit_update(context_, op, {}); });
    case Opcode::check:
      return check({CheckSite::Kind::check, op.location, op.message}, context_.scalar(op.operands[0]),
                   context_.scalars(std::span(op.operands).subspan(1)));
    case Opcode::parallel:  // inside another, which has taken the blocks
      return tasks(op, [&](const std::string& count, const std::string& task, const Source::Body& body) {
        out_.scope(fmt::format("for (kw::i64 {0} = 0; {0} < {1}; ++{0})", task, count),
                   [&] { context_.barriers.repeating(false, body); });
      });
    case Opcode::atomic:
    case Opcode::reduce:
    case Opcode::scan:
    case Opcode::sort:
    case Opcode::extent:
    case Opcode::pack:
    case Opcode::scaled_matmul:
    case Opcode::extreme:
    case Opcode::strided:
    case Opcode::task_count: internal_error(fmt::format("{} has no thread layout", name_of(op.code)));
    case KW_FUSIBLE: return is_map(op.code) ? scalar_map(op) : define(op.result(), compute(context_, op, {}).name);
  }
}

void Statements::scalar_map(const ir::Op& op) {
  // NVRTC's time is exponential in how deeply the minima and maxima of extents are nested, so it sees only a few.
  constexpr int kMostNestedBounds = 6;
  std::string expression = map_of(kernel_, context_.nests, op, context_.scalars(op.operands));
  int depth = 0;
  for (const ir::Value operand : op.operands) depth = std::max(depth, nested_bounds_[operand]);
  if ((op.code == Opcode::min || op.code == Opcode::max) && context_.dtype(op.result()) == i64) ++depth;
  if (depth > kMostNestedBounds) expression = fmt::format("kw::opaque({})", expression);
  nested_bounds_[op.result()] = depth > kMostNestedBounds ? 0 : depth;
  define(op.result(), expression);
}

void Statements::define(ir::Value scalar, const std::string& expression) {
  out_.line("const {} {} = {};", type_name(context_.dtype(scalar)), context_.scalar(scalar), expression);
}

std::string Statements::name_i64(const std::string& expression) {
  std::string name = out_.fresh('n');
  out_.line("const kw::i64 {} = {};", name, expression);
  return name;
}

std::string Statements::tensor_name(int index) const {
  return fmt::format("{}_{}", identifier(kernel_.tensors[index].name), index);
}

void Statements::by_one_thread(const Source::Body& body) { out_.when(place_.exit.empty() ? "thread == 0" : "", body); }

void Statements::parameters() {
  int next = 0;
  const auto argument = [&] { return fmt::format("arguments.at[{}]", next++); };
  for (const ir::Value size : kernel_.sizes) define(size, argument());
  for (const ir::Parameter& parameter : kernel_.parameters) {
    if (!parameter.is_tensor()) {
      const DType dtype = context_.dtype(parameter.scalar);
      define(parameter.scalar, fmt::format("{}({})",
                                           dtype == f32   ? "kw::from_bits"
                                           : dtype == f64 ? "__longlong_as_double"
                                                          : type_name(dtype),
                                           argument()));
      continue;
    }
    const ir::TensorInfo& tensor = kernel_.tensors[parameter.tensor];
    const bool is_list = tensor.role == ir::Role::list;
    View& view = context_.tensors[parameter.tensor] = {tensor_name(parameter.tensor), {}, tensor.dtype};
    view.sizes = context_.scalars(tensor.shape);
    out_.line("auto* const {} = kw::global<{}{}>({});", view.base, is_read_only(tensor.role) ? "const " : "",
              type_name(is_list ? i64 : tensor.dtype), argument());
    for (int axis = 0; axis < tensor.rank && !is_list; ++axis) view.strides.push_back(argument());
    if (tensor.block > 0) {
      view.blocked_axis = tensor.unit_axis;
      view.block = tensor.block;
      view.strides[2 * tensor.rank - 3 - tensor.unit_axis] =
          fmt::format("{}LL", tensor.block);  // the matrix's other axis
    } else if (tensor.unit_axis >= 0 && !is_list) {
      view.strides[tensor.unit_axis] = "1";
    }
  }
}

size_t Statements::add_site(CheckSite site) {
  module_.sites.push_back(std::move(site));
  return module_.sites.size();
}

void Statements::check(CheckSite site, const std::string& condition, const Expressions& values) {
  site.value_count = values.size();
  const int line = site.location.line;
  Expressions arguments{"frame.control", "frame.report", "phase", place_.task,
                        fmt::format("int(frame.first_site) + {}", add_site(std::move(site)))};
  arguments.insert(arguments.end(), values.begin(), values.end());
  const bool is_alone = !place_.exit.empty();
  out_.line("if (!{}) {{ {}kw::fail({}); {}{}; }}  // line {}", grouped(condition), is_alone ? "" : "if (thread == 0) ",
            fmt::join(arguments, ", "), place_.before_failing, is_alone ? "goto " + place_.exit : "return", line);
}

Statements::Dense Statements::dense(std::span<const ir::Value> sizes, DType dtype) {
  Expressions strides(sizes.size());
  std::string count = "1", is_empty = "false";
  for (size_t axis = sizes.size(); axis-- > 0;) {
    strides[axis] = count;
    count = name_i64(fmt::format("kw::saturating_mul({}, kw::max({}, 1LL))", count, context_.scalar(sizes[axis])));
    is_empty += fmt::format(" || {} == 0", context_.scalar(sizes[axis]));
  }
  return {strides, name_i64(fmt::format("kw::saturating_mul({0}, {1}) == {2} ? {2} : {3} ? 0 : {0}", count,
                                        size_of(dtype), "kw::greatest<kw::i64>", is_empty))};
}

/// The fences make it sequentially consistent for the whole block, which is what holds a lock.
void Statements::atomic(const ir::Op& op) {
  const bool is_alone = !place_.exit.empty();
  const auto fence = [&] { out_.line("__threadfence();{}", is_alone ? "" : " __syncthreads();"); };
  fence();
  if (op.schedule.threads) {
    emit_nest(context_, op);
    return fence();
  }
  if (is_alone) {
    define(op.result(), compute(context_, op, {}).name);
    return fence();
  }
  context_.barriers.prepare(context_.barriers.accesses_of(op));
  const std::string passed = context_.buffer(op.schedule.work).base + "[0]";
  by_one_thread([&] { out_.line("{} = {};", passed, compute(context_, op, {}).name); });
  fence();
  define(op.result(), passed);
}

void Statements::alloc(const ir::Op& op) {
  context_.barriers.settle();  // an earlier tensor may have had these bytes
  const ir::TensorInfo& tensor = kernel_.tensors[op.tensor];
  const auto [strides, count] = dense(op.operands, tensor.dtype);
  const std::string end =
      name_i64(fmt::format("{} + (kw::min(kw::saturating_mul({}, {}), 1LL << 60) + 127) / 128 * 128", place_.pool_top,
                           count, size_of(tensor.dtype)));
  check({place_.is_in_task ? CheckSite::Kind::block_memory : CheckSite::Kind::grid_memory, op.location,
         ir::faults::too_large(tensor)},
        fmt::format("{} <= frame.{}.bytes", end, place_.is_in_task ? "of_first_block" : "of_grid"), {end});
  context_.tensors[op.tensor] = {.base = tensor_name(op.tensor),
                                 .strides = strides,
                                 .dtype = tensor.dtype,
                                 .sizes = context_.scalars(op.operands)};
  out_.line("auto* const {} = reinterpret_cast<{}*>({}_pool + {});", tensor_name(op.tensor), type_name(tensor.dtype),
            place_.is_in_task ? "block" : "grid", std::exchange(place_.pool_top, end));
}

void Statements::view(const ir::Op& op) {
  const ir::TensorInfo& tensor = kernel_.tensors[op.tensor];
  const ir::TensorInfo& viewed = kernel_.tensors[tensor.source];
  const std::span<const ir::Value> old_sizes = std::span(op.operands).subspan(tensor.rank);
  const Dense before = dense(old_sizes, viewed.dtype),
              after = dense(std::span(op.operands).first(tensor.rank), tensor.dtype);
  const std::string room =
      name_i64(fmt::format("{} * {} / {}", before.count, size_of(viewed.dtype), size_of(tensor.dtype)));
  check({CheckSite::Kind::check, op.location, ir::faults::count_differs(viewed)}, room + " == " + after.count,
        {room, after.count});
  const View source = context_.tensors[tensor.source];
  std::string contiguous = fmt::to_string(viewed.block == 0);
  for (int axis = 0; axis < viewed.rank; ++axis)
    contiguous += fmt::format(" && ({} == 0 || {} == 1 || {} == {})", before.count, context_.scalar(old_sizes[axis]),
                              source.strides[axis], before.strides[axis]);
  check({CheckSite::Kind::check, op.location, ir::faults::not_contiguous(viewed)}, contiguous, {});
  if (size_of(tensor.dtype) > size_of(viewed.dtype))
    check({CheckSite::Kind::check, op.location, ir::faults::misaligned(viewed, tensor.dtype)},
          fmt::format("{} == 0 || kw::u64({}) % {} == 0", room, source.base, size_of(tensor.dtype)), {});
  context_.tensors[op.tensor] = {tensor_name(op.tensor), after.strides, tensor.dtype};
  out_.line("auto* const {} = reinterpret_cast<{}{}*>({});", tensor_name(op.tensor),
            is_read_only(kernel_.tensors[kernel_.root(op.tensor)].role) ? "const " : "", type_name(tensor.dtype),
            source.base);
}

void Statements::pick(const ir::Op& op) {
  const ir::TensorInfo& item = kernel_.tensors[op.tensor];
  View& view = context_.tensors[op.tensor] = {
      .base = tensor_name(op.tensor), .strides = {}, .dtype = item.dtype, .may_be_contiguous = true};
  out_.line("auto* const {}_entry = {} + {} * {};", view.base, context_.tensors[item.source].base,
            context_.scalar(op.operands[0]), 1 + 2 * item.rank);
  out_.line("auto* const {0} = kw::global<const {1}>({0}_entry[0]);", view.base, type_name(item.dtype));
  for (int axis = 0; axis < item.rank; ++axis)
    view.strides.push_back(name_i64(fmt::format("{}_entry[{}]", view.base, 1 + item.rank + axis)));
}

void Statements::print(const ir::Op& op) {
  const View& tensor = context_.tensors[op.tensor];
  Expressions head = context_.scalars(op.operands);
  head.insert(head.begin(),
              std::to_string(add_site({CheckSite::Kind::print, op.location, op.message, head.size(), tensor.dtype})));
  by_one_thread([&] {
    const std::string count = dense(op.operands, tensor.dtype).count;
    out_.line("kw::print<{}>(frame, {{{}}}, {}, {} * {});", head.size(), fmt::join(head, ", "), tensor.base, count,
              size_of(tensor.dtype));
  });
}

void Statements::hand_over(std::span<const ir::Value> from, const ir::Values& to) {
  for (size_t i = 0; i < from.size(); ++i)
    if (!kernel_.is_tile(from[i])) out_.line("{} = {};", context_.scalar(to[i]), context_.scalar(from[i]));
}

void Statements::declare_results(const ir::Op& op) {
  for (const ir::Value result : op.results)
    if (!kernel_.is_tile(result)) out_.line("{} {};", type_name(context_.dtype(result)), context_.scalar(result));
}

void Statements::branch(const ir::Op& op) {
  declare_results(op);
  const auto arm = [&](size_t which) -> Source::Body {
    if (which == 1 && op.blocks[1].ops.empty() && op.results.empty()) return {};
    return [&, which] {
      context_.barriers.optional([&] {
        block(op.blocks[which]);
        hand_over(op.blocks[which].yields, op.results);
      });
    };
  };
  out_.when(context_.scalar(op.operands[0]), arm(0), arm(1));
}

std::string Statements::trips(const ir::Op& op, size_t index) {
  const auto range = std::span(op.operands).subspan(index * ir::kRangeOperands, ir::kRangeOperands);
  return name_i64(fmt::format("kw::trips({})", fmt::join(context_.scalars(range), ", ")));
}

void Statements::define_index(const ir::Op& op, size_t index, const std::string& trip) {
  const ir::Value begin = op.operands[index * ir::kRangeOperands], step = op.operands[index * ir::kRangeOperands + 2];
  std::string value = kernel_.known(step) == 1 ? trip : fmt::format("kw::mul({}, {})", trip, context_.scalar(step));
  if (kernel_.known(begin) != 0) value = fmt::format("kw::add({}, {})", context_.scalar(begin), value);
  define(op.blocks[0].arguments[index], value);
}

void Statements::loop(const ir::Op& op) {
  const ir::Block& body = op.blocks[0];
  declare_results(op);
  hand_over(std::span(op.operands).subspan(ir::kRangeOperands), op.results);
  const std::string count = trips(op, 0), trip = out_.fresh('n');
  const auto one_trip = [&] {
    define_index(op, 0, trip);
    for (size_t i = 0; i < op.results.size(); ++i)
      if (!kernel_.is_tile(op.results[i])) define(body.arguments[1 + i], context_.scalar(op.results[i]));
    block(body);
    hand_over(body.yields, op.results);
  };
  if (!fetched_ahead(kernel_, op).empty()) return loop_with_copies_ahead(op, trip, count, one_trip);
  const std::string goes_on = both(trip + " < " + count, op.is_while ? context_.scalar(op.result()) : "");
  out_.scope(fmt::format("KW_ROLLED for (kw::i64 {0} = 0; {1}; ++{0})", trip, goes_on), [&] {
    // It may be waiting for a lock that a failed task holds.
    if (op.is_while && contains(body, Opcode::atomic)) {
      if (place_.exit.empty())
        out_.line("if (__syncthreads_or(thread == 0 && kw::has_any_failed(frame))) return;");
      else
        out_.line("if (kw::has_any_failed(frame)) goto {};", place_.exit);
    }
    context_.barriers.repeating(false, one_trip);
  });
}

void Statements::tasks(const ir::Op& op,
                       const std::function<void(const std::string&, const std::string&, const Source::Body&)>& loop) {
  Expressions counts;
  std::string total;
  for (size_t i = 0; i < ir::index_count(op); ++i) {
    counts.push_back(trips(op, i));
    total = i == 0 ? counts[0] : name_i64(fmt::format("kw::saturating_mul({}, {})", total, counts[i]));
  }
  const std::string task = out_.fresh('n');
  loop(total, task, [&] {
    Expressions indices(counts.size(), task);
    for (size_t i = counts.size(); i-- > 1;) {
      indices[i - 1] = name_i64(fmt::format("kw::u64({}) / {}", indices[i], counts[i]));
      indices[i] = fmt::format("{} - {} * {}", indices[i], indices[i - 1], counts[i]);
    }
    if (const auto pair = tiles_of_product(kernel_, op)) {
      for (const size_t i : *pair) {
        const std::string name = out_.fresh('n');
        out_.line("kw::i64 {} = {};", name, std::exchange(indices[i], name));
      }
      const auto [outer, inner] = *pair;
      out_.line("kw::in_bands({}, {}, {}, {});", indices[outer], indices[inner], counts[outer], counts[inner]);
    }
    for (size_t i = 0; i < counts.size(); ++i) define_index(op, i, indices[i]);
    block(op.blocks[0]);
  });
}

}  // namespace kw::cuda
