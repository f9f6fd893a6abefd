// chunk_cat: its geometry, its kernel with the views and the table that that takes, and its reference.
#include "ops/library/memory/chunk_cat.h"

#include <algorithm>
#include <numeric>

#include "ops/library/library.h"
#include "target/grid.h"

namespace kw::ops {
namespace {

constexpr int64_t kRun = 4096;
constexpr int64_t kSegmentColumns = 32768;
/// Enough for any tensor that is dense, padded or transposed, so that those all share one kernel.
constexpr size_t kCommonRank = 3;
constexpr int64_t kMostElements = int64_t{1} << 60;

/// A row of the kernel's table: some columns of one input's chunks.
enum SegmentField : uint8_t { kInput, kLength, kWidth, kFirstColumn, kBegin, kEnd, kSegmentFields };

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
  size_t rank = kCommonRank;
  for (const Tensor& input : inputs)
    if (views.emplace_back(collapsed(input)).shape().size() > kCommonRank) rank = kMaxRank;
  for (Tensor& view : views)
    while (view.shape().size() < rank) view = with_axis(view, 0);
  return views;
}

Tensor segments_of(const ChunkCatGeometry& geometry) {
  Shape fields;
  for (int64_t i = 0; i < std::ssize(geometry.inputs); ++i) {
    const auto [length, width, first_column] = geometry.inputs[i];
    for (int64_t begin = 0; begin < width; begin += kSegmentColumns)
      fields.insert(fields.end(), {i, length, width, first_column, begin, std::min(width, begin + kSegmentColumns)});
  }
  Tensor table = Tensor::zeros(i64, {std::ssize(fields) / kSegmentFields, kSegmentFields});
  std::ranges::copy(fields, static_cast<int64_t*>(table.mutable_data()));
  return TensorAccess::constant(table);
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

ChunkCatGeometry geometry_of(const std::vector<Shape>& shapes, const Settings& settings) {
  return {shapes, settings.integer("dim"), settings.integer("num_chunks")};
}

void dispatch_chunk_cat(Invocation& call) {
  const std::vector<Tensor> inputs = call.list("x");
  std::vector<Shape> shapes(inputs.size());
  std::ranges::transform(inputs, shapes.begin(), &Tensor::shape);
  const ChunkCatGeometry geometry = geometry_of(shapes, call.settings);
  call.bindings().bind("axis", geometry.dim);
  const DType x = inputs[0].dtype(), y = call.choose_output_type("y", "out_dtype", x);
  std::vector<Tensor> views = of_one_rank(inputs);
  const int rank = rank_of(views[0]);
  HeldArguments arguments;
  arguments.emplace_back(std::move(views));
  arguments.insert(arguments.end(), {segments_of(geometry), with_one_leading_axis(call.output("y", geometry.out))});
  call.launch(chunk_cat_kernel, std::move(arguments), x, y, rank);
}

/// Each row of the output takes the next chunk of every input in turn.
void chunk_cat_reference(Reference& r) {
  Result& y = r.result("y");
  const int64_t chunks = y.shape.end()[-2], rows = y.count / y.shape.back();
  parallel_for(rows, [&](int64_t row) {
    for (int64_t i = 0, column = 0; r.has("x" + std::to_string(i)); ++i) {
      const Array& x = r["x" + std::to_string(i)];
      const int64_t length = x.count / (rows / chunks), extent = x.shape[r.size("axis")];
      const int64_t width = ceil_div(extent, chunks) * (length / extent);
      for (int64_t place = row % chunks * width; place < (row % chunks + 1) * width; ++place) {
        const Number value = number_from_real(place < length ? x(row / chunks * length + place) : 0, x.dtype);
        y.set_exactly({row, column++}, to_double(cast(value, x.dtype, y.dtype), y.dtype));
      }
    }
  });
}

void generate_chunks(Generator& g) {
  const std::vector<Shape> shapes = g.settings.shapes("shapes");
  geometry_of(shapes, g.settings);  // refuses them before they are allocated
  for (const Shape& shape : shapes)
    g.tensors.emplace("x" + std::to_string(g.tensors.size()), Tensor::zeros(g.settings.dtype("x_dtype"), shape));
}

void randomise_chunks(const NamedTensors& inputs, const Settings& /*settings*/, Random& random) {
  for (const auto& [name, tensor] : inputs)
    is_float(tensor.dtype()) ? fill_uniform(tensor, random, -1, 1) : fill_uniform(tensor, random, -100, 100);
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
    inputs.push_back({product(*at, inner), part_count(*at, chunks) * inner, columns});
    columns = product(columns + inputs.back().width, 1);
  }
  out.assign(shapes[0].begin(), shapes[0].begin() + this->dim);
  out.insert(out.end(), {chunks, columns});
  rows = product_of(out.begin(), out.end()) / columns;
}

std::vector<Operator> chunk_cat_operators() {
  return {{.name = "chunk_cat",
           .kernel_types = {"ChunkCat"},
           .summary = "Cuts each input into chunks and joins the matching ones, for a reduce-scatter.",
           .inputs = {{"x+: T[*]", "with the same axes before dim"}},
           .outputs = {{"y: U[*]", "[the axes before dim, num_chunks, the inputs' chunks side by side]"}},
           .attributes = {{"dim: int = 0", "the axis that is cut"},
                          {"num_chunks: int = 8", "chunks of each input"},
                          {"out_dtype?: dtype", "the type U, which is T unless given"}},
           .sizes = {{"shapes", "4*1024x1024;2*4096x1024;2*1024", "of the inputs; 4*8x8 is four of 8x8"},
                     {"x_dtype", "bfloat16", "of the inputs"}},
           .cpp_parameters = kDeclaredInOpsHeader,
           .dispatch = dispatch_chunk_cat,
           .reference = chunk_cat_reference,
           .generate = generate_chunks,
           .randomise = randomise_chunks,
           .harden = harden_values}};
}

Shape chunk_cat_shape(const std::vector<Shape>& inputs, int dim, int64_t num_chunks) {
  return ChunkCatGeometry(inputs, dim, num_chunks).out;
}

void chunk_cat(const std::vector<Tensor>& inputs, int dim, int64_t num_chunks, const Tensor& out,
               const Options& options) {
  call_operator("chunk_cat", {{"x", inputs}, {"dim", dim}, {"num_chunks", num_chunks}, {"y", out}}, options);
}

}  // namespace kw::ops
