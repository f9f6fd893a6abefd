#include "perfdb/predict/kernel_table.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "kernwright/error.h"

namespace kw::perfdb {

namespace {

/// Nothing unless it is a dense GEMM whose rows leave a part of the device's last tile empty.
std::optional<Workload> in_whole_tiles(Workload work, const std::optional<Peaks>& peaks) {
  if (!peaks || peaks->row_tile == 0 || work.kind != "gemm" || work.features[3].name != "batch") return std::nullopt;
  const double rows = work.features[0].number, tile = real(peaks->row_tile), padded = std::ceil(rows / tile) * tile;
  if (rows <= tile || rows == padded) return std::nullopt;
  work.features[0].number = padded;
  for (double* amount : {&work.flops, &work.inputs[0].elements, &work.outputs[0].elements})
    *amount = *amount / rows * padded;
  return work;
}

}  // namespace

double KernelTable::prior_us(const Workload& work, const Row& row) const try {
  return prior_ ? prior_->predict(work, row, Effort::quick).value_or(Prediction()).latency_us : NAN;
} catch (const Error&) {
  return NAN;  // its rows differ in a column that these lack
}

void KernelTable::add(const Row& row) {
  const int64_t number = count_++;
  const Statistics times(row);
  if (!times.latency) return;
  const Workload work(kernel_, row);
  families_.try_emplace(Family::key_of(work), work, peaks_)
      .first->second.add(work, row, times, number, prior_us(work, row));
}

std::optional<Prediction> KernelTable::predict(const Workload& query, const Row& row, Effort effort) {
  std::vector<std::pair<Family*, Family::Match>> candidates;
  for (auto& [key, family] : families_)
    if (std::optional<Family::Match> match = family.match(query)) candidates.emplace_back(&family, std::move(*match));
  if (candidates.empty()) return std::nullopt;
  const auto& [family, match] = *std::ranges::min_element(candidates, {}, [&](const auto& candidate) {
    const auto& [each, how] = candidate;
    return std::tuple(how.other_types, how.unrecorded.size(), !each->has_measured(query, how),
                      !(how.is_complete() && each->has_measured(query, how)), -std::ssize(*each));
  });
  const Means means{effort, prior_us(query, row)};
  Prediction result = family->predict(query, row, match, means);
  if (const std::optional<Workload> padded =
          result.source == Source::interpolated ? in_whole_tiles(query, peaks_) : std::nullopt) {
    Prediction whole = family->predict(*padded, row, match, means);
    if (whole.source <= Source::interpolated) {
      // It may yet do better than the full tile.
      whole.low_us = std::min(whole.low_us, result.low_us);
      std::tie(whole.source, whole.method, whole.reason) =
          std::tuple(result.source, "as a whole number of tiles", result.reason);
      result = std::move(whole);
    }
  }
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
    const Prediction rival = other->predict(query, row, how, means);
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
