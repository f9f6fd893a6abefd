#include "cli/perfdb/grid_request.h"

#include "numeric/dtype.h"
#include "perfdb/predict/step_prediction.h"

namespace kw::cli {

using namespace perfdb;

void GridRequest::add_options(CLI::App& command, const char* folder_help) {
  const auto list = [&](const char* usage, auto& values, const char* help) {
    return add_named_option(command, usage, values, help)->delimiter(',')->allow_extra_args(false);
  };
  CLI::Option* file =
      command.add_option("CONFIG", config, "A shape-grid config in YAML; the built-in one unless given");
  CLI::Option* pattern = list("--pattern NAME", patterns, "Only these patterns");
  list("--kernel TYPE", kernels, "Only these kernel types");
  list("--target-models A,B", target_models,
       "Ids of built-in models, or config.json files, for the patterns that use models");
  command.add_option("--rows", limits.rows, "The most for each kernel type; 0 for all")
      ->check(CLI::Range(int64_t{0}, INT64_MAX).description(""))
      ->capture_default_str();
  command.add_option("--seed", limits.seed, "Of the sample")->capture_default_str();
  command.add_option("--max-hbm-gb", limits.gib, "GiB that a row's tensors may take; 0 for any")
      ->check(number_between(0, 1e12))
      ->capture_default_str();
  add_named_option(command, "--database-path DIR", folder, folder_help);
  CLI::Option* whole =
      add_named_option(command, "--model CONFIG.json", model, "In place of a config: the shapes that this model runs")
          ->excludes(file, pattern);
  list("--batch N,N", batches, "Its batch sizes")->needs(whole)->capture_default_str();
  list("--context N,N", contexts, "Its context lengths")->needs(whole)->capture_default_str();
  command
      .add_option_function<std::string>(
          "--dtype", [this](const std::string& name) { set_weights(serving, name); }, "Of its weights")
      ->needs(whole);
  add_storage_options(command, serving, whole);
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
  return rows_of_list(rows_of_model(served_model(model, serving), serving, batches, contexts));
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
  command.add_option("--expert-tp", serving.expert_tp, "Devices that share each expert")->needs(model);
}

void add_storage_options(CLI::App& command, Serving& serving, CLI::Option* model) {
  command.add_option("--expert-dtype", serving.experts, "Of its routed experts, if not that of its other weights")
      ->needs(model);
  command.add_option("--cache-dtype", serving.cache, "Of its KV cache: fp8, int8 or none")->needs(model);
}

void add_database_options(CLI::App& command, PredictorOptions& options) {
  command.add_option("--device", options.device, "Needed if it holds several");
  command.add_option("--software-version", options.version,
                     "Or an engine, such as vllm. Each kernel type's latest unless given");
  command.add_option("--chip", options.chip, "For the roofline and the memory, if the device's name is not a chip's");
}

Cells cells_of(const std::vector<std::string>& assignments) {
  Cells all;
  for (const std::string& assignment : assignments) {
    const size_t equals = assignment.find('=');
    if (equals == std::string::npos) fail("--set takes COLUMN=VALUE, not `{}`", assignment);
    all[assignment.substr(0, equals)] = assignment.substr(equals + 1);
  }
  return all;
}

void set_weights(Serving& serving, const std::string& name) {
  serving.dtype = dtype_named(name) ? dtype_named(name) : dtype_of(canonical_type(name));
  if (!serving.dtype) serving.weights = name;
}

std::optional<DType> type_named(const std::string& name) {
  if (name.empty()) return std::nullopt;
  const std::optional<DType> dtype = dtype_named(name) ? dtype_named(name) : dtype_of(canonical_type(name));
  if (!dtype) fail("there is no type `{}`; try bfloat16, float16, float32 or int8", name);
  return dtype;
}

}  // namespace kw::cli
