#include "perfdb/store/store.h"

#include "io/json.h"
#include "perfdb/rows/meaning.h"
#include "support/fail.h"
#include "support/files.h"
#include "support/text.h"

namespace kw::perfdb {
namespace {

using Columns = Sqlite::Columns;

constexpr int64_t kApplicationId = 0x4b575044;  // KWPD
constexpr int64_t kSchemaVersion = 1;
constexpr const char* kSchema = R"(
CREATE TABLE tables(id INTEGER PRIMARY KEY, device TEXT NOT NULL, version TEXT NOT NULL, kernel TEXT NOT NULL,
  columns TEXT NOT NULL, UNIQUE(device, version, kernel));
CREATE TABLE measurements(id INTEGER PRIMARY KEY, table_id INTEGER NOT NULL REFERENCES tables, digest TEXT NOT NULL,
  cells TEXT NOT NULL, file TEXT NOT NULL, origin TEXT NOT NULL, threads INTEGER, latency_us REAL, samples INTEGER,
  min_us REAL, mean_us REAL, median_us REAL, std_us REAL, UNIQUE(table_id, digest));
CREATE INDEX measurements_by_table ON measurements(table_id);
CREATE TABLE attachments(device TEXT NOT NULL, version TEXT NOT NULL, name TEXT NOT NULL, contents TEXT NOT NULL,
  PRIMARY KEY(device, version, name));
)";

std::vector<std::string> strings_in(std::string_view text, const Sqlite& database) try {
  return io::parse_json(text, "").get<std::vector<std::string>>();
} catch (const std::exception&) {
  fail("{}: it is damaged: `{:.40}` is not a list of cells", database.path(), text);
}

/// From all the columns of `tables`.
Table table_in(Columns row, const Sqlite& database) {
  return {number_in<int64_t>(row[0]).value_or(0),
          {std::string(row[1]), std::string(row[2])},
          std::string(row[3]),
          strings_in(row[4], database)};
}

/// The same however the columns are ordered and the numbers are written. It is part of the stored format.
std::string digest_of(const Row& row) {
  std::vector<std::string> cells;
  for (const auto& [name, cell] : row.cells)
    if (!cell.empty()) cells.push_back(upper_case(name) + '\0' + comparable(cell) + '\0');
  std::ranges::sort(cells);
  std::string text = fmt::to_string(fmt::join(cells, ""));
  const uint64_t forwards = stable_hash(text);
  std::ranges::reverse(text);
  return fmt::format("{:016x}{:016x}", forwards, stable_hash(text));
}

size_t place_of(const std::string& column, std::vector<std::string>& columns) {
  auto found = std::ranges::find(columns, column);
  if (found == columns.end()) found = std::ranges::find(columns, upper_case(column), upper_case);
  if (found == columns.end()) found = columns.insert(found, column);
  return found - columns.begin();
}

}  // namespace

Store::Store(Sqlite database) : database_(std::move(database)) {
  if (is_blank()) return;
  if (database_.integer("PRAGMA application_id") != kApplicationId)
    fail("{}: it is a database of another program", path());
  if (const int64_t version = database_.integer("PRAGMA user_version"); version != kSchemaVersion)
    fail("{}: its schema has version {}, but this Kernwright knows only {}; use a newer one", path(), version,
         kSchemaVersion);
}

Store Store::open(const std::filesystem::path& path) {
  if (!is_there(path))
    fail("there is no database {}; `kernwright db import` and `kernwright sweep` make one", path.string());
  return Store(Sqlite(path, false));
}

Store Store::open_or_create(const std::filesystem::path& path) { return Store(Sqlite(path, true)); }

bool Store::is_blank() const { return database_.integer("SELECT count(*) FROM sqlite_master") == 0; }

std::vector<Table> Store::tables() const {
  std::vector<Table> all;
  if (is_blank()) return all;
  database_.run("SELECT * FROM tables ORDER BY id", {}, [&](Columns row) { all.push_back(table_in(row, database_)); });
  return all;
}

std::vector<Dataset> Store::datasets() const {
  std::vector<Dataset> all;
  for (const Table& table : tables())
    if (std::ranges::count(all, table.dataset) == 0) all.push_back(table.dataset);
  return all;
}

std::string Store::device(const std::string& name, bool may_be_new) const {
  std::vector<std::string> devices;
  for (const Dataset& dataset : datasets())
    if (std::ranges::count(devices, dataset.device) == 0) devices.push_back(dataset.device);
  if (name.empty() && devices.size() == 1) return devices[0];
  if (!name.empty() && (may_be_new || std::ranges::count(devices, name) > 0)) return name;
  if (devices.empty()) fail("{} holds no rows", path());
  fail("{} {}; give one of its devices with --device: {}", path(),
       name.empty() ? "holds several devices" : fmt::format("has no device `{}`", name), fmt::join(devices, ", "));
}

std::pair<int64_t, int64_t> Store::count_rows(const Table& table) const {
  std::pair<int64_t, int64_t> counts;
  database_.run(
      "SELECT count(*), count(latency_us) FROM measurements WHERE table_id = ?", {table.id},
      [&](Columns row) { counts = {number_in<int64_t>(row[0]).value_or(0), number_in<int64_t>(row[1]).value_or(0)}; });
  return counts;
}

void Store::for_each_row(const Table& table, const std::function<void(const Row&, std::string_view)>& take) const {
  Row row;
  for (const std::string& name : table.columns) row.cells.emplace_back(name, "");
  database_.run("SELECT cells, file FROM measurements WHERE table_id = ? ORDER BY id", {table.id}, [&](Columns stored) {
    std::vector<std::string> cells = strings_in(stored[0], database_);
    cells.resize(row.cells.size());
    for (size_t i = 0; i < cells.size(); ++i) row.cells[i].second = std::move(cells[i]);
    take(row, stored[1]);
  });
}

std::map<std::string, std::string> Store::attachments(const Dataset& dataset) const {
  std::map<std::string, std::string> files;
  if (is_blank()) return files;
  database_.run("SELECT name, contents FROM attachments WHERE device = ? AND version = ?",
                {dataset.device, dataset.version}, [&](Columns file) { files.emplace(file[0], file[1]); });
  return files;
}

Change::Change(Store& store) : database_(store.database_) {
  database_.run_script("PRAGMA cache_size = -131072; BEGIN IMMEDIATE");
  if (store.is_blank())
    database_.run_script(
        fmt::format("{}PRAGMA application_id = {}; PRAGMA user_version = {}", kSchema, kApplicationId, kSchemaVersion));
}

Table& Change::table(const Dataset& dataset, const std::string& kernel, const std::vector<std::string>& columns) {
  const auto [entry, is_new] = tables_.try_emplace({dataset, kernel});
  Table& table = entry->second;
  if (is_new) {
    if (dataset.device.empty() || kernel.empty()) fail("a device and a kernel type must have names");
    database_.run("INSERT OR IGNORE INTO tables(device, version, kernel, columns) VALUES(?, ?, ?, '[]')",
                  {dataset.device, dataset.version, kernel});
    database_.run("SELECT * FROM tables WHERE device = ? AND version = ? AND kernel = ?",
                  {dataset.device, dataset.version, kernel}, [&](Columns row) { table = table_in(row, database_); });
  }
  for (const std::string& column : columns) place_of(column, table.columns);
  return table;
}

bool Change::add(const Dataset& dataset, const std::string& kernel, const Row& row, std::string_view file) {
  Table& into = table(dataset, kernel);
  std::vector<std::string> cells;
  for (const auto& [name, cell] : row.cells) {
    const size_t place = place_of(name, into.columns);
    cells.resize(into.columns.size());
    cells[place] = cell;
  }
  std::string digest = digest_of(row);
  if (const int earlier = occurrences_[fmt::format("{} {}", into.id, digest)]++; earlier > 0)
    digest += fmt::format("#{}", earlier);
  const Statistics times(row);
  return database_.run("INSERT OR IGNORE INTO measurements VALUES(NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                       {into.id, digest, io::dump(cells), file, origin_of(row), number_in(row[column::kThreads]),
                        times.latency, times.samples, times.least, times.mean, times.median, times.deviation}) > 0;
}

void Change::remove(const Dataset& dataset, const std::string& kernel, const Row& row) {
  database_.run("DELETE FROM measurements WHERE table_id = ? AND digest = ?",
                {table(dataset, kernel).id, digest_of(row)});
}

void Change::attach(const Dataset& dataset, const std::string& name, const std::string& contents) {
  database_.run("INSERT OR REPLACE INTO attachments VALUES(?, ?, ?, ?)",
                {dataset.device, dataset.version, name, contents});
}

void Change::commit() {
  for (const auto& [key, table] : tables_)
    database_.run("UPDATE tables SET columns = ?1 WHERE id = ?2 AND columns != ?1",
                  {io::dump(table.columns), table.id});
  database_.run_script("COMMIT");
}

}  // namespace kw::perfdb
