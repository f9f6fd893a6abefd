// CSV files of rows, as programs and spreadsheets save them.
#pragma once

#include <filesystem>
#include <functional>

#include "perfdb/rows/row.h"

namespace kw::perfdb {

/// Whether it is one that marks a table of msmodeling's or of the Ascend profiler's.
bool is_table_column(const std::string& column);

class CsvFile {
 public:
  /// Finds the header: the first of the top lines that names a column which `marks_header`.
  CsvFile(std::filesystem::path path, std::string text, const std::function<bool(const std::string&)>& marks_header,
          const char* example = column::kInputShapes);
  /// A kernel's table or a profile.
  explicit CsvFile(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }
  const std::vector<std::string>& columns() const { return columns_; }
  bool has(std::string_view column) const;
  /// Throws, naming the file and the column, unless it has one of them.
  void require_any(std::initializer_list<const char*> columns) const;
  /// Leaves out empty rows. An Error that `take` throws gets the file and the row's number.
  void for_each_row(const std::function<void(Row&)>& take) const;

 private:
  std::filesystem::path path_;
  std::string text_;
  char separator_ = ',';
  int64_t header_row_ = 0;
  std::vector<std::string> columns_;
};

/// As msmodeling writes: with CRLF, and shapes in a second pair of quotes.
std::string csv_line(const std::vector<std::string>& fields);
std::string csv_line(const std::vector<std::string>& columns, const Row& row);

/// Whether msmodeling was still writing it.
bool is_temporary(const std::filesystem::path& file);
/// Every file under a folder whose name has one of the endings, which are in upper case. They come in order.
std::vector<std::filesystem::path> files_under(const std::filesystem::path& folder,
                                               const std::vector<std::string_view>& endings);
/// But for temporary ones.
std::vector<std::filesystem::path> csv_files_under(const std::filesystem::path& folder);

/// Any text as the name of a file or folder that stays where it is put, and back.
std::string as_file_name(std::string_view text);
std::string from_file_name(std::string_view name);

}  // namespace kw::perfdb
