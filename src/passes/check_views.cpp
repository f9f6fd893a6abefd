// Checks that a view has as many bytes as what it shows, for a back end that has no runtime to ask.
//
//   view @v : float32[%a, %b] of @x     ->    check "..." eq (mul %a, %b), %x.0
//                                             view @v : float32[%a, %b] of @x
//
// It stands after `lower_extents`, which gives a view the sizes of its source.
#include "ir/faults.h"
#include "passes/rewrite.h"

namespace kw::passes {

void check_views(Kernel& kernel) {
  rewrite(kernel, kernel.body, [&](const Op& op, Builder out) {
    if (op.code != Opcode::view) return true;
    const TensorInfo &view = kernel.tensors[op.tensor], &source = kernel.tensors[view.source];
    const auto bytes = [&](Group sizes, DType dtype) {
      Value product = kernel.constant(size_of(dtype));
      for (const Value size : kernel.operands(op, sizes)) product = out.fold(Opcode::mul, {product, size});
      return product;
    };
    const Value had = bytes(Group::source_sizes, source.dtype), wanted = bytes(Group::sizes, view.dtype);
    const auto elements = [&](Value count) {
      return out.fold(Opcode::div, {count, kernel.constant(size_of(view.dtype))});
    };
    out.check(out.map(Opcode::eq, {had, wanted}), faults::count_differs(source), {elements(had), elements(wanted)});
    return true;
  });
}

}  // namespace kw::passes
