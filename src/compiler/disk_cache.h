// Compiled objects on disk. The cache only saves time: if it is missing, damaged, read-only or open to other users,
// kernels are compiled.
#pragma once

#include <optional>
#include <string>

namespace kw::disk_cache {

std::optional<std::string> find(const std::string& key);
/// Removes the entries that were used longest ago, if the cache has outgrown its limit.
void save(const std::string& key, const std::string& object);

}  // namespace kw::disk_cache
