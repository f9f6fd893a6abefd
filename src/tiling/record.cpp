#include "tiling/record.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "numeric/dtype.h"
#include "ops/framework/settings.h"
#include "support/fail.h"

namespace kw::plan {
namespace {

using Kind = Field::Kind;

int64_t bytes_of(const Field& field) { return field.kind == Kind::flag ? 1 : field.kind == Kind::real ? 4 : 8; }

float real_of(const Field& field) { return std::bit_cast<float>(static_cast<uint32_t>(field.values[0])); }

io::Json json_of(const Field& field) {
  if (field.kind == Kind::real) return real_of(field);
  if (field.kind == Kind::flag) return field.values[0] != 0;
  if (field.kind != Kind::list) return field.values[0];
  std::vector<int64_t> values = field.values;
  while (!values.empty() && values.back() == 0) values.pop_back();
  return values;
}

std::string c_value(const Field& field) {
  if (field.kind == Kind::real) return fmt::format("{:.9e}f", real_of(field));
  const io::Json value = json_of(field);
  if (field.kind != Kind::list) return io::dump(value);
  return value.empty() ? "{0}" : fmt::format("{{{}}}", fmt::join(value.get<std::vector<int64_t>>(), ", "));
}

int64_t integer_in(const io::Json& value, const io::Fields& fields, std::string_view name) {
  if (!value.is_number_integer() || (value.is_number_unsigned() && value.get<uint64_t>() > INT64_MAX))
    fields.error(name, "a 64-bit integer");
  return value;
}

}  // namespace

Record::Record(std::string_view type, std::initializer_list<std::pair<Kind, std::string_view>> runs) : type_(type) {
  for (const auto& [kind, names] : runs)
    for (const std::string_view name : ops::split(names, " ")) fields_.push_back({name, kind});
}

size_t Record::place_of(std::string_view name) const {
  const auto found = std::ranges::find(fields_, name, &Field::name);
  if (found == fields_.end()) fail("{} has no field `{}`", type_, name);
  return found - fields_.begin();
}

void Record::set_real(std::string_view name, float value) { (*this)[name] = std::bit_cast<uint32_t>(value); }

std::string Record::packed() const {
  std::string bytes;
  for (const Field& field : fields_) {
    if (field.kind == Kind::beside) continue;
    bytes.resize(round_up(std::ssize(bytes), bytes_of(field)));
    for (const int64_t& value : field.values) bytes.append(reinterpret_cast<const char*>(&value), bytes_of(field));
  }
  return bytes;
}

void Record::unpack(std::string_view bytes) {
  if (bytes.size() != packed().size())
    fail("the record has {} bytes and is not JSON, but a packed {} has {}, with each field aligned to its size",
         bytes.size(), type_, packed().size());
  int64_t offset = 0;
  for (Field& field : fields_) {
    if (field.kind == Kind::beside) continue;
    offset = round_up(offset, bytes_of(field));
    for (int64_t& value : field.values) {
      value = 0;
      std::memcpy(&value, bytes.data() + offset, bytes_of(field));
      offset += bytes_of(field);
    }
  }
}

io::Json Record::json() const {
  io::Json json = io::Json::object();
  for (const Field& field : fields_) json[std::string(field.name)] = json_of(field);
  return json;
}

void Record::assign(const io::Json& json) {
  const io::Fields given(json, "the record");
  for (Field& field : fields_) {
    const std::string name(field.name);
    if (field.kind == Kind::beside && !json.contains(name)) continue;
    if (field.kind == Kind::real) {
      set_real(name, given.at(name.c_str(), &io::Json::is_number, "a number"));
    } else if (field.kind == Kind::flag) {
      field.values[0] = given.at(name.c_str(), &io::Json::is_boolean, "true or false") == true ? 1 : 0;
    } else if (field.kind == Kind::list) {
      const io::Json& items = given.at(name.c_str(), &io::Json::is_array, "a list");
      if (items.size() > kListLength) given.error(name, fmt::format("a list of at most {}", kListLength));
      for (size_t i = 0; i < kListLength; ++i)
        field.values[i] = i < items.size() ? integer_in(items[i], given, name) : 0;
    } else {
      field.values[0] = integer_in(given.at(name.c_str(), &io::Json::is_number, "a 64-bit integer"), given, name);
    }
  }
}

std::string Record::header() const {
  std::string members, values, beside;
  for (const Field& field : fields_) {
    if (field.kind == Kind::beside) {
      beside += fmt::format("static const int64_t k{}_{} = {};\n", type_, field.name, field.values[0]);
      continue;
    }
    const char* type = field.kind == Kind::real ? "float" : field.kind == Kind::flag ? "bool" : "int64_t";
    members +=
        fmt::format("  {} {}{};\n", type, field.name, field.kind == Kind::list ? fmt::format("[{}]", kListLength) : "");
    values += fmt::format("  /* {} */ {},\n", field.name, c_value(field));
  }
  return fmt::format(
      "/* Written by kernwright plan. */\n#pragma once\n\n#include <stdbool.h>\n#include <stdint.h>\n\n"
      "typedef struct {{\n{1}}} {0};\n\nstatic const {0} k{0} = {{\n{2}}};\n{3}",
      type_, members, values, beside);
}

}  // namespace kw::plan
