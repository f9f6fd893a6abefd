// Gathers of single elements, repeats, and counts.
#include "ops/library/memory/indexing.h"

namespace kw::ops {
namespace {

void gather_elements_kernel(Builder& k, const Parameters& p, bool has_inner) {
  require_lines(k, p);
  for_each_element_tile(k, p["indices"], has_inner, false, [&](const ElementTile& tile) {
    auto chosen = checked_indices(k, p["indices"].load(tile.at, tile.dims, Bounds::exact), p["x"].size(1));
    p["y"].store(tile.at, p["x"].gather(tile.named_by(k, chosen)));
  });
}

void dispatch_gather_elements(Invocation& call) {
  const Shape& shape = call["indices"].shape();
  const int axis = call.axis("dim", rank_of(call["x"]));
  const Tensor x = indexed_part(call, call["x"], axis);
  const Shape lines = around_axis(shape, axis);
  call.launch(gather_elements_kernel,
              {reads("x", as_bits(call.reshape(x, around_axis(x.shape(), axis)))),
               reads("indices", call.reshape(call["indices"], lines)),
               writes("y", as_bits(call.reshape_output(call.output("y", shape), lines)))},
              lines.size() == 3);
}

void gather_elements_reference(Reference& r) {
  const Array &x = r["x"], &indices = r["indices"];
  const int64_t axis = plain_axis(r.settings.integer("dim"), x.shape);
  parallel_for_each_index(indices.shape, [&](const Shape& at) {
    Shape from = at;
    from[axis] = static_cast<int64_t>(indices.broadcast(at));
    r.result("y").set_exactly(at, x.values[x.position(from)]);
  });
}

/// Lists each slice as often as it is repeated.
void list_repeats_kernel(Builder& k, const Parameters& p) {
  const TensorRef &repeats = p["repeats"], &sources = p["sources"];
  constexpr int64_t kSlices = 1024, kCopies = 64;
  const TensorRef starts = k.local("starts", i64, {repeats.size(0)});
  auto count = k.constant(0), room = sources.size(0);
  for (auto first : k.range(0, repeats.size(0), kSlices)) {
    auto times = minimum(maximum(repeats.load({first}, {kSlices}).to(i64), 0), room + 1);  // so that no sum overflows
    starts.store({first}, cumsum(times, 0) - times + count);
    count = minimum(count + sum(times, 0).item(), room + 1);
  }
  for (auto i : k.independent(repeats.size(0))) {
    auto times = repeats.at({i}), start = starts.at({i});
    k.require(times >= 0 && times <= room - start,
              "slice {} has {} `repeats`, but must have from 0 to the {} left of `output_size`",
              {i, times, room - start});
    for (auto done : k.range(0, times, kCopies))
      sources.store({start + done}, i.broadcast({upto(kCopies, times - done)}));
  }
  k.require(count == sources.size(0), "`repeats` sum to {}, but `output_size` is {}", {count, sources.size(0)});
}

void dispatch_repeat_interleave(Invocation& call) {
  const Tensor& x = call["x"];
  const int axis = call.axis("axis", rank_of(x));
  Shape shape = x.shape();
  const int64_t slices = std::exchange(shape[axis], call.settings.integer("output_size", 0));
  if (call.size("n") != 1 && call.size("n") != slices)
    call.refuse_tensor("repeats", fmt::format("of length 1 or {}, as axis {} of `x` is", slices, axis));
  const Tensor y = call.output("y", shape), sources = call.scratch(i64, {shape[axis]});
  call.launch(list_repeats_kernel,
              {reads("repeats", broadcast_view(call["repeats"], {slices})), writes("sources", sources)});
  gather_into(call, x, axis, sources, y);
}

void repeat_interleave_reference(Reference& r) {
  const Array& x = r["x"];
  const int64_t axis = plain_axis(r.settings.integer("axis"), x.shape), total = r.settings.integer("output_size");
  Shape sources;
  for (int64_t i = 0; i < x.shape[axis]; ++i)
    for (int64_t turn = 0; turn < r["repeats"].integer(r.size("n") == 1 ? 0 : i) && std::ssize(sources) <= total;
         ++turn)
      sources.push_back(i);
  if (std::ssize(sources) != total) fail("`repeats` do not sum to `output_size`, which is {}", total);
  parallel_for_each_index(r.result("y").shape, [&](const Shape& at) {
    Shape from = at;
    from[axis] = sources[at[axis]];
    r.result("y").set_exactly(at, x.broadcast(from));
  });
}

int64_t size_along(const Generator& g, const char* attribute) {
  const Shape& shape = g.tensors.at("x").shape();
  const int64_t axis = plain_axis(g.settings.integer(attribute), shape);
  if (axis < 0 || axis >= std::ssize(shape) || shape[axis] < 1) fail("`shape` has nothing to index on axis {}", axis);
  return shape[axis];
}

void fill_repeats(const Tensor& repeats, Generator& g) {
  const int64_t total = g.size("output_size");
  fill_from(repeats, repeats.count() == 1 ? Shape{total / size_along(g, "axis")} : even_shares(total, repeats.count()));
}

/// One slice gives all its repeats to the next.
void harden_repeats(const NamedTensors& inputs, const Settings& /*settings*/, Random& random) {
  spread(inputs.at("x"), 1, random);
  const Tensor& repeats = inputs.at("repeats");
  if (repeats.count() < 3) return;
  repeats.set(2, repeats.get(1) + repeats.get(2));
  repeats.set(1, 0);
}

/// All bins are found first, since Huawei's compiler cannot work out an address from a single float. Each part of them
/// is then counted by itself, in a row of `counts`. A GPU's blocks share one row instead, and add to it atomically.
void histogram_kernel(Builder& k, const Parameters& p, bool adds_atomically) {
  constexpr int64_t kAtOnce = 2048;
  const TensorRef &x = p["x"], &y = p["y"];
  const Value &low = p.number("min"), &high = p.number("max");
  auto bins = y.size(0);
  auto parts = adds_atomically ? k.constant(1) : maximum(minimum(x.size(0) / maximum(8 * bins, 8 * kAtOnce), 16), 1);
  const TensorRef chosen = k.local("chosen", i32, {x.size(0)});
  const TensorRef counts = k.local("counts", i32, {parts, bins + 1});  // the last takes what is out of range
  for (auto i : k.parallel(0, x.size(0), kAtOnce)) {
    auto values = x.load({i}, {kAtOnce}).to(f32);
    auto place = minimum((values - low) * bins.to(f32) / (high - low), (bins - 1).to(f32));
    chosen.store({i}, where(values >= low && values <= high, place, bins.to(f32)).to(i32));
  }
  for (auto part : k.parallel(parts)) {
    for (auto j : k.range(0, bins + 1, kAtOnce)) counts.store({part, j}, k.zeros(i32, {upto(kAtOnce, bins + 1 - j)}));
    if (adds_atomically) continue;
    for (auto i : k.range(part * kAtOnce, x.size(0), parts * kAtOnce)) {
      auto some = chosen.load({i}, {kAtOnce});
      counts.scatter({part, some}, k.full(i32, {some.dim(0)}, 1), Combine::add);
    }
  }
  if (adds_atomically)
    for (auto i : k.parallel(0, x.size(0), kAtOnce)) counts.atomic(Atomic::add, {0, chosen.load({i}, {kAtOnce})}, 1);
  for (auto j : k.parallel(0, bins, kAtOnce)) {
    const Dim width = upto(kAtOnce, bins - j);
    auto total = k.zeros(i32, {width});
    for (auto part : k.range(parts)) total += counts.load({part, j}, {width}, Bounds::exact);
    y.store({j}, total);
  }
}

void dispatch_histogram(Invocation& call) {
  constexpr int64_t kMostBins = 1 << 24;
  const double low = rounded(call.settings.real("min"), f32), high = rounded(call.settings.real("max"), f32);
  const int64_t bins = call.size("bins"), count = call["x"].count();
  if (bins > kMostBins) call.refuse("`bins` is {}, but the most is 2^24", bins);
  if (!(low < high) || !std::isfinite(rounded((high - low) * static_cast<double>(bins), f32)))
    call.refuse("`min` {} must be below `max` {}, and their distance times `bins` must fit float32", low, high);
  if (count > INT32_MAX) call.refuse_tensor("x", "of no more elements than int32 can count");
  call.launch(histogram_kernel,
              {reads("x", call.reshape(call["x"], {count})), call.out("y"), {"min", low}, {"max", high}},
              is_for_cuda(call));
}

void histogram_reference(Reference& r) {
  const double low = rounded(r.settings.real("min"), f32), high = rounded(r.settings.real("max"), f32);
  const auto bins = static_cast<double>(r.size("bins"));
  const Bounded range = Bounded(high) - low;
  std::vector<Bounded> counts(r.size("bins"));
  for (const double given : r["x"].values) {
    const double x = rounded(given, f32);
    if (!(x >= low && x <= high)) continue;
    const Bounded scaled = (Bounded(x) - low) * bins;
    const Bounded bin = Bounded(scaled.value / range.value, scaled.low / range.high, scaled.high / range.low)
                            .in_float32()
                            .through([&](double place) { return std::clamp(std::floor(place), 0.0, bins - 1); });
    // A value next to an edge may be counted on either side of it.
    counts[static_cast<size_t>(bin.value)].value += 1;
    counts[static_cast<size_t>(bin.value)].low += bin.slack() == 0 ? 1 : 0;
    for (auto i = static_cast<size_t>(bin.low); i <= static_cast<size_t>(bin.high); ++i) counts[i].high += 1;
  }
  for (int64_t i = 0; i < std::ssize(counts); ++i) r.result("y").set({i}, counts[i]);
}

void fill_histogram_values(const Tensor& x, Generator& g) {
  const double low = g.settings.real("min"), high = g.settings.real("max"), margin = (high - low) / 16;
  uniform(low - margin, high + margin)(x, g);
}

void harden_histogram(const NamedTensors& inputs, const Settings& settings, Random& /*random*/) {
  const Tensor& x = inputs.at("x");
  plant(x, {settings.real("min"), settings.real("max"), is_float(x.dtype()) ? NAN : settings.real("min")});
}

}  // namespace

Shape around_axis(const Shape& shape, int axis) {
  const int64_t outer = count_between(shape, 0, axis),
                inner = count_between(shape, axis + 1, static_cast<int>(shape.size()));
  return inner == 1 ? Shape{outer, shape[axis]} : Shape{outer, shape[axis], inner};
}

Tensor indexed_part(const Invocation& call, Tensor x, int axis) {
  const Shape& shape = call["indices"].shape();
  if (std::ssize(shape) != rank_of(x)) call.refuse_tensor("indices", fmt::format("of {} axes, as `x` is", rank_of(x)));
  // The kernel checks the first axis, so that a module takes any sizes there.
  for (int other = 1; other < rank_of(x); ++other) {
    if (other != axis && shape[other] > x.shape()[other])
      call.refuse_tensor("indices",
                         fmt::format("no larger than `x` {} on each axis but {}", to_string(call["x"].shape()), axis));
    if (other != axis) x = narrowed(x, other, 0, shape[other]);
  }
  return x;
}

void require_lines(Builder& k, const Parameters& p) {
  k.require(p["indices"].size(0) <= p["x"].size(0), "before the axis, `indices` has {} places, but `x` has only {}",
            {p["indices"].size(0), p["x"].size(0)});
}

Indices ElementTile::named_by(Builder& k, const Value& indices) const {
  return dims.size() == 1 ? Indices{at[0], indices} : Indices{at[0], indices, k.iota(dims[1]) + at[2]};
}

void for_each_element_tile(Builder& k, const TensorRef& indices, bool has_inner, bool in_order,
                           const std::function<void(const ElementTile&)>& body) {
  constexpr int64_t kColumns = 128;
  const int64_t rows = has_inner ? 8 : 1024;
  const auto along = [&](const std::function<void(const Value&, const Dim&)>& visit) {
    for (auto i : in_order ? k.range(0, indices.size(1), rows) : k.parallel(0, indices.size(1), rows))
      visit(i, upto(rows, indices.size(1) - i));
  };
  for (auto outer : k.parallel(indices.size(0))) {
    if (has_inner) {
      for (auto j : k.parallel(0, indices.size(2), kColumns))
        along([&](const Value& i, const Dim& height) {
          body({{outer, i, j}, {height, upto(kColumns, indices.size(2) - j)}});
        });
    } else {
      along([&](const Value& i, const Dim& height) { body({{outer, i}, {height}}); });
    }
  }
}

Value checked_indices(Builder& k, const Value& indices, const Value& size) {
  const auto whole = [](const Value& tile, Reducer reducer) {
    return reduce(reduce(tile, 0, reducer), -1, reducer).item();
  };
  // An index is in range if neither it nor its distance from the last has a sign bit, which is quicker than comparing.
  auto last = minimum(size - 1, greatest_integer(indices.dtype())).to(indices.dtype());
  auto signs = whole(indices | (last - indices), Reducer::bit_or);
  k.when(signs < 0, [&] {
    auto low = whole(indices, Reducer::minimum), high = whole(indices, Reducer::maximum);
    k.require(low >= 0 && high < size, "`indices` holds {}, which is outside an axis of size {}",
              {where(low < 0, low, high), size});
  });
  return indices;
}

Fill indices_along(const char* attribute, bool wrapping) {
  return [=](const Tensor& tensor, Generator& g) {
    const int64_t size = size_along(g, attribute);
    integers(wrapping ? -size : 0, size - 1)(tensor, g);
  };
}

std::vector<Operator> indexing_operators() {
  return {
      {.name = "gather_elements",
       .kernel_types = {"GatherElementsV2"},
       .summary = "Takes each element from where its index says along an axis, as torch.gather.",
       .inputs = {"x: T[*]",
                  {"indices: I[*]", "with the axes of x, and no longer on the others; not negative",
                   indices_along("dim", false)}},
       .outputs = {{"y: T[*]", "of the shape of the indices"}},
       .attributes = {{"dim: int = -1", "of x"}},
       .example = "shape=1024x7168",
       .dispatch = dispatch_gather_elements,
       .reference = gather_elements_reference,
       .reads = "x=#y",
       .harden = [](const NamedTensors& inputs, const Settings& /*settings*/,
                    Random& random) { spread(inputs.at("x"), 1, random); }},
      {.name = "repeat_interleave",
       .kernel_types = {"RepeatInterleave"},
       .summary = "Repeats each slice along an axis, as torch.repeat_interleave.",
       .inputs = {"x: T[*]", {"repeats: I[n]", "one for all slices, or one for each", fill_repeats}},
       .outputs = {"y: T[*]"},
       .attributes = {{"output_size: int", "of y along the axis, which must be the sum of the repeats"},
                      {"axis: int = 0", "of x"}},
       .example = "shape=1024x7168 n=1024 output_size=2048",
       .dispatch = dispatch_repeat_interleave,
       .reference = repeat_interleave_reference,
       .harden = harden_repeats},
      {.name = "histogram",
       .kernel_types = {"HistogramV2"},
       .summary = "Counts the values in equal bins from min to max, both included, as torch.histc.",
       .inputs = {{"x: N[*]", "read as float32", fill_histogram_values}},
       .outputs = {"y: int32[bins]"},
       .attributes = {{"bins: size", "how many"},
                      {"min: float", "where the first starts"},
                      {"max: float", "where the last ends"}},
       .example = "shape=1024x8 dtype=int32 bins=256 min=0 max=256",
       .ascend_slots = "x min max",
       .dispatch = dispatch_histogram,
       .reference = histogram_reference,
       .flops = "4*#x",
       .harden = harden_histogram},
  };
}

}  // namespace kw::ops
