// One use of an operator on one target: how to plan it, and what a record means for it.
#pragma once

#include "tiling/record.h"
#include "tiling/work.h"

namespace kw::plan {

/// A plan is executed only up to this many elements. Its problems can be found at any size.
inline constexpr int64_t kMostExecuted = int64_t{1} << 27;

class Job {
 public:
  Job() = default;
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  virtual ~Job() = default;

  virtual Record plan(Rule rule) const = 0;
  /// From the record's fields alone, as a device kernel would read them. Any values are safe.
  virtual Work interpret(const Record& record) const = 0;
  /// Fills in what a packed record leaves out.
  virtual void complete(Record& /*record*/) const {}
  /// For work that has no problems. Gives how its results differ from the operator's.
  virtual Problems execute(const Work& work, uint64_t seed) const = 0;
};

/// Adds a fault for each of these fields that is not as in `wanted`.
void compare_fields(const Record& record, const Record& wanted, std::initializer_list<const char*> names,
                    Problems& faults);
/// Gives whether each of these fields lies from `least` to `most`, and adds a fault for each that does not.
bool check_range(const Record& record, std::initializer_list<const char*> names, int64_t least, int64_t most,
                 Problems& faults);
/// Adds a problem if the two differ in any bit.
void compare_results(std::string_view name, const Tensor& got, const Tensor& wanted, Problems& problems);
/// Throws if that is too many to execute.
void check_executable(int64_t elements);
int64_t multiply_saturating(int64_t a, int64_t b);

}  // namespace kw::plan

namespace kw {

struct PlanAccess {
  static Plan make(std::shared_ptr<const plan::Job> job, Rule rule) {
    plan::Record record = job->plan(rule);
    return {std::move(job), std::move(record)};
  }
};

}  // namespace kw
