#include "autotune/search_space.h"

#include <algorithm>
#include <sstream>

#include "ir/ir.h"
#include "runtime/interruption.h"

namespace kw {

std::string to_string(const TuningConfig& config) {
  std::string text;
  for (const auto& [name, label] : config) text += fmt::format("{}{}={}", text.empty() ? "" : " ", name, label);
  return text;
}

std::shared_ptr<const LoadedKernel> Variant::load_uncached() const {
  return result_of_compilation([*this] { return device->load(KernelAccess::ir(kernel), options, uncached); });
}

SearchSpace::SearchSpace(Variant untuned, const Alternatives& alternatives)
    : untuned_(std::move(untuned)), dimensions_{{"tiles", {}}} {
  for (const Alternative& other : alternatives)
    dimensions_[0].choices[other.name] = [trace = other.kernel](Variant& variant) { variant.kernel = trace(); };
  for (const TunableRange& range : untuned_.device->backend.tunables(untuned_.options.target)) {
    const std::string_view name = range.tunable.name;
    dimensions_.push_back({std::string(name), {}});
    for (const auto& [label, value] : range.candidates)
      dimensions_.back().choices[label] = [name, chosen = value](Variant& variant) {
        variant.options.tunables.values[name] = chosen;
      };
  }
}

TuningConfig SearchSpace::parse(std::string_view text) const {
  TuningConfig config;
  std::istringstream words{std::string(text)};
  for (std::string name, label; std::getline(words >> std::ws, name, '=') && words >> label;)
    if (const auto dimension = std::ranges::find(dimensions_, name, &Dimension::name);
        dimension != dimensions_.end() && dimension->choices.contains(label))
      config[name] = label;
  return config;
}

Variant SearchSpace::variant(const TuningConfig& config) const {
  Variant chosen = untuned_;
  for (const auto& [name, choices] : dimensions_)
    if (config.contains(name)) choices.at(config.at(name))(chosen);
  return chosen;
}

}  // namespace kw
