#include "perfdb/serving/steady_state.h"

#include <cmath>

namespace kw::perfdb {
namespace {

/// Benchmarks start all their clients at once, and each sends about so many requests. The first ones queue.
constexpr double kRounds = 10;

struct Lengths {
  Lengths(const ServingRequest& request, const Replica& decoder)
      : prompt(real(request.prompt)),
        later_tokens(real(request.output - 1)),
        steps(later_tokens / decoder.tokens_per_step()),
        context(prompt + real(request.output) / 2),
        chunks(real(ceil_div(request.prompt, request.chunk))) {}

  /// Of `count` prompts beside some decoding, as a mean over their chunks.
  Time chunk_step(const Replica& replica, Load load, double count) const {
    constexpr double kMostSampled = 8;
    const double samples = std::min(chunks, kMostSampled), size = prompt / chunks;
    load.prompts = count;
    Time sum;
    for (int i = 0; i < samples; ++i) {
      load.from = ((i + 0.5) * chunks / samples - 0.5) * size;
      load.to = load.from + size;
      sum = sum + replica.step(load);
    }
    return sum * (1 / samples);
  }

  double prompt, later_tokens, steps, context, chunks;
};

SteadyState together(const Pool& pool, const ServingRequest& request) {
  const Replica& replica = *pool.replica;
  const Lengths it(request, replica);
  const double life = it.steps + it.chunks, batch = real(pool.batch), microbatches = real(pool.microbatches());
  const double fitting = real(replica.capacity(it.context));
  const double prefilled = microbatches * std::max(real(request.chunk) / it.prompt * life, 1.0);
  const double running = std::min({batch, fitting, prefilled});
  // A lane is a microbatch of a group. All of a replica's wait for any that has a prompt.
  const double groups = real(replica.layout.dp), lanes = groups * microbatches,
               each = std::max(running / microbatches, 1.0);
  const double chunks_of_others = (each - 1 / lanes) * it.chunks / life, chance = std::min(chunks_of_others, 1.0);
  const double stalled = 1 - std::pow(1 - chance, lanes);
  const Time plain = replica.step({each, it.context});
  const double prompting = std::max(stalled > 0 ? chance / stalled : 0, 1 / groups);
  const Load beside{std::max(each - std::max(chunks_of_others, 1.0), 0.0), it.context, 0, 0, 0, prompting};
  const Time mixed = it.chunk_step(replica, beside, std::max(chunks_of_others, 1.0));
  const Time step = plain * (1 - stalled) + mixed * stalled;

  const double at_once = std::clamp(std::floor(real(request.chunk) / it.prompt), 1.0, each);
  const Time burst = it.chunk_step(replica, {}, at_once) * (it.chunks * (each - 1) / at_once / 2 / kRounds);
  // It is likelier to arrive during a long step than a short one.
  const double in_mixed = stalled * mixed.ms / step.ms;
  const Time under_way = plain * (1 - in_mixed) + mixed * in_mixed;
  const Time service = mixed * it.chunks + under_way * (running * groups > 1 ? replica.overheads.waiting_steps : 0) +
                       Time{replica.overheads.request_ms + replica.overheads.token_ms * it.prompt};
  const Time stay = service + step * it.steps;
  return {service + burst + stay * (batch / running - 1),
          step * (1 / replica.tokens_per_step()),
          1000 * running * groups * real(pool.replicas) / stay.ms,
          running,
          fitting < batch && fitting <= prefilled,
          prefilled < batch && prefilled < fitting};
}

SteadyState apart(const Pool& decode, const Pool& prefill, const ServingRequest& request) {
  const Replica& replica = *decode.replica;
  const Lengths it(request, replica);
  const double groups = real(decode.layout().dp), batch = real(decode.batch),
               microbatches = real(decode.microbatches());
  const Time pass = it.chunk_step(*prefill.replica, {}, real(prefill.batch)) * it.chunks;
  const double servers = real(prefill.layout().dp * prefill.replica->layout.pp);
  const double most_rate = servers * real(prefill.batch) / pass.ms;
  const Overheads& overheads = replica.overheads;
  const Time service =
      pass + Time{prefill.replica->transfer_ms(it.prompt) + overheads.request_ms + overheads.token_ms * it.prompt};

  // The more requests are being decoded, the faster they come back as prompts, and the longer those queue.
  Time step, wait;
  const auto present = [&](double running) {
    step = replica.step({running / microbatches, it.context});
    const double rate = running * groups / (step.ms * std::max(it.steps, 1.0)), busy = rate / most_rate;
    if (busy >= 1) return HUGE_VAL;
    // Sakasegawa's formula for random arrivals at several servers, halved for a fixed time of service.
    wait = pass * (std::pow(busy, std::sqrt(2 * (servers + 1)) - 1) / (2 * servers * (1 - busy)));
    return running + rate * (service.ms + wait.ms + replica.overheads.waiting_steps * step.ms) / groups;
  };
  constexpr int kHalvings = 14;
  const double fitting = real(replica.capacity(it.context));
  double low = 0, high = std::min(batch, fitting);
  const bool is_short_of_memory = fitting < batch && present(high) < batch;
  for (int i = 0; i < kHalvings || low == 0; ++i) (present((low + high) / 2) > batch ? high : low) = (low + high) / 2;
  present(low);
  const double rate = low * groups / (step.ms * std::max(it.steps, 1.0));
  // By Little's law, the rest of the batch is waiting for its first token.
  const Time first = service + wait + step * replica.overheads.waiting_steps;
  const Time burst = pass * (std::max(batch * groups / servers / real(prefill.batch) - 1, 0.0) / 2 / kRounds);
  constexpr double kNearlyAlways = 0.95;
  return {first * std::max((batch - low) * groups / rate / first.ms, 1.0) + burst * (1 - rate / most_rate),
          step * (1 / replica.tokens_per_step()),
          1000 * rate,
          low,
          is_short_of_memory,
          rate > kNearlyAlways * most_rate};
}

}  // namespace

Layout Pool::layout() const {
  Layout all = replica->layout;
  all.dp *= replicas;
  all.batch = batch;
  return all;
}

SteadyState steady_state(const Deployment& deployment, const ServingRequest& request) {
  return deployment.prefill.replica == nullptr ? together(deployment.decode, request)
                                               : apart(deployment.decode, deployment.prefill, request);
}

}  // namespace kw::perfdb
