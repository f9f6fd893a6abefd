// What a DynamicBlockQuant record makes the cores do, and doing that on the host.
#include <cmath>
#include <utility>

#include "ops/framework/operator.h"
#include "runtime/copy.h"
#include "support/fail.h"
#include "tiling/block_quant_job.h"

namespace kw::plan {
namespace {

/// The start and the length of one core's run along an axis.
std::pair<int64_t, int64_t> run_of(const Record& record, const std::string& axis, const std::string& title,
                                   int64_t part) {
  const int64_t long_runs = record[axis + "NormalCoreNum"];
  const int64_t longer = record["normalCore" + title + "TileNum"];
  const int64_t shorter = record["tailCore" + title + "TileNum"];
  constexpr int64_t kFarOut = INT64_MAX / 4;
  const auto length_of = [&](int64_t runs, int64_t each) { return std::min(multiply_saturating(runs, each), kFarOut); };
  return {length_of(std::min(part, long_runs), longer) + length_of(std::max<int64_t>(part - long_runs, 0), shorter),
          part < long_runs ? longer : shorter};
}

/// Part of one matrix of a dense batch, clipped to it.
Tensor part_of(const Tensor& batch, int64_t matrix, const Box& box) {
  const int64_t rows = batch.shape().end()[-2];
  const int64_t columns = batch.shape().back();
  auto* start = static_cast<std::byte*>(batch.mutable_data()) +
                ((matrix * rows + box.row) * columns + box.column) * size_of(batch.dtype());
  return Tensor::view(start, batch.dtype(),
                      {std::min(box.rows, rows - box.row), std::min(box.columns, columns - box.column)}, {columns, 1});
}

/// A core's buffer.
class Buffer {
 public:
  explicit Buffer(int64_t bytes) : memory_(Tensor::zeros(i8, {bytes})) {}

  void clear() { used_ = 0; }
  Tensor take(DType dtype, const Shape& shape) {
    const int64_t start = std::exchange(used_, used_ + round_up(element_count(shape) * size_of(dtype), 4));
    if (used_ > memory_.count()) internal_error("a load that was checked overflows its buffer");
    return Tensor::view(static_cast<std::byte*>(memory_.mutable_data()) + start, dtype, shape);
  }

 private:
  Tensor memory_;
  int64_t used_ = 0;
};

struct Results {
  Tensor y;
  Tensor scale;
};

/// Takes whole blocks through the buffer.
void quantise_whole(const Tensor& x, const Results& out, const ops::BlockQuantAttributes& attributes, Buffer& buffer) {
  const Tensor loaded = buffer.take(x.dtype(), x.shape());
  const Results held{buffer.take(out.y.dtype(), x.shape()), buffer.take(f32, out.scale.shape())};
  copy_elements(x, loaded);
  ops::block_quant(loaded, held.y, held.scale, attributes, {.threads = 1});
  copy_elements(held.y, out.y);
  copy_elements(held.scale, out.scale);
}

/// One block that is too large passes through twice, in slices: for its largest magnitude, and then for its codes.
void quantise_in_slices(const Tensor& x, const Results& out, int64_t slice_rows,
                        const ops::BlockQuantAttributes& attributes, Buffer& buffer) {
  const auto [rows, columns] = std::pair(x.shape()[0], x.shape()[1]);
  const auto rows_of = [](const Tensor& matrix, int64_t first, int64_t count) {
    auto* start =
        static_cast<std::byte*>(matrix.mutable_data()) + first * matrix.strides()[0] * size_of(matrix.dtype());
    return Tensor::view(start, matrix.dtype(), {count, matrix.shape()[1]}, matrix.strides());
  };
  double largest = 0;
  for (const bool second_pass : {false, true}) {
    for (int64_t row = 0; row < rows; row += slice_rows) {
      // One more row holds the largest magnitude, which gives the slice the scale of its block.
      const int64_t count = std::min(slice_rows, rows - row);
      buffer.clear();
      const Tensor loaded = buffer.take(x.dtype(), {count + 1, columns});
      copy_elements(rows_of(x, row, count), rows_of(loaded, 0, count));
      for (int64_t i = 0; !second_pass && i < count * columns; ++i)
        largest = std::max(largest, std::abs(loaded.get(i)));
      if (!second_pass) continue;
      for (int64_t i = 0; i < columns; ++i) loaded.set(count * columns + i, largest);
      const Tensor codes = buffer.take(out.y.dtype(), loaded.shape());
      ops::block_quant(loaded, codes, out.scale, attributes, {.threads = 1});
      copy_elements(rows_of(codes, 0, count), rows_of(out.y, row, count));
    }
  }
}

}  // namespace

Work BlockQuantJob::interpret(const Record& record) const {
  Work work{"block", rows_, columns_, target_.vector_cores};
  compare_fields(record, description(),
                 {"tilingKey", "totalCoreNum", "ubSize", "vfLen", "minScale", "roundMode", "dstType", "blockSizeRow",
                  "blockSizeCol", "dstTypeMax", "batchNum", "rowNum", "colNum", "singleBatchRowBlockLoopNum",
                  "rowBlockLoopNum", "colBlockLoopNum"},
                 work.faults);
  if (!check_range(record, {"usedCoreNum"}, 1, target_.vector_cores, work.faults)) return work;
  is_a2() ? interpret_a2(record, work) : interpret_950(record, work);
  std::erase_if(work.shares, [](const Share& share) { return share.box.rows <= 0 || share.box.columns <= 0; });
  const int64_t blocks = multiply_saturating(work.load_rows, work.load_columns);
  work.buffers = {{"buffer",
                   buffer_bytes(blocks, blocks_that_fit() == 0 && blocks == 1 ? rows_in_slice() : block_.rows),
                   target_.ub_bytes}};
  return work;
}

void BlockQuantJob::interpret_950(const Record& record, Work& work) const {
  constexpr int64_t kMostBlocks = int64_t{1} << 60;
  const std::array in_range{
      check_range(record, {"rowTileNum", "colTileNum"}, 1, work.cores, work.faults),
      check_range(record, {"rowNormalCoreNum", "colNormalCoreNum", "rowTailCoreNum", "colTailCoreNum"}, 0, work.cores,
                  work.faults),
      check_range(record, {"normalCoreRowTileNum", "normalCoreColTileNum", "tailCoreRowTileNum", "tailCoreColTileNum"},
                  0, kMostBlocks, work.faults),
      check_range(record, {"rowUbBlockLoopNum", "colUbBlockLoopNum"}, 1, kMostBlocks, work.faults)};
  if (std::ranges::count(in_range, false) > 0) return;
  work.load_rows = record["rowUbBlockLoopNum"];
  work.load_columns = record["colUbBlockLoopNum"];
  const int64_t across = record["colTileNum"];

  Record implied = record;
  implied["usedCoreNum"] = record["rowTileNum"] * across;
  implied["rowTailCoreNum"] = record["rowTileNum"] - record["rowNormalCoreNum"];
  implied["colTailCoreNum"] = across - record["colNormalCoreNum"];
  implied["rowUbFactor"] = multiply_saturating(work.load_rows, block_.rows);
  implied["colUbFactor"] = multiply_saturating(work.load_columns, block_.columns);
  compare_fields(record, implied, {"usedCoreNum", "rowTailCoreNum", "colTailCoreNum", "rowUbFactor", "colUbFactor"},
                 work.faults);
  for (int64_t core = 0; core < record["usedCoreNum"]; ++core) {
    const auto [row, rows] = run_of(record, "row", "Row", core / across);
    const auto [column, columns] = run_of(record, "col", "Col", core % across);
    work.shares.push_back({core, {row, rows, column, columns}});
  }
}

void BlockQuantJob::interpret_a2(const Record& record, Work& work) const {
  if (!check_range(record, {"perCoreRowNum", "tailRowList", "tailColBlockStartList", "tailColBlockEndList"}, 0,
                   int64_t{1} << 60, work.faults))
    return;
  // The record does not say how much a load takes, so here it is as much of one row as fits.
  work.load_columns = std::min(blocks_that_fit(), columns_);
  const int64_t each = record["perCoreRowNum"];
  for (int64_t core = 0; core < record["usedCoreNum"]; ++core) {
    const auto listed = [&](const char* name) { return record.field(name).values[core]; };
    const int64_t start = listed("tailColBlockStartList");
    work.shares.push_back({core, {std::min(multiply_saturating(core, each), INT64_MAX / 2), each, 0, columns_}});
    work.shares.push_back({core, {listed("tailRowList"), 1, start, listed("tailColBlockEndList") - start}});
  }
}

Problems BlockQuantJob::execute(const Work& work, uint64_t seed) const {
  check_executable(element_count(problem_.shape));
  const Tensor x = Tensor::zeros(problem_.x, problem_.shape);
  Random random(seed);
  ops::fill_uniform(x, random, -1, 1);
  const auto blank = [&] {
    return Results{Tensor::zeros(problem_.y, problem_.shape), Tensor::zeros(f32, problem_.scale_shape())};
  };
  const Results got = blank();
  const Results wanted = blank();
  ops::block_quant(x, wanted.y, wanted.scale, problem_.attributes);

  Buffer buffer(std::min(target_.ub_bytes, 16 * kMostExecuted));
  for_each_load(work, [&](const Box& load) {
    buffer.clear();
    // A load may run on from one matrix of the batch into the next.
    for (int64_t row = load.row, rows = 0; row < load.row + load.rows; row += rows) {
      const int64_t matrix = row / rows_per_batch_;
      rows = std::min(load.row + load.rows, (matrix + 1) * rows_per_batch_) - row;
      const Box blocks{row % rows_per_batch_, rows, load.column, load.columns};
      const Box elements{blocks.row * block_.rows, rows * block_.rows, load.column * block_.columns,
                         load.columns * block_.columns};
      const Results out{part_of(got.y, matrix, elements), part_of(got.scale, matrix, blocks)};
      if (blocks_that_fit() > 0)
        quantise_whole(part_of(x, matrix, elements), out, problem_.attributes, buffer);
      else
        quantise_in_slices(part_of(x, matrix, elements), out, rows_in_slice(), problem_.attributes, buffer);
    }
  });
  Problems problems;
  compare_results("y", got.y, wanted.y, problems);
  compare_results("scale", got.scale, wanted.scale, problems);
  return problems;
}

}  // namespace kw::plan
