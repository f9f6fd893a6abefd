#include "perfdb/serving/simulation.h"

#include <cmath>
#include <deque>
#include <queue>

#include "support/ranges.h"
#include "support/statistics.h"

namespace kw::perfdb {
namespace {

struct Sequence {
  const Arrival* arrival;
  double ready_ms;  ///< For the replica that it goes to next.
  int64_t prefilled = 0;
  double first_token_ms = 0, done_ms = 0;
  double held_bytes = 0;
};

enum class Duty : uint8_t { both, prefill, decode };

/// A pipeline that only takes prompts can start one whenever its first stage is free, so it is like several replicas.
int64_t copies(const Pool& pool, Duty duty) { return duty == Duty::prefill ? pool.replica->layout.pp : 1; }

/// A microbatch of one group.
struct Lane {
  using Ending = std::pair<int64_t, Sequence*>;  // the step in which it gets its last token

  size_t size() const { return waiting.size() + prompts.size() + decoding.size(); }

  std::deque<Sequence*> waiting, prompts;
  std::priority_queue<Ending, std::vector<Ending>, std::greater<>> decoding;
  double context = 0, held_bytes = 0;  // sums
};

/// One replica. It admits a request only if its whole cache will fit, so none is ever evicted.
class Engine {
 public:
  Engine(const Pool& pool, Duty duty, int64_t chunk)
      : replica_(*pool.replica),
        duty_(duty),
        microbatches_(duty == Duty::prefill ? 1 : pool.microbatches()),
        batch_(duty == Duty::prefill ? pool.batch : ceil_div(pool.batch, microbatches_)),
        chunk_(chunk),
        room_(replica_.room_bytes(pool.batch) / real(microbatches_ * copies(pool, duty))),
        lanes_(replica_.layout.dp * microbatches_) {}

  /// A step that is under way has already let its finished requests go, so the time breaks ties.
  std::pair<size_t, double> load() const { return {present_, now_}; }

  /// Sequences come in the order that they are ready.
  void take(Sequence& sequence) {
    now_ = std::max(now_, sequence.ready_ms);
    std::ranges::min_element(lanes_, {}, &Lane::size)->waiting.push_back(&sequence);
    ++present_;
  }

  void run_until(double ms) {
    while (present_ > 0 && now_ < ms) step();
  }

 private:
  int64_t steps_of(const Sequence& sequence) const {
    return duty_ == Duty::prefill
               ? 0
               : std::llround(std::ceil(real(sequence.arrival->output - 1) / replica_.tokens_per_step()));
  }

  void admit(Lane& lane) const {
    while (!lane.waiting.empty() && std::ssize(lane.prompts) + std::ssize(lane.decoding) < batch_) {
      Sequence& sequence = *lane.waiting.front();
      sequence.held_bytes = replica_.cache_bytes(
          real(sequence.arrival->prompt + (duty_ == Duty::prefill ? 0 : sequence.arrival->output)));
      if (lane.held_bytes + sequence.held_bytes > room_ && lane.size() > lane.waiting.size()) return;
      lane.held_bytes += sequence.held_bytes;
      lane.prompts.push_back(&sequence);
      lane.waiting.pop_front();
    }
  }

  /// Those prompts that have come through start to decode, and those requests that are done leave.
  void advance(Lane& lane) {
    for (; !lane.prompts.empty() && lane.prompts.front()->prefilled == lane.prompts.front()->arrival->prompt;
         lane.prompts.pop_front()) {
      Sequence* sequence = lane.prompts.front();
      sequence->first_token_ms = now_;
      lane.decoding.emplace(steps_ + steps_of(*sequence), sequence);
      lane.context += real(sequence->arrival->prompt);
    }
    for (; !lane.decoding.empty() && lane.decoding.top().first <= steps_; lane.decoding.pop(), --present_) {
      Sequence* sequence = lane.decoding.top().second;
      sequence->done_ms = now_;
      lane.context -= real(sequence->arrival->prompt) + real(steps_of(*sequence)) * replica_.tokens_per_step();
      lane.held_bytes -= sequence->held_bytes;
    }
  }

  /// Prompts of unequal lengths count as equal ones with as many pairs of a query and a key.
  Load take_chunk(Lane& lane) const {
    const double decodes = real(std::ssize(lane.decoding));
    Load load{decodes, decodes > 0 ? lane.context / decodes : 0};
    double squares = 0;
    int64_t left = chunk_;
    for (Sequence* sequence : lane.prompts) {
      const int64_t tokens = std::min(left, sequence->arrival->prompt - sequence->prefilled);
      if (tokens == 0) break;
      squares += real(tokens) * real(2 * sequence->prefilled + tokens);
      sequence->prefilled += tokens;
      left -= tokens;
      ++load.prompts;
    }
    if (load.prompts == 0) return load;
    const double each = real(chunk_ - left) / load.prompts;
    load.from = std::max((squares / load.prompts / each - each) / 2, 0.0);
    load.to = load.from + each;
    return load;
  }

  void step() {
    std::vector<Load> loads;
    double prompted = 0;
    for (Lane& lane : lanes_) {
      admit(lane);
      advance(lane);
      const Load& load = loads.emplace_back(take_chunk(lane));
      prompted += load.prompts * (load.to - load.from);
    }
    double longest = 0;
    for (Load& load : loads) {
      if (load.prompts > 0)
        load.prompting = std::min(prompted / (load.prompts * (load.to - load.from)) / real(replica_.layout.dp), 1.0);
      if (load.prompts + load.decodes > 0) longest = std::max(longest, replica_.step(load).ms);
    }
    now_ += longest;
    ++steps_;
    for (Lane& lane : lanes_) {
      lane.context += real(std::ssize(lane.decoding)) * replica_.tokens_per_step();
      advance(lane);
    }
  }

  const Replica& replica_;
  Duty duty_;
  int64_t microbatches_, batch_, chunk_;
  double room_;
  std::vector<Lane> lanes_;
  double now_ = 0;
  int64_t steps_ = 0;
  size_t present_ = 0;
};

/// Each sequence goes to the replica that has the fewest.
void run(const Pool& pool, Duty duty, int64_t chunk, std::vector<Sequence>& sequences) {
  std::ranges::stable_sort(sequences, {}, &Sequence::ready_ms);
  std::vector<Engine> engines(pool.replicas * copies(pool, duty), Engine(pool, duty, chunk));
  for (Sequence& sequence : sequences) {
    for (Engine& engine : engines) engine.run_until(sequence.ready_ms);
    std::ranges::min_element(engines, {}, &Engine::load)->take(sequence);
  }
  for (Engine& engine : engines) engine.run_until(HUGE_VAL);
}

std::array<double, 3> percentiles(std::vector<double> values) {
  if (values.empty()) return {};
  const Sample sample(std::move(values));
  return {sample.median(), sample.quantile(0.9), sample.quantile(0.99)};
}

}  // namespace

Simulation simulate(const Deployment& deployment, const std::vector<Arrival>& arrivals, const ServingRequest& request) {
  const Overheads& overheads = deployment.decode.replica->overheads;
  std::vector<Sequence> sequences = mapped(arrivals, [&](const Arrival& it) {
    return Sequence{&it, it.ms + overheads.request_ms + overheads.token_ms * real(it.prompt)};
  });
  const Pool& prefill = deployment.prefill;
  if (prefill.replica != nullptr) {
    run(prefill, Duty::prefill, request.chunk, sequences);
    for (Sequence& sequence : sequences)
      sequence.ready_ms = sequence.done_ms + prefill.replica->transfer_ms(real(sequence.arrival->prompt));
  }
  run(deployment.decode, prefill.replica != nullptr ? Duty::decode : Duty::both, request.chunk, sequences);

  std::vector<double> firsts, laters;
  double within = 0;
  for (const Sequence& sequence : sequences) {
    const double later =
        (sequence.done_ms - sequence.first_token_ms) / real(std::max<int64_t>(sequence.arrival->output - 1, 1));
    firsts.push_back(sequence.first_token_ms - sequence.arrival->ms);
    if (sequence.arrival->output > 1) laters.push_back(later);
    within += firsts.back() <= request.ttft_ms && later <= request.tpot_ms ? 1 : 0;
  }
  const double count = real(std::ssize(sequences)),
               span = std::ranges::max(sequences, {}, &Sequence::done_ms).done_ms - arrivals[0].ms;
  return {percentiles(firsts), percentiles(laters), std::ssize(sequences), within / count, 1000 * count / span};
}

}  // namespace kw::perfdb
