// Pieces of Python source.
#pragma once

#include <set>
#include <string>
#include <string_view>

#include "numeric/number.h"

namespace kw::triton {

/// A string literal.
std::string string_literal(std::string_view text);
/// "torch.bfloat16". PyTorch has no HiFloat8, which is "torch.uint8".
std::string torch_dtype(DType dtype);
std::string literal(Number number, DType dtype);
/// `head(arguments)tail` after `indent` spaces, on as many lines as it needs.
std::string call_lines(size_t indent, std::string_view head, const std::vector<std::string>& arguments,
                       std::string_view tail = "");
/// Whether the source has that name as a word.
bool mentions(std::string_view source, std::string_view name);

/// The names of one scope. It gives out none twice, and none that Python or an emitted module reserves.
class Names {
 public:
  /// As near to `wanted`, which may be any text, as can be.
  std::string take(std::string_view wanted);

 private:
  std::set<std::string> taken_;
};

}  // namespace kw::triton
