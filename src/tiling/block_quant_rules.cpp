// The tiling record of DynamicBlockQuant, and the rules that fill it.
#include <tuple>

#include "support/fail.h"
#include "tiling/block_quant_job.h"
#include "tiling/targets.h"

namespace kw::plan {
namespace {

Record blank_block_quant_record() {
  using Kind = Field::Kind;
  return {"DynamicBlockQuantTilingData",
          {{"tilingKey"},
           {"totalCoreNum"},
           {"ubSize"},
           {"vfLen"},
           {"minScale", Kind::real},
           {"roundMode"},
           {"dstType"},
           {"blockSizeRow"},
           {"blockSizeCol"},
           {"dstTypeMax", Kind::real},
           {"batchNum"},
           {"rowNum"},
           {"colNum"},
           {"singleBatchRowBlockLoopNum"},
           {"rowBlockLoopNum"},
           {"colBlockLoopNum"},
           {"rowUbBlockLoopNum"},
           {"colUbBlockLoopNum"},
           {"rowUbFactor"},
           {"colUbFactor"},
           {"usedCoreNum"},
           {"rowTileNum"},
           {"colTileNum"},
           {"normalCoreRowTileNum"},
           {"normalCoreColTileNum"},
           {"tailCoreRowTileNum"},
           {"tailCoreColTileNum"},
           {"rowNormalCoreNum"},
           {"colNormalCoreNum"},
           {"rowTailCoreNum"},
           {"colTailCoreNum"},
           {"perCoreRowNum"},
           {"tailRowList", Kind::list},
           {"tailColBlockStartList", Kind::list},
           {"tailColBlockEndList", Kind::list}}};
}

template <size_t Count>
int64_t place_in(const std::array<DType, Count>& order, DType dtype) {
  return std::ranges::find(order, dtype) - order.begin();
}

int64_t cann_type_id(DType dtype) { return dtype == i8 ? 2 : 34 + place_in(std::array{hif8, f8e5m2, f8e4m3}, dtype); }

/// Lower is better. The third case has `across` where the length of a run would be expected, as Huawei's planner does.
int64_t cann_score(int64_t rows, int64_t columns, int64_t down, int64_t across, bool uses_every_core) {
  const int64_t tall = pieces_of(rows, down);
  const int64_t wide = pieces_of(columns, across);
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
  record["normalCore" + title + "TileNum"] = pieces_of(total, parts);
  record["tailCore" + title + "TileNum"] = total / parts;
  record[axis + "NormalCoreNum"] = long_runs;
  record[axis + "TailCoreNum"] = parts - long_runs;
}

}  // namespace

BlockQuantJob::BlockQuantJob(Target target, ops::BlockQuantProblem problem)
    : target_(std::move(target)),
      problem_(std::move(problem)),
      block_(problem_.attributes.block),
      batches_(problem_.shape.size() == 3 ? problem_.shape[0] : 1),
      rows_per_batch_(problem_.scale_shape().end()[-2]),
      rows_(batches_ * rows_per_batch_),
      columns_(problem_.scale_shape().back()) {
  check_target(target_);
  if (problem_.attributes.power_of_two) fail("block_quant: a tiling record has no field for `power_of_two`");
  if (is_a2() && std::cmp_greater(target_.vector_cores, kListLength))
    fail("block_quant: `core_num` must be at most {} for the family a2, not {}", kListLength, target_.vector_cores);
  if (blocks_that_fit() == 0 && rows_in_slice() < 1)
    fail("block_quant: `ub_size` is {}, but even one row of a block needs {}", target_.ub_bytes, buffer_bytes(1, 1));
}

int64_t BlockQuantJob::buffer_bytes(int64_t blocks, int64_t rows) const {
  constexpr int64_t kLineBytes = 32;
  const int64_t each = 2 * (rows * block_.columns * (size_of(problem_.x) + 1) + kLineBytes);
  return std::min(multiply_saturating(blocks, each), INT64_MAX - kReservedBytes) + kReservedBytes;
}

int64_t BlockQuantJob::rows_in_slice() const {
  int64_t rows = block_.rows;
  while (rows > 0 && buffer_bytes(1, rows) > target_.ub_bytes) --rows;
  return rows;
}

/// The fields that follow from the job alone.
Record BlockQuantJob::description() const {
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

Record BlockQuantJob::plan(Rule rule) const {
  Record record = description();
  is_a2() ? plan_a2(rule, record) : plan_950(rule, record);
  return record;
}

void BlockQuantJob::plan_950(Rule rule, Record& record) const {
  const Grid best = best_core_grid({rows_, columns_}, target_.vector_cores);
  const auto [down, across] =
      rule == Rule::best ? std::pair(best.down, best.across) : cann_grid(rows_, columns_, target_.vector_cores);
  record["usedCoreNum"] = down * across;
  set_even_split(record, "row", "Row", rows_, down);
  set_even_split(record, "col", "Col", columns_, across);

  const GridJob share{pieces_of(rows_, down), pieces_of(columns_, across)};
  const int64_t fit = std::max<int64_t>(blocks_that_fit(), 1);
  Grid load{.rows = std::min(fit / std::min(fit, share.columns), share.rows), .columns = std::min(fit, share.columns)};
  if (rule == Rule::best) load = best_load_grid(share, fit, fit);
  record["rowUbBlockLoopNum"] = load.rows;
  record["colUbBlockLoopNum"] = load.columns;
  record["rowUbFactor"] = load.rows * block_.rows;
  record["colUbFactor"] = load.columns * block_.columns;
}

/// Every core takes as many whole rows, and then at most one piece of one of the rows left over.
void BlockQuantJob::plan_a2(Rule rule, Record& record) const {
  const int64_t cores = target_.vector_cores;
  const int64_t left = rows_ % cores;
  record["perCoreRowNum"] = rows_ / cores;
  int64_t core = 0;
  for (int64_t row = 0; row < left; ++row) {
    int64_t pieces = left * columns_ <= cores ? columns_ : cores / left + (row < cores % left ? 1 : 0);
    if (rule == Rule::best) pieces = best_core_grid({.rows = left, .columns = columns_, .most_rows = 1}, cores).across;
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

}  // namespace kw::plan

kw::Plan kw::plan_block_quant(const Target& target, const Shape& shape, DType x, DType y,
                              ops::BlockQuantAttributes attributes, Rule rule) {
  attributes.family = target.family;
  return PlanAccess::make(
      std::make_shared<plan::BlockQuantJob>(target, ops::BlockQuantProblem(shape, x, y, attributes)), rule);
}
