// Reducing and ordering along an axis.
#include "call.h"

namespace npu::tile_fwk {

using namespace detail;
using kw::Value;

namespace {

Tensor reduced(const char* name, const Tensor& tensor, int axis, bool keeps_axis, Place place,
               Value (*reduce)(const kw::Operand&, int)) {
  Call call(name, place);
  const VariablePtr x = call.numbers(tensor);
  axis = call.axis(axis, x->type.rank());
  Shape shape = x->type.shape;
  shape[axis] = 1;
  call.result({x->type.dtype, shape});
  call.runs_on_vector_core();
  const bool drops_axis = !keeps_axis && shape.size() > 1;
  if (drops_axis) shape.erase(shape.begin() + axis);
  return call.rearrange({x->type.dtype, shape}, [=](Emitter& e) {
    const Value tile = e.tile(*x);
    require_something_to_reduce(e.k, name, tile, axis);
    const Value result = reduce(tile, axis).to(tile.dtype());
    return drops_axis ? without_axis(result, axis) : result;
  });
}

kw::Order order_of(bool descending) { return descending ? kw::Order::descending : kw::Order::ascending; }

}  // namespace

Tensor Amax(const Tensor& tensor, int axis, bool keep_dim, Place place) {
  return reduced("Amax", tensor, axis, keep_dim, place, kw::amax);
}
Tensor Sum(const Tensor& tensor, int axis, bool keep_dim, Place place) {
  return reduced("Sum", tensor, axis, keep_dim, place, kw::sum);
}

std::tuple<Tensor, Tensor> TopK(const Tensor& tensor, int k, int axis, bool largest, Place place) {
  Call call("TopK", place);
  const VariablePtr x = call.tile(tensor);
  Shape shape = x->type.shape;
  call.require(call.axis(axis, x->type.rank()) == x->type.rank() - 1, "it works on the last axis only");
  call.require(k >= 1 && k <= shape.back(), "k is {}, but must be from 1 to {}", k, shape.back());
  shape.back() = k;
  const VariablePtr values = call.result({x->type.dtype, shape});
  const VariablePtr indices = call.result({DT_INT32, shape});
  call.runs_on_vector_core();
  call.record([=](Emitter& e) {
    const kw::Sorted best = top_k(e.tile(*x), k, -1, order_of(largest));
    e.define(*values, best.values);
    e.define(*indices, best.indices);
  });
  return {wrap(values), wrap(indices)};
}

Tensor ArgSort(const Tensor& tensor, int axis, bool descending, Place place) {
  Call call("ArgSort", place);
  const VariablePtr x = call.tile(tensor);
  axis = call.axis(axis, x->type.rank());
  return call.compute({DT_INT32, x->type.shape},
                      [=](Emitter& e) { return sort(e.tile(*x), axis, order_of(descending)).indices; });
}

}  // namespace npu::tile_fwk
