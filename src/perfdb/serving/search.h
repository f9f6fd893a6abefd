// Tries every way to cut a model among some chips, each with the largest batch that keeps within the limits.
#pragma once

#include <list>

#include "perfdb/serving/steady_state.h"

namespace kw::perfdb {

struct Candidate {
  Deployment deployment;
  SteadyState state;
  std::string_view limited_by{};
};

class Search {
 public:
  /// A replica must hold a sequence of `longest` tokens. Throws if the request names a layout that cannot be.
  Search(TablePredictor& predictor, const Model& model, const ServingRequest& request, int64_t longest);

  /// Within the limits, with the most throughput first. Of those that differ only in their prefill, only the best.
  std::vector<Candidate> best;
  /// Some batches of every layout, whatever the limits.
  std::vector<Candidate> all;
  /// Why some layouts could not be tried, or none can hold the model.
  std::set<std::string> obstacles;

  /// By what factor it exceeds a limit.
  double excess(const SteadyState& state) const;

 private:
  std::vector<const Replica*> replicas_for(const Layout& given, int64_t most_chips);
  std::vector<Pool> prefill_pools(int64_t most_chips);
  void try_apart(const Replica& decoder, const std::vector<Pool>& prefills);
  std::optional<Candidate> largest_batch(Deployment deployment);
  /// What `attempt` lacks a time for becomes an obstacle.
  void trying(const std::function<void()>& attempt);

  TablePredictor& predictor_;
  const Model& model_;
  const ServingRequest& request_;
  int64_t longest_;
  std::map<std::array<int64_t, 3>, std::shared_ptr<PassTimes>> passes_;
  std::list<Replica> replicas_;
};

}  // namespace kw::perfdb
