#include "perfdb/store/sqlite.h"

#include <sqlite3.h>

#include "support/fail.h"

namespace kw::perfdb {

Cursor::Cursor(const Sqlite& database, sqlite3_stmt* statement)
    : database_(database), statement_(statement, sqlite3_reset) {}

bool Cursor::next() {
  const int status = sqlite3_step(statement_.get());
  if (status != SQLITE_ROW && status != SQLITE_DONE) database_.check(status);
  return status == SQLITE_ROW;
}

int64_t Cursor::integer(int column) const { return sqlite3_column_int64(statement_.get(), column); }

std::string_view Cursor::text(int column) const {
  const auto* bytes = reinterpret_cast<const char*>(sqlite3_column_text(statement_.get(), column));
  return bytes == nullptr ? "" : std::string_view(bytes, sqlite3_column_bytes(statement_.get(), column));
}

void Cursor::bind(int place, int64_t value) { database_.check(sqlite3_bind_int64(statement_.get(), place, value)); }

void Cursor::bind(int place, std::optional<double> value) {
  database_.check(value ? sqlite3_bind_double(statement_.get(), place, *value)
                        : sqlite3_bind_null(statement_.get(), place));
}

void Cursor::bind(int place, std::string_view value) {
  database_.check(sqlite3_bind_text64(statement_.get(), place, value.empty() ? "" : std::to_address(value.begin()),
                                      value.size(), SQLITE_TRANSIENT, SQLITE_UTF8));
}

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

int64_t Sqlite::integer(const char* sql) const {
  Cursor cursor = query(sql);
  return cursor.next() ? cursor.integer(0) : 0;
}

void Sqlite::run_script(const std::string& sql) {
  check(sqlite3_exec(handle_.get(), sql.c_str(), nullptr, nullptr, nullptr));
}

void Sqlite::roll_back() noexcept { sqlite3_exec(handle_.get(), "ROLLBACK", nullptr, nullptr, nullptr); }

void Sqlite::check(int status) const {
  if (status == SQLITE_BUSY) throw DatabaseBusy(path_ + ": database is locked by another process; try again later");
  if (status != SQLITE_OK) fail("{}: {}", path_, sqlite3_errmsg(handle_.get()));
}

sqlite3_stmt* Sqlite::statement(const char* sql) const {
  std::shared_ptr<sqlite3_stmt>& kept = statements_[sql];
  if (!kept) {
    sqlite3_stmt* made = nullptr;
    check(sqlite3_prepare_v2(handle_.get(), sql, -1, &made, nullptr));
    kept.reset(made, sqlite3_finalize);
  }
  return kept.get();
}

int Sqlite::changes() const { return sqlite3_changes(handle_.get()); }

}  // namespace kw::perfdb
