// The mean latencies and the throughput of a layout that always has its batch of requests. docs/serving.md derives
// them.
#pragma once

#include "perfdb/serving/step_timer.h"

namespace kw::perfdb {

/// Some replicas of one kind.
struct Pool {
  Layout layout() const;
  /// That step on their own in a replica, each with a share of the batch.
  int64_t microbatches() const { return std::min(replica->layout.pp, batch); }

  const Replica* replica = nullptr;
  int64_t replicas = 0;
  int64_t batch = 0;
};

struct Deployment {
  Pool decode;
  Pool prefill{};  ///< Without a replica if the others take the prompts.
};

struct SteadyState {
  Time ttft, tpot;
  double requests_per_s;
  double running;  ///< In each group that decodes.
  bool is_short_of_memory, is_short_of_prefill;
};

/// At least one request must fit.
SteadyState steady_state(const Deployment& deployment, const ServingRequest& request);

}  // namespace kw::perfdb
