#include "perfdb/predict/kernel_table.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace kw::perfdb {

void KernelTable::add(const Row& row) {
  const int64_t number = count_++;
  const Statistics times(row);
  if (!times.latency) return;
  const Workload work(kernel_, row);
  families_.try_emplace(Family::key_of(work), work, peaks_).first->second.add(work, row, times, number);
}

std::optional<Prediction> KernelTable::predict(const Workload& query, const Row& row) {
  std::vector<std::pair<Family*, Family::Match>> candidates;
  for (auto& [key, family] : families_)
    if (std::optional<Family::Match> match = family.match(query)) candidates.emplace_back(&family, std::move(*match));
  if (candidates.empty()) return std::nullopt;
  const auto& [family, match] = *std::ranges::min_element(candidates, {}, [&](const auto& candidate) {
    const auto& [each, how] = candidate;
    return std::tuple(how.other_types, how.unrecorded.size(), !each->has_measured(query, how),
                      !(how.is_complete() && each->has_measured(query, how)), -std::ssize(*each));
  });
  Prediction result = family->predict(query, row, match);
  const bool had_a_choice = std::ranges::any_of(candidates, [&, chosen = family](const auto& other) {
    return other.second.other_types == 0 && other.first->types() != chosen->types();
  });
  if (had_a_choice && result.reason.empty())
    result.reason = "the query leaves types open; these rows have " + family->types();
  for (const auto& [other, how] : candidates) {
    constexpr double kNoise = 0.1;
    if (result.source != Source::measured || other == family || how.other_types > 0 || !how.unrecorded.empty() ||
        !other->has_measured(query, how))
      continue;
    // Other rows fit it as well. Those that add columns to all that the query has are the less like it.
    if (match.is_complete() && !how.is_complete()) continue;
    const Prediction rival = other->predict(query, row, how);
    if (std::abs(std::log(rival.latency_us / result.latency_us)) < kNoise) continue;
    result.source = Source::interpolated;
    result.low_us = std::min(result.low_us, rival.low_us);
    result.high_us = std::max(result.high_us, rival.high_us);
    result.reason = fmt::format("the query leaves types or columns open; these rows have {}, and others take {:.4g} us",
                                family->types(), rival.latency_us);
  }
  return result;
}

std::vector<std::pair<int64_t, Answer>> KernelTable::cross_validate() {
  std::vector<std::pair<int64_t, Answer>> answers;
  for (auto& [key, family] : families_) std::ranges::move(family.cross_validate(), std::back_inserter(answers));
  return answers;
}

}  // namespace kw::perfdb
