#include "perfdb/store/sqlite.h"

#include <sqlite3.h>

#include "support/fail.h"
#include "support/text.h"

namespace kw::perfdb {
namespace {

int bind_value(sqlite3_stmt* statement, int place, const Sqlite::Value& value) {
  if (const auto* integer = std::get_if<int64_t>(&value)) return sqlite3_bind_int64(statement, place, *integer);
  if (const auto* real = std::get_if<std::optional<double>>(&value))
    return *real ? sqlite3_bind_double(statement, place, **real) : sqlite3_bind_null(statement, place);
  const std::string_view text = std::get<std::string_view>(value);
  return sqlite3_bind_text64(statement, place, text.empty() ? "" : std::to_address(text.begin()), text.size(),
                             SQLITE_TRANSIENT, SQLITE_UTF8);
}

}  // namespace

Sqlite::Sqlite(const std::filesystem::path& path, bool may_create) : path_(path) {
  constexpr int kPatienceMs = 10'000;
  sqlite3* handle = nullptr;
  // Even a reader may have to undo the write of a process that was killed. An absolute path is never taken for a URI
  // or for :memory:.
  const int status = sqlite3_open_v2((std::filesystem::current_path() / path).c_str(), &handle,
                                     SQLITE_OPEN_READWRITE | (may_create ? SQLITE_OPEN_CREATE : 0), nullptr);
  handle_.reset(handle, sqlite3_close_v2);
  check(status);
  set_patience(kPatienceMs);
}

void Sqlite::set_patience(int milliseconds) { sqlite3_busy_timeout(handle_.get(), milliseconds); }

int Sqlite::run(const char* sql, std::initializer_list<Value> values, const std::function<void(Columns)>& take) const {
  std::shared_ptr<sqlite3_stmt>& kept = statements_[sql];
  if (!kept) {
    sqlite3_stmt* made = nullptr;
    check(sqlite3_prepare_v2(handle_.get(), sql, -1, &made, nullptr));
    kept.reset(made, sqlite3_finalize);
  }
  const std::unique_ptr<sqlite3_stmt, decltype(&sqlite3_reset)> statement(kept.get(), sqlite3_reset);
  for (int place = 0; const Value& value : values) check(bind_value(statement.get(), ++place, value));
  std::vector<std::string_view> columns(sqlite3_column_count(statement.get()));
  for (int status = 0; (status = sqlite3_step(statement.get())) != SQLITE_DONE; take(columns)) {
    if (status != SQLITE_ROW) check(status);
    for (int i = 0; i < std::ssize(columns); ++i) {
      const auto* bytes = reinterpret_cast<const char*>(sqlite3_column_text(statement.get(), i));
      columns[i] = {bytes, static_cast<size_t>(sqlite3_column_bytes(statement.get(), i))};
    }
  }
  return sqlite3_changes(handle_.get());
}

int64_t Sqlite::integer(const char* sql, std::initializer_list<Value> values) const {
  int64_t result = 0;
  run(sql, values, [&](Columns row) { result = number_in<int64_t>(row[0]).value_or(0); });
  return result;
}

void Sqlite::run_script(const std::string& sql) {
  check(sqlite3_exec(handle_.get(), sql.c_str(), nullptr, nullptr, nullptr));
}

void Sqlite::roll_back() noexcept { sqlite3_exec(handle_.get(), "ROLLBACK", nullptr, nullptr, nullptr); }

void Sqlite::check(int status) const {
  if (status == SQLITE_BUSY) throw DatabaseBusy(path_ + ": database is locked by another process; try again later");
  if (status != SQLITE_OK) fail("{}: {}", path_, sqlite3_errmsg(handle_.get()));
}

}  // namespace kw::perfdb
