#include "perfdb/report/report.h"

#include <ranges>

#include "ops/framework/operator.h"
#include "perfdb/predict/peaks.h"
#include "perfdb/report/chart.h"
#include "perfdb/report/survey.h"
#include "support/fail.h"

namespace kw::perfdb {
namespace {

constexpr size_t kMostCurves = 5;

constexpr const char* kHead = R"(<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width,initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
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
)";
constexpr const char* kContents =
    R"(<nav><a href="#roofline">Roofline</a><a href="#comparison">Comparison</a><a href="#coverage">Coverage</a><a href="#curves">Latency curves</a></nav>
)";

auto surveys_of(const Surveys& surveys, const Dataset& dataset) {
  return surveys | std::views::filter([&](const Survey& survey) { return survey.table.dataset == dataset; });
}

std::string rooflines_of(const Surveys& surveys, const Dataset& dataset, const std::optional<Peaks>& peaks) {
  Chart gemms{dataset.label() + ": GEMMs and attention", "operations for each byte", "operations a second", 560, 340};
  Chart others{dataset.label() + ": the other kernels", "bytes", "bytes a second", 560, 340, {{"", Style::dots}}};
  double least = 1, most = 1000;
  bool has_int8 = false;
  for (const Survey& survey : surveys_of(surveys, dataset)) {
    Series& series = gemms.series.emplace_back(Series{survey.table.kernel, Style::dots});
    for (const Timed& row : survey.timed) {
      const double bytes = row.work.bytes(), flops = row.work.flops;
      if (!row.work.work_is_known || bytes == 0) continue;
      (flops > 0 ? series : others.series[0])
          .marks.push_back({flops > 0 ? flops / bytes : bytes, 1e6 * (flops > 0 ? flops : bytes) / row.latency,
                            row.tip(survey.table.kernel)});
      if (flops == 0) continue;
      least = std::min(least, flops / bytes);
      most = std::max(most, flops / bytes);
      has_int8 = has_int8 || (row.work.inputs.size() > 1 && element_bytes(row.work.inputs[1].type) == 1);
    }
  }
  const bool has_gemms = std::ranges::any_of(gemms.series, [](const Series& each) { return !each.marks.empty(); });
  if (peaks && peaks->bandwidth > 0) {
    for (const auto& [name, rate] :
         {std::pair("16-bit", has_gemms ? peaks->flops_16 : 0), {"int8", has_int8 ? peaks->int8_ops : 0}})
      gemms.series.push_back(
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
    gemms.title += " (roofs not known)";
  }
  return gemms.html() + others.html();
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
      series.marks.push_back({size, row->latency, is_shown ? row->tip(survey.table.kernel) : ""});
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

}  // namespace

std::string page_head(const char* title) { return kHead + fmt::format("<title>{0}</title>\n<h1>{0}</h1>\n", title); }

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
      page_head("Performance report") + kContents, rooflines, comparison_html(surveys, datasets, compared),
      coverage_of(surveys, datasets), curves);
}

}  // namespace kw::perfdb
