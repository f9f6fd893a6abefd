// The tiling record of DynamicBlockQuant: the rules that fill it, what it makes the cores do, and doing that on the
// host.
#include <cmath>
#include <tuple>
#include <utility>

#include "ops/framework/operator.h"
#include "ops/library/quant/block_quant.h"
#include "runtime/copy.h"
#include "support/fail.h"
#include "tiling/job.h"

namespace kw::plan {
namespace {

Record blank_block_quant_record() {
  using enum Field::Kind;
  return {"DynamicBlockQuantTilingData",
          {{integer, "tilingKey totalCoreNum ubSize vfLen"},
           {real, "minScale"},
           {integer, "roundMode dstType blockSizeRow blockSizeCol"},
           {real, "dstTypeMax"},
           {integer,
            "batchNum rowNum colNum singleBatchRowBlockLoopNum rowBlockLoopNum colBlockLoopNum rowUbBlockLoopNum "
            "colUbBlockLoopNum rowUbFactor colUbFactor usedCoreNum rowTileNum colTileNum normalCoreRowTileNum "
            "normalCoreColTileNum tailCoreRowTileNum tailCoreColTileNum rowNormalCoreNum colNormalCoreNum "
            "rowTailCoreNum colTailCoreNum perCoreRowNum"},
           {list, "tailRowList tailColBlockStartList tailColBlockEndList"}}};
}

template <size_t Count>
int64_t place_in(const std::array<DType, Count>& order, DType dtype) {
  return std::ranges::find(order, dtype) - order.begin();
}

int64_t cann_type_id(DType dtype) { return dtype == i8 ? 2 : 34 + place_in(std::array{hif8, f8e5m2, f8e4m3}, dtype); }

/// Lower is better. The third case has `across` where the length of a run would be expected, as Huawei's planner does.
int64_t cann_score(int64_t rows, int64_t columns, int64_t down, int64_t across, bool uses_every_core) {
  const int64_t tall = part_count(rows, down);
  const int64_t wide = part_count(columns, across);
  if (!uses_every_core) return tall * wide;
  if (rows % down == 0) return tall * (wide - columns % wide);
  return tall * wide - (columns % across == 0 ? across : columns % wide) * (rows % tall);
}

/// Cores down and across.
std::pair<int64_t, int64_t> cann_grid(int64_t rows, int64_t columns, int64_t cores) {
  const int64_t used = std::min(cores, rows * columns);
  std::vector<std::tuple<int64_t, int64_t, int64_t, int64_t>> ranked;  // exact fits first
  for (int64_t k = 1; (k - 1) * (k - 1) < used; ++k) {
    for (const int64_t down : {k, used / k}) {
      const int64_t across = down > 0 ? used / down : 0;
      if (across == 0 || down > rows || across > columns) continue;
      const bool exact = down * across == used && rows % down == 0 && columns % across == 0;
      ranked.emplace_back(exact ? 0 : 1, exact ? down : cann_score(rows, columns, down, across, down * across == used),
                          across, down);
    }
  }
  if (ranked.empty()) fail("block_quant: Huawei's rule finds no grid of cores for `shape`; use the rule best");
  const auto [inexact, score, across, down] = std::ranges::min(ranked);
  return {down, across};
}

/// The first runs are one longer than the rest, where the parts do not divide the total.
void set_even_split(Record& record, const std::string& axis, const std::string& title, int64_t total, int64_t parts) {
  const int64_t long_runs = (total - 1) % parts + 1;
  record[axis + "TileNum"] = parts;
  record["normalCore" + title + "TileNum"] = part_count(total, parts);
  record["tailCore" + title + "TileNum"] = total / parts;
  record[axis + "NormalCoreNum"] = long_runs;
  record[axis + "TailCoreNum"] = parts - long_runs;
}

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

/// Part of one matrix of a batch, clipped to it.
Tensor part_of(const Tensor& batch, int64_t matrix, const Box& box) {
  const int64_t rows = batch.shape().end()[-2];
  const int64_t columns = batch.shape().back();
  const int64_t pitch = batch.strides().end()[-2];
  auto* start = static_cast<std::byte*>(batch.mutable_data()) +
                ((matrix * rows + box.row) * pitch + box.column) * size_of(batch.dtype());
  return Tensor::view(start, batch.dtype(),
                      {std::min(box.rows, rows - box.row), std::min(box.columns, columns - box.column)}, {pitch, 1});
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
  const int64_t rows = x.shape()[0], columns = x.shape()[1];
  const auto rows_of = [&](const Tensor& matrix, int64_t first, int64_t count) {
    return part_of(matrix, 0, {first, count, 0, columns});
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

/// Its work is counted in blocks. The block rows of a batch follow one another.
class BlockQuantJob : public Job {
 public:
  BlockQuantJob(Target target, ops::BlockQuantProblem problem)
      : Job(std::move(target)),
        problem_(std::move(problem)),
        block_(problem_.attributes.block),
        batches_(problem_.shape.size() == 3 ? problem_.shape[0] : 1),
        rows_per_batch_(problem_.scale_shape().end()[-2]),
        rows_(batches_ * rows_per_batch_),
        columns_(problem_.scale_shape().back()) {
    if (problem_.attributes.power_of_two) fail("block_quant: a tiling record has no field for `power_of_two`");
    if (is_a2() && std::cmp_greater(target_.vector_cores, kListLength))
      fail("block_quant: `core_num` must be at most {} for the family a2, not {}", kListLength, target_.vector_cores);
    if (blocks_that_fit() == 0 && rows_in_slice() < 1)
      fail("block_quant: `ub_size` is {}, but even one row of a block needs {}", target_.ub_bytes, buffer_bytes(1, 1));
  }

  Record plan(Rule rule) const override {
    Record record = description();
    is_a2() ? plan_a2(rule, record) : plan_950(rule, record);
    return record;
  }

  Work interpret(const Record& record) const override {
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

  Problems execute(const Work& work, uint64_t seed) const override {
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

 private:
  static constexpr int64_t kReservedBytes = 1024;

  /// The buffer that a load takes, with its blocks cut to `rows` rows. Each has its input, its output and a line for
  /// its scale, and all of it is doubled.
  int64_t buffer_bytes(int64_t blocks, int64_t rows) const {
    constexpr int64_t kLineBytes = 32;
    const int64_t each = 2 * (rows * block_.columns * (size_of(problem_.x) + 1) + kLineBytes);
    return std::min(multiply_saturating(blocks, each), INT64_MAX - kReservedBytes) + kReservedBytes;
  }

  /// The most of something that fits, where `each` is buffer_bytes of one.
  int64_t how_many_fit(int64_t each) const {
    return std::max<int64_t>(target_.ub_bytes - kReservedBytes, 0) / (each - kReservedBytes);
  }
  int64_t blocks_that_fit() const { return how_many_fit(buffer_bytes(1, block_.rows)); }

  /// For a block that does not fit whole.
  int64_t rows_in_slice() const {
    int64_t rows = block_.rows;
    while (rows > 0 && buffer_bytes(1, rows) > target_.ub_bytes) --rows;
    return rows;
  }

  /// The fields that follow from the job alone.
  Record description() const {
    Record record = blank_block_quant_record();
    const auto round_mode = static_cast<int64_t>(ops::round_mode_for(problem_.y));
    record["totalCoreNum"] = target_.vector_cores;
    record["ubSize"] = target_.ub_bytes;
    record.set_real("minScale", problem_.attributes.min_scale);
    record.set_real("dstTypeMax", problem_.attributes.dst_type_max);
    record["roundMode"] = round_mode;
    record["dstType"] = cann_type_id(problem_.y);
    record["blockSizeRow"] = block_.rows;
    record["blockSizeCol"] = block_.columns;
    record["colNum"] = problem_.shape.back();
    if (is_a2()) {
      record["tilingKey"] = problem_.x == f16 ? 0 : 10;
      record["rowNum"] = rows_;
      return record;
    }
    int64_t kernel = blocks_that_fit() == 0 ? 2 : 0;
    if (block_.rows == 1) kernel = 1;
    record["tilingKey"] = 1000 * round_mode + 100 * (1 + place_in(std::array{f16, bf16, f32}, problem_.x)) +
                          10 * place_in(std::array{f8e5m2, f8e4m3, hif8, i8}, problem_.y) + kernel;
    record["vfLen"] = 256;
    record["batchNum"] = batches_;
    record["rowNum"] = problem_.shape.end()[-2];
    record["singleBatchRowBlockLoopNum"] = rows_per_batch_;
    record["rowBlockLoopNum"] = rows_;
    record["colBlockLoopNum"] = columns_;
    return record;
  }

  void plan_950(Rule rule, Record& record) const {
    const Grid best = best_core_grid({rows_, columns_}, target_.vector_cores);
    const auto [down, across] =
        rule == Rule::best ? std::pair(best.down, best.across) : cann_grid(rows_, columns_, target_.vector_cores);
    record["usedCoreNum"] = down * across;
    set_even_split(record, "row", "Row", rows_, down);
    set_even_split(record, "col", "Col", columns_, across);

    const GridJob share{part_count(rows_, down), part_count(columns_, across)};
    const int64_t fit = std::max<int64_t>(blocks_that_fit(), 1);
    Grid load{.rows = std::min(fit / std::min(fit, share.columns), share.rows),
              .columns = std::min(fit, share.columns)};
    if (rule == Rule::best) load = best_load_grid(share, fit, fit);
    record["rowUbBlockLoopNum"] = load.rows;
    record["colUbBlockLoopNum"] = load.columns;
    record["rowUbFactor"] = load.rows * block_.rows;
    record["colUbFactor"] = load.columns * block_.columns;
  }

  /// Every core takes as many whole rows, and then at most one piece of one of the rows left over.
  void plan_a2(Rule rule, Record& record) const {
    const int64_t cores = target_.vector_cores;
    const int64_t left = rows_ % cores;
    record["perCoreRowNum"] = rows_ / cores;
    int64_t core = 0;
    for (int64_t row = 0; row < left; ++row) {
      int64_t pieces = left * columns_ <= cores ? columns_ : cores / left + (row < cores % left ? 1 : 0);
      if (rule == Rule::best)
        pieces = best_core_grid({.rows = left, .columns = columns_, .most_rows = 1}, cores).across;
      const auto start_of = [&](int64_t piece) {
        return piece * (columns_ / pieces) + std::min(piece, columns_ % pieces);
      };
      for (int64_t piece = 0; piece < pieces; ++piece, ++core) {
        record.list("tailRowList")[core] = rows_ - left + row;
        record.list("tailColBlockStartList")[core] = start_of(piece);
        record.list("tailColBlockEndList")[core] = start_of(piece + 1);
      }
    }
    record["usedCoreNum"] = rows_ >= cores ? cores : core;
  }

  void interpret_950(const Record& record, Work& work) const {
    constexpr int64_t kMostBlocks = int64_t{1} << 60;
    const std::array in_range{
        check_range(record, {"rowTileNum", "colTileNum"}, 1, work.cores, work.faults),
        check_range(record, {"rowNormalCoreNum", "colNormalCoreNum", "rowTailCoreNum", "colTailCoreNum"}, 0, work.cores,
                    work.faults),
        check_range(record,
                    {"normalCoreRowTileNum", "normalCoreColTileNum", "tailCoreRowTileNum", "tailCoreColTileNum"}, 0,
                    kMostBlocks, work.faults),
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

  void interpret_a2(const Record& record, Work& work) const {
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

  ops::BlockQuantProblem problem_;
  ops::BlockSize block_;
  int64_t batches_;
  int64_t rows_per_batch_;  // in blocks
  int64_t rows_;
  int64_t columns_;
};

}  // namespace

}  // namespace kw::plan

kw::Plan kw::plan_block_quant(const Target& target, const Shape& shape, DType x, DType y,
                              ops::BlockQuantAttributes attributes, Rule rule) {
  attributes.family = target.family;
  return PlanAccess::make(
      std::make_shared<plan::BlockQuantJob>(target, ops::BlockQuantProblem(shape, x, y, attributes)), rule);
}
