#include "perfdb/serving/arrivals.h"

#include <cmath>

#include "perfdb/grid/model_steps.h"
#include "perfdb/rows/csv.h"
#include "support/fail.h"
#include "support/files.h"
#include "support/random.h"
#include "support/text.h"

namespace kw::perfdb {
namespace {

constexpr int64_t kMostOutput = 200'000'000;

using Names = std::array<const char*, 2>;

/// Ours, and then Vidur's.
constexpr Names kTime{"arrival_s", "arrived_at"}, kPrompt{"prompt", "num_prefill_tokens"},
    kOutput{"output", "num_decode_tokens"};

bool is_among(const std::string& column, const Names& names) {
  return std::ranges::count(names, folded(column), [](const std::string& name) { return folded(name); }) > 0;
}

std::string column_for(const CsvFile& file, const Names& names) {
  std::vector<std::string> found = file.columns();
  std::erase_if(found, [&](const std::string& column) { return !is_among(column, names); });
  if (found.size() != 1)
    fail("{}: a trace needs exactly one column named `{}`, but it has {}", file.path().string(),
         fmt::join(names, "` or `"), found.size());
  return found[0];
}

int64_t tokens_in(const Row& row, const std::string& column) {
  const double tokens = number_in(row[column]).value_or(0);
  if (!(tokens >= 1 && tokens <= kMostTokens / 2.0) || tokens != std::floor(tokens))
    fail("`{}` must be a whole number of tokens from 1 to {}, not `{:.40}`", column, kMostTokens / 2, row[column]);
  return std::llround(tokens);
}

}  // namespace

std::vector<Arrival> read_trace(const std::string& path) {
  const CsvFile file(
      path, read_file(path), [](const std::string& column) { return is_among(column, kTime); }, kTime[0]);
  const std::string time = column_for(file, kTime), prompt = column_for(file, kPrompt),
                    output = column_for(file, kOutput);
  std::vector<Arrival> all;
  int64_t tokens = 0;
  file.for_each_row([&](const Row& row) {
    constexpr double kLatest = 1e10;
    const double seconds = number_in(row[time]).value_or(-1);
    if (!(seconds >= 0 && seconds < kLatest))
      fail("`{}` must be a number of seconds from 0 to {:g}, not `{:.40}`", time, kLatest, row[time]);
    all.push_back({1000 * seconds, tokens_in(row, prompt), tokens_in(row, output)});
    tokens += all.back().output;
    if (tokens > kMostOutput) fail("a trace may have {} tokens of output in all", kMostOutput);
  });
  if (all.empty()) fail("{}: it has no requests", path);
  std::ranges::stable_sort(all, {}, &Arrival::ms);
  return all;
}

std::vector<Arrival> random_arrivals(double per_second, int64_t prompt, int64_t output, int64_t batch) {
  constexpr int64_t kLeast = 2000, kFills = 10, kMost = 100'000;
  Random random(0);
  std::vector<Arrival> all(std::min(std::clamp(kFills * batch, kLeast, kMost), kMostOutput / output));
  double ms = 0;
  for (Arrival& each : all) each = {ms -= 1000 * std::log1p(-random.real(0, 1)) / per_second, prompt, output};
  return all;
}

}  // namespace kw::perfdb
