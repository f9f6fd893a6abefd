#include "perfdb/rows/row.h"

#include <cmath>
#include <map>
#include <set>
#include <unordered_map>

#include "ops/framework/settings.h"
#include "support/text.h"

namespace kw::perfdb {
namespace {

using namespace column;

constexpr const char* kOldAverage = "MicroBench Duration(us)";
constexpr const char* kOldMedian = "Median Duration(us)";
constexpr const char* kOldDeviation = "Std Duration(us)";
constexpr std::array kTensorColumns{kInputShapes,  kInputTypes,  kInputFormats,
                                    kOutputShapes, kOutputTypes, kOutputFormats};

const std::map<std::string, std::string>& canonical_names() {
  static const auto names = [] {
    std::map<std::string, std::string> all;
    const auto add = [&](const std::string& name) { all.emplace(folded(name), name); };
    std::ranges::for_each(kTensorColumns, add);
    for (const char* name :
         {kState,      kCore,      kAverage,      kDuration,     kProfileMean, kProfileMedian, kProfileDeviation,
          kOldAverage, kOldMedian, kOldDeviation, kMessageBytes, kThreads,     kSamples,       kLeast,
          kMean,       kDeviation, kMeasuredBy,   kNote,         kWindow,      kRouting,       kModule})
      add(name);
    for (const char* name : {"Type", "Op Type", "Task Type", "Task Duration(us)", "EP Size", "TopK", "Num Experts",
                             "Batch", "Seq Len", "Num Heads", "Num KV Heads", "Head Size", "avg_seq_len", "num_devices",
                             "dtype", "topology_tier", "bandwidth_gbps"})
      add(name);
    for (const char* name : {"actual_seq_lengths_values", "actual_seq_lengths_kv_values", "avg_seq_len", "batch_size",
                             "num_heads", "num_key_value_heads", "sparse_mode", "input_layout", "block_size"})
      add(std::string("Runtime ") + name);
    return all;
  }();
  return names;
}

Role find_role(const std::string& name) {
  static const std::set<std::string> remarks{"note", "notes", "comment", "comments"};
  static const std::set<std::string> provenance{"opstate", "acceleratorcore", "runtimesourceprofile",
                                                "runtimemetadatacompleteness", "runtimeoperatorinputshapesraw"};
  static const std::set<std::string> measures{"latency",     "time",      "cycles", "ratio", "miss",
                                              "utilization", "bandwidth", "bw",     "fops"};
  const std::string plain = folded(name);
  if (std::ranges::count(kTensorColumns, name) > 0) return Role::tensors;
  if (remarks.contains(plain) || provenance.contains(plain)) return Role::provenance;
  if (plain.starts_with("runtime")) return Role::key;
  if (plain.ends_with("durationus")) return Role::duration;
  if (plain.starts_with("kernwright")) return Role::provenance;
  if (plain.starts_with("microbench") || plain.starts_with("profiling") || plain.starts_with("average") ||
      plain.starts_with("duration") || plain == "memorybound")
    return Role::counter;
  // By whole words, since "operation" holds "ratio".
  for (const std::string_view word : ops::split(name, " _-()/"))
    if (measures.contains(folded(word))) return Role::counter;
  return Role::key;
}

std::optional<double> first_positive(const Row& row, std::initializer_list<const char*> columns) {
  for (const char* name : columns)
    if (const double value = number_in(row[name]).value_or(0); value > 0 && std::isfinite(value)) return value;
  return std::nullopt;
}

}  // namespace

Role role_of(const std::string& column) {
  thread_local std::unordered_map<std::string, Role> known;
  const auto found = known.find(column);
  return found != known.end() ? found->second : known[column] = find_role(column);
}

std::string canonical_name(std::string_view column) {
  const auto found = canonical_names().find(folded(column));
  return found == canonical_names().end() ? std::string(trimmed(column)) : found->second;
}

const std::string& Row::operator[](std::string_view column) const {
  static const std::string blank;
  const auto found = std::ranges::find(cells, column, &Cell::first);
  return found == cells.end() ? blank : found->second;
}

bool Row::has(std::string_view column) const { return std::ranges::count(cells, column, &Cell::first) > 0; }

void Row::set(std::string_view column, std::string text) {
  const auto found = std::ranges::find(cells, column, &Cell::first);
  (found == cells.end() ? cells.emplace_back(column, "") : *found).second = std::move(text);
}

Row Row::unmeasured() const {
  Row rest = *this;
  std::erase_if(rest.cells, [](const Cell& cell) {
    return (role_of(cell.first) != Role::tensors && role_of(cell.first) != Role::key) || cell.first == kThreads;
  });
  return rest;
}

Statistics::Statistics(const Row& row)
    : latency(first_positive(row, {kAverage, kOldAverage, kProfileMean, kDuration, kProfileMedian, kOldMedian})),
      least(first_positive(row, {kLeast})),
      mean(first_positive(row, {kMean, kProfileMean})),
      median(row[kMean].empty() ? first_positive(row, {kProfileMedian, kOldMedian}) : latency),
      deviation(first_positive(row, {kDeviation, kProfileDeviation, kOldDeviation})),
      samples(first_positive(row, {kSamples})) {}

std::string_view origin_of(const Row& row) {
  if (!Statistics(row).latency) return row[kNote].empty() ? "grid" : "skipped";
  if (!row[kMeasuredBy].empty()) return "sweep";
  return first_positive(row, {kAverage, kOldAverage, kDuration}) ? "benchmark" : "profile";
}

}  // namespace kw::perfdb
