// The measured rows of one kernel type, ready to answer.
#pragma once

#include "perfdb/predict/family.h"

namespace kw::perfdb {

class KernelTable {
 public:
  explicit KernelTable(std::string kernel, std::optional<Peaks> peaks = std::nullopt)
      : kernel_(std::move(kernel)), peaks_(std::move(peaks)) {}

  /// A row without a time is only counted: rows are numbered in the order that they come.
  void add(const Row& row);
  bool is_empty() const { return families_.empty(); }
  /// From the family that is most like the query. Nothing if none is of its kind.
  std::optional<Prediction> predict(const Workload& query, const Row& row);
  std::vector<std::pair<int64_t, Answer>> cross_validate();

 private:
  std::string kernel_;
  std::optional<Peaks> peaks_;
  int64_t count_ = 0;
  std::map<std::string, Family> families_;
};

}  // namespace kw::perfdb
