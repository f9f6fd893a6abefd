// Operators that write where indices say. Updates are applied in order, so the last of equal indices wins.
#include <bit>

#include "ops/library/memory/indexing.h"
#include "ops/library/merge_sort.h"
#include "target/nvidia.h"

namespace kw::ops {
namespace {

constexpr std::array kIndexNames{"index0", "index1", "index2", "index3", "index4", "index5"};
static_assert(kIndexNames.size() + 2 <= kMaxRank);

/// `x` is [outer, an axis for each vector of indices, inner], and `updates` is [outer, n, inner]. With `owners`, a
/// power of two, the places are dealt out among so many tasks. Each reads all the indices, and makes its own updates in
/// order.
void put_kernel(Builder& k, const Parameters& p, int axes, Combine combine, bool wraps, TileSide side) {
  const TensorRef &x = p["x"], &updates = p["updates"];
  const bool has_owners = p.has("owners");
  const int64_t columns = side, rows = columns == 1 ? 1024 : 1;
  for (int axis = 0; axis < axes; ++axis) {
    auto size = x.size(axis + 1);
    require_between(k, p[kIndexNames[axis]], axes == 1 ? "indices" : fmt::format("indices of axis {}", axis),
                    wraps ? -size : k.constant(0), size);
  }
  const auto wrapped = [&](const Value& index, int axis) {
    return wraps ? where(index < 0, index + x.size(axis + 1), index) : index;
  };
  const auto update = [&](const Value& outer, const Value& i, const Value& j) {
    const Dim height = rows == 1 ? Dim(1) : upto(rows, updates.size(1) - i);
    Indices at{outer};
    for (int axis = 0; axis < axes; ++axis)
      at.emplace_back(wrapped(p[kIndexNames[axis]].load({i}, {height}, Bounds::exact).to(i64), axis));
    at.emplace_back(j);
    const Dim width = columns == 1 ? Dim(1) : upto(columns, updates.size(2) - j);
    x.scatter(at, updates.load({outer, i, j}, {height, width}, Bounds::exact), combine);
  };
  const auto for_each_part = [&](const auto& body) {
    for (auto outer : k.parallel(x.size(0)))
      for (auto j : k.parallel(0, updates.size(2), columns)) body(outer, j);
  };
  if (!has_owners)
    return for_each_part([&](const Value& outer, const Value& j) {
      for (auto i : k.range(0, updates.size(1), rows)) update(outer, i, j);
    });
  constexpr int64_t kAtOnce = 1024;
  for (auto owner : k.independent(p.number("owners"))) {
    for_each_part([&](const Value& outer, const Value& j) {
      for (auto first : k.range(0, updates.size(1), kAtOnce)) {
        const Dim count = upto(kAtOnce, updates.size(1) - first);
        auto place = k.zeros(i64, {count});
        for (int axis = 0; axis < axes; ++axis)
          place = place * x.size(axis + 1) +
                  wrapped(p[kIndexNames[axis]].load({first}, {count}, Bounds::exact).to(i64), axis);
        auto is_own = ((place ^ (place >> 10) ^ (place >> 20)) & (p.number("owners") - 1)) == owner;
        auto own = where(is_own, k.iota(count, i32), kAtOnce);
        auto last = k.constant(-1);
        for ([[maybe_unused]] auto turn : k.range(sum(is_own.to(i32), 0).item())) {
          last = amin(where(own > last.to(i32), own, kAtOnce), 0).item().to(i64);
          update(outer, first + last, j);
        }
      }
    });
  }
}

/// The vectors index the axes of `x` from `first` on. `values` has the axes before those, one as long as the vectors,
/// and the axes after.
void put(Invocation& call, const Tensor& x, int first, const std::vector<Tensor>& vectors, const Tensor& values,
         Combine combine, bool wraps) {
  const auto axes = static_cast<int>(vectors.size());
  const int64_t outer = count_between(x.shape(), 0, first), inner = count_between(x.shape(), first + axes, rank_of(x));
  Shape shape(x.shape().begin() + first, x.shape().begin() + first + axes);
  shape.insert(shape.begin(), outer);
  shape.push_back(inner);
  const auto typed = [&](const Tensor& tensor) { return combine == Combine::replace ? as_bits(tensor) : tensor; };
  std::vector<Passed> arguments{updates("x", typed(call.reshape_output(x, shape, true))),
                                reads("updates", typed(call.reshape(values, {outer, vectors[0].count(), inner})))};
  for (int axis = 0; axis < axes; ++axis) arguments.push_back(reads(kIndexNames[axis], vectors[axis]));
  const int64_t columns = inner == 1 ? 1 : 2048, tasks = std::max<int64_t>(outer * ceil_div(inner, columns), 1);
  // One block would wait for each row in turn.
  const int64_t owners = std::clamp<int64_t>(vectors[0].count(), 1, ceil_div(8 * kEnoughBlocks, tasks));
  if (is_for_cuda(call) && columns > 1 && tasks < 8 * kEnoughBlocks)
    arguments.push_back({"owners", static_cast<int64_t>(std::bit_ceil<uint64_t>(owners))});
  call.launch(put_kernel, std::move(arguments), axes, combine, wraps, columns);
}

/// The shape of what `count` vectors of indices, in the shape `leading`, pick from `x`.
Shape picked_shape(const Invocation& call, Shape leading, int64_t count) {
  const Shape& x = call["x"].shape();
  if (count < 1 || count > std::min(std::ssize(x), std::ssize(kIndexNames)))
    call.refuse("`indices` must index from 1 to {} axes of `x`, not {}", std::min(x.size(), kIndexNames.size()), count);
  leading.insert(leading.end(), x.begin() + count, x.end());
  return leading;
}

Combine checked_combine(const Invocation& call, Combine combine) {
  const DType dtype = call["x"].dtype();
  if (combine != Combine::replace && !is_wide_float(dtype) && !is_integer(dtype))
    call.refuse_tensor("x", "of integers, float32, float16 or bfloat16, to be added to or multiplied");
  return combine;
}

void dispatch_scatter_nd(Invocation& call) {
  const int64_t n = call.size("n"), count = call.size("r");
  const Shape wanted = picked_shape(call, {n}, count);
  if (call["updates"].shape() != wanted) call.refuse_tensor("updates", "of the shape " + to_string(wanted));
  std::vector<Tensor> vectors;
  vectors.reserve(count);
  for (int64_t axis = 0; axis < count; ++axis)
    vectors.push_back(call.reshape(narrowed(call["indices"], 1, axis, 1), {n}));
  put(call, call.output("x", call["x"].shape()), 0, vectors, call["updates"], Combine::replace, false);
}

Shape joint_shape(const Invocation& call) {
  Shape shape;
  for (const Tensor& indices : call.list("indices")) {
    const std::optional<Shape> both = broadcast_shape(shape, indices.shape());
    if (!both) call.refuse("`indices` of {} and {} do not broadcast", to_string(shape), to_string(indices.shape()));
    shape = *both;
  }
  return shape;
}

void dispatch_index_put(Invocation& call) {
  std::vector<Tensor> vectors = call.list("indices");
  const Shape joint = joint_shape(call), wanted = picked_shape(call, joint, std::ssize(vectors));
  if (wanted.size() > kMaxRank || broadcast_shape(call["values"].shape(), wanted) != wanted)
    call.refuse_tensor("values", "of a shape that broadcasts to " + to_string(wanted));
  for (Tensor& vector : vectors) vector = call.reshape(broadcast_view(vector, joint), {element_count(joint)});
  put(call, call.output("x", call["x"].shape()), 0, vectors, broadcast_view(call["values"], wanted),
      checked_combine(call, call.settings.flag("accumulate") ? Combine::add : Combine::replace), true);
}

void dispatch_index_fill(Invocation& call) {
  const Tensor& x = call["x"];
  const int axis = call.axis("dim", rank_of(x));
  const Tensor y = call.output("y", x.shape());
  copy(call, x, y);
  Shape filled = x.shape();
  filled[axis] = call.size("n");
  put(call, y, axis, {call["indices"]}, broadcast_view(call.settings.scalar("value", x.dtype()), filled),
      Combine::replace, true);
}

void scatter_elements_kernel(Builder& k, const Parameters& p, Combine combine, bool has_inner) {
  const auto load = [&](const char* name, const ElementTile& tile) {
    return p[name].load(tile.at, tile.dims, Bounds::exact);
  };
  require_lines(k, p);
  for_each_element_tile(k, p["indices"], has_inner, false,
                        [&](const ElementTile& tile) { checked_indices(k, load("indices", tile), p["x"].size(1)); });
  for_each_element_tile(k, p["indices"], has_inner, true, [&](const ElementTile& tile) {
    p["x"].scatter(tile.named_by(k, load("indices", tile)), load("updates", tile), combine);
  });
}

/// The same for tensors [outer, lines, length], after a stable sort of the indices. All the updates of one place are
/// then neighbours, and a task takes those that begin in its part of a line.
void scatter_sorted_kernel(Builder& k, const Parameters& p, Combine combine) {
  constexpr int64_t kPart = 1024;
  const TensorRef &x = p["x"], &sorted = p["sorted"];
  const auto for_each_part = [&](const std::function<void(const Value&, const Value&, const Value&)>& body) {
    for (auto outer : k.parallel(sorted.size(0)))
      for (auto line : k.parallel(sorted.size(1)))
        for (auto first : k.independent(0, sorted.size(2), kPart)) body(outer, line, first);
  };
  for_each_part([&](const Value& outer, const Value& line, const Value& first) {
    checked_indices(k, sorted.load({outer, line, first}, {kPart}), x.size(2));
  });
  for_each_part([&](const Value& outer, const Value& line, const Value& first) {
    const auto end_of_run_before = [&](const Value& place) {
      return binary_search(
          k, minimum(place, sorted.size(2)), where(place == 0, 0, sorted.size(2)),
          [&](const Value& i) { return sorted.at({outer, line, i}) != sorted.at({outer, line, place - 1}); });
    };
    auto end = end_of_run_before(first + kPart);
    for (auto i : k.range(end_of_run_before(first), end, kPart)) {
      const auto load = [&](const char* name) {
        return p[name].load({outer, line, i}, {upto(kPart, end - i)}, Bounds::exact);
      };
      x.scatter({outer, line, load("sorted")}, p["updates"].gather({outer, line, load("order")}), combine);
    }
  });
}

/// The tensors are as `around_axis` gives them.
void scatter_after_sorting(Invocation& call, const Tensor& x, const Tensor& indices, const Tensor& values,
                           Combine combine) {
  const auto as_lines = [](const Tensor& tensor) {
    return rank_of(tensor) == 3 ? tensor.transposed() : split_axis(tensor, 0, tensor.shape()[0], 1);
  };
  const Shape shape = as_lines(indices).shape();
  const Tensor sorted = call.scratch(indices.dtype(), shape), order = call.scratch(i32, shape);
  merge_sort(call, as_lines(indices), sorted, order, Order::ascending);
  call.launch(
      scatter_sorted_kernel,
      {updates("x", as_lines(x)), reads("sorted", sorted), reads("order", order), reads("updates", as_lines(values))},
      combine);
}

Combine reduction_of(const Settings& settings) {
  const std::string_view name = settings.choice("reduction", {"none", "add", "mul"});
  return name == "none" ? Combine::replace : name == "add" ? Combine::add : Combine::multiply;
}

void dispatch_scatter_elements(Invocation& call) {
  const Shape& shape = call["indices"].shape();
  const int axis = call.axis("axis", rank_of(call["x"]));
  const Combine combine = checked_combine(call, reduction_of(call.settings));
  const Tensor x = indexed_part(call, call.output("x", call["x"].shape()), axis);
  Tensor values = call["updates"];
  if (values.shape().size() != shape.size() || !std::ranges::equal(values.shape(), shape, std::greater_equal()))
    call.refuse_tensor("updates", "at least " + to_string(shape) + " on each axis, as `indices` is");
  for (int each = 0; each < rank_of(values); ++each) values = narrowed(values, each, 0, shape[each]);
  const auto typed = [&](const Tensor& tensor) { return combine == Combine::replace ? as_bits(tensor) : tensor; };
  const Shape lines = around_axis(shape, axis);
  const Tensor places = typed(call.reshape_output(x, around_axis(x.shape(), axis), true));
  const Tensor indices = call.reshape(call["indices"], lines);
  values = typed(call.reshape(values, lines));
  if (needs_many_blocks(call, lines[1]) && indices.count() / lines[1] < kEnoughBlocks && lines[0] <= places.shape()[0])
    return scatter_after_sorting(call, places, indices, values, combine);
  call.launch(scatter_elements_kernel, {updates("x", places), reads("indices", indices), reads("updates", values)},
              combine, lines.size() == 3);
}

/// An updated tensor, with the bounds of each element. A kernel may round after each update, or only after the last.
class Updated {
 public:
  Updated(Result& result, Combine combine) : result_(result), combine_(combine) {}

  void apply(const Shape& at, double value) {
    if (combine_ == Combine::replace) return result_.set_exactly(at, value);
    const int64_t position = result_.position(at);
    Bounded& total = totals_.try_emplace(position, result_.values[position]).first->second;
    if (is_float(result_.dtype)) {
      total = (combine_ == Combine::add ? total + value : total * value).perhaps_rounded(result_.dtype);
    } else {
      const auto bits = [](double number) { return static_cast<uint64_t>(static_cast<int64_t>(number)); };
      const uint64_t wrapped =
          combine_ == Combine::add ? bits(total.value) + bits(value) : bits(total.value) * bits(value);
      total = to_double(number_from_integer(static_cast<int64_t>(wrapped), result_.dtype), result_.dtype);
    }
    result_.set(at, total);
  }

 private:
  Result& result_;
  Combine combine_;
  std::map<int64_t, Bounded> totals_;
};

void scatter_nd_reference(Reference& r) {
  const Array& values = r["updates"];
  for_each_index(values.shape, [&](const Shape& from) {
    Shape to(from.begin() + 1, from.end());
    for (int64_t axis = r.size("r"); axis-- > 0;) to.insert(to.begin(), r["indices"].integer(from[0], axis));
    r.result("x").set_exactly(to, values.broadcast(from));
  });
}

void index_put_reference(Reference& r) {
  const Shape joint = joint_shape(r.call);
  const auto count = std::ssize(r.call.list("indices"));
  Updated x(r.result("x"), r.settings.flag("accumulate") ? Combine::add : Combine::replace);
  for_each_index(picked_shape(r.call, joint, count), [&](const Shape& from) {
    const auto split = from.begin() + std::ssize(joint);
    Shape to(split, from.end());
    for (int64_t axis = count; axis-- > 0;) {
      const auto index =
          static_cast<int64_t>(r["indices" + std::to_string(axis)].broadcast(Shape(from.begin(), split)));
      to.insert(to.begin(), index < 0 ? index + r["x"].shape[axis] : index);
    }
    x.apply(to, r["values"].broadcast(from));
  });
}

void index_fill_reference(Reference& r) {
  const Array& x = r["x"];
  const int64_t axis = plain_axis(r.settings.integer("dim"), x.shape);
  const double value = r.settings.scalar("value", x.dtype).get(0);
  std::vector<bool> is_filled(x.shape[axis]);
  for (const double index : r["indices"].values) {
    const Indexed along{{x.shape[axis]}, x.shape[axis]};
    is_filled[along.position({static_cast<int64_t>(index) + (index < 0 ? x.shape[axis] : 0)})] = true;
  }
  parallel_for_each_index(
      x.shape, [&](const Shape& at) { r.result("y").set_exactly(at, is_filled[at[axis]] ? value : x.broadcast(at)); });
}

void scatter_elements_reference(Reference& r) {
  const Array &indices = r["indices"], &values = r["updates"];
  const int64_t axis = plain_axis(r.settings.integer("axis"), indices.shape);
  Updated x(r.result("x"), reduction_of(r.settings));
  for_each_index(indices.shape, [&](const Shape& from) {
    Shape to = from;
    to[axis] = static_cast<int64_t>(indices.broadcast(from));
    x.apply(to, values.values[values.position(from)]);
  });
}

/// For `n` places on the first `r` axes.
void generate_updates(Generator& g, const char* name) {
  Shape shape = g.settings.shape("shape");
  if (g.settings.integer("r", 1) > std::ssize(shape)) fail("`r` must be at most the {} axes of `shape`", shape.size());
  shape.erase(shape.begin() + 1, shape.begin() + g.size("r"));
  shape[0] = g.size("n");
  g.make(name, shape);
}

/// Each gets `n` places on the leading axes of `x`, which are distinct if there is room. Gives an index of place `i`.
std::function<double(int64_t i, int64_t axis)> drawn_places(Generator& g) {
  const Shape& whole = g.tensors.at("x").shape();
  const Shape shape(whole.begin(), whole.begin() + g.size("r"));
  const int64_t room = element_count(shape);
  if (room == 0) fail("`shape` has nothing to index");
  const Tensor places = Tensor::zeros(i64, {g.size("n")});
  if (places.count() <= room)
    fill_distinct(places, g.random(), room);
  else
    integers(0, room - 1)(places, g);
  return [=](int64_t i, int64_t axis) {
    return static_cast<double>(index_at(shape, static_cast<int64_t>(places.get(i)))[axis]);
  };
}

void fill_nd_indices(const Tensor& indices, Generator& g) {
  const auto place = drawn_places(g);
  change_rows(indices, g.size("r"),
              [&](int64_t i, int64_t axis, int64_t /*r*/, double /*old*/) { return place(i, axis); });
}

/// The first tensor of the list fills them all.
void fill_index_list(const Tensor& indices, Generator& g) {
  if (indices.data() != g.tensors.at("indices0").data()) return;
  const auto place = drawn_places(g);
  for (int64_t axis = 0; axis < g.size("r"); ++axis)
    change(g.tensors.at("indices" + std::to_string(axis)), [&](int64_t i, double /*old*/) { return place(i, axis); });
}

/// The last place repeats the first.
void harden_scatter_nd(const NamedTensors& inputs, const Settings& /*settings*/, Random& random) {
  for (const char* name : {"x", "updates"}) spread(inputs.at(name), 1, random);
  const Tensor& indices = inputs.at("indices");
  const int64_t r = indices.shape()[1];
  for (int64_t axis = 0; axis < r && indices.shape()[0] > 2; ++axis)
    indices.set(indices.count() - r + axis, indices.get(axis));
}

/// The same, but counted from the end.
void harden_index_put(const NamedTensors& inputs, const Settings& /*settings*/, Random& random) {
  for (const char* name : {"x", "values"}) spread(inputs.at(name), 2, random);
  for (int axis = 0; inputs.contains("indices" + std::to_string(axis)); ++axis) {
    const Tensor& indices = inputs.at("indices" + std::to_string(axis));
    if (indices.count() > 2)
      indices.set(indices.count() - 1, indices.get(0) - static_cast<double>(inputs.at("x").shape()[axis]));
  }
}

}  // namespace

std::vector<Operator> scatter_operators() {
  return {
      {.name = "scatter_nd_update",
       .kernel_types = {"ScatterNdUpdate", "ScatterNdUpdateAiCore"},
       .summary = "x[indices[i]] = updates[i], in place. The last of equal indices wins.",
       .inputs = {"x: T[*]",
                  {"indices: I[n, r]", "places on the first r axes of x; not negative", fill_nd_indices},
                  {"updates: T[*]", "n, and then the other axes of x"}},
       .outputs = {"x: T[*]"},
       .example = "shape=16384x128 n=1024 r=1",
       .dispatch = dispatch_scatter_nd,
       .reference = scatter_nd_reference,
       .reads = "x=0",
       .writes = "x=#updates",
       .generate = [](Generator& g) { generate_updates(g, "updates"); },
       .harden = harden_scatter_nd},
      {.name = "index_put",
       .kernel_types = {"IndexPutV2"},
       .summary = "x[indices] = values, in place, as Tensor.index_put_. The last of equal indices wins.",
       .inputs = {"x: T[*]",
                  {"values: T[*]", "broadcasts to x[indices]"},
                  {"indices+: I[*]", "for the first axes of x; they broadcast, and may count from the end",
                   fill_index_list}},
       .outputs = {"x: T[*]"},
       .attributes = {{"accumulate: bool = false", "add the values instead"}},
       .example = "shape=4096x7168 n=1024 r=1",
       .ascend_slots = "x values indexed_sizes indexed_strides indices",
       .dispatch = dispatch_index_put,
       .reference = index_put_reference,
       .flops = "added",
       .reads = "x=added",
       .writes = "x=picked",
       .measure =
           [](const Invocation& call) {
             const int64_t picked =
                 element_count(picked_shape(call, joint_shape(call), std::ssize(call.list("indices"))));
             return Quantities{{"picked", std::min(picked, call["x"].count())},
                               {"added", call.settings.flag("accumulate") ? picked : 0}};
           },
       .generate =
           [](Generator& g) {
             generate_updates(g, "values");
             g.make_list("indices", g.size("r"), {g.size("n")});
           },
       .harden = harden_index_put},
      {.name = "index_fill",
       .kernel_types = {"IndexFill"},
       .summary = "x, with `value` in the slices that the indices name, as torch.index_fill.",
       .inputs = {"x: T[*]", {"indices: I[n]", "a negative one counts from the end", indices_along("dim", true)}},
       .outputs = {"y: T[*]"},
       .attributes = {{"value: float", "may be -inf"}, {"dim: int = 0", "of x"}},
       .example = "shape=1024x7168 n=64 value=1",
       .ascend_slots = "x indices value",
       .dispatch = dispatch_index_fill,
       .reference = index_fill_reference,
       .harden = [](const NamedTensors& inputs, const Settings& /*settings*/,
                    Random& random) { spread(inputs.at("x"), 1, random); }},
      {.name = "scatter_elements",
       .kernel_types = {"ScatterElementsV2"},
       .summary = "Puts each update where its index says along an axis, in place, as Tensor.scatter_.",
       .inputs = {"x: T[*]",
                  {"indices: I[*]", "with the axes of x, and no longer on the others; not negative",
                   indices_along("axis", false)},
                  {"updates: T[*]", "at least as large as the indices"}},
       .outputs = {"x: T[*]"},
       .attributes = {{"axis: int = -1", "of x"}, {"reduction: str = none", "none, add or mul"}},
       .example = "shape=1024x7168",
       .dispatch = dispatch_scatter_elements,
       .reference = scatter_elements_reference,
       .flops = "combined",
       .reads = "x=combined updates=#indices",
       .writes = "x=#indices",
       .measure =
           [](const Invocation& call) {
             return Quantities{
                 {"combined", reduction_of(call.settings) == Combine::replace ? 0 : call["indices"].count()}};
           },
       .generate =
           [](Generator& g) {
             if (!g.settings.given("updates_shape") && g.settings.given("indices_shape"))
               g.make("updates", g.settings.shape("indices_shape"));
           }},
  };
}

}  // namespace kw::ops
