// Runs a Python script of ours in another process.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace kw::io {

class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  std::filesystem::path path_of(const std::string& name) const { return std::filesystem::path(path_) / name; }
  std::string write(const char* name, std::string_view contents) const;

 private:
  std::string path_;
};

inline constexpr int kCannotStart = 127;
/// Gives its exit status, or -1 for a signal. All its output goes to standard error, which leaves ours for results.
int run_process(std::vector<std::string> command);

}  // namespace kw::io
