// Cutting tensors up, putting them together, and changing their shapes.
#include <utility>

#include "call.h"

namespace npu::tile_fwk {

using namespace detail;
using kw::Value;

namespace {

using Scalars = std::vector<SymbolicScalar>;

/// Replaces an extent of -1.
Shape inferred(const Call& call, Shape shape, const Type& from) {
  const std::string given = kw::to_string(shape);
  if (const auto unknown = std::ranges::find(shape, kDynamic); unknown != shape.end() && !from.is_dynamic()) {
    *unknown = 1;
    if (kw::checked_byte_count(kw::i8, shape) > 0) *unknown = kw::element_count(from.shape) / kw::element_count(shape);
  }
  const std::optional<int64_t> count = kw::checked_byte_count(kw::i8, shape);
  call.require(count && !shape.empty() && (from.is_dynamic() || count == kw::element_count(from.shape)),
               "{} cannot take the shape {}", to_string(from), given);
  return shape;
}

Tensor reshaped_alias(Call& call, const VariablePtr& source, const Nodes& sizes) {
  call.require(source->type.format == TileOpFormat::TILEOP_ND, "an NZ tensor cannot be reshaped in place");
  Shape shape;
  for (const NodePtr& size : sizes) shape.push_back(size->constant.value_or(kDynamic));
  const bool is_constant = std::ranges::all_of(sizes, [](const NodePtr& size) { return size->constant.has_value(); });
  if (is_constant) shape = inferred(call, shape, source->type);
  const VariablePtr alias = new_alias(source, Variable::Link::reshaped, {source->type.dtype, shape}, call.place);
  alias->sizes = is_constant ? usable(Scalars(shape.begin(), shape.end()), call.place) : sizes;
  call.record([alias](Emitter& e) { e.define_from_source(*alias, 0); });
  return wrap(alias);
}

Tensor filled(Call& call, const std::function<Value(Emitter&)>& fill, DataType dtype, const Shape& shape,
              const Scalars& valid_shape) {
  const Nodes valid = call.valid_shape(valid_shape, static_cast<int>(shape.size()));
  return call.compute({dtype, shape}, [=](Emitter& e) {
    const Value all = fill(e).broadcast({shape.begin(), shape.end()});
    return narrowed(all, checked_valid_shape(e, "Full", valid, shape));
  });
}

}  // namespace

SymbolicScalar GetInputShape(const Tensor& tensor, int axis, Place place) {
  axis = resolve_axis("GetInputShape", axis, static_cast<int>(tensor.Dim()), place);
  if (const int64_t size = tensor.GetShape()[axis]; size != kDynamic) return size;
  Call call("GetInputShape", place);
  const NodePtr size = new_leaf(place);
  call.record([=, variable = call.any(tensor)](Emitter& e) { e.bind(size, e.memory(*variable)->size(axis)); });
  return Access::scalar(size);
}

Scalars GetInputShape(const Tensor& tensor, Place place) {
  return tabulate<SymbolicScalar>(tensor.Dim(), [&](int axis) { return GetInputShape(tensor, axis, place); });
}

Tensor View(const Tensor& source, const Shape& shape, const Shape& offsets, Place place) {
  return View(source, shape, Scalars(offsets.begin(), offsets.end()), place);
}

Tensor View(const Tensor& source, const Shape& shape, std::initializer_list<SymbolicScalar> offsets, Place place) {
  return View(source, shape, Scalars(offsets), place);
}

Tensor View(const Tensor& source, const Shape& shape, const Scalars& offsets, Place place) {
  Call call("View", place);
  const VariablePtr from = call.any(source);
  const int rank = from->type.rank();
  call.require(std::ssize(shape) == rank, "the tensor has {} axes, unlike {}", rank, kw::to_string(shape));
  const Nodes at = call.scalars(offsets, rank, "offsets");
  for (int axis = 0; axis < rank; ++axis)
    call.is_full = call.is_full && at[axis]->constant.value_or(INT64_MAX) <= from->type.shape[axis] - shape[axis];
  return call.rearrange({from->type.dtype, shape, from->type.format}, [=](Emitter& e) {
    const kw::Indices start = e.scalars(at);
    const kw::TensorRef* memory = e.memory(*from);
    kw::Dims dims(shape.begin(), shape.end());
    if (memory == nullptr) return e.tile(*from).slice(start, dims, kw::Bounds::clipped);
    for (int axis = 0; axis < rank && !from->is_full; ++axis)
      dims[axis] = upto(shape[axis], e.valid(*from, axis) - start[axis]);
    return memory->load(start, dims, kw::Bounds::clipped);
  });
}

Tensor View(const Tensor& source, const Shape& shape, const Scalars& valid_shape, const Scalars& offsets, Place place) {
  Call call("View", place);
  const VariablePtr from = call.any(source);
  const int rank = from->type.rank();
  call.require(std::ssize(shape) == rank, "the tensor has {} axes, unlike {}", rank, kw::to_string(shape));
  const Nodes valid = call.scalars(valid_shape, rank, "valid extents");
  const Nodes at = call.scalars(offsets, rank, "offsets");
  call.is_full = true;
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t size = from->type.shape[axis];
    const int64_t extent = valid[axis]->constant.value_or(0);
    call.require(size == kDynamic || extent <= size, "the valid extent of axis {} is {}, but the source is {}", axis,
                 extent, to_string(from->type));
    call.is_full = call.is_full && extent == shape[axis];
  }
  return call.rearrange({from->type.dtype, shape, from->type.format}, [=](Emitter& e) {
    const kw::Dims dims = dims_of(shape, checked_valid_shape(e, "View", valid, shape));
    const kw::Indices start = e.scalars(at);
    const kw::TensorRef* memory = e.memory(*from);
    return memory != nullptr ? memory->load(start, dims, kw::Bounds::exact)
                             : padded(e.k, e.tile(*from)).slice(start, dims, kw::Bounds::exact);
  });
}

void Assemble(const Tensor& source, const Scalars& offsets, Tensor& destination, Place place) {
  Call call("Assemble", place);
  const VariablePtr from = call.tile(source);
  const VariablePtr to = write(destination, false, place);
  call.require(from->type.dtype == to->type.dtype && from->type.rank() == to->type.rank(),
               "{} cannot go into {}: the types and ranks must match", to_string(from->type), to_string(to->type));
  call.record([from, to, at = call.scalars(offsets, to->type.rank(), "offsets")](Emitter& e) {
    e.memory(*to)->store(e.scalars(at), e.tile(*from));
  });
}

void Assemble(const std::vector<AssembleItem>& items, Tensor& destination, bool /*parallel_in_assemble*/, Place place) {
  if (items.empty()) fail_at(place, "Assemble: the list is empty");
  for (const AssembleItem& item : items) Assemble(item.tensor, item.offsets, destination, place);
}

Tensor Cat(const std::vector<Tensor>& tensors, int axis, Place place) {
  Call call("Cat", place);
  call.require(!tensors.empty(), "the list is empty");
  const auto parts = tabulate<VariablePtr>(tensors.size(), [&](int i) { return call.tile(tensors[i]); });
  Type type{parts[0]->type.dtype, parts[0]->type.shape};
  axis = call.axis(axis, type.rank());
  for (const VariablePtr& part : std::span(parts).subspan(1)) {
    Type other = part->type;
    const int64_t length = other.rank() == type.rank() ? std::exchange(other.shape[axis], type.shape[axis]) : 0;
    call.require(other == type, "{} and {} may differ only on axis {}", to_string(parts[0]->type),
                 to_string(part->type), axis);
    type.shape[axis] += length;
  }
  call.is_full = true;
  return call.rearrange(type, [=](Emitter& e) {
    const auto tiles = tabulate<kw::Operand>(parts.size(), [&](int i) { return padded(e.k, e.tile(*parts[i])); });
    return kw::concatenate(tiles, axis);
  });
}

Tensor Reshape(const Tensor& tensor, const Shape& shape, const Scalars& valid_shape, Place place) {
  Call call("Reshape", place);
  const VariablePtr source = call.any(tensor);
  const Shape sizes = inferred(call, shape, source->type);
  const Nodes valid = call.valid_shape(valid_shape, static_cast<int>(sizes.size()));
  const VariablePtr result = call.result({source->type.dtype, sizes});
  result->source = source;
  result->link = Variable::Link::value;
  result->sizes = usable(Scalars(sizes.begin(), sizes.end()), place);
  call.record([=, now = recording(place).clock](Emitter& e) {
    e.define_from_source(*result, now, checked_valid_shape(e, "Reshape", valid, sizes));
  });
  return wrap(result);
}

Tensor Reshape(const Tensor& tensor, std::initializer_list<int64_t> shape,
               std::initializer_list<SymbolicScalar> valid_shape, Place place) {
  return Reshape(tensor, Shape(shape), Scalars(valid_shape), place);
}

Tensor Reshape(const Tensor& tensor, const Scalars& shape, InPlace in_place, Place place) {
  Call call("Reshape", place);
  if (in_place.value) return reshaped_alias(call, call.any(tensor), usable(shape, place));
  return Reshape(tensor, tabulate<int64_t>(shape.size(), [&](int i) { return shape[i].Concrete(place); }), {}, place);
}

void Reshape(const Tensor& tensor, Tensor& alias, Place place) {
  Call call("Reshape", place);
  const Object& object = adopt(alias, place);
  call.require(object.variable != nullptr && !object.variable->sizes.empty() &&
                   object.variable->type.dtype == tensor.GetDataType(),
               "the second tensor must be declared with its shape, and with the type of the first");
  const VariablePtr source = call.any(tensor);
  const Tensor reshaped = reshaped_alias(call, source, object.variable->sizes);
  if (object.role == Object::Role::local) {
    call.require(object.scope == recording(place).scope(),
                 "an alias cannot leave a LOOP or IF; make it before, or in a LOOP of one iteration");
  } else {
    // An output has a buffer already, so it takes a copy.
    call.record([=, now = recording(place).clock](Emitter& /*e*/) {
      if (source->owner().last_write > now)
        fail_at(place, "Reshape: an output cannot be an alias of a tensor that is written afterwards");
    });
  }
  alias = reshaped;
}

Tensor Transpose(const Tensor& tensor, const std::vector<int>& axes, Place place) {
  Call call("Transpose", place);
  const VariablePtr x = call.tile(tensor);
  call.require(axes.size() == 2, "it takes the two axes to swap, not a permutation of {}", axes.size());
  const int a = call.axis(axes[0], x->type.rank());
  const int b = call.axis(axes[1], x->type.rank());
  Shape shape = x->type.shape;
  std::swap(shape[a], shape[b]);
  // The tile is the operand's, and the result takes as much room.
  call.result(x->type);
  call.runs_on_vector_core();
  return call.rearrange({x->type.dtype, shape}, [=](Emitter& e) { return with_axes_swapped(e.tile(*x), a, b); });
}

Tensor Unsqueeze(const Tensor& tensor, int axis, Place place) {
  Call call("Unsqueeze", place);
  const VariablePtr x = call.tile(tensor);
  axis = call.axis(axis, x->type.rank() + 1);
  Shape shape = x->type.shape;
  shape.insert(shape.begin() + axis, 1);
  return call.rearrange({x->type.dtype, shape}, [=](Emitter& e) { return with_axis(e.tile(*x), axis); });
}

Tensor Expand(const Tensor& tensor, const Shape& shape, const Scalars& valid_shape, Place place) {
  Call call("Expand", place);
  const VariablePtr x = call.tile(tensor);
  call.require(std::ssize(shape) == x->type.rank() && call.broadcast(shape, x->type.shape) == shape,
               "{} cannot be expanded to {}", to_string(x->type), kw::to_string(shape));
  const Nodes valid = call.valid_shape(valid_shape, x->type.rank());
  return call.compute({x->type.dtype, shape}, [=](Emitter& e) {
    const Value all = padded(e.k, e.tile(*x)).broadcast({shape.begin(), shape.end()});
    return narrowed(all, checked_valid_shape(e, "Expand", valid, shape));
  });
}

Tensor Assign(const Tensor& tensor, Place place) {
  Call call("Assign", place);
  const VariablePtr x = call.tile(tensor);
  return call.compute(x->type, [=](Emitter& e) { return e.tile(*x); });
}

Tensor Full(const Element& value, DataType dtype, const Shape& shape, const Scalars& valid_shape, Place place) {
  Call call("Full", place);
  return filled(
      call, [dtype, term = Term(call, value)](Emitter& e) { return term.get(e, dtype); }, dtype, shape, valid_shape);
}

Tensor Full(const SymbolicScalar& value, DataType dtype, const Shape& shape, const Scalars& valid_shape, Place place) {
  Call call("Full", place);
  return filled(
      call, [dtype, node = usable(value, place)](Emitter& e) { return e.scalar(node).to(storage_of(dtype)); }, dtype,
      shape, valid_shape);
}

}  // namespace npu::tile_fwk
