#include "perfdb/rows/table_files.h"

#include <cmath>

#include "perfdb/rows/slots.h"
#include "support/fail.h"
#include "support/files.h"
#include "support/text.h"

namespace kw::perfdb {
namespace {

namespace fs = std::filesystem;
using namespace column;

/// 1,256 that a spreadsheet has saved as 1256.
bool has_lost_its_comma(const Tensors& tensors) {
  if (tensors.outputs.size() != 1 || tensors.outputs[0].shape.size() != 1 || tensors.inputs[0].shape.size() != 2)
    return false;
  const int64_t size = tensors.outputs[0].shape[0];
  const auto any_input_has = [&](int64_t wanted) {
    return std::ranges::any_of(tensors.inputs, [&](const Slot& slot) {
      return std::ranges::count(slot.shape, wanted) > 0 || slot.elements() == static_cast<double>(wanted);
    });
  };
  return size / 1000 == tensors.inputs[0].shape[0] && any_input_has(size % 1000) && !any_input_has(size);
}

/// 1.024 is 1024 with its thousands grouped.
bool is_a_count(const std::string& cell) {
  const double value = number_in(cell).value_or(-1);
  return value >= 0 && value < 0x1p63 && value == std::floor(value);
}

void require_table_columns(const CsvFile& file, const std::string& kernel) {
  if (file.has(kMessageBytes) || (kernel.starts_with("hcom_") && !file.has(kInputShapes))) {
    for (const char* name : {kMessageBytes, "num_devices", "dtype", "topology_tier", kDuration})
      file.require_any({name});
    return;
  }
  for (const char* name : {kInputShapes, kInputTypes, kOutputShapes}) file.require_any({name});
  file.require_any({kAverage, kProfileMean, kDuration, "MicroBench Duration(us)"});
  if (file.has("Batch") && file.has("Num Heads")) file.require_any({"Seq Len"});
}

}  // namespace

std::string kernel_type_of(const fs::path& table) { return from_file_name(table.stem().string()); }

void check_row(Row& row) {
  for (auto& [name, cell] : row.cells) {
    if (name == kInputShapes || name == kOutputShapes) {
      cell = reading(fmt::format("`{}`", name), [&] { return spell_shapes(parse_shapes(cell)); });
    } else if (role_of(name) == Role::duration && !is_blank(cell) && number_in(cell).value_or(-1) < 0) {
      fail("`{}` is `{:.40}`, which is not a time", name, cell);
    } else if ((name == kMessageBytes || name == "num_devices") && !is_a_count(cell)) {
      fail("`{}` is `{:.40}`, which is not a count", name, cell);
    }
  }
  check_types(row);
  if (has_lost_its_comma(Tensors(row)))
    fail("`{}` is {}, as if a spreadsheet had taken a shape for a number; open the column as text", kOutputShapes,
         row[kOutputShapes]);
}

FileSummary read_rows(const CsvFile& file, const RowSink& take) {
  if (is_a_profile(file)) return read_profile(file, take);
  const std::string kernel = kernel_type_of(file.path());
  require_table_columns(file, kernel);
  file.for_each_row([&](Row& row) {
    check_row(row);
    if (!row.has(kMessageBytes) && lacks_tensors(row))
      fail("it has neither shapes nor types; if it is a total or a remark, delete it");
    take(kernel, row);
  });
  FileSummary summary{.columns = file.columns()};
  std::erase(summary.columns, "");
  return summary;
}

}  // namespace kw::perfdb
