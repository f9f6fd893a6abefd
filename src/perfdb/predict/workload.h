// What a prediction knows of a row: its coordinates, its arithmetic and its traffic.
#pragma once

#include "perfdb/rows/slots.h"

namespace kw::perfdb {

struct Feature {
  std::string name;
  double number = 0;
  std::string text{};  ///< If it is not a number.
  bool is_of_an_output = false;
};

/// A tensor, or as much of one as is touched.
struct Traffic {
  double elements;
  std::string type;
  std::string format;
};

struct Workload {
  Workload(const std::string& kernel, const Row& row);

  double bytes() const { return bytes_of(inputs) + bytes_of(outputs); }
  static double bytes_of(const std::vector<Traffic>& tensors);

  /// Only rows of one kind are compared: the same reading of their shapes, or else the same ranks.
  std::string kind;
  std::vector<Feature> features;
  std::vector<Traffic> inputs, outputs;
  double flops = 0;  ///< Of its multiply-adds; 0 if it has none, or they are not known.
  bool work_is_known = false;
};

}  // namespace kw::perfdb
