#include "ops/framework/settings.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <optional>
#include <ranges>

#include "numeric/dtype.h"
#include "numeric/number.h"
#include "runtime/tensor_access.h"
#include "support/fail.h"

namespace kw::ops {
namespace {

constexpr int64_t kMaxShapes = 1'000'000;

template <typename T>
T parse_number(const std::string& name, std::string_view text, std::string_view kind) {
  T value{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end()) fail("`{}` must be {}, not `{}`", name, kind, text);
  return value;
}

Shape parse_shape(const std::string& name, std::string_view text) {
  Shape shape;
  if (text.starts_with('[') && text.ends_with(']')) text = text.substr(1, text.size() - 2);
  if (text.empty()) return shape;
  for (const std::string_view size : split(text, "x,"))
    shape.push_back(parse_number<int64_t>(name, size, "sizes such as 2x3"));
  return shape;
}

std::optional<double> number_in(std::string_view text) {
  if (text == "true" || text == "True") return 1;
  if (text == "false" || text == "False") return 0;
  double value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc() && end == text.end() ? std::optional(value) : std::nullopt;
}

}  // namespace

std::vector<std::string_view> split(std::string_view text, const char* separators) {
  std::vector<std::string_view> parts;
  for (size_t begin = 0; begin <= text.size(); begin += parts.back().size() + 1)
    parts.push_back(text.substr(begin, text.find_first_of(separators, begin) - begin));
  return parts;
}

Attribute::Attribute(const char* signature, const char* meaning, const char* from_outputs)
    : Setting{"", "", meaning}, from_outputs(from_outputs) {
  constexpr std::array<std::string_view, 7> kTypeNames{"bool", "int", "size", "float", "str", "shape", "dtype"};
  const std::vector<std::string_view> words = split(signature, " ");
  const auto* const found = std::ranges::find(kTypeNames, words.size() > 1 ? words[1] : "");
  if (found == kTypeNames.end()) internal_error(fmt::format("the attribute `{}` has no known type", signature));
  name = words[0].substr(0, words[0].find_first_of("?:"));
  type = static_cast<Type>(found - kTypeNames.begin());
  if (words.size() > 2) default_value = words.back();
  is_required = default_value.empty() && !words[0].ends_with("?:");
}

Settings::Settings(const std::vector<Setting>& known, const std::vector<std::string>& assignments) {
  for (const Setting& setting : known) add(setting);
  for (const std::string& assignment : assignments) {
    const size_t equals = assignment.find('=');
    if (equals == std::string::npos) fail("`{}` is not a setting; write NAME=VALUE", assignment);
    set(assignment.substr(0, equals), assignment.substr(equals + 1));
  }
}

void Settings::set(const std::string& name, std::string text) {
  const auto entry = entries_.find(name);
  if (entry == entries_.end())
    fail("there is no setting `{}`; there are: {}", name, fmt::join(std::views::keys(entries_), ", "));
  entry->second = {std::move(text), true};
}

bool Settings::given(const std::string& name) const {
  const auto entry = entries_.find(name);
  return entry != entries_.end() && entry->second.given;
}

void Settings::forget_reads() const {
  for (const auto& [name, entry] : entries_) entry.was_read = false;
}

bool Settings::is(const std::string& name, std::string_view text) const {
  const std::string& own = entries_.at(name).text;
  return own == text || (number_in(own) && number_in(own) == number_in(text));
}

std::map<std::string, std::string> Settings::values() const {
  std::map<std::string, std::string> all;
  for (const auto& [name, entry] : entries_)
    if (!entry.text.empty()) all[name] = entry.text;
  return all;
}

const std::string& Settings::text(const std::string& name) const {
  const Entry& entry = entries_.at(name);
  if (entry.text.empty()) fail("`{}` needs a value; on the command line, give it with --set {}=VALUE", name, name);
  if (!entry.was_read) entry.was_read = true;  // a reference reads it again, on many threads
  return entry.text;
}

int64_t Settings::integer(const std::string& name, int64_t least) const {
  const auto value = parse_number<int64_t>(name, text(name), "a 64-bit integer");
  if (value < least) fail("`{}` must be at least {}, not {}", name, least, value);
  return value;
}

double Settings::real(const std::string& name) const { return parse_number<double>(name, text(name), "a number"); }

bool Settings::flag(const std::string& name) const {
  const std::string& value = text(name);
  if (value == "true" || value == "True" || value == "1") return true;
  if (value == "false" || value == "False" || value == "0") return false;
  fail("`{}` must be true or false, not `{}`", name, value);
}

Tensor Settings::scalar(const std::string& name, DType dtype) const {
  Tensor tensor = TensorAccess::constant(Tensor::zeros(dtype, {}));
  if (!is_integer(dtype)) {
    if (is_float(dtype) && overflows(real(name), dtype))
      fail("`{}` is {}, which {} cannot hold", name, text(name), name_of(dtype));
    tensor.set(0, dtype == boolean ? static_cast<double>(flag(name)) : real(name));
    return tensor;
  }
  const int64_t value = integer(name, least_integer(dtype));
  if (value > greatest_integer(dtype)) fail("`{}` is {}, which {} cannot hold", name, value, name_of(dtype));
  write_number(tensor.mutable_data(), dtype, Number::of_integer(value));
  return tensor;
}

Shape Settings::shape(const std::string& name) const { return parse_shape(name, text(name)); }

std::vector<Shape> Settings::shapes(const std::string& name) const {
  std::vector<Shape> shapes;
  for (const std::string_view part : split(text(name), ";")) {
    const size_t star = part.find('*');
    const int64_t copies =
        star == std::string_view::npos ? 1 : parse_number<int64_t>(name, part.substr(0, star), "a count before *");
    if (copies < 1 || copies > kMaxShapes - std::ssize(shapes))
      fail("`{}` must list from 1 to {} shapes", name, kMaxShapes);
    shapes.insert(shapes.end(), copies, parse_shape(name, part.substr(star + 1)));
  }
  return shapes;
}

std::string_view Settings::choice(const std::string& name, const std::vector<std::string_view>& choices) const {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  for (const std::string_view choice : choices)
    if (std::ranges::equal(choice, text(name), {}, lower, lower)) return choice;
  fail("`{}` must be one of {}, not `{}`", name, fmt::join(choices, ", "), text(name));
}

DType Settings::dtype(const std::string& name) const {
  if (const std::optional<DType> dtype = dtype_named(text(name))) return *dtype;
  fail("`{}` must be a type such as bfloat16, float16 or float32, not `{}`", name, text(name));
}

}  // namespace kw::ops
