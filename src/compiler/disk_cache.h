// Compiled objects on disk. The cache only saves time: if it is missing, damaged or read-only, kernels are compiled.
#pragma once

#include <optional>
#include <string>

namespace kw::disk_cache {

std::optional<std::string> find(const std::string& key);
void save(const std::string& key, const std::string& object);

}  // namespace kw::disk_cache
