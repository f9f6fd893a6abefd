#include "compiler/disk_cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <tuple>
#include <vector>

#include "support/fail.h"

namespace kw {
namespace {

namespace fs = std::filesystem;

bool is_ours_alone(const struct stat& status) {
  return status.st_uid == geteuid() && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

/// Entries are run as code.
bool is_private(const fs::path& folder) {
  struct stat status{};
  if (stat(folder.c_str(), &status) != 0 || !S_ISDIR(status.st_mode)) return false;
  if (is_ours_alone(status)) return true;
  if (static std::atomic<bool> has_warned = false; !has_warned.exchange(true))
    std::fprintf(stderr,
                 "kernwright: the kernel cache %s is not used, because %s; set KERNWRIGHT_CACHE_DIR to a folder that "
                 "only you can write\n",
                 folder.c_str(), status.st_uid == geteuid() ? "other users can write to it" : "another user owns it");
  return false;
}

constexpr size_t kDigestLength = 16;
constexpr std::string_view kSuffix = ".kernel";
std::string digest(std::string_view bytes) { return fmt::format("{:016x}", std::hash<std::string_view>()(bytes)); }
fs::path path_of(const fs::path& folder, const std::string& key) { return folder / digest(key).append(kSuffix); }

/// Or what a process left of one when it was killed. The folder may hold the user's own files too.
bool is_entry(std::string_view name) {
  return name.find_first_not_of("0123456789abcdef") == kDigestLength &&
         (name.substr(kDigestLength) == kSuffix ||
          (name.substr(kDigestLength).starts_with(kSuffix) && name.ends_with(".partial")));
}

struct OpenFile {
  explicit OpenFile(int opened) : descriptor(opened) {}
  ~OpenFile() {
    if (descriptor >= 0) close(descriptor);
  }
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;

  int descriptor;
};

/// It is the open file that is checked, so nobody can put another in its place by way of a folder above.
std::string read_entry(const fs::path& path) {
  const OpenFile file(open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  struct stat status{};
  if (fstat(file.descriptor, &status) != 0 || !S_ISREG(status.st_mode) || !is_ours_alone(status)) return "";
  std::string contents(status.st_size, '\0');
  if (read(file.descriptor, contents.data(), contents.size()) != status.st_size) return "";
  futimens(file.descriptor, nullptr);  // it is now the last to be evicted
  return contents;
}

/// Whole or not at all, and for its owner alone whatever the umask.
bool write_entry(const fs::path& path, std::string_view contents) {
  constexpr std::string_view kPartial = ".partial";
  std::string partial = fmt::format("{}.XXXXXX{}", path.string(), kPartial);
  const OpenFile file(mkostemps(partial.data(), static_cast<int>(kPartial.size()), O_CLOEXEC));
  if (file.descriptor < 0) return false;
  if (write(file.descriptor, contents.data(), contents.size()) == std::ssize(contents) &&
      std::rename(partial.c_str(), path.c_str()) == 0)
    return true;
  unlink(partial.c_str());
  return false;
}

/// Removes the entries that were used longest ago, until they take `most` bytes or fewer.
void evict(const fs::path& folder, int64_t most) {
  std::vector<std::tuple<int64_t, int64_t, int64_t, fs::path>> entries;
  int64_t total = 0;
  std::error_code error;
  for (fs::directory_iterator each(folder, error); !error && each != fs::directory_iterator(); each.increment(error)) {
    struct stat status{};
    if (!is_entry(each->path().filename().native()) || lstat(each->path().c_str(), &status) != 0) continue;
    entries.emplace_back(status.st_mtim.tv_sec, status.st_mtim.tv_nsec, status.st_size, each->path());
    total += status.st_size;
  }
  std::ranges::sort(entries);
  for (const auto& [seconds, nanoseconds, bytes, path] : entries) {
    if (total <= most) break;
    unlink(path.c_str());
    total -= bytes;
  }
}

}  // namespace

DiskCache::DiskCache(const std::string& folder, int64_t most_bytes) : most_bytes_(most_bytes) {
  std::error_code ignored;
  folder_ = fs::absolute(folder, ignored);  // so that a later chdir does not move it
}

// An entry is the whole key, a digest of the object, and the object. So two keys with one file name cannot be confused.
std::optional<std::string> DiskCache::find(const std::string& key) const {
  if (!is_private(folder_)) return std::nullopt;
  const std::string entry = read_entry(path_of(folder_, key));
  if (!entry.starts_with(key) || entry.size() < key.size() + kDigestLength) return std::nullopt;
  std::string object = entry.substr(key.size() + kDigestLength);
  if (entry.compare(key.size(), kDigestLength, digest(object)) != 0) return std::nullopt;
  return object;
}

void DiskCache::save(const std::string& key, const std::string& object) {
  fs::path made;
  for (const fs::path& part : fs::path(folder_)) mkdir((made /= part).c_str(), S_IRWXU);
  const std::string entry = key + digest(object) + object;
  if (!is_private(folder_) || !write_entry(path_of(folder_, key), entry)) return;
  // Listing a full cache takes as long as a compilation, so each listing makes room for many entries.
  constexpr int64_t kListingsPerLimit = 16;
  const std::lock_guard lock(mutex_);
  room_ -= std::ssize(entry);
  if (room_ >= 0) return;
  room_ = most_bytes_ / kListingsPerLimit;
  evict(folder_, most_bytes_ - room_);
}

}  // namespace kw
