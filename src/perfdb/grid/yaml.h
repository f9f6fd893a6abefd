// YAML that users write, with errors that name the file and the line.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "support/ranges.h"

namespace YAML {
class Node;
}

namespace kw::perfdb {

class Yaml {
 public:
  struct Entries;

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
  Entries entries() const;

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

struct Yaml::Entries : std::vector<std::pair<std::string, Yaml>> {
  /// Null if there is no such key.
  const Yaml* find(std::string_view key) const {
    const value_type* found = find_by(*this, &value_type::first, key);
    return found == nullptr ? nullptr : &found->second;
  }
};

}  // namespace kw::perfdb
