// Operators that work on each line along some axes: softmax, sums, sorting and argmax.
#include "ops/library/merge_sort.h"

namespace kw::ops {
namespace {

/// Longer lines are summed or searched in parts, which threads can share.
constexpr int64_t kSummedAlong = 16384;
constexpr int64_t kSummedAcross = 128;
/// So are scanned ones, if there are too few lines to share. That reads them twice.
constexpr int64_t kScannedAlong = 4096, kEnoughLines = 64;
/// Lines that lie side by side are taken a few cache lines at a time.
constexpr int64_t kLinesAcross = 64;

/// Sees tensors as [outer, lines, length], with the chosen axes in the last.
class Lines {
 public:
  Lines(Invocation& call, const Shape& shape, const Shape& axes) : call_(call) {
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      if (std::ranges::count(axes, axis) > 0) continue;
      order_.push_back(axis);
      shape_[axes.empty() || axis < axes[0] ? 0 : 1] *= shape[axis];
    }
    for (const int64_t axis : axes) shape_[2] *= shape[order_.emplace_back(axis)];
    if (shape_[1] == 1) std::swap(shape_[0], shape_[1]);
  }

  int64_t length() const { return shape_[2]; }
  Tensor read(const Tensor& tensor) const { return call_.reshape(permuted(tensor, order_), shape_); }
  Tensor write(const Tensor& tensor) const { return call_.reshape_output(permuted(tensor, order_), shape_); }
  /// For a result with one element for each line.
  Tensor write_totals(const Tensor& tensor) const { return call_.reshape_output(tensor, {shape_[0], shape_[1], 1}); }

 private:
  Invocation& call_;
  Shape order_;
  Shape shape_{1, 1, 1};
};

struct LineTile {
  int64_t lines;
  int64_t capacity;

  bool covers(const LineTile& other) const { return capacity >= other.capacity; }
};

bool lies_across(const Tensor& lines) {
  return lines.strides()[1] == 1 && lines.shape()[1] > 1 && lines.shape()[2] > 1;
}

LineTile whole_lines(const Invocation& call, const Tensor& lines) {
  if (lines.shape()[2] > kLongestLine) call.refuse("a line has {} elements, but the most is 2^28", lines.shape()[2]);
  const int64_t capacity = capacity_for(lines.shape()[2]);
  return {lies_across(lines) ? std::min(kLinesAcross, kLongestLine / capacity) : std::max<int64_t>(1, 2048 / capacity),
          capacity};
}

/// `body` is given a tile of `x`, and the offsets of its lines.
void for_each_lines(Builder& k, const TensorRef& x, LineTile tile,
                    const std::function<void(const Value&, const Indices&)>& body) {
  for (auto outer : k.parallel(x.size(0)))
    for (auto line : k.parallel(0, x.size(1), tile.lines))
      body(x.load({outer, line, 0},
                  {tile.lines == 1 ? Dim(1) : upto(tile.lines, x.size(1) - line), upto(tile.capacity, x.size(2))},
                  Bounds::exact),
           {outer, line, 0});
}

/// Cuts the lines at the tile's capacity. `body` is given a tile, where in its lines it starts, and the offsets of its
/// totals in a tensor [outer, lines, parts].
void for_each_part(Builder& k, const TensorRef& x, const Value& parts, LineTile tile,
                   const std::function<void(const Value&, const Value&, const Indices&)>& body) {
  for (auto outer : k.parallel(x.size(0))) {
    for (auto part : k.parallel(parts)) {
      for (auto line : k.parallel(0, x.size(1), tile.lines)) {
        const Dim lines = tile.lines == 1 ? Dim(1) : upto(tile.lines, x.size(1) - line);
        auto first = part * tile.capacity;
        body(x.load({outer, line, first}, {lines, upto(tile.capacity, x.size(2) - first)}, Bounds::exact), first,
             {outer, line, part});
      }
    }
  }
}

void softmax_kernel(Builder& k, const Parameters& p, LineTile tile, bool uses_exp2) {
  for_each_lines(k, p["x"], tile, [&](const Value& x, const Indices& at) {
    p["y"].store(at, softmax_of(x.to(f32), uses_exp2).to(x.dtype()));
  });
}

DType sum_type(DType terms) { return is_float(terms) ? f32 : terms == u64 ? u64 : i64; }
Value widened(const Value& terms) { return is_float(terms.dtype()) ? terms : terms.to(sum_type(terms.dtype())); }

/// The sums keep the type of their terms, so an integer that does not fit it is an error.
Value fitted(Builder& k, const Value& sums, DType dtype) {
  if (is_integer(dtype) && dtype != sum_type(dtype)) {
    auto least = amin(amin(sums, 1), 0).item(), greatest = amax(amax(sums, 1), 0).item();
    k.require(least >= least_integer(dtype) && greatest <= greatest_integer(dtype),
              fmt::format("a sum of `x` is {{}}, which does not fit {}; cast `x` to a wider type", name_of(dtype)),
              {where(least < least_integer(dtype), least, greatest)});
  }
  return sums.to(dtype);
}

void cumsum_kernel(Builder& k, const Parameters& p, LineTile tile) {
  for_each_lines(k, p["x"], tile, [&](const Value& x, const Indices& at) {
    p["y"].store(at, fitted(k, cumsum(widened(x), 1), x.dtype()));
  });
}

/// The tile is of the totals of a line's parts.
void cumsum_in_parts_kernel(Builder& k, const Parameters& p, LineTile tile) {
  const TensorRef& x = p["x"];
  const LineTile part_tile{1, kScannedAlong};
  auto parts = (x.size(2) + kScannedAlong - 1) / kScannedAlong;
  const TensorRef totals = k.local("totals", sum_type(x.dtype()), {x.size(0), x.size(1), parts});
  const TensorRef starts = k.local("starts", sum_type(x.dtype()), {x.size(0), x.size(1), parts + 1});
  for_each_part(k, x, parts, part_tile, [&](const Value& part, const Value& /*first*/, const Indices& at) {
    totals.store(at, sum(part.to(totals.dtype()), 1));
  });
  for_each_lines(k, totals, tile, [&](const Value& all, const Indices& at) {
    starts.store(at, k.zeros(all.dtype(), {1, 1}));
    starts.store({at[0], at[1], 1}, cumsum(all, 1));
  });
  for_each_part(k, x, parts, part_tile, [&](const Value& part, const Value& first, const Indices& at) {
    p["y"].store({at[0], at[1], first}, fitted(k, cumsum(part.to(totals.dtype()), 1) + starts.at(at), x.dtype()));
  });
}

void sort_kernel(Builder& k, const Parameters& p, LineTile tile, Order order) {
  for_each_lines(k, p["x"], tile, [&](const Value& x, const Indices& at) {
    const Sorted sorted = sort(x, 1, order);
    p["y"].store(at, sorted.values);
    p["indices"].store(at, sorted.indices);
  });
}

void argmax_kernel(Builder& k, const Parameters& p, LineTile tile) {
  for_each_lines(k, p["x"], tile, [&](const Value& x, const Indices& at) {
    p["y"].store(at, largest_of(x, k.iota(x.dim(1), i32)).place.to(p["y"].dtype()));
  });
}

/// The tile is of the largest elements of a line's parts.
void argmax_in_parts_kernel(Builder& k, const Parameters& p, LineTile tile) {
  const TensorRef& x = p["x"];
  auto parts = (x.size(2) + kSummedAlong - 1) / kSummedAlong;
  const TensorRef values = k.local("values", is_float(x.dtype()) ? f32 : x.dtype(), {x.size(0), x.size(1), parts});
  const TensorRef places = k.local("places", i32, {x.size(0), x.size(1), parts});
  for_each_part(k, x, parts, {tile.lines, kSummedAlong}, [&](const Value& part, const Value& first, const Indices& at) {
    const Largest largest = largest_of(part, k.iota(part.dim(1), i32));
    values.store(at, largest.value);
    places.store(at, largest.place + first.to(i32));
  });
  for_each_lines(k, values, tile, [&](const Value& largest, const Indices& at) {
    const Value among = places.load(at, {largest.dim(0), largest.dim(1)}, Bounds::exact);
    p["y"].store(at, largest_of(largest, among).place.to(p["y"].dtype()));
  });
}

void sum_kernel(Builder& k, const Parameters& p, LineTile tile) {
  const TensorRef& y = p["y"];
  for_each_part(k, p["x"], y.size(2), tile, [&](const Value& terms, const Value& /*first*/, const Indices& at) {
    y.store(at, fitted(k, sum(widened(terms), 1), y.dtype()));
  });
}

Shape listed_axes(const Invocation& call) {
  const int rank = rank_of(call["x"]);
  Shape axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  if (call.settings.text("axes") == "all") return axes;
  axes = call.settings.shape("axes");
  for (int64_t& axis : axes) axis = call.checked_axis("axes", axis, rank);
  std::ranges::sort(axes);
  if (std::ranges::adjacent_find(axes) != axes.end()) call.refuse("`axes` names an axis twice");
  return axes;
}

Shape reduced_shape(Shape shape, const Shape& axes, bool keeps_axes) {
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    shape[*axis] = 1;
    if (!keeps_axes) shape.erase(shape.begin() + *axis);
  }
  return shape;
}

void dispatch_softmax(Invocation& call) {
  const Lines lines(call, call["x"].shape(), listed_axes(call));
  const Tensor x = lines.read(call["x"]);
  call.launch(softmax_kernel, {reads("x", x), writes("y", lines.write(call.output("y", call["x"].shape())))},
              whole_lines(call, x), is_gpu(call.target) && x.dtype() != f32);
}

void dispatch_cumsum(Invocation& call) {
  const Lines lines(call, call["x"].shape(), {call.axis("axis", rank_of(call["x"]))});
  Tensor x = lines.read(call["x"]), y = lines.write(call.output("y", call["x"].shape()));
  if (call.settings.flag("reverse")) {
    x = flipped(x, 2);
    y = flipped(y, 2);
  }
  if (call.settings.flag("exclusive") && lines.length() > 0) {
    clear(call, narrowed(y, 2, 0, 1));
    x = narrowed(x, 2, 0, lines.length() - 1);
    y = narrowed(y, 2, 1, lines.length() - 1);
  }
  LineTile tile = whole_lines(call, x);
  const bool has_parts =
      x.shape()[2] > kSummedAlong && !lies_across(x) && x.shape()[0] * x.shape()[1] < kEnoughLines && !call.is_dry_run;
  if (has_parts) tile = {1, capacity_for(ceil_div(x.shape()[2], kScannedAlong))};
  call.launch(has_parts ? cumsum_in_parts_kernel : cumsum_kernel, {reads("x", x), writes("y", y)}, tile);
}

void dispatch_reduce_sum(Invocation& call) {
  const Shape axes = listed_axes(call);
  const Lines lines(call, call["x"].shape(), axes);
  const Tensor y =
      lines.write_totals(call.output("y", reduced_shape(call["x"].shape(), axes, call.settings.flag("keep_dims"))));
  for (Tensor x = lines.read(call["x"]);;) {
    const int64_t length = x.shape()[2];
    const LineTile tile = lies_across(x) ? LineTile{512, kSummedAcross}
                                         : whole_lines(call, narrowed(x, 2, 0, std::min(length, kSummedAlong)));
    if (length <= tile.capacity) return call.launch(sum_kernel, {reads("x", x), writes("y", y)}, tile);
    const DType wide = sum_type(x.dtype());
    const Tensor parts = call.scratch(wide, {x.shape()[0], ceil_div(length, tile.capacity), x.shape()[1]}).transposed();
    call.launch(sum_kernel, {reads("x", x), writes("y", parts)}, tile);
    x = parts;
  }
}

void dispatch_sort(Invocation& call) {
  const Shape& shape = call["x"].shape();
  const Lines lines(call, shape, {call.axis("axis", rank_of(call["x"]))});
  const Tensor x = lines.read(call["x"]), y = lines.write(call.output("y", shape));
  const Tensor indices = lines.write(call.output("indices", shape));
  const Order order = call.settings.flag("descending") ? Order::descending : Order::ascending;
  if (needs_many_blocks(call, lines.length())) return merge_sort(call, x, y, indices, order);
  call.launch(sort_kernel, {reads("x", x), writes("y", y), writes("indices", indices)}, whole_lines(call, x), order);
}

void dispatch_argmax(Invocation& call) {
  const Shape axes{call.axis("axis", rank_of(call["x"]))};
  const Lines lines(call, call["x"].shape(), axes);
  if (lines.length() == 0) call.refuse("axis {} of `x` is empty, so it has no largest element", axes[0]);
  call.choose_output_type("y", "out_dtype");
  const Tensor x = lines.read(call["x"]);
  LineTile tile = whole_lines(call, x);
  const bool has_parts = lines.length() > kSummedAlong;
  if (has_parts) tile.capacity = capacity_for(ceil_div(lines.length(), kSummedAlong));
  call.launch(
      has_parts ? argmax_in_parts_kernel : argmax_kernel,
      {reads("x", x), writes("y", lines.write_totals(call.output("y", reduced_shape(call["x"].shape(), axes, false))))},
      tile);
}

/// One line: its values, their row-major positions, and its own place among the lines.
struct Line {
  std::vector<double> values;
  Shape positions;
  int64_t number;
};

/// With the sizes of the axes that the attribute `axes` or `axis` names and 1 elsewhere, and the other way round.
std::pair<Shape, Shape> along_and_across(const Shape& shape, const Settings& settings) {
  const char* attribute = settings.knows("axes") ? "axes" : "axis";
  Shape along(shape.size(), 1), across = shape;
  if (settings.text(attribute) == "all") return {across, along};
  for (const int64_t axis : settings.shape(attribute))
    std::swap(along[plain_axis(axis, shape)], across[plain_axis(axis, shape)]);
  return {along, across};
}

/// On all cores.
void for_each_line(Reference& r, const std::function<void(const Line&)>& visit) {
  const Array& x = r["x"];
  const auto [along, across] = along_and_across(x.shape, r.settings);
  const Shape strides = row_major_strides(x.shape);
  parallel_for(x.count > 0 ? element_count(across) : 0, [&](int64_t number) {
    const int64_t first = offset_of(index_at(across, number), strides);
    Line line{{}, {}, number};
    for_each_index(along, [&](const Shape& at) {
      line.values.push_back(x.values[line.positions.emplace_back(first + offset_of(at, strides))]);
    });
    visit(line);
  });
}

void softmax_reference(Reference& r) {
  for_each_line(r, [&](const Line& line) {
    const auto& [values, positions, number] = line;
    const double largest = std::ranges::max(values);
    double total = 0;
    for (const double value : values) total += portable_exp(value - largest);
    for (size_t i = 0; i < values.size(); ++i) {
      const double p = portable_exp(values[i] - largest) / total;
      const double error =
          summing_error(std::ssize(values)) + kFloatStep * std::min(largest - values[i] + std::abs(largest), 400.0);
      r.result("y").set({positions[i]}, p, p * error);
    }
  });
}

/// Narrow integers are mostly 0, so that no sum of them leaves its type.
void summable(const Tensor& x, Generator& g) {
  if (is_float(x.dtype())) return normal()(x, g);
  if (size_of(x.dtype()) >= 4) return integers(-127, 127)(x, g);
  for (int64_t i = 0; i < std::min<int64_t>(x.count(), 40); ++i)
    x.set(g.random().integer(0, x.count() - 1), static_cast<double>(g.random().integer(1, 3)));
}

struct Total : Sum {
  void store(Result& y, int64_t position) const {
    if (is_float(y.dtype)) return y.set({position}, total());
    if (value() < static_cast<double>(least_integer(y.dtype)) ||
        value() > static_cast<double>(greatest_integer(y.dtype)))
      fail("a sum of `x` is {}, which does not fit {}", value(), name_of(y.dtype));
    y.set_exactly({position}, value());
  }
};

void cumsum_reference(Reference& r) {
  const bool exclusive = r.settings.flag("exclusive"), reverse = r.settings.flag("reverse");
  for_each_line(r, [&](const Line& line) {
    const auto& [values, positions, number] = line;
    Total total;
    for (size_t step = 0; step < values.size(); ++step) {
      const size_t i = reverse ? values.size() - 1 - step : step;
      if (!exclusive) total.add(values[i]);
      total.store(r.result("y"), positions[i]);
      if (exclusive) total.add(values[i]);
    }
  });
}

void reduce_sum_reference(Reference& r) {
  for_each_line(r, [&](const Line& line) {
    Total total;
    for (const double value : line.values) total.add(value);
    total.store(r.result("y"), line.number);
  });
}

void sort_reference(Reference& r) {
  for_each_line(r, [&](const Line& line) {
    const auto& [values, positions, number] = line;
    const Shape order = ranking(values, r.settings.flag("descending"));
    for (size_t i = 0; i < order.size(); ++i) {
      r.result("y").set_exactly({positions[i]}, values[order[i]]);
      r.result("indices").set_exactly({positions[i]}, static_cast<double>(order[i]));
    }
  });
}

void argmax_reference(Reference& r) {
  for_each_line(r, [&](const Line& line) {
    r.result("y").set_exactly({line.number}, static_cast<double>(ranking(line.values)[0]));
  });
}

void change_lines(const Tensor& tensor, const Settings& settings, const LineChange& to) {
  const auto [along, across] = along_and_across(tensor.shape(), settings);
  int64_t position = 0;
  for_each_index(tensor.shape(), [&](const Shape& index) {
    int64_t line = 0, place = 0;
    for (size_t axis = 0; axis < index.size(); ++axis) {
      line = line * across[axis] + index[axis] % across[axis];
      place = place * along[axis] + index[axis] % along[axis];
    }
    tensor.set(position, to(line, place, element_count(along), tensor.get(position)));
    ++position;
  });
}

void harden_softmax(const NamedTensors& inputs, const Settings& settings, Random& /*random*/) {
  change_lines(inputs.at("x"), settings, [](int64_t line, int64_t place, int64_t length, double x) {
    const bool is_last = place == length - 1;
    if (is_last) x = 3 + x / 4;
    return std::array{x + kOverflows, x + kUnderflows, x, is_last ? 2 * kOverflows : x, 8 * x, x / 4}[line % 6];
  });
}

/// The ends of a line stand out from its sum. Integer sums go beyond float32's precision, but do not wrap.
void harden_sum(const NamedTensors& inputs, const Settings& settings, Random& random) {
  const DType dtype = inputs.at("x").dtype();
  change_lines(inputs.at("x"), settings, [&](int64_t line, int64_t place, int64_t length, double x) {
    if (dtype == i32 || dtype == i64) return drawn(-127, (int64_t{1} << (dtype == i32 ? 30 : 50)) / length, random);
    if (!is_float(dtype)) return (length - 1 - place) % (length / 40 + 1) == 0 ? drawn(1, 3, random) : 0.0;
    const double root = std::sqrt(static_cast<double>(length));
    if (place == 0 || place == length - 1) return either_sign(random.real(1, 2) * std::max(root / 8, 1.0), random);
    return line % 3 == 1 ? x + std::min(4 / root, 1.0) : x;
  });
}

/// The greatest is last and only just the greatest, or negative and tied, or first.
void harden_ranking(const NamedTensors& inputs, const Settings& settings, Random& /*random*/) {
  const DType dtype = inputs.at("x").dtype();
  const auto greatest = static_cast<double>(is_float(dtype) ? 8 : std::min<int64_t>(greatest_integer(dtype), 1 << 30));
  const double next = greatest - (is_float(dtype) ? 4 * relative_step(dtype) : 1);
  change_lines(inputs.at("x"), settings, [&](int64_t line, int64_t place, int64_t length, double x) {
    const bool is_last = place == length - 1, is_inner = place == length / 3;
    const double other = place == 1 ? -greatest - 1 : place % 8 == 3 ? 1 : std::min(x, next);
    if (line % 4 == 0) return is_last ? greatest : is_inner ? next : other;
    if (line % 4 == 1) return is_last || is_inner || place == length / 3 + 1 ? -1 : -2 - std::abs(other);
    return line % 4 == 2 && place == 0 ? greatest : x;
  });
}

}  // namespace

std::vector<Operator> along_axis_operators() {
  const Attribute axis{"axis: int = -1", "a negative one counts from the last"};
  const Attribute axes{"axes: shape = -1", "a list, or all"};
  return {
      {.name = "softmax",
       .kernel_types = {"SoftmaxV2"},
       .summary = "exp(x - max) / sum, in float32.",
       .inputs = {"x: F[*]"},
       .outputs = {"y: F[*]"},
       .attributes = {axes},
       .example = "shape=1024x7168",
       .cpp_parameters = "x axes y",
       .works_in_place = true,
       .dispatch = dispatch_softmax,
       .reference = softmax_reference,
       .flops = "5*count",
       .harden = harden_softmax},
      {.name = "cumsum",
       .kernel_types = {"Cumsum"},
       .summary = "Running sums. Floats are summed in float32, and an integer that does not fit is an error.",
       .inputs = {{"x: N[*]", "", summable}},
       .outputs = {"y: N[*]"},
       .attributes = {axis,
                      {"exclusive: bool = false", "leave out each element's own value"},
                      {"reverse: bool = false", "from the end"}},
       .example = "shape=1024x7168",
       .ascend_slots = "x axis",
       .dispatch = dispatch_cumsum,
       .reference = cumsum_reference,
       .flops = "count",
       .harden = harden_sum},
      {.name = "reduce_sum",
       .kernel_types = {"ReduceSum"},
       .summary = "Sums. Floats are summed in float32, and an integer that does not fit is an error.",
       .inputs = {{"x: N[*]", "", summable}},
       .outputs = {"y: N[*]"},
       .attributes = {axes,
                      {"keep_dims: bool = false", "keep the summed axes, with size 1",
                       "y.shape().size() == x.shape().size()"}},
       .example = "shape=1024x7168 keep_dims=true",
       .ascend_slots = "x axes",
       .cpp_parameters = "x axes y",
       .dispatch = dispatch_reduce_sum,
       .reference = reduce_sum_reference,
       .flops = "count",
       .harden = harden_sum},
      {.name = "sort",
       .kernel_types = {"Sort"},
       .summary = "A stable sort. NaN is the greatest, and -0 equals 0.",
       .inputs = {"x: N[*]"},
       .outputs = {"y: N[*]", {"indices: int32[*]", "where each value was"}},
       .attributes = {axis, {"descending: bool = false", "the greatest first"}},
       .example = "shape=1024x7168 descending=true",
       .dispatch = dispatch_sort,
       .reference = sort_reference,
       .flops = "count*passes",
       .measure =
           [](const Invocation& call) {
             const int64_t length = call["x"].shape()[call.axis("axis", rank_of(call["x"]))];
             return Quantities{{"passes", std::log2(std::max<int64_t>(length, 1))}};
           },
       .harden = harden_ranking},
      {.name = "argmax",
       .kernel_types = {"ArgMaxV2"},
       .summary = "The first place of the largest value. NaN is the largest.",
       .inputs = {"x: N[*]"},
       .outputs = {{"y: I[*]", "without the axis"}},
       .attributes = {axis, {"out_dtype: dtype = int64", "the type I", "y.dtype()"}},
       .example = "shape=32x129280",
       .ascend_slots = "x axis",
       .cpp_parameters = "x axis y",
       .dispatch = dispatch_argmax,
       .reference = argmax_reference,
       .flops = "count",
       .harden = harden_ranking},
  };
}

}  // namespace kw::ops
