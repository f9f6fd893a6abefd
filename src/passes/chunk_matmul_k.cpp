#include <algorithm>
#include <functional>
#include <utility>

#include "ir/deep_product.h"
#include "passes/passes.h"

namespace kw::passes {
namespace {

using namespace ir;
using ir::Kernel;  // not the public one

constexpr int64_t kDeepestUncut = 16384, kPieceDepth = 4096;

void cut_products_in(Kernel& kernel, Block& block, const MatmulFilter& keeps_one_sum, ValueMap<Value>& replacements) {
  const auto is_too_deep = [&](const Op& op) {
    const Type& a = kernel.type(op.operands[0]);
    return is_float(a.dtype) && a.shape.back() > kDeepestUncut &&
           keeps_one_sum(a.dtype, kernel.type(op.result()).shape);
  };
  for (Op& op : std::exchange(block.ops, {})) {
    for (Block& inner : op.blocks) cut_products_in(kernel, inner, keeps_one_sum, replacements);
    if (op.code != Opcode::matmul || !is_too_deep(op)) {
      block.ops.push_back(std::move(op));
      continue;
    }
    Writer out(kernel, block.ops, op.location);
    const Value product =
        multiply_in_pieces(kernel, out, op.location, op.operands[0], op.operands[1], kPieceDepth, f32);
    replacements[op.result()] = op.operands.size() > 2 ? out.map(Opcode::add, {product, op.operands[2]}) : product;
  }
}

}  // namespace

void chunk_matmul_k(Kernel& kernel, const MatmulFilter& keeps_one_sum) {
  ValueMap<Value> replacements;
  cut_products_in(kernel, kernel.body, keeps_one_sum, replacements);
  replace_uses(kernel, replacements);
}

}  // namespace kw::passes
