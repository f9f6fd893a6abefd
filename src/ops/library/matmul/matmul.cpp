// Matmul's front door: checks, and the views and tiles that bring every form to one kernel.
#include "ops/library/matmul/matmul.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "compiler/context.h"
#include "numeric/dtype.h"
#include "ops/framework/copy_matrices.h"
#include "runtime/binding.h"
#include "runtime/tensor_access.h"
#include "support/fail.h"
#include "target/matmul_blocking.h"

namespace kw::ops {
namespace {

void require(bool holds, const char* name, const Tensor& tensor, std::string_view wanted) {
  require_tensor(holds, "matmul", name, tensor, wanted);
}

/// [count] or [1, count].
bool is_row(const Tensor& tensor, int64_t count) {
  const Shape& shape = tensor.shape();
  return tensor.c0() == 0 && (shape == Shape{count} || shape == Shape{1, count});
}

Tensor as_vector(const Tensor& row) {
  return TensorAccess::restrided(row, {row.count()}, {row.shape().empty() ? 1 : row.strides().back()});
}

Tensor oriented(const Tensor& tensor, bool transposed) { return transposed ? tensor.transposed() : tensor; }

void check_epilogue(DType input, int64_t n, const MatmulAttributes& attributes) {
  if (const std::optional<Tensor>& bias = attributes.bias) {
    if (input == i8) require(bias->dtype() == i32, "bias", *bias, "int32 for int8 inputs");
    if (input != i8)
      require(is_wide_float(bias->dtype()), "bias", *bias, "float32, float16 or bfloat16 for float inputs");
    if (!is_row(*bias, n)) require(false, "bias", *bias, fmt::format("ND, and [{0}] or [1, {0}]", n));
  }
  if (const std::optional<Tensor>& scale = attributes.scale) {
    require(scale->dtype() == f32 || scale->dtype() == i64, "scale", *scale, "float32, or int64 scale words");
    if (!scale->shape().empty() && !is_row(*scale, 1) && !is_row(*scale, n))
      require(false, "scale", *scale, fmt::format("ND, and one value, [{0}] or [1, {0}]", n));
  }
}

/// With a batch axis for each of `out`'s. One that broadcasts gets a stride of 0.
Tensor broadcast_batches(const Tensor& matrices, const Shape& out) {
  Shape shape = matrices.shape();
  Shape strides = matrices.strides();
  strides.insert(strides.begin(), out.size() - shape.size(), 0);
  shape.insert(shape.begin(), out.size() - shape.size(), 1);
  for (size_t axis = 0; axis + 2 < out.size(); ++axis)
    if (std::exchange(shape[axis], out[axis]) == 1) strides[axis] = 0;
  return TensorAccess::restrided(matrices, std::move(shape), std::move(strides));
}

/// Whether the matrices along the last batch axis lie one under another.
bool stacks(const Tensor& tensor) {
  const Shape& shape = tensor.shape();
  const Shape& strides = tensor.strides();
  return tensor.c0() == 0 && (shape.end()[-2] == 1 || strides.end()[-3] == shape.end()[-2] * strides.end()[-2]);
}

Tensor without_last_batch(const Tensor& tensor, bool stacked) {
  Shape shape = tensor.shape();
  Shape strides = tensor.strides();
  if (stacked && shape.end()[-2] == 1) strides.end()[-2] = strides.end()[-3];
  if (stacked) shape.end()[-2] *= shape.end()[-3];
  shape.erase(shape.end() - 3);
  strides.erase(strides.end() - 3);
  return TensorAccess::restrided(tensor, std::move(shape), std::move(strides));
}

/// Batches that share their weights become more rows, so that the weights are read once.
void merge_batches(Tensor& a, Tensor& b, Tensor& out) {
  while (out.shape().size() > 2) {
    const bool single = out.shape().end()[-3] == 1;
    if (!single && (b.strides().end()[-3] != 0 || !stacks(a) || !stacks(out))) return;
    a = without_last_batch(a, !single);
    b = without_last_batch(b, false);
    out = without_last_batch(out, !single);
  }
}

/// Of a matrix [lines, depth].
bool lies_along_depth(const Tensor& matrix) {
  if (matrix.c0() > 0) return TensorAccess::blocked_axis(matrix) + 1 == std::ssize(matrix.shape());
  return matrix.strides().back() == 1 || matrix.strides().end()[-2] != 1;
}

constexpr int64_t kNarrow = 128;
constexpr int64_t kDeepest = 8192;

/// The compiler shares a tile among threads by its capacity, so little of that should be empty.
int64_t wide_side(int64_t length, int64_t widest) {
  length = std::max<int64_t>(length, 1);
  return round_up(ceil_div(length, ceil_div(length, widest)), length > 1024 ? widest / 8 : kNarrow);
}

/// AMX multiplies faster than memory delivers, so a tile takes all the depth, and the compiler blocks it.
MatmulTiles tiles_for_amx(int64_t m, int64_t n, int64_t depth, bool larger_lies_along_depth) {
  const auto capacity = [](int64_t size, int64_t least, int64_t most) {
    return static_cast<int64_t>(std::bit_ceil<uint64_t>(std::clamp(size, least, most)));
  };
  const int64_t deep = capacity(depth, 512, kDeepest), narrow = capacity(std::min(m, n), 8, kNarrow);
  if (std::min(m, n) > kNarrow) return {wide_side(m, 512), wide_side(n, 512), deep, false, depth <= deep};
  // The larger operand is read in place as the rows if it can be, and otherwise packed as the columns.
  const int64_t wide = wide_side(std::max(m, n), 1024);
  return {n >= m ? narrow : wide, n >= m ? wide : narrow, deep, (n >= m) == larger_lies_along_depth, depth <= deep};
}

std::string key_of(const MatmulVariant& variant) {
  const auto name = [](const std::optional<DType>& dtype) { return dtype ? name_of(*dtype) : "-"; };
  const auto& [rows, columns, depth, transposed, covers, is_deep] = variant.tiles;
  return fmt::format("matmul {} {} {} {} {} {} {} {} {} {} {} {} {} {}", name(variant.a), name(variant.b),
                     name(variant.out), name(variant.bias), name(variant.scale), variant.scale_per_column, variant.relu,
                     variant.batch_rank, rows, columns, depth, transposed, covers, is_deep);
}

/// One operand streams through a long, narrow tile, past a block of the other that stays in the cache.
MatmulTiles fastest_tiles(const Tensor& a, const Tensor& b, const TargetInfo& target) {
  constexpr int64_t kRepaysPacking = 256;
  const int64_t m = a.shape().end()[-2];
  const int64_t n = b.shape().back();
  const bool a_along_depth = lies_along_depth(a);
  const bool b_along_depth = lies_along_depth(b.transposed());
  // The larger operand, unless the other reads better and is large enough to repay packing this one.
  const bool streams_b = std::min(m, n) >= kRepaysPacking && a_along_depth != b_along_depth ? b_along_depth : n >= m;
  const bool along_depth = streams_b ? b_along_depth : a_along_depth;
  const int64_t count = std::clamp<int64_t>(streams_b ? m : n, 1, kNarrow);
  const bool few = count <= (along_depth ? most_rows_of_dots(target, a.dtype(), a.shape().back()) : kFewRows);
  if (!few && a.cuda_device() < 0 && has_tiles_for(target, a.dtype()))
    return tiles_for_amx(m, n, a.shape().back(), n >= m ? b_along_depth : a_along_depth);
  // Few rows are multiplied in equal groups. Otherwise each capacity is compiled apart, so there are not many.
  auto narrow = few ? round_up(count, ceil_div(count, kFewRows)) : static_cast<int64_t>(std::bit_ceil<uint64_t>(count));
  if (narrow == 32 && count <= 24) narrow = 24;
  const int64_t wide = wide_side(streams_b ? n : m, few && !along_depth ? 4096 : 1024);
  // An operand that lies across its depth is a separate stream at each depth, so a tile takes less of it.
  const int64_t words = along_depth ? 512 : std::max<int64_t>(64, narrow);
  const int64_t depth = few ? kDeepest : words * elements_per_word(choose_instruction(target, a.dtype()));
  // Vectors run along the last axis of the sums: the wide one for few rows, and otherwise the narrow one.
  return {streams_b ? narrow : wide, streams_b ? wide : narrow, depth, streams_b != few};
}

}  // namespace

MatmulTiles choose_tiles(const Tensor& a, const Tensor& b, const TargetInfo& target) {
  constexpr int64_t kDeepestInOneFloatSum = 32'768;
  MatmulTiles tiles = fastest_tiles(a, b, target);
  tiles.is_deep = a.shape().back() > (a.dtype() == i8 ? kDeepestInInt32 : kDeepestInOneFloatSum);
  return tiles;
}

std::vector<std::pair<std::string, MatmulTiles>> other_tiles(const MatmulTiles& usual) {
  std::vector<std::pair<std::string, MatmulTiles>> others;
  for (int64_t MatmulTiles::* side : {&MatmulTiles::rows, &MatmulTiles::columns, &MatmulTiles::depth}) {
    // A shorter side is all that there is.
    if (usual.*side < kNarrow || (usual.covers_depth && side == &MatmulTiles::depth)) continue;
    for (const int64_t length : {usual.*side / 2, usual.*side * 2}) {
      MatmulTiles other = usual;
      other.*side = length;
      others.emplace_back(fmt::format("{}x{}x{}", other.rows, other.columns, other.depth), other);
    }
  }
  return others;
}

Shape matmul_shape(const Tensor& a, const Tensor& b, const MatmulAttributes& attributes) {
  require(is_float(a.dtype()) || a.dtype() == i8, "a", a, "a float type or int8");
  if (is_float8(a.dtype()))
    require(is_float8(b.dtype()), "b", b, "an 8-bit float, as `a` is");
  else
    require(b.dtype() == a.dtype(), "b", b, name_of(a.dtype()));
  for (const auto& [name, tensor] : {std::pair{"a", &a}, {"b", &b}})
    require(tensor->shape().size() >= 2 && tensor->shape().size() <= kMaxRank, name, *tensor, "of 2 to 8 axes");

  const Shape left = oriented(a, attributes.trans_a).shape();
  const Shape right = oriented(b, attributes.trans_b).shape();
  if (left.back() != right.end()[-2])
    fail("matmul: the inner sizes differ: `a` is {} with trans_a={}, so k is {}; `b` is {} with trans_b={}, so k is {}",
         to_string(a.shape()), attributes.trans_a, left.back(), to_string(b.shape()), attributes.trans_b,
         right.end()[-2]);
  Shape out = left.size() > right.size() ? left : right;
  for (int64_t from_end = 3; from_end <= std::min(std::ssize(left), std::ssize(right)); ++from_end) {
    const int64_t x = left.end()[-from_end];
    const int64_t y = right.end()[-from_end];
    if (x != y && x != 1 && y != 1)
      fail("matmul: the batches of `a` {} and `b` {} do not broadcast: sizes {} and {} meet", to_string(a.shape()),
           to_string(b.shape()), x, y);
    out.end()[-from_end] = x == 1 ? y : x;
  }
  out.end()[-2] = left.end()[-2];
  out.back() = right.back();
  check_epilogue(a.dtype(), out.back(), attributes);
  return out;
}

void check_matmul_output_type(DType a, DType out, bool scaled) {
  if (is_wide_float(out) || (out == i8 && scaled) || (out == i32 && a == i8 && !scaled)) return;
  fail("matmul: {} inputs {} a scale cannot give {}; the output can be float32, float16{}", name_of(a),
       scaled ? "with" : "without", name_of(out),
       scaled    ? ", bfloat16 or int8"
       : a == i8 ? ", bfloat16 or int32"
                 : " or bfloat16");
}

Call plan_matmul(const Tensor& a, const Tensor& b, const Tensor& out, const MatmulAttributes& attributes,
                 const TargetInfo& target) {
  const Shape shape = matmul_shape(a, b, attributes);
  const auto& [trans_a, trans_b, relu, bias, scale] = attributes;
  if (out.shape() != shape) require(false, "out", out, to_string(shape));
  check_matmul_output_type(a.dtype(), out.dtype(), scale.has_value());

  Tensor left = broadcast_batches(oriented(a, trans_a), shape);
  Tensor right = broadcast_batches(oriented(b, trans_b), shape);
  Tensor result = out;
  merge_batches(left, right, result);
  const auto type_of = [](const std::optional<Tensor>& tensor) {
    return tensor ? std::optional(tensor->dtype()) : std::nullopt;
  };
  const MatmulVariant variant{a.dtype(),
                              b.dtype(),
                              out.dtype(),
                              type_of(bias),
                              type_of(scale),
                              scale && scale->count() != 1,
                              relu,
                              result.shape().size() - 2,
                              choose_tiles(left, right, target)};
  HeldArguments arguments{left, right};
  if (bias) arguments.emplace_back(as_vector(*bias));
  if (scale) arguments.emplace_back(as_vector(*scale));
  arguments.emplace_back(result);
  Call call{key_of(variant), [variant] { return matmul_kernel(variant); }, std::move(arguments)};
  call.alternatives = [variant] {
    Alternatives all;
    for (const auto& [name, tiles] : other_tiles(variant.tiles)) {
      MatmulVariant other = variant;
      other.tiles = tiles;
      all.push_back({name, [other] { return matmul_kernel(other); }});
    }
    return all;
  };
  if (variant.tiles.covers_depth)
    call.for_any_sizes = [looping = variant]() mutable {
      looping.tiles.covers_depth = false;
      return matmul_kernel(looping);
    };
  return call;
}

void matmul(const Tensor& a, const Tensor& b, const Tensor& out, const MatmulAttributes& attributes,
            const Options& options) {
  const Call call = plan_matmul(a, b, out, attributes, target_for(options, a.cuda_device()));
  const HeldArguments& arguments = call.arguments;
  const auto overlaps_out = [&](const auto& held) { return may_share_memory(std::get<Tensor>(held), out); };
  if (std::none_of(arguments.begin(), arguments.end() - 1, overlaps_out)) return call.run(options);
  // One tile's result would overwrite what another has yet to read.
  const Tensor apart = zeros_beside(out, out.dtype(), out.shape());
  matmul(a, b, apart, attributes, options);
  copy_matrices(apart, out, options);
}

Tensor prepack(const Tensor& b, bool trans_b, const Options& options) {
  require(b.shape().size() >= 2, "b", b, "of 2 axes or more");
  const Tensor lines = oriented(b, !trans_b);
  // Each line is an odd number of cache lines long, so that lines read side by side fall in different cache sets.
  Shape padded = lines.shape();
  const int64_t per_line = kCacheLine / size_of(b.dtype());
  padded.back() = (ceil_div(padded.back(), per_line) | 1) * per_line;
  const Tensor packed =
      TensorAccess::restrided(zeros_beside(b, b.dtype(), padded), lines.shape(), row_major_strides(padded));
  copy_matrices(lines, packed, options);
  return oriented(packed, !trans_b);
}

}  // namespace kw::ops
