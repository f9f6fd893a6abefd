#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>

namespace kw {

// Each throws an Error that names the path and the cause.
int64_t size_of_file(const std::filesystem::path& path);
std::string read_file(const std::filesystem::path& path);
/// For a read that has just failed.
[[noreturn]] void fail_to_read(const std::filesystem::path& path);

/// Writes `parts` one after another, beside `path`, and then renames the result: the file appears whole or not at all.
void write_file(const std::filesystem::path& path, std::span<const std::string_view> parts);
inline void write_file(const std::filesystem::path& path, std::string_view contents) {
  write_file(path, {&contents, 1});
}

}  // namespace kw
