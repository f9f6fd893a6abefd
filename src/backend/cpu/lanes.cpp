#include "backend/cpu/lanes.h"

#include <bit>

#include "backend/cpu/casts.h"
#include "backend/cpu/elements.h"
#include "ir/typing.h"

namespace kw::cpu {
namespace {

/// a * factor + b.
Linear scaled_sum(Linear a, int64_t factor, const Linear& b) {
  for (auto& [variable, multiple] : a.terms) multiple *= factor;
  for (const auto& [variable, multiple] : b.terms) a.terms[variable] += multiple;
  a.constant = a.constant * factor + b.constant;
  return a;
}

/// Scalars or vectors, end to end. The first is repeated to make a power of two.
Reg end_to_end(Regs parts) {
  if (parts.size() == 1) return parts[0];
  parts.resize(std::bit_ceil(parts.size()), parts[0]);
  if (parts[0].lanes() > 0) return joined(parts);
  Reg all = parts[0].splat(static_cast<int>(parts.size()));
  for (int lane = 1; lane < all.lanes(); ++lane) all = all.with_lane(lane, parts[lane]);
  return all;
}

Reg picked(const Reg& vector, const std::vector<int>& picks) {
  if (picks.size() == 1) return vector.lanes() > 0 ? vector.lane(picks[0]) : vector;
  return vector.lanes() > 0 ? vector.shuffle(vector, picks) : vector.splat(static_cast<int>(picks.size()));
}

/// Whether it puts a wider number together from bytes. LLVM makes one load of that only for scalars.
bool joins_bytes(const Context& context, const ir::Op& op) {
  const ir::Op* shift = op.code == ir::Opcode::bit_or ? context.nests.fused(op.operands[1]) : nullptr;
  return shift != nullptr && shift->code == ir::Opcode::shl &&
         context.kernel.known(shift->operands[1]).value_or(1) % 8 == 0;
}

}  // namespace

Linear LaneReader::times(const Reg& value, int64_t factor) {
  if (const std::optional<int64_t> known = value.known()) return {{}, *known * factor};
  const auto variable = static_cast<size_t>(std::ranges::find(variables_, value.get(), &Reg::get) - variables_.begin());
  if (variable == variables_.size()) variables_.push_back(value);
  return {{{variable, factor}}};
}

Reg LaneReader::value_of(const Linear& index) const {
  Reg sum = code_.index(0);
  for (const auto& [variable, multiple] : index.terms) sum = sum + variables_[variable] * multiple;
  return sum + index.constant;
}

std::pair<Linear, Linear> LaneReader::divided(const Linear& index, int64_t divisor) {
  Linear quotient{index.terms, index.constant / divisor};
  for (auto& [variable, multiple] : quotient.terms) {
    if (multiple % divisor != 0) {
      const Reg whole = value_of(index);
      const Linear first = times(whole.quotient(divisor));
      return {first, times(whole.remainder(divisor))};
    }
    multiple /= divisor;
  }
  return {quotient, {{}, index.constant % divisor}};
}

Lane LaneReader::in_operand(const ir::Op& op, ir::Value operand, const Lane& lane) {
  const Shape &from = context_.shape(operand), &to = context_.shape(op.result());
  Lane index(from.size());
  if (op.code == ir::Opcode::reshape) {
    for (const ir::AxisGroup& group : ir::reshape_groups(from, to)) {
      if (group.from_begin == group.from_end) continue;
      Linear rest;
      for (int axis = group.to_begin; axis < group.to_end; ++axis) rest = scaled_sum(rest, to[axis], lane[axis]);
      for (int axis = group.from_end; --axis > group.from_begin;)
        std::tie(rest, index[axis]) = divided(rest, from[axis]);
      index[group.from_begin] = rest;
    }
    return index;
  }
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (op.code == ir::Opcode::transpose)
      index[op.order[axis]] = lane[axis];
    else if (op.code == ir::Opcode::slice)
      index[axis] = scaled_sum(times(context_.scalar(context_.kernel.offsets(op)[axis])), 1, lane[axis]);
    else if (from[axis] > 1)
      index[axis] = lane[axis + to.size() - from.size()];
  }
  return index;
}

Reg LaneReader::operand_of(const ir::Op& op, ir::Value operand, const Lanes& lanes) {
  if (!context_.kernel.is_tile(operand)) return read(operand, lanes);
  Lanes own;
  for (const Lane& lane : lanes) own.push_back(in_operand(op, operand, lane));
  return element_count(context_.shape(operand)) < element_count(context_.shape(op.result())) &&
                 op.code != ir::Opcode::slice
             ? read_each(operand, own)
             : read(operand, own);
}

Reg LaneReader::read(ir::Value tile, const Lanes& lanes) {
  if (!context_.kernel.is_tile(tile)) return picked(context_.scalar(tile), std::vector(lanes.size(), 0));
  if (const auto found = known_.find({tile, lanes}); found != known_.end()) return found->second;
  const ir::Op* op = context_.nests.fused(tile);
  const Reg value = op != nullptr && ir::is_lanewise(op->code) ? compute(*op, lanes) : read_runs(tile, lanes);
  return known_[{tile, lanes}] = value;
}

Reg LaneReader::read_each(ir::Value tile, const Lanes& lanes) {
  const std::set<Lane> distinct(lanes.begin(), lanes.end());
  Lanes sorted(distinct.begin(), distinct.end());
  std::vector<int> picks;
  for (const Lane& lane : lanes)
    picks.push_back(static_cast<int>(std::ranges::lower_bound(sorted, lane) - sorted.begin()));
  sorted.resize(std::bit_ceil(sorted.size()), sorted[0]);
  return picked(read(tile, sorted), picks);
}

Reg LaneReader::compute(const ir::Op& op, const Lanes& lanes) {
  if (op.code == ir::Opcode::concat) return concat(op, lanes);
  if (!is_map(op.code)) return operand_of(op, op.operands[0], lanes);
  Regs values;
  if (lanes.size() > 1 && joins_bytes(context_, op)) {
    for (const Lane& lane : lanes) values.push_back(read(op.result(), {lane}));
    return end_to_end(values);
  }
  for (const ir::Value operand : op.operands) values.push_back(operand_of(op, operand, lanes));
  return emit_elementwise(context_, op, values);
}

Reg LaneReader::concat(const ir::Op& op, const Lanes& lanes) {
  Shape starts{0};
  for (const ir::Value part : op.operands) {
    const std::optional<int64_t> extent = context_.kernel.known(context_.kernel[part].extents[op.axis]);
    if (!extent) break;
    starts.push_back(starts.back() + *extent);
  }
  // The lanes by their part, or else by their place on the axis.
  std::map<std::pair<size_t, Linear>, std::vector<int>> members;
  for (int i = 0; i < std::ssize(lanes); ++i) {
    const Linear& place = lanes[i][op.axis];
    const auto part = static_cast<size_t>(std::ranges::upper_bound(starts, place.constant) - starts.begin() - 1);
    const bool is_known = place.terms.empty() && part + 1 < starts.size();
    members[is_known ? std::pair(part, Linear()) : std::pair(op.operands.size(), place)].push_back(i);
  }
  size_t most = 1;
  for (const auto& [key, numbers] : members) most = std::max(most, std::bit_ceil(numbers.size()));
  Regs parts;
  std::vector<int> picks(lanes.size());
  for (const auto& [key, numbers] : members) {
    Lanes own;
    for (const int i : numbers) own.push_back(lanes[i]);
    std::ranges::sort(own);
    for (const int i : numbers)
      picks[i] = static_cast<int>(parts.size() * most) +
                 static_cast<int>(std::ranges::lower_bound(own, lanes[i]) - own.begin());
    own.resize(most, own[0]);
    if (key.first == op.operands.size()) {
      parts.push_back(from_part(op, 0, own, value_of(key.second)));
      continue;
    }
    for (Lane& lane : own) lane[op.axis].constant -= starts[key.first];
    parts.push_back(read_each(op.operands[key.first], own));
  }
  return picked(end_to_end(parts), picks);
}

/// For lanes that are all at one place, which is known only at run time, and counts from the start of `part`.
Reg LaneReader::from_part(const ir::Op& op, size_t part, Lanes lanes, const Reg& place) {
  const auto here = [&] {
    LaneReader within = *this;
    for (Lane& lane : lanes) lane[op.axis] = within.times(place);
    return Regs{within.read_each(op.operands[part], lanes)};
  };
  if (part + 1 == op.operands.size()) return here()[0];
  const Reg extent = context_.extents(op.operands[part])[op.axis];
  return code_.choose(place < extent, here, [&] { return Regs{from_part(op, part + 1, lanes, place - extent)}; })[0];
}

/// From memory, or by way of the ordinary evaluator, in the longest runs that all lanes fall into.
Reg LaneReader::read_runs(ir::Value tile, const Lanes& lanes) {
  if (prefetching_) {
    prefetch(tile, lanes, *prefetching_);
    return picked(code_.zero(register_type(code_, context_.dtype(tile))), std::vector(lanes.size(), 0));
  }
  const int axis = context_.schedule(tile).lane_axis;
  const auto key_of = [&](Lane lane) {
    if (axis != ir::kAnyAxis) std::rotate(lane.begin() + axis, lane.begin() + axis + 1, lane.end());
    return lane;
  };
  std::map<Lane, const Lane*> sorted;
  for (const Lane& lane : lanes) sorted.emplace(key_of(lane), &lane);
  size_t lengths = axis == ir::kAnyAxis ? 1 : 0, length = 0;
  for (const auto& [key, lane] : sorted) {
    Lane next = key;
    ++next.back().constant;
    ++length;
    if (!sorted.contains(next)) lengths |= std::exchange(length, 0);
  }
  const int run = 1 << std::countr_zero(lengths);
  Regs runs;
  std::map<Lane, int> numbers;
  for (const auto& [key, lane] : sorted) {
    const int number = numbers.emplace(*lane, static_cast<int>(numbers.size())).first->second;
    if (number % run != 0) continue;
    Regs index;
    for (const Linear& place : *lane) index.push_back(value_of(place));
    runs.push_back(cpu::read(context_, tile, run == 1 ? Position{index} : Position{index, axis, run}));
  }
  std::vector<int> picks;
  for (const Lane& lane : lanes) picks.push_back(numbers.at(lane));
  return picked(end_to_end(runs), picks);
}

/// The tensor is taken to be about as dense as the tile, so that each cache line is asked for about once.
void LaneReader::prefetch(ir::Value tile, const Lanes& lanes, Cache cache) {
  constexpr int64_t kBytesApart = 44;
  const ir::Op* load = context_.nests.fused_load(tile);
  if (load == nullptr) return;
  std::set<Linear>& asked = prefetched_[tile];
  for (const Lane& lane : std::set<Lane>(lanes.begin(), lanes.end())) {
    Linear bytes;
    Regs index;
    for (size_t axis = 0; axis < lane.size(); ++axis) bytes = scaled_sum(bytes, context_.shape(tile)[axis], lane[axis]);
    bytes = scaled_sum(bytes, size_of(context_.dtype(tile)), {});
    if (asked.upper_bound(bytes + -kBytesApart) != asked.lower_bound(bytes + kBytesApart)) continue;
    asked.insert(bytes);
    for (const Linear& place : lane) index.push_back(value_of(place));
    cpu::prefetch(context_, tile, index, cache);
  }
}

}  // namespace kw::cpu
