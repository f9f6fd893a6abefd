#include "passes/spiller.h"

#include "analysis/axes.h"

namespace kw::passes {
namespace {

/// In the costs of the opcode table. A spill moves each element through memory twice.
constexpr double kMostRecomputed = 24;
/// Stands between the value's name and the tensor's number. As part of the name, it survives the text form.
constexpr std::string_view kSpillMark = ".spilled.";

/// The first position from `from` on at which all of a tile's extents are defined.
size_t position_with_extents(const Kernel& kernel, const Block& block, size_t from, Value tile) {
  const Values& extents = kernel[tile].extents;
  size_t position = from;
  for (size_t i = from; i < block.ops.size(); ++i)
    if (std::ranges::find_first_of(block.ops[i].results, extents) != block.ops[i].results.end()) position = i + 1;
  return position;
}

/// Inserts what `write` writes.
void insert_at(Kernel& kernel, Block& block, size_t position, const Location& location,
               const std::function<void(Builder&)>& write) {
  std::vector<Op> ops;
  Builder out(kernel, ops, location);
  write(out);
  block.ops.insert(block.ops.begin() + static_cast<ptrdiff_t>(position), ops.begin(), ops.end());
}

}  // namespace

std::optional<std::string> spilled_value(const TensorInfo& tensor) {
  const size_t mark = tensor.name.find(kSpillMark);
  return mark == std::string::npos ? std::nullopt : std::optional(tensor.name.substr(0, mark));
}

Window Window::of(Kernel& kernel, Value tile) {
  const Value zero = kernel.constant(0);
  return {Values(kernel.type(tile).shape.size(), zero), kernel.type(tile).shape, kernel[tile].extents};
}

Value load_window(Builder& out, int tensor, const Window& window) {
  Op load{.code = Opcode::load, .operands = window.offsets, .tensor = tensor};
  std::ranges::copy(window.extents, std::back_inserter(load.operands));
  return out.tile(std::move(load), {out.kernel().tensors[tensor].dtype, window.capacities}, window.extents);
}

void store_window(Builder& out, int tensor, Value tile, const Values& offsets) {
  Op store{.code = Opcode::store, .operands = {tile}, .tensor = tensor, .bounds = Bounds::unchecked};
  std::ranges::copy(offsets, std::back_inserter(store.operands));
  out.statement(std::move(store));
}

bool shifts(const Kernel& kernel, const Op& op) {
  if (op.code != Opcode::slice && op.code != Opcode::pad) return false;
  for (int axis = 0; axis < kernel.type(op.result()).rank(); ++axis)
    if (!is_positionwise(kernel, op, axis)) return true;
  return false;
}

Spiller::Spiller(Kernel& kernel, Block& scope, OnCopy on_copy)
    : kernel_(kernel), scope_(scope), on_copy_(std::move(on_copy)) {
  std::map<int, Values> loads;  // by memory
  walk(scope, [&](const Op& op) {
    definitions_.add(op);
    if (!is_access(op.code)) return;
    Values& earlier = loads[kernel.tensors[op.tensor].memory];
    if (!is_write(op.code)) return earlier.push_back(op.result());
    overwritten_.insert(earlier.begin(), earlier.end());
    earlier.clear();
  });
}

bool Spiller::fits_budget(Value value, const ValueFilter& at_hand, double& budget) const {
  if (kernel_[value].constant || at_hand(value)) return true;
  if (homes_.contains(value)) return --budget >= 0;
  const Op* op = definitions_[value];
  if (op == nullptr || overwritten_.contains(value)) return false;
  if (op->code != Opcode::load && op->code != Opcode::pad && !is_map(op->code) && kind_of(op->code) != Kind::shape)
    return false;
  budget -= kernel_.is_tile(value) ? info_of(op->code).cost : 0.125;
  return budget >= 0 &&
         std::ranges::all_of(op->operands, [&](Value operand) { return fits_budget(operand, at_hand, budget); });
}

bool Spiller::is_cheap(Value value, const ValueFilter& at_hand) const {
  double budget = kMostRecomputed;
  return !homes_.contains(value) && fits_budget(value, at_hand, budget);
}

Value Spiller::like(Value original, Value copy) {
  kernel_[copy].label = kernel_[original].label;
  if (on_copy_) on_copy_(original, copy);
  return copy;
}

int Spiller::local(Value like, const Shape& sizes) {
  const std::string& label = kernel_[like].label;
  const auto index = static_cast<int>(kernel_.tensors.size());
  const bool is_plain = !label.empty() && std::isdigit(static_cast<unsigned char>(label[0])) == 0 &&
                        std::ranges::all_of(label, [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; });
  TensorInfo tensor{fmt::format("{}{}{}", is_plain ? label : "tile", kSpillMark, index), kernel_.type(like).dtype,
                    Role::local, static_cast<int>(sizes.size())};
  tensor.unit_axis = tensor.rank - 1;
  tensor.memory = index;
  Values constants;
  for (const int64_t size : sizes) constants.push_back(kernel_.constant(size));
  const Op* op = definitions_[like];
  return Builder(kernel_, declarations_, op != nullptr ? op->location : kernel_.location).declare(tensor, constants);
}

int Spiller::home(Value value) {
  if (!homes_.contains(value)) homes_[value] = local(value, Shape(kernel_.type(value).shape));
  return homes_[value];
}

Value Spiller::reloaded(Builder& out, Value value, const ValueFilter& at_hand, ValueMap<Value>* copies) {
  if (kernel_[value].constant || at_hand(value)) return value;
  if (copies != nullptr && copies->contains(value)) return copies->at(value);
  Window whole = Window::of(kernel_, value);
  for (Value& extent : whole.extents) extent = again(out, extent, at_hand, copies);
  const Value copy = like(value, load_window(out, home(value), whole));
  if (copies != nullptr) copies->emplace(value, copy);
  return copy;
}

Value Spiller::again(Builder& out, Value value, const ValueFilter& at_hand, ValueMap<Value>* copies) {
  if (kernel_[value].constant || at_hand(value) || (copies != nullptr && copies->contains(value)) ||
      !is_cheap(value, at_hand))
    return reloaded(out, value, at_hand, copies);
  Op op = *definitions_[value];
  Values extents = kernel_[value].extents;
  for (Value& operand : op.operands) operand = again(out, operand, at_hand, copies);
  for (Value& extent : extents) extent = again(out, extent, at_hand, copies);
  Builder there = out;
  there.at(op.location);
  const Value copy = like(value, there.tile(std::move(op), Type(kernel_.type(value)), extents));
  if (copies != nullptr) copies->emplace(value, copy);
  return copy;
}

std::optional<Value> Spiller::part_of_concat(Builder& out, const Op& concat, Window part) {
  Value offset = kernel_.constant(0);
  for (const Value operand : concat.operands) {
    const Value extent = kernel_[operand].extents[concat.axis];
    if (offset == part.offsets[concat.axis] && extent == part.extents[concat.axis]) {
      part.offsets[concat.axis] = kernel_.constant(0);
      return window(out, operand, part);
    }
    offset = out.fold(Opcode::add, {offset, extent});
  }
  return std::nullopt;
}

/// The same operation on a window of its operands.
Value Spiller::moved(Builder& out, Op op, const Window& part) {
  const Op original = op;
  const DType dtype = kernel_.type(op.result()).dtype;
  for (size_t i = 0; i < op.operands.size(); ++i) {
    if (!kernel_.is_tile(op.operands[i])) continue;
    Window own = Window::of(kernel_, op.operands[i]);
    for (int axis = 0; axis < std::ssize(own.offsets); ++axis) {
      const std::optional<int> same = axis_in_result(kernel_, original, i, axis);
      if (!same) continue;
      own.offsets[axis] = part.offsets[*same];
      own.capacities[axis] = part.capacities[*same];
      own.extents[axis] =
          op.code == Opcode::pad
              ? out.clamp(out.map(Opcode::sub, {own.extents[axis], own.offsets[axis]}), part.extents[*same])
              : part.extents[*same];
    }
    op.operands[i] = window(out, op.operands[i], own);
  }
  std::ranges::copy(std::span(part.extents).last(kernel_.extents(op).size()),
                    kernel_.operands(op, Group::extents).begin());
  for (ptrdiff_t from_end = 1; op.code == Opcode::load && from_end <= std::ssize(part.offsets); ++from_end) {
    Value& offset = kernel_.operands(op, Group::offsets).end()[-from_end];
    offset = out.fold(Opcode::add, {offset, part.offsets.end()[-from_end]});
  }
  const Value tile = out.tile(std::move(op), {dtype, part.capacities}, part.extents);
  if (original.code != Opcode::iota || kernel_.known(part.offsets[0]) == 0) return tile;
  return out.tile({Opcode::add, {tile, out.cast(part.offsets[0], dtype)}}, {}, part.extents);
}

Value Spiller::window(Builder& out, Value tile, const Window& part) {
  const Window whole = Window::of(kernel_, tile);
  if (part.offsets == whole.offsets && part.capacities == whole.capacities) return cropped(out, tile, part.extents);
  const Op* op = definitions_[tile];
  if (op != nullptr && op->code == Opcode::concat)
    if (const std::optional<Value> found = part_of_concat(out, Op(*op), part)) return *found;

  bool can_move = op != nullptr;
  for (int axis = 0; can_move && axis < std::ssize(whole.offsets); ++axis)
    can_move = is_positionwise(kernel_, *op, axis) && (whole.capacities[axis] > 1 || part.capacities[axis] == 1);
  // A smaller operand is likely to broadcast along what the window cuts, and a view costs nothing.
  const auto at_hand = [&](Value value) {
    if (value == tile) return false;
    return element_count(kernel_.type(value).shape) < element_count(whole.capacities) || !kernel_.is_tile(value) ||
           kind_of(op->code) == Kind::shape;
  };
  if (can_move && is_cheap(tile, at_hand)) return moved(out, *op, part);
  return load_window(out, home(tile), part);
}

void Spiller::demote(const OpFilter& picks, const ValueFilter& moves) {
  demote_in(scope_, picks, moves);
  finish();
}

void Spiller::demote_in(Block& block, const OpFilter& picks, const ValueFilter& moves) {
  for (size_t i = 0; i < block.ops.size(); ++i) {
    if (!is_control(block.ops[i].code) || !picks(block.ops[i])) continue;
    i = demote_at(block, i, moves);
    for (Block& inner : block.ops[i].blocks) demote_in(inner, picks, moves);
  }
}

size_t Spiller::demote_at(Block& block, size_t position, const ValueFilter& moves) {
  for (size_t slot = block.ops[position].results.size(); slot-- > 0;) {
    Op& op = block.ops[position];
    const Value result = op.results[slot];
    if (!moves(result)) continue;
    const Location location = op.location;
    const int tensor = local(result, Shape(kernel_.type(result).shape));
    const Values origin = Window::of(kernel_, result).offsets;
    const auto taken = [](Values& values, size_t index) {
      const Value value = values[index];
      values.erase(values.begin() + static_cast<ptrdiff_t>(index));
      return value;
    };
    const auto load_as = [&](Block& where, size_t from, Value value) {
      const size_t at = position_with_extents(kernel_, where, from, value);
      insert_at(kernel_, where, at, location,
                [&](Builder& out) { load_window(out, tensor, Window::of(kernel_, value)); });
      where.ops[at].results = {value};
      definitions_.add(where.ops[at]);
    };
    for (Block& inner : op.blocks) {
      Builder last(kernel_, inner.ops, location);
      store_window(last, tensor, taken(inner.yields, slot), origin);
    }
    std::optional<Value> initial;
    if (op.code == Opcode::loop) {
      initial = taken(op.operands, kRangeOperands + slot);
      const Value argument = taken(op.blocks[0].arguments, 1 + slot);
      load_as(op.blocks[0], 0, argument);
      overwritten_.insert(argument);
    }
    load_as(block, position + 1, taken(op.results, slot));
    if (initial)
      insert_at(kernel_, block, position++, location,
                [&](Builder& out) { store_window(out, tensor, *initial, origin); });
  }
  return position;
}

void Spiller::replace_in(Block& block, const std::function<std::optional<Values>(Op&, Builder&)>& visit) {
  const auto substitute = [&](Values& values) {
    for (Value& value : values) value = resolve(replacements_, value);
  };
  for (Op& op : std::exchange(block.ops, {})) {
    substitute(op.operands);
    for (Block& inner : op.blocks) replace_in(inner, visit);
    const size_t first = block.ops.size();
    Builder out(kernel_, block.ops, op.location);
    const std::optional<Values> results = visit(op, out);
    for (size_t i = 0; results && i < results->size(); ++i) {
      replacements_[op.results[i]] = (*results)[i];
      if (!kernel_[op.results[i]].label.empty()) kernel_[(*results)[i]].label = kernel_[op.results[i]].label;
    }
    if (!results) block.ops.push_back(std::move(op));
    for (const Op& written : std::span(block.ops).subspan(first)) definitions_.add(written);
  }
  substitute(block.yields);
}

void Spiller::replace(const std::function<std::optional<Values>(Op&, Builder&)>& visit) {
  replace_in(scope_, visit);
  finish();
  replace_uses(kernel_, replacements_);
}

void Spiller::store_spilled(Block& block, const Location& location) {
  const auto store = [&](const Values& values, size_t from, const Location& where) {
    for (const Value value : values)
      if (const auto found = homes_.extract(value))
        insert_at(kernel_, block, position_with_extents(kernel_, block, from, value), where,
                  [&](Builder& out) { store_window(out, found.mapped(), value, Window::of(kernel_, value).offsets); });
  };
  store(block.arguments, 0, location);
  for (size_t i = 0; i < block.ops.size(); ++i) {
    for (Block& inner : block.ops[i].blocks) store_spilled(inner, block.ops[i].location);
    store(Values(block.ops[i].results), i + 1, Location(block.ops[i].location));
  }
}

void supply(Block& block, Spiller& spiller, const ValueFilter& at_hand, const Location& location) {
  Kernel& kernel = spiller.kernel();
  ValueMap<Value> copies;
  for (Op& op : std::exchange(block.ops, {})) {
    Builder out(kernel, block.ops, location);
    walk_values(op, [&](Values& values) {
      for (Value& value : values) {
        value = spiller.again(out, value, at_hand, &copies);
        Values extents = kernel[value].extents;
        for (Value& extent : extents) extent = spiller.again(out, extent, at_hand, &copies);
        kernel[value].extents = std::move(extents);
      }
    });
    block.ops.push_back(std::move(op));
  }
}

void Spiller::finish() {
  store_spilled(scope_, kernel_.location);
  if (!homes_.empty()) internal_error("a value from outside its scope was spilled");
  scope_.ops.insert(scope_.ops.begin(), declarations_.begin(), declarations_.end());
  declarations_.clear();
}

}  // namespace kw::passes
