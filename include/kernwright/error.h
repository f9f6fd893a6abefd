#pragma once

#include <stdexcept>

namespace kw {

/// A mistake in a kernel, an argument or a file. The message names the place and the cause.
/// A fault in Kernwright itself is a std::logic_error instead.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace kw
