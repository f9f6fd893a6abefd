#include <array>

#include "frontend/tracer/arguments.h"

namespace kw {

using ir::Opcode;
using lang::Trace;

TensorRef lang::spill(const std::string& name, const Value& tile, Here here) {
  Indices sizes;
  for (int axis = 0; axis < rank_of(tile); ++axis) sizes.emplace_back(tile.extent(axis, here));
  TensorRef memory = Trace::of(std::array{Operand(tile, here)}, here)
                         .declare_tensor({name, tile.dtype(), ir::Role::local}, sizes, here);
  memory.store(Indices(sizes.size(), 0), tile, here);
  return memory;
}

DType TensorRef::dtype() const { return trace_->kernel().tensors[index_].dtype; }

Value TensorRef::size(int axis, Here here) const {
  const ir::TensorInfo& tensor = trace_->kernel().tensors[index_];
  return trace_->wrap(tensor.shape[lang::resolve_axis(axis, tensor.rank, here)], here);
}

Value TensorRef::load(const Indices& offsets, const Dims& dims, Bounds bounds, Here here) const {
  return trace_->record(
      {.code = Opcode::load, .operands = trace_->indices(offsets), .tensor = index_, .bounds = lang::ir_bounds(bounds)},
      here, dtype(), dims);
}

Value TensorRef::load(Here here) const {
  const ir::TensorInfo tensor = trace_->kernel().tensors[index_];
  Dims dims;
  for (const ir::Value size : tensor.shape) {
    const std::optional<int64_t> known = trace_->kernel().known(size);
    if (!known)
      ir::fail_at(Trace::locate(here), "load `{}`: its sizes are not all constants; give offsets and a tile shape",
                  tensor.name);
    dims.push_back(upto(std::max<int64_t>(*known, 1), *known));
  }
  return load(Indices(dims.size(), 0), dims, Bounds::exact, here);
}

Value TensorRef::at(const Indices& indices, Here here) const {
  const Value element = load(indices, {}, Bounds::exact, here);
  return element.to(is_integer(dtype()) && casts_exactly(dtype(), i64) ? i64 : compute_type(dtype()), here);
}

void TensorRef::store(const Indices& offsets, const Operand& tile, Here here) const {
  const ir::Values operands = trace_->indices(offsets, {trace_->read(tile, dtype())});
  trace_->builder(here).statement({.code = Opcode::store, .operands = operands, .tensor = index_});
}

TensorRef TensorRef::reshape(const Indices& shape, Here here) const { return reinterpret(dtype(), shape, here); }

TensorRef TensorRef::reinterpret(DType dtype, const Indices& shape, Here here) const {
  const std::string name = trace_->kernel().tensors[index_].name + ".reshaped";
  return trace_->declare_tensor({.name = name, .dtype = dtype, .role = ir::Role::view, .source = index_}, shape, here);
}

Value TensorList::count(Here here) const { return trace_->wrap(trace_->kernel().tensors[index_].shape[0], here); }

TensorRef TensorList::at(const Operand& index, Here here) const {
  std::vector<ir::TensorInfo>& tensors = trace_->kernel().tensors;
  const ir::TensorInfo list = tensors[index_];
  const std::string name = fmt::format("{}.{}", list.name, tensors.size());
  TensorRef item = trace_->declare_tensor({name, list.dtype, ir::Role::item, list.rank, {}, {}, index_}, {index}, here);
  ir::Values& sizes = tensors.back().shape = {};
  for (int axis = 0; axis < list.rank; ++axis)
    sizes.push_back(trace_->builder(here).value({.code = Opcode::size, .tensor = Trace::index_of(item), .axis = axis}));
  return item;
}

}  // namespace kw
