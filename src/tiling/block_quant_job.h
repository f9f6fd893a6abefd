#pragma once

#include "ops/library/quant/block_quant.h"
#include "tiling/job.h"

namespace kw::plan {

/// Its work is counted in blocks. The block rows of a batch follow one another.
class BlockQuantJob : public Job {
 public:
  BlockQuantJob(Target target, ops::BlockQuantProblem problem);

  Record plan(Rule rule) const override;
  Work interpret(const Record& record) const override;
  Problems execute(const Work& work, uint64_t seed) const override;

 private:
  static constexpr int64_t kReservedBytes = 1024;

  /// The buffer that a load takes, with its blocks cut to `rows` rows. Each has its input, its output and a line for
  /// its scale, and all of it is doubled.
  int64_t buffer_bytes(int64_t blocks, int64_t rows) const;
  /// The most of something that fits, where `each` is buffer_bytes of one.
  int64_t how_many_fit(int64_t each) const {
    return std::max<int64_t>(target_.ub_bytes - kReservedBytes, 0) / (each - kReservedBytes);
  }
  int64_t blocks_that_fit() const { return how_many_fit(buffer_bytes(1, block_.rows)); }
  /// For a block that does not fit whole.
  int64_t rows_in_slice() const;
  bool is_a2() const { return target_.family == ops::Family::a2; }

  Record description() const;
  void plan_950(Rule rule, Record& record) const;
  void plan_a2(Rule rule, Record& record) const;
  void interpret_950(const Record& record, Work& work) const;
  void interpret_a2(const Record& record, Work& work) const;

  Target target_;
  ops::BlockQuantProblem problem_;
  ops::BlockSize block_;
  int64_t batches_;
  int64_t rows_per_batch_;  // in blocks
  int64_t rows_;
  int64_t columns_;
};

}  // namespace kw::plan
