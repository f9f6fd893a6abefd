// Describes a launch's tensors to Hopper's copy engine.
#pragma once

#include <array>

#include "runtime/cuda/module.h"
#include "runtime/packed_arguments.h"

namespace kw::cuda {

/// The most that the engine takes.
inline constexpr size_t kMostMappedAxes = 5;

class TensorMaps {
 public:
  /// It keeps all but the tensors' addresses.
  TensorMaps(const Module& module, const Binding& binding, const PackedArguments& packed);

  /// Writes the last of a kernel's arguments, from the addresses among the first. If the engine cannot take one of the
  /// tensors, the kernel is told so, and copies them in packets.
  void encode(std::vector<int64_t>& arguments) const;

 private:
  struct Map {
    size_t position = 0;  ///< Of the address.
    int element_bytes = 0;
    unsigned rank = 0;
    std::array<uint64_t, kMostMappedAxes> sizes{}, strides{};  // the strides are in bytes
    std::array<uint32_t, kMostMappedAxes> box{};
  };

  std::vector<Map> maps_;
  bool are_possible_ = true;
};

}  // namespace kw::cuda
