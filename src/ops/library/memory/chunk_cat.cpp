// chunk_cat's front door: its geometry, and the views and table that its kernel takes.
#include "ops/library/memory/chunk_cat.h"

#include <algorithm>
#include <numeric>

#include "numeric/dtype.h"
#include "runtime/tensor_access.h"
#include "support/fail.h"
#include "target/grid.h"

namespace kw::ops {
namespace {

constexpr int64_t kSegmentColumns = 32768;
/// Enough for any tensor that is dense, padded or transposed, so that those all share one kernel.
constexpr size_t kUsualRank = 3;
constexpr int64_t kMostElements = int64_t{1} << 60;

int64_t product(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result) || result > kMostElements)
    fail("chunk_cat: `shapes` and `num_chunks` give a tensor of more than 2^60 elements");
  return result;
}

int64_t product_of(Shape::const_iterator begin, Shape::const_iterator end) {
  return std::accumulate(begin, end, int64_t{1}, product);
}

/// The same elements in the same order, with the fewest axes.
Tensor collapsed(const Tensor& tensor) {
  Shape shape{1};
  Shape strides{1};
  for (size_t axis = 0; axis < tensor.shape().size(); ++axis) {
    const int64_t size = tensor.shape()[axis];
    const int64_t stride = tensor.strides()[axis];
    if (size == 1) continue;
    if (shape.back() > 1 && strides.back() != size * stride) {
      shape.push_back(1);
      strides.push_back(0);
    }
    shape.back() *= size;
    strides.back() = stride;
  }
  return TensorAccess::restrided(tensor, std::move(shape), std::move(strides));
}

std::vector<Tensor> of_one_rank(const std::vector<Tensor>& inputs) {
  std::vector<Tensor> views;
  views.reserve(inputs.size());
  size_t rank = kUsualRank;
  for (const Tensor& input : inputs)
    if (views.emplace_back(collapsed(input)).shape().size() > kUsualRank) rank = kMaxRank;
  for (Tensor& view : views) {
    Shape shape = view.shape();
    Shape strides = view.strides();
    strides.insert(strides.begin(), rank - shape.size(), 0);
    shape.insert(shape.begin(), rank - shape.size(), 1);
    view = TensorAccess::restrided(view, std::move(shape), std::move(strides));
  }
  return views;
}

Tensor segments_of(const ChunkCatGeometry& geometry) {
  int64_t count = 0;
  for (const ChunkCatGeometry::Input& input : geometry.inputs) count += ceil_div(input.width, kSegmentColumns);
  Tensor table = Tensor::zeros(i64, {count, kSegmentFields});
  auto* next = static_cast<int64_t*>(table.mutable_data());
  for (int64_t i = 0; i < std::ssize(geometry.inputs); ++i) {
    const auto [length, width, first_column] = geometry.inputs[i];
    for (int64_t begin = 0; begin < width; begin += kSegmentColumns)
      next = std::ranges::copy(
                 std::array{i, length, width, first_column, begin, std::min(width, begin + kSegmentColumns)}, next)
                 .out;
  }
  return table;
}

/// As [leading, chunks, columns].
Tensor with_one_leading_axis(const Tensor& out) {
  const Shape& shape = out.shape();
  const Shape& strides = out.strides();
  const Tensor leading =
      collapsed(TensorAccess::restrided(out, {shape.begin(), shape.end() - 2}, {strides.begin(), strides.end() - 2}));
  if (leading.shape().size() > 1)
    fail("chunk_cat: the axes of `out` before `dim` must have strides that merge into one, but it has {}",
         to_string(strides));
  return TensorAccess::restrided(out, {leading.count(), shape.end()[-2], shape.back()},
                                 {leading.strides()[0], strides.end()[-2], strides.back()});
}

}  // namespace

ChunkCatGeometry::ChunkCatGeometry(const std::vector<Shape>& shapes, int64_t dim, int64_t num_chunks)
    : dim(dim), chunks(num_chunks) {
  if (shapes.empty()) fail("chunk_cat: `shapes` is empty; it needs at least one input");
  if (chunks < 1) fail("chunk_cat: `num_chunks` must be at least 1, not {}", chunks);
  if (dim < 0) this->dim += std::ssize(shapes[0]);
  for (const Shape& shape : shapes) {
    const auto refuse = [&](std::string_view why) {
      fail("chunk_cat: input {} of `shapes` is {}, but {}", inputs.size(), to_string(shape), why);
    };
    if (shape.empty() || shape.size() > kMaxRank || std::ranges::min(shape) < 1)
      refuse("it needs 1 to 8 axes, each above 0");
    if (dim < 0 && shape.size() != shapes[0].size()) refuse("a negative `dim` needs inputs of one rank");
    if (this->dim < 0 || this->dim >= std::ssize(shape)) refuse(fmt::format("`dim` is {}", dim));
    const auto at = shape.begin() + this->dim;
    if (!std::equal(shape.begin(), at, shapes[0].begin()))
      refuse(fmt::format("its axes before `dim` must be those of {}", to_string(shapes[0])));
    const int64_t inner = product_of(at + 1, shape.end());
    inputs.push_back({product(*at, inner), pieces_of(*at, chunks) * inner, columns});
    columns = product(columns + inputs.back().width, 1);
  }
  out.assign(shapes[0].begin(), shapes[0].begin() + this->dim);
  out.insert(out.end(), {chunks, columns});
  rows = product_of(out.begin(), out.end()) / columns;
}

Call call_of_chunk_cat(const std::vector<Tensor>& inputs, const ChunkCatGeometry& geometry, const Tensor& out) {
  for (size_t i = 0; i < inputs.size(); ++i)
    if (inputs[i].dtype() != inputs[0].dtype() || inputs[i].c0() > 0)
      require_tensor(false, "chunk_cat", fmt::format("x{}", i), inputs[i],
                     fmt::format("ND, and {} as the first is", name_of(inputs[0].dtype())));
  if (out.shape() != geometry.out || out.c0() > 0)
    require_tensor(false, "chunk_cat", "out", out, "ND, and " + to_string(geometry.out));
  HeldArguments arguments;
  arguments.emplace_back(of_one_rank(inputs));
  arguments.insert(arguments.end(), {segments_of(geometry), with_one_leading_axis(out)});
  require_apart("chunk_cat", arguments, 1);
  const DType x = inputs[0].dtype();
  const DType y = out.dtype();
  const auto rank = static_cast<int>(std::get<std::vector<Tensor>>(arguments[0])[0].shape().size());
  return {fmt::format("chunk_cat {} {} {}", name_of(x), name_of(y), rank), [=] { return chunk_cat_kernel(x, y, rank); },
          std::move(arguments)};
}

Shape chunk_cat_shape(const std::vector<Shape>& inputs, int dim, int64_t num_chunks) {
  return ChunkCatGeometry(inputs, dim, num_chunks).out;
}

void chunk_cat(const std::vector<Tensor>& inputs, int dim, int64_t num_chunks, const Tensor& out,
               const Options& options) {
  call_of_chunk_cat(inputs, {shapes_of(inputs), dim, num_chunks}, out).run(options);
}

std::vector<Shape> shapes_of(const std::vector<Tensor>& tensors) {
  std::vector<Shape> shapes(tensors.size());
  std::ranges::transform(tensors, shapes.begin(), &Tensor::shape);
  return shapes;
}

}  // namespace kw::ops
