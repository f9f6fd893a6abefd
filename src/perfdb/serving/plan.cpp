// Predictor::plan_serving: checks a request, searches, and explains what was found.
#include <cmath>

#include "perfdb/rows/meaning.h"
#include "perfdb/serving/search.h"
#include "perfdb/serving/simulation.h"
#include "support/fail.h"
#include "support/statistics.h"

namespace kw::perfdb {
namespace {

constexpr int64_t kMostChips = 1 << 12;

void check_range(const std::string& name, double value, double least, double most) {
  if (!(value >= least && value <= most))
    fail("`{}` must be from {:.10g} to {:.10g}, not {:.10g}", name, least, most, value);
}

/// Nothing unless it gives all that they follow from.
std::optional<int64_t> chips_of(const Layout& it, const std::string& prefix) {
  for (const auto& [name, value] :
       {std::pair("tp", it.tp), {"ep", it.ep}, {"expert_tp", it.expert_tp}, {"pp", it.pp}, {"dp", it.dp}})
    check_range(prefix + name, real(value), 0, kMostChips);
  check_range(prefix + "batch", real(it.batch), 0, kMostSequences);
  return it.tp * it.dp > 0 ? std::optional(it.tp * it.dp * std::max<int64_t>(it.pp, 1)) : std::nullopt;
}

/// With what it leaves to follow from the rest.
ServingRequest completed(ServingRequest it, const std::vector<Arrival>& trace, const Model& model) {
  const auto mean_of = [&](int64_t Arrival::* member) {
    return std::llround(Sample(mapped(trace, [&](const Arrival& each) { return real(each.*member); })).mean());
  };
  if (!trace.empty() && it.prompt == 0) it.prompt = mean_of(&Arrival::prompt);
  if (!trace.empty() && it.output == 0) it.output = mean_of(&Arrival::output);
  if (it.prefill_layout != Layout()) {
    if (it.prefill == Prefill::together)
      fail("prefill has a layout of its own, so it cannot be together with decoding");
    it.prefill = Prefill::apart;
  }
  const std::optional<int64_t> decode = chips_of(it.layout, ""), prefill = chips_of(it.prefill_layout, "prefill ");
  if (it.chips == 0 && (!decode || (it.prefill == Prefill::apart && !prefill)))
    fail("give the number of chips, or `tp` and `dp`");
  if (it.chips == 0) it.chips = decode.value_or(0) + prefill.value_or(0);
  check_range("chips", real(it.chips), 1, kMostChips);
  if (const int64_t taken = decode.value_or(0) + prefill.value_or(0); taken > it.chips)
    fail("the layout takes {} chips, but there are {}", taken, it.chips);
  for (const auto& [name, value] : {std::pair("prompt", it.prompt), {"output", it.output}, {"chunk", it.chunk}})
    check_range(name, real(value), 1, kMostTokens / 2.0);
  check_range("ttft_ms", it.ttft_ms, 1e-6, HUGE_VAL);
  check_range("tpot_ms", it.tpot_ms, 1e-6, HUGE_VAL);
  check_range("memory_share", it.memory_share, 0.01, 1);
  check_range("draft_tokens", real(it.draft_tokens), 0, 16);
  check_range("top", real(it.top), 1, 1000);
  if (it.rate != 0) check_range("rate", it.rate, 1e-6, 1e9);
  if (it.rate > 0 && !trace.empty()) fail("a trace has its own rate, so give only one of them");
  if (it.draft_tokens > 0 && !model.can_draft)
    fail("`draft_tokens` is {}, but the model has no layers for multi-token prediction", it.draft_tokens);
  if ((it.draft_tokens > 0) != (it.acceptance != 0)) fail("`draft_tokens` and `acceptance` go together");
  check_range("acceptance", it.acceptance, 0, 1);
  return it;
}

/// `unexplained` is what the kernels' own intervals leave out, as the logarithm of a factor.
Bounded interval_of(double value, const Time& time, double unexplained) {
  const double factor = std::exp(std::hypot(std::log1p(std::abs(time.doubt) / time.ms), unexplained));
  return {value, value / factor, value * factor};
}

ServedLayout figures_of(const Candidate& it, const ServingRequest& request) {
  // So wide that they hold nine in ten measured deployments.
  constexpr double kOfFirstToken = 1, kOfLaterTokens = 0.3;
  const auto& [decode, prefill] = it.deployment;
  const SteadyState& state = it.state;
  const Replica& replica = *decode.replica;
  const int64_t running = std::clamp<int64_t>(std::llround(state.running), 1, decode.batch);
  return {.layout = decode.layout(),
          .prefill = prefill.replica != nullptr ? std::optional(prefill.layout()) : std::nullopt,
          .ttft_ms = interval_of(state.ttft.ms, state.ttft, kOfFirstToken),
          .tpot_ms = interval_of(state.tpot.ms, state.tpot, kOfLaterTokens),
          .tokens_per_s_per_chip = interval_of(state.requests_per_s * real(request.output) / real(request.chips),
                                               state.tpot, kOfLaterTokens),
          .requests_per_s = state.requests_per_s,
          .limited_by = std::string(state.is_short_of_memory ? "memory" : it.limited_by),
          .measured_share = std::clamp(state.tpot.measured / state.tpot.ms, 0.0, 1.0),
          .weight_bytes = replica.weight_bytes,
          .cache_bytes = real(running) * replica.cache_bytes(real(request.prompt) + real(request.output) / 2),
          .activation_bytes = replica.activation_bytes(running),
          .running = running};
}

/// Looks into the passes of the best layouts.
class Explainer {
 public:
  Explainer(TablePredictor& predictor, const Model& model, const ServingRequest& request)
      : predictor_(predictor), model_(model), request_(request) {}

  void explain(const Deployment& deployment, ServedLayout& served) {
    const Pool &decode = deployment.decode,
               &prefill = deployment.prefill.replica != nullptr ? deployment.prefill : decode;
    look_into(*prefill.replica, false, &prefill == &decode ? 1 : prefill.batch, request_.prompt);
    std::tie(served.largest_part, served.largest_share) = look_into(
        *decode.replica, true, ceil_div(served.running, decode.microbatches()), request_.prompt + request_.output / 2);
  }

  std::vector<WantedRow> wanted() {
    constexpr size_t kMost = 10;
    std::ranges::stable_sort(wanted_, std::greater(), &WantedRow::doubt);
    wanted_.resize(std::min(wanted_.size(), kMost));
    return wanted_;
  }

 private:
  /// Gives its largest part, and that one's share.
  std::pair<std::string, double> look_into(const Replica& replica, bool decodes, int64_t batch, int64_t context) {
    Serving serving = replica.serving();
    std::tie(serving.batch, serving.context) = std::tie(batch, context);
    const ModelPass pass(model_, serving, decodes);
    const std::vector<PredictedStep> steps = predict_steps(predictor_, pass.steps, serving, Effort::quick);
    const auto time_of = [](const PredictedStep& it) { return real(it.count) * it.each.latency_us; };
    double total = 0;
    for (const PredictedStep& it : steps) total += time_of(it);
    for (const PredictedStep& it : steps) {
      const Launch* way = swept_way(*it.step);
      if (it.each.source == Source::measured || way == nullptr || operator_for(way->kernel) == nullptr) continue;
      const Row cells = way->row.unmeasured();
      const WantedRow row{it.step->name, way->kernel, {cells.cells.begin(), cells.cells.end()}, doubt_of(it) / total};
      const auto is_same = [&](const WantedRow& other) {
        return other.kernel == row.kernel && other.cells == row.cells;
      };
      if (std::ranges::none_of(wanted_, is_same)) wanted_.push_back(row);
    }
    const PredictedStep& largest = *std::ranges::max_element(steps, {}, time_of);
    return {largest.step->name, time_of(largest) / total};
  }

  TablePredictor& predictor_;
  const Model& model_;
  const ServingRequest& request_;
  std::vector<WantedRow> wanted_;
};

/// Of those that keep the first token within its limit, if any do.
std::vector<ServedLayout> frontier_of(std::vector<Candidate> all, const ServingRequest& request) {
  const auto is_late = [&](const Candidate& it) { return it.state.ttft.ms > request.ttft_ms; };
  if (!std::ranges::all_of(all, is_late)) std::erase_if(all, is_late);
  std::ranges::stable_sort(all, {}, [](const Candidate& it) { return it.state.tpot.ms; });
  std::vector<ServedLayout> frontier;
  for (const bool is_apart : {false, true}) {
    constexpr double kLeastGain = 1.02;
    double most = 0;
    for (const Candidate& it : all) {
      if ((it.deployment.prefill.replica != nullptr) != is_apart || it.state.requests_per_s <= kLeastGain * most)
        continue;
      most = it.state.requests_per_s;
      frontier.push_back(figures_of(it, request));
    }
  }
  return frontier;
}

std::string reason_for_none(const Search& search, const ServingRequest& request) {
  if (search.all.empty())
    return search.obstacles.empty() ? fmt::format("no such layout can be made of {} chips", request.chips)
                                    : fmt::to_string(fmt::join(search.obstacles, "; "));
  const ServedLayout closest = figures_of(
      std::ranges::min(search.all, {}, [&](const Candidate& it) { return search.excess(it.state); }), request);
  return fmt::format(
      "no layout keeps within the limits; the closest is {}, with {:.4g} ms to the first token and {:.4g} ms for each "
      "later one",
      describe(closest), closest.ttft_ms.value, closest.tpot_ms.value);
}

}  // namespace
}  // namespace kw::perfdb

namespace kw {

ServingPlan Predictor::plan_serving(const std::string& model, const ServingRequest& asked) const {
  using namespace perfdb;
  const Model described = served_model(model, asked.model);
  const std::vector<Arrival> trace = asked.trace.empty() ? std::vector<Arrival>() : read_trace(asked.trace);
  ServingPlan plan{.request = completed(asked, trace, described), .notes = described.notes};
  const ServingRequest& request = plan.request;
  predictor_->check_hints(request.model.cells);
  if (predictor_->peaks().value_or(Peaks()).memory_bytes == 0)
    fail("the device's memory is not known; name its chip with --chip");
  int64_t longest = request.prompt + request.output;
  for (const Arrival& each : trace) longest = std::max(longest, each.prompt + each.output);

  const Search search(*predictor_, described, request, longest);
  Explainer explainer(*predictor_, described, request);
  for (const Candidate& it : std::span(search.best).first(std::min(std::ssize(search.best), request.top))) {
    ServedLayout& served = plan.layouts.emplace_back(figures_of(it, request));
    explainer.explain(it.deployment, served);
    if (!trace.empty()) served.simulation = simulate(it.deployment, trace, request);
    if (request.rate > 0)
      served.simulation = simulate(
          it.deployment,
          random_arrivals(request.rate, request.prompt, request.output, served.layout.batch * served.layout.dp),
          request);
  }
  plan.wanted = explainer.wanted();
  plan.frontier = frontier_of(search.all, request);
  if (plan.layouts.empty()) plan.reason = reason_for_none(search, request);
  if (described.can_draft && request.draft_tokens == 0) plan.notes.emplace_back(kDraftNote);
  if (predictor_->engine().empty())
    plan.notes.emplace_back("only kernels are timed, and not what a serving engine adds to them");
  constexpr size_t kMostObstacles = 3;
  for (const std::string& obstacle : search.obstacles)
    if (!search.all.empty() && plan.notes.size() < described.notes.size() + kMostObstacles + 1)
      plan.notes.push_back("some layouts were not tried, since " + obstacle);
  return plan;
}

}  // namespace kw
