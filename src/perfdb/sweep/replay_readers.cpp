// A row has shapes but no attributes, so each of these chooses attributes that give the row's outputs.

#include "numeric/dtype.h"
#include "ops/framework/generator.h"
#include "perfdb/sweep/replay.h"
#include "support/fail.h"
#include "support/text.h"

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

Gemm known_gemm(const std::string& op, const Tensors& tensors) {
  const std::optional<Gemm> gemm = gemm_of(op, tensors);
  if (!gemm) fail("its shapes are not those of a matmul");
  return *gemm;
}

void read_result_type(Replay& r) {
  if (r.op.name == "cast") return r.set_type("dst_type", r.output(0));
  if (r.settings.knows("out_dtype") && is_wide_float(dtype_of(r.output(0).type).value_or(i8)))
    r.set_type("out_dtype", r.output(0));
}

void read_gemm(Replay& r) {
  const auto [groups, m, n, k, is_transposed] = known_gemm(r.op.name, r.tensors);
  r.set("n", n);
  r.set("k", k);
  for (size_t place : {0, 1}) r.given[r.op.ascend_slots[place]].shape.clear();
  if (r.settings.knows("batch")) {
    r.set("batch", groups);
    r.set("m", m);
    if (r.settings.knows("transpose_b")) return r.set("transpose_b", is_transposed ? 1 : 0);
    if (!r.settings.knows("perm_x1")) return;
    r.set("perm_x1", r.input(0).shape[0] == groups ? Shape{0, 1, 2} : Shape{1, 0, 2});
    return r.set("perm_x2", is_transposed ? Shape{0, 2, 1} : Shape{0, 1, 2});
  }
  r.set("t", groups * m);
  if (r.op.name == "linear") return;
  r.settings.set("weight_layout", r.input(1).shape.size() == 4 ? "NZ" : "ND");
  // The profiler has an offset before the bias; msmodeling's grid does not.
  for (size_t place = 4; r.tensors.inputs.size() >= 6 && place < 6; ++place)
    r.given[r.op.ascend_slots[place - 1]] = r.input(place);
  read_result_type(r);
}

void read_grouped_gemm(Replay& r) {
  const Gemm gemm = known_gemm(r.op.name, r.tensors);
  r.set("experts", gemm.groups);
  r.settings.knows("half") ? r.set("half", gemm.n / 2) : r.set("n", gemm.n);
  r.settings.set("weight_layout", r.input(1).shape.size() == 5 ? "NZ" : "ND");
  read_result_type(r);
}

void read_expert_layer(Replay& r) {
  const int64_t experts = r.input(1, 3).shape[0], width = r.input(0, 2).shape.back();
  if (experts * width == 0) fail("it has no weights");
  r.set("experts", experts);
  r.set("half", element_count(r.input(1).shape) / experts / width / 2);
  r.settings.set("weight_layout", r.input(1).shape.size() == 5 ? "NZ" : "ND");
  if (number_in(r.row["EP Size"]).value_or(1) > 1) r.notes.emplace_back("one device's share, without communication");
}

void read_routing(Replay& r) { r.set("k", r.output(0, 1).shape.back()); }

void read_attention(Replay& r) {
  const std::optional<AttentionRow> it = attention_of(r.row, r.tensors);
  if (!it) fail("its shapes are not those of attention");
  for (const auto& [name, value] : {std::pair("b", it->batch),
                                    {"dk", it->key_width},
                                    {"dv", it->value_width},
                                    {"r", it->rope_width},
                                    {"num_heads", it->heads},
                                    {"num_key_value_heads", it->kv_heads},
                                    {"block_size", it->page},
                                    {"sparse_mode", it->sparse_mode}})
    r.set(name, value);
  r.set("queries", it->queries);
  r.set("keys", it->keys);
  r.settings.set("input_layout", it->layout);
  r.settings.set("pool_layout", r.input(1).shape.size() == 3 ? "BSH" : "BNSD");
  r.settings.set("scale", fmt::to_string(1 / std::sqrt(static_cast<double>(it->key_width + it->rope_width))));
  if (it->sparse_mode == 1) r.settings.set("with", r.settings.text("with") + ",atten_mask");
  if (it->lengths_are_guessed)
    r.notes.push_back(fmt::format("the row has no lengths, so {} keys were used", it->keys[0]));
  std::erase_if(r.given,
                [](const auto& each) { return each.first != "query" && each.first != "key" && each.first != "value"; });
  for (const char* name : {"key", "value"}) r.given[name].shape.clear();
  // A profiled pool holds every sequence that is being served, but only these are made.
  const double keys =
      static_cast<double>(it->batch * round_up(std::ranges::max(it->keys), std::max<int64_t>(it->page, 1)));
  const double listed = r.input(1).elements() / static_cast<double>(it->kv_heads * it->key_width);
  r.saved_bytes = (listed - keys) * element_bytes(r.input(1).type) *
                  static_cast<double>(it->kv_heads * (it->key_width + it->value_width + it->rope_width));
  if (listed > 2 * keys + 4096) r.notes.emplace_back("the pool was shrunk to the blocks that are read");
}

/// `total` tokens in as many sequences as the input `ends` has.
void share_tokens(Replay& r, const char* setting, const char* ends, int64_t total) {
  const int64_t sequences = element_count(r.given[ends].shape);
  if (r.given[ends].shape.empty() || sequences == 0 || sequences > 1 << 20) fail("the row has no usable `{}`", ends);
  r.set(setting, ops::even_shares(total, sequences));
}

void read_paged_queries(Replay& r) {
  const std::optional<PagedRow> it = paged_row_of(r.op, r.row, r.tensors);
  if (!it) fail("its shapes are not those of queries over a paged cache");
  share_tokens(r, "queries", "actual_seq_lengths_query", it->queries);
  r.set("keys", it->keys);
  if (it->length_is_guessed) r.notes.push_back(fmt::format("the row has no lengths, so {} keys were used", it->keys));
  // A profiled pool holds every sequence that is being served, but only these are made.
  const double unread = 1 - static_cast<double>(it->sequences * it->keys) /
                                static_cast<double>(r.input(1).shape[0] * r.input(1).shape[1]);
  for (const char* name : {"key", "value", "key_rope"})
    if (r.given.contains(name)) r.saved_bytes += unread * r.given[name].elements() * element_bytes(r.given[name].type);
  if (!r.settings.knows("sparse_count")) return;
  r.set("sparse_count", r.output(0, 1).shape.back());
  r.set("return_value", r.tensors.outputs.size() > 1 && r.output(1).elements() > 0 ? 1 : 0);
}

void read_mla_preprocess(Replay& r) {
  r.shrink({"kv_cache", "rope_cache"}, ceil_div(r.input(0, 2).shape[0], std::max<int64_t>(r.input(11, 2).shape[1], 1)));
}

void read_unpermute(Replay& r) {
  r.set("t", element_count(r.input(1, 1).shape));
  r.set("k", 1);  // unless the probabilities say otherwise
}

void read_scatter(Replay& r) {
  const Shape& x = r.input(0, 1).shape;
  int64_t places = r.input(1).shape.empty() ? 1 : r.input(1).shape[0];
  if (r.op.name == "index_put") {
    places = element_count(r.input(4, 1).shape);
    r.set("n", places);
    r.set("r", std::ssize(r.tensors.inputs) - 4);
    r.set_type("index_dtype", r.input(4));
  }
  if (element_count(x) > 0) r.shrink({"x"}, std::min(x[0], places));
}

/// The first axis on which two shapes differ, or else the last.
int64_t differing_axis(const Shape& a, const Shape& b) {
  return std::min(std::ranges::mismatch(a, b).in1 - a.begin(), std::ssize(a) - 1);
}

void read_elements(Replay& r) {
  r.set(r.settings.knows("dim") ? "dim" : "axis", differing_axis(r.input(0, 1).shape, r.input(1).shape));
}

void read_repeats(Replay& r) {
  const Shape &x = r.input(0, 1).shape, &y = r.output(0, x.size()).shape;
  const int64_t axis = x == y ? 0 : differing_axis(x, y);
  r.set("axis", axis);
  r.set("output_size", y[axis]);
  if (r.input(1).shape.empty()) r.set("n", 1);
}

void read_histogram(Replay& r) {
  for (const char* name : {"bins", "max"}) r.set(name, r.output(0, 1).shape[0]);
}

void read_drafts(Replay& r) {
  if (r.op.name == "expand_to_tokens") return r.set("num_tokens", element_count(r.output(0, 1).shape));
  share_tokens(r, "drafts", "ends", element_count(r.given["draft_ids"].shape));
}

void read_attention_update(Replay& r) {
  const Slot& part = r.input(r.tensors.inputs.size() - 1, 1);
  r.set("parts", std::ssize(r.tensors.inputs) / 2);
  r.set("d", part.shape.back());
  r.set("q", element_count(part.shape) / std::max<int64_t>(part.shape.back(), 1));
  r.set_type("dtype", part);
}

void read_split_qkv(Replay& r) {
  const int64_t size = std::max<int64_t>(r.input(1, 1).shape.back(), 1), tokens = r.input(0, 2).shape[0];
  r.set("num_heads", r.output(0, 1).shape.back() / size);
  r.set("num_kv_heads", r.output(1, 1).shape.back() / size);
  r.set("half", size / 2);
  r.set("rows", std::max<int64_t>(tokens, 2048));
}

void read_cache_write(Replay& r) {
  const bool is_latent = r.op.name != "reshape_and_cache";
  const int64_t page = std::max<int64_t>(r.input(is_latent ? 5 : 2, 2).shape[1], 1);
  const int64_t blocks = ceil_div(element_count(r.input(4).shape), page);
  is_latent ? r.shrink({"k_cache", "ckv_cache"}, blocks) : r.shrink({"key_cache", "value_cache"}, blocks);
}

void read_cache_load(Replay& r) {
  const int64_t sequences = std::max<int64_t>(r.input(2, 2).shape[0], 1),
                page = std::max<int64_t>(r.input(0, 2).shape[1], 1);
  const int64_t width = ceil_div(ceil_div(r.input(4, 1).shape[0], sequences), page);
  if (width != r.input(2).shape[1])
    r.notes.push_back(fmt::format("`block_table` has the {} columns that are read", width));
  r.given["block_table"].shape = {sequences, width};
  r.shrink({"key_cache", "value_cache"}, sequences * width);
}

void read_fill(Replay& r) {
  r.set("dims", r.output(0).shape);
  r.set_type("dtype", r.output(0));
}

void read_reduction(Replay& r) {
  const Shape &x = r.input(0, 1).shape, &y = r.output(0).shape;
  if (r.op.name == "argmax") return r.set("axis", reduced_axes(x, y).back()), r.set_type("out_dtype", r.output(0));
  r.set("axes", reduced_axes(x, y));
  r.set("keep_dims", x.size() == y.size() ? 1 : 0);
}

void read_gather(Replay& r) {
  const Shape &x = r.input(0, 1).shape, &y = r.output(0, x.size() - 1).shape;
  int64_t axis = 0;
  if (r.op.name == "index") {
    // Grids and profiles have the indices in different slots.
    r.given["indices"] = {Shape(y.begin(), y.end() - (std::ssize(x) - 1)), "INT64"};
  } else {
    while (axis < std::ssize(x) && replaced(x, axis, r.input(1).shape) != y) ++axis;
    r.set("axis", axis %= std::ssize(x));
  }
  if (axis == 0 && element_count(x) > 0) r.shrink({"x"}, std::min(x[0], element_count(r.given["indices"].shape)));
}

void read_box(Replay& r) {
  Shape x = r.input(0).shape;
  const Shape& y = r.output(0).shape;
  if (r.settings.knows("target_shape")) return r.set("target_shape", y);
  if (r.op.name == "slice") return r.set("offsets", Shape(y.size())), r.set("size", y);
  if (r.op.name == "as_strided") {
    // The rows are spread evenly over the input, and overlap if it is too small.
    const int64_t width = y.empty() ? 1 : std::max<int64_t>(y.back(), 1),
                  rows = std::max<int64_t>(element_count(y) / width, 1);
    const int64_t pitch = element_count(x) >= rows * width ? element_count(x) / rows : 0;
    Shape strides = row_major_strides(y);
    for (size_t axis = 0; axis + 1 < y.size(); ++axis) strides[axis] = strides[axis] / width * pitch;
    return r.set("size", y), r.set("stride", strides);
  }
  if (y.size() < x.size()) fail("its output has fewer axes than its input");
  x.insert(x.begin(), y.size() - x.size(), 1);
  Shape multiples, paddings;
  for (size_t axis = 0; axis < y.size(); ++axis) {
    multiples.push_back(y[axis] / std::max<int64_t>(x[axis], 1));
    paddings.insert(paddings.end(), {0, y[axis] - x[axis]});
  }
  r.op.name == "tile" ? r.set("multiples", multiples) : r.set("paddings", paddings);
}

void read_transpose(Replay& r) {
  Shape left = r.input(0).shape, order;
  for (const int64_t size : r.output(0).shape) {
    // Of equal axes the last, or a square would not move at all.
    const auto found = std::ranges::find(left.rbegin(), left.rend(), size);
    if (found == left.rend()) fail("its output does not have the axes of its input");
    order.push_back(left.rend() - found - 1);
    *found = -1;
  }
  r.set("perm", order);
}

void read_join(Replay& r) {
  for (const Slot& slot : r.tensors.inputs)
    if (!slot.is_absent()) r.list.push_back(slot.shape);
  const Shape &x = r.input(0).shape, &y = r.output(0).shape;
  r.set("parts", std::ssize(r.list));
  r.set("shape", x);
  r.set_type("dtype", r.input(0));
  const int64_t axis = std::ranges::mismatch(x, y).in1 - x.begin();
  if (r.op.name == "pack") return r.set("axis", y.size() > x.size() ? axis : 0);
  r.set("concat_dim", axis < std::ssize(x) ? axis : 0);
}

void read_block_quant(Replay& r) {
  const Shape &x = r.input(0, 2).shape, &scales = r.output(1, 2).shape;
  r.set_type("dst_type", r.output(0));
  const auto choose = [&](const char* name, int axis, const Shape& sizes) {
    const auto fits = [&](int64_t size) { return ceil_div(x.end()[axis], size) == scales.end()[axis]; };
    if (const auto found = std::ranges::find_if(sizes, fits); found != sizes.end()) r.set(name, *found);
  };
  choose("row_block_size", -2, {1, 128, 64, 256, 512});
  choose("col_block_size", -1, {128, 64, 192, 256});
}

void read_chunk_cat(Replay& r) {
  std::vector<std::string> shapes;
  for (const Slot& slot : r.tensors.inputs)
    if (!slot.is_absent()) shapes.push_back(fmt::to_string(fmt::join(slot.shape, ",")));
  const Shape& y = r.output(0, 2).shape;
  r.settings.set("shapes", fmt::to_string(fmt::join(shapes, ";")));
  r.set("dim", std::ssize(y) - 2);
  r.set("num_chunks", y.end()[-2]);
  r.set_type("x_dtype", r.input(0));
  r.set_type("out_dtype", r.output(0));
}

}  // namespace

void Replay::read_attributes() {
  // For the operators whose signatures do not say all that a row means.
  constexpr auto kReaders = std::to_array<std::pair<std::string_view, void (*)(Replay&)>>({
      {"linear batch_matmul transpose_batch_matmul per_head_batch_matmul quant_matmul", read_gemm},
      {"grouped_matmul grouped_matmul_swiglu_quant", read_grouped_gemm},
      {"dispatch_ffn_combine", read_expert_layer},
      {"moe_gating_top_k", read_routing},
      {"fused_attention", read_attention},
      {"lightning_indexer sparse_flash_attention", read_paged_queries},
      {"mla_preprocess", read_mla_preprocess},
      {"moe_token_unpermute", read_unpermute},
      {"scatter_nd_update index_put", read_scatter},
      {"gather_elements scatter_elements", read_elements},
      {"repeat_interleave", read_repeats},
      {"histogram", read_histogram},
      {"expand_to_tokens sample_recovered_tokens rejection_sample", read_drafts},
      {"attention_update", read_attention_update},
      {"split_qkv_rms_norm_rope", read_split_qkv},
      {"reshape_and_cache kv_rms_norm_rope_cache", read_cache_write},
      {"paged_cache_load", read_cache_load},
      {"cast", read_result_type},
      {"fill", read_fill},
      {"reduce_sum argmax", read_reduction},
      {"gather index", read_gather},
      {"linear_index broadcast_to slice as_strided tile pad", read_box},
      {"transpose", read_transpose},
      {"concat pack", read_join},
      {"block_quant", read_block_quant},
      {"chunk_cat", read_chunk_cat},
  });
  for (const auto& [operators, read] : kReaders)
    if (std::ranges::count(ops::split(operators, " "), op.name) > 0) read(*this);
}

}  // namespace kw::perfdb
