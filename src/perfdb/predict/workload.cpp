#include "perfdb/predict/workload.h"

#include <cmath>
#include <unordered_map>

#include "ops/framework/operator.h"
#include "perfdb/rows/meaning.h"
#include "support/statistics.h"
#include "support/text.h"

namespace kw::perfdb {
namespace {

constexpr const char* kInAWindow = " in a window";

double mean_of(const Shape& sizes) { return Sample({sizes.begin(), sizes.end()}).mean(); }

/// An operator's cost formulas, with the quantities that have been read from a row.
struct Formulas {
  double flops() const {
    thread_local std::unordered_map<const ops::Operator*, ops::Formula> parsed;
    return parsed.try_emplace(&op, op.flops).first->second.evaluate(quantities).value_or(0);
  }
  double read(const std::string& input) const { return op.touched(input, false, quantities).value_or(0); }
  double written(const std::string& output) const { return op.touched(output, true, quantities).value_or(0); }

  const ops::Operator& op;
  ops::Quantities quantities;
};

void describe_gemm(const ops::Operator& op, const Gemm& gemm, const Tensors& tensors, Workload& work) {
  const double groups = real(gemm.groups), m = real(gemm.m), n = real(gemm.n), k = real(gemm.k);
  const bool is_grouped = op.name.starts_with("grouped");
  const double rows = is_grouped ? m : groups * m;
  const std::string &left = op.inputs[0].name, &right = op.inputs[1].name, &result = op.outputs[0].name;
  const Formulas cost{op,
                      {{"t", rows},
                       {"rows", rows},
                       {"n", n},
                       {"half", n / 2},
                       {"k", k},
                       {"active", std::min(groups, m)},
                       {"#" + left, rows * k},
                       {"#" + right, groups * k * n},
                       {"#" + result, rows * n}}};
  const Slot &a = tensors.inputs[0], &b = tensors.inputs[1], y = tensors.outputs.empty() ? Slot() : tensors.outputs[0];
  work.kind = "gemm";
  work.features = {{"m", m}, {"n", n}, {"k", k}, {is_grouped ? "experts" : "batch", groups}};
  work.inputs = {{cost.read(left), a.type, a.format}, {cost.read(right), b.type, b.format}};
  work.outputs = {{cost.written(result), y.type, y.format}};
  work.flops = cost.flops();
}

void describe_attention(const ops::Operator& op, const AttentionRow& it, const Tensors& tensors, Workload& work) {
  const double batch = real(it.batch), queries = mean_of(it.queries), keys = mean_of(it.keys);
  const double all_keys =
      batch * (it.window > 0 ? std::min(keys, queries + real(it.window)) : keys) * real(it.kv_heads);
  const bool values_are_keys = it.rope_width > 0 && it.kv_heads == 1;  // in MLA
  const Formulas cost{op,
                      {{"pairs", it.pairs() * real(it.heads)},
                       {"queries", batch * queries * real(it.heads)},
                       {"keys", all_keys},
                       {"values", values_are_keys ? 0 : all_keys},
                       {"dk", it.key_width},
                       {"dv", it.value_width},
                       {"r", it.rope_width}}};
  const Slot &query = tensors.inputs[0], &key = tensors.inputs[1];
  work.kind = queries <= 1 ? "decode" : "prefill";
  if (it.window > 0) work.kind += kInAWindow;
  work.features = {{"batch", batch},
                   {"keys", keys},
                   {"heads", real(it.heads)},
                   {"KV heads", real(it.kv_heads)},
                   {"queries", queries},
                   {"head size", real(it.key_width)},
                   {"value size", real(it.value_width)},
                   {"rotary size", real(it.rope_width)},
                   {"cache", 0, it.page > 0 ? "paged" : "contiguous"}};
  work.inputs = {{cost.read("query") + cost.read("query_rope") + cost.written("attention_out"), query.type, ""},
                 {cost.read("key") + cost.read("key_rope") + cost.read("value"), key.type, ""}};
  work.flops = cost.flops();
  work.readings = {{"`Batch` and `Seq Len`", "one sequence", batch, it.batch_is_guessed},
                   {"`Runtime sparse_mode`", "a causal mask", it.sparse_mode < 2 && queries > 1 ? 0.0 : 1.0,
                    it.mode_is_guessed && queries > 1}};
}

/// Tokens are taken to choose their experts at random.
void describe_expert_layer(const ExpertLayer& it, const Tensors& tensors, Workload& work) {
  const double tokens = real(it.tokens), hidden = real(it.hidden);
  const double chance = real(it.top_k) / real(it.experts);
  const Formulas cost{*ops::find_operator("dispatch_ffn_combine"),
                      {{"t", tokens},
                       {"h", hidden},
                       {"half", it.width},
                       {"choices", chance * real(it.local)},
                       {"active", real(it.local) * (1 - std::pow(1 - chance, tokens))},
                       {"#x", tokens * hidden},
                       {"#y", tokens * hidden}}};
  const Slot &x = tensors.inputs[0], &weight = tensors.inputs[1];
  work.kind = "expert layer";
  work.features = {{"experts", real(it.experts)}, {"top k", real(it.top_k)}, {"local experts", real(it.local)},
                   {"width", real(it.width)},     {"hidden", hidden},        {"tokens", tokens}};
  work.inputs = {{cost.read("x") + cost.written("y"), x.type, ""},
                 {cost.read("w1") + cost.read("w2"), weight.type, weight.format == kBlockScaled ? kBlockScaled : ""}};
  work.flops = cost.flops();
}

/// Whether only the last axis of its tensors is special.
bool works_by_rows(const ops::Operator& op, const Tensors& tensors) {
  if (op.inputs.empty() || tensors.inputs[0].shape.empty()) return false;
  const Shape& first = tensors.inputs[0].shape;
  return op.inputs[0].has_leading_axes || op.name == "swiglu" ||
         (op.works_in_place && std::ranges::all_of(tensors.inputs, [&](const Slot& slot) {
            return slot.shape.size() <= 1 || slot.shape == first;
          }));
}

/// Empty for a slot that is none of the operator's.
std::string name_at(const ops::Operator* op, bool is_output, size_t place) {
  if (op == nullptr || place >= (is_output ? op->outputs.size() : op->ascend_slots.size())) return "";
  return is_output ? op->outputs[place].name : op->ascend_slots[place];
}

/// The sizes that the row's shapes give through the operator's signatures, and the elements of its tensors.
ops::Quantities quantities_of(const ops::Operator& op, const Row& row, const Tensors& tensors) {
  ops::Bindings bindings;
  ops::Quantities all;
  for (const bool is_output : {false, true}) {
    const Slots& slots = is_output ? tensors.outputs : tensors.inputs;
    for (size_t i = 0; i < slots.size(); ++i) {
      if (slots[i].shape.empty()) continue;
      const std::string name = name_at(&op, is_output, i);
      all.emplace("#" + name, slots[i].elements());
      const auto input = std::ranges::find(op.inputs, name, &ops::Declaration::name);
      if (input != op.inputs.end()) input->match_shape(slots[i].shape, bindings);
    }
  }
  all.merge(bindings.quantities());
  // What the shapes of these leave open.
  const auto per_first_axis = [&](size_t place) {
    return tensors.inputs[place].elements() / real(tensors.inputs[place].shape[0]);
  };
  if (op.name == "gather" && all["#x"] > 0) all.emplace("#y", std::max(all["#indices"], 1.0) * per_first_axis(0));
  if (op.name == "dispatch_ffn_combine" && all["#w1"] * all["h"] > 0)
    all.emplace("half", per_first_axis(1) / all["h"] / 2);
  if (const std::optional<PagedRow> it = paged_row_of(op, row, tensors)) {
    const double pairs = all.contains("n") ? it->pairs(static_cast<int64_t>(all["n"])) : it->pairs();
    // In MLA the values are the keys.
    all.insert({{"pairs", pairs * all["heads"]},
                {"keys", std::min(pairs, real(it->sequences) * real(it->keys))},
                {"values", 0},
                {"r", 0}});
  }
  if (op.name == "index_put") all.insert({{"picked", all["#values"]}, {"added", 0}});
  if (op.name == "scatter_elements") all.emplace("combined", 0);
  return all;
}

void describe_shapes(const ops::Operator* op, const Row& row, const Tensors& tensors, Workload& work) {
  const bool flattens = op != nullptr && works_by_rows(*op, tensors);
  const ops::Quantities quantities = op != nullptr ? quantities_of(*op, row, tensors) : ops::Quantities();
  if (op != nullptr && !op->matmul_operand.empty()) work.flops = Formulas{*op, quantities}.flops();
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
      const std::string name = name_at(op, is_output, i);
      std::optional<double> touched = name.empty() ? slot.elements() : op->touched(name, is_output, quantities);
      // A query may list no outputs, so its first input must give the scale even if it is not read.
      if (touched == 0 && !is_output && i == 0) touched = slot.elements();
      work.may_touch_less = work.may_touch_less || (!touched && work.flops == 0);
      (is_output ? work.outputs : work.inputs).push_back({touched.value_or(slot.elements()), slot.type, slot.format});
    }
  }
}

/// A collective takes as long with one 16-bit float as with the other.
std::string message_type(const std::string& cell) {
  const std::string type = canonical_type(cell);
  return type == profiler_name(f16) ? profiler_name(bf16) : type;
}

std::string suffix_for(const Traffic& operand, const Traffic& weights) {
  const double bytes = element_bytes(weights.type);
  if (bytes > 1) return "";
  return fmt::format("_{}{}{}{}", weights.type.find("FLOAT") == std::string::npos ? "INT" : "FP", 8 * bytes,
                     element_bytes(operand.type) > 1 ? "_A16" : "", weights.format == kBlockScaled ? "_Block" : "");
}

}  // namespace

std::string table_name(const std::string& kernel, const Workload& work) {
  if (work.kind == "gemm" || work.kind == "expert layer") return kernel + suffix_for(work.inputs[0], work.inputs[1]);
  const bool decodes = work.kind.starts_with("decode");
  if (!decodes && !work.kind.starts_with("prefill")) return kernel;
  const bool is_latent = std::ranges::find(work.features, "rotary size", &Feature::name)->number > 0;
  return kernel + (decodes ? "_Decode" : "") + (work.kind.ends_with(kInAWindow) ? "_Window" : "") +
         (is_latent ? "_MLA" : "") + suffix_for(work.inputs[0], work.inputs[1]);
}

bool is_variant_table(const std::string& name) {
  return std::ranges::any_of(std::array{"_FP8", "_FP4", "_INT8", "_INT4", "_Window", "_MLA"},
                             [&](const char* suffix) { return name.find(suffix) != std::string::npos; });
}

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
  } else if (const std::optional<Gemm> gemm = gemm_of(name, tensors)) {
    describe_gemm(*op, *gemm, tensors, *this);
  } else if (attention && is_attention) {
    describe_attention(*op, *attention, tensors, *this);
  } else if (experts) {
    describe_expert_layer(*experts, tensors, *this);
  } else {
    describe_shapes(op, row, tensors, *this);
    kind += row[column::kModule];
    if (attention) lacks = "`Seq Len`";
    if (name == "grouped_matmul" && tensors.inputs.size() == 2) lacks = "`TopK` and `Num Experts`";
  }
  work_is_known = op != nullptr && !inputs.empty() && (flops > 0 || op->matmul_operand.empty());

  const auto first_cell = std::ssize(features);
  for (const auto& [column, cell] : row.cells) {
    if (is_blank(cell) || role_of(column) != Role::key || (is_attention && describes_attention(column)) ||
        (experts && describes_expert_layer(column)))
      continue;
    const double number = number_in(cell).value_or(-1);
    const bool is_a_size = number >= 0 && std::isfinite(number) && column != "topology_tier";
    features.push_back({column, is_a_size ? number : 0,
                        is_a_size           ? ""
                        : column == "dtype" ? message_type(cell)
                                            : comparable(cell)});
    features.back().is_a_label = experts && folded(column) == "model";
  }
  std::ranges::sort(features.begin() + first_cell, features.end(), {},
                    [](const Feature& each) { return folded(each.name); });
}

double Workload::bytes_of(std::span<const Traffic> tensors) {
  double sum = 0;
  for (const Traffic& tensor : tensors) sum += tensor.elements * element_bytes(tensor.type);
  return sum;
}

}  // namespace kw::perfdb
