// A safetensors file, whose tensors are read one by one.
#pragma once

#include <fstream>
#include <map>
#include <vector>

#include "io/file_tensor.h"
#include "support/ranges.h"

namespace kw::io {

struct SafetensorsEntry {
  std::string type_name;
  const ElementType* type;  ///< Null if it is unknown.
  Shape shape;
  int64_t begin;
  int64_t end;
  std::string stated{};  ///< Its type, as the metadata has it.
};

class SafetensorsFile {
 public:
  /// Reads the header, and checks it.
  explicit SafetensorsFile(const std::string& path);

  std::vector<std::string> names() const { return keys_of(entries_); }
  bool contains(const std::string& name) const { return entries_.contains(name); }
  bool suits_kernels(const std::string& name) const {
    return entries_.at(name).type != nullptr && entries_.at(name).type->dtype;
  }
  /// `bytes` is the type of a U8 tensor that the metadata says nothing of.
  FileTensor read(const std::string& name, DType bytes = u8);
  /// The same for a kernel.
  Tensor tensor(const std::string& name, DType bytes = u8);

 private:
  std::string path_;
  std::ifstream in_;
  int64_t start_ = 0;
  std::map<std::string, SafetensorsEntry> entries_;
};

}  // namespace kw::io
