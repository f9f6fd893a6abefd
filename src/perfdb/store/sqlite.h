// SQLite's handles, with errors that name the file.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "kernwright/error.h"

struct sqlite3;
struct sqlite3_stmt;

namespace kw::perfdb {

/// Another process has held the database for longer than we would wait.
class DatabaseBusy : public Error {
 public:
  using Error::Error;
};

/// The rows of a statement that has been given its values.
class Cursor {
 public:
  /// Runs as far as the next row. False at the end.
  bool next();
  int64_t integer(int column) const;
  std::string_view text(int column) const;

 private:
  friend class Sqlite;
  Cursor(const class Sqlite& database, sqlite3_stmt* statement);
  void bind(int place, int64_t value);
  void bind(int place, std::optional<double> value);
  void bind(int place, std::string_view value);

  const Sqlite& database_;
  std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> statement_;  // reset, to be used again
};

class Sqlite {
 public:
  Sqlite(const std::filesystem::path& path, bool may_create);

  /// `sql` is a literal, and is compiled once. Only one cursor of it may be open.
  template <typename... Values>
  Cursor query(const char* sql, const Values&... values) const {
    Cursor cursor(*this, statement(sql));
    [[maybe_unused]] int place = 0;
    (cursor.bind(++place, values), ...);
    return cursor;
  }
  /// Gives the rows that it changed.
  template <typename... Values>
  int run(const char* sql, const Values&... values) {
    query(sql, values...).next();
    return changes();
  }
  int64_t integer(const char* sql) const;
  void run_script(const std::string& sql);
  void roll_back() noexcept;
  /// How long to wait for another process.
  void set_patience(int milliseconds);

  const std::string& path() const { return path_; }
  void check(int status) const;

 private:
  sqlite3_stmt* statement(const char* sql) const;
  int changes() const;

  std::string path_;
  std::shared_ptr<sqlite3> handle_;
  mutable std::map<const char*, std::shared_ptr<sqlite3_stmt>> statements_;
};

}  // namespace kw::perfdb
