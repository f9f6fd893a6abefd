#pragma once

#include "golden/manifest.h"
#include "golden/tensor_files.h"
#include "ops/operator.h"

namespace kw::golden {

struct Request {
  std::string case_name;              ///< Empty unless the settings are those of a named case.
  std::vector<std::string> settings;  ///< Each NAME=VALUE.
  uint64_t seed;
  FileFormat format;
};

/// Writes random inputs, the outputs of the operator's reference, and last their manifest. Golden data that the folder
/// held before is replaced; other files stay.
Manifest generate(const ops::Operator& op, const Request& request, const std::filesystem::path& folder);
/// The same for a named case or an operator, with `assignments` on top of its settings.
Manifest generate(const std::string& subject, const std::vector<std::string>& assignments, uint64_t seed,
                  FileFormat format, const std::filesystem::path& folder);

}  // namespace kw::golden
