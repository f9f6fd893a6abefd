#include "backend/backend.h"

#include "ir/text.h"
#include "support/fail.h"

namespace kw {

TunableRange scale_factors(const Tunable& tunable, std::initializer_list<double> factors) {
  TunableRange range{tunable, {}};
  for (const double factor : factors) range.candidates[fmt::format("x{}", factor)] = factor * tunable.default_value;
  return range;
}

Artifact TargetBackend::emit(const ir::Kernel& /*lowered*/, const CompileOptions& /*options*/,
                             std::string_view stage) const {
  internal_error(fmt::format("the back end {} lists the stage `{}`, but cannot emit it", name(), stage));
}

CostEstimate TargetBackend::estimate(const ir::Kernel& lowered, const CompileOptions& /*options*/,
                                     const Binding& /*binding*/) const {
  return {ir::print(lowered)};
}

}  // namespace kw
