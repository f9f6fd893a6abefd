// A serving plan as JSON, as a page, and as rows to measure.
#include <cmath>

#include "io/json.h"
#include "kernwright/serving.h"
#include "perfdb/grid/extend.h"
#include "perfdb/report/chart.h"
#include "perfdb/report/report.h"
#include "support/files.h"
#include "support/ranges.h"

namespace kw {
namespace {

using io::Json;
using namespace perfdb;

std::string described(const Layout& it) {
  std::string text = fmt::format("tp {}", it.tp);
  if (it.ep > 1) text += fmt::format(", ep {}", it.ep);
  if (it.ep * it.expert_tp > it.tp && it.expert_tp > 1) text += fmt::format(", expert tp {}", it.expert_tp);
  if (it.pp > 1) text += fmt::format(", pp {}", it.pp);
  return text + fmt::format(", dp {}, batch {}", it.dp, it.batch);
}

Json layout_json(const Layout& it) {
  return {{"tp", it.tp}, {"ep", it.ep}, {"expert_tp", it.expert_tp}, {"pp", it.pp}, {"dp", it.dp}, {"batch", it.batch}};
}

Json simulation_json(const Simulation& it) {
  const auto percentiles = [](const std::array<double, 3>& ms) {
    return Json{{"p50", ms[0]}, {"p90", ms[1]}, {"p99", ms[2]}};
  };
  return {{"ttft_ms", percentiles(it.ttft_ms)},
          {"tpot_ms", percentiles(it.tpot_ms)},
          {"requests", it.requests},
          {"share_within_limits", it.share_within_limits},
          {"requests_per_s", it.requests_per_s}};
}

Json served_json(const ServedLayout& it) {
  Json json = layout_json(it.layout);
  json["prefill"] = it.prefill ? layout_json(*it.prefill) : Json();
  for (const auto& [name, interval] : {std::pair<std::string, Bounded>("ttft_ms", it.ttft_ms),
                                       {"tpot_ms", it.tpot_ms},
                                       {"tokens_per_s_per_chip", it.tokens_per_s_per_chip}}) {
    json[name] = interval.value;
    json[name + "_interval"] = {interval.low, interval.high};
  }
  json.update({{"requests_per_s", it.requests_per_s},
               {"limited_by", it.limited_by},
               {"largest_part", it.largest_part},
               {"largest_share", it.largest_share},
               {"measured_share", it.measured_share},
               {"running", it.running},
               {"weight_bytes", it.weight_bytes},
               {"cache_bytes", it.cache_bytes},
               {"activation_bytes", it.activation_bytes},
               {"simulation", it.simulation ? simulation_json(*it.simulation) : Json()}});
  return json;
}

std::string cells_html(const char* tag, const std::vector<std::string>& cells) {
  std::string html = "<tr>";
  for (const std::string& cell : cells) html += fmt::format("<{0}>{1}</{0}>", tag, escaped(cell));
  return html + "</tr>\n";
}

std::string layouts_html(const std::vector<ServedLayout>& layouts) {
  const auto with_bounds = [](const Bounded& it) {
    return fmt::format("{:.4g} ({:.4g} to {:.4g})", it.value, it.low, it.high);
  };
  const auto percent = [](double share) { return fmt::format("{:.0f}%", 100 * share); };
  std::string html = "<table>" + cells_html("th", {"layout", "tokens/s for each chip", "first token, ms",
                                                   "each token, ms", "limited by", "largest part", "measured"});
  std::string simulated;
  for (const ServedLayout& it : layouts) {
    html += cells_html(
        "td", {describe(it), with_bounds(it.tokens_per_s_per_chip), with_bounds(it.ttft_ms), with_bounds(it.tpot_ms),
               it.limited_by, it.largest_part + ", " + percent(it.largest_share), percent(it.measured_share)});
    if (it.simulation)
      simulated += cells_html("td", {describe(it), fmt::format("{:.4g}", fmt::join(it.simulation->ttft_ms, ", ")),
                                     fmt::format("{:.4g}", fmt::join(it.simulation->tpot_ms, ", ")),
                                     percent(it.simulation->share_within_limits)});
  }
  if (!simulated.empty())
    html += "</table><h2>Simulation</h2><table>" +
            cells_html("th", {"layout", "first token, ms: p50, p90, p99", "each token, ms: p50, p90, p99",
                              "within the limits"}) +
            simulated;
  return html + "</table>";
}

std::string chart_html(const ServingPlan& plan) {
  Chart chart{"Throughput against latency",
              "ms for each token",
              "output tokens a second for each chip",
              760,
              420,
              {{"prefill together with decoding", Style::line},
               {"prefill apart", Style::line},
               {"the best within the limits", Style::alarm}}};
  const auto mark_of = [](const ServedLayout& it) {
    return Mark{it.tpot_ms.value, it.tokens_per_s_per_chip.value, describe(it)};
  };
  Series limit{"the limit", Style::guide};
  for (const ServedLayout& it : plan.frontier) {
    chart.series[it.prefill ? 1 : 0].marks.push_back(mark_of(it));
    limit.marks.push_back({plan.request.tpot_ms, it.tokens_per_s_per_chip.value});
  }
  chart.series[2].marks = mapped(plan.layouts, mark_of);
  chart.series.push_back(limit);
  return chart.html();
}

Row wanted_row(const WantedRow& it) { return {{it.cells.begin(), it.cells.end()}}; }

}  // namespace

std::string describe(const ServedLayout& layout) {
  return described(layout.layout) + (layout.prefill ? "; prefill " + described(*layout.prefill) : "");
}

std::string ServingPlan::json() const {
  Json json{{"layouts", mapped(layouts, served_json)}};
  if (layouts.empty()) json["reason"] = reason;
  json["frontier"] = mapped(frontier, served_json);
  json["wanted"] = mapped(wanted, [](const WantedRow& it) {
    return Json{{"part", it.part}, {"kernel", it.kernel}, {"cells", it.cells}, {"doubt", it.doubt}};
  });
  json["notes"] = notes;
  return io::dump(json, 2);
}

std::string ServingPlan::html() const {
  std::string page = page_head("Serving plan");
  page += fmt::format("<p>{} chips, with prompts of {} tokens and outputs of {}. Brackets hold 90% intervals.</p>\n",
                      request.chips, request.prompt, request.output);
  page += chart_html(*this) + "<h2>Layouts</h2>" +
          (layouts.empty() ? "<p>" + escaped(reason) + ".</p>" : layouts_html(layouts));
  if (!wanted.empty()) {
    page +=
        "<h2>Rows to measure</h2><table>" + cells_html("th", {"part", "kernel type", "shapes", "doubt, of its pass"});
    for (const WantedRow& it : wanted)
      page += cells_html(
          "td", {it.part, it.kernel, wanted_row(it)[column::kInputShapes], fmt::format("{:.1f}%", 100 * it.doubt)});
    page += "</table>";
  }
  for (const std::string& note : notes) page += "<p>Note: " + escaped(note) + ".</p>\n";
  return page + "</html>\n";
}

void ServingPlan::write_wanted(const std::string& folder) const {
  const RowSource source =
      rows_of_list(mapped(wanted, [](const WantedRow& it) { return std::pair(it.kernel, wanted_row(it)); }));
  make_folder(folder);
  if (!wanted.empty()) extend_folder(folder, source, source.kernels, {.rows = 0, .gib = 0});
}

}  // namespace kw
