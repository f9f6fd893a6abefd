// A report as a picture. Each buffer is a box: its life runs across, and its addresses upward.
#include "chip/report.h"
#include "support/markup.h"

namespace kw::chip {
namespace {

constexpr double kPageWidth = 960, kMargin = 12, kMapWidth = kPageWidth - 2 * kMargin, kMapHeight = 200;
constexpr double kLineHeight = 20, kLetterWidth = 6.5, kLabelHeight = 13;
/// Neighbouring lines then differ most in hue.
constexpr int kHueStep = 137;

class Page {
 public:
  void line(const std::string& text, bool is_bold = false) {
    top_ += kLineHeight;
    svg_ += fmt::format("<text x=\"{}\" y=\"{}\" font-size=\"13\"{}>{}</text>\n", kMargin, top_ - 5,
                        is_bold ? R"( font-weight="bold")" : "", escaped(text));
  }

  void map(const triton::BufferUse& use) {
    int first = INT32_MAX, last = 0;
    int64_t end = use.capacity;
    for (const triton::PlacedTile& placed : use.placed) {
      first = std::min(first, placed.first);
      last = std::max(last, placed.last);
      end = std::max(end, placed.offset + placed.tile.bytes);
    }
    const auto x = [&](int step) { return kMargin + kMapWidth * (step - first) / (last + 1 - first); };
    const auto y = [&](int64_t address) {
      return top_ + kMapHeight * (1 - static_cast<double>(address) / static_cast<double>(end));
    };
    svg_ += fmt::format(R"(<rect x="{}" y="{}" width="{}" height="{}" fill="#eee"/>)", kMargin, top_, kMapWidth,
                        kMapHeight);
    for (const auto& [tile, from, to, offset] : use.placed)
      box(tile, x(from), y(offset + tile.bytes), x(to + 1) - x(from), y(offset) - y(offset + tile.bytes));
    svg_ +=
        fmt::format("<path d=\"M{} {:.1f}h{}\" stroke=\"#c00\" stroke-width=\"2\"><title>the capacity</title></path>\n",
                    kMargin, y(use.capacity), kMapWidth);
    top_ += kMapHeight + kLineHeight / 2;
  }

  std::string finished() const {
    return fmt::format(
        R"(<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {0} {1}" width="{0}" height="{1}" font-family="sans-serif">)"
        "<rect width=\"{0}\" height=\"{1}\" fill=\"#fff\"/>\n{2}</svg>\n",
        kPageWidth, top_ + kMargin, svg_);
  }

 private:
  void box(const triton::LiveTile& tile, double left, double top, double width, double height) {
    const ir::Location& at = tile.location;
    svg_ += fmt::format(
        R"svg(<rect x="{:.1f}" y="{:.2f}" width="{:.1f}" height="{:.2f}" fill="hsl({},60%,78%)" stroke="#222" stroke-width="0.5">)svg"
        "<title>{}</title></rect>\n",
        left, top, width, height, at.line % 360 * kHueStep % 360,
        escaped(fmt::format("{}:{}: {}, {} bytes", at.file, at.line, tile.what, tile.bytes)));
    for (const std::string& label : {fmt::format("{}: {}", at.line, tile.what), std::to_string(at.line)}) {
      if (height < kLabelHeight || width < kLetterWidth * static_cast<double>(label.size())) continue;
      svg_ += fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="middle" dy="0.35em" font-size="11">{}</text>)",
                          left + width / 2, top + height / 2, escaped(label));
      return;
    }
  }

  std::string svg_;
  double top_ = 0;
};

}  // namespace

std::string as_svg(const Report& report) {
  Page page;
  page.line(fmt::format(
      "On {}. Time runs across and addresses upward. Numbers are source lines, and the red line is the capacity.",
      report.target.name));
  for (const KernelReport& kernel : report.kernels) {
    page.line(title_of(kernel), true);
    page.line(cores_of(report, kernel));
    for (const triton::BufferUse& use : kernel.buffers) {
      if (use.placed.empty()) continue;
      page.line(summary_of(use));
      page.map(use);
    }
  }
  page.line(roofline_of(report));
  return page.finished();
}

}  // namespace kw::chip
