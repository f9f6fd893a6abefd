#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "kernwright/error.h"

namespace kw {

// A path that cannot be looked at is neither.
bool is_there(const std::filesystem::path& path);
bool is_folder(const std::filesystem::path& path);

// Each throws an Error that names the path and the cause.
int64_t size_of_file(const std::filesystem::path& path);
std::string read_file(const std::filesystem::path& path);
/// `kind` is what it should hold, such as "a JSON file".
std::string read_file(const std::filesystem::path& path, int64_t most_mib, std::string_view kind);
void make_folder(const std::filesystem::path& path);
/// For a read that has just failed.
[[noreturn]] void fail_to_read(const std::filesystem::path& path);

/// Writes `parts` one after another, beside `path`, and then renames the result: the file appears whole or not at all.
void write_file(const std::filesystem::path& path, std::span<const std::string_view> parts);
inline void write_file(const std::filesystem::path& path, std::string_view contents) {
  write_file(path, {&contents, 1});
}

/// Puts `place`, such as a file and a row, before the message of any Error that `read` throws.
auto reading(const std::string& place, const auto& read) try { return read(); } catch (const Error& error) {
  throw Error(place + ": " + error.what());
}

}  // namespace kw
