// Compiled objects on disk. The cache only saves time: if it is missing, damaged, read-only or open to other users,
// kernels are compiled.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "runtime/fork_safety.h"

namespace kw {

class DiskCache {
 public:
  /// With an empty `folder` it keeps nothing.
  explicit DiskCache(const std::string& folder = "", int64_t most_bytes = 0);

  std::optional<std::string> find(const std::string& key) const;
  /// Removes the entries that were used longest ago, if the cache has outgrown its limit.
  void save(const std::string& key, const std::string& object);

 private:
  std::string folder_;
  int64_t most_bytes_;
  ForkSafeMutex mutex_;
  int64_t room_ = 0;  // bytes that may be added before the folder is listed again
};

}  // namespace kw
