// The part of the report that compares the rows that two datasets share.
#include <cmath>
#include <ranges>

#include "perfdb/report/chart.h"
#include "perfdb/report/survey.h"
#include "perfdb/rows/meaning.h"
#include "support/fail.h"

namespace kw::perfdb {
namespace {

/// How much slower a row must be to count as a regression, besides being beyond its noise.
constexpr double kRegression = 1.1;
constexpr size_t kMostListed = 50;

struct Compared {
  std::string kernel;
  const Timed* before;
  const Timed* after;

  double ratio() const { return after->latency / before->latency; }
  bool is_regression() const {
    return ratio() > kRegression &&
           after->latency - before->latency > 2 * std::hypot(before->deviation, after->deviation);
  }
};

using Key = std::pair<std::string_view, std::string>;

/// Columns that the other table lacks and that never change here, and so only label the file.
std::vector<std::string> labels_of(const Survey& survey, const Table& other) {
  std::vector<std::string> labels = survey.table.columns;
  std::erase_if(labels, [&](const std::string& name) {
    return role_of(name) != Role::key || std::ranges::count(other.columns, name) > 0 ||
           std::ranges::any_of(survey.timed,
                               [&](const Timed& row) { return row.keys[name] != survey.timed[0].keys[name]; });
  });
  return labels;
}

/// With the most threads that each was measured with.
std::map<Key, const Timed*> typical_rows(const Surveys& surveys, const Dataset& dataset, const Dataset& other) {
  std::map<Key, std::vector<const Timed*>> repeats;
  for (const Survey& survey : surveys) {
    const auto partner = std::ranges::find_if(surveys, [&](const Survey& each) {
      return each.table.dataset == other && each.table.kernel == survey.table.kernel;
    });
    if (survey.table.dataset != dataset || partner == surveys.end()) continue;
    const std::vector<std::string> labels = labels_of(survey, partner->table);
    for (const Timed& row : survey.timed) {
      Row keys = row.keys;
      for (const std::string& name : labels) keys.set(name, "");
      repeats[{survey.table.kernel, identity_of(survey.table.kernel, keys)}].push_back(&row);
    }
  }
  std::map<Key, const Timed*> typical;
  for (auto& [key, rows] : repeats) {
    const double threads = std::ranges::max(rows, {}, &Timed::threads)->threads;
    std::erase_if(rows, [&](const Timed* row) { return row->threads < threads; });
    std::ranges::sort(rows, {}, &Timed::latency);
    typical.emplace(key, rows[(rows.size() - 1) / 2]);
  }
  return typical;
}

/// Of repeats, the median one stands for a row.
std::vector<Compared> compare(const Surveys& surveys, const Dataset& before, const Dataset& after) {
  const std::map<Key, const Timed*> earlier = typical_rows(surveys, before, after);
  std::vector<Compared> shared;
  for (const auto& [key, row] : typical_rows(surveys, after, before))
    if (earlier.contains(key)) shared.push_back({std::string(key.first), earlier.at(key), row});
  return shared;
}

std::string comparison_of(std::vector<Compared> rows, const Dataset& before, const Dataset& after) {
  if (rows.empty()) return "<p>Nothing can be compared: that needs two devices or versions with a row in common.";
  struct Totals {
    int64_t rows = 0, regressions = 0;
    double logarithms = 0;
  };
  std::map<std::string, Totals> totals;
  Chart chart{"Each shared row",
              "microseconds on " + before.label(),
              "time ratio (over 1 is slower)",
              560,
              340,
              {{"", Style::dots}, {"regression", Style::alarm}}};
  std::ranges::sort(rows, std::greater(), &Compared::ratio);
  std::string worst;
  for (const Compared& row : rows) {
    Totals& sums = totals[row.kernel];
    ++sums.rows;
    sums.logarithms += std::log(row.ratio());
    sums.regressions += row.is_regression() ? 1 : 0;
    chart.series[row.is_regression() ? 1 : 0].marks.push_back(
        {row.before->latency, row.ratio(), row.after->tip(row.kernel)});
    if (row.is_regression() && chart.series[1].marks.size() <= kMostListed)
      worst += fmt::format("\n<tr><td>{}<td class=text>{}<td>{:.4g}<td>{:.4g}<td class=regression>{:.2f}",
                           escaped(row.kernel), escaped(row.after->shapes), row.before->latency, row.after->latency,
                           row.ratio());
  }
  const size_t regressions = chart.series[1].marks.size();
  const auto [first, last] = std::ranges::minmax(rows, {}, [](const Compared& row) { return row.before->latency; });
  chart.series.push_back({"", Style::guide, {{first.before->latency, 1}, {last.before->latency, 1}}});
  std::string html = fmt::format(
      "<p><b>{}</b> against <b>{}</b>: {} shared rows. Regressions: <b>{}</b>. A regression is over {:.0f}% slower, "
      "and by more "
      "than twice the samples' deviation.</p>{}<table><tr><th>kernel type<th>rows<th>time ratio, geometric "
      "mean<th>regressions",
      escaped(after.label()), escaped(before.label()), rows.size(), regressions, 100 * (kRegression - 1), chart.html());
  for (const auto& [kernel, sums] : totals)
    html += fmt::format("\n<tr><td>{}<td>{}<td>{:.2f}<td{}>{}", escaped(kernel), sums.rows,
                        std::exp(sums.logarithms / static_cast<double>(sums.rows)),
                        sums.regressions > 0 ? " class=regression" : "", sums.regressions);
  html += "</table>";
  if (worst.empty()) return html;
  return html +
         fmt::format(
             "<details open><summary>The worst regressions</summary><table><tr><th>kernel type<th class=text>shapes"
             "<th>us before<th>us after<th>ratio{}</table></details>",
             worst);
}

/// By its label, or the latest version of a device.
Dataset dataset_named(const std::vector<Dataset>& datasets, const std::string& name) {
  std::vector<std::string> labels;
  for (const Dataset& dataset : datasets) {
    if (dataset.label() == name) return dataset;
    labels.push_back(dataset.label());
  }
  for (const Dataset& dataset : std::views::reverse(datasets))
    if (dataset.device == name) return dataset;
  fail("there is no `{}` to compare; there are: {}", name, fmt::join(labels, ", "));
}

}  // namespace

std::string comparison_html(const Surveys& surveys, const std::vector<Dataset>& datasets,
                            const std::vector<std::string>& names) {
  if (!names.empty()) {
    const Dataset before = dataset_named(datasets, names.at(0)), after = dataset_named(datasets, names.at(1));
    return comparison_of(compare(surveys, before, after), before, after);
  }
  // Two versions of one device say more than two devices.
  for (const bool same_device : {true, false})
    for (size_t after = datasets.size(); after-- > 0;)
      for (size_t before = after; before-- > 0;)
        if ((datasets[before].device == datasets[after].device) == same_device)
          if (std::vector<Compared> rows = compare(surveys, datasets[before], datasets[after]); !rows.empty())
            return comparison_of(std::move(rows), datasets[before], datasets[after]);
  return comparison_of({}, {}, {});
}

}  // namespace kw::perfdb
