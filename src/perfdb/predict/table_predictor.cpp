#include "perfdb/predict/table_predictor.h"

#include <mutex>

#include "perfdb/rows/meaning.h"
#include "perfdb/rows/table_files.h"
#include "support/fail.h"
#include "support/text.h"

namespace kw::perfdb {
namespace {

Row with_hints(Row query, const Cells& hints, const Table& table) {
  for (const auto& [name, cell] : hints)
    if (const auto column = std::ranges::find(table.columns, folded(name), folded); column != table.columns.end())
      query.set(*column, cell);
  check_types(query);
  return query;
}

bool is_better(const Prediction& a, const Prediction& b) {
  return std::pair(a.source, a.high_us / a.low_us) < std::pair(b.source, b.high_us / b.low_us);
}

}  // namespace

TablePredictor::TablePredictor(const std::string& database, const PredictorOptions& options)
    : store_(Store::open(database)),
      device_(store_.tables().empty() && options.device.empty() && !options.chip.empty()
                  ? options.chip
                  : store_.device(options.device, chip_peaks(options.device).has_value())),
      peaks_(peaks_of(store_, device_, options.chip)),
      tables_(store_.tables()) {
  std::erase_if(tables_, [&](const Table& table) { return table.dataset.device != device_; });
  std::ranges::reverse(tables_);
  if (options.version.empty()) return;
  if (std::ranges::count(tables_, Dataset{device_, options.version}, &Table::dataset) == 0)
    fail("{} has no version `{}` of `{}`; `kernwright db list` shows those that it has", database, options.version,
         device_);
  // Collectives have versions of their own.
  std::erase_if(tables_, [&](const Table& table) {
    return table.dataset.version != options.version && !table.kernel.starts_with("hcom_");
  });
}

const std::vector<const Table*>& TablePredictor::tables_for(const std::string& kernel) {
  const auto [entry, is_new] = relatives_.try_emplace(kernel);
  if (!is_new) return entry->second;
  const ops::Operator* op = operator_for(kernel);
  for (const Table& table : tables_)
    if (table.kernel == kernel || (op != nullptr && operator_for(table.kernel) == op)) entry->second.push_back(&table);
  std::ranges::stable_partition(entry->second, [&](const Table* table) { return table->kernel == kernel; });
  return entry->second;
}

KernelTable& TablePredictor::loaded(const Table& table) {
  if (!loaded_.contains(table.id)) {
    KernelTable rows(table.kernel, peaks_);
    store_.for_each_row(table, [&](const Row& row, std::string_view /*file*/) { rows.add(row); });
    loaded_.emplace(table.id, std::move(rows));
  }
  return loaded_.at(table.id);
}

Prediction TablePredictor::predict(const std::string& kernel, const Row& query, const Cells& hints) {
  const std::lock_guard lock(mutex_);
  const Workload plain(kernel, query);
  std::optional<Prediction> best;
  bool has_other_rows = false;
  for (const Table* table : tables_for(kernel)) {
    // An older version's rows are no evidence where a newer one has any of this kind.
    if (best && (best->source < Source::extrapolated || best->table == table->kernel)) continue;
    const Row hinted = hints.empty() ? Row() : with_hints(query, hints, *table);
    std::optional<Prediction> answer =
        hints.empty() ? loaded(*table).predict(plain, query) : loaded(*table).predict(Workload(kernel, hinted), hinted);
    has_other_rows = has_other_rows || !loaded(*table).is_empty();
    if (!answer) continue;
    answer->table = table->kernel;
    // Another name may be another kernel on the chip.
    if (table->kernel != kernel && !table->kernel.starts_with(kernel + "_"))
      answer->source = std::max(answer->source, Source::interpolated);
    if (!best || is_better(*answer, *best)) best = std::move(answer);
  }
  if (best) return *best;
  Row typed = query;
  give_default_types(kernel, typed);
  return without_rows(kernel, Workload(kernel, typed), has_other_rows);
}

void TablePredictor::check_hints(const Cells& hints) const {
  for (const auto& hint : hints)
    if (std::ranges::none_of(tables_, [&](const Table& table) { return !with_hints({}, {hint}, table).cells.empty(); }))
      fail("no table of `{}` has the column `{}`, so it would change nothing", device_, hint.first);
}

Prediction TablePredictor::without_rows(const std::string& kernel, const Workload& work, bool has_other_rows) const {
  const std::string lack = fmt::format("`{}` has no measured rows of {}{}", device_, kernel,
                                       has_other_rows ? " whose tensors are like these" : "");
  if (!work.lacks.empty()) return {.reason = fmt::format("{}; give its {}", lack, work.lacks)};
  if (!work.work_is_known)
    return {.reason = lack + (work.kind == "collective" ? "" : ", and the work of such a row is not known")};
  if (!peaks_) return {.reason = lack + ", and its peaks are not known; name its chip with --chip"};
  if (peaks_->bandwidth == 0)
    return {.reason = fmt::format("{}, and the memory bandwidth of {} is not published", lack, peaks_->name)};
  Prediction estimate = peaks_->estimate(work);
  estimate.reason = lack + "; this is a model's estimate";
  for (const Reading& reading : work.readings)
    if (reading.is_assumed) estimate.reason += "; " + reading.explain();
  return estimate;
}

Row query_row(const std::string& shapes, const std::string& first_type, const Cells& cells) {
  Row row{{{column::kInputShapes, shapes}, {column::kInputTypes, first_type}}};
  for (const auto& [name, cell] : cells) row.set(canonical_name(name), cell);
  if (row.has(column::kMessageBytes) && !row.has("dtype")) row.set("dtype", first_type);
  check_row(row);
  return row;
}

}  // namespace kw::perfdb
