#include "perfdb/grid/model_steps.h"

#include <algorithm>

#include "perfdb/grid/generators.h"
#include "perfdb/grid/launch_rows.h"
#include "perfdb/grid/step_list.h"
#include "support/fail.h"

namespace kw::perfdb {
namespace {

bool are_nested(int64_t a, int64_t b) { return std::max(a, b) % std::min(a, b) == 0; }

/// Those that its devices share, and the KV heads that serve them.
std::pair<int64_t, int64_t> heads_of(const Layer& layer, int64_t tp) {
  if (const auto* it = std::get_if<Attention>(&layer.mixer)) return {it->heads, it->kv_heads};
  if (const auto* it = std::get_if<Recurrence>(&layer.mixer)) return {it->heads, it->key_heads};
  if (const auto* it = std::get_if<LatentAttention>(&layer.mixer)) return {it->heads, 1};
  if (const auto* it = std::get_if<CompressedAttention>(&layer.mixer)) return {it->heads, 1};
  return {tp, 1};
}

class PassBuilder {
 public:
  explicit PassBuilder(StepList& list)
      : list_(list), model_(list.model), serving_(list.serving), t_(list.tokens), h_(list.model.hidden) {}

  void build(ModelPass& pass) {
    const int64_t b = serving_.batch, vocabulary = list_.share(model_.vocabulary);
    list_.add("embedding", "GatherV2", {{vocabulary, h_}, {t_}, {1}}, {{t_, h_}});
    add_all_reduce("embedding all-reduce");
    if (!model_.ties_embeddings) list_.hold(vocabulary * h_);
    pass.table_bytes = pass.weight_bytes;
    add_norm();
    std::vector<std::pair<const Layer*, int64_t>> distinct;
    for (const Layer& layer : model_.layers) {
      const auto same = std::ranges::find_if(distinct, [&](const auto& each) { return *each.first == layer; });
      ++(same == distinct.end() ? distinct.emplace_back(&layer, 0) : *same).second;
    }
    for (const auto& [layer, count] : distinct) {
      std::tie(list_.layer, list_.count) = std::tie(layer, count);
      add_layer(*layer);
    }
    list_.count = std::ranges::count_if(model_.layers, [](const Layer& it) { return it.dense || it.experts; });
    if (list_.count > 0) add_all_reduce("feed-forward all-reduce");

    list_.count = 1;
    list_.driver = Driver::sequences;
    pass.table_bytes -= pass.weight_bytes;
    list_.add_linear("logits", model_.logits, b, vocabulary, h_, model_.logits_have_bias);
    pass.table_bytes += pass.weight_bytes;
    list_.add_collective("logits all-gather", {"hcom_allGather_"}, b * vocabulary, serving_.tp);
    list_.add("sampling", "ArgMaxV2", {{b, model_.vocabulary}, {}}, {{b}});
  }

 private:
  void add_all_reduce(const char* name) { list_.add_collective(name, {"hcom_allReduce_"}, t_ * h_, serving_.tp); }

  void add_norm(int64_t times = 1) {
    list_.hold(times * h_ * (model_.norms_have_bias ? 2 : 1));
    if (!list_.is_wanted()) return;
    const Row row = row_of({{t_, h_}, {t_, h_}, {h_}}, {{t_, h_}, {t_, 1}, {t_, h_}});
    list_.add({"residual and norm", list_.count * times, {{"AddRmsNorm", row}, {"InplaceAddRmsNorm", row}}});
  }

  void add_layer(const Layer& layer) {
    add_norm(layer.norms);
    list_.hold(layer.small_weights);
    add_mixer(list_);
    if (!std::holds_alternative<std::monostate>(layer.mixer)) add_all_reduce("attention all-reduce");
    if (layer.dense) add_feed_forward("", *layer.dense, Projection::gate, Projection::up, Projection::down);
    if (layer.experts) add_experts(*layer.experts);
  }

  void add_activation(const std::string& name, bool is_gated, int64_t rows, int64_t width) {
    list_.add(name, is_gated ? "SwiGlu" : "Muls", {{rows, is_gated ? 2 * width : width}}, {{rows, width}});
  }

  void add_feed_forward(const std::string& prefix, const FeedForward& it, Projection gate, Projection up,
                        Projection down) {
    const int64_t width = list_.share(it.width);
    if (width == 0) return;
    if (it.is_gated)
      list_.add_fused(prefix + "gate and up", {{gate, "gate", width}, {up, "up", width}}, it.has_bias);
    else
      list_.add_linear(prefix + "up", list_.format_of(up), t_, width, h_, it.has_bias);
    add_activation(prefix + "activation", it.is_gated, t_, width);
    list_.add_linear(prefix + "down", list_.format_of(down), t_, h_, width, it.has_bias);
    list_.widen(3 * width);
  }

  void add_grouped(const std::string& name, const WeightFormat& format, int64_t rows, int64_t groups, int64_t n,
                   int64_t k) {
    list_.hold(format, groups * n, k);
    if (!list_.is_wanted()) return;
    const bool is_quantised = !format.activations.empty();
    const auto if_quantised = [&](const Shape& shape) { return is_quantised ? shape : Shape(); };
    if (is_quantised) list_.add(name + " quantisation", "DynamicQuant", {{rows, k}}, {{rows, k}, {rows}});
    const Row row =
        row_of({{rows, k}, {groups, k, n}, {}, if_quantised({groups, n}), {}, {}, {}, {groups}, if_quantised({rows})},
               {{rows, n}});
    list_.add({name, list_.count, {{"GroupedMatmul", list_.typed(row, format)}}});
  }

  /// Routing is taken to be balanced.
  void add_expert_parts(const Experts& it, const ExpertLayer& local, int64_t rows) {
    const int64_t width = local.width, h = local.hidden;
    const auto multiply = [&](const std::string& name, const WeightFormat& format, int64_t n) {
      add_grouped(name, format, rows, local.local, n, h);
    };
    list_.add("routing", "MoeGatingTopK", {{t_, it.count}, {}}, {{t_, it.used}, {t_, it.used}});
    list_.add("dispatch", "GatherV2", {{t_, h}, {rows}, {1}}, {{rows, h}});
    if (it.is_gated)
      list_.add_fused("experts' gate and up",
                      {{Projection::expert_gate, "gate", width}, {Projection::expert_up, "up", width}}, multiply);
    else
      multiply("experts' up", list_.format_of(Projection::expert_up), width);
    add_activation("experts' activation", it.is_gated, rows, width);
    add_grouped("experts' down", list_.format_of(Projection::expert_down), rows, local.local, h, width);
    list_.add("combine", "muls_add_kernel", {{rows, h}, {rows, h}}, {{rows, h}});
    if (it.has_bias) list_.hold(local.local * (2 * width + h));
  }

  void add_experts(const Experts& it) {
    const int64_t devices = stage_devices(serving_), groups = devices / serving_.tp, slices = devices / serving_.ep;
    const ExpertLayer local{
        t_ * groups, it.latent > 0 ? it.latent : h_, ceil_div(it.width, slices), it.count / serving_.ep, it.count,
        it.used};
    const int64_t rows = ceil_div(local.tokens * it.used, serving_.ep), peers = groups > 1 ? devices : 1;
    // Where each expert is whole on one device, tokens go only to those that they chose. Otherwise all go to all.
    const auto add_exchange = [&](const std::string& name, const char* kernel, const char* its_name, int64_t tokens) {
      if (slices > 1) return list_.add_collective(name + its_name, {kernel}, tokens * local.hidden, peers);
      list_.add_collective(name + " all-to-all", {"hcom_alltoallv_", "hcom_alltoall_"}, rows * local.hidden, peers);
    };
    list_.add_linear("router", {}, t_, it.count, h_, it.has_bias);
    list_.driver = Driver::routed_tokens;
    add_exchange("dispatch", "hcom_allGather_", " all-gather", list_.share(t_));
    const auto whole = [&] {
      return Launch{kExpertLayerKernel,
                    expert_layer_row(local, list_.format_of(Projection::expert_up), model_.dtype),
                    {{column::kRouting, kUsualRouting}}};
    };
    list_.add_whole("expert layer", whole, [&] { add_expert_parts(it, local, rows); });
    add_exchange("combine", "hcom_reduceScatter_", " reduce-scatter", local.tokens);
    list_.driver = Driver::tokens;
    list_.widen(ceil_div(groups * it.used, serving_.ep) * (2 * local.hidden + 3 * local.width));
    add_feed_forward("shared expert's ", {it.shared_width, it.is_gated}, Projection::shared_gate, Projection::shared_up,
                     Projection::shared_down);
  }

  /// Of the tables that have several.
  static constexpr const char* kUsualRouting = "power_law_1.2";

  StepList& list_;
  const Model& model_;
  const Serving& serving_;
  int64_t t_, h_;
};

void add_rows_of(const std::vector<Step>& steps, std::vector<std::pair<std::string, Row>>& rows) {
  for (const Step& step : steps) {
    add_rows_of(step.parts, rows);
    if (const Launch* way = step.parts.empty() ? swept_way(step) : nullptr) rows.emplace_back(way->kernel, way->row);
  }
}

}  // namespace

int64_t stage_devices(const Serving& serving) {
  return std::max(serving.tp, serving.ep * std::max<int64_t>(serving.expert_tp, 1));
}

std::string parallel_problem(const Model& model, const Serving& serving) {
  constexpr int64_t kMostDevices = 1 << 12;
  for (const auto& [name, value] :
       {std::pair("tp", serving.tp), {"ep", serving.ep}, {"expert_tp", serving.expert_tp == 0 ? 1 : serving.expert_tp}})
    if (value < 1 || value > kMostDevices)
      return fmt::format("`{}` must be from 1 to {}, not {}", name, kMostDevices, value);
  int64_t experts = 0;
  for (const Layer& layer : model.layers) {
    const auto [heads, kv_heads] = heads_of(layer, serving.tp);
    if (heads % serving.tp != 0 || heads % kv_heads != 0 || !are_nested(kv_heads, serving.tp))
      return fmt::format("{} heads with {} KV heads cannot be shared evenly among `tp` = {} devices", heads, kv_heads,
                         serving.tp);
    if (layer.experts) experts = layer.experts->count;
  }
  if (serving.ep > 1 && experts == 0) return fmt::format("`ep` is {}, but the model has no experts", serving.ep);
  if (serving.expert_tp > 0 && experts == 0) return "`expert_tp` is given, but the model has no experts";
  if (serving.expert_tp > 0 && serving.ep * serving.expert_tp % serving.tp != 0)
    return fmt::format("`ep` = {} times `expert_tp` = {} must be a multiple of `tp` = {}", serving.ep,
                       serving.expert_tp, serving.tp);
  if (experts % serving.ep != 0 || (serving.expert_tp == 0 && !are_nested(serving.tp, serving.ep)))
    return fmt::format("`ep` = {} must divide the {} experts, and either divide `tp` = {} or be a multiple of it",
                       serving.ep, experts, serving.tp);
  return "";
}

ModelPass::ModelPass(const Model& model, const Serving& serving, bool decodes, std::optional<Driver> only) {
  for (const auto& [name, value, most] :
       {std::tuple("batch", serving.batch, kMostSequences), {"context", serving.context, kMostTokens}})
    if (value < 1 || value > most) fail("`{}` must be from 1 to {}, not {}", name, most, value);
  if (const std::string problem = parallel_problem(model, serving); !problem.empty()) fail("{}", problem);
  StepList list(model, serving, decodes, only, *this);
  PassBuilder(list).build(*this);
}

const Launch* swept_way(const Step& step) {
  const auto way = std::ranges::find(step.ways, false, &Launch::is_foreign);
  return way == step.ways.end() || way->row.has(column::kMessageBytes) ? nullptr : &*way;
}

std::vector<std::pair<std::string, Row>> rows_of_model(const Model& model, Serving serving, const Shape& batches,
                                                       const Shape& contexts) {
  std::vector<std::pair<std::string, Row>> rows;
  for (const bool decodes : {true, false}) {
    for (const int64_t batch : batches) {
      for (const int64_t context : contexts) {
        serving.batch = batch;
        serving.context = context;
        add_rows_of(ModelPass(model, serving, decodes).steps, rows);
      }
    }
  }
  return rows;
}

}  // namespace kw::perfdb
