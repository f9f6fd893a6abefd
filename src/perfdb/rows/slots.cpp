#include "perfdb/rows/slots.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "numeric/dtype.h"
#include "ops/framework/settings.h"
#include "support/fail.h"
#include "support/ranges.h"
#include "support/text.h"

namespace kw::perfdb {
namespace {

constexpr size_t kMostAxes = 32;

/// The bytes of each type that the language lacks. A string, a resource or a variant is only a handle.
const std::map<std::string_view, double>& other_types() {
  static const std::map<std::string_view, double> bytes{{"COMPLEX32", 4},
                                                        {"COMPLEX64", 8},
                                                        {"COMPLEX128", 16},
                                                        {"DT_FLOAT4_E2M1", 0.5},
                                                        {"DT_FLOAT4_E1M2", 0.5},
                                                        {"DT_FLOAT6_E2M3", 0.75},
                                                        {"DT_FLOAT6_E3M2", 0.75},
                                                        {"DT_FLOAT8_E8M0", 1},
                                                        {"INT4", 0.5},
                                                        {"INT2", 0.25},
                                                        {"UINT2", 0.25},
                                                        {"UINT1", 0.125},
                                                        {"QINT8", 1},
                                                        {"QUINT8", 1},
                                                        {"QINT16", 2},
                                                        {"QUINT16", 2},
                                                        {"QINT32", 4},
                                                        {"STRING", 8},
                                                        {"RESOURCE", 8},
                                                        {"VARIANT", 8},
                                                        {"DT_UNDEFINED", 2}};
  return bytes;
}

std::string_view without(std::string_view prefix, std::string_view name) {
  return name.substr(name.starts_with(prefix) ? prefix.size() : 0);
}

std::optional<double> bytes_of_type(std::string_view type) {
  if (const DTypeInfo* ours = find_by(kDTypeTable, &DTypeInfo::ascend, type)) return ours->bytes;
  return other_types().contains(type) ? std::optional(other_types().at(type)) : std::nullopt;
}

std::vector<std::string_view> fields_of(std::string_view cell) { return ops::split(trimmed(cell, " \t\""), ";"); }

std::string canonical_format(std::string_view name) {
  if (name == "ND") return "ND";
  const std::string format(without("FORMAT_", upper_case(trimmed(name))));
  return format == "NONE" || format == "UNDEFINED" ? "NULL" : is_blank(format) ? "" : format;
}

Slots slots_in(const Row& row, const char* shapes, const char* types, const char* formats) {
  std::vector<Shape> parsed = parse_shapes(row[shapes]);
  Slots slots;
  slots.reserve(parsed.size());
  for (Shape& shape : parsed) slots.push_back({std::move(shape)});
  const auto fill = [&](const char* name, std::string Slot::* member, std::string (*canonical)(std::string_view)) {
    const std::vector<std::string_view> fields = fields_of(row[name]);
    for (size_t i = 0; i < std::min(fields.size(), slots.size()); ++i) slots[i].*member = canonical(fields[i]);
  };
  fill(types, &Slot::type, canonical_type);
  fill(formats, &Slot::format, canonical_format);
  return slots;
}

void write_slots(const Slots& slots, Row& row, const char* shapes, const char* types, const char* formats) {
  row.set(shapes, spell_shapes(mapped(slots, &Slot::shape)));
  row.set(types, fmt::to_string(fmt::join(mapped(slots, &Slot::type), ";")));
  row.set(formats, fmt::to_string(fmt::join(mapped(slots, &Slot::format), ";")));
}

}  // namespace

double Slot::elements() const {
  return shape.empty() ? 0 : std::accumulate(shape.begin(), shape.end(), 1.0, [](double product, int64_t size) {
    return product * static_cast<double>(size);
  });
}

std::vector<Shape> parse_shapes(std::string_view cell) {
  std::vector<Shape> shapes;
  for (std::string_view field : fields_of(cell)) {
    Shape& shape = shapes.emplace_back();
    field = trimmed(field, " \t()[]");
    if (is_blank(field) || upper_case(field) == "NULL") continue;
    const std::vector<std::string_view> parts = ops::split(field, ",");
    shape.reserve(parts.size());
    for (const std::string_view& part : parts) {
      if (part.empty() && &part == &parts.back()) continue;  // as in (8,)
      if (const int64_t value = number_in<int64_t>(part).value_or(-1); value >= 0) {
        shape.push_back(value);
        continue;
      }
      for (const std::string_view size : ops::split(trimmed(part), " ")) {
        const int64_t value = number_in<int64_t>(size).value_or(-1);
        if (value < 0)
          fail("`{:.60}` is not a list of shapes such as 4,8;8{}", cell,
               number_in(size).value_or(0) > 0 ? ". If a spreadsheet took it for a number, open the column as text"
                                               : "");
        shape.push_back(value);
      }
    }
    if (shape.size() > kMostAxes || Slot{shape}.elements() > 0x1p63)
      fail("a shape may have {} axes and 2^63 elements, but `{:.60}` has more", kMostAxes, field);
  }
  return shapes;
}

std::string spell_shapes(const std::vector<Shape>& shapes) {
  std::string text;
  for (const Shape& shape : shapes) {
    if (&shape != shapes.data()) text += ';';
    for (const int64_t& size : shape) (&size == shape.data() ? text : text += ',') += fmt::format_int(size).c_str();
  }
  return text;
}

Tensors::Tensors(const Row& row)
    : inputs(slots_in(row, column::kInputShapes, column::kInputTypes, column::kInputFormats)),
      outputs(slots_in(row, column::kOutputShapes, column::kOutputTypes, column::kOutputFormats)) {}

void Tensors::write_to(Row& row) const {
  write_slots(inputs, row, column::kInputShapes, column::kInputTypes, column::kInputFormats);
  write_slots(outputs, row, column::kOutputShapes, column::kOutputTypes, column::kOutputFormats);
}

double Tensors::bytes() const {
  double sum = 0;
  for (const Slots* slots : {&inputs, &outputs})
    for (const Slot& slot : *slots) sum += slot.elements() * element_bytes(slot.type);
  return sum;
}

std::string canonical_type(std::string_view name) {
  if (bytes_of_type(name)) return std::string(name);
  std::string upper = upper_case(trimmed(name));
  if (is_blank(upper)) return "";
  const std::string_view bare = without("DT_", upper);
  if (bare == "FP16") return profiler_name(f16);
  for (const DTypeInfo& ours : kDTypeTable)
    if (bare == without("DT_", ours.ascend) || bare == upper_case(ours.name)) return std::string(ours.ascend);
  for (const auto& [other, bytes] : other_types())
    if (bare == without("DT_", other)) return std::string(other);
  return bare == "NONE" || bare == "NULL" || bare == "UNKNOWN" ? "DT_UNDEFINED" : upper;
}

std::string profiler_name(DType dtype) { return std::string(info_of(dtype).ascend); }

std::optional<DType> dtype_of(const std::string& type) {
  const DTypeInfo* ours = find_by(kDTypeTable, &DTypeInfo::ascend, std::string_view(type));
  return ours == nullptr ? std::nullopt : std::optional(ours->dtype);
}

double element_bytes(const std::string& type) { return bytes_of_type(type).value_or(2); }

void check_type(std::string_view name) {
  if (const std::string type = canonical_type(name); !type.empty() && !bytes_of_type(type))
    fail("there is no type `{:.40}`; the profiler's are DT_BF16, FLOAT16, FLOAT, INT8, INT32 and the like", name);
}

void check_types(const Row& row) {
  for (const char* name : {column::kInputTypes, column::kOutputTypes})
    for (const std::string_view type : fields_of(row[name])) check_type(type);
  if (row.has(column::kMessageBytes)) check_type(row["dtype"]);
}

bool lacks_tensors(const Row& row) {
  return row[column::kInputShapes].empty() && row[column::kInputTypes].empty() && row[column::kOutputShapes].empty();
}

std::string spell_row(const Row& row) {
  if (row.has(column::kMessageBytes)) return row[column::kMessageBytes] + " bytes";
  return row[column::kInputShapes] + "|" + row[column::kOutputShapes];
}

}  // namespace kw::perfdb
