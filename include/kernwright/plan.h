// Tiling plans for Ascend's kernels. See docs/plans.md.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "kernwright/ops.h"

namespace kw {

namespace plan {
class Job;
class Record;
}  // namespace plan

/// A chip. Sizes are in bytes, and a plan uses only the first four fields.
struct Target {
  std::string name;
  ops::Family family;
  int64_t vector_cores;
  int64_t ub_bytes;  ///< Usable, in each vector core's buffer.
  int64_t cube_cores = 0;
  int64_t cube_mhz = 0;
  int64_t l0a_bytes = 0;
  int64_t l0b_bytes = 0;
  int64_t l0c_bytes = 0;
  int64_t l1_bytes = 0;
  int64_t l2_bytes = 0;
  int64_t memory_bytes = 0;  ///< 0 if it is not known.
};

/// By a chip's name, as "host" for this machine, or from a JSON file.
Target find_target(const std::string& name_or_file);

enum class Rule : uint8_t {
  cann,  ///< What Huawei's planner gives.
  best,  ///< The least work for the busiest core.
};

struct PlanSummary {
  int64_t cores_used;
  int64_t busiest;     ///< Blocks for block_quant, and elements for chunk_cat.
  double balance;      ///< The work of the target's mean core over that of the busiest.
  int64_t most_loads;  ///< Of any core.
  double buffer_fill;  ///< At the largest load.
};

/// A tiling record, and the job that it is for.
class Plan {
 public:
  /// An integer or bool field, by its name in Huawei's record.
  int64_t field(std::string_view name) const;
  /// The bytes that a device kernel reads.
  std::string packed() const;
  /// The same job with another record: packed, or as `json` gives it.
  Plan with_record(std::string_view record) const;
  std::string json() const;
  std::string header() const;
  std::string svg() const;

  PlanSummary summary() const;
  /// Gaps, overlaps, overflows, and fields that do not fit the job. Empty if there are none.
  std::vector<std::string> problems() const;
  /// The same, after also running the plan on random data, load by load, and comparing the result.
  std::vector<std::string> execute(uint64_t seed = 0) const;

 private:
  friend struct PlanAccess;
  Plan(std::shared_ptr<const plan::Job> job, plan::Record record);

  std::shared_ptr<const plan::Job> job_;
  std::shared_ptr<const plan::Record> record_;
};

/// The family is the target's, whatever the attributes say.
Plan plan_block_quant(const Target& target, const Shape& shape, DType x, DType y,
                      ops::BlockQuantAttributes attributes = {}, Rule rule = Rule::cann);
Plan plan_chunk_cat(const Target& target, const std::vector<Shape>& shapes, DType x, DType y, int dim,
                    int64_t num_chunks, Rule rule = Rule::cann);

}  // namespace kw
