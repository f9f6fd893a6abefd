#include "ops/framework/signature.h"

#include <algorithm>
#include <cctype>
#include <span>

#include "numeric/dtype.h"
#include "ops/framework/settings.h"
#include "support/fail.h"

namespace kw::ops {
namespace {

template <typename Pairs, typename Key>
auto find_in(const Pairs& pairs, const Key& key) -> std::optional<typename Pairs::value_type::second_type> {
  for (const auto& [known, value] : pairs)
    if (known == key) return value;
  return std::nullopt;
}

template <typename Value>
Value known(const std::optional<Value>& value, std::string_view what) {
  if (!value) internal_error(fmt::format("nothing settles {}", what));
  return *value;
}

}  // namespace

const std::vector<TypeVariable>& type_variables() {
  constexpr const char* kFloats = "float32, float16 or bfloat16";
  constexpr const char* kCodes = "int8 or an 8-bit float";
  constexpr const char* kOperands = "int8 or a float of up to 32 bits";
  constexpr auto kIsCode = [](DType dtype) { return dtype == i8 || is_float8(dtype); };
  constexpr auto kIsOperand = [](DType dtype) { return dtype == i8 || is_float8(dtype) || is_wide_float(dtype); };
  static const std::vector<TypeVariable> variables{
      {'A', kOperands, kIsOperand, "dtype", "bfloat16"},
      {'B', kOperands, kIsOperand, "second_dtype", "bfloat16"},
      {'F', kFloats, is_wide_float, "dtype", "bfloat16"},
      {'G', kFloats, is_wide_float, "second_dtype", "float32"},
      {'H', "float16 or bfloat16", [](DType dtype) { return dtype == f16 || dtype == bf16; }, "dtype", "bfloat16"},
      {'N', "an integer type, float32, float16 or bfloat16",
       [](DType dtype) { return is_wide_float(dtype) || is_integer(dtype); }, "dtype", "bfloat16"},
      {'I', "int32 or int64", [](DType dtype) { return dtype == i32 || dtype == i64; }, "index_dtype", "int64"},
      {'J', "int32 or int64", [](DType dtype) { return dtype == i32 || dtype == i64; }, "table_dtype", "int32"},
      {'K', "any type", [](DType /*dtype*/) { return true; }, "cache_dtype", kSameAsDtype},
      {'M', "bool, int8 or uint8", [](DType dtype) { return dtype == boolean || dtype == i8 || dtype == u8; },
       "mask_dtype", "bool"},
      {'Q', kCodes, kIsCode, "dtype", "int8"},
      {'R', kCodes, kIsCode, "second_dtype", "int8"},
      {'T', "any type", [](DType /*dtype*/) { return true; }, "dtype", "bfloat16"},
      {'U', "any type", [](DType /*dtype*/) { return true; }, "other_dtype", "float32"}};
  return variables;
}

std::optional<int64_t> Bindings::size(std::string_view name) const { return find_in(sizes_, name); }
std::optional<DType> Bindings::type(char letter) const { return find_in(types_, letter); }

Quantities Bindings::quantities() const {
  Quantities all;
  for (const auto& [name, size] : sizes_) all.emplace(name, size);
  return all;
}

Formula::Formula(std::string_view text) {
  for (const std::string_view product : split(text, "+")) {
    Term& term = terms_.emplace_back();
    for (const std::string_view factor : split(product, "*")) {
      if (std::isdigit(factor[0]) != 0) {
        term.coefficient *= std::stoll(std::string(factor));
        continue;
      }
      term.factors.push_back(std::ranges::find(names_, factor) - names_.begin());
      if (term.factors.back() == names_.size()) names_.emplace_back(factor);
    }
  }
}

int64_t Formula::value(const Bindings& bindings, int64_t unbound) const {
  int64_t sum = 0;
  bool overflows = false;
  for (const Term& term : terms_) {
    int64_t product = term.coefficient;
    for (const size_t factor : term.factors)
      overflows |= __builtin_mul_overflow(product, bindings.size(names_[factor]).value_or(unbound), &product);
    overflows |= __builtin_add_overflow(sum, product, &sum);
  }
  if (overflows) fail("a size made of {} does not fit 64 bits", fmt::join(names_, ", "));
  return sum;
}

std::optional<int64_t> Formula::evaluate(const Bindings& bindings) const {
  for (const std::string& name : names_)
    if (!bindings.size(name)) return std::nullopt;
  return value(bindings, 0);
}

std::optional<double> Formula::evaluate(const Quantities& quantities) const {
  if (!std::ranges::all_of(names_, [&](const std::string& name) { return quantities.contains(name); })) return {};
  double sum = 0;
  for (const Term& term : terms_) {
    auto product = static_cast<double>(term.coefficient);
    for (const size_t factor : term.factors) product *= quantities.at(names_[factor]);
    sum += product;
  }
  return sum;
}

bool Formula::match(int64_t size, Bindings& bindings) const {
  const std::string* unbound = nullptr;
  for (const std::string& name : names_) {
    if (bindings.size(name)) continue;
    if (unbound != nullptr) return true;  // another tensor must settle one first
    unbound = &name;
  }
  const int64_t base = value(bindings, 0);
  if (unbound == nullptr) return base == size;
  const int64_t slope = value(bindings, 1) - base;
  if (size < base || (slope == 0 ? size != base : (size - base) % slope != 0)) return false;
  bindings.bind(*unbound, slope == 0 ? 0 : (size - base) / slope);
  return true;
}

Signature::Signature(std::string_view text)
    : name(text.substr(0, text.find_first_of("?+:"))), type_and_shape(text.substr(text.find(' ') + 1)) {
  const std::string_view marks = text.substr(name.size(), text.find(':') - name.size());
  is_optional = marks == "?";
  is_list = marks == "+";
  may_be_nz = text.ends_with(" or NZ");
  const std::vector<std::string_view> parts =
      split(std::string_view(type_and_shape).substr(0, type_and_shape.find(']')), "[, ");
  for (const TypeVariable& candidate : type_variables())
    if (parts[0] == std::string_view(&candidate.letter, 1)) variable = &candidate;
  if (variable == nullptr) fixed_type = known(dtype_named(parts[0]), text);
  for (const std::string_view part : std::span(parts).subspan(1)) {
    has_any_shape = has_any_shape || part == "*";
    has_leading_axes = has_leading_axes || part == "...";
    if (!part.empty() && part != "*" && part != "...") sizes.emplace_back(part);
  }
}

bool Signature::match(const Tensor& tensor, Bindings& bindings) const {
  if (variable != nullptr && !bindings.type(variable->letter)) {
    if (!variable->admits(tensor.dtype())) return false;
    bindings.bind(variable->letter, tensor.dtype());
  }
  return tensor.dtype() == dtype(bindings) && match_shape(tensor.shape(), bindings);
}

bool Signature::match_shape(const Shape& shape, Bindings& bindings) const {
  if (shape.size() > kMaxRank) return false;
  if (has_any_shape) return true;
  if (has_leading_axes ? shape.size() < sizes.size() : shape.size() != sizes.size()) return false;
  auto next = shape.end() - std::ssize(sizes);
  if (has_leading_axes && !bindings.leading)
    bindings.bind("t", element_count(bindings.leading.emplace(shape.begin(), next)));
  if (has_leading_axes && !std::ranges::equal(bindings.leading.value_or(Shape()), std::span(shape.begin(), next)))
    return false;
  return std::ranges::all_of(sizes, [&](const Formula& size) { return size.match(*next++, bindings); });
}

std::string Signature::explain(const Bindings& bindings) const {
  std::vector<std::string> facts;
  if (variable != nullptr) {
    const std::optional<DType> bound = bindings.type(variable->letter);
    facts.push_back(fmt::format("{} is {}", variable->letter, bound ? name_of(*bound) : variable->meaning));
  }
  if (has_any_shape) facts.push_back(fmt::format("* is up to {} axes", kMaxRank));
  if (has_leading_axes && bindings.leading) facts.push_back("... is " + to_string(*bindings.leading));
  for (const Formula& size : sizes)
    for (const std::string& symbol : size.names())
      if (const std::optional<int64_t> value = bindings.size(symbol))
        if (std::string fact = fmt::format("{} is {}", symbol, *value); std::ranges::count(facts, fact) == 0)
          facts.push_back(std::move(fact));
  return facts.empty() ? type_and_shape : fmt::format("{} ({})", type_and_shape, fmt::join(facts, "; "));
}

std::vector<std::string> Signature::names_in(const NamedTensors& tensors) const {
  std::vector<std::string> names;
  if (!is_list && tensors.contains(name)) names.push_back(name);
  while (is_list && tensors.contains(name + std::to_string(names.size())))
    names.push_back(name + std::to_string(names.size()));
  return names;
}

bool Signature::takes_hifloat8() const {
  return variable == nullptr ? fixed_type == hif8 : variable->admits(hif8) && !variable->admits(u8);
}

DType Signature::dtype(const Bindings& bindings) const {
  return variable == nullptr ? fixed_type : known(bindings.type(variable->letter), type_and_shape);
}

Shape Signature::shape(const Bindings& bindings) const {
  Shape shape = has_leading_axes ? known(bindings.leading, type_and_shape) : Shape();
  for (const Formula& size : sizes) shape.push_back(known(size.evaluate(bindings), type_and_shape));
  return shape;
}

}  // namespace kw::ops
