// Draws which core takes which part of a job.
#include <fmt/format.h>

#include "tiling/job.h"

namespace kw::plan {
namespace {

constexpr double kWidth = 960;
constexpr double kHeight = 720;
constexpr double kTop = 32;
/// In pixels. Anything smaller would be a blur.
constexpr double kLeastLoad = 4;
constexpr double kLeastLabel = 13;
/// Neighbouring cores then differ most in hue.
constexpr int64_t kGoldenAngle = 137;

std::string draw_share(const Work& work, const Share& share) {
  const auto x = [&](int64_t columns) {
    return kWidth * static_cast<double>(columns) / static_cast<double>(work.columns);
  };
  const auto y = [&](int64_t rows) { return kHeight * static_cast<double>(rows) / static_cast<double>(work.rows); };
  const Box& box = share.box;
  const double left = x(box.column), top = kTop + y(box.row), width = x(box.columns), height = y(box.rows);
  std::string svg = fmt::format(
      R"svg(<rect x="{:.2f}" y="{:.2f}" width="{:.2f}" height="{:.2f}" fill="hsl({},60%,75%)" fill-opacity="0.8" stroke="#222"><title>core {}: {} x {} from row {}, column {}</title></rect>)svg",
      left, top, width, height, share.core * kGoldenAngle % 360, share.core, box.rows, box.columns, box.row,
      box.column);
  std::string lines;
  for (int64_t row = work.load_rows; y(work.load_rows) >= kLeastLoad && row < std::min(box.rows, work.rows);
       row += work.load_rows)
    lines += fmt::format("M{:.2f} {:.2f}h{:.2f}", left, top + y(row), width);
  for (int64_t column = work.load_columns;
       x(work.load_columns) >= kLeastLoad && column < std::min(box.columns, work.columns); column += work.load_columns)
    lines += fmt::format("M{:.2f} {:.2f}v{:.2f}", left + x(column), top, height);
  if (!lines.empty()) svg += fmt::format(R"(<path d="{}" stroke="#fff" stroke-width="0.7"/>)", lines);
  if (width >= 2 * kLeastLabel && height >= kLeastLabel - 2)
    svg += fmt::format(R"(<text x="{:.2f}" y="{:.2f}" text-anchor="middle" dy="0.35em" font-size="11">{}</text>)",
                       left + width / 2, top + height / 2, share.core);
  return svg + "\n";
}

}  // namespace

std::string draw_svg(const Work& work) {
  const PlanSummary summary = summarise(work);
  std::string svg = fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {0} {1}" width="{0}" height="{1}" font-family="sans-serif">)"
      R"(<rect width="{0}" height="{2}" fill="#fff"/><rect y="{2}" width="{0}" height="{3}" fill="#ddd"/>)"
      R"(<text x="4" y="21" font-size="15">{4} x {5} {6}s on {7} of {8} cores. The busiest has {9}. White lines part the loads.</text>)"
      "\n",
      kWidth, kTop + kHeight, kTop, kHeight, work.rows, work.columns, work.unit, summary.cores_used, work.cores,
      summary.busiest);
  for (const Share& share : work.shares) svg += draw_share(work, share);
  return svg + "</svg>\n";
}

}  // namespace kw::plan
