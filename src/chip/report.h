// What `explain --target` shows: how full a chip's buffers are, how many cores work, and the least time.
#pragma once

#include "backend/backends.h"
#include "backend/triton/footprint.h"
#include "backend/triton/hazards.h"
#include "io/json.h"
#include "ops/framework/operator.h"

namespace kw::chip {

/// One Triton kernel.
struct KernelReport {
  std::string name;
  ir::Location location;
  bool is_fitted;  ///< Or else it is as its author wrote it.
  bool has_matmul;
  std::vector<triton::BufferUse> buffers;
  std::vector<triton::Hazard> hazards;
  std::optional<int64_t> programs{};  ///< Unless that depends on data, or on sizes that were not given.
};

/// In microseconds. Each is absent if its amount or the chip's rate is not known.
struct RooflineTime {
  std::optional<double> flops{}, bytes{};
  std::optional<double> arithmetic_us{}, memory_us{};

  std::optional<double> least_us() const { return std::max(arithmetic_us, memory_us); }
};

struct Report {
  TargetInfo target;
  std::vector<KernelReport> kernels{};
  RooflineTime roofline{};
  std::string not_fitted{};  ///< Why a kernel of TTIR is shown only as it was written.

  /// The cores that a kernel's programs run on: the cube cores if it has a matmul. 0 if the target does not say.
  int64_t cores_for(const KernelReport& kernel) const;
};

/// `ttir` is the text that `op` was imported from, if any, and `file` names it.
Report explain(const ops::Operator& op, const NamedTensors& inputs, const ops::Settings& settings,
               const NamedTarget& named, std::string_view ttir = "", std::string_view file = "");

std::string as_text(const Report& report);
io::Json as_json(const Report& report);
/// For each memory, which buffer lies where at each step.
std::string as_svg(const Report& report);

// The sentences that the table and the picture share.
std::string title_of(const KernelReport& kernel);
std::string summary_of(const triton::BufferUse& use);
std::string cores_of(const Report& report, const KernelReport& kernel);
std::string roofline_of(const Report& report);

}  // namespace kw::chip
