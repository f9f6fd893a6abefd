// Continuous batching, a step at a time, for requests that arrive whether or not the earlier ones are done.
#pragma once

#include "perfdb/serving/arrivals.h"
#include "perfdb/serving/steady_state.h"

namespace kw::perfdb {

/// The longest request must fit each replica.
Simulation simulate(const Deployment& deployment, const std::vector<Arrival>& arrivals, const ServingRequest& request);

}  // namespace kw::perfdb
