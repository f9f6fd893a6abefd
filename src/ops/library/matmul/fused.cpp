// Ascend's forms of matmul.
#include "ops/library/matmul/fused.h"
#include "ops/library/hard_inputs.h"

#include "numeric/fractal_nz.h"
#include "ops/framework/generator.h"
#include "ops/framework/map.h"
#include "ops/framework/reference.h"
#include "ops/library/library.h"
#include "ops/library/matmul/matmul.h"
#include "runtime/tensor_access.h"

namespace kw::ops {
namespace {

/// Gives a table of each tile of rows: its group, its first row and its rows.
std::pair<TensorRef, Value> list_row_tiles(Builder& k, const Parameters& p, int64_t capacity, bool lists_counts) {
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
    auto step = even_step(k, size, capacity);
    for (auto first : k.range(0, size, step)) {
      tiles.store({count, 0}, group);
      tiles.store({count, 1}, start + first);
      tiles.store({count, 2}, minimum(step, size - first));
      count += 1;
    }
    start += size;
  }
  return {tiles, count};
}

void grouped_kernel(Builder& k, const Parameters& p, int64_t most_rows, int64_t most_columns, int64_t depth,
                    bool transposed, bool covers_depth, bool is_deep, bool lists_counts) {
  const auto [tiles, count] = list_row_tiles(k, p, most_rows, lists_counts);
  auto n = p["y"].size(1), step = even_step(k, n, most_columns);
  for (auto j : k.parallel(0, n, step)) {
    for (auto tile : k.parallel(count)) {
      auto group = tiles.at({tile, 0}), i = tiles.at({tile, 1});
      const Dim rows = upto(most_rows, tiles.at({tile, 2})), columns = upto(most_columns, minimum(step, n - j));
      const auto per_column = [&](const char* name) { return p[name].load({group, j}, {columns}, Bounds::exact); };
      auto sums = product_tile(k, {most_rows, most_columns, depth, transposed, covers_depth, is_deep},
                               {p["x"], {}, i, rows}, {p["weight"], {group}, j, columns});
      auto y = p.has("bias") && p["bias"].dtype() == i32 ? add_bias(sums, per_column("bias")) : sums.to(f32);
      if (p.has("scale")) y = y * per_column("scale");
      if (p.has("token_scale")) y = y * p["token_scale"].load({i}, {rows}, Bounds::exact).reshape({most_rows, 1});
      if (p.has("bias") && p["bias"].dtype() != i32) y = y + per_column("bias");
      p["y"].store({i, j}, y.to(p["y"].dtype()));
    }
  }
}

void plan_linear(Invocation& call) {
  const auto as_rows = [](const Tensor& tensor) { return rank_of(tensor) == 1 ? with_axis(tensor, 0) : tensor; };
  call.add(plan_matmul(as_rows(call["x"]), call["weight"], as_rows(call.output("y")), {.trans_b = true}));
}

void plan_batches(Invocation& call, const Shape& a_order, const Shape& b_order, const Shape& y_order) {
  const Tensor a = permuted(call["a"], a_order), b = permuted(call["b"], b_order);
  if (a.shape()[0] != b.shape()[0] || a.shape()[2] != b.shape()[1])
    call.refuse("`a` is [batch, m, k] = {}, but `b` is [batch, k, n] = {}", to_string(a.shape()), to_string(b.shape()));
  const Shape product{a.shape()[0], a.shape()[1], b.shape()[2]};
  call.add(plan_matmul(
      a, b, permuted(call.output("y", Shape{product[y_order[0]], product[y_order[1]], product[2]}), y_order), {}));
}

Shape order_of_b(const Settings& settings) {
  if (settings.knows("perm_x2")) return settings.shape("perm_x2");
  return settings.flag("transpose_b") ? Shape{0, 2, 1} : Shape{0, 1, 2};
}
Shape order_of(const Settings& settings, const char* attribute) {
  return settings.knows(attribute) ? settings.shape(attribute) : Shape{0, 1, 2};
}

void plan_batch_matmul(Invocation& call) {
  const Shape a = order_of(call.settings, "perm_x1"), b = order_of_b(call.settings),
              y = order_of(call.settings, "perm_y");
  const Shape plain{0, 1, 2}, rows_first{1, 0, 2};
  if ((a != plain && a != rows_first) || (y != plain && y != rows_first))
    call.refuse("`perm_x1` and `perm_y` must each be 0,1,2 or 1,0,2");
  if (b != plain && b != Shape{0, 2, 1}) call.refuse("`perm_x2` must be 0,1,2 or 0,2,1");
  if (call.settings.knows("batch_split_factor") && call.settings.integer("batch_split_factor") != 1)
    call.refuse("`batch_split_factor` must be 1");
  for (const char* name : {"a", "b"})
    if (rank_of(call[name]) != 3) call.refuse_tensor(name, "of three axes");
  plan_batches(call, a, b, y);
}

void bind_result_type(Invocation& call, DType usual) {
  const DType dtype = call.settings.given("out_dtype") ? call.settings.dtype("out_dtype") : usual;
  if (!is_wide_float(dtype)) call.refuse("`out_dtype` must be float32, float16 or bfloat16, not {}", name_of(dtype));
  call.bindings().bind('F', dtype);
}

void check_bias(const Invocation& call) {
  if (call.has("bias") && !is_wide_float(call["bias"].dtype()) &&
      (call["bias"].dtype() != i32 || call["x"].dtype() != i8))
    call.refuse_tensor("bias", "float32, float16 or bfloat16, or for int8 inputs int32");
}

void plan_quant_matmul(Invocation& call) {
  bind_result_type(call, bf16);
  check_bias(call);
  const Tensor weight = weights_of(call, "weight", {call.size("k"), call.size("n")});
  multiply(call, {.x = call["x"],
                  .weight = with_axis(weight, 0),
                  .y = call.output("y"),
                  .scale = with_axis(call["scale"], 0),
                  .token_scale = call.optional("pertoken_scale"),
                  .bias = call.has("bias") ? std::optional(with_axis(call["bias"], 0)) : std::nullopt});
}

void plan_grouped_matmul(Invocation& call) {
  const DType dtype = call["x"].dtype();
  if (dtype != i8 && !is_wide_float(dtype)) call.refuse_tensor("x", "int8, float32, float16 or bfloat16");
  if (dtype == i8 && !call.has("scale")) call.refuse("int8 inputs need `scale`");
  call.settings.choice("group_type", {"0"});
  call.settings.choice("split_item", {"2", "3"});
  bind_result_type(call, dtype == i8 ? bf16 : dtype);
  check_bias(call);
  const Tensor weight =
      weights_of(call, "weight", {call.size("experts"), call.size("k"), call.bindings().size("n").value_or(-1)});
  call.bindings().bind("n", weight.shape()[2]);
  multiply(call, {call["x"], weight, call.partial_output("y"), call["group_list"],
                  call.settings.choice("group_list_type", {"0", "1"}) == "1", call.optional("scale"),
                  call.optional("per_token_scale"), call.optional("bias")});
}

void linear_reference(Reference& r) {
  const int64_t depth = r.size("k");
  const Array &x = r["x"], &weight = r["weight"];
  for_each_index({r.size("t"), r.size("n")}, [&](const Shape& at) {
    Sum sum;
    for (int64_t p = 0; p < depth; ++p) sum.add(x.values[at[0] * depth + p] * weight.values[at[1] * depth + p]);
    r.result("y").set(at, sum.total());
  });
}

void batch_matmul_reference(Reference& r) {
  const bool a_by_rows = order_of(r.settings, "perm_x1")[0] == 1, b_turned = order_of_b(r.settings)[1] == 2,
             y_by_rows = order_of(r.settings, "perm_y")[0] == 1;
  const Array &a = r["a"], &b = r["b"];
  for_each_index(r.result("y").shape, [&](const Shape& at) {
    const int64_t batch = at[y_by_rows ? 1 : 0], i = at[y_by_rows ? 0 : 1], j = at[2];
    Sum sum;
    for (int64_t p = 0; p < a.shape[2]; ++p)
      sum.add((a_by_rows ? a(i, batch, p) : a(batch, i, p)) * (b_turned ? b(batch, j, p) : b(batch, p, j)));
    r.result("y").set(at, sum.total());
  });
}

void scaled_row_reference(Reference& r, int64_t t, int64_t group, size_t storage_rank, const char* token_scale) {
  const int64_t n = r.size("n");
  const RowProduct product(row_of(r["x"], t), r["weight"], r["weight"].shape.size() == storage_rank, group, n);
  const bool biases_first = r.has("bias") && r["bias"].dtype == i32;
  for (int64_t j = 0; j < n; ++j) {
    const Bounded factor = Bounded(r.value_or(1, "scale", group * n + j)) * r.value_or(1, token_scale, t);
    const double bias = r.value_or(0, "bias", group * n + j);
    const Bounded sum = r["x"].dtype == i8 ? Bounded(product.sums[j].value() + (biases_first ? bias : 0)).in_float32()
                                           : product.sums[j].total();
    r.result("y").set({t, j}, sum * factor + (biases_first ? 0 : bias));
  }
}

void grouped_matmul_reference(Reference& r) {
  int64_t t = 0;
  for (int64_t group = 0; group < r.size("experts"); ++group)
    for (const int64_t end = r["group_list"].integer(group) + (r.settings.text("group_list_type") == "1" ? t : 0);
         t < end; ++t)
      scaled_row_reference(r, t, group, 5, "per_token_scale");
}

Cost batch_cost(const Invocation& call) {
  const Tensor &a = call["a"], &y = call.outputs().at("y");
  return {2 * static_cast<double>(y.count()) * static_cast<double>(a.shape()[2]),
          static_cast<double>((a.count() + call["b"].count() + y.count()) * size_of(a.dtype())), a.dtype()};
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

void multiply(Invocation& call, const GroupedProduct& product) {
  const int64_t rows = product.x.shape()[0], groups = std::max<int64_t>(product.weight.shape()[0], 1);
  const MatmulTiles usual = choose_tiles(narrowed(product.x, 0, 0, ceil_div(rows, groups)), product.weight);
  const auto launch = [&](const MatmulTiles& tile) {
    call.launch(grouped_kernel,
                {reads("x", product.x), reads("weight", product.weight), reads("group_list", product.group_list),
                 reads("scale", product.scale), reads("token_scale", product.token_scale), reads("bias", product.bias),
                 (product.group_list ? updates : writes)("y", product.y)},
                tile.rows, tile.columns, tile.depth, tile.transposed, tile.covers_depth, tile.is_deep,
                product.lists_counts);
  };
  launch(usual);
  for (const auto& other : other_tiles(usual)) call.offer(other.first, [&] { launch(other.second); });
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
  const Shape dense = row_major_strides(held);
  if (std::equal(dense.end() - 3, dense.end(), given.strides().end() - 3))
    return TensorAccess::from_storage(given, shape);
  const Tensor copied = call.scratch(given.dtype(), held);
  copy(call, given, copied);
  return TensorAccess::from_storage(copied, shape);
}

RowProduct::RowProduct(const std::vector<double>& row, const Array& weight, bool is_nz_storage, int64_t group,
                       int64_t n)
    : sums(n) {
  const int64_t depth = std::ssize(row), c0 = weight.shape.back(), padded = round_up(depth, 16);
  for (int64_t p = 0; p < depth; ++p) {
    if (row[p] == 0 && weight.dtype == i8) continue;
    for (int64_t j = 0; j < n; ++j) {
      const int64_t place =
          is_nz_storage ? ((group * ceil_div(n, c0) + j / c0) * padded + p) * c0 + j % c0 : (group * depth + p) * n + j;
      sums[j].add(row[p] * weight.values[place]);
    }
  }
}

std::vector<double> row_of(const Array& matrix, int64_t row) {
  const auto first = matrix.values.begin() + row * matrix.shape.back();
  return {first, first + matrix.shape.back()};
}

void fill_weights(const Tensor& tensor, Generator& g) {
  (tensor.dtype() == i8 ? integers(-127, 127) : weights("k"))(tensor, g);
}

Fill dequantising_scales(const char* depth) {
  return [=](const Tensor& tensor, Generator& g) {
    const double unit =
        1 / (73 * std::sqrt(static_cast<double>(depth != nullptr ? std::max<int64_t>(g.size(depth), 1) : 1)));
    uniform(unit / 2, 1.5 * unit)(tensor, g);
  };
}

void make_weights(Generator& g, const char* name, const Shape& shape) {
  g.make(name, g.settings.choice("weight_layout", {"ND", "NZ"}) == "NZ" ? nz::storage_shape(shape, 32) : shape);
}

void share_rows(const Tensor& list, Generator& g) {
  const bool lists_counts = g.settings.knows("group_list_type") && g.settings.text("group_list_type") == "1";
  int64_t total = 0;
  for (int64_t group = 0; group < list.count(); ++group) {
    const int64_t rows = g.size("t") / list.count() + (group < g.size("t") % list.count() ? 1 : 0);
    total += rows;
    list.set(group, static_cast<double>(lists_counts ? rows : total));
  }
}

Cost grouped_cost(const Invocation& call) {
  const Tensor& list = call["group_list"];
  const bool lists_counts = call.settings.knows("group_list_type") && call.settings.text("group_list_type") == "1";
  double rows = 0, active = 0;
  for (int64_t group = 0; group < list.count(); ++group) {
    const double size = list.get(group) - (lists_counts ? 0 : rows);
    rows += size;
    active += size > 0 ? 1 : 0;
  }
  const Tensor& y = call.outputs().at("y");
  const auto k = static_cast<double>(call.size("k")), n = static_cast<double>(call.size("n")),
             e = static_cast<double>(size_of(call["x"].dtype()));
  return {2 * rows * k * n,
          rows * (e * k + 4 + static_cast<double>(y.shape()[1] * size_of(y.dtype()))) + active * n * (e * k + 4),
          call["x"].dtype()};
}

Definitions product_operators() {
  const Declaration a{"a: F[*]", "[batch, m, k]"}, b{"b: F[*]", "[batch, k, n]", weights("k")};
  const Setting out_dtype{"out_dtype", "", "the type F: bfloat16 for int8, or else that of x"};
  return {
      {.name = "linear",
       .kernel_types = {"MatMulV2", "MatMulV3", "MatMul", "MatMulCommon"},
       .summary = "x times the transpose of weight.",
       .inputs = {"x: F[..., k]", {"weight: F[n, k]", "may be NZ", weights("k"), true}},
       .outputs = {"y: F[..., n]"},
       .example = "t=1024 n=1536 k=7168",
       .plan = plan_linear,
       .reference = linear_reference,
       .flops = "2*t*n*k"},
      {.name = "batch_matmul",
       .kernel_types = {"BatchMatMulNd", "BatchMatMulV2"},
       .summary = "A product for each batch.",
       .inputs = {a, b},
       .outputs = {{"y: F[*]", "[batch, m, n]"}},
       .attributes = {{"transpose_b", "false", "b is [batch, n, k]"}},
       .example = "batch=128 m=1024 k=128 n=512",
       .plan = plan_batch_matmul,
       .reference = batch_matmul_reference,
       .cost = batch_cost,
       .generate = generate_batches},
      {.name = "transpose_batch_matmul",
       .kernel_types = {"TransposeBatchMatMul"},
       .summary = "The same, with the rows of the result first.",
       .inputs = {a, b},
       .outputs = {{"y: F[*]", "[m, batch, n]"}},
       .attributes = {{"perm_x1", "0,1,2", "1,0,2 if a is [m, batch, k]"},
                      {"perm_x2", "0,1,2", "0,2,1 if b is [batch, n, k]"},
                      {"perm_y", "1,0,2", "0,1,2 for [batch, m, n]"},
                      {"batch_split_factor", "1", "no other is supported"}},
       .example = "batch=128 m=1024 k=512 n=128",
       .plan = plan_batch_matmul,
       .reference = batch_matmul_reference,
       .cost = batch_cost,
       .generate = generate_batches},
      {.name = "quant_matmul",
       .kernel_types = {"QuantBatchMatmulV3"},
       .summary = "An exact int8 product, times a scale for each column and perhaps for each row.",
       .inputs = {"x: int8[t, k]",
                  {"weight: int8[*]", "[k, n] in ND or NZ, or its NZ storage", fill_weights, true},
                  {"scale: G[n]", "", dequantising_scales("k")},
                  {"bias?: U[n]", "int32 is added before the scales, and a float after them", fill_bias},
                  {"pertoken_scale?: float32[t]", "", dequantising_scales()}},
       .outputs = {"y: F[t, n]"},
       .attributes = {out_dtype},
       .example = "t=1024 n=1536 k=7168 weight_layout=NZ with=bias other_dtype=int32",
       .plan = plan_quant_matmul,
       .reference =
           [](Reference& r) {
             for (int64_t t = 0; t < r.size("t"); ++t) scaled_row_reference(r, t, 0, 4, "pertoken_scale");
           },
       .flops = "2*t*n*k",
       .generate = [](Generator& g) { make_weights(g, "weight", {g.size("k"), g.size("n")}); },
       .harden = harden_scaled_product},
      {.name = "grouped_matmul",
       .kernel_types = {"GroupedMatmul"},
       .summary = "A product for each expert's rows. Rows past the last group are not written.",
       .inputs = {{"x: T[t, k]", "int8 or a float"},
                  {"weight: T[*]", "[experts, k, n] in ND or NZ, its NZ storage, or [experts, k, n/16, 16]",
                   fill_weights, true},
                  {"group_list: I[experts]", "", share_rows},
                  {"scale?: G[experts, n]", "needed for int8", dequantising_scales("k")},
                  {"per_token_scale?: float32[t]", "", dequantising_scales()},
                  {"bias?: U[experts, n]", "int32 is added before the scales, and a float after them", fill_bias}},
       .outputs = {"y: F[t, n]"},
       .attributes = {{"group_list_type", "0", "0 for running totals, 1 for counts"},
                      out_dtype,
                      {"group_type", "0", "no other is supported"},
                      {"split_item", "2", "or 3, which is the same"}},
       .example =
           "t=1024 experts=8 k=2048 n=7168 weight_layout=ND dtype=int8 with=scale,per_token_scale other_dtype=int32",
       .ascend_slots = "x weight bias scale offset antiquant_scale antiquant_offset group_list per_token_scale",
       .plan = plan_grouped_matmul,
       .reference = grouped_matmul_reference,
       .cost = grouped_cost,
       .generate = [](Generator& g) { make_weights(g, "weight", {g.size("experts"), g.size("k"), g.size("n")}); },
       .harden = harden_scaled_product},
  };
}

}  // namespace kw::ops
