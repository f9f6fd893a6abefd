#include "ops/framework/copy_matrices.h"

#include "kernwright/library.h"
#include "kernwright/ops.h"
#include "ops/framework/batches.h"
#include "ops/framework/operator.h"
#include "runtime/tensor_access.h"
#include "support/fail.h"

namespace kw::ops {
namespace {

Kernel copy_kernel(DType dtype, size_t batch_rank) {
  constexpr int64_t kTile = 128;
  Builder k("copy_matrices");
  const Indices batches = batch_sizes(k, batch_rank);
  auto rows = k.size("rows"), columns = k.size("columns");
  auto x = k.input("x", dtype, with(batches, rows, columns));
  auto y = k.output("y", dtype, with(batches, rows, columns));
  for_each_batch(k, batches, [&](const Indices& batch) {
    for (auto i : k.parallel(0, rows, kTile))
      for (auto j : k.parallel(0, columns, kTile))
        y.store(with(batch, i, j), x.load(with(batch, i, j), {kTile, kTile}));
  });
  return k.finish();
}

}  // namespace

void copy_matrices(const Tensor& from, const Tensor& to, const Options& options) {
  const size_t batch_rank = from.shape().size() - 2;
  shared_program(fmt::format("copy_matrices {} {}", name_of(from.dtype()), batch_rank), options,
                 [&] { return copy_kernel(from.dtype(), batch_rank); })(from, to);
}

Tensor to_nz(const Tensor& tensor, int64_t c0, const Options& options) {
  Tensor copy = zeros_beside(tensor, tensor.dtype(), tensor.shape(), c0);
  copy_matrices(tensor, copy, options);
  return copy;
}

Tensor to_nd(const Tensor& tensor, const Options& options) {
  Tensor copy = zeros_beside(tensor, tensor.dtype(), tensor.shape());
  (tensor.shape().size() < 2 ? tensor_move : copy_matrices)(tensor, copy, options);
  return copy;
}

}  // namespace kw::ops
