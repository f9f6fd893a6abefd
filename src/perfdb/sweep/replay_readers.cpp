// A row has shapes but no attributes, so each of these chooses attributes that give the row's outputs.
#include <numeric>

#include "numeric/dtype.h"
#include "perfdb/rows/text.h"
#include "perfdb/sweep/replay.h"
#include "support/fail.h"

namespace kw::perfdb {
namespace {

/// `shape` with one axis replaced by some others.
Shape replaced(Shape shape, int64_t axis, const Shape& others) {
  shape.insert(shape.erase(shape.begin() + axis), others.begin(), others.end());
  return shape;
}

/// The axes of `x` that a reduction to `y` has summed. Where it could be either, the later one.
Shape reduced_axes(const Shape& x, const Shape& y) {
  Shape axes;
  for (size_t axis = 0, kept = 0; axis < x.size(); ++axis) {
    const bool stays = kept < y.size() && y[kept] == x[axis];
    if (!stays) axes.push_back(static_cast<int64_t>(axis));
    kept += stays || x.size() == y.size() ? 1 : 0;
  }
  return axes.empty() ? Shape{-1} : axes;
}

Product known_product(const std::string& op, const Tensors& tensors) {
  const std::optional<Product> product = product_of(op, tensors);
  if (!product) fail("its shapes are not those of a product");
  return *product;
}

}  // namespace

const std::map<std::string, Replay::Reader>& Replay::readers() {
  static const std::map<std::string, Reader> all{{"linear", &Replay::read_product},
                                                 {"batch_matmul", &Replay::read_product},
                                                 {"transpose_batch_matmul", &Replay::read_product},
                                                 {"quant_matmul", &Replay::read_product},
                                                 {"grouped_matmul", &Replay::read_grouped_product},
                                                 {"grouped_matmul_swiglu_quant", &Replay::read_grouped_product},
                                                 {"dispatch_ffn_combine", &Replay::read_expert_layer},
                                                 {"moe_gating_top_k", &Replay::read_routing},
                                                 {"fused_attention", &Replay::read_attention},
                                                 {"attention_update", &Replay::read_attention_update},
                                                 {"split_qkv_rms_norm_rope", &Replay::read_split_qkv},
                                                 {"reshape_and_cache", &Replay::read_cache_write},
                                                 {"kv_rms_norm_rope_cache", &Replay::read_cache_write},
                                                 {"paged_cache_load", &Replay::read_cache_load},
                                                 {"cast", &Replay::read_result_type},
                                                 {"fill", &Replay::read_fill},
                                                 {"reduce_sum", &Replay::read_reduction},
                                                 {"argmax", &Replay::read_reduction},
                                                 {"gather", &Replay::read_gather},
                                                 {"index", &Replay::read_gather},
                                                 {"linear_index", &Replay::read_box},
                                                 {"broadcast_to", &Replay::read_box},
                                                 {"slice", &Replay::read_box},
                                                 {"as_strided", &Replay::read_box},
                                                 {"tile", &Replay::read_box},
                                                 {"pad", &Replay::read_box},
                                                 {"transpose", &Replay::read_transpose},
                                                 {"concat", &Replay::read_join},
                                                 {"pack", &Replay::read_join},
                                                 {"block_quant", &Replay::read_block_quant},
                                                 {"chunk_cat", &Replay::read_chunk_cat}};
  return all;
}

void Replay::read_product() {
  const auto [groups, m, n, k, is_transposed] = known_product(op.name, tensors_);
  set("n", n);
  set("k", k);
  for (size_t place : {0, 1}) given_[op.ascend_slots[place]].shape.clear();
  if (settings.knows("batch")) {
    set("batch", groups);
    set("m", m);
    if (settings.knows("transpose_b")) return set("transpose_b", is_transposed ? 1 : 0);
    set("perm_x1", input(0).shape[0] == groups ? Shape{0, 1, 2} : Shape{1, 0, 2});
    return set("perm_x2", is_transposed ? Shape{0, 2, 1} : Shape{0, 1, 2});
  }
  set("t", groups * m);
  if (op.name == "linear") return;
  settings.set("weight_layout", input(1).shape.size() == 4 ? "NZ" : "ND");
  // The profiler has an offset before the bias; msmodeling's grid does not.
  for (size_t place = 4; tensors_.inputs.size() >= 6 && place < 6; ++place)
    given_[op.ascend_slots[place - 1]] = input(place);
  read_result_type();
}

void Replay::read_grouped_product() {
  const Product product = known_product(op.name, tensors_);
  set("experts", product.groups);
  settings.knows("half") ? set("half", product.n / 2) : set("n", product.n);
  settings.set("weight_layout", input(1).shape.size() == 5 ? "NZ" : "ND");
  read_result_type();
}

void Replay::read_expert_layer() {
  const int64_t experts = input(1, 3).shape[0], width = input(0, 2).shape.back();
  if (experts * width == 0) fail("it has no weights");
  set("experts", experts);
  set("half", element_count(input(1).shape) / experts / width / 2);
  settings.set("weight_layout", input(1).shape.size() == 5 ? "NZ" : "ND");
  if (number_in(row_["EP Size"]).value_or(1) > 1) notes.emplace_back("one device's share, without communication");
}

void Replay::read_routing() { set("k", output(0, 1).shape.back()); }

void Replay::read_attention() {
  const std::optional<AttentionRow> it = attention_of(row_, tensors_);
  if (!it) fail("its shapes are not those of attention");
  for (const auto& [name, value] : {std::pair("b", it->batch),
                                    {"dk", it->key_width},
                                    {"dv", it->value_width},
                                    {"r", it->rope_width},
                                    {"num_heads", it->heads},
                                    {"num_key_value_heads", it->kv_heads},
                                    {"block_size", it->page},
                                    {"sparse_mode", it->sparse_mode}})
    set(name, value);
  set("queries", it->queries);
  set("keys", it->keys);
  settings.set("input_layout", it->layout);
  settings.set("pool_layout", input(1).shape.size() == 3 ? "BSH" : "BNSD");
  settings.set("scale", fmt::to_string(1 / std::sqrt(static_cast<double>(it->key_width + it->rope_width))));
  if (it->sparse_mode == 1) settings.set("with", settings.text("with") + ",atten_mask");
  if (it->lengths_are_guessed)
    notes.push_back(fmt::format("the row has no lengths, so {} keys were used", it->keys[0]));
  std::erase_if(given_,
                [](const auto& each) { return each.first != "query" && each.first != "key" && each.first != "value"; });
  for (const char* name : {"key", "value"}) given_[name].shape.clear();
  // A profiled pool holds every sequence that is being served, but only these are made.
  const double keys =
      static_cast<double>(it->batch * round_up(std::ranges::max(it->keys), std::max<int64_t>(it->page, 1)));
  const double listed = input(1).elements() / static_cast<double>(it->kv_heads * it->key_width);
  saved_bytes_ = (listed - keys) * element_bytes(input(1).type) *
                 static_cast<double>(it->kv_heads * (it->key_width + it->value_width + it->rope_width));
  if (listed > 2 * keys + 4096) notes.emplace_back("the pool was shrunk to the blocks that are read");
}

void Replay::read_attention_update() {
  const Slot& part = input(tensors_.inputs.size() - 1, 1);
  set("parts", std::ssize(tensors_.inputs) / 2);
  set("d", part.shape.back());
  set("q", element_count(part.shape) / std::max<int64_t>(part.shape.back(), 1));
  set_type("dtype", part);
}

void Replay::read_split_qkv() {
  const int64_t size = std::max<int64_t>(input(1, 1).shape.back(), 1), tokens = input(0, 2).shape[0];
  set("num_heads", output(0, 1).shape.back() / size);
  set("num_kv_heads", output(1, 1).shape.back() / size);
  set("half", size / 2);
  set("rows", std::max<int64_t>(tokens, 2048));
}

void Replay::read_cache_write() {
  const bool is_latent = op.name != "reshape_and_cache";
  const int64_t page = std::max<int64_t>(input(is_latent ? 5 : 2, 2).shape[1], 1);
  const int64_t blocks = ceil_div(element_count(input(4).shape), page);
  is_latent ? shrink({"k_cache", "ckv_cache"}, blocks) : shrink({"key_cache", "value_cache"}, blocks);
}

void Replay::read_cache_load() {
  const int64_t sequences = std::max<int64_t>(input(2, 2).shape[0], 1),
                page = std::max<int64_t>(input(0, 2).shape[1], 1);
  const int64_t width = ceil_div(ceil_div(input(4, 1).shape[0], sequences), page);
  if (width != input(2).shape[1]) notes.push_back(fmt::format("`block_table` has the {} columns that are read", width));
  given_["block_table"].shape = {sequences, width};
  shrink({"key_cache", "value_cache"}, sequences * width);
}

void Replay::read_result_type() {
  if (op.name == "cast") return set_type("dst_type", output(0));
  if (settings.knows("out_dtype") && is_wide_float(dtype_of(output(0).type).value_or(i8)))
    set_type("out_dtype", output(0));
}

void Replay::read_fill() {
  set("dims", output(0).shape);
  set_type("dtype", output(0));
}

void Replay::read_reduction() {
  const Shape &x = input(0, 1).shape, &y = output(0).shape;
  if (op.name == "argmax") return set("axis", reduced_axes(x, y).back()), set_type("out_dtype", output(0));
  set("axes", reduced_axes(x, y));
  set("keep_dims", x.size() == y.size() ? 1 : 0);
}

void Replay::read_gather() {
  const Shape &x = input(0, 1).shape, &y = output(0, x.size() - 1).shape;
  int64_t axis = 0;
  if (op.name == "index") {
    // Grids and profiles have the indices in different slots.
    given_["indices"] = {Shape(y.begin(), y.end() - (std::ssize(x) - 1)), "INT64"};
  } else {
    while (axis < std::ssize(x) && replaced(x, axis, input(1).shape) != y) ++axis;
    set("axis", axis %= std::ssize(x));
  }
  if (axis == 0 && element_count(x) > 0) shrink({"x"}, std::min(x[0], element_count(given_["indices"].shape)));
}

void Replay::read_box() {
  Shape x = input(0).shape;
  const Shape& y = output(0).shape;
  if (settings.knows("target_shape")) return set("target_shape", y);
  if (op.name == "slice") return set("offsets", Shape(y.size())), set("size", y);
  if (op.name == "as_strided") {
    // The rows are spread evenly over the input, and overlap if it is too small.
    const int64_t width = y.empty() ? 1 : std::max<int64_t>(y.back(), 1),
                  rows = std::max<int64_t>(element_count(y) / width, 1);
    const int64_t pitch = element_count(x) >= rows * width ? element_count(x) / rows : 0;
    Shape strides = row_major_strides(y);
    for (size_t axis = 0; axis + 1 < y.size(); ++axis) strides[axis] = strides[axis] / width * pitch;
    return set("size", y), set("stride", strides);
  }
  if (y.size() < x.size()) fail("its output has fewer axes than its input");
  x.insert(x.begin(), y.size() - x.size(), 1);
  Shape multiples, paddings;
  for (size_t axis = 0; axis < y.size(); ++axis) {
    multiples.push_back(y[axis] / std::max<int64_t>(x[axis], 1));
    paddings.insert(paddings.end(), {0, y[axis] - x[axis]});
  }
  op.name == "tile" ? set("multiples", multiples) : set("paddings", paddings);
}

void Replay::read_transpose() {
  Shape left = input(0).shape, order;
  for (const int64_t size : output(0).shape) {
    // Of equal axes the last, or a square would not move at all.
    const auto found = std::ranges::find(left.rbegin(), left.rend(), size);
    if (found == left.rend()) fail("its output does not have the axes of its input");
    order.push_back(left.rend() - found - 1);
    *found = -1;
  }
  set("perm", order);
}

void Replay::read_join() {
  for (const Slot& slot : tensors_.inputs)
    if (!slot.is_absent()) list_.push_back(slot.shape);
  const Shape &x = input(0).shape, &y = output(0).shape;
  set("parts", std::ssize(list_));
  set("shape", x);
  set_type("dtype", input(0));
  const int64_t axis = std::ranges::mismatch(x, y).in1 - x.begin();
  if (op.name == "pack") return set("axis", y.size() > x.size() ? axis : 0);
  set("concat_dim", axis < std::ssize(x) ? axis : 0);
}

void Replay::read_block_quant() {
  const Shape &x = input(0, 2).shape, &scales = output(1, 2).shape;
  set_type("dst_type", output(0));
  const auto choose = [&](const char* name, int axis, const Shape& sizes) {
    const auto fits = [&](int64_t size) { return ceil_div(x.end()[axis], size) == scales.end()[axis]; };
    if (const auto found = std::ranges::find_if(sizes, fits); found != sizes.end()) set(name, *found);
  };
  choose("row_block_size", -2, {1, 128, 64, 256, 512});
  choose("col_block_size", -1, {128, 64, 192, 256});
}

void Replay::read_chunk_cat() {
  std::vector<std::string> shapes;
  for (const Slot& slot : tensors_.inputs)
    if (!slot.is_absent()) shapes.push_back(fmt::to_string(fmt::join(slot.shape, ",")));
  const Shape& y = output(0, 2).shape;
  settings.set("shapes", fmt::to_string(fmt::join(shapes, ";")));
  set("dim", std::ssize(y) - 2);
  set("num_chunks", y.end()[-2]);
  set_type("x_dtype", input(0));
  set_type("out_dtype", output(0));
}

}  // namespace kw::perfdb
