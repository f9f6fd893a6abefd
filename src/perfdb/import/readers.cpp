#include "perfdb/import/readers.h"

#include <cmath>

#include "numeric/dtype.h"
#include "support/fail.h"
#include "support/text.h"

namespace kw::perfdb {

std::string in_lower_case(std::string column) {
  if (column.find(' ') == std::string::npos)
    std::ranges::transform(column, column.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return column;
}

void lower_names(Row& row) {
  for (auto& [name, cell] : row.cells) name = in_lower_case(std::move(name));
}

int64_t size_in(const Row& row, const char* column, int64_t least) {
  // Some of their names differ from ours only in spelling, and have become ours.
  const std::string name = row.has(column) ? column : canonical_name(column);
  if (!row.has(name)) fail("it has no column `{}`", column);
  const double value = number_in(row[name]).value_or(-1);
  if (!(value >= static_cast<double>(least) && value <= 0x1p40 && value == std::floor(value)))
    fail("`{}` is `{:.40}`, which is not a whole number from {} up", column, row[name], least);
  return static_cast<int64_t>(value);
}

std::string microseconds_in(const Row& row, const std::string& column) {
  const double value = number_in(row[column]).value_or(-1);
  if (value < 0 || !std::isfinite(value)) fail("`{}` is `{:.40}`, which is not a time", column, row[column]);
  return fmt::format("{:.7g}", 1000 * value);
}

}  // namespace kw::perfdb
