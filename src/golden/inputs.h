// An operator's inputs as a user gives them: in a safetensors file, in a folder of golden data, or in memory.
#pragma once

#include <filesystem>

#include "ops/framework/operator.h"

namespace kw::golden {

/// The assignments, after the attributes of the golden data that `path` may name.
ops::Settings settings_for(const ops::Operator& op, const std::filesystem::path& path,
                           const std::vector<std::string>& assignments);
/// Checks that it holds the operator's inputs. It may also hold outputs, and tensors of types that kernels lack.
NamedTensors read_inputs(const ops::Operator& op, const ops::Settings& settings, const std::filesystem::path& path);
/// In the host's memory. A tensor that the operator does not take is an error.
NamedTensors checked_inputs(const ops::Operator& op, const ops::Settings& settings, const NamedTensors& given);

}  // namespace kw::golden
