#include "runtime/print.h"

#include <fmt/format.h>

#include <cstdio>

#include "numeric/number.h"
#include "runtime/tensor_access.h"

namespace kw {
namespace {

constexpr int64_t kShownAtEachEnd = 8;

std::string element(const Tensor& tensor, const Shape& index) {
  const DType dtype = tensor.dtype();
  const Number number = read_number(
      static_cast<const std::byte*>(tensor.data()) + TensorAccess::offset(tensor, index) * size_of(dtype), dtype);
  if (dtype == boolean) return fmt::to_string(number.integer() != 0);
  if (is_integer(dtype)) return fmt::to_string(integer_value(number, dtype));
  return dtype == f64 ? fmt::to_string(number.real()) : fmt::to_string(static_cast<float>(number.real()));
}

std::string nested(const Tensor& tensor, Shape& index) {
  const size_t axis = index.size();
  if (axis == tensor.shape().size()) return element(tensor, index);
  const int64_t size = tensor.shape()[axis];
  std::vector<std::string> parts;
  for (index.push_back(0); index[axis] < size; ++index[axis]) {
    if (index[axis] == kShownAtEachEnd && size > 2 * kShownAtEachEnd) {
      parts.emplace_back("...");
      index[axis] = size - kShownAtEachEnd;
    }
    parts.push_back(nested(tensor, index));
  }
  index.pop_back();
  return fmt::format("[{}]",
                     fmt::join(parts, axis + 1 == tensor.shape().size() ? ", " : ",\n" + std::string(axis + 1, ' ')));
}

}  // namespace

void print_tensor(std::string_view label, const Tensor& tensor) {
  Shape index;
  const std::string type =
      tensor.shape().empty() ? "" : fmt::format("{}{}\n", name_of(tensor.dtype()), to_string(tensor.shape()));
  const std::string text = fmt::format("{}{}{}{}\n", label, label.empty() ? "" : ": ", type, nested(tensor, index));
  std::fwrite(text.data(), 1, text.size(), stdout);
  std::fflush(stdout);
}

}  // namespace kw
