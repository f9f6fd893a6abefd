#include "compiler/disk_cache.h"

#include <cstdlib>

#include "numeric/fail.h"
#include "runtime/files.h"

namespace kw::disk_cache {
namespace {

namespace fs = std::filesystem;

fs::path from_environment(const char* variable) {
  const char* value = std::getenv(variable);
  return value == nullptr ? "" : value;
}

std::optional<fs::path> directory() {
  if (fs::path chosen = from_environment("KERNWRIGHT_CACHE_DIR"); !chosen.empty()) return chosen;
  // The XDG specification says to ignore a relative path.
  if (const fs::path base = from_environment("XDG_CACHE_HOME"); base.is_absolute()) return base / "kernwright";
  if (const fs::path home = from_environment("HOME"); !home.empty()) return home / ".cache/kernwright";
  return std::nullopt;
}

constexpr size_t kDigestLength = 16;
std::string digest(std::string_view bytes) { return fmt::format("{:016x}", std::hash<std::string_view>()(bytes)); }

}  // namespace

// An entry is the whole key, a digest of the object, and the object. So two keys with one file name cannot be confused.
std::optional<std::string> find(const std::string& key) {
  const std::optional<fs::path> folder = directory();
  if (!folder) return std::nullopt;
  try {
    const std::string entry = read_file(*folder / (digest(key) + ".kernel"));
    if (!entry.starts_with(key) || entry.size() < key.size() + kDigestLength) return std::nullopt;
    std::string object = entry.substr(key.size() + kDigestLength);
    if (entry.compare(key.size(), kDigestLength, digest(object)) != 0) return std::nullopt;
    return object;
  } catch (const Error&) {
    return std::nullopt;
  }
}

void save(const std::string& key, const std::string& object) {
  const std::optional<fs::path> folder = directory();
  if (!folder) return;
  std::error_code ignored;
  // Its contents are run as code, so a new cache is private.
  if (fs::create_directories(*folder, ignored)) fs::permissions(*folder, fs::perms::owner_all, ignored);
  try {
    write_file(*folder / (digest(key) + ".kernel"), key + digest(object) + object);
  } catch (const Error&) {
    return;  // the next run compiles again
  }
}

}  // namespace kw::disk_cache
