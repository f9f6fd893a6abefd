// A folder to take to a chip: an operator's module, its golden data, and a script that checks and times it there.
#pragma once

#include "golden/generate.h"
#include "ops/module/operator_module.h"

namespace kw::chip {

/// `text` is the module's, and `request` gives the inputs that it was compiled for.
void write_folder(const ops::OperatorModule& module, const std::string& text, golden::Request request,
                  const std::filesystem::path& folder);

}  // namespace kw::chip
