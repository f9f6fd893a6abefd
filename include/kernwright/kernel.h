#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace kw {

namespace ir {
struct Kernel;
}

/// A checked kernel, ready to compile. It comes from Builder::finish or from text.
class Kernel {
 public:
  /// Reads the text form. `file` names the text in errors.
  static Kernel parse(std::string_view text, std::string_view file = "<text>");
  /// The text form, which `parse` reads back.
  std::string text() const;

 private:
  friend struct KernelAccess;
  explicit Kernel(std::shared_ptr<const ir::Kernel> ir) : ir_(std::move(ir)) {}

  std::shared_ptr<const ir::Kernel> ir_;
};

}  // namespace kw
