#include "perfdb/serving/search.h"

#include <cmath>

#include "kernwright/error.h"
#include "support/fail.h"

namespace kw::perfdb {
namespace {

constexpr int64_t kLargestBatch = 2048, kMostStages = 8, kMostTensorParallel = 16;

/// The given size, or else the powers of two.
Shape choices(int64_t given, int64_t most) {
  if (given > 0) return {given};
  Shape sizes;
  for (int64_t size = 1; size <= most; size *= 2) sizes.push_back(size);
  return sizes;
}

/// The ways to cut one stage. Unless it is given, an expert is shared only within a tensor-parallel group.
std::vector<Serving> stage_cuts(const Model& model, Serving serving, const Layout& given, int64_t most_chips) {
  const bool has_experts = std::ranges::any_of(model.layers, [](const Layer& it) { return it.experts.has_value(); });
  serving.batch = serving.context = 1;
  serving.expert_tp = has_experts || given.expert_tp > 1 ? given.expert_tp : 0;
  std::vector<Serving> cuts;
  std::string problem;
  for (const int64_t tp : choices(given.tp, std::min(most_chips, kMostTensorParallel))) {
    for (const int64_t ep : choices(given.ep, has_experts ? most_chips : 1)) {
      std::tie(serving.tp, serving.ep) = std::tie(tp, ep);
      const std::string its_problem = parallel_problem(model, serving);
      if (its_problem.empty()) cuts.push_back(serving);
      if (problem.empty()) problem = its_problem;
    }
  }
  if (cuts.empty()) fail("{}", problem);
  return cuts;
}

/// The replicas that make `dp` groups, or else as many as there are chips for.
int64_t replicas_in(const Replica& replica, const Layout& given, int64_t chips) {
  return given.dp > 0 ? given.dp / replica.layout.dp : chips / replica.chips();
}

void load_tables(TablePredictor& predictor, const Model& model, Serving serving, int64_t context) {
  std::tie(serving.batch, serving.context) = std::pair(1, context);
  std::vector<std::pair<std::string, Row>> queries;
  for (const bool decodes : {false, true})
    for (const Step& step : ModelPass(model, serving, decodes).steps)
      queries.emplace_back(step.ways[0].kernel, step.ways[0].row);
  predictor.load_for(queries);
}

double throughput(const Candidate& it) { return it.state.requests_per_s; }

}  // namespace

Search::Search(TablePredictor& predictor, const Model& model, const ServingRequest& request, int64_t longest)
    : predictor_(predictor), model_(model), request_(request), longest_(longest) {
  const std::vector<const Replica*> decoders = replicas_for(request.layout, request.chips);
  if (!decoders.empty()) load_tables(predictor, model, decoders[0]->serving(), request.prompt);
  for (const Replica* replica : request.prefill == Prefill::apart ? std::vector<const Replica*>() : decoders) {
    trying([&] {
      if (const auto found = largest_batch({{replica, replicas_in(*replica, request.layout, request.chips)}}))
        best.push_back(*found);
    });
  }
  if (request.prefill != Prefill::together && !decoders.empty()) {
    const int64_t spare = request.chips - std::ranges::min(decoders, {}, &Replica::chips)->chips();
    const std::vector<Pool> prefills = spare > 0 ? prefill_pools(spare) : std::vector<Pool>();
    for (const Replica* replica : decoders) trying([&] { try_apart(*replica, prefills); });
  }
  std::ranges::stable_sort(best, std::greater(), throughput);
}

double Search::excess(const SteadyState& state) const {
  return std::max(state.ttft.ms / request_.ttft_ms, state.tpot.ms / request_.tpot_ms);
}

void Search::trying(const std::function<void()>& attempt) try { attempt(); } catch (const Error& error) {
  obstacles.insert(error.what());
}

std::vector<const Replica*> Search::replicas_for(const Layout& given, int64_t most_chips) {
  std::vector<const Replica*> found;
  const Replica* lightest = nullptr;
  if (given.pp > std::ssize(model_.layers))
    fail("`pp` is {}, but the model has only {} layers", given.pp, model_.layers.size());
  for (const Serving& cut : stage_cuts(model_, request_.model, given, most_chips)) {
    const int64_t groups = stage_devices(cut) / cut.tp;
    std::shared_ptr<PassTimes>& passes = passes_[{cut.tp, cut.ep, stage_devices(cut)}];
    if (!passes) passes = std::make_shared<PassTimes>(predictor_, model_, cut);
    for (const int64_t pp : choices(given.pp, std::min(kMostStages, std::ssize(model_.layers)))) {
      if (given.dp % groups != 0 || cut.tp * pp * std::max(groups, given.dp) > most_chips) continue;
      trying([&] {
        const Replica& replica = replicas_.emplace_back(passes, pp, model_, request_, predictor_);
        if (replica.capacity(real(longest_)) > 0) found.push_back(&replica);
        if (lightest == nullptr || replica.room_bytes(1) > lightest->room_bytes(1)) lightest = &replica;
      });
    }
  }
  if (found.empty() && lightest != nullptr)
    obstacles.insert(fmt::format(
        "the model does not fit: with tp {}, ep {} and pp {}, a chip needs {:.1f} GiB for its weights, its activations "
        "and one request, and may use {:.1f}",
        lightest->layout.tp, lightest->layout.ep, lightest->layout.pp,
        (lightest->weight_bytes + lightest->activation_bytes(1) + lightest->cache_bytes(real(longest_))) / 0x1p30,
        (lightest->weight_bytes + lightest->activation_bytes(1) + lightest->room_bytes(1)) / 0x1p30));
  return found;
}

/// With one replica each. Only those are kept that no other beats in the time of a prompt, in its rate and in size.
std::vector<Pool> Search::prefill_pools(int64_t most_chips) {
  struct Rated {
    Pool pool;
    double ms, rate_per_chip;
  };
  std::vector<Rated> rated;
  const Layout& given = request_.prefill_layout;
  const auto prompt = static_cast<double>(request_.prompt);
  for (const Replica* replica : replicas_for(given, most_chips)) {
    const int64_t most = std::min(std::max<int64_t>(request_.chunk / request_.prompt, 1), replica->capacity(prompt));
    for (const int64_t batch : choices(given.batch, most)) {
      trying([&] {
        const double ms = replica->step({0, 0, real(batch), 0, prompt}).ms + replica->transfer_ms(prompt);
        rated.push_back({{replica, 1, batch}, ms, real(batch) / real(replica->layout.tp) / ms});
      });
    }
  }
  std::vector<Pool> pools;
  for (const Rated& it : rated) {
    const auto beats = [&](const Rated& other) {
      return other.ms <= it.ms && other.rate_per_chip > it.rate_per_chip &&
             other.pool.replica->chips() <= it.pool.replica->chips();
    };
    if (given.dp > 0 || std::ranges::none_of(rated, beats)) pools.push_back(it.pool);
  }
  return pools;
}

void Search::try_apart(const Replica& decoder, const std::vector<Pool>& prefills) {
  constexpr int64_t kMostSplits = 32;
  std::optional<Candidate> chosen;
  const Layout &given = request_.layout, &given_prefill = request_.prefill_layout;
  for (Pool prefill : prefills) {
    const int64_t least_prefill =
        prefill.replica->chips() * replicas_in(*prefill.replica, given_prefill, prefill.replica->chips());
    const int64_t most = replicas_in(decoder, given, request_.chips - least_prefill);
    for (int64_t decoders = most; decoders >= (given.dp > 0 ? most : 1); decoders -= 1 + most / kMostSplits) {
      const int64_t left = request_.chips - decoders * decoder.chips();
      prefill.replicas = replicas_in(*prefill.replica, given_prefill, left);
      if (left < least_prefill) continue;
      const std::optional<Candidate> found = largest_batch({{&decoder, decoders}, prefill});
      if (found && (!chosen || throughput(*found) > throughput(*chosen))) chosen = found;
      // Once the decoders are what limits it, fewer of them can only do worse.
      if (found && (found->limited_by == "tpot" || found->limited_by == "memory")) break;
    }
  }
  if (chosen) best.push_back(*chosen);
}

std::optional<Candidate> Search::largest_batch(Deployment deployment) {
  const auto at = [&](int64_t batch) {
    deployment.decode.batch = batch;
    return Candidate{deployment, steady_state(deployment, request_)};
  };
  if (request_.layout.batch > 0) {
    Candidate given = all.emplace_back(at(request_.layout.batch));
    given.limited_by = "given";
    return excess(given.state) <= 1 ? std::optional(given) : std::nullopt;
  }
  const int64_t fitting = deployment.decode.replica->capacity(real(request_.prompt + request_.output));
  const auto obstacle = [&](const Candidate& it) -> std::string_view {
    if (it.deployment.decode.batch > fitting) return "memory";
    if (excess(it.state) > 1) return it.state.tpot.ms > request_.tpot_ms ? "tpot" : "ttft";
    return it.state.is_short_of_prefill ? "prefill" : "";
  };
  std::optional<Candidate> good;
  std::string_view limit = "largest batch";
  int64_t low = 0, high = kLargestBatch + 1;
  const auto narrow = [&](const Candidate& it) {
    if (const std::string_view why = obstacle(it); !why.empty() && (good || why != "prefill"))
      std::tie(high, limit) = std::tie(it.deployment.decode.batch, why);
    else
      std::tie(low, good) = std::tie(it.deployment.decode.batch, it);
  };
  for (int64_t batch = 1; batch < high; batch *= 2) narrow(batch <= fitting ? all.emplace_back(at(batch)) : at(batch));
  while (high - low > 1) narrow(at((low + high) / 2));
  if (!good) return std::nullopt;
  good->limited_by = limit;
  return all.emplace_back(*good);
}

}  // namespace kw::perfdb
