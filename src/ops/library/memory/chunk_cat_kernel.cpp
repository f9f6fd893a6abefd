#include "kernwright/language.h"
#include "ops/library/memory/chunk_cat.h"

namespace kw::ops {
namespace {

constexpr int64_t kRun = 4096;

/// The offsets of an element, from the row-major number of its row and its place in that.
Indices offsets_of(const TensorRef& x, int rank, const Value& row, const Value& column) {
  Indices offsets{column};
  Value outer = row;
  for (int axis = rank - 2; axis > 0; --axis) {
    offsets.insert(offsets.begin(), outer % x.size(axis));
    outer = outer / x.size(axis);
  }
  offsets.insert(offsets.begin(), outer);
  return offsets;
}

}  // namespace

Kernel chunk_cat_kernel(DType x_type, DType y_type, int rank) {
  Builder k("chunk_cat");
  auto xs = k.input_list("x", x_type, rank);
  auto segments = k.input("segments", i64, {k.size("segment_count"), int{kSegmentFields}});
  auto y = k.output("y", y_type, {k.size("leading"), k.size("chunks"), k.size("columns")});

  for (auto lead : k.parallel(y.size(0))) {
    for (auto chunk : k.parallel(y.size(1))) {
      for (auto segment : k.parallel(segments.size(0))) {
        const auto field = [&](SegmentField which) { return segments.at({segment, int{which}}); };
        auto x = xs.at(field(kInput));
        // Places count through the whole input in row-major order. Those from `data_end` on are padding.
        auto chunk_start = lead * field(kLength) + chunk * field(kWidth);
        auto begin = chunk_start + field(kBegin), end = chunk_start + field(kEnd);
        auto data_end = maximum(begin, minimum(end, (lead + 1) * field(kLength)));
        auto to_column = field(kFirstColumn) - chunk_start;

        auto row_length = x.size(-1);
        for (auto row_start : k.range(begin - begin % row_length, data_end, row_length)) {
          auto row_end = minimum(row_start + row_length, data_end);
          for (auto place : k.range(maximum(row_start, begin), row_end, kRun)) {
            auto run =
                x.load(offsets_of(x, rank, row_start / row_length, place - row_start), {upto(kRun, row_end - place)});
            y.store({lead, chunk, place + to_column}, run.to(y_type));
          }
        }
        for (auto place : k.range(data_end, end, kRun))
          y.store({lead, chunk, place + to_column}, k.zeros(y_type, {upto(kRun, end - place)}));
      }
    }
  }
  return k.finish();
}

}  // namespace kw::ops
