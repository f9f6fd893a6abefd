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
  Prediction predict(const std::string& kernel, const Row& query, const Cells& hints = {},
                     Effort effort = Effort::thorough);
  /// Reads at once, each on a thread of its own, the tables that such queries would read first.
  void load_for(const std::vector<std::pair<std::string, Row>>& queries);
  /// Throws if no table has the column of one of them.
  void check_hints(const Cells& hints) const;
  const std::optional<Peaks>& peaks() const { return peaks_; }
  /// Such as "vllm", if the rows are those of one serving engine on a GPU.
  const std::string& engine() const { return engine_; }

 private:
  void keep_software(const std::string& version);
  /// That of `own_name` first, then the kernel type's, and of each the newest first.
  const std::vector<const Table*>& tables_for(const std::string& kernel, const std::string& own_name);
  KernelTable read(const Store& store, const Table& table) const;
  KernelTable& loaded(const Table& table);
  Prediction without_rows(const std::string& kernel, const Workload& work, bool has_other_rows) const;

  ForkSafeMutex mutex_;
  Store store_;
  std::string device_;
  std::optional<Peaks> peaks_;
  std::string engine_;
  std::vector<Table> tables_;
  std::map<std::pair<std::string, std::string>, std::vector<const Table*>> relatives_;
  std::map<int64_t, KernelTable> loaded_;
};

/// Its columns take their canonical names, and its shapes are checked.
Row query_row(const std::string& shapes, const std::string& first_type, const Cells& cells);

}  // namespace kw::perfdb
