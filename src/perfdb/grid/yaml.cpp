#include "perfdb/grid/yaml.h"

#include <yaml-cpp/depthguard.h>
#include <yaml-cpp/yaml.h>

#include <set>

#include "io/utf8.h"
#include "support/fail.h"
#include "support/files.h"
#include "support/text.h"

namespace kw::perfdb {

struct Yaml::File {
  std::string name;
  size_t bytes_read = 0;
};

Yaml::Yaml(const YAML::Node& node, std::shared_ptr<File> file, int line)
    : node_(std::make_shared<YAML::Node>(node)), file_(std::move(file)), line_(line + 1) {
  constexpr size_t kMaxBytesRead = 16 << 20, kBytesOfNode = 8;
  file_->bytes_read += kBytesOfNode + (is_text() ? node.Scalar().size() : 0);
  if (file_->bytes_read > kMaxBytesRead)
    refuse(fmt::format("with its aliases written out, a YAML file may have at most {} MiB", kMaxBytesRead >> 20));
}

Yaml Yaml::parse(const std::string& text, const std::string& name) {
  if (text.starts_with("version https://git-lfs"))
    fail("{}: it is a Git LFS pointer, not the file; fetch that with `git lfs pull`", name);
  try {
    return {YAML::Load(text), std::make_shared<File>(File{name}), 0};
  } catch (const YAML::DeepRecursion& error) {
    fail("{}:{}: it nests more than {} deep", name, error.mark.line + 1, error.depth() - 1);
  } catch (const YAML::Exception& error) {
    fail("{}:{}: it is not valid YAML: {}", name, error.mark.line + 1, error.msg);
  }
}

Yaml Yaml::read(const std::filesystem::path& path) { return parse(read_file(path, 4, "a YAML file"), path); }

bool Yaml::is_text() const { return node_->IsScalar(); }

std::string Yaml::text() const {
  if (!is_text()) refuse("expected text");
  if (!io::is_utf8(node_->Scalar())) refuse("it is not in UTF-8");
  return node_->Scalar();
}

int64_t Yaml::integer() const {
  const std::optional<int64_t> value = is_text() ? number_in<int64_t>(node_->Scalar()) : std::nullopt;
  if (!value) refuse("expected a decimal integer of 64 bits");
  return *value;
}

bool Yaml::flag() const {
  bool value = false;
  if (!YAML::convert<bool>::decode(*node_, value)) refuse("expected true or false");
  return value;
}

std::vector<Yaml> Yaml::items() const {
  if (!node_->IsSequence() && !node_->IsNull()) refuse("expected a list");
  std::vector<Yaml> all;
  for (const YAML::Node& item : *node_) all.push_back({item, file_, item.Mark().line});
  return all;
}

Yaml::Entries Yaml::entries() const {
  if (!node_->IsMap() && !node_->IsNull()) refuse("expected a mapping of names to values");
  Entries all;
  std::set<std::string> seen;
  for (const auto& entry : *node_) {
    const int line = entry.first.Mark().line;
    const Yaml key(entry.first, file_, line);
    if (!seen.insert(key.text()).second) key.refuse(fmt::format("`{}` is given twice", key.text()));
    all.emplace_back(key.text(), Yaml(entry.second, file_, line));
  }
  return all;
}

std::string Yaml::place() const { return fmt::format("{}:{}", file_->name, line_); }

void Yaml::refuse(std::string_view cause) const { fail("{}: {}", place(), cause); }

}  // namespace kw::perfdb
