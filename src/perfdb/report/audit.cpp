#include <cmath>

#include "perfdb/predict/kernel_table.h"
#include "perfdb/report/report.h"
#include "perfdb/report/survey.h"
#include "support/text.h"

namespace kw::perfdb {
namespace {

constexpr double kWidestStep = 8;
constexpr double kMostScatter = 0.1;
constexpr double kMostDisagreement = 0.2;
/// An outlier is this many of its own intervals away from what the other rows predict, and off by this much at least.
constexpr double kOutlyingIntervals = 3, kLeastOutlyingError = 0.25;
constexpr size_t kLeastRowsForOutliers = 10;

void find_gaps(const Survey& survey, std::vector<Finding>& found) {
  for (const auto& [shapes, reason] : survey.unmeasured) found.push_back({"gap", shapes, reason});
  for (const Curve& curve : survey.curves()) {
    for (size_t i = 1; i < curve.points.size() && curve.points.size() > 2; ++i) {
      const double below = curve.points[i - 1].first, above = curve.points[i].first;
      if (above > kWidestStep * below)
        found.push_back({"gap", curve.points[i].second->shapes,
                         fmt::format("nothing lies between {} = {:g} and {:g}", curve.axis, below, above)});
    }
  }
}

void find_noise(const Survey& survey, std::vector<Finding>& found) {
  std::map<std::pair<std::string_view, double>, double> first_times;
  for (const Timed& row : survey.timed) {
    if (row.deviation > kMostScatter * row.latency)
      found.push_back(
          {"noisy", row.shapes,
           fmt::format("its samples deviate by {:.0f}% of {:.4g} us", 100 * row.deviation / row.latency, row.latency)});
    const double first = first_times.try_emplace({row.identity, row.threads}, row.latency).first->second;
    if (std::abs(std::log(row.latency / first)) > std::log1p(kMostDisagreement))
      found.push_back(
          {"noisy", row.shapes, fmt::format("it was measured as {:.4g} us and as {:.4g} us", first, row.latency)});
  }
}

void find_outliers(const Store& store, const Survey& survey, std::vector<Finding>& found) {
  KernelTable fitted(survey.table.kernel);
  size_t added = 0;
  store.for_each_row(survey.table, [&](const Row& row, std::string_view /*file*/) {
    // A sweep may have added rows since the survey.
    if (Statistics(row).latency && added++ < survey.timed.size()) fitted.add(row);
    const double alone = number_in(row[column::kAverage]).value_or(0);
    const double profiled = number_in(row[column::kProfileMean]).value_or(0);
    if (alone > 0 && profiled > 0 && std::abs(alone / profiled - 1) > kMostDisagreement)
      found.push_back({"outlier", spell_row(row),
                       fmt::format("it takes {:.4g} us alone, but {:.4g} us in a profile", alone, profiled)});
  });
  if (survey.timed.size() < kLeastRowsForOutliers) return;
  for (const auto& [number, answer] : fitted.cross_validate()) {
    const Timed& row = survey.timed.at(number);
    const double error = std::abs(std::log(row.latency / answer.latency));
    if (error > std::max(kOutlyingIntervals * answer.spread, kLeastOutlyingError))
      found.push_back(
          {"outlier", row.shapes,
           fmt::format("it takes {:.4g} us, but the other rows predict {:.4g} us", row.latency, answer.latency)});
  }
}

}  // namespace

std::vector<Finding> audit(const Store& store, const Table& table) {
  const Survey survey(store, table);
  std::vector<Finding> found;
  if (survey.timed.empty() && survey.unmeasured.empty()) found.push_back({"gap", "", "the table has no rows"});
  find_gaps(survey, found);
  find_noise(survey, found);
  find_outliers(store, survey, found);
  return found;
}

}  // namespace kw::perfdb
