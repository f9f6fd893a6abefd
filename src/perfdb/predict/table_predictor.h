// Answers for one device: from a kernel type's own rows, from those of another name for it, or from the roofline.
#pragma once

#include "perfdb/predict/kernel_table.h"
#include "perfdb/predict/peaks.h"
#include "runtime/fork_safety.h"

namespace kw::perfdb {

class TablePredictor {
 public:
  TablePredictor(const std::string& database, const PredictorOptions& options);

  /// A hint is added to the query where the table has its column.
  Prediction predict(const std::string& kernel, const Row& query, const Cells& hints = {});
  /// Throws if no table has the column of one of them.
  void check_hints(const Cells& hints) const;
  const std::optional<Peaks>& peaks() const { return peaks_; }

 private:
  /// The kernel type's own first, and the newest first.
  const std::vector<const Table*>& tables_for(const std::string& kernel);
  KernelTable& loaded(const Table& table);
  Prediction without_rows(const std::string& kernel, const Workload& work, bool has_other_rows) const;

  ForkSafeMutex mutex_;
  Store store_;
  std::string device_;
  std::optional<Peaks> peaks_;
  std::vector<Table> tables_;
  std::map<std::string, std::vector<const Table*>> relatives_;
  std::map<int64_t, KernelTable> loaded_;
};

/// Its columns take their canonical names, and its shapes are checked.
Row query_row(const std::string& shapes, const std::string& first_type, const Cells& cells);

}  // namespace kw::perfdb
