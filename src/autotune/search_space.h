// What autotuning may change about a kernel's code: its tiles, and the back end's tunables.
#pragma once

#include <functional>
#include <map>

#include "backend/device.h"

namespace kw {

/// The same computation, with the same parameters, over other tiles.
struct Alternative {
  std::string name;
  std::function<Kernel()> kernel;
};
using Alternatives = std::vector<Alternative>;

/// The label of each choice that is not the default, by the name of its tunable, or "tiles" for an Alternative.
using TuningConfig = std::map<std::string, std::string>;
/// "block_k=x2 tiles=half_width"
std::string to_string(const TuningConfig& config);

/// One way to compile a kernel.
struct Variant {
  std::shared_ptr<const LoadedKernel> load_uncached() const;

  Kernel kernel;
  const Device* device;
  CompileOptions options;
};

class SearchSpace {
 public:
  SearchSpace(Variant untuned, const Alternatives& alternatives);

  struct Dimension {
    std::string name;
    std::map<std::string, std::function<void(Variant&)>> choices;
  };
  const std::vector<Dimension>& dimensions() const { return dimensions_; }
  /// A choice that no dimension has is left out.
  TuningConfig parse(std::string_view text) const;
  Variant variant(const TuningConfig& config) const;

 private:
  Variant untuned_;
  std::vector<Dimension> dimensions_;
};

}  // namespace kw
