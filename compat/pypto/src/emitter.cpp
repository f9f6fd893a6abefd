#include "emitter.h"

#include <cctype>

#include "tiles.h"

namespace npu::tile_fwk::detail {
namespace {

using kw::Value;
using kw::ir::Opcode;
using Link = Variable::Link;

/// A large tensor is copied in tiles of this shape, since it may be larger than any tile.
constexpr std::array<int64_t, 2> kCopyTile{16, 4096};
constexpr int64_t kLargestWholeCopy = 1 << 20;

std::string as_name(std::string label) {
  std::ranges::replace_if(label, [](unsigned char letter) { return std::isalnum(letter) == 0; }, '_');
  return label.empty() || std::isdigit(static_cast<unsigned char>(label[0])) != 0 ? "_" + label : label;
}

bool is_copied_in_tiles(const Type& type) {
  return type.is_dynamic() || kw::element_count(type.shape) > kLargestWholeCopy;
}

std::vector<Value> sizes_of(const kw::TensorRef& memory, int rank) {
  return tabulate<Value>(rank, [&](int axis) { return memory.size(axis); });
}

}  // namespace

Emitter::Emitter(const std::string& name, Place place)
    : k(as_name(name), kw::Here(place.file, place.line)), place_(place) {}

std::string Emitter::unique_name(const Variable& variable) {
  const std::string unnamed = variable.is_parameter ? fmt::format("parameter{}", names_.size())
                                                    : fmt::format("tensor_of_line_{}", variable.place.line);
  const std::string name = variable.name.empty() ? unnamed : as_name(variable.name);
  return names_.insert(name).second ? name : *names_.insert(fmt::format("{}.{}", name, names_.size())).first;
}

void Emitter::run(const Steps& steps) {
  const size_t outer = computed_.size();
  const Place caller = place_;
  for (const Step& step : steps) {
    place_ = step.place;
    k.record_at(place_.file, place_.line);
    step.emit(*this);
  }
  for (; computed_.size() > outer; computed_.pop_back()) scalars_.erase(computed_.back());
  place_ = caller;
  k.record_at(place_.file, place_.line);
}

void Emitter::add_parameter(const Variable& variable) {
  k.record_at(variable.place.file, variable.place.line);
  const std::string name = unique_name(variable);
  kw::Indices shape;
  for (const int64_t size : variable.type.shape)
    shape.push_back(size == kDynamic ? kw::Operand(k.size(fmt::format("{}.size{}", name, shape.size()))) : size);
  const kw::DType dtype = storage_of(variable.type.dtype);
  // Not output(): an operator may leave part of a buffer as the host filled it.
  const kw::TensorRef memory = variable.last_write > 0 ? k.inout(name, dtype, shape) : k.input(name, dtype, shape);
  held_.emplace(&variable, Held{.memory = memory, .valid = sizes_of(memory, variable.type.rank())});
}

Value Emitter::scalar(const NodePtr& node) {
  if (node->constant) return k.constant(*node->constant);
  if (is_assigned_.contains(node.get()))
    k.require(is_assigned_.at(node.get()), "a SymbolicScalar is used, but the arm of the IF that ran gave it no value");
  if (!scalars_.contains(node.get())) {
    bind(node, compute(*node));
    computed_.push_back(node.get());
  }
  return scalars_.at(node.get());
}

kw::Indices Emitter::scalars(const Nodes& nodes) {
  return tabulate<kw::Operand>(nodes.size(), [&](int i) { return scalar(nodes[i]); });
}

Value Emitter::compute(const Node& node) {
  const Value a = scalar(node.operands.at(0));
  const Value b = scalar(node.operands.at(1));
  if (node.code == Opcode::div) return a / b + rounds_away_from_zero(a, b);
  if (node.code == Opcode::mod) return a % b - rounds_away_from_zero(a, b) * b;
  const bool is_logical = node.code == Opcode::bit_and || node.code == Opcode::bit_or;
  return kw::lang::arithmetic(name_of(node.code), {is_logical ? a != 0 : a, is_logical ? b != 0 : b}).to(kw::i64);
}

void Emitter::declare_merged(const NodePtr& leaf) {
  bind(leaf, k.constant(0));
  is_assigned_.emplace(leaf.get(), k.constant(false));
}

void Emitter::set_merged(const NodePtr& leaf, const NodePtr& value) {
  if (value == nullptr) return;
  const bool is_merged_too = is_assigned_.contains(value.get());
  scalars_.at(leaf.get()) = is_merged_too ? scalars_.at(value.get()) : scalar(value);
  is_assigned_.at(leaf.get()) = is_merged_too ? is_assigned_.at(value.get()) : k.constant(true);
}

Emitter::Held& Emitter::held(const Variable& variable) {
  const auto found = held_.find(&variable);
  if (found == held_.end())
    fail_at(place_, "the Tensor from line {} has no size: -1 is for parameters, and a local needs a SymbolicScalar",
            variable.place.line);
  return found->second;
}

Value Emitter::load(const Held& held, const Shape& shape) {
  if (held.tile) return *held.tile;
  return held.memory.value().load(origin(shape.size()), dims_of(shape, held.valid), kw::Bounds::exact);
}

Value Emitter::tile(const Variable& variable) {
  const Held& state = held(variable);
  if (state.is_written)
    k.require(*state.is_written, fmt::format("{} is read before it is written",
                                             variable.name.empty() ? "a Tensor" : "`" + variable.name + "`"));
  return load(state, variable.type.shape);
}

const kw::TensorRef* Emitter::memory(const Variable& variable) {
  const std::optional<kw::TensorRef>& memory = held(variable).memory;
  return memory ? &*memory : nullptr;
}

kw::TensorRef Emitter::in_memory(const Variable& variable) {
  const kw::TensorRef* own = memory(variable);
  return own != nullptr ? *own : kw::lang::spill(unique_name(variable), tile(variable), kw::Here());
}

Value Emitter::valid(const Variable& variable, int axis) {
  const Held& state = held(variable);
  return state.tile ? state.tile->extent(axis) : state.valid[axis];
}

Emitter::Held& Emitter::allocate(const Variable& variable, const kw::Indices& sizes) {
  const kw::TensorRef local = k.local(unique_name(variable), storage_of(variable.type.dtype), sizes);
  return held_.emplace(&variable, Held{.memory = local, .valid = sizes_of(local, variable.type.rank())}).first->second;
}

void Emitter::declare(const Variable& variable) {
  const Shape& shape = variable.type.shape;
  // Such a tensor can still become an alias.
  if (std::ranges::any_of(variable.sizes, [](const NodePtr& size) { return size->constant == kDynamic; })) return;
  if (variable.is_carried && !variable.in_memory && !variable.type.is_dynamic())
    held_.emplace(&variable,
                  Held{k.zeros(storage_of(variable.type.dtype), {shape.begin(), shape.end()}), k.constant(false)});
  else if (variable.last_write > 0 || variable.in_memory || variable.last_read > 0)
    allocate(variable, variable.type.is_dynamic() ? scalars(variable.sizes) : kw::Indices(shape.begin(), shape.end()));
}

void Emitter::store(const Value& tile, Held& to) {
  to.memory.value().store(origin(to.valid.size()), tile);
  for (int axis = 0; axis < std::ssize(to.valid); ++axis) to.valid[axis] = tile.extent(axis);
}

void Emitter::define(const Variable& variable, const Value& tile) {
  const Shape& shape = variable.type.shape;
  if (tile.shape() != shape || tile.dtype() != storage_of(variable.type.dtype))
    kw::internal_error(fmt::format("line {} does not give {}", place_.line, to_string(variable.type)));
  kw::lang::Trace::label(tile, variable.name);
  if (variable.in_memory)
    store(tile, allocate(variable, {shape.begin(), shape.end()}));
  else
    held_.emplace(&variable, Held{tile});
}

void Emitter::copy(const Held& from, Held& to) {
  const size_t rank = from.valid.size();
  const std::function<void(kw::Indices, kw::Dims)> nest = [&](kw::Indices offsets, kw::Dims dims) {
    const size_t axis = offsets.size();
    if (axis == rank) return to.memory->store(offsets, from.memory->load(offsets, dims, kw::Bounds::exact));
    const int64_t step = rank - axis <= kCopyTile.size() ? kCopyTile[kCopyTile.size() - (rank - axis)] : 1;
    for (const Value start : k.range(0, from.valid[axis], step)) {
      offsets.emplace_back(start);
      dims.push_back(upto(step, from.valid[axis] - start));
      nest(offsets, dims);
    }
  };
  nest({}, {});
  for (size_t axis = 0; axis < rank; ++axis) to.valid[axis] = from.valid[axis];
}

void Emitter::define_from_source(const Variable& variable, int64_t now, const std::vector<Value>& valid) {
  const Variable& source = *variable.source;
  const int rank = variable.type.rank();
  const Shape& shape = variable.type.shape;
  const bool reshapes = !variable.sizes.empty();
  // No view can regroup the blocks of NZ.
  if (memory(source) == nullptr ||
      (reshapes && !variable.is_alias() && source.type.format == TileOpFormat::TILEOP_NZ)) {
    if (reshapes) return define(variable, narrowed(padded(k, tile(source)).reshape(shape), valid));
    if (variable.in_memory) return define(variable, tile(source));
    held_.emplace(&variable, held(source));
    return;
  }
  const kw::TensorRef shown = reshapes ? memory(source)->reshape(scalars(variable.sizes)) : *memory(source);
  const Held view{.memory = shown,
                  .valid = !reshapes       ? held(source).valid
                           : valid.empty() ? sizes_of(shown, rank)
                                           : valid};
  const int64_t source_changes =
      variable.link == Link::value ? source.owner().last_write : source.owner().last_assignment;
  if (variable.is_alias() || (variable.last_write == 0 && (source_changes <= now || variable.link == Link::handle))) {
    held_.emplace(&variable, view);
  } else if (variable.in_memory || is_copied_in_tiles(variable.type)) {
    const std::vector<Value> sizes = sizes_of(shown, rank);
    copy(view, allocate(variable, {sizes.begin(), sizes.end()}));
  } else {
    define(variable, load(view, shape));
  }
}

void Emitter::assign(const Variable& target, const Variable& source) {
  Held& to = held(target);
  if (to.memory && memory(source) != nullptr && is_copied_in_tiles(source.type)) return copy(held(source), to);
  if (to.memory) return store(tile(source), to);
  to.tile.value() = tile(source);
  kw::lang::Trace::label(to.tile.value(), target.name);
  if (to.is_written) *to.is_written = true;
}

}  // namespace npu::tile_fwk::detail
