// The measured rows of one kernel type, ready to answer.
#pragma once

#include "perfdb/predict/family.h"

namespace kw::perfdb {

class KernelTable {
 public:
  /// `prior` is another device's, which may show how the time bends between these rows.
  explicit KernelTable(std::string kernel, std::optional<Peaks> peaks = std::nullopt,
                       std::shared_ptr<KernelTable> prior = nullptr)
      : kernel_(std::move(kernel)), peaks_(std::move(peaks)), prior_(std::move(prior)) {}

  /// A row without a time is only counted: rows are numbered in the order that they come.
  void add(const Row& row);
  bool is_empty() const { return families_.empty(); }
  /// From the family that is most like the query. Nothing if none is of its kind.
  std::optional<Prediction> predict(const Workload& query, const Row& row, Effort effort = Effort::thorough);
  std::vector<std::pair<int64_t, Answer>> cross_validate();

 private:
  /// NaN if there is none.
  double prior_us(const Workload& work, const Row& row) const;

  std::string kernel_;
  std::optional<Peaks> peaks_;
  std::shared_ptr<KernelTable> prior_;
  int64_t count_ = 0;
  std::map<std::string, Family> families_;
};

}  // namespace kw::perfdb
