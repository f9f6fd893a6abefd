// A safetensors file, whose tensors are read one by one.
#pragma once

#include <fstream>
#include <map>
#include <vector>

#include "io/file_tensor.h"
#include "io/json.h"
#include "support/fail.h"

namespace kw::io {

class SafetensorsFile {
 public:
  /// Reads the header, and checks it.
  explicit SafetensorsFile(const std::string& path);

  std::vector<std::string> names() const;
  bool contains(const std::string& name) const { return entries_.contains(name); }
  bool suits_kernels(const std::string& name) const {
    return entries_.at(name).type != nullptr && entries_.at(name).type->dtype;
  }
  /// `bytes` is the type of a U8 tensor that the metadata says nothing of.
  FileTensor read(const std::string& name, DType bytes = u8);
  /// The same for a kernel.
  Tensor tensor(const std::string& name, DType bytes = u8);

 private:
  struct Entry {
    std::string type_name;
    const ElementType* type;  ///< Null if it is unknown.
    Shape shape;
    int64_t begin;
    int64_t end;
    std::string stated{};  ///< Its type, as the metadata has it.
  };

  template <typename... Args>
  [[noreturn]] void error(fmt::format_string<Args...> format, Args&&... args) const {
    fail("{}: {}", path_, fmt::format(format, std::forward<Args>(args)...));
  }
  Json read_header(int64_t size);
  Shape counts(const std::string& name, const Json& fields, const char* key) const;
  Entry entry(const std::string& name, const Json& fields) const;
  void check_coverage(int64_t available) const;

  std::string path_;
  std::ifstream in_;
  int64_t start_ = 0;
  std::map<std::string, Entry> entries_;
};

}  // namespace kw::io
