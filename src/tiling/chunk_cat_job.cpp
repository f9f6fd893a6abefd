// The tiling record of ChunkCat: the rules that fill it, what it makes the cores do, and doing that on the host.
#include "ops/framework/operator.h"
#include "ops/library/memory/chunk_cat.h"
#include "support/fail.h"
#include "tiling/job.h"

namespace kw::plan {
namespace {

constexpr int64_t kLineBytes = 32;
/// What A2's platform keeps back of the buffer, and its planner takes again.
constexpr int64_t kRegainedOnA2 = 256;

Record blank_chunk_cat_record() {
  using enum Field::Kind;
  return {"ChunkCatTilingData",
          {{flag, "isAllAlign isHalfAlign isOneConcat"},
           {integer,
            "inputNum dim numChunk outputRow outputCol inUbSize outUbSize blockRowNum blockColNum ubRowFactor "
            "ubColFactor blockRowFactor blockColFactor tailBlockRowFactor tailBlockColFactor"},
           {beside, "usedCoreNum"}}};
}

/// The length that covers `total` in the fewest, nearly equal pieces of at most `limit`.
int64_t balanced(int64_t total, int64_t limit) { return part_count(total, part_count(total, limit)); }

/// What one load may hold.
struct Limits {
  int64_t columns;
  int64_t rows;
  int64_t area;

  int64_t rows_at(int64_t width) const { return std::min(rows, area / width); }
};

class ChunkCatJob : public Job {
 public:
  ChunkCatJob(Target target, const std::vector<Shape>& shapes, DType x, DType y, int dim, int64_t chunks)
      : Job(std::move(target)),
        shapes_(shapes),
        geometry_(shapes, dim, chunks),
        x_(x),
        y_(y),
        per_line_(kLineBytes / size_of(x)) {
    if (!is_wide_float(x))
      fail("chunk_cat: `x_dtype` must be float16, bfloat16 or float32 in a plan, not {}", kw::name_of(x));
    if (!is_wide_float(y) || (x == f32 && y != f32))
      fail("chunk_cat: `y_dtype` must be float32{} in a plan, not {}",
           x == f32 ? " for float32 inputs" : ", float16 or bfloat16", kw::name_of(y));
    if (limits(description()).columns < 1)
      fail("chunk_cat: `ub_size` is {}, which leaves no room for a load", target_.ub_bytes);
  }

  Record plan(Rule rule) const override {
    Record record = description();
    const Limits most = limits(record);
    const int64_t rows = geometry_.rows;
    const int64_t columns = geometry_.columns;
    Grid load{.columns = std::min(most.columns, round_up(balanced(columns, most.columns), per_line_))};
    load.rows = balanced(rows, most.rows_at(load.columns));
    Grid cores{.rows = round_up(part_count(rows, target_.vector_cores), load.rows)};
    cores.down = part_count(rows, cores.rows);
    cores.columns = round_up(part_count(columns, target_.vector_cores / cores.down), load.columns);
    cores.across = part_count(columns, cores.columns);
    if (rule == Rule::best) {
      // Whole lines, wherever Huawei's plan keeps to them.
      const int64_t granule = load.columns % per_line_ == 0 ? per_line_ : 1;
      cores = best_core_grid({rows, columns, granule}, target_.vector_cores);
      load = best_load_grid({cores.rows, cores.columns, granule, most.rows}, most.columns, most.area);
    }
    record["ubRowFactor"] = load.rows;
    record["ubColFactor"] = load.columns;
    record["blockRowNum"] = cores.down;
    record["blockColNum"] = cores.across;
    record["blockRowFactor"] = cores.rows;
    record["blockColFactor"] = cores.columns;
    record["tailBlockRowFactor"] = rows - cores.rows * (cores.down - 1);
    record["tailBlockColFactor"] = columns - cores.columns * (cores.across - 1);
    complete(record);
    return record;
  }

  void complete(Record& record) const override {
    record["usedCoreNum"] = multiply_saturating(record["blockRowNum"], record["blockColNum"]);
  }

  Work interpret(const Record& record) const override {
    Work work{"element", geometry_.rows, geometry_.columns, target_.vector_cores};
    Record implied = description();
    implied["usedCoreNum"] = multiply_saturating(record["blockRowNum"], record["blockColNum"]);
    compare_fields(record, implied,
                   {"isAllAlign", "isHalfAlign", "isOneConcat", "inputNum", "dim", "numChunk", "outputRow", "outputCol",
                    "usedCoreNum"},
                   work.faults);
    const std::array in_range{
        check_range(record, {"blockRowNum", "blockColNum", "usedCoreNum"}, 1, work.cores, work.faults),
        check_range(record,
                    {"inUbSize", "outUbSize", "ubRowFactor", "ubColFactor", "blockRowFactor", "blockColFactor",
                     "tailBlockRowFactor", "tailBlockColFactor"},
                    1, int64_t{1} << 61, work.faults)};
    if (std::ranges::count(in_range, false) > 0) return work;

    for (int64_t core = 0; core < record["usedCoreNum"]; ++core) {
      const auto [row, rows] = run_of(record, "Row", core / record["blockColNum"]);
      const auto [column, columns] = run_of(record, "Col", core % record["blockColNum"]);
      work.shares.push_back({core, {row, rows, column, columns}});
    }
    work.load_rows = record["ubRowFactor"];
    work.load_columns = record["ubColFactor"];
    add_buffers(record, work);
    return work;
  }

  Problems execute(const Work& work, uint64_t seed) const override {
    check_executable(geometry_.rows * geometry_.columns);
    Random random(seed);
    std::vector<Tensor> inputs;
    for (const Shape& shape : shapes_) ops::fill_uniform(inputs.emplace_back(Tensor::zeros(x_, shape)), random, -1, 1);
    const Tensor wanted = Tensor::zeros(y_, geometry_.out);
    ops::chunk_cat(inputs, static_cast<int>(geometry_.dim), geometry_.chunks, wanted);

    const Tensor got = Tensor::zeros(y_, geometry_.out);
    const auto buffer = [&](const BufferUse& use, DType dtype) {
      return Tensor::zeros(dtype, {std::min(use.bytes / size_of(dtype), kMostExecuted)});
    };
    const Tensor in = buffer(work.buffers[0], x_);
    const Tensor out = buffer(work.buffers[1], y_);
    for_each_load(work, [&](const Box& load) {
      const int64_t count = load.rows * load.columns;
      for (int64_t i = 0; i < count; ++i)
        in.set(i, element_at(inputs, load.row + i / load.columns, load.column + i % load.columns));
      for (int64_t i = 0; i < count; ++i) out.set(i, in.get(i));
      for (int64_t i = 0; i < count; ++i)
        got.set((load.row + i / load.columns) * work.columns + load.column + i % load.columns, out.get(i));
    });
    Problems problems;
    compare_results("y", got, wanted, problems);
    return problems;
  }

 private:
  int64_t whole_buffer() const { return target_.ub_bytes + (is_a2() ? kRegainedOnA2 : 0); }

  /// The fields that no rule chooses.
  Record description() const {
    const auto widths_divide_by = [&](int64_t length) {
      return std::ranges::all_of(geometry_.inputs, [&](const auto& input) { return input.width % length == 0; });
    };
    Record record = blank_chunk_cat_record();
    const bool aligned = widths_divide_by(per_line_);
    record["isAllAlign"] = int64_t{aligned};
    record["isHalfAlign"] = int64_t{widths_divide_by(per_line_ / 2)};
    record["isOneConcat"] = int64_t{geometry_.rows == 1 && !aligned};
    record["inputNum"] = std::ssize(shapes_);
    record["dim"] = geometry_.dim;
    record["numChunk"] = geometry_.chunks;
    record["outputRow"] = geometry_.rows;
    record["outputCol"] = geometry_.columns;
    record["inUbSize"] = whole_buffer() / (x_ == y_ ? 2 : 3);
    record["outUbSize"] = whole_buffer() - record["inUbSize"];
    return record;
  }

  /// The margins are room for the kernel's padding. A2 joins unaligned pieces by transposing, which fixes the height.
  Limits limits(const Record& record) const {
    const int64_t elements = record["inUbSize"] / size_of(x_);
    const auto flat = [&](int64_t columns) {
      return Limits{columns, geometry_.columns <= columns ? INT64_MAX : 1, columns};
    };
    if (!is_a2()) return flat(elements - 32 * per_line_);
    if (record["isAllAlign"] != 0) return flat(elements);
    if (record["isOneConcat"] != 0) return flat(elements - 32 * (per_line_ - 1));
    const int64_t rows = record["isHalfAlign"] != 0 ? 32 : 16 * per_line_;
    return {elements / rows - 2 * per_line_, rows, INT64_MAX};
  }

  static std::pair<int64_t, int64_t> run_of(const Record& record, const std::string& axis, int64_t part) {
    const int64_t length = record["block" + axis + "Factor"];
    const bool is_last = part + 1 == record["block" + axis + "Num"];
    return {std::min(multiply_saturating(part, length), INT64_MAX / 2),
            is_last ? record["tailBlock" + axis + "Factor"] : length};
  }

  void add_buffers(const Record& record, Work& work) const {
    const int64_t area = multiply_saturating(work.load_rows, work.load_columns);
    work.buffers = {{"input buffer", multiply_saturating(area, size_of(x_)), record["inUbSize"]},
                    {"output buffer", multiply_saturating(area, size_of(y_)), record["outUbSize"]}};
    if (record["inUbSize"] + record["outUbSize"] > whole_buffer())
      work.faults.push_back(fmt::format("overflow: `inUbSize` and `outUbSize` take {} bytes, but there are {}",
                                        record["inUbSize"] + record["outUbSize"], whole_buffer()));
    const Limits most = limits(record);
    if (work.load_columns > most.columns || work.load_rows > most.rows_at(work.load_columns))
      work.faults.push_back(fmt::format(
          "overflow: a load is {} x {}, but with its padding the kernel has room for {} columns, and {} rows of that "
          "width",
          work.load_rows, work.load_columns, most.columns, std::max<int64_t>(most.rows_at(work.load_columns), 0)));
  }

  double element_at(const std::vector<Tensor>& inputs, int64_t row, int64_t column) const {
    const auto input =
        std::ranges::upper_bound(geometry_.inputs, column, {}, &ops::ChunkCatGeometry::Input::first_column) - 1;
    const int64_t place = row % geometry_.chunks * input->width + column - input->first_column;
    return place < input->length
               ? inputs[input - geometry_.inputs.begin()].get(row / geometry_.chunks * input->length + place)
               : 0;
  }

  std::vector<Shape> shapes_;
  ops::ChunkCatGeometry geometry_;
  DType x_;
  DType y_;
  int64_t per_line_;
};

}  // namespace
}  // namespace kw::plan

kw::Plan kw::plan_chunk_cat(const Target& target, const std::vector<Shape>& shapes, DType x, DType y, int dim,
                            int64_t num_chunks, Rule rule) {
  return PlanAccess::make(std::make_shared<plan::ChunkCatJob>(target, shapes, x, y, dim, num_chunks), rule);
}
