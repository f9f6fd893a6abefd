// What `grid` and `sweep` share: which rows, from where. Other commands take its options for a model too.
#pragma once

#include "cli/command.h"
#include "kernwright/predict.h"
#include "perfdb/grid/config.h"

namespace kw::cli {

struct GridRequest {
  std::string config;
  std::vector<std::string> patterns, kernels, target_models;
  perfdb::Limits limits;
  std::string folder;
  std::string model;
  Shape batches{1, 2, 4, 8, 16, 32}, contexts{128, 512, 2048};
  Serving serving;

  void add_options(CLI::App& command, const char* folder_help);
  perfdb::GridConfig read_config() const;
  /// Only the kernel types of the --pattern flags, if there are any. See rows_of_config for `borrows`.
  perfdb::RowSource source(bool borrows) const;
  /// Throws if a --kernel gets no rows from it.
  perfdb::RowSource filtered(perfdb::RowSource source) const;
};

/// --tp, --ep and --expert-tp.
void add_parallel_options(CLI::App& command, Serving& serving, CLI::Option* model);
/// --expert-dtype and --cache-dtype.
void add_storage_options(CLI::App& command, Serving& serving, CLI::Option* model);
/// --device, --software-version and --chip.
void add_database_options(CLI::App& command, PredictorOptions& options);
/// From those of --set.
Cells cells_of(const std::vector<std::string>& assignments);
/// From a type, or from a format such as fp8.
void set_weights(Serving& serving, const std::string& name);
/// By our name or the profiler's. Nothing for an empty one.
std::optional<DType> type_named(const std::string& name);

}  // namespace kw::cli
