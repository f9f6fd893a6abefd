#pragma once

#include <variant>

#include "golden/manifest.h"
#include "golden/tensor_files.h"

namespace kw::golden {

struct Request {
  std::string subject;                   ///< A named case or an operator.
  std::vector<std::string> assignments;  ///< Each NAME=VALUE, on top of the subject's settings.
  uint64_t seed = 0;
  FileFormat format = FileFormat::raw;
  /// In place of generated inputs: a safetensors file or a folder of golden data, or the tensors themselves.
  std::variant<std::monostate, std::filesystem::path, NamedTensors> inputs{};
};

/// Writes the inputs, the outputs of the operator's reference, their bounds, and last the manifest. Golden data that
/// the folder held before is replaced; other files stay.
Manifest generate(const Request& request, const std::filesystem::path& folder);

}  // namespace kw::golden
