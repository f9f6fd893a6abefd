// Indexing and data movement. Most are a view, and then a copy.
#include "ops/library/library.h"

namespace kw::ops {
namespace {

constexpr int64_t kTileElements = 8192;

void gather_kernel(Builder& k, const Parameters& p, TileSide side, bool wraps) {
  const int64_t columns = side;
  const TensorRef &x = p["x"], &y = p["y"];  // [outer, row, column]
  require_between(k, p["indices"], "indices", wraps ? -x.size(1) : k.constant(0), x.size(1));
  const int64_t rows = std::min<int64_t>(kTileElements / columns, 1024);
  for (auto outer : k.parallel(y.size(0))) {
    for (auto i : k.parallel(0, y.size(1), rows)) {
      for (auto j : k.parallel(0, y.size(2), columns)) {
        auto chosen = p["indices"].load({i}, {upto(rows, y.size(1) - i)}, Bounds::exact).to(i64);
        if (wraps) chosen = where(chosen < 0, chosen + x.size(1), chosen);
        y.store({outer, i, j}, x.gather({outer, chosen, j}, {columns == 1 ? Dim(1) : upto(columns, y.size(2) - j)}));
      }
    }
  }
}

void linear_index_kernel(Builder& k, const Parameters& p) {
  const TensorRef& x = p["x"];
  const Value& length = p.number("length");
  for (auto i : k.parallel(x.size(0))) {
    for (auto j : k.parallel(0, x.size(1), 2048)) {
      auto given = x.load({i, j}, {2048});
      auto low = amin(given, 0).item(), high = amax(given, 0).item();
      k.require(low >= -length && high < length, "`x` holds {}, which is outside an axis of size {}",
                {where(high >= length, high, low), length});
      const auto narrow = [&](const char* name) { return p.number(name).to(i32); };
      auto wrapped = given.to(i32) + where(given.to(i32) < 0, narrow("length"), 0);
      auto columns = k.iota(given.dim(0), i32) + j.to(i32);
      p["y"].store({i, j},
                   wrapped * narrow("index_step") + i.to(i32) * narrow("row_step") + columns * narrow("column_step"));
    }
  }
}

void dispatch_gather(Invocation& call, int axis, bool wraps) {
  const Tensor &x = call["x"], &indices = call["indices"];
  Shape shape = x.shape();
  shape.insert(shape.erase(shape.begin() + axis), indices.shape().begin(), indices.shape().end());
  gather_into(call, x, axis, call.reshape(indices, {indices.count()}), call.output("y", shape), wraps);
}

void dispatch_linear_index(Invocation& call) {
  const Tensor& x = call["x"];
  const Shape target = call.settings.shape("target_shape");
  const int axis = call.axis("axis", static_cast<int>(target.size()));
  const bool combines = call.settings.flag("combine");
  if (std::ranges::min(target) < 0 ||
      checked_byte_count(i8, combines ? target : Shape{target[axis]}).value_or(INT64_MAX) > INT32_MAX)
    call.refuse("`target_shape` {} has a negative size, or places that int32 cannot hold", to_string(target));
  if (combines && (target.size() != 2 || rank_of(x) != 2 || x.shape()[1 - axis] > target[1 - axis]))
    call.refuse_tensor("x", "a matrix that fits across a `target_shape` of two axes, for `combine`");
  const Shape rows = combines ? x.shape() : Shape{1, x.count()};
  const bool down = combines && axis == 0;
  call.launch(linear_index_kernel, {reads("x", call.reshape(x, rows)),
                                    writes("y", call.reshape_output(call.output("y", x.shape()), rows)),
                                    {"length", target[axis]},
                                    {"index_step", down ? target[1] : 1},
                                    {"row_step", combines && !down ? target[1] : 0},
                                    {"column_step", int64_t{down ? 1 : 0}}});
}

/// An attribute with `count` entries.
Shape entries(const Invocation& call, const char* name, int64_t count) {
  Shape list = call.settings.shape(name);
  if (std::ssize(list) != count) call.refuse("`{}` must have {} entries, but is {}", name, count, to_string(list));
  return list;
}

void copy_to_output(Invocation& call, const Tensor& view) { copy(call, view, call.output("y", view.shape())); }

void dispatch_slice(Invocation& call) {
  Tensor view = call["x"];
  const Shape offsets = entries(call, "offsets", rank_of(view)), sizes = entries(call, "size", rank_of(view));
  for (int axis = 0; axis < rank_of(view); ++axis) {
    const int64_t whole = view.shape()[axis];
    if (offsets[axis] < 0 || offsets[axis] > whole || sizes[axis] < -1 || sizes[axis] > whole - offsets[axis])
      call.refuse("{} elements from {} do not fit axis {}, whose size is {}", sizes[axis], offsets[axis], axis, whole);
    view = narrowed(view, axis, offsets[axis], sizes[axis] < 0 ? whole - offsets[axis] : sizes[axis]);
  }
  copy_to_output(call, view);
}

void dispatch_transpose(Invocation& call) {
  const int rank = rank_of(call["x"]);
  Shape order = entries(call, "perm", rank);
  for (int64_t& axis : order) axis = call.checked_axis("perm", axis, rank);
  for (const int64_t axis : order)
    if (std::ranges::count(order, axis) > 1) call.refuse("`perm` names axis {} twice", axis);
  copy_to_output(call, permuted(call["x"], order));
}

void dispatch_as_strided(Invocation& call) {
  const Tensor x = call.reshape(call["x"], {call["x"].count()});
  const Shape shape = call.settings.shape("size");
  Shape strides = entries(call, "stride", std::ssize(shape));
  const int64_t offset = call.settings.integer("storage_offset", 0);
  const Tensor y = call.output("y", shape);
  int64_t room = x.count() - 1 - offset;
  for (size_t axis = 0; axis < shape.size() && y.count() > 0; ++axis) {
    if (room < 0 || strides[axis] < 0 || (shape[axis] > 1 && strides[axis] > room / (shape[axis] - 1)))
      call.refuse("the size {} with the strides {} from {} reaches outside the {} elements of `x`", to_string(shape),
                  call.settings.text("stride"), offset, x.count());
    room -= strides[axis] * (shape[axis] - 1);
    strides[axis] = shape[axis] > 1 ? strides[axis] * x.strides()[0] : 0;
  }
  copy(call, TensorAccess::shifted(x, y.count() > 0 ? offset * x.strides()[0] : 0, shape, strides), y);
}

void dispatch_broadcast_to(Invocation& call) {
  const Shape shape = call.settings.shape("target_shape");
  if (broadcast_shape(call["x"].shape(), shape) != shape)
    call.refuse_tensor("x", "of a shape that broadcasts to " + to_string(shape));
  copy(call, call["x"], call.output("y", shape));
}

void join(Invocation& call, const std::vector<Tensor>& parts, int axis) {
  Shape shape = parts[0].shape();
  int64_t total = 0;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (rank_of(parts[i]) == std::ssize(shape)) shape[axis] = parts[i].shape()[axis];
    if (parts[i].shape() != shape || __builtin_add_overflow(total, shape[axis], &total))
      call.refuse_tensor(fmt::format("x{}", i),
                         fmt::format("of a shape that joins {} on axis {}", to_string(call["x0"].shape()), axis));
  }
  shape[axis] = total;
  const Tensor y = call.output("y", shape);
  int64_t start = 0;
  for (const Tensor& part : parts) {
    copy(call, part, narrowed(y, axis, start, part.shape()[axis]));
    start += part.shape()[axis];
  }
}

void dispatch_pack(Invocation& call) {
  std::vector<Tensor> parts = call.list("x");
  const int axis = call.axis("axis", rank_of(parts[0]) + 1);
  for (Tensor& part : parts) part = with_axis(part, std::min(axis, rank_of(part)));
  join(call, parts, axis);
}

/// For views that may have more axes than a kernel can. The shortest are then taken a place at a time.
void copy_any_rank(Invocation& call, const Tensor& x, const Tensor& y) {
  const Shape& shape = y.shape();
  const auto long_axes = static_cast<size_t>(std::ssize(shape) - std::ranges::count(shape, 1));
  if (y.count() == 0 || long_axes <= kMaxRank) return copy(call, x, y);
  const auto shortest = std::ranges::min_element(shape, {}, [](int64_t size) { return size == 1 ? INT64_MAX : size; });
  const auto axis = static_cast<int>(shortest - shape.begin());
  for (int64_t i = 0; i < *shortest; ++i) copy_any_rank(call, narrowed(x, axis, i, 1), narrowed(y, axis, i, 1));
}

void dispatch_tile(Invocation& call) {
  Tensor x = call["x"];
  Shape multiples = call.settings.shape("multiples");
  while (rank_of(x) < std::ssize(multiples)) x = with_axis(x, 0);
  multiples.insert(multiples.begin(), rank_of(x) - multiples.size(), 1);
  Shape shape = x.shape();
  for (size_t axis = 0; axis < shape.size(); ++axis)
    if (multiples[axis] < 0 || __builtin_mul_overflow(shape[axis], multiples[axis], &shape[axis]))
      call.refuse("`multiples` has {}, which is negative or too large", multiples[axis]);
  Tensor y = call.output("y", shape);
  for (int axis = rank_of(x); axis-- > 0;) {
    y = split_axis(y, axis, multiples[axis], x.shape()[axis]);
    x = with_axis(x, axis);
  }
  copy_any_rank(call, broadcast_view(x, y.shape()), y);
}

void dispatch_pad(Invocation& call) {
  call.settings.choice("mode", {"constant"});
  Tensor x = call["x"];
  const int rank = rank_of(x);
  const Shape paddings = entries(call, "paddings", 2 * rank);
  const bool in_pairs = call.settings.flag("paddings_contiguous");
  Shape before(rank), shape(rank);
  for (int axis = 0; axis < rank; ++axis) {
    before[axis] = paddings[in_pairs ? 2 * axis : axis];
    const int64_t after = paddings[in_pairs ? 2 * axis + 1 : rank + axis], size = x.shape()[axis];
    const int64_t cut_before = std::min<int64_t>(before[axis], 0), cut_after = std::min<int64_t>(after, 0);
    if (cut_before < -size || cut_after < -size - cut_before ||
        __builtin_add_overflow(size, before[axis], &shape[axis]) ||
        __builtin_add_overflow(shape[axis], after, &shape[axis]))
      call.refuse("paddings of {} and {} do not suit axis {}, whose size is {}", before[axis], after, axis, size);
    x = narrowed(x, axis, -cut_before, size + cut_before + cut_after);
    before[axis] -= cut_before;
  }
  const Tensor value = call.settings.scalar("value", x.dtype());
  Tensor inside = call.output("y", shape);
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t end = before[axis] + x.shape()[axis];
    if (before[axis] > 0) copy(call, value, narrowed(inside, axis, 0, before[axis]));
    if (end < shape[axis]) copy(call, value, narrowed(inside, axis, end, shape[axis] - end));
    inside = narrowed(inside, axis, before[axis], x.shape()[axis]);
  }
  copy(call, x, inside);
}

/// `source` changes an index of the result to the one of `x` that it comes from.
void moved_from(Reference& r, const std::function<void(Shape&)>& source) {
  Result& y = r.result("y");
  const Array& x = r["x"];
  parallel_for_each_index(y.shape, [&](const Shape& at) {
    Shape from = at;
    source(from);
    y.set_exactly(at, x.values[x.position(from)]);
  });
}

/// Each axis of `x` starts again where it ends.
void repeat_reference(Reference& r) {
  const Shape& shape = r["x"].shape;
  moved_from(r, [&](Shape& at) {
    at.erase(at.begin(), at.end() - std::ssize(shape));
    std::ranges::transform(at, shape, at.begin(), std::modulus());
  });
}

void gather_reference(Reference& r, int64_t given_axis, bool wraps) {
  const int64_t axis = plain_axis(given_axis, r["x"].shape);
  const Array& indices = r["indices"];
  moved_from(r, [&](Shape& at) {
    const auto first = at.begin() + axis, last = first + std::ssize(indices.shape);
    const auto index = static_cast<int64_t>(indices.broadcast(Shape(first, last)));
    at.insert(at.erase(first, last), wraps && index < 0 ? index + r["x"].shape[axis] : index);
  });
}

void linear_index_reference(Reference& r) {
  const Shape target = r.settings.shape("target_shape");
  const int64_t axis = plain_axis(r.settings.integer("axis"), target);
  const bool combines = r.settings.flag("combine");
  parallel_for_each_index(r["x"].shape, [&](const Shape& at) {
    auto place = static_cast<int64_t>(r["x"].broadcast(at));
    if (place < 0) place += target[axis];
    if (combines) place = axis == 0 ? place * target[1] + at[1] : at[0] * target[1] + place;
    r.result("y").set_exactly(at, static_cast<double>(place));
  });
}

void join_reference(Reference& r, const char* attribute, bool adds_axis) {
  Result& y = r.result("y");
  const int64_t axis = plain_axis(r.settings.integer(attribute), y.shape);
  int64_t start = 0;
  for (int i = 0; r.has("x" + std::to_string(i)); ++i) {
    const Array& x = r["x" + std::to_string(i)];
    parallel_for_each_index(x.shape, [&](const Shape& at) {
      Shape to = at;
      if (adds_axis) to.insert(to.begin() + axis, 0);
      to[axis] += start;
      y.set_exactly(to, x.broadcast(at));
    });
    start += adds_axis ? 1 : x.shape[axis];
  }
}

void pad_reference(Reference& r) {
  Result& y = r.result("y");
  const Array& x = r["x"];
  const Shape paddings = r.settings.shape("paddings");
  const int step = r.settings.flag("paddings_contiguous") ? 2 : 1;
  const double value = r.settings.scalar("value", x.dtype).get(0);
  parallel_for_each_index(y.shape, [&](const Shape& at) {
    Shape from = at;
    bool is_inside = true;
    for (size_t axis = 0; axis < at.size(); ++axis) {
      from[axis] -= paddings[axis * step];
      is_inside = is_inside && from[axis] >= 0 && from[axis] < x.shape[axis];
    }
    y.set_exactly(at, is_inside ? x.broadcast(from) : value);
  });
}

Fill indices_into(const char* shape_setting, bool wrapping) {
  return [=](const Tensor& tensor, Generator& g) {
    const Shape shape = g.settings.shape(shape_setting);
    const int64_t axis = g.settings.knows("axis") ? plain_axis(g.settings.integer("axis"), shape) : 0;
    if (axis < 0 || axis >= std::ssize(shape) || shape[axis] < 1)
      fail("`{}` has nothing to index on axis {}", shape_setting, axis);
    integers(wrapping ? -shape[axis] : 0, shape[axis] - 1)(tensor, g);
  };
}

/// Both ends of the range, which may include negative indices.
void harden_indices(const NamedTensors& inputs, const Settings& settings, Random& random) {
  const bool gathers = inputs.contains("indices");
  const Shape shape = gathers ? inputs.at("x").shape() : settings.shape("target_shape");
  const int64_t axis = settings.knows("axis") ? settings.integer("axis") : 0;
  const auto size = static_cast<double>(shape[plain_axis(axis, shape)]);
  if (gathers) spread(inputs.at("x"), 1, random);
  const bool wraps = !gathers || !settings.knows("axis");
  plant(inputs.at(gathers ? "indices" : "x"),
        wraps ? std::vector{-1.0, 0.0, size - 1, -size} : std::vector{size - 1, 0.0});
}

}  // namespace

void gather_into(Invocation& call, const Tensor& x, int axis, const Tensor& indices, const Tensor& y, bool wraps) {
  const int64_t outer = count_between(x.shape(), 0, axis), inner = count_between(x.shape(), axis + 1, rank_of(x));
  call.launch(gather_kernel,
              {reads("x", as_bits(call.reshape(x, {outer, x.shape()[axis], inner}))), reads("indices", indices),
               writes("y", as_bits(call.reshape_output(y, {outer, indices.count(), inner})))},
              inner == 1     ? 1
              : inner <= 256 ? 256
                             : kTileElements,
              wraps);
}

std::vector<Operator> movement_operators() {
  std::vector<Operator> all{
      {.name = "tensor_move",
       .kernel_types = {"TensorMove", "TensorMoveAiCore"},
       .summary = "A copy.",
       .inputs = {"x: T[*] or NZ"},
       .outputs = {"y: T[*] or NZ"},
       .example = "shape=1024x7168",
       .works_in_place = true,
       .dispatch = [](Invocation& call) { copy_to_output(call, call["x"]); },
       .reference = repeat_reference},
      {.name = "gather",
       .kernel_types = {"GatherV2", "GatherV2AiCore", "GatherV3"},
       .summary = "The slices of x that the indices name, as numpy.take.",
       .inputs = {"x: T[*]", {"indices: I[*]", "not negative", indices_into("shape", false)}},
       .outputs = {{"y: T[*]", "with the axes of the indices in place of the axis"}},
       .attributes = {{"axis: int = 0", "of x"}},
       .example = "shape=16384x7168 indices_shape=1024",
       .ascend_slots = "x indices axis",
       .cpp_parameters = "x indices axis y",
       .dispatch = [](Invocation& call) { dispatch_gather(call, call.axis("axis", rank_of(call["x"])), false); },
       .reference = [](Reference& r) { gather_reference(r, r.settings.integer("axis"), false); },
       .reads = "x=#y",
       .harden = harden_indices},
      {.name = "index",
       .kernel_types = {"Index"},
       .summary = "x[indices]. A negative index counts from the end.",
       .inputs = {"x: T[*]", {"indices: I[*]", "", indices_into("shape", true)}},
       .example = "shape=4096x7168 indices_shape=1024",
       .ascend_slots = "x indexed_sizes indexed_strides indices",
       .dispatch =
           [](Invocation& call) { dispatch_gather(call, call.checked_axis("indices", 0, rank_of(call["x"])), true); },
       .reference = [](Reference& r) { gather_reference(r, 0, true); },
       .reads = "x=#y",
       .harden = harden_indices},
      {.name = "linear_index",
       .kernel_types = {"LinearIndex"},
       .summary = "Indices for a scatter, with the negative ones counted from the end.",
       .inputs = {{"x: I[*]", "", indices_into("target_shape", true)}},
       .outputs = {"y: int32[*]"},
       .attributes = {{"target_shape: shape", "of what will be scattered into"},
                      {"axis: int = -1", "of the target"},
                      {"combine: bool = false", "give row-major positions in a target of two axes"}},
       .example = "shape=1024x7168 target_shape=1024x7168",
       .ascend_slots = "x target_shape",
       .dispatch = dispatch_linear_index,
       .reference = linear_index_reference,
       .flops = "2*count",
       .harden = harden_indices},
      {.name = "slice",
       .kernel_types = {"Slice", "SliceAiCore"},
       .summary = "A copy of a box.",
       .attributes = {{"offsets: shape", "where it starts on each axis"},
                      {"size: shape", "on each axis; -1 goes to the end", "y.shape()"}},
       .example = "shape=1024x7168 offsets=0,0 size=512,-1",
       .ascend_slots = "x offsets size",
       .dispatch = dispatch_slice,
       .reference =
           [](Reference& r) {
             const Shape offsets = r.settings.shape("offsets");
             moved_from(r, [&](Shape& at) { std::ranges::transform(at, offsets, at.begin(), std::plus()); });
           },
       .reads = "x=#y"},
      {.name = "transpose",
       .kernel_types = {"Transpose", "TransposeAiCore"},
       .summary = "A copy with its axes in another order.",
       .attributes = {{"perm: shape", "axis i of y is axis perm[i] of x"}},
       .example = "shape=1024x7168 perm=1,0",
       .ascend_slots = "x perm",
       .dispatch = dispatch_transpose,
       .reference =
           [](Reference& r) {
             const Shape order = r.settings.shape("perm");
             moved_from(r, [&](Shape& at) {
               const Shape to = at;
               for (size_t i = 0; i < to.size(); ++i) at[plain_axis(order[i], to)] = to[i];
             });
           }},
      {.name = "as_strided",
       .kernel_types = {"AsStrided", "AsStridedAiCore"},
       .summary = "A copy of a strided view of the elements of x, in row-major order.",
       .attributes = {{"size: shape", "of y", "y.shape()"},
                      {"stride: shape", "in elements, and not negative"},
                      {"storage_offset: int = 0", "in elements"}},
       .example = "shape=16777216 size=1024,64,128 stride=16384,256,1",
       .ascend_slots = "x size stride storage_offset",
       .cpp_parameters = "x stride storage_offset y",
       .dispatch = dispatch_as_strided,
       .reference =
           [](Reference& r) {
             const Shape strides = r.settings.shape("stride");
             const int64_t offset = r.settings.integer("storage_offset");
             moved_from(r, [&](Shape& at) { at = {offset + offset_of(at, strides)}; });
           },
       .reads = "x=#y"},
      {.name = "broadcast_to",
       .kernel_types = {"BroadcastTo"},
       .summary = "x, repeated to a shape.",
       .attributes = {{"target_shape: shape", "of y", "y.shape()"}},
       .example = "shape=1x7168 target_shape=1024x7168",
       .ascend_slots = "x target_shape",
       .dispatch = dispatch_broadcast_to,
       .reference = repeat_reference},
      {.name = "concat",
       .kernel_types = {"ConcatD"},
       .summary = "Joins tensors on an axis that they have.",
       .inputs = {"x+: T[*]"},
       .attributes = {{"concat_dim: int", "the axis"}},
       .example = "shape=1024x7168 parts=2 concat_dim=1",
       .dispatch = [](Invocation& call) { join(call, call.list("x"), call.axis("concat_dim", rank_of(call["x0"]))); },
       .reference = [](Reference& r) { join_reference(r, "concat_dim", false); }},
      {.name = "pack",
       .kernel_types = {"Pack"},
       .summary = "Stacks tensors of one shape on a new axis.",
       .inputs = {"x+: T[*]"},
       .attributes = {{"axis: int = 0", "of y"}},
       .example = "shape=1024x7168 parts=1",
       .cpp_parameters = "x axis y",
       .dispatch = dispatch_pack,
       .reference = [](Reference& r) { join_reference(r, "axis", true); }},
      {.name = "tile",
       .kernel_types = {"Tile"},
       .summary = "Repeats x whole, as numpy.tile.",
       .attributes = {{"multiples: shape", "for the last axes"}},
       .example = "shape=1024x7168 multiples=1,2",
       .ascend_slots = "x multiples",
       .dispatch = dispatch_tile,
       .reference = repeat_reference},
      {.name = "pad",
       .kernel_types = {"PadV3", "PadV3AiCore"},
       .summary = "Pads with a value. A negative padding cuts.",
       .attributes = {{"paddings: shape", "before and after, from the first axis"},
                      {"value: float = 0", "a number"},
                      {"mode: str = constant", "no other is supported"},
                      {"paddings_contiguous: bool = true", "if false, all that go before come first"}},
       .example = "shape=1020x7168 paddings=0,4,0,0",
       .ascend_slots = "x paddings value",
       .cpp_parameters = "x paddings value y",
       .dispatch = dispatch_pad,
       .reference = pad_reference},
  };
  // Unless it says otherwise, each makes one tensor of any type from another.
  for (Operator& op : all) {
    if (op.inputs.empty()) op.inputs = {"x: T[*]"};
    if (op.outputs.empty()) op.outputs = {"y: T[*]"};
    if (op.harden == nullptr) op.harden = harden_values;
  }
  return all;
}

}  // namespace kw::ops
