// Accelerators as they are sold: their published rates, their memory and the links between them.
#pragma once

#include "target/target_info.h"

namespace kw {

/// In GB/s one way, for each device. 0 is unknown.
struct Links {
  int64_t node_devices = 0;  ///< That the fast links join.
  double node_gbps = 0, network_gbps = 0;
};

struct Product {
  std::string_view name;
  Architecture architecture;
  PeakRates peaks;
  double fp8_flops, fp4_flops;  ///< 0 where it has no such instructions.
  int64_t memory_bytes;
  Links links;
  /// The Ascend chips that it holds, or the other names of a GPU.
  std::vector<std::string_view> other_names{};
};

const std::vector<Product>& products();
/// By any of its names, in any case, and with or without NVIDIA's. Null if there is none.
const Product* find_product(std::string_view name);

}  // namespace kw
