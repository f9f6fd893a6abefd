#include "backend/cuda/elements.h"

#include <algorithm>

#include "backend/cuda/operands.h"
#include "ir/typing.h"

namespace kw::cuda {
namespace {

using ir::Opcode;

/// Where a tile of `shape` is read when it is broadcast to `position`.
Position broadcast_from(Position position, const Shape& shape) {
  const auto skipped = static_cast<int>(position.index.size() - shape.size());
  position.index.erase(position.index.begin(), position.index.begin() + skipped);
  position.axis -= skipped;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    if (shape[axis] == 1) position.index[axis] = "0";
  const bool keeps_run = position.axis >= 0 && position.axis < std::ssize(shape) && shape[position.axis] > 1;
  return keeps_run ? position : Position{.index = position.index, .slot = position.line_slot};
}

/// Nothing if the run would not be one in the operand.
std::optional<Position> before_reshaping(Context& context, const ir::Op& op, const Position& position) {
  const Shape &from = context.shape(op.operands[0]), &to = context.shape(op.result());
  const std::vector<ir::AxisGroup> groups = ir::reshape_groups(from, to);
  Position before = position;
  for (const ir::AxisGroup& group : groups) {
    if (position.axis < group.to_begin || position.axis >= group.to_end) continue;
    const auto holds_whole_runs = [&](const Shape& shape, int begin, int end) {
      return end - begin == 1 || (position.is_aligned && shape[end - 1] % position.lanes == 0);
    };
    if (group.from_begin == group.from_end || position.axis + 1 < group.to_end ||
        !holds_whole_runs(from, group.from_begin, group.from_end))
      return std::nullopt;
    before.axis = group.from_end - 1;
    before.is_aligned = position.is_aligned && holds_whole_runs(to, group.to_begin, group.to_end);
    if (!before.is_aligned && group.from_end - group.from_begin > 1) return std::nullopt;
  }
  before.index.assign(from.size(), "0");
  for (const ir::AxisGroup& group : groups) {
    if (group.from_begin == group.from_end) continue;
    std::string rest = "0";
    for (int axis = group.to_begin; axis < group.to_end; ++axis)
      rest = plus(times(rest, std::to_string(to[axis])), position.index[axis]);
    rest = context.out.index(rest);
    for (int axis = group.from_end; --axis > group.from_begin; rest = fmt::format("{} / {}", rest, from[axis]))
      before.index[axis] = context.out.index(fmt::format("{} % {}", rest, from[axis]));
    before.index[group.from_begin] = context.out.index(rest);
  }
  return before;
}

/// Where an operation that only rearranges its one operand reads that, if it reads a run there.
std::optional<Position> before_rearranging(Context& context, const ir::Op& op, const Position& position) {
  if (op.code == Opcode::reshape) return before_reshaping(context, op, position);
  Position before = position;
  if (op.code == Opcode::transpose) {
    for (size_t axis = 0; axis < op.order.size(); ++axis) before.index[op.order[axis]] = position.index[axis];
    if (position.axis >= 0) before.axis = op.order[position.axis];
    return before;
  }
  if (op.code != Opcode::slice) return std::nullopt;
  const std::span<const ir::Value> offsets = context.kernel.offsets(op);
  for (size_t axis = 0; axis < offsets.size(); ++axis)
    before.index[axis] = context.out.index(plus(position.index[axis], context.as_int(offsets[axis])));
  if (position.axis >= 0 && context.kernel.known(offsets[position.axis]).value_or(1) % position.lanes != 0)
    before.is_aligned = false;
  return before;
}

bool stays_in_one_part(const ir::Kernel& kernel, const ir::Op& concat, const Position& position) {
  return position.axis != concat.axis ||
         (position.is_aligned && std::all_of(concat.operands.begin(), concat.operands.end() - 1, [&](ir::Value part) {
            return kernel.known(kernel[part].extents[concat.axis]).value_or(1) % position.lanes == 0;
          }));
}

void in_its_part(Context& context, const ir::Op& concat, Position position, size_t part,
                 const std::function<void(ir::Value, const Position&)>& body) {
  const ir::Value tile = concat.operands[part];
  if (part + 1 == concat.operands.size()) return body(tile, position);
  std::string& index = position.index[concat.axis];
  const std::string length = context.extents(tile)[concat.axis];
  context.out.when(
      fmt::format("{} < {}", index, length), [&] { body(tile, position); },
      [&] {
        index = context.out.index(fmt::format("{} - {}", index, length));
        in_its_part(context, concat, position, part + 1, body);
      });
}

/// What is the same in every lane stays one element for as long as it can.
class Evaluator {
 public:
  Evaluator(Context& context, const Position& position, Known known = {})
      : context_(context), out_(context.out), position_(position), known_(std::move(known)) {}

  Lanes read(ir::Value value) {
    if (!context_.kernel.is_tile(value)) return {context_.scalar(value)};
    if (const auto found = known_.find(value); found != known_.end()) return found->second;
    const ir::Op* op = context_.fused(value);
    Lanes result = op != nullptr ? compute(*op) : context_.buffer(value).load(out_, position_);
    return known_[value] = result;
  }

  Lanes compute(const ir::Op& op) {
    const bool is_run = position_.axis >= 0;
    switch (op.code) {
      case Opcode::load:
      case Opcode::gather:
        if (is_run && position_.axis < context_.kernel.index_rank(op)) return lane_by_lane(op);
        return unless_masked(op, [&] { return load(op); });
      case Opcode::iota:
        return define(op, is_run, fmt::format("{}({})", type_of(op), (is_run ? position_.lane() : position_).index[0]));
      case Opcode::copy:
      case Opcode::broadcast: return broadcast(op, op.operands[0]);
      case Opcode::concat: return stays_in_one_part(context_.kernel, op, position_) ? concat(op) : lane_by_lane(op);
      case Opcode::matmul: return known_.at(op.result());
      case KW_ELEMENTWISE: return map(op);
      case Opcode::reshape:
      case Opcode::transpose:
      case Opcode::slice: {
        const std::optional<Position> before = before_rearranging(context_, op, position_);
        if (before) return Evaluator(context_, *before).read(op.operands[0]);
        return runs_across_pairs(op) ? one_of_each_pair(op) : lane_by_lane(op);
      }
      case Opcode::pad:
      case Opcode::lookup:
      case KW_NEVER_FUSED: break;
    }
    if (op.code == Opcode::atomic) return is_run ? lane_by_lane(op) : unless_masked(op, [&] { return atomic(op); });
    internal_error(fmt::format("{} cannot be fused", name_of(op.code)));
  }

 private:
  std::string type_of(const ir::Op& op) const { return type_name(context_.dtype(op.result())); }
  Lanes define(const ir::Op& op, bool varies, const std::string& expression) {
    return cuda::define(out_, context_.dtype(op.result()), position_.lanes, varies, expression);
  }

  Lanes unless_masked(const ir::Op& op, const std::function<Lanes()>& access) {
    const std::string mask = read_mask(context_, op, position_);
    if (mask.empty()) return access();
    const std::optional<ir::Value> fill = context_.kernel.operand(op, ir::Group::fill);
    const std::string otherwise = fill ? read_index(context_, op, *fill, position_) : type_of(op) + "()";
    Lanes result{out_.fresh('t'), position_.axis >= 0};
    const auto assign = [&](const std::string& value) {
      out_.line("{}{} = {};", result.varies ? fmt::format("KW_LANES({}) ", position_.lanes) : "", result.at_lane(),
                value);
    };
    out_.line("{} {}{};", type_of(op), result.name, result.varies ? fmt::format("[{}]", position_.lanes) : "");
    out_.when(mask, [&] { assign(access().at_lane()); }, [&] { assign(otherwise); });
    return result;
  }

  Lanes atomic(const ir::Op& op) {
    const DType dtype = context_.dtype(op.result());
    const std::string given = read(op.operands[0]).name;
    const std::string place = context_.tensors[op.tensor].element(place_in_tensor(context_, op, position_).index);
    if (op.combiner == Opcode::add && bits_of(dtype) >= 32)
      return define(op, false, fmt::format("kw::atomic_add<{}>(&{}, {})", type_of(op), place, given));
    std::string next = given;
    if (const std::optional<ir::Value> expected = context_.kernel.operand(op, ir::Group::expected))
      next = fmt::format("old == {} ? {} : old", read_index(context_, op, *expected, position_), given);
    else if (op.combiner != Opcode::store)
      next = arithmetic(op.combiner, dtype, {"old", given});
    return define(
        op, false,
        fmt::format("kw::atomic_update(&{0}, [&]({1} old) {{ return {1}({2}); }})", place, type_of(op), next));
  }

  Lanes load(const ir::Op& op) {
    const Position place = place_in_tensor(context_, op, position_);
    const Lanes value = tensor_of(context_, op, place).load(out_, place);
    return context_.dtype(op.result()) == boolean ? define(op, value.varies, value.at_lane() + " != 0") : value;
  }

  Lanes broadcast(const ir::Op& op, ir::Value operand) {
    const Shape& shape = context_.shape(operand);
    if (shape.empty() || shape == context_.shape(op.result())) return read(operand);
    return Evaluator(context_, broadcast_from(position_, shape)).read(operand);
  }

  Lanes map(const ir::Op& op) {
    Expressions operands;
    bool varies = false;
    for (const ir::Value operand : op.operands) {
      const Lanes value = broadcast(op, operand);
      operands.push_back(value.at_lane());
      varies = varies || value.varies;
    }
    return define(op, varies, map_of(context_.kernel, context_.nests, op, operands));
  }

  Lanes lane_by_lane(const ir::Op& op) {
    Lanes result{out_.fresh('t'), true};
    out_.line("{} {}[{}] = {{}};", type_of(op), result.name, position_.lanes);
    out_.scope(fmt::format("KW_LANES({}) if (l < {})", position_.lanes, position_.count), [&] {
      const Lanes one = Evaluator(context_, position_.lane()).compute(op);
      out_.line("{}[l] = {};", result.name, one.name);
    });
    return result;
  }

  bool runs_across_pairs(const ir::Op& op) const {
    const Shape &from = context_.shape(op.operands[0]), &to = context_.shape(op.result());
    return op.code == Opcode::reshape && position_.axis + 2 == std::ssize(to) && to.back() == 2 &&
           from.back() == 2 * to[position_.axis] && position_.is_aligned;
  }

  /// It reads the pairs whole.
  Lanes one_of_each_pair(const ir::Op& reshape) {
    Position first = {position_.index};
    first.index.back() = "0";
    Position pairs = before_reshaping(context_, reshape, first).value();
    pairs.axis = static_cast<int>(pairs.index.size()) - 1;
    pairs.lanes = 2 * position_.lanes;
    pairs.count = is_number(position_.count) ? std::to_string(2 * std::stoi(position_.count))
                                             : out_.index(times(position_.count, "2"));
    const Lanes both = Evaluator(context_, pairs).read(reshape.operands[0]);
    return both.varies
               ? define(reshape, true,
                        fmt::format("{1} == 0 ? {0}[2 * l] : {0}[2 * l + 1]", both.name, position_.index.back()))
               : both;
  }

  Lanes concat(const ir::Op& op) {
    Lanes result{out_.fresh('t'), position_.axis >= 0};
    const std::string each = result.varies ? fmt::format("KW_LANES({}) ", position_.lanes) : "";
    out_.line("{} {}{};", type_of(op), result.name, result.varies ? fmt::format("[{}]", position_.lanes) : "");
    in_its_part(context_, op, position_, 0, [&](ir::Value part, const Position& position) {
      const Lanes value = Evaluator(context_, position).read(part);
      out_.line("{}{} = {};", each, result.at_lane(), value.at_lane());
    });
    return result;
  }

  Context& context_;
  Source& out_;
  Position position_;
  Known known_;
};

}  // namespace

Lanes read(Context& context, ir::Value value, const Position& position, Known known) {
  return Evaluator(context, position, std::move(known)).read(value);
}

Lanes compute(Context& context, const ir::Op& op, const Position& position, Known known) {
  return Evaluator(context, position, std::move(known)).compute(op);
}

std::string read_index(Context& context, const ir::Op& access, ir::Value operand, const Position& position) {
  if (const auto found = context.line_offsets.find(operand); found != context.line_offsets.end()) return found->second;
  const Position among_offsets{{position.index.begin(), position.index.begin() + context.kernel.index_rank(access)}};
  return read(context, operand, broadcast_from(among_offsets, context.shape(operand))).name;
}

std::string read_mask(Context& context, const ir::Op& access, const Position& position) {
  const std::optional<ir::Value> mask = context.kernel.operand(access, ir::Group::mask);
  std::string condition = mask ? read_index(context, access, *mask, position) : "";
  if (context.loop_ahead == nullptr) return condition;
  // Where this fails, so will a check of that trip, before anything is read of the result.
  const std::span<const ir::Value> offsets = context.kernel.offsets(access), window = context.kernel.extents(access);
  for (size_t axis = 0, first = offsets.size() - window.size(); axis < offsets.size(); ++axis)
    condition =
        both(condition, fmt::format("kw::is_inside({}, {}, {})", read_index(context, access, offsets[axis], position),
                                    axis < first ? "1" : context.scalar(window[axis - first]),
                                    context.tensors[access.tensor].sizes[axis]));
  return condition;
}

Position place_in_tensor(Context& context, const ir::Op& access, const Position& position) {
  const int leading = context.kernel.index_rank(access);
  Position place = position;
  place.index.clear();
  for (const ir::Value offset : context.kernel.offsets(access))
    place.index.push_back(cast_of(read_index(context, access, offset, position), context.dtype(offset), i64));
  for (int from_end = leading - static_cast<int>(position.index.size()); from_end < 0; ++from_end)
    place.index.end()[from_end] = plus(place.index.end()[from_end], position.index.end()[from_end]);
  if (place.axis >= 0) place.axis += static_cast<int>(place.index.size() - position.index.size());
  return place;
}

View tensor_of(Context& context, const ir::Op& access, const Position& place) {
  View view = context.tensors[access.tensor];
  if (place.axis < 0 || !place.is_aligned || place.axis != context.kernel.tensors[access.tensor].unit_axis) return view;
  const ir::Value offset = context.kernel.offsets(access)[place.axis];
  if (context.kernel.is_tile(offset) || (view.block > 0 && view.block < place.lanes)) return view;
  if (view.may_be_contiguous && place.axis + 1 != std::ssize(view.strides)) return view;
  // In a block, the run must not cross its end.
  const int64_t size = size_of(view.dtype),
                lanes = view.block > 0 ? place.lanes : std::min<int64_t>(place.lanes, kPacketBytes / size);
  Expressions steps{context.scalar(offset)};
  for (int axis = 0; axis < std::ssize(view.strides); ++axis)
    if (axis != place.axis || view.block > 0) steps.push_back(view.strides[axis]);
  view.is_aligned =
      context.out.assumes(both(view.may_be_contiguous ? view.strides.back() + " == 1" : "",
                               fmt::format("kw::is_aligned<{}>({}, {})", lanes, view.base, fmt::join(steps, " | "))));
  return view;
}

Lanes padded(Context& context, const Lanes& value, const Position& run, DType from, DType to) {
  const std::string lane = cast_of(value.at_lane(), from, to);
  return define(context.out, to, run.lanes, run.lanes > 1,
                run.count == std::to_string(run.lanes)
                    ? lane
                    : fmt::format("l < {} ? {} : {}()", run.count, lane, type_name(to)));
}

namespace {

void fetch_through_registers(Context& context, const std::function<Lanes()>& value, DType dtype, const Position& run,
                             const View& to, const Position& place) {
  context.out.when(
      run.exists, [&] { to.store(context.out, place, padded(context, value(), run, dtype, to.dtype)); },
      [&] { to.store(context.out, place, {type_name(to.dtype) + "()"}); });
}

void fetch_from_tensor(Context& context, const ir::Op& load, const Position& run, const View& to, const Position& place,
                       const Source::Body& otherwise) {
  const auto copy = [&](const std::string& exists) {
    const Position from = place_in_tensor(context, load, run);
    const View tensor = tensor_of(context, load, from);
    const auto start = [&] {
      const std::string wanted = both(exists, read_mask(context, load, run));
      if (tensor.takes_packets(from))
        context.out.line("kw::start_copy(&{}, &{}, {});", to.element(place.index), tensor.element(from.index),
                         wanted.empty() ? "true" : wanted);
      else
        context.out.line("kw::fetch(&{}, &{}, {} ? {} : 0);", to.element(place.index), tensor.element(from.index),
                         wanted.empty() ? "true" : wanted, run.count);
    };
    tensor.by_contiguity(context.out, from, start, otherwise);
  };
  // An address needs no branch, unless it takes a load to tell.
  const auto is_at_hand = [&](ir::Value each) {
    return !context.kernel.is_tile(each) || context.line_offsets.contains(each);
  };
  if (std::ranges::all_of(context.kernel.index_operands(load), is_at_hand)) return copy(run.exists);
  context.out.when(run.exists, [&] { copy(""); }, [&] { to.store(context.out, place, {type_name(to.dtype) + "()"}); });
}

}  // namespace

void fetch(Context& context, ir::Value tile, const Position& run, const View& to, const Position& place) {
  if (const ir::Op* op = context.fused(tile)) return fetch(context, *op, run, to, place);
  fetch_through_registers(context, [&] { return read(context, tile, run); }, context.dtype(tile), run, to, place);
}

void fetch(Context& context, const ir::Op& op, const Position& run, const View& to, const Position& place) {
  const DType dtype = context.dtype(op.result());
  const auto through_registers = [&] {
    fetch_through_registers(context, [&] { return compute(context, op, run); }, dtype, run, to, place);
  };
  if (dtype != to.dtype || dtype == boolean || run.lanes * size_of(dtype) != kPacketBytes ||
      to.strides[place.axis] != "1")
    return through_registers();
  if (op.code == Opcode::concat && stays_in_one_part(context.kernel, op, run))
    return in_its_part(context, op, run, 0,
                       [&](ir::Value part, const Position& within) { fetch(context, part, within, to, place); });
  if (is_access(op.code) && run.axis >= context.kernel.index_rank(op) && fills_with_zeros(context.kernel, op))
    return fetch_from_tensor(context, op, run, to, place, through_registers);
  const std::optional<Position> before = before_rearranging(context, op, run);
  before ? fetch(context, op.operands[0], *before, to, place) : through_registers();
}

}  // namespace kw::cuda
