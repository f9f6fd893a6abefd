#include "backend/triton/python.h"

#include <cmath>
#include <utility>

#include "support/fail.h"

namespace kw::triton {
namespace {

bool is_word_letter(unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; }

/// The names that a module defines itself begin with an underscore, or are here.
constexpr std::string_view kReserved =
    "False None True and as assert async await break class continue def del elif else except finally for from global "
    "if import in is lambda nonlocal not or pass raise return try while with yield abs bool dict float int len list "
    "max min range sum tuple os struct torch triton tl launch inputs KERNELS ERRORS INTERPRETED KEEP_NAN RuntimeError "
    "num_warps num_stages grid warmup";

}  // namespace

std::string string_literal(std::string_view text) {
  std::string source = "\"";
  for (const unsigned char letter : text) {
    if (letter == '"' || letter == '\\') source += '\\';
    source +=
        letter < ' ' || letter == 0x7f ? fmt::format("\\x{:02x}", letter) : std::string(1, static_cast<char>(letter));
  }
  return source + '"';
}

std::string torch_dtype(DType dtype) { return fmt::format("torch.{}", name_of(dtype == hif8 ? u8 : dtype)); }

std::string literal(Number number, DType dtype) {
  if (dtype == boolean) return number.integer() != 0 ? "True" : "False";
  if (!is_float(dtype)) return fmt::format("{}", integer_value(number, dtype));
  const double real = number.real();
  if (!std::isfinite(real)) return fmt::format("float(\"{}\")", std::isnan(real) ? "nan" : real > 0 ? "inf" : "-inf");
  // Python reads a double, so the shortest text of a float32 is rounded twice.
  std::string text = fmt::format("{}", static_cast<float>(real));
  if (dtype == f64 || static_cast<float>(std::strtod(text.c_str(), nullptr)) != real) text = fmt::format("{}", real);
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

std::string call_lines(size_t indent, std::string_view head, const std::vector<std::string>& arguments,
                       std::string_view tail) {
  constexpr size_t kWidth = 120;
  const std::string margin(indent, ' ');
  std::string text = fmt::format("{}{}({}){}\n", margin, head, fmt::join(arguments, ", "), tail);
  if (text.size() <= kWidth + 1) return text;
  text = fmt::format("{}{}(\n", margin, head);
  std::string line;
  for (const std::string& argument : arguments) {
    if (!line.empty() && indent + line.size() + argument.size() + 6 > kWidth)
      text += fmt::format("{}   {}\n", margin, std::exchange(line, {}));
    line += fmt::format(" {},", argument);
  }
  return text + fmt::format("{0}   {1}\n{0}){2}\n", margin, line, tail);
}

bool mentions(std::string_view source, std::string_view name) {
  for (size_t at = source.find(name); at != std::string_view::npos; at = source.find(name, at + 1)) {
    const size_t end = at + name.size();
    if ((at == 0 || !is_word_letter(source[at - 1])) && (end == source.size() || !is_word_letter(source[end])))
      return true;
  }
  return false;
}

std::string Names::take(std::string_view wanted) {
  std::string base(wanted.substr(std::min(wanted.find_first_not_of("_."), wanted.size())));
  std::ranges::replace_if(base, [](unsigned char letter) { return letter > 127 || !is_word_letter(letter); }, '_');
  if (base.empty() || std::isalpha(static_cast<unsigned char>(base[0])) == 0) base.insert(0, "t");
  if (mentions(kReserved, base)) base += '_';
  std::string name = base;
  for (int number = 2; !taken_.insert(name).second; ++number)
    name = fmt::format("{}{}{}", base, std::isdigit(static_cast<unsigned char>(base.back())) != 0 ? "_" : "", number);
  return name;
}

}  // namespace kw::triton
