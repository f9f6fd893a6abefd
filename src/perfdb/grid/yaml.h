// YAML that users write, with errors that name the file and the line.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

namespace YAML {
class Node;
}

namespace kw::perfdb {

class Yaml {
 public:
  static Yaml parse(const std::string& text, const std::string& name);
  /// A file has at most 4 MiB, and 16 with its aliases written out.
  static Yaml read(const std::filesystem::path& path);

  bool is_text() const;
  // Each throws if the node is something else. A node that is left empty is an empty mapping or list.
  std::string text() const;
  int64_t integer() const;
  bool flag() const;
  std::vector<Yaml> items() const;
  /// In their order. A key may not be repeated.
  std::vector<std::pair<std::string, Yaml>> entries() const;

  /// "file:line"
  std::string place() const;
  [[noreturn]] void refuse(std::string_view cause) const;

 private:
  struct File;
  Yaml(const YAML::Node& node, std::shared_ptr<File> file, int line);

  std::shared_ptr<const YAML::Node> node_;
  std::shared_ptr<File> file_;
  int line_;
};

}  // namespace kw::perfdb
