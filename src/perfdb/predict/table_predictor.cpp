#include "perfdb/predict/table_predictor.h"

#include <future>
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

/// The versions that are imported from AIConfigurator's tables start with it.
std::string engine_of(const std::string& version) {
  for (const std::string engine : {"vllm", "sglang", "trtllm"})
    if (version.starts_with(engine + "-")) return engine;
  return "";
}

KernelTable with_rows(const Store& store, const Table& table, KernelTable rows) {
  store.for_each_row(table, [&](const Row& row, std::string_view /*file*/) { rows.add(row); });
  return rows;
}

/// For a small table: another device's largest of its kernel type, if that is far larger. Otherwise null.
std::shared_ptr<KernelTable> prior_for(const Store& store, const Table& table) {
  constexpr int64_t kSmall = 256, kFarLarger = 4;
  const int64_t own = store.count_rows(table).second;
  std::optional<Table> largest;
  int64_t most = kFarLarger * own;
  for (const Table& other : own <= kSmall ? store.tables() : std::vector<Table>())
    if (other.kernel == table.kernel && other.dataset.device != table.dataset.device)
      if (const int64_t rows = store.count_rows(other).second; rows > most)
        std::tie(most, largest) = std::tie(rows, other);
  return largest ? std::make_shared<KernelTable>(with_rows(store, *largest, KernelTable(table.kernel))) : nullptr;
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
  keep_software(options.version);
}

void TablePredictor::keep_software(const std::string& version) {
  std::set<std::string> engines;
  for (const Table& table : tables_) engines.insert(engine_of(table.dataset.version));
  engines.erase("");
  if (version.empty() && engines.size() > 1)
    fail("{} has the kernels of several engines for `{}`; give one with --software-version: {}", store_.path(), device_,
         fmt::join(engines, ", "));
  const bool names_engine = engines.contains(version);
  if (!version.empty() && !names_engine && std::ranges::count(tables_, Dataset{device_, version}, &Table::dataset) == 0)
    fail("{} has no version `{}` of `{}`; `kernwright db list` shows those that it has", store_.path(), version,
         device_);
  engine_ = names_engine ? version : version.empty() && !engines.empty() ? *engines.begin() : engine_of(version);
  std::erase_if(tables_, [&](const Table& table) {
    const std::string engine = engine_of(table.dataset.version);
    // Collectives have versions of their own.
    if (table.kernel.starts_with("hcom_")) return !engine.empty() && engine != engine_;
    return !version.empty() && (names_engine ? engine : table.dataset.version) != version;
  });
  // An engine has an all-reduce of its own, and calls the library's for the rest.
  std::ranges::stable_partition(tables_,
                                [&](const Table& table) { return engine_of(table.dataset.version) == engine_; });
}

const std::vector<const Table*>& TablePredictor::tables_for(const std::string& kernel, const std::string& own_name) {
  const auto [entry, is_new] = relatives_.try_emplace({kernel, own_name});
  if (!is_new) return entry->second;
  const ops::Operator* op = operator_for(kernel);
  for (const Table& table : tables_)
    if (table.kernel == kernel || (op != nullptr && operator_for(table.kernel) == op)) entry->second.push_back(&table);
  std::ranges::stable_sort(entry->second, {}, [&](const Table* table) {
    return std::pair(table->kernel != own_name, table->kernel != kernel);
  });
  return entry->second;
}

KernelTable TablePredictor::read(const Store& store, const Table& table) const {
  return with_rows(store, table, KernelTable(table.kernel, peaks_, prior_for(store, table)));
}

KernelTable& TablePredictor::loaded(const Table& table) {
  if (!loaded_.contains(table.id)) loaded_.emplace(table.id, read(store_, table));
  return loaded_.at(table.id);
}

void TablePredictor::load_for(const std::vector<std::pair<std::string, Row>>& queries) {
  const std::lock_guard lock(mutex_);
  std::map<int64_t, std::future<KernelTable>> reading;
  for (const auto& [kernel, row] : queries) {
    const std::vector<const Table*>& tables = tables_for(kernel, table_name(kernel, Workload(kernel, row)));
    if (tables.empty() || loaded_.contains(tables[0]->id) || reading.contains(tables[0]->id)) continue;
    reading[tables[0]->id] =
        std::async(std::launch::async, [this, table = tables[0]] { return read(Store::open(store_.path()), *table); });
  }
  for (auto& [id, rows] : reading) loaded_.emplace(id, rows.get());
}

Prediction TablePredictor::predict(const std::string& kernel, const Row& query, const Cells& hints, Effort effort) {
  const std::lock_guard lock(mutex_);
  const Workload plain(kernel, query);
  std::optional<Prediction> best;
  bool has_other_rows = false;
  const std::string own_name = table_name(kernel, plain);
  for (const Table* table : tables_for(kernel, own_name)) {
    if (best && best->source < Source::extrapolated) break;
    // An older version's rows are no evidence where a newer one has any of this kind. But an engine's versions are
    // measured a few models at a time.
    if (best && best->table == table->kernel && engine_.empty()) continue;
    // Those of other types say less than its own.
    if (best && best->table == own_name && table->kernel != own_name &&
        (!engine_.empty() || is_variant_table(table->kernel)))
      continue;
    const Row hinted = hints.empty() ? Row() : with_hints(query, hints, *table);
    std::optional<Prediction> answer = hints.empty() ? loaded(*table).predict(plain, query, effort)
                                                     : loaded(*table).predict(Workload(kernel, hinted), hinted, effort);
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
