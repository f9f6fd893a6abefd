#include "perfdb/report/survey.h"

#include "perfdb/predict/family.h"
#include "perfdb/rows/meaning.h"
#include "support/ranges.h"
#include "support/text.h"

namespace kw::perfdb {
namespace {

using Rows = std::vector<const Timed*>;

/// The features that neither stay the same nor follow an earlier one in proportion.
std::vector<size_t> free_features(const Rows& rows) {
  const std::vector<Feature>& first = rows[0]->work.features;
  std::vector<size_t> found;
  for (size_t i = 0; i < first.size(); ++i) {
    const auto follows = [&](size_t other) {
      return first[i].number > 0 && std::ranges::all_of(rows, [&](const Timed* row) {
               return row->work.features[i].number * first[other].number ==
                      row->work.features[other].number * first[i].number;
             });
    };
    const bool is_constant = std::ranges::all_of(rows, [&](const Timed* row) {
      return row->work.features[i].number == first[i].number && row->work.features[i].text == first[i].text;
    });
    if (!is_constant && std::ranges::none_of(found, follows)) found.push_back(i);
  }
  return found;
}

std::string short_name(const std::string& feature) {
  // "axis 1 of input 0"
  if (!feature.starts_with("axis ")) return feature;
  const std::vector<std::string_view> words = ops::split(feature, " ");
  return words.size() == 5 ? fmt::format("{}{}[{}]", words[3] == "input" ? "in" : "out", words[4], words[1]) : feature;
}

std::vector<Curve> curves_along(const Rows& rows, const std::vector<size_t>& features, size_t axis) {
  std::map<std::string, std::map<double, const Timed*>> lines;
  for (const Timed* row : rows) {
    std::string label;
    for (const size_t i : features) {
      const Feature& other = row->work.features[i];
      if (i != axis)
        label += fmt::format("{}{}={}", label.empty() ? "" : " ", short_name(other.name),
                             other.text.empty() ? fmt::format("{:g}", other.number) : other.text);
    }
    if (const double size = row->work.features[axis].number; size > 0) lines[label].emplace(size, row);
  }
  return mapped(lines, [&](const auto& line) {
    return Curve{short_name(rows[0]->work.features[axis].name), line.first, {line.second.begin(), line.second.end()}};
  });
}

}  // namespace

Survey::Survey(const Store& store, Table stored) : table(std::move(stored)) {
  std::map<std::string, std::pair<std::string, std::string>> waiting;
  store.for_each_row(table, [&](Row row, std::string_view /*file*/) {
    const Statistics times(row);
    std::optional<Workload> work = times.latency ? std::optional(Workload(table.kernel, row)) : std::nullopt;
    const double threads = number_in(row[column::kThreads]).value_or(0);
    row.set(column::kThreads, "");
    std::string identity = identity_of(table.kernel, row);
    if (work)
      timed.push_back({std::move(*work), row.unmeasured(), spell_row(row), std::move(identity),
                       times.latency.value_or(0), times.deviation.value_or(0), threads});
    else
      waiting[identity] = {spell_row(row),
                           row[column::kNote].empty() ? "it has not been measured" : row[column::kNote]};
  });
  for (const Timed& row : timed) waiting.erase(row.identity);
  for (auto& [identity, gap] : waiting) unmeasured.push_back(std::move(gap));
}

std::vector<Curve> Survey::curves() const {
  std::map<std::string, Rows> families;
  for (const Timed& row : timed) families[Family::key_of(row.work)].push_back(&row);
  std::vector<Curve> all;
  for (const auto& [key, rows] : families) {
    const std::vector<size_t> features = free_features(rows);
    std::vector<Curve> best;
    for (const size_t axis : features) {
      // A later size must be clearly better, since the first is usually the tokens.
      std::vector<Curve> curves = curves_along(rows, features, axis);
      if (!curves.empty() && (best.empty() || 2 * curves.size() < best.size())) best = std::move(curves);
    }
    std::ranges::move(best, std::back_inserter(all));
  }
  return all;
}

}  // namespace kw::perfdb
