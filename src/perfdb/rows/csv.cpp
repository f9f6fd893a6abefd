#include "perfdb/rows/csv.h"

#include <csv.h>

#include <set>

#include "io/utf8.h"
#include "perfdb/rows/regex.h"
#include "support/fail.h"
#include "support/files.h"
#include "support/ranges.h"
#include "support/text.h"

namespace kw::perfdb {
namespace {

namespace fs = std::filesystem;
using Fields = std::vector<std::string>;

constexpr int64_t kMostTitleRows = 20;
constexpr size_t kMostColumns = 1024;
constexpr size_t kLongestCell = 1 << 20;

/// Calls `take` with each record and its number until that gives false. Gives the number of a malformed one, or 0.
int64_t parse_records(std::string_view text, char separator, const std::function<bool(Fields&, int64_t)>& take) {
  // libcsv is C, so nothing may be thrown through it: it only collects.
  struct Collected {
    std::vector<Fields> records{1};
    bool after_return = false;
  } collected;
  const auto on_field = [](void* field, size_t size, void* state) {
    static_cast<Collected*>(state)->records.back().emplace_back(size > 0 ? static_cast<char*>(field) : "", size);
  };
  const auto on_record = [](int ending, void* state) {
    auto& [records, after_return] = *static_cast<Collected*>(state);
    if (!(after_return && ending == '\n' && records.back().empty())) records.emplace_back();
    after_return = ending == '\r';
  };
  csv_parser parser;
  csv_init(&parser, CSV_STRICT | CSV_STRICT_FINI | CSV_REPALL_NL);
  const std::unique_ptr<csv_parser, decltype(&csv_free)> owner(&parser, csv_free);
  csv_set_delim(&parser, separator);
  csv_set_blk_size(&parser, 1 << 16);
  constexpr size_t kPiece = 1 << 14;
  int64_t number = 0;
  for (bool is_last = false; !is_last; text.remove_prefix(std::min(kPiece, text.size()))) {
    const std::string_view piece = text.substr(0, kPiece);
    is_last = piece.size() == text.size();
    const bool is_sound =
        csv_parse(&parser, piece.data(), piece.size(), on_field, on_record, &collected) == piece.size() &&
        (!is_last || csv_fini(&parser, on_field, on_record, &collected) == 0);
    for (Fields& record : std::span(collected.records).first(collected.records.size() - 1))
      if (!take(record, ++number)) return 0;
    collected.records.erase(collected.records.begin(), collected.records.end() - 1);
    if (!is_sound || collected.records[0].size() > kMostColumns + kPiece) return number + 1;
  }
  return 0;
}

void require_utf8(const std::string& text) {
  if (!io::is_utf8(text)) fail("it is not in UTF-8; save it as \"CSV UTF-8\"");
}

/// A spreadsheet would run it, but for any apostrophes before it.
bool is_like_a_formula(std::string_view cell) {
  const size_t first = cell.find_first_not_of('\'');
  return first != std::string_view::npos && std::string_view("=+-@\t\r").find(cell[first]) != std::string_view::npos &&
         !number_in(cell);
}

std::string guarded(const std::string& cell) {
  std::string field = is_like_a_formula(cell) ? '\'' + cell : cell;
  if (field.find_first_of(",\"\r\n") == std::string::npos) return field;
  std::string quoted(2 * field.size() + 2, '\0');
  quoted.resize(csv_write(quoted.data(), quoted.size(), field.data(), field.size()));
  return quoted;
}

std::string unguarded(std::string_view cell) {
  cell = trimmed(cell);
  return std::string(cell.substr(cell.starts_with('\'') && is_like_a_formula(cell) ? 1 : 0));
}

/// Undoes a decimal comma, and the grouping of thousands.
std::string plain_number(const std::string& column, std::string cell, char separator) {
  constexpr size_t kLongestNumber = 40;
  if (cell.find(',') == std::string::npos || cell.size() > kLongestNumber) return cell;
  static const Regex grouped("^[1-9][0-9]{0,2}((,[0-9]{3})+[.][0-9]+|(,[0-9]{3}){2,})$");
  static const Regex either("^[1-9][0-9]{0,2},[0-9]{3}$");
  static const Regex decimal_comma("^-?([0-9]+|[0-9]{1,3}([.][0-9]{3})+),[0-9]+([eE][-+]?[0-9]+)?$");
  if (separator != ';' && either.matches(cell))
    fail("`{}` is {}, whose comma may mark decimals or thousands; write it without grouping, and with a point", column,
         cell);
  if (grouped.matches(cell)) {
    std::erase(cell, ',');
  } else if (decimal_comma.matches(cell)) {
    std::erase(cell, '.');
    std::ranges::replace(cell, ',', '.');
  }
  return cell;
}

bool holds_one_number(const std::string& column) {
  return role_of(column) == Role::duration || role_of(column) == Role::counter || column.ends_with("avg_seq_len") ||
         column == "Seq Len" || column == column::kMessageBytes;
}

}  // namespace

bool is_table_column(const std::string& column) {
  return role_of(column) == Role::tensors || role_of(column) == Role::duration || column == column::kMessageBytes;
}

CsvFile::CsvFile(const fs::path& path) : CsvFile(path, read_file(path), is_table_column) {}

CsvFile::CsvFile(fs::path path, std::string text, const std::function<bool(const std::string&)>& marks_header,
                 const char* example)
    : path_(std::move(path)), text_(std::move(text)) {
  const std::string name = path_.string();
  if (text_.starts_with("\xEF\xBB\xBF")) text_.erase(0, 3);
  if (text_.starts_with("version https://git-lfs"))
    fail("{}: it is a Git LFS pointer, not the table; fetch that with `git lfs pull`", name);
  if (text_.find('\0') != std::string::npos) fail("{}: it is not text in UTF-8; save it as \"CSV UTF-8\"", name);
  for (const char separator : {',', ';', '\t', '|'}) {
    if (header_row_ > 0) break;
    separator_ = separator;
    parse_records(text_, separator, [&](Fields& fields, int64_t number) {
      const Fields names = mapped(fields, canonical_name);
      if (names.size() > 1 ? std::ranges::none_of(names, marks_header) : names != Fields{column::kInputShapes})
        return number <= kMostTitleRows;
      header_row_ = number;
      columns_ = fields;
      return false;
    });
  }
  if (header_row_ == 0) fail("{}: it has no header with the column `{}`", name, example);
  // pandas numbers the rows of other tools' tables, in a column without a name.
  if (columns_[0].empty() && std::ranges::none_of(mapped(columns_, canonical_name), is_table_column))
    columns_[0] = "index";
  if (columns_.size() > kMostColumns) fail("{}: it has more than {} columns", name, kMostColumns);
  std::set<std::string> seen;
  for (std::string& column : columns_) {
    column = canonical_name(unguarded(column));
    if (!column.empty() && !seen.insert(upper_case(column)).second)
      fail("{}: it has the column `{}` twice", name, column);
  }
}

bool CsvFile::has(std::string_view column) const { return std::ranges::count(columns_, column) > 0; }

void CsvFile::require_any(std::initializer_list<const char*> columns) const {
  if (std::ranges::none_of(columns, [&](const char* column) { return has(column); }))
    fail("{}: it has no column `{}`", path_.string(), fmt::join(columns, "` or `"));
}

void CsvFile::for_each_row(const std::function<void(Row&)>& take) const {
  const auto used = [](const Fields& fields) {
    return fields.rend() - std::find_if(fields.rbegin(), fields.rend(),
                                        [](const std::string& field) { return !trimmed(field).empty(); });
  };
  std::string with_comma, with_point;  // a spreadsheet that writes 2,5 may write 1024 as 1.024
  const auto number = [&](const std::string& column, const std::string& cell) {
    static const Regex may_be_grouped("^[1-9][0-9]{0,2}[.][0-9]{3}$");
    std::string plain = plain_number(column, cell, separator_);
    if (plain != cell && cell.rfind(',') == cell.find_last_of(",.") && plain.find('.') != std::string::npos)
      with_comma = cell;
    if (separator_ != ',' && may_be_grouped.matches(cell)) with_point = cell;
    if (!with_comma.empty() && !with_point.empty())
      fail("{} has a decimal comma, so the point in {} may mark thousands; write numbers without grouping", with_comma,
           with_point);
    return plain;
  };
  const auto take_record = [&](Fields& fields) {
    if (used(fields) > std::ssize(columns_) || std::ssize(fields) < used(columns_))
      fail("it has {} cells, but the header has {}", fields.size(), used(columns_));
    Row row;
    row.cells.reserve(columns_.size());
    for (size_t i = 0; i < std::min(fields.size(), columns_.size()); ++i) {
      if (fields[i].size() > kLongestCell) fail("a cell may have at most {} bytes", kLongestCell);
      require_utf8(fields[i]);
      std::string cell = unguarded(fields[i]);
      if (columns_[i].empty() && !cell.empty()) fail("column {} holds `{:.40}`, but has no name", i + 1, cell);
      if (columns_[i].empty()) continue;
      row.cells.emplace_back(columns_[i], holds_one_number(columns_[i]) ? number(columns_[i], cell) : std::move(cell));
    }
    take(row);
  };
  const int64_t malformed = parse_records(text_, separator_, [&](Fields& fields, int64_t number) {
    reading(fmt::format("{}, row {}", path_.native(), number), [&] {
      if (number == header_row_) std::ranges::for_each(fields, require_utf8);
      if (number > header_row_ && used(fields) > 0) take_record(fields);
    });
    return true;
  });
  if (malformed > 0)
    fail("{}, row {}: a quote is out of place or not closed, or the row is far too long", path_.string(), malformed);
}

std::string csv_line(const Fields& fields) { return fmt::format("{}\r\n", fmt::join(mapped(fields, guarded), ",")); }

std::string csv_line(const Fields& columns, const Row& row) {
  return csv_line(mapped(columns, [&](const std::string& name) {
    const bool holds_shapes = (name == column::kInputShapes || name == column::kOutputShapes) && !row[name].empty();
    return holds_shapes ? '"' + row[name] + '"' : row[name];
  }));
}

bool is_temporary(const fs::path& file) { return upper_case(file.filename().string()).ends_with(".TMP.CSV"); }

std::vector<fs::path> files_under(const fs::path& folder, const std::vector<std::string_view>& endings) {
  std::vector<fs::path> files;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    const std::string name = upper_case(entry->path().filename().string());
    if (std::ranges::any_of(endings, [&](std::string_view end) { return name.ends_with(end); }) &&
        !name.starts_with("._"))
      files.push_back(entry->path());
  }
  if (error) fail("cannot read the folder {}: {}", folder.string(), error.message());
  // The version that is imported last counts as the latest, so 0.9 must come before 0.18.
  const auto is_earlier = [](const fs::path& a, const fs::path& b) { return strverscmp(a.c_str(), b.c_str()) < 0; };
  std::ranges::sort(files, [&](const fs::path& a, const fs::path& b) {
    return std::lexicographical_compare(a.begin(), a.end(), b.begin(), b.end(), is_earlier);
  });
  return files;
}

std::vector<fs::path> csv_files_under(const fs::path& folder) {
  std::vector<fs::path> files = files_under(folder, {".CSV"});
  std::erase_if(files, is_temporary);
  return files;
}

std::string as_file_name(std::string_view text) {
  std::string name;
  for (const unsigned char byte : text) {
    const bool is_safe = std::isalnum(byte) != 0 || byte > 127 || byte == '_' ||
                         (!name.empty() && (byte == '.' || byte == '-' || byte == '+'));
    name += is_safe ? std::string(1, static_cast<char>(byte)) : fmt::format("%{:02X}", byte);
  }
  // With .csv after it, that would pass for a half-written table.
  return upper_case(name).ends_with(".TMP") ? name.replace(name.size() - 4, 1, "%2E") : name;
}

std::string from_file_name(std::string_view name) {
  std::string text;
  for (size_t i = 0; i < name.size(); ++i) {
    unsigned char byte = 0;
    const char* digits = std::to_address(name.begin()) + i + 1;
    const bool is_encoded =
        name[i] == '%' && i + 2 < name.size() && std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
    text += is_encoded ? static_cast<char>(byte) : name[i];
    if (is_encoded) i += 2;
  }
  require_utf8(text);
  return text;
}

}  // namespace kw::perfdb
