#include "perfdb/predict/kernel_table.h"

#include <algorithm>

namespace kw::perfdb {

void KernelTable::add(const Row& row) {
  const int64_t number = count_++;
  const Statistics times(row);
  if (!times.latency) return;
  const Workload work(kernel_, row);
  families_.try_emplace(Family::key_of(work), work).first->second.add(work, row, times, number);
}

std::optional<Prediction> KernelTable::predict(const Workload& query, const Row& row) {
  std::vector<std::pair<Family*, Family::Match>> candidates;
  for (auto& [key, family] : families_)
    if (std::optional<Family::Match> match = family.match(query)) candidates.emplace_back(&family, std::move(*match));
  if (candidates.empty()) return std::nullopt;
  const auto& [family, match] = *std::ranges::min_element(candidates, {}, [&](const auto& candidate) {
    const auto& [each, how] = candidate;
    return std::tuple(how.other_types, how.unrecorded.size(), !each->has_measured(query, how), -std::ssize(*each));
  });
  Prediction result = family->predict(query, row, match);
  const bool had_a_choice = std::ranges::any_of(candidates, [&, chosen = family](const auto& other) {
    return other.second.other_types == 0 && other.first->types() != chosen->types();
  });
  if (had_a_choice && result.reason.empty())
    result.reason = "the query leaves types open; these rows have " + family->types();
  return result;
}

std::vector<std::pair<int64_t, Answer>> KernelTable::cross_validate() {
  std::vector<std::pair<int64_t, Answer>> answers;
  for (auto& [key, family] : families_) std::ranges::move(family.cross_validate(), std::back_inserter(answers));
  return answers;
}

}  // namespace kw::perfdb
