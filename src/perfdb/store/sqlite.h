// An SQLite database, with errors that name the file.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <variant>

#include "kernwright/error.h"

struct sqlite3;
struct sqlite3_stmt;

namespace kw::perfdb {

/// Another process has held the database for longer than we would wait.
class DatabaseBusy : public Error {
 public:
  using Error::Error;
};

class Sqlite {
 public:
  using Value = std::variant<int64_t, std::optional<double>, std::string_view>;
  /// Of one row, as text.
  using Columns = std::span<const std::string_view>;

  Sqlite(const std::filesystem::path& path, bool may_create);

  /// `sql` is a literal, which is compiled once, so `take` may not run it too. Gives the rows that it changed.
  int run(const char* sql, std::initializer_list<Value> values, const std::function<void(Columns)>& take = {}) const;
  /// The first column of the only row.
  int64_t integer(const char* sql, std::initializer_list<Value> values = {}) const;
  void run_script(const std::string& sql);
  void roll_back() noexcept;
  /// How long to wait for another process.
  void set_patience(int milliseconds);
  const std::string& path() const { return path_; }

 private:
  void check(int status) const;

  std::string path_;
  std::shared_ptr<sqlite3> handle_;
  mutable std::map<const char*, std::shared_ptr<sqlite3_stmt>> statements_;
};

}  // namespace kw::perfdb
