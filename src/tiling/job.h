// One use of an operator on one target: how to plan it, and what a record makes each core do.
#pragma once

#include <functional>

#include "kernwright/plan.h"
#include "target/grid.h"
#include "tiling/record.h"

namespace kw::plan {

using Problems = std::vector<std::string>;

struct Box {
  int64_t row;
  int64_t rows;
  int64_t column;
  int64_t columns;
};

struct Share {
  int64_t core;
  Box box;
};

/// A buffer of each core, and what the largest load needs of it.
struct BufferUse {
  std::string_view name;
  int64_t needed;
  int64_t bytes;
};

struct Work {
  std::string_view unit;  ///< "block" or "element".
  int64_t rows;
  int64_t columns;
  int64_t cores;                ///< That the target has.
  std::vector<Share> shares{};  ///< None is empty.
  int64_t load_rows = 1;
  int64_t load_columns = 1;
  std::vector<BufferUse> buffers{};
  /// Fields that do not fit the job. Where they make no sense at all, there are no shares.
  Problems faults{};
};

/// Its faults, and every gap, overlap, overrun and overflow up to a few of each.
Problems find_problems(const Work& work);
PlanSummary summarise(const Work& work);
/// Core by core, and within a share row by row.
void for_each_load(const Work& work, const std::function<void(const Box&)>& visit);
std::string draw_svg(const Work& work);

/// A plan is executed only up to this many elements. Its problems can be found at any size.
inline constexpr int64_t kMostExecuted = int64_t{1} << 27;

class Job {
 public:
  /// Throws unless a plan can be made for that many cores and such a buffer.
  explicit Job(Target target);
  Job(const Job&) = delete;
  virtual ~Job() = default;

  virtual Record plan(Rule rule) const = 0;
  /// From the record's fields alone, as a device kernel would read them. Any values are safe.
  virtual Work interpret(const Record& record) const = 0;
  /// Fills in what a packed record leaves out.
  virtual void complete(Record& /*record*/) const {}
  /// For work that has no problems. Gives how its results differ from the operator's.
  virtual Problems execute(const Work& work, uint64_t seed) const = 0;

 protected:
  bool is_a2() const { return target_.family == ops::Family::a2; }

  Target target_;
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
