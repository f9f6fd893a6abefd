#include "perfdb/report/chart.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace kw::perfdb {
namespace {

constexpr size_t kMostDots = 600;
constexpr double kLeft = 56, kBottom = 38, kMargin = 12;
// Okabe and Ito's colours, which people with colour blindness can tell apart.
constexpr std::array kColours{"#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#7a7a00", "#6a3d9a"};

std::string brief(double value) {
  const int thousands = std::clamp(static_cast<int>(std::floor(std::log10(value) / 3 + 1e-9)), 0, 5);
  return fmt::format("{:.3g}{}", value / std::pow(1000, thousands),
                     std::array{"", "k", "M", "G", "T", "P"}.at(thousands));
}

class Axis {
 public:
  Axis(const std::vector<Series>& all, double Mark::* member, double from, double to) : from_(from), to_(to) {
    for (const Series& series : all) {
      for (const Mark& mark : series.marks) {
        low_ = std::min(low_, std::log10(mark.*member));
        high_ = std::max(high_, std::log10(mark.*member));
      }
    }
    const double room = std::max(0.04 * (high_ - low_), (0.7 - (high_ - low_)) / 2);
    low_ -= room;
    high_ += room;
  }

  double place(double value) const { return std::lerp(from_, to_, (std::log10(value) - low_) / (high_ - low_)); }

  std::vector<double> ticks() const {
    std::vector<double> values;
    const int step = 1 + static_cast<int>(high_ - low_) / 8;
    for (int power = static_cast<int>(std::floor(low_)); power < high_; power += step)
      for (const double digit : high_ - low_ < 2.2 ? std::vector{1.0, 2.0, 5.0} : std::vector{1.0})
        if (const double at = power + std::log10(digit); at >= low_ && at <= high_) values.push_back(std::pow(10, at));
    return values;
  }

 private:
  double from_, to_;
  double low_ = HUGE_VAL, high_ = -HUGE_VAL;
};

std::string drawn(const Series& series, std::string_view colour, const Axis& x, const Axis& y) {
  std::string svg =
      fmt::format(R"(<g fill="{}" class="{}">)", colour,
                  std::array{"dots", "line", "guide", "faint", "alarm"}.at(static_cast<size_t>(series.style)));
  if (series.style == Style::line || series.style == Style::guide) {
    svg += fmt::format(R"(<polyline stroke="{}" points=")", colour);
    for (const Mark& mark : series.marks) svg += fmt::format("{:.1f},{:.1f} ", x.place(mark.x), y.place(mark.y));
    svg += "\"/>";
  }
  const size_t most = series.style == Style::faint ? kMostDots / 2 : kMostDots;
  for (size_t i = 0; series.style != Style::guide && i < std::min(series.marks.size(), most); ++i) {
    const Mark& mark = series.marks[i * series.marks.size() / std::min(series.marks.size(), most)];
    svg += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="2.2">{}</circle>)", x.place(mark.x), y.place(mark.y),
                       mark.tip.empty() ? "" : "<title>" + escaped(mark.tip) + "</title>");
  }
  return svg + "</g>";
}

}  // namespace

std::string Chart::html() const {
  std::vector<Series> shown = series;
  for (Series& each : shown)
    std::erase_if(each.marks,
                  [](const Mark& mark) { return !(mark.x > 0 && mark.y > 0 && std::isfinite(mark.x * mark.y)); });
  std::erase_if(shown, [](const Series& each) { return each.marks.empty(); });
  if (shown.empty()) return "";
  const double right = width - kMargin, bottom = height - kBottom;
  const Axis x(shown, &Mark::x, kLeft, right), y(shown, &Mark::y, bottom, kMargin);
  std::string svg, legend;
  for (const double tick : x.ticks())
    svg += fmt::format(R"(<path d="M{0:.1f} {1}V{2}"/><text x="{0:.1f}" y="{3}">{4}</text>)", x.place(tick), kMargin,
                       bottom, bottom + 14, brief(tick));
  for (const double tick : y.ticks())
    svg += fmt::format(R"(<path d="M{1} {0:.1f}H{2}"/><text class="y" x="{3}" y="{0:.1f}">{4}</text>)", y.place(tick),
                       kLeft, right, kLeft - 5, brief(tick));
  svg += fmt::format(R"svg(<text x="{}" y="{}">{}</text><text transform="translate(12 {})rotate(-90)">{}</text>)svg",
                     (kLeft + right) / 2, height - 6, escaped(x_name), (kMargin + bottom) / 2, escaped(y_name));
  size_t coloured = 0;
  for (const Series& each : shown) {
    const char* colour = each.style == Style::alarm   ? "#d11"
                         : each.style >= Style::guide ? "#888"
                                                      : kColours.at(coloured++ % kColours.size());
    svg += drawn(each, colour, x, y);
    if (!each.name.empty())
      legend += fmt::format(R"(<li><i style="background:{}"></i>{}</li>)", colour, escaped(each.name));
  }
  return fmt::format(
      R"(<figure style="width:{0}px"><figcaption>{2}</figcaption><svg viewBox="0 0 {0} {1}" role="img" aria-label="{2}">{3}</svg><ul>{4}</ul></figure>)"
      "\n",
      width, height, escaped(title), svg, legend);
}

}  // namespace kw::perfdb
