#include "backend/triton/module.h"

#include "backend/triton/source/host_source.h"
#include "support/text.h"
#include "triton_support.h"

namespace kw::triton {
namespace {

/// The name that a part of the support file defines.
std::string_view name_defined_by(std::string_view part) {
  size_t begin = 0;
  while (part[begin] == '#' || part[begin] == '@') begin = part.find('\n', begin) + 1;
  if (part.substr(begin).starts_with("def ")) begin += 4;
  return part.substr(begin, part.find_first_of(" (", begin) - begin);
}

/// Those parts of the support file that some source needs. A part may need those before it.
std::string support_for(const std::string& source) {
  constexpr std::string_view kGap = "\n\n\n";
  std::string_view rest = kTritonSupport;
  std::string chosen;
  for (size_t gap = rest.rfind(kGap); gap != std::string_view::npos; gap = rest.rfind(kGap)) {
    const std::string_view part = trimmed(rest.substr(gap));
    if (mentions(source, name_defined_by(part)) || mentions(chosen, name_defined_by(part)))
      chosen = fmt::format("{}{}{}", part, kGap, chosen);
    rest = rest.substr(0, gap);
  }
  return chosen;
}

}  // namespace

std::string Module::add(const ir::Kernel& lowered) {
  const HostSource source = host_source(lowered, target_, shared_);
  functions_ += source.text + "\n\n";
  entries_ += source.entries;
  return source.function;
}

std::string Module::text(std::string_view summary, std::string_view launch_source) const {
  const std::string own = fmt::format("{}KERNELS = [\n{}]\n\n\n{}", functions_, entries_, launch_source);
  const std::string& helpers = shared_.helpers;
  const std::string support = support_for(helpers + own);
  std::string imports, errors;
  for (const std::string_view module : {"os", "struct"})
    if (mentions(support, module)) imports += fmt::format("import {}\n", module);
  for (size_t i = 0; i < shared_.errors.size(); ++i)
    errors += fmt::format("    {}: {},\n", i + 1, string_literal(shared_.errors[i]));
  if (!errors.empty()) errors = fmt::format("\nERRORS = {{\n{}}}\n", errors);
  const std::string head = string_literal(fmt::format("{} Kernwright wrote it for {}.", summary, target_.name));
  return fmt::format("\"\"{}\"\"\n\n{}{}import triton\nimport triton.language as tl\n{}\n\n{}{}{}", head, imports,
                     imports.empty() ? "" : "\n", errors, support, helpers, own);
}

}  // namespace kw::triton
