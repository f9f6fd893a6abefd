#include "cli/perfdb/grid_request.h"

#include <cstdlib>

#include "cli/number_between.h"
#include "numeric/dtype.h"
#include "perfdb/grid/model_steps.h"
#include "support/fail.h"

namespace kw::cli {

using namespace perfdb;

void GridRequest::add_options(CLI::App& command, const char* folder_help) {
  const auto list = [&](const char* name, auto& values, const char* help, const char* type) {
    return command.add_option(name, values, help)->delimiter(',')->allow_extra_args(false)->type_name(type);
  };
  CLI::Option* file =
      command.add_option("CONFIG", config, "A shape-grid config in YAML; the built-in one unless given");
  CLI::Option* pattern = list("--pattern", patterns, "Only these patterns", "NAME");
  list("--kernel", kernels, "Only these kernel types", "TYPE");
  list("--target-models", target_models,
       "Ids of built-in models, or config.json files, for the patterns that use models", "A,B");
  command.add_option("--rows", limits.rows, "The most for each kernel type; 0 for all")
      ->check(CLI::Range(int64_t{0}, INT64_MAX).description(""))
      ->capture_default_str();
  command.add_option("--seed", limits.seed, "Of the sample")->capture_default_str();
  command.add_option("--max-hbm-gb", limits.gib, "GiB that a row's tensors may take; 0 for any")
      ->check(number_between(0, 1e12))
      ->capture_default_str();
  command.add_option("--database-path", folder, folder_help)->type_name("DIR");
  CLI::Option* whole = command.add_option("--model", model, "In place of a config: the shapes that this model runs")
                           ->type_name("CONFIG.json")
                           ->excludes(file, pattern);
  list("--batch", batches, "Its batch sizes", "N,N")->needs(whole)->capture_default_str();
  list("--context", contexts, "Its context lengths", "N,N")->needs(whole)->capture_default_str();
  command.add_option("--dtype", dtype, "Of its weights")->needs(whole);
  add_parallel_options(command, serving, whole);
}

GridConfig GridRequest::read_config() const {
  Models models;
  for (const std::string& name : target_models)
    if (!name.empty()) models.push_back(find_model_shape(name));
  return {config, models};
}

RowSource GridRequest::source(bool borrows) const {
  if (model.empty()) return rows_of_config(read_config(), patterns, borrows);
  return rows_of_list(rows_of_model(find_model(model, type_named(dtype)), serving, batches, contexts));
}

RowSource GridRequest::filtered(RowSource source) const {
  for (const std::string& kernel : kernels)
    if (std::ranges::count(source.kernels, kernel) == 0)
      fail("there are no rows for the kernel type `{}`; there are for {}", kernel, fmt::join(source.kernels, ", "));
  if (!kernels.empty())
    std::erase_if(source.kernels, [&](const std::string& kernel) { return std::ranges::count(kernels, kernel) == 0; });
  return source;
}

void add_parallel_options(CLI::App& command, Serving& serving, CLI::Option* model) {
  command.add_option("--tp", serving.tp, "Devices in its tensor-parallel group")->needs(model);
  command.add_option("--ep", serving.ep, "Devices that share its experts")->needs(model);
}

std::optional<DType> type_named(const std::string& name) {
  if (name.empty()) return std::nullopt;
  const std::optional<DType> dtype = dtype_named(name) ? dtype_named(name) : dtype_of(usual_type(name));
  if (!dtype) fail("there is no type `{}`; try bfloat16, float16, float32 or int8", name);
  return dtype;
}

}  // namespace kw::cli
