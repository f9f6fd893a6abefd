#include "support/files.h"

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <fstream>

#include "support/fail.h"

namespace kw {
namespace {

std::error_code last_error() { return {errno, std::generic_category()}; }

std::error_code write_parts(const std::filesystem::path& path, std::span<const std::string_view> parts) {
  std::ofstream out(path, std::ios::binary);
  for (const std::string_view part : parts) out << part;
  out.close();
  return out ? std::error_code() : last_error();
}

}  // namespace

bool is_there(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

bool is_folder(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored);
}

void make_folder(const std::filesystem::path& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) fail("cannot make the folder {}: {}", path.string(), error.message());
}

void fail_to_read(const std::filesystem::path& path) {
  fail("cannot read {}: {}", path.string(), last_error().message());
}

int64_t size_of_file(const std::filesystem::path& path) {
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(path, error);
  if (error) fail("cannot read {}: {}", path.string(), error.message());
  return static_cast<int64_t>(size);
}

std::string read_file(const std::filesystem::path& path) {
  std::string contents(size_of_file(path), '\0');
  if (!std::ifstream(path, std::ios::binary).read(contents.data(), std::ssize(contents))) fail_to_read(path);
  return contents;
}

std::string read_file(const std::filesystem::path& path, int64_t most_mib, std::string_view kind) {
  if (size_of_file(path) > most_mib << 20) fail("{}: {} may have at most {} MiB", path.string(), kind, most_mib);
  return read_file(path);
}

void write_file(const std::filesystem::path& path, std::span<const std::string_view> parts) {
  static std::atomic<int> serial = 0;
  std::error_code error;
  // Renaming would replace a device or a pipe, such as /dev/stdout, and it would replace a link rather than its file.
  if (std::filesystem::is_other(path, error)) {
    error = write_parts(path, parts);
  } else {
    const std::filesystem::path file = std::filesystem::weakly_canonical(path, error);
    const std::filesystem::path partial = fmt::format("{}.{}-{}.partial", file.string(), getpid(), serial++);
    if (!error) error = write_parts(partial, parts);
    if (!error) std::filesystem::rename(partial, file, error);
    std::error_code ignored;
    if (error) std::filesystem::remove(partial, ignored);
  }
  if (error) fail("cannot write {}: {}", path.string(), error.message());
}

}  // namespace kw
