#include "perfdb/serving/step_timer.h"

#include <cmath>

#include "numeric/dtype.h"
#include "support/fail.h"

namespace kw::perfdb {
namespace {

/// Linear between the two anchors around `size`. They are the powers of two, and if `is_fine` the sizes midway too.
template <typename At>
auto between_anchors(double size, bool is_fine, int64_t most, const At& at) {
  if (size >= static_cast<double>(most)) return at(most) * (size / static_cast<double>(most));
  const double octave = std::exp2(std::ilogb(std::max(size, 1.0))),
               stride = is_fine && octave > 1 ? octave / 2 : octave;
  const double below = std::max(std::floor(size / stride) * stride, 1.0), share = (size - below) / stride;
  const auto low = at(std::llround(below));
  return share <= 0 ? low : low * (1 - share) + at(std::llround(below + stride)) * share;
}

}  // namespace

double doubt_of(const PredictedStep& step) {
  // A roofline's upper bound allows for the events that time a lone kernel, which a step does not have.
  constexpr double kMostDoubt = 1.5;
  const Prediction& each = step.each;
  return static_cast<double>(step.count) * std::min((each.high_us - each.low_us) / 2, kMostDoubt * each.latency_us);
}

Overheads Overheads::of(const std::string& engine) {
  static const std::map<std::string, Overheads> known{
      {"vllm", {0.75, 25, 0.004, 1.5}}, {"trtllm", {0.5, 90, 0.004, 1.5}}, {"sglang", {0.75, 80, 0.004, 3.5}}};
  return known.contains(engine) ? known.at(engine) : Overheads();
}

Time PassTimes::at_anchor(Driver driver, bool decodes, int64_t batch, int64_t context) {
  const int64_t key = (((batch * (kMostTokens + 1)) + context) * 4 + static_cast<int>(driver)) * 2 + (decodes ? 1 : 0);
  if (const auto found = times_.find(key); found != times_.end()) return found->second;
  std::tie(serving_.batch, serving_.context) = std::tie(batch, context);
  const ModelPass pass(model_, serving_, decodes, driver);
  Time sum;
  for (const PredictedStep& it : predict_steps(predictor_, pass.steps, serving_, Effort::quick)) {
    if (it.each.source == Source::missing) fail("there is no time for the {}: {}", it.step->name, it.each.reason);
    const double ms = static_cast<double>(it.count) * it.each.latency_us / 1000;
    sum = {sum.ms + ms, std::hypot(sum.doubt, doubt_of(it) / 1000),
           sum.measured + (it.each.source <= Source::interpolated ? ms : 0)};
  }
  return times_[key] = sum;
}

Time PassTimes::at(Driver driver, bool decodes, double batch, double context) {
  if (batch <= 0 || context <= 0) return {};
  // GEMMs step with their rows, and attention is nearly straight.
  const bool is_fine = driver != Driver::keys;
  return between_anchors(batch, is_fine, kMostSequences, [&](int64_t sequences) {
    return between_anchors(context, is_fine || !decodes, kMostTokens,
                           [&](int64_t tokens) { return at_anchor(driver, decodes, sequences, tokens); });
  });
}

double PassTimes::cache_bytes(double context) {
  return between_anchors(context, true, kMostTokens, [&](int64_t tokens) {
    const auto [entry, is_new] = caches_.try_emplace(tokens);
    std::tie(serving_.batch, serving_.context) = std::pair(1, tokens);
    if (is_new) entry->second = ModelPass(model_, serving_, true, Driver::sequences).cache_bytes;
    return entry->second;
  });
}

Replica::Replica(std::shared_ptr<PassTimes> passes, int64_t pp, const Model& model, const ServingRequest& request,
                 const TablePredictor& predictor)
    : overheads(Overheads::of(predictor.engine())),
      passes_(std::move(passes)),
      model_(&model),
      request_(&request),
      sizes_(model, passes_->serving(), true, Driver::sequences) {
  const Serving& it = serving();
  const int64_t devices = stage_devices(it);
  const bool has_experts =
      std::ranges::any_of(model.layers, [](const Layer& layer) { return layer.experts.has_value(); });
  layout = {it.tp, it.ep, has_experts ? devices / it.ep : 1, pp, devices / it.tp, 0};
  const auto count = static_cast<double>(model.layers.size());
  // A draft layer is like any other, and shares the tables.
  stage_share_ = (std::ceil(count / static_cast<double>(pp)) + (request.draft_tokens > 0 ? 1 : 0)) / count;
  weight_bytes = (sizes_.weight_bytes - sizes_.table_bytes) * stage_share_ +
                 sizes_.table_bytes / (pp > 1 && !model.ties_embeddings ? 2 : 1);
  const Peaks peaks = predictor.peaks().value_or(Peaks());
  memory_bytes_ = peaks.memory_bytes * request.memory_share;
  const Links& links = peaks.links;
  const auto rate_among = [&](int64_t chips) {
    return it.link_gbps > 0 ? it.link_gbps : chips > links.node_devices ? links.network_gbps : links.node_gbps;
  };
  stage_gbps_ = rate_among(chips());
  transfer_gbps_ = rate_among(request.chips);
  if (pp > 1 && stage_gbps_ == 0) fail("the rate of the links between pipeline stages is not known; give --link-gbps");
}

Time Replica::layers(const Load& load, double drafts) const {
  const double decoded = load.decodes * (1 + drafts), prompted = load.prompts * (load.to - load.from);
  const auto attention_to = [&](double end) { return passes_->at(Driver::keys, false, load.prompts, end); };
  // The rest of a prompt takes no less than a prompt of that length would.
  const Time chunk = std::ranges::max(attention_to(load.to) - attention_to(load.from),
                                      attention_to(load.to - load.from), {}, &Time::ms);
  return passes_->at(Driver::tokens, false, 1, decoded + prompted) +
         passes_->at(Driver::routed_tokens, false, 1, decoded + prompted * load.prompting) +
         passes_->at(Driver::keys, true, load.decodes, load.context) + chunk;
}

Time Replica::step(const Load& load) const {
  constexpr double kHopMs = 0.01;
  const auto count = static_cast<double>(model_->layers.size()), pp = static_cast<double>(layout.pp);
  const auto drafts = static_cast<double>(request_->draft_tokens);
  const auto logits = [&](double sequences) { return passes_->at(Driver::sequences, true, sequences, 1); };
  // A pipeline goes at the pace of its longest stage.
  Time time =
      layers(load, drafts) * (std::ceil(count / pp) * pp / count) + logits(load.decodes * (1 + drafts) + load.prompts);
  if (drafts > 0)
    time = time + (layers(load, 0) - layers({load.decodes, load.context}, 0)) * (1 / count) +
           (layers({load.decodes, load.context}, 0) * (1 / count) + logits(load.decodes)) * drafts;
  const double tokens = load.decodes * (1 + drafts) + load.prompts * (load.to - load.from);
  if (layout.pp > 1)
    time.ms += (pp - 1) * (kHopMs + tokens * Slot{{2 * model_->hidden, size_of(model_->dtype)}}.elements() /
                                        static_cast<double>(layout.tp) / (stage_gbps_ * 1e6));
  if (load.prompts > 0) time.ms = std::max(time.ms, overheads.layer_ms * count);
  return time;
}

double Replica::tokens_per_step() const {
  double tokens = 0;
  for (int64_t kept = 0; kept <= request_->draft_tokens; ++kept) tokens += std::pow(request_->acceptance, kept);
  return tokens;
}

double Replica::transfer_ms(double prompt) const {
  if (transfer_gbps_ == 0) fail("the rate of the links that carry a prompt's cache is not known; give --link-gbps");
  return cache_bytes(prompt) / (transfer_gbps_ * 1e6);
}

double Replica::activation_bytes(int64_t sequences) const {
  return perfdb::activation_bytes(*model_, sizes_, request_->chunk + sequences,
                                  sequences * (1 + request_->draft_tokens));
}

int64_t Replica::capacity(double context) const {
  const double each = cache_bytes(context) + room_bytes(0) - room_bytes(1);
  return static_cast<int64_t>(std::clamp<double>(room_bytes(0) / each, 0, kMostSequences));
}

}  // namespace kw::perfdb
