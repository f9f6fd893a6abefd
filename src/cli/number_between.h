#pragma once

#include <fmt/format.h>

#include <CLI/App.hpp>

namespace kw::cli {

/// Unlike CLI::Range, it refuses NaN.
inline CLI::Validator number_between(double least, double most) {
  const auto complaint = [=](const std::string& text) -> std::string {
    if (const double value = std::strtod(text.c_str(), nullptr); value >= least && value <= most) return "";
    return fmt::format("`{}` is not a number from {:g} to {:g}", text, least, most);
  };
  return {complaint, ""};
}

}  // namespace kw::cli
