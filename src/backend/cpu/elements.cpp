#include "backend/cpu/elements.h"

#include <algorithm>

#include "backend/cpu/casts.h"
#include "backend/cpu/gather.h"
#include "backend/cpu/maps.h"
#include "ir/typing.h"

namespace kw::cpu {
namespace {

using ir::Opcode;

constexpr int64_t kOftenRepeated = 16;

/// Where a tile of `shape` is read when it is broadcast to `position`.
Position broadcast_from(const Code& code, Position position, const Shape& shape) {
  const auto skipped = static_cast<int>(position.index.size() - shape.size());
  position.index.erase(position.index.begin(), position.index.begin() + skipped);
  position.axis -= skipped;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    if (shape[axis] == 1) position.index[axis] = code.index(0);
  if (position.axis < 0 || position.axis >= std::ssize(shape) || shape[position.axis] == 1) position.drop_lanes();
  return position;
}

/// Works at one position. What is the same in every lane stays a scalar for as long as it can.
class Evaluator {
 public:
  Evaluator(Context& context, const Position& position, Known known, std::optional<Cache> prefetching = {})
      : context_(context),
        code_(context.code),
        position_(position),
        known_(std::move(known)),
        prefetching_(prefetching) {}

  Reg read(ir::Value value) {
    if (!context_.kernel.is_tile(value)) return context_.scalar(value);
    if (const auto found = known_.find(value); found != known_.end()) return found->second;
    const ir::Op* op = context_.nests.fused(value);
    const Reg result = op != nullptr ? compute(*op) : load(context_.buffer(value));
    return known_[value] = result;
  }

  Reg compute(const ir::Op& op) {
    switch (op.code) {
      case Opcode::load: return load(context_.window(op));
      case Opcode::gather: return gather(op);
      case Opcode::iota: return iota(op);
      case Opcode::copy:
      case Opcode::broadcast: return broadcast(op, op.operands[0]);
      case Opcode::reshape: return reshape(op);
      case Opcode::transpose: return read_at(op.operands[0], before_transposing(op));
      case Opcode::slice: return slice(op);
      case Opcode::pad: return pad(op);
      case Opcode::concat: return concat(op);
      case Opcode::matmul: return known_.at(op.result());
      case Opcode::lookup:
      case KW_ELEMENTWISE: return map(op);
      case KW_NEVER_FUSED: break;
    }
    internal_error(fmt::format("{} cannot be fused", name_of(op.code)));
  }

  Reg address(ir::Value tile) {
    const ir::Op* op = context_.nests.fused(tile);
    if (op == nullptr) return context_.buffer(tile).address(code_, position_.index);
    if (op->code == Opcode::transpose) return address_of(context_, op->operands[0], before_transposing(*op).index);
    if (op->code == Opcode::concat) return address_in_parts(*op);
    if (op->code == Opcode::load) return context_.window(*op).address(code_, position_.index);
    return context_.tensors[op->tensor].address(code_, place_in_tensor(*op).index);
  }

 private:
  Reg read_at(ir::Value value, const Position& position) {
    return Evaluator(context_, position, {}, prefetching_).read(value);
  }

  Reg address_in_parts(const ir::Op& concat) {
    Regs index = position_.index;
    Reg found;
    for (const ir::Value part : concat.operands) {
      const Reg here = address_of(context_, part, index);
      found = found ? (index[concat.axis] >= 0).choose(here, found) : here;
      index[concat.axis] = index[concat.axis] - context_.extents(part)[concat.axis];
    }
    return found;
  }

  Reg load(const View& view) {
    if (!prefetching_) return context_.load(view, position_);
    code_.prefetch(view.address(code_, position_.index), *prefetching_);
    return code_.zero(register_type(code_, view.dtype));  // what is computed from this is never used
  }

  Reg broadcast(const ir::Op& op, ir::Value operand) {
    const Shape& shape = context_.shape(operand);
    if (shape.empty() || shape == context_.shape(op.result())) return read(operand);
    // Such as a scale for each group: each of its cache lines would be asked for many times over.
    if (prefetching_ && element_count(shape) * kOftenRepeated <= element_count(context_.shape(op.result())))
      return code_.zero(register_type(code_, context_.dtype(operand)));
    return read_at(operand, broadcast_from(code_, position_, shape));
  }

  Position place_in_tensor(const ir::Op& gather) {
    Position place = position_;
    place.index = read_offsets(context_, gather, position_);
    const int window = context_.kernel.window_rank(gather);
    for (int i = -window; i < 0; ++i) place.index.end()[i] = place.index.end()[i] + position_.index.end()[i];
    const bool along_window = position_.axis >= context_.kernel.index_rank(gather);
    place.axis = along_window ? position_.axis + static_cast<int>(place.index.size() - position_.index.size()) : -1;
    return place;
  }

  Reg gather(const ir::Op& op) {
    const View& tensor = context_.tensors[op.tensor];
    if (prefetching_) {
      // The offsets are really read, so they at least must be there.
      Reg there = code_.truth(true);
      for (int axis = 0; axis < context_.kernel.index_rank(op); ++axis)
        there = there & position_.index[axis].below(context_.extents(op.result())[axis]);
      code_.when(there, [&, cache = *prefetching_] {
        code_.prefetch(tensor.address(code_, place_in_tensor(op).index), cache);
      });
      return code_.zero(register_type(code_, tensor.dtype));
    }
    const Position place = place_in_tensor(op);
    const Reg mask = read_mask(context_, op, position_);
    const auto varies = [](const Reg& value) { return value.lanes() > 0; };
    const auto load_one_run = [&] { return Regs{context_.load(tensor, place)}; };
    const auto zeros = [&] {
      return Regs{code_.zero(vector_of(register_type(code_, tensor.dtype), place.axis < 0 ? 0 : place.lanes))};
    };
    const Reg value = varies(mask) || std::ranges::any_of(place.index, varies)
                          ? gather_lanes(context_, op.tensor, place, mask)
                          : code_.choose(mask, load_one_run, zeros)[0];
    const std::optional<ir::Value> fill = context_.kernel.operand(op, ir::Group::fill);
    return fill ? mask.choose(value, read_index(context_, op, *fill, position_)) : value;
  }

  /// A mask is most often as wide as a float32, so choosing between narrower lanes would first narrow it.
  std::optional<Reg> widened_select(const ir::Op& cast_op) {
    const ir::Op* select = context_.nests.fused(cast_op.operands[0]);
    const DType from = context_.dtype(cast_op.operands[0]);
    if (select == nullptr || select->code != Opcode::select || cast_op.rounding || from != bf16 ||
        context_.dtype(cast_op.result()) != f32)
      return std::nullopt;
    const auto arm = [&](size_t i) { return cast(code_, broadcast(*select, select->operands[i]), from, f32); };
    const Reg condition = broadcast(*select, select->operands[0]), if_true = arm(1);
    return condition.choose(if_true, arm(2));
  }

  Reg map(const ir::Op& op) {
    if (const std::optional<Reg> chosen = op.code == Opcode::cast ? widened_select(op) : std::nullopt) return *chosen;
    Regs operands;
    for (const ir::Value operand : op.operands) operands.push_back(broadcast(op, operand));
    return emit_elementwise(context_, op, operands);
  }

  Reg iota(const ir::Op& op) {
    const DType dtype = context_.dtype(op.result());
    const Reg first = cast(code_, position_.index[0], i64, dtype);
    return position_.axis < 0 ? first : cast(code_, code_.lane_numbers(position_.lanes), i32, dtype) + first;
  }

  /// Only one that adds and drops axes of size 1, merges long runs, or interleaves.
  Reg reshape(const ir::Op& op) {
    const Shape& shape = context_.shape(op.operands[0]);
    if (position_.axis + 1 == std::ssize(position_.index) && context_.nests.interleaves(op))
      return code_.choose(
          position_.index.back().remainder(shape.back()).equals(0) & code_.truth(position_.lanes >= shape.back()),
          [&] { return Regs{interleave(op)}; }, [&] { return Regs{lane_by_lane(op)}; })[0];
    const bool may_span_runs = regroups(context_.kernel, op) && position_.axis + 1 == std::ssize(position_.index) &&
                               position_.index.back().remainder(position_.lanes).known() != 0;
    if (!may_span_runs) return within_a_run(op);
    return code_.choose(
        position_.index.back().remainder(shape.back()) + position_.lanes <= shape.back(),
        [&] { return Regs{within_a_run(op).splat(position_.lanes)}; }, [&] { return Regs{lane_by_lane(op)}; })[0];
  }

  Reg lane_by_lane(const ir::Op& op) {
    const View lanes{code_.stack(int64_t{8} * position_.lanes), {code_.index(1)}, context_.dtype(op.result())};
    code_.repeat(position_.count ? position_.count : code_.index(position_.lanes), [&](const Reg& lane) {
      Position one{position_.index};
      one.index[position_.axis] = one.index[position_.axis] + lane;
      context_.store(lanes, {{lane}}, Evaluator(context_, one, {}).compute(op));
    });
    return context_.load(lanes, {{code_.index(0)}, 0, position_.lanes});
  }

  Reg interleave(const ir::Op& op) {
    const auto ways = static_cast<int>(context_.shape(op.operands[0]).back());
    Position from = before_reshaping(op);
    from.axis -= 1;
    from.lanes /= ways;
    if (from.count) from.count = (from.count + (ways - 1)).quotient(ways);
    Regs parts;
    for (int way = 0; way < ways; ++way) {
      from.index.back() = code_.index(way);
      parts.push_back(read_at(op.operands[0], from).splat(from.lanes));
    }
    return interleaved(parts);
  }

  Reg within_a_run(const ir::Op& op) { return read_at(op.operands[0], before_reshaping(op)); }

  Position before_reshaping(const ir::Op& op) const {
    const Shape& shape = context_.shape(op.operands[0]);
    Position from{Regs(shape.size(), code_.index(0)), -1, position_.lanes, position_.count};
    for (const ir::AxisGroup& group : ir::reshape_groups(shape, context_.shape(op.result()))) {
      if (group.from_begin == group.from_end || group.to_begin == group.to_end) continue;
      Reg rest = position_.index[group.to_begin];
      for (int axis = group.from_end; --axis > group.from_begin; rest = rest.quotient(shape[axis]))
        from.index[axis] = rest.remainder(shape[axis]);
      from.index[group.from_begin] = rest;
      if (position_.axis == group.to_begin) from.axis = group.from_end - 1;
    }
    if (from.axis < 0) from.drop_lanes();
    return from;
  }

  Position before_transposing(const ir::Op& op) const {
    Position from = position_;
    for (size_t axis = 0; axis < op.order.size(); ++axis) from.index[op.order[axis]] = position_.index[axis];
    if (from.axis >= 0) from.axis = op.order[from.axis];
    return from;
  }

  Reg slice(const ir::Op& op) {
    Position from = position_;
    const Regs offsets = context_.scalars(context_.kernel.offsets(op));
    for (size_t axis = 0; axis < offsets.size(); ++axis) from.index[axis] = from.index[axis] + offsets[axis];
    return read_at(op.operands[0], from);
  }

  Reg pad(const ir::Op& op) {
    const ir::Kernel& kernel = context_.kernel;
    const ir::Value tile = op.operands[0];
    const Regs offsets = context_.scalars(kernel.offsets(op)), extents = context_.extents(tile);
    const int lanes = position_.lanes;
    Position from = position_;
    Reg in_line = code_.truth(true);  // on the axes that the lanes do not run along
    bool pads_lanes = false;
    for (int axis = 0; axis < std::ssize(offsets); ++axis) {
      if (offsets[axis].known() == 0 && kernel[tile].extents[axis] == kernel[op.result()].extents[axis]) continue;
      from.index[axis] = from.index[axis] - offsets[axis];
      if (axis == from.axis)
        pads_lanes = true;
      else
        in_line = in_line & from.index[axis].below(extents[axis]);
    }
    if (prefetching_) return read_at(tile, from);
    const Reg fill = context_.scalar(op.operands.back()).splat(lanes);
    const auto inside = [&] { return Regs{read_at(tile, from).splat(lanes)}; };
    const auto outside = [&] { return Regs{fill}; };
    if (!pads_lanes) return code_.choose(in_line, inside, outside, true)[0];

    const Reg begin = from.index[from.axis], end = begin + (from.count ? from.count : code_.index(lanes));
    const auto on_the_edge = [&] {
      Position part = from;
      const Reg start = part.index[from.axis] = offsets[from.axis].known() == 0 ? begin : begin.max(0);
      part.count = end.min(extents[from.axis]) - start;
      const auto blended = [&] {
        const Reg value = code_.lane_mask(lanes, part.count).choose(read_at(tile, part).splat(lanes), fill);
        if (offsets[from.axis].known() == 0) return Regs{value};
        const View shifted{code_.stack(int64_t{2} * 8 * lanes), {code_.index(1)}, context_.dtype(tile)};
        context_.store(shifted, {{code_.index(0)}, 0, lanes}, fill);
        context_.store(shifted, {{start - begin}, 0, lanes}, value);
        return Regs{context_.load(shifted, {{code_.index(0)}, 0, lanes})};
      };
      return code_.choose(in_line & (part.count > 0), blended, outside);
    };
    const Reg starts_inside = offsets[from.axis].known() == 0 ? code_.truth(true) : begin >= 0;
    return code_.choose(in_line & starts_inside & (end <= extents[from.axis]), inside, on_the_edge, true)[0];
  }

  struct Part {
    ir::Value tile;
    Reg begin;
    Reg end;
  };

  Reg concat(const ir::Op& op) {
    std::vector<Part> parts;
    for (const ir::Value tile : op.operands) {
      const Reg begin = parts.empty() ? code_.index(0) : parts.back().end;
      parts.push_back({tile, begin, begin + context_.extents(tile)[op.axis]});
    }
    const Reg first = position_.index[op.axis];
    const Reg length = position_.axis != op.axis ? code_.index(1)
                       : position_.count         ? position_.count
                                                 : code_.index(position_.lanes);
    return find_part(op, parts, 0, first, first + length);
  }

  Reg find_part(const ir::Op& op, const std::vector<Part>& parts, size_t next, const Reg& begin, const Reg& end) {
    if (next == parts.size()) return straddle(op, parts, begin, end);
    const Part& part = parts[next];
    const auto within = [&] {
      Position from = position_;
      from.index[op.axis] = begin - part.begin;
      return Regs{read_at(part.tile, from).splat(position_.lanes)};
    };
    const bool is_last = next + 1 == parts.size();
    if (is_last && position_.axis != op.axis) return within()[0];
    const Reg starts_inside = next == 0 ? code_.truth(true) : begin >= part.begin;
    const Reg ends_inside = is_last ? code_.truth(true) : end <= part.end;
    return code_.choose(starts_inside & ends_inside, within,
                        [&] { return Regs{find_part(op, parts, next + 1, begin, end)}; })[0];
  }

  /// A vector that spans parts is put together in memory.
  Reg straddle(const ir::Op& op, const std::vector<Part>& parts, const Reg& begin, const Reg& end) {
    const int lanes = position_.lanes;
    const View joined{code_.stack(int64_t{2} * 8 * lanes), {code_.index(1)}, context_.dtype(op.result())};
    for (const Part& part : parts) {
      const Reg start = begin.max(part.begin);
      Position from = position_;
      from.index[op.axis] = start - part.begin;
      from.count = end.min(part.end) - start;
      code_.when(from.count > 0,
                 [&] { context_.store(joined, {{start - begin}, 0, lanes}, read_at(part.tile, from)); });
    }
    return context_.load(joined, {{code_.index(0)}, 0, lanes});
  }

  Context& context_;
  Code& code_;
  const Position& position_;
  Known known_;
  std::optional<Cache> prefetching_;
};

}  // namespace

Reg emit_elementwise(const Context& context, const ir::Op& op, const Regs& operands) {
  Code& code = context.code;
  const DType dtype = context.dtype(op.operands[0]), to = context.dtype(op.result());
  if (op.code == Opcode::select) return operands[0].choose(operands[1], operands[2]);
  if (op.code == Opcode::cast) return cast(code, operands[0], dtype, to, context.kernel.rounding(op));
  if (op.code == Opcode::bitcast) return operands[0].convert(LLVMBitCast, register_type(code, to));
  if (op.code == Opcode::lookup)
    return look_up_constant(code, context.scalars(std::span(op.operands).subspan(1)), operands[0]);
  const int lanes = std::ranges::max(operands, {}, &Reg::lanes).lanes();
  return emit_map(code, op.code, dtype, operands.front().splat(lanes), operands[operands.size() / 2].splat(lanes),
                  operands.back().splat(lanes));
}

Reg read(Context& context, ir::Value value, const Position& position, Known known) {
  return Evaluator(context, position, std::move(known)).read(value).splat(position.lanes);
}

Regs read_together(Context& context, const ir::Values& tiles, const Position& position) {
  Evaluator evaluator(context, position, {});
  Regs values;
  for (const ir::Value tile : tiles) values.push_back(evaluator.read(tile).splat(position.lanes));
  return values;
}

Reg read_index(Context& context, const ir::Op& op, ir::Value operand, const Position& position) {
  Position leading = position;
  leading.index.resize(context.kernel.index_rank(op));
  return Evaluator(context, broadcast_from(context.code, leading, context.shape(operand)), {}).read(operand);
}

Reg read_mask(Context& context, const ir::Op& op, const Position& position) {
  const std::optional<ir::Value> mask = context.kernel.operand(op, ir::Group::mask);
  return mask ? read_index(context, op, *mask, position) : context.code.truth(true);
}

Regs read_offsets(Context& context, const ir::Op& op, const Position& position) {
  Regs offsets;
  for (const ir::Value offset : context.kernel.offsets(op))
    offsets.push_back(cast(context.code, read_index(context, op, offset, position), context.dtype(offset), i64));
  return offsets;
}

Reg address_of(Context& context, ir::Value tile, const Regs& index) {
  return Evaluator(context, {index}, {}).address(tile);
}

void prefetch(Context& context, ir::Value tile, const Regs& index, Cache cache) {
  Evaluator(context, {index}, {}, cache).read(tile);
}

void prefetch_ahead(Context& context, const std::vector<const ir::Op*>& roots, const Position& position) {
  constexpr int64_t kBytesAhead = 4096;
  const auto in_step = [&](const ir::Op& op, ir::Value operand) {
    const bool runs_through_operand =
        op.code == Opcode::reduce || op.code == Opcode::scatter ||
        (&op == roots[0] && regroups(context.kernel, op) && !context.nests.interleaves(op));
    return (runs_through_operand && operand == op.operands[0]) || reads_in_place(context.kernel, op, operand);
  };
  std::set<std::pair<int, ir::Values>> seen;
  for (const ir::Op* root : roots) {
    for (const ir::Op* op : context.nests.members(*root, in_step)) {
      if (op->code != Opcode::load || !seen.emplace(op->tensor, op->operands).second) continue;
      const View window = context.window(*op);
      const int64_t stride = window.strides[position.axis].known().value_or(0);
      if (window.blocks.axis >= 0 || stride < 1 || stride > 2) continue;
      const Reg here = window.address(context.code, position.index);
      context.code.prefetch_run(context.code.advance_bytes(here, kBytesAhead),
                                position.lanes * stride * size_of(window.dtype));
    }
  }
}

Reg compute(Context& context, const ir::Op& op, const Position& position, Known known) {
  return Evaluator(context, position, std::move(known)).compute(op).splat(position.lanes);
}

}  // namespace kw::cpu
