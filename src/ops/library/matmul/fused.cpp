// Ascend's forms of matmul.
#include "ops/library/matmul/fused.h"

#include "ops/library/matmul/matmul.h"

namespace kw::ops {
namespace {

void grouped_kernel(Builder& k, const Parameters& p, MatmulTiles sizes, bool lists_counts) {
  const int64_t most_rows = sizes.rows, most_columns = sizes.columns;
  const auto [tiles, count] = list_row_tiles(k, p, sizes, lists_counts);
  auto n = p["y"].size(1), step = tile_step(k, n, most_columns, sizes.steps_evenly != 0);
  for (auto j : k.parallel(0, n, step)) {
    for (auto tile : k.parallel(count)) {
      auto group = tiles.at({tile, 0}), i = tiles.at({tile, 1});
      const Dim rows = upto(most_rows, tiles.at({tile, 2})), columns = upto(most_columns, minimum(step, n - j));
      const auto per_column = [&](const char* name) { return p[name].load({group, j}, {columns}, Bounds::exact); };
      auto accumulator = matmul_tile(k, sizes, {p["x"], {}, i, rows}, {p["weight"], {group}, j, columns});
      auto y =
          p.has("bias") && p["bias"].dtype() == i32 ? add_bias(accumulator, per_column("bias")) : accumulator.to(f32);
      if (p.has("scale")) y = y * per_column("scale");
      if (p.has("token_scale")) y = y * p["token_scale"].load({i}, {rows}, Bounds::exact).reshape({most_rows, 1});
      if (p.has("bias") && p["bias"].dtype() != i32) y = y + per_column("bias");
      p["y"].store({i, j}, y.to(p["y"].dtype()));
    }
  }
}

void dispatch_linear(Invocation& call) {
  const auto as_rows = [](const Tensor& tensor) { return rank_of(tensor) == 1 ? with_axis(tensor, 0) : tensor; };
  launch_matmul(call, as_rows(call["x"]), call["weight"].transposed(), as_rows(call.output("y")));
}

Shape order_of_b(const Settings& settings) {
  if (settings.knows("perm_x2")) return settings.shape("perm_x2");
  return settings.knows("transpose_b") && settings.flag("transpose_b") ? Shape{0, 2, 1} : Shape{0, 1, 2};
}
Shape order_of(const Settings& settings, const char* attribute) {
  if (settings.knows(attribute)) return settings.shape(attribute);
  // Of the two forms without orders, batch_matmul is the one that can transpose `b`.
  return settings.knows("transpose_b") ? Shape{0, 1, 2} : Shape{1, 0, 2};
}

void dispatch_batch_matmul(Invocation& call) {
  const Shape a_order = order_of(call.settings, "perm_x1"), b_order = order_of_b(call.settings),
              y_order = order_of(call.settings, "perm_y");
  const Shape plain{0, 1, 2}, rows_first{1, 0, 2};
  if ((a_order != plain && a_order != rows_first) || (y_order != plain && y_order != rows_first))
    call.refuse("`perm_x1` and `perm_y` must each be 0,1,2 or 1,0,2");
  if (b_order != plain && b_order != Shape{0, 2, 1}) call.refuse("`perm_x2` must be 0,1,2 or 0,2,1");
  if (call.settings.knows("batch_split_factor") && call.settings.integer("batch_split_factor") != 1)
    call.refuse("`batch_split_factor` must be 1");
  for (const char* name : {"a", "b"})
    if (rank_of(call[name]) != 3) call.refuse_tensor(name, "of three axes");
  const Tensor a = permuted(call["a"], a_order), b = permuted(call["b"], b_order);
  if (a.shape()[0] != b.shape()[0] || a.shape()[2] != b.shape()[1])
    call.refuse("`a` is [batch, m, k] = {}, but `b` is [batch, k, n] = {}", to_string(a.shape()), to_string(b.shape()));
  const Shape sizes{a.shape()[0], a.shape()[1], b.shape()[2]};
  call.bindings().bind("t", sizes[0] * sizes[1]);
  call.bindings().bind("n", sizes[2]);
  call.bindings().bind("k", a.shape()[2]);
  launch_matmul(call, a, b, permuted(call.output("y", Shape{sizes[y_order[0]], sizes[y_order[1]], sizes[2]}), y_order));
}

/// Whether `group_list` holds counts, and not running totals.
bool lists_counts(const Settings& settings) {
  return settings.knows("group_list_type") && settings.choice("group_list_type", {"0", "1"}) == "1";
}

void check_bias(const Invocation& call) {
  if (call.has("bias") && !is_wide_float(call["bias"].dtype()) &&
      (call["bias"].dtype() != i32 || call["x"].dtype() != i8))
    call.refuse_tensor("bias", "float32, float16 or bfloat16, or for int8 inputs int32");
}

void dispatch_quant_matmul(Invocation& call) {
  call.choose_output_type("y", "out_dtype", bf16);
  check_bias(call);
  const Tensor weight = weights_of(call, "weight", {call.size("k"), call.size("n")});
  multiply(call, {.x = call["x"],
                  .weight = with_axis(weight, 0),
                  .y = call.output("y"),
                  .scale = with_axis(call["scale"], 0),
                  .token_scale = call.optional("pertoken_scale"),
                  .bias = call.has("bias") ? std::optional(with_axis(call["bias"], 0)) : std::nullopt});
}

void dispatch_grouped_matmul(Invocation& call) {
  const DType dtype = call["x"].dtype();
  if (dtype != i8 && !is_wide_float(dtype)) call.refuse_tensor("x", "int8, float32, float16 or bfloat16");
  if (dtype == i8 && !call.has("scale")) call.refuse("int8 inputs need `scale`");
  call.settings.choice("group_type", {"0"});
  call.settings.choice("split_item", {"2", "3"});
  call.choose_output_type("y", "out_dtype", dtype == i8 ? bf16 : dtype);
  check_bias(call);
  const Tensor weight =
      weights_of(call, "weight", {call.size("experts"), call.size("k"), call.bindings().size("n").value_or(-1)});
  call.bindings().bind("n", weight.shape()[2]);
  multiply(call, {call["x"], weight, call.partial_output("y"), call["group_list"], lists_counts(call.settings),
                  call.optional("scale"), call.optional("per_token_scale"), call.optional("bias")});
}

void linear_reference(Reference& r) {
  const Array &x = r["x"], &weight = r["weight"];
  Result& y = r.result("y");
  reference_matmul(
      x.dtype, r.size("t"), r.size("n"), r.size("k"), [&](int64_t i, int64_t p) { return x(i, p); },
      [&](int64_t p, int64_t j) { return weight(j, p); },
      [&](int64_t i, int64_t j, const Sum& sum) { y.set({i, j}, sum.total()); });
}

void batch_matmul_reference(Reference& r) {
  const bool a_by_rows = order_of(r.settings, "perm_x1")[0] == 1, b_turned = order_of_b(r.settings)[1] == 2,
             y_by_rows = order_of(r.settings, "perm_y")[0] == 1;
  const Array &a = r["a"], &b = r["b"];
  Result& y = r.result("y");
  for (int64_t batch = 0; batch < b.shape[0]; ++batch)
    reference_matmul(
        a.dtype, a.shape[a_by_rows ? 0 : 1], r.size("n"), r.size("k"),
        [&](int64_t i, int64_t p) { return a_by_rows ? a(i, batch, p) : a(batch, i, p); },
        [&](int64_t p, int64_t j) { return b_turned ? b(batch, j, p) : b(batch, p, j); },
        [&](int64_t i, int64_t j, const Sum& sum) {
          y.set({y_by_rows ? i : batch, y_by_rows ? batch : i, j}, sum.total());
        });
}

void scaled_rows_reference(Reference& r, int64_t first, int64_t rows, int64_t group, size_t storage_rank,
                           const char* token_scale) {
  const Array& x = r["x"];
  const int64_t n = r.size("n"), k = r.size("k");
  const bool biases_first = r.has("bias") && r["bias"].dtype == i32;
  reference_matmul(
      x.dtype, rows, n, k, [&](int64_t i, int64_t p) { return x(first + i, p); },
      matrix_in(r["weight"], group, k, n, r["weight"].shape.size() == storage_rank),
      [&](int64_t i, int64_t j, const Sum& dot) {
        const Bounded factor = Bounded(r.value_or(1, "scale", group * n + j)) * r.value_or(1, token_scale, first + i);
        const double bias = r.value_or(0, "bias", group * n + j);
        const Bounded sum = x.dtype == i8 ? Bounded(dot.value() + (biases_first ? bias : 0)).in_float32() : dot.total();
        r.result("y").set({first + i, j}, sum * factor + (biases_first ? 0 : bias));
      });
}

void grouped_matmul_reference(Reference& r) {
  for (int64_t group = 0, first = 0; group < r.size("experts"); ++group) {
    const int64_t rows = r["group_list"].integer(group) - (lists_counts(r.settings) ? 0 : first);
    scaled_rows_reference(r, first, rows, group, 5, "per_token_scale");
    first += rows;
  }
}

void generate_batches(Generator& g) {
  const auto make = [&](const char* name, const Shape& sizes, const Shape& order) {
    Shape shape = sizes;
    for (size_t axis = 0; axis < std::min<size_t>(order.size(), 3); ++axis)
      shape[axis] = sizes[std::clamp<int64_t>(order[axis], 0, 2)];
    g.make(name, shape);
  };
  make("a", {g.size("batch"), g.size("m"), g.size("k")}, order_of(g.settings, "perm_x1"));
  make("b", {g.size("batch"), g.size("k"), g.size("n")}, order_of_b(g.settings));
}

void fill_bias(const Tensor& bias, Generator& g) { (bias.dtype() == i32 ? integers(-1000, 1000) : normal())(bias, g); }

}  // namespace

std::pair<TensorRef, Value> list_row_tiles(Builder& k, const Parameters& p, const MatmulTiles& tile,
                                           bool lists_counts) {
  const int64_t capacity = tile.rows;
  auto rows = p["x"].size(0), groups = p["weight"].size(0);
  const TensorRef tiles = k.local("tiles", i64, {rows / capacity + groups, 3});
  auto count = k.constant(0), start = k.constant(0);
  for (auto group : k.range(groups)) {
    auto size = rows;
    if (p.has("group_list")) {
      auto given = p["group_list"].at({group});
      auto least = lists_counts ? k.constant(0) : start;
      k.require(given >= least && given - least <= rows - start, "`group_list`[{}] is {}, but must be from {} to {}",
                {group, given, least, least + rows - start});
      size = given - least;
    }
    auto step = tile_step(k, size, capacity, tile.steps_evenly != 0);
    append_rows(k, tiles, count, size, step,
                [&](const Value& first) { return std::vector{group, start + first, minimum(step, size - first)}; });
    start += size;
  }
  return {tiles, count};
}

void multiply(Invocation& call, const GroupedMatmul& gemm) {
  const int64_t rows = gemm.x.shape()[0], groups = std::max<int64_t>(gemm.weight.shape()[0], 1);
  const MatmulTiles tiles = choose_tiles(narrowed(gemm.x, 0, 0, ceil_div(rows, groups)), gemm.weight, call);
  const auto launch = [&](const MatmulTiles& tile) {
    call.launch(grouped_kernel,
                {reads("x", gemm.x), reads("weight", gemm.weight), reads("group_list", gemm.group_list),
                 reads("scale", gemm.scale), reads("token_scale", gemm.token_scale), reads("bias", gemm.bias),
                 (gemm.group_list ? updates : writes)("y", gemm.y)},
                tile, gemm.lists_counts);
  };
  launch(tiles);
  for (const auto& other : other_tiles(tiles)) call.offer(other.first, [&] { launch(other.second); });
}

Tensor weights_of(Invocation& call, const char* name, Shape shape) {
  const Tensor& given = call[name];
  const Shape& held = given.shape();
  const auto extra = std::ssize(held) - std::ssize(shape);
  if (shape.back() < 0 && extra >= 0 && extra <= 2)
    shape.back() = held.back() * (extra == 0 ? 1 : held.end()[extra == 1 ? -2 : -4]);
  if (held == shape) return given;
  if (given.c0() == 0 && extra == 1 && std::equal(shape.begin(), shape.end() - 1, held.begin()) &&
      held.back() * held.end()[-2] == shape.back())
    return call.reshape(given, shape);
  if (given.c0() > 0 || extra != 2 || !nz::is_valid_c0(held.back()) || nz::storage_shape(shape, held.back()) != held)
    call.refuse_tensor(name, fmt::format("{}, or the NZ storage of that", to_string(shape)));
  return call.from_nz_storage(given, shape);
}

void fill_weights(const Tensor& tensor, Generator& g) {
  (tensor.dtype() == i8 ? integers(-127, 127) : weights("k"))(tensor, g);
}

Fill dequantising_scales(const char* k) {
  return [=](const Tensor& tensor, Generator& g) {
    const double unit = 1 / (73 * std::sqrt(static_cast<double>(k != nullptr ? std::max<int64_t>(g.size(k), 1) : 1)));
    uniform(unit / 2, 1.5 * unit)(tensor, g);
  };
}

void make_weights(Generator& g, const char* name, const Shape& shape) {
  g.make(name, g.settings.choice("weight_layout", {"ND", "NZ"}) == "NZ" ? nz::storage_shape(shape, 32) : shape);
}

void share_rows(const Tensor& list, Generator& g) {
  Shape rows = even_shares(g.size("t"), list.count());
  if (!lists_counts(g.settings)) std::partial_sum(rows.begin(), rows.end(), rows.begin());
  fill_from(list, rows);
}

void harden_scaled_matmul(const NamedTensors& inputs, const Settings& settings, Random& random) {
  const Shape& x = inputs.at("x").shape();
  if (inputs.contains("bias") && inputs.at("bias").dtype() == i32) {
    const auto most = static_cast<int64_t>(4096 * std::sqrt(static_cast<double>(x[1] + 1)));
    change(inputs.at("bias"), [&](int64_t /*position*/, double /*old*/) { return drawn(-most, most, random); });
  }
  if (!inputs.contains("group_list")) return;
  const Tensor& list = inputs.at("group_list");
  Shape ends(list.count(), x[0]);
  const int64_t even = x[0] / std::max<int64_t>(list.count(), 1);
  for (int64_t group = 0; group + 1 < list.count(); ++group)
    ends[group] = (group + 1) * x[0] / list.count() + random.integer(-even / 2, even / 2);
  if (ends.size() > 2) ends[1] = ends[0];
  if (lists_counts(settings)) std::adjacent_difference(ends.begin(), ends.end(), ends.begin());
  fill_from(list, ends);
}

Quantities measure_groups(const Invocation& call) {
  const Tensor& list = call["group_list"];
  double rows = 0, active = 0;
  for (int64_t group = 0; group < list.count(); ++group) {
    const double size = list.get(group) - (lists_counts(call.settings) ? 0 : rows);
    rows += size;
    active += size > 0 ? 1 : 0;
  }
  return {{"rows", rows}, {"active", active}};
}

std::vector<Operator> fused_matmul_operators() {
  const Declaration a{"a: F[*]", "[batch, m, k]"}, b{"b: F[*]", "[batch, k, n]", weights("k")};
  const Attribute out_dtype{"out_dtype?: dtype", "the type F: bfloat16 for int8, or else that of x", "y.dtype()"};
  return {
      {.name = "linear",
       .kernel_types = {"MatMulV2", "MatMulV3", "MatMul", "MatMulCommon"},
       .summary = "x times the transpose of weight.",
       .inputs = {"x: F[..., k]", {"weight: F[n, k] or NZ", "", weights("k")}},
       .outputs = {"y: F[..., n]"},
       .example = "t=1024 n=1536 k=7168",
       .dispatch = dispatch_linear,
       .reference = linear_reference,
       .flops = "2*t*n*k",
       .matmul_operand = "x"},
      {.name = "batch_matmul",
       .kernel_types = {"BatchMatMulNd", "BatchMatMulV2"},
       .summary = "A matmul for each batch.",
       .inputs = {a, b},
       .outputs = {{"y: F[*]", "[batch, m, n]"}},
       .attributes = {{"transpose_b: bool = false", "b is [batch, n, k]"}},
       .example = "batch=128 m=1024 k=128 n=512",
       .dispatch = dispatch_batch_matmul,
       .reference = batch_matmul_reference,
       .flops = "2*t*n*k",
       .matmul_operand = "a",
       .generate = generate_batches},
      {.name = "transpose_batch_matmul",
       .kernel_types = {"TransposeBatchMatMul"},
       .summary = "The same, with the rows of the result first.",
       .inputs = {a, b},
       .outputs = {{"y: F[*]", "[m, batch, n]"}},
       .attributes = {{"perm_x1: shape = 0,1,2", "1,0,2 if a is [m, batch, k]"},
                      {"perm_x2: shape = 0,1,2", "0,2,1 if b is [batch, n, k]"},
                      {"perm_y: shape = 1,0,2", "0,1,2 for [batch, m, n]"},
                      {"batch_split_factor: int = 1", "no other is supported"}},
       .example = "batch=128 m=1024 k=512 n=128",
       .cpp_parameters = "a b y TransposeBatchMatmulAttributes{perm_x1 perm_x2 perm_y}",
       .dispatch = dispatch_batch_matmul,
       .reference = batch_matmul_reference,
       .flops = "2*t*n*k",
       .matmul_operand = "a",
       .generate = generate_batches},
      {.name = "per_head_batch_matmul",
       .kernel_types = {"batch_matmul_transpose_0"},
       .summary = "The same, with the rows of a first too, as for a matrix for each head of each token.",
       .inputs = {{"a: F[*]", "[m, batch, k]"}, b},
       .outputs = {{"y: F[*]", "[m, batch, n]"}},
       .example = "batch=128 m=1024 k=512 n=128",
       .dispatch = dispatch_batch_matmul,
       .reference = batch_matmul_reference,
       .flops = "2*t*n*k",
       .matmul_operand = "a",
       .generate = generate_batches},
      {.name = "quant_matmul",
       .kernel_types = {"QuantBatchMatmulV3"},
       .summary = "An exact int8 matmul, times a scale for each column and perhaps for each row.",
       .inputs = {"x: int8[t, k]",
                  {"weight: int8[*] or NZ", "[k, n], or its NZ storage", fill_weights},
                  {"scale: G[n]", "", dequantising_scales("k")},
                  {"bias?: U[n]", "int32 is added before the scales, and a float after them", fill_bias},
                  {"pertoken_scale?: float32[t]", "", dequantising_scales()}},
       .outputs = {"y: F[t, n]"},
       .attributes = {out_dtype},
       .example = "t=1024 n=1536 k=7168 weight_layout=NZ with=bias other_dtype=int32",
       .dispatch = dispatch_quant_matmul,
       .reference = [](Reference& r) { scaled_rows_reference(r, 0, r.size("t"), 0, 4, "pertoken_scale"); },
       .flops = "2*t*n*k",
       .matmul_operand = "x",
       .generate = [](Generator& g) { make_weights(g, "weight", {g.size("k"), g.size("n")}); },
       .harden = harden_scaled_matmul},
      {.name = "grouped_matmul",
       .kernel_types = {"GroupedMatmul"},
       .summary = "A matmul for each expert's rows. Rows past the last group are not written.",
       .inputs = {{"x: T[t, k]", "int8 or a float"},
                  {"weight: T[*] or NZ", "[experts, k, n], its NZ storage, or [experts, k, n/16, 16]", fill_weights},
                  {"group_list: I[experts]", "", share_rows},
                  {"scale?: G[experts, n]", "needed for int8", dequantising_scales("k")},
                  {"per_token_scale?: float32[t]", "", dequantising_scales()},
                  {"bias?: U[experts, n]", "int32 is added before the scales, and a float after them", fill_bias}},
       .outputs = {"y: F[t, n]"},
       .attributes = {{"group_list_type: int = 0", "0 for running totals, 1 for counts"},
                      out_dtype,
                      {"group_type: int = 0", "no other is supported"},
                      {"split_item: int = 2", "or 3, which is the same"}},
       .example =
           "t=1024 experts=8 k=2048 n=7168 weight_layout=ND dtype=int8 with=scale,per_token_scale other_dtype=int32",
       .ascend_slots = "x weight bias scale offset antiquant_scale antiquant_offset group_list per_token_scale",
       .cpp_parameters = "x weight group_list y GroupedMatmulAttributes{group_list_type scale per_token_scale bias}",
       .dispatch = dispatch_grouped_matmul,
       .reference = grouped_matmul_reference,
       .flops = "2*rows*n*k",
       .reads = "x=rows*k weight=active*k*n scale=active*n bias=active*n per_token_scale=rows",
       .writes = "y=rows*n",
       .matmul_operand = "x",
       .measure = measure_groups,
       .generate = [](Generator& g) { make_weights(g, "weight", {g.size("experts"), g.size("k"), g.size("n")}); },
       .harden = harden_scaled_matmul},
  };
}

}  // namespace kw::ops
