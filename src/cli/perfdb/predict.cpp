#include "cli/perfdb/grid_request.h"
#include "perfdb/predict/table_predictor.h"
#include "perfdb/rows/table_files.h"

namespace kw::cli {
namespace {

using namespace perfdb;

struct PredictFlags {
  std::string database, queries, kernel, shapes, dtype, model;
  std::vector<std::string> assignments;
  PredictorOptions options;
  Serving serving;
  bool json = false;
};

/// NaN becomes null.
Json as_json(const Prediction& answer) {
  Json json{{"latency_us", answer.latency_us},
            {"low_us", answer.low_us},
            {"high_us", answer.high_us},
            {"source", name_of(answer.source)}};
  for (const auto& [key, text] :
       {std::pair("method", answer.method), {"table", answer.table}, {"reason", answer.reason}})
    if (!text.empty()) json[key] = text;
  return json;
}

std::string as_text(const Prediction& answer) {
  if (answer.source == Source::missing) return fmt::format("{:>12}{:>24}  {:<13}", "-", "-", "missing");
  return fmt::format("{:>12.2f}{:>24}  {:<13}", answer.latency_us,
                     fmt::format("{:.2f} to {:.2f}", answer.low_us, answer.high_us), name_of(answer.source));
}

std::string heading() { return fmt::format("{:>12}{:>24}  {:<13}", "us", "90% interval", "source"); }

void predict_rows(const PredictFlags& flags) {
  TablePredictor predictor(flags.database, flags.options);
  Json all = Json::array();
  std::string table = heading() + "shapes\n";
  const Cells cells = cells_of(flags.assignments);
  const auto answer = [&](const std::string& kernel, const Row& row) {
    const Prediction result = predictor.predict(kernel, row);
    if (flags.json) return all.push_back(as_json(result));
    table += fmt::format("{}{:.60}{}\n", as_text(result),
                         row[row.has(column::kMessageBytes) ? column::kMessageBytes : column::kInputShapes],
                         result.reason.empty() ? "" : "  (" + result.reason + ")");
  };
  if (flags.queries.empty()) {
    const Row row = query_row(flags.shapes,
                              flags.dtype.empty() ? "" : profiler_name(type_named(flags.dtype).value_or(bf16)), cells);
    if (flags.shapes.empty() && !row.has(column::kMessageBytes))
      fail("--kernel needs --shapes, or for a collective --set message_bytes=N");
    answer(flags.kernel, row);
  } else {
    const CsvFile file(flags.queries);
    file.require_any({column::kInputShapes, column::kMessageBytes});
    const std::string kernel = flags.kernel.empty() ? kernel_type_of(flags.queries) : flags.kernel;
    file.for_each_row([&](Row& row) {
      for (const auto& [name, cell] : cells) row.set(canonical_name(name), cell);
      check_row(row);
      answer(kernel, row);
    });
  }
  flags.json ? print_json(all) : fmt::print("{}", table);
}

Json as_json(const ModelPrediction::Phase& phase) {
  Json parts = Json::array();
  for (const auto& [name, kernel, shapes, count, each, share] : phase.parts)
    parts.emplace_back(Json{{"name", name}, {"kernel", kernel}, {"shapes", shapes}, {"count", count}, {"share", share}})
        .update(as_json(each));
  return {{"latency_us", phase.latency_us},
          {"low_us", phase.low_us},
          {"high_us", phase.high_us},
          {"complete", phase.is_complete},
          {"parts", parts}};
}

void print_phase(const char* title, const ModelPrediction::Phase& phase) {
  fmt::print("{}: {}{:.2f} ms ({:.2f} to {:.2f}){}\n", title, phase.is_complete ? "" : "at least ",
             phase.latency_us / 1000, phase.low_us / 1000, phase.high_us / 1000,
             phase.is_complete ? "" : ", without the missing parts");
  fmt::print("  {:<30}{:<31}{:>6}{:>7}{}\n", "part", "kernel type", "count", "share", heading());
  for (const auto& [name, kernel, shapes, count, each, share] : phase.parts)
    fmt::print("  {:<30}{:<31}{:>6}{:>7}{}\n", name, kernel, count,
               std::isnan(share) ? "-" : fmt::format("{:.1f}%", 100 * share), as_text(each));
  fmt::print("\n");
}

void predict_whole_model(const PredictFlags& flags) {
  const Predictor predictor(flags.database, flags.options);
  Serving serving = flags.serving;
  serving.cells = cells_of(flags.assignments);
  set_weights(serving, flags.dtype);
  const ModelPrediction result = predictor.predict_model(flags.model, serving);
  if (flags.json)
    return print_json({{"first_token", as_json(result.first_token)},
                       {"next_token", as_json(result.next_token)},
                       {"weight_bytes", result.weight_bytes},
                       {"cache_bytes", result.cache_bytes},
                       {"activation_bytes", result.activation_bytes},
                       {"memory_bytes", result.fits ? Json(result.memory_bytes) : Json()},
                       {"fits", result.fits ? Json(*result.fits) : Json()},
                       {"notes", result.notes}});
  print_phase("Time to first token", result.first_token);
  print_phase("Time per token", result.next_token);
  fmt::print("Each device holds {:.2f} GiB of weights and {:.2f} GiB of KV cache, and {:.2f} GiB of activations. {}\n",
             result.weight_bytes / 0x1p30, result.cache_bytes / 0x1p30, result.activation_bytes / 0x1p30,
             result.fits ? fmt::format("They {} in its {:.0f} GiB.", *result.fits ? "fit" : "DO NOT FIT",
                                       result.memory_bytes / 0x1p30)
                         : "Its memory is not known; name its chip with --chip.");
  for (const std::string& note : result.notes) fmt::print("Note: {}.\n", note);
  std::set<std::string> reasons;
  for (const auto* phase : {&result.first_token, &result.next_token})
    for (const ModelPrediction::Part& part : phase->parts)
      if (!part.each.reason.empty() && reasons.insert(part.kernel + part.each.reason).second)
        fmt::print("{}: {}\n", part.kernel, part.each.reason);
}

void predict(const PredictFlags& flags) {
  if ((flags.queries + flags.kernel + flags.model).empty()) fail("give --queries, --kernel or --model");
  flags.model.empty() ? predict_rows(flags) : predict_whole_model(flags);
}

}  // namespace

void add_predict(CLI::App& app) {
  const auto [command, flags] =
      add_command(app, "predict", "Give the latency of a kernel at any shape, or of a whole model", predict);
  add_named_option(command, "--db FILE", flags.database, "The database")->required();
  add_database_options(command, flags.options);
  CLI::Option* queries =
      add_named_option(command, "--queries TYPE.csv", flags.queries, "A kernel's table without durations");
  CLI::Option* kernel = add_named_option(command, "--kernel TYPE", flags.kernel, "A kernel type");
  add_named_option(command, "--shapes M,K;N,K", flags.shapes, "Of its inputs")->needs(kernel)->excludes(queries);
  command.add_option("--dtype", flags.dtype, "Of its first input, or of the model's weights")->excludes(queries);
  add_named_option(command, "--set COLUMN=VALUE", flags.assignments, "Another cell of the row, such as \"Seq Len=512\"")
      ->allow_extra_args(false);
  CLI::Option* model =
      add_named_option(command, "--model CONFIG.json", flags.model, "A Hugging Face config")->excludes(queries, kernel);
  model->needs(command.add_option("--batch", flags.serving.batch, "Sequences")->needs(model));
  model->needs(command.add_option("--context", flags.serving.context, "Tokens in each")->needs(model));
  add_parallel_options(command, flags.serving, model);
  add_storage_options(command, flags.serving, model);
  command.add_option("--link-gbps", flags.serving.link_gbps, "GB/s between devices, for collectives without rows")
      ->check(number_between(1e-3, 1e9))
      ->needs(model);
  command.add_flag("--json", flags.json, "Print JSON");
}

}  // namespace kw::cli
