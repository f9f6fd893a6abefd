// The performance database. docs/database.md gives its schema.
#pragma once

#include <functional>
#include <unordered_map>

#include "perfdb/rows/row.h"
#include "perfdb/store/sqlite.h"

namespace kw::perfdb {

/// The attachment that holds a machine's measured peaks.
inline constexpr const char* kPeaksFile = "kernwright_peaks.json";

/// A device with one version of its software.
struct Dataset {
  std::string device;
  std::string version;

  auto operator<=>(const Dataset&) const = default;
  std::string label() const { return version.empty() ? device : device + "@" + version; }
};

struct Table {
  int64_t id;
  Dataset dataset;
  std::string kernel;
  std::vector<std::string> columns;
};

class Store {
 public:
  static Store open(const std::filesystem::path& path);
  static Store open_or_create(const std::filesystem::path& path);

  const std::string& path() const { return database_.path(); }
  void set_patience(int milliseconds) { database_.set_patience(milliseconds); }
  /// In the order that they were made.
  std::vector<Table> tables() const;
  std::vector<Dataset> datasets() const;
  /// The name, or if that is empty the only device. Throws unless there is such a device, or `may_be_new`.
  std::string device(const std::string& name, bool may_be_new = false) const;
  /// All, and those that have a time.
  std::pair<int64_t, int64_t> count_rows(const Table& table) const;
  /// With the file that each came from.
  void for_each_row(const Table& table, const std::function<void(const Row&, std::string_view file)>& take) const;
  /// Small files that go with a dataset, by name.
  std::map<std::string, std::string> attachments(const Dataset& dataset) const;

 private:
  friend class Change;
  explicit Store(Sqlite database);
  bool is_blank() const;

  Sqlite database_;
};

/// All of it is stored, or none.
class Change {
 public:
  explicit Change(Store& store);
  Change(const Change&) = delete;
  ~Change() { database_.roll_back(); }

  /// Makes it if need be, and adds the columns that it lacks.
  Table& table(const Dataset& dataset, const std::string& kernel, const std::vector<std::string>& columns = {});
  /// False if the row is there already. One that a file holds twice is stored twice.
  bool add(const Dataset& dataset, const std::string& kernel, const Row& row, std::string_view file);
  void remove(const Dataset& dataset, const std::string& kernel, const Row& row);
  void start_another_file() { occurrences_.clear(); }
  void attach(const Dataset& dataset, const std::string& name, const std::string& contents);
  void commit();

 private:
  Sqlite& database_;
  std::map<std::pair<Dataset, std::string>, Table> tables_;
  std::unordered_map<std::string, int> occurrences_;
};

}  // namespace kw::perfdb
