#include "perfdb/predict/workload.h"

#include <cmath>

#include "ops/framework/definition.h"
#include "perfdb/rows/meaning.h"
#include "perfdb/rows/text.h"
#include "support/fail.h"
#include "support/statistics.h"

namespace kw::perfdb {
namespace {

double real(int64_t count) { return static_cast<double>(count); }
double mean_of(const Shape& sizes) { return Sample({sizes.begin(), sizes.end()}).mean(); }

void describe_product(const std::string& op, const Product& product, const Tensors& tensors, Workload& work) {
  const double groups = real(product.groups), m = real(product.m), n = real(product.n), k = real(product.k);
  const bool is_grouped = op.starts_with("grouped");
  const double rows = is_grouped ? m : groups * m;
  const Slot &a = tensors.inputs[0], &b = tensors.inputs[1], y = tensors.outputs.empty() ? Slot() : tensors.outputs[0];
  work.kind = "product";
  work.features = {{"m", m}, {"n", n}, {"k", k}, {is_grouped ? "experts" : "batch", groups}};
  work.inputs = {{rows * k, a.type, a.format}, {(is_grouped ? std::min(groups, m) : groups) * k * n, b.type, b.format}};
  work.outputs = {{rows * n, y.type, y.format}};
  work.flops = 2 * rows * n * k;
}

void describe_attention(const AttentionRow& it, const Tensors& tensors, Workload& work) {
  const double batch = real(it.batch), queries = mean_of(it.queries), keys = mean_of(it.keys);
  const double width = real(it.key_width + it.value_width + it.rope_width);
  const Slot &query = tensors.inputs[0], &key = tensors.inputs[1];
  work.kind = queries <= 1 ? "decode" : "prefill";
  work.features = {{"batch", batch},
                   {"keys", keys},
                   {"heads", real(it.heads)},
                   {"KV heads", real(it.kv_heads)},
                   {"queries", queries},
                   {"head size", real(it.key_width)},
                   {"value size", real(it.value_width)},
                   {"rotary size", real(it.rope_width)},
                   {"cache", 0, it.page > 0 ? "paged" : "contiguous"}};
  // In MLA the values are the keys.
  const double key_width = width - (it.rope_width > 0 && it.kv_heads == 1 ? real(it.value_width) : 0);
  work.inputs = {{batch * queries * real(it.heads) * width, query.type, ""},
                 {batch * keys * real(it.kv_heads) * key_width, key.type, ""}};
  work.flops = 2 * it.pairs() * real(it.heads) * width;
  work.readings = {{"`Batch` and `Seq Len`", "one sequence", batch, it.batch_is_guessed},
                   {"`Runtime sparse_mode`", "a causal mask", it.sparse_mode < 2 && queries > 1 ? 0.0 : 1.0,
                    it.mode_is_guessed && queries > 1}};
}

/// Tokens are taken to choose their experts at random.
void describe_expert_layer(const ExpertLayer& it, const Tensors& tensors, Workload& work) {
  const double tokens = real(it.tokens), hidden = real(it.hidden), weights = 3 * hidden * real(it.width);
  const double chance = real(it.top_k) / real(it.experts);
  const Slot &x = tensors.inputs[0], &weight = tensors.inputs[1];
  work.kind = "expert layer";
  work.features = {{"experts", real(it.experts)}, {"top k", real(it.top_k)}, {"local experts", real(it.local)},
                   {"width", real(it.width)},     {"hidden", hidden},        {"tokens", tokens}};
  work.inputs = {{2 * tokens * hidden, x.type, ""},
                 {real(it.local) * (1 - std::pow(1 - chance, tokens)) * weights, weight.type, ""}};
  work.flops = 2 * tokens * chance * real(it.local) * weights;
}

bool takes_a_part(const std::string& op) { return op == "index" || op == "slice" || op == "as_strided"; }

/// Whether only the last axis of its tensors is special.
bool works_by_rows(const ops::Operator& op, const Tensors& tensors) {
  const ops::Definition* definition = op.definition;
  if (definition == nullptr || definition->inputs.empty() || tensors.inputs[0].shape.empty()) return false;
  const Shape& first = tensors.inputs[0].shape;
  return definition->inputs[0].has_leading_axes || op.name == "swiglu" ||
         (definition->works_in_place && std::ranges::all_of(tensors.inputs, [&](const Slot& slot) {
            return slot.shape.size() <= 1 || slot.shape == first;
          }));
}

/// Of a cache or a table, only some rows are read or written.
double touched(const ops::Operator& op, const std::string& name, const Slot& slot, const Tensors& tensors) {
  const Slot& first = tensors.inputs[0];
  if (name.ends_with("cache") || name == "table") {
    const Slot& rows =
        op.name == "paged_cache_load" ? tensors.inputs[std::min<size_t>(4, tensors.inputs.size() - 1)] : first;
    return std::min(slot.elements(), rows.elements() / 2);
  }
  if (&slot != &first || first.elements() == 0) return slot.elements();
  if (op.name == "gather" && tensors.inputs.size() > 1)
    return tensors.inputs[1].elements() * first.elements() / real(first.shape[0]);
  return takes_a_part(op.name) && !tensors.outputs.empty() ? tensors.outputs[0].elements() : slot.elements();
}

void describe_shapes(const ops::Operator* op, const Tensors& tensors, Workload& work) {
  const bool flattens = op != nullptr && works_by_rows(*op, tensors);
  for (const bool is_output : {false, true}) {
    const Slots& slots = is_output ? tensors.outputs : tensors.inputs;
    for (size_t i = 0; i < slots.size(); ++i) {
      const Slot& slot = slots[i];
      if (slot.shape.empty()) continue;
      std::vector<double> sizes(slot.shape.begin(), slot.shape.end());
      if (flattens && (sizes.size() > 1 || i == 0))
        sizes = {slot.elements() / std::max(sizes.back(), 1.0), sizes.back()};
      for (size_t axis = 0; axis < sizes.size(); ++axis)
        work.features.push_back(
            {fmt::format("axis {} of {} {}", axis, is_output ? "output" : "input", i), sizes[axis], "", is_output});
      if (!is_output) work.kind += fmt::format("{}:{} ", i, sizes.size());
      std::string name;
      if (op != nullptr && i < (is_output ? op->outputs.size() : op->ascend_slots.size()))
        name = is_output ? op->outputs[i].name : op->ascend_slots[i];
      (is_output ? work.outputs : work.inputs)
          .push_back({op != nullptr ? touched(*op, name, slot, tensors) : slot.elements(), slot.type, slot.format});
    }
  }
}

/// Two int8 products for each token and each of its experts.
double expert_layer_flops(const Slots& inputs) {
  if (inputs.size() < 4 || inputs[1].shape.empty() || inputs[1].shape[0] == 0) return 0;
  return 2 * inputs[3].elements() * (inputs[1].elements() + inputs[2].elements()) / real(inputs[1].shape[0]);
}

bool multiplies(const std::string& op) {
  return op == "linear" || op == "fused_attention" || op.find("matmul") != std::string::npos;
}

}  // namespace

Workload::Workload(const std::string& kernel, const Row& row) {
  const ops::Operator* op = operator_for(kernel);
  const std::string name = op != nullptr ? op->name : "";
  const Tensors tensors(row);
  const std::optional<AttentionRow> attention = name == "fused_attention" ? attention_of(row, tensors) : std::nullopt;
  const bool is_attention = attention && !attention->lengths_are_guessed;
  const std::optional<ExpertLayer> experts = name == "grouped_matmul" ? expert_layer_of(row, tensors) : std::nullopt;
  const bool is_collective = !row[column::kMessageBytes].empty();
  if (is_collective) {
    kind = "collective";
    inputs = {{number_in(row[column::kMessageBytes]).value_or(0), "INT8", ""}};
  } else if (const std::optional<Product> product = product_of(name, tensors)) {
    describe_product(name, *product, tensors, *this);
  } else if (attention && is_attention) {
    describe_attention(*attention, tensors, *this);
  } else if (experts) {
    describe_expert_layer(*experts, tensors, *this);
  } else {
    describe_shapes(op, tensors, *this);
    may_touch_less = takes_a_part(name) && outputs.empty();
    if (attention) lacks = "`Seq Len`";
    if (name == "grouped_matmul" && tensors.inputs.size() == 2) lacks = "`TopK` and `Num Experts`";
    if (name == "dispatch_ffn_combine") flops = expert_layer_flops(tensors.inputs);
  }
  work_is_known = op != nullptr && !inputs.empty() && (flops > 0 || !multiplies(name));

  const auto first_cell = std::ssize(features);
  for (const auto& [column, cell] : row.cells) {
    if (role_of(column) != Role::key || is_blank(cell) || (is_attention && describes_attention(column)) ||
        (experts && describes_expert_layer(column)))
      continue;
    const double number = number_in(cell).value_or(-1);
    const bool is_a_size = number >= 0 && std::isfinite(number) && column != "topology_tier";
    features.push_back({column, is_a_size ? number : 0,
                        is_a_size           ? ""
                        : column == "dtype" ? usual_type(cell)
                                            : comparable(cell)});
    features.back().is_a_label = experts && folded(column) == "model";
  }
  std::ranges::sort(features.begin() + first_cell, features.end(), {},
                    [](const Feature& each) { return folded(each.name); });
}

double Workload::bytes_of(const std::vector<Traffic>& tensors) {
  double sum = 0;
  for (const Traffic& tensor : tensors) sum += tensor.elements * element_bytes(tensor.type);
  return sum;
}

}  // namespace kw::perfdb
