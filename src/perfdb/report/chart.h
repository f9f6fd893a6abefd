// A chart with two logarithmic axes, as SVG.
#pragma once

#include <string>
#include <vector>

#include "support/markup.h"

namespace kw::perfdb {

struct Mark {
  double x, y;
  std::string tip{};
};

enum class Style : uint8_t { dots, line, guide, faint, alarm };

struct Series {
  std::string name;  ///< In the legend, unless it is empty.
  Style style;
  std::vector<Mark> marks{};
};

struct Chart {
  /// A figure with its caption and legend. A series of very many dots is thinned.
  std::string html() const;

  std::string title, x_name, y_name;
  int width, height;
  std::vector<Series> series{};
};

}  // namespace kw::perfdb
