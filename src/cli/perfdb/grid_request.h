// What `grid` and `sweep` share: which rows, from where.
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
  std::string model, dtype;
  Shape batches{1, 2, 4, 8, 16, 32}, contexts{128, 512, 2048};
  Serving serving;

  void add_options(CLI::App& command, const char* folder_help);
  perfdb::GridConfig read_config() const;
  /// Only the kernel types of the --pattern flags, if there are any. See rows_of_config for `borrows`.
  perfdb::RowSource source(bool borrows) const;
  /// Throws if a --kernel gets no rows from it.
  perfdb::RowSource filtered(perfdb::RowSource source) const;
};

/// --tp and --ep.
void add_parallel_options(CLI::App& command, Serving& serving, CLI::Option* model);
/// By our name or the profiler's. Nothing for an empty one.
std::optional<DType> type_named(const std::string& name);

}  // namespace kw::cli
