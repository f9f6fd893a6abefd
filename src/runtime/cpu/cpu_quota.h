// A container's share of the CPUs. It is all in this header, so that a shipped kernel's runtime has it too.
#pragma once

#include <algorithm>
#include <climits>
#include <cstdint>
#include <fstream>
#include <sstream>
#include <string>

namespace kw {

/// In whole CPUs, rounded up, for the cgroup in `folder` alone. INT_MAX if it has none.
inline int quota_of_cgroup(const std::string& folder) {
  int64_t quota = 0, period = 0;
  // Version 2 says "max" for no limit, and version 1 says -1.
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? static_cast<int>(std::min<int64_t>((quota - 1) / period + 1, INT_MAX)) : INT_MAX;
}

inline bool names_cpu_controller(const std::string& list) {
  return ("," + list + ",").find(",cpu,") != std::string::npos;
}

/// The least quota of this process's cgroup and those above it. /proc and /sys are looked for under `root`.
inline int cpu_quota(const std::string& root = "") {
  std::string group_v1, group_v2;
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string id, controllers, path;
       std::getline(groups, id, ':') && std::getline(groups, controllers, ':') && std::getline(groups, path);) {
    if (controllers.empty()) group_v2 = path;
    if (names_cpu_controller(controllers)) group_v1 = path;
  }
  int least = INT_MAX;
  std::ifstream mounts(root + "/proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    std::istringstream fields(line);
    std::string skipped, mounted_group, mount_point, type, options;
    fields >> skipped >> skipped >> skipped >> mounted_group >> mount_point;
    while (fields >> skipped && skipped != "-") continue;
    fields >> type >> skipped >> options;
    if (type != "cgroup2" && (type != "cgroup" || !names_cpu_controller(options))) continue;
    // A container has only its own part of the hierarchy mounted.
    std::string group = type == "cgroup2" ? group_v2 : group_v1;
    if (mounted_group != "/") group = group.starts_with(mounted_group) ? group.substr(mounted_group.size()) : "";
    const std::string top = root + mount_point;
    for (size_t end = group.size(); end != std::string::npos;
         end = end == 0 ? std::string::npos : group.rfind('/', end - 1))
      least = std::min(least, quota_of_cgroup(top + group.substr(0, end)));
  }
  return least;
}

}  // namespace kw
