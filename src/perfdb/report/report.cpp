#include "perfdb/report/report.h"

#include <cmath>
#include <ranges>

#include "ops/framework/operator.h"
#include "perfdb/predict/peaks.h"
#include "perfdb/report/chart.h"
#include "perfdb/report/comparison.h"
#include "support/fail.h"

namespace kw::perfdb {
namespace {

using Style = Series::Style;
using Surveys = std::vector<Survey>;

constexpr size_t kMostCurves = 5;
constexpr size_t kMostListed = 50;

constexpr const char* kHead = R"(<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width,initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Kernwright performance report</title>
<style>
:root{color-scheme:light dark}
body{font:15px/1.45 system-ui,sans-serif;max-width:1160px;margin:2em auto;padding:0 1em;overflow-wrap:anywhere}
nav a{margin-right:1.2em} h2{margin-top:2em;border-bottom:1px solid #8884} summary{cursor:pointer;font-weight:600}
figure{display:inline-block;vertical-align:top;margin:.6em 16px .6em 0;max-width:100%} figcaption{font-weight:600}
figure ul{list-style:none;margin:0;padding:0 0 0 24px;font-size:12px} figure li{display:inline-block;margin-right:1em}
figure i{display:inline-block;width:9px;height:9px;border-radius:50%;margin-right:.35em}
svg text{font-size:11px;fill:currentColor;text-anchor:middle} svg text.y{text-anchor:end;dominant-baseline:middle}
svg path{stroke:#8883} polyline{fill:none;stroke-width:1.5} .dots{opacity:.65} .faint{opacity:.3}
table{border-collapse:collapse;margin:1em 0;font-variant-numeric:tabular-nums}
th,td{padding:.2em .8em;text-align:right;border-bottom:1px solid #8883} th:first-child,td:first-child,.text{text-align:left}
.regression{color:#d11;font-weight:600} meter{margin-left:.6em}
</style>
<h1>Performance report</h1>
<nav><a href="#roofline">Roofline</a><a href="#comparison">Comparison</a><a href="#coverage">Coverage</a><a href="#curves">Latency curves</a></nav>
)";

auto surveys_of(const Surveys& surveys, const Dataset& dataset) {
  return surveys | std::views::filter([&](const Survey& survey) { return survey.table.dataset == dataset; });
}

std::string tip_of(const std::string& kernel, const Timed& row) {
  return fmt::format("{} {:.80}: {:.4g} us", kernel, row.shapes, row.latency);
}

std::string rooflines_of(const Surveys& surveys, const Dataset& dataset, const std::optional<Peaks>& peaks) {
  Chart products{dataset.label() + ": products and attention", "operations for each byte", "operations a second", 560,
                 340};
  Chart others{dataset.label() + ": the other kernels", "bytes", "bytes a second", 560, 340, {{"", Style::dots}}};
  double least = 1, most = 1000;
  bool has_int8 = false;
  for (const Survey& survey : surveys_of(surveys, dataset)) {
    Series& series = products.series.emplace_back(Series{survey.table.kernel, Style::dots});
    for (const Timed& row : survey.timed) {
      const double bytes = row.work.bytes(), flops = row.work.flops;
      if (!row.work.work_is_known || bytes == 0) continue;
      (flops > 0 ? series : others.series[0])
          .marks.push_back({flops > 0 ? flops / bytes : bytes, 1e6 * (flops > 0 ? flops : bytes) / row.latency,
                            tip_of(survey.table.kernel, row)});
      if (flops == 0) continue;
      least = std::min(least, flops / bytes);
      most = std::max(most, flops / bytes);
      has_int8 = has_int8 || (row.work.inputs.size() > 1 && element_bytes(row.work.inputs[1].type) == 1);
    }
  }
  const bool has_products =
      std::ranges::any_of(products.series, [](const Series& each) { return !each.marks.empty(); });
  if (peaks && peaks->bandwidth > 0) {
    for (const auto& [name, rate] :
         {std::pair("16-bit", has_products ? peaks->flops_16 : 0), {"int8", has_int8 ? peaks->int8_ops : 0}})
      products.series.push_back(
          {fmt::format("{} roof, {:.3g} T/s", name, rate / 1e12),
           Style::guide,
           {{least, std::min(rate, least * peaks->bandwidth)}, {rate / peaks->bandwidth, rate}, {most, rate}}});
    if (const std::vector<Mark>& marks = others.series[0].marks; !marks.empty()) {
      const auto [first, last] = std::ranges::minmax(marks, {}, &Mark::x);
      others.series.push_back({fmt::format("main memory, {:.0f} GB/s; caches can beat it", peaks->bandwidth / 1e9),
                               Style::guide,
                               {{first.x, peaks->bandwidth}, {last.x, peaks->bandwidth}}});
    }
  } else {
    products.title += " (roofs not known)";
  }
  return products.html() + others.html();
}

std::string curves_of(const Survey& survey) {
  std::vector<Curve> curves = survey.curves();
  if (curves.empty()) return "";
  std::ranges::stable_sort(curves, std::greater(), [](const Curve& curve) { return curve.points.size(); });
  const std::string axis = curves[0].axis;
  const size_t longest = curves[0].points.size();
  std::erase_if(curves, [&](const Curve& curve) { return curve.axis != axis; });
  // Of those that are nearly as long as the longest, a few from the quickest to the slowest.
  const size_t count = std::ranges::count_if(
      curves, [&](const Curve& curve) { return curve.points.size() > std::max<size_t>(longest * 2 / 3, 1); });
  std::ranges::sort(std::span(curves).first(count), {},
                    [](const Curve& curve) { return curve.points.back().second->latency; });
  Chart chart{survey.table.kernel, axis, "microseconds", 360, 240, {{"", Style::faint}}};
  const size_t shown = std::min(count, kMostCurves);
  for (size_t i = 0, next = 0; i < curves.size(); ++i) {
    const bool is_shown = next < shown && i == next * (count - 1) / std::max<size_t>(shown - 1, 1);
    next += is_shown ? 1 : 0;
    Series& series = is_shown ? chart.series.emplace_back(Series{curves[i].label, Style::line}) : chart.series[0];
    for (const auto& [size, row] : curves[i].points)
      series.marks.push_back({size, row->latency, is_shown ? tip_of(survey.table.kernel, *row) : ""});
  }
  return chart.html();
}

std::string coverage_of(const Surveys& surveys, const std::vector<Dataset>& datasets) {
  std::map<std::string, std::map<Dataset, const Survey*>> kernels;
  for (const Survey& survey : surveys) kernels[survey.table.kernel][survey.table.dataset] = &survey;
  std::string html =
      "<p>Measured rows, out of those that are listed. <code>kernwright db audit</code> names the "
      "rest.<table><tr><th>kernel type";
  for (const Dataset& dataset : datasets) html += "<th>" + escaped(dataset.label());
  for (const auto& [kernel, tables] : kernels) {
    html += "\n<tr><td>" + escaped(kernel);
    for (const Dataset& dataset : datasets) {
      const Survey* survey = tables.contains(dataset) ? tables.at(dataset) : nullptr;
      html += survey == nullptr ? "<td>"
                                : fmt::format(R"(<td>{0} of {1}<meter value="{0}" max="{1}"></meter>)",
                                              survey->timed.size(), survey->timed.size() + survey->unmeasured.size());
    }
  }
  std::vector<std::string> absent;
  for (const ops::Operator& op : ops::registry())
    for (const std::string& kernel : op.kernel_types)
      if (!kernels.contains(kernel)) absent.push_back(kernel);
  html += "</table>";
  if (absent.empty()) return html;
  return html + fmt::format("<details><summary>{} kernel types that a sweep can run have no rows</summary>{}</details>",
                            absent.size(), fmt::join(absent, ", "));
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
        {row.before->latency, row.ratio(), tip_of(row.kernel, *row.after)});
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

std::string chosen_comparison(const Surveys& surveys, const std::vector<Dataset>& datasets,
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

}  // namespace

std::string report_html(const Store& store, const std::vector<std::string>& compared, const std::string& chip) {
  const std::vector<Dataset> datasets = store.datasets();
  if (datasets.empty()) fail("{} holds no rows", store.path());
  Surveys surveys;
  for (const Table& table : store.tables()) surveys.emplace_back(store, table);
  std::ranges::stable_sort(surveys, {}, [](const Survey& survey) { return survey.table.kernel; });

  std::string rooflines, curves;
  for (const Dataset& dataset : datasets) {
    const std::optional<Peaks> own = peaks_of(store, dataset.device, "");
    rooflines += rooflines_of(surveys, dataset, own ? own : peaks_of(store, dataset.device, chip));
    curves += "<details open><summary>" + escaped(dataset.label()) + "</summary>";
    for (const Survey& survey : surveys_of(surveys, dataset)) curves += curves_of(survey);
    curves += "</details>\n";
  }
  return fmt::format(
      "{}<h2 id=roofline>Roofline</h2><p>Each dot is a row; point at it for its shapes. Bytes are those that must be "
      "read or "
      "written once.</p>{}\n<h2 id=comparison>Comparison</h2>{}\n<h2 id=coverage>Coverage</h2>{}\n"
      "<h2 id=curves>Latency curves</h2><p>Each line varies one size. The other rows are grey.</p>{}</html>\n",
      kHead, rooflines, chosen_comparison(surveys, datasets, compared), coverage_of(surveys, datasets), curves);
}

}  // namespace kw::perfdb
