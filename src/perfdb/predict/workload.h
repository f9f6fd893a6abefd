// What a prediction knows of a row: its coordinates, and the arithmetic and traffic that its operator's cost
// formulas give.
#pragma once

#include <span>

#include "perfdb/rows/slots.h"

namespace kw::perfdb {

inline double real(int64_t count) { return static_cast<double>(count); }

struct Feature {
  std::string name;
  double number = 0;
  std::string text{};  ///< If it is not a number.
  bool is_of_an_output = false;
  bool is_a_label = false;  ///< It only tells apart rows that measured the same.
};

/// Something that the shapes do not show and a cell may say.
struct Reading {
  const char* columns;
  const char* assumption;  ///< Where the row does not say.
  double value;
  bool is_assumed;

  std::string explain() const { return std::string("without ") + columns + " it is taken to have " + assumption; }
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
  static double bytes_of(std::span<const Traffic> tensors);

  /// Only rows of one kind are compared: the same reading of their shapes, or else the same ranks.
  std::string kind;
  std::vector<Feature> features;
  std::vector<Traffic> inputs, outputs;
  double flops = 0;  ///< Of its multiply-adds; 0 if it has none, or they are not known.
  bool work_is_known = false;
  bool may_touch_less = false;  ///< It takes a part of its input, and the row does not say how much.
  std::vector<Reading> readings{};
  std::string_view lacks{};  ///< The columns without which its work is not known.
};

/// The kernel type with suffixes for the phase and for narrow types, such as MatMulV2_FP8. Importers of large tables
/// cut them up by it, so that a question reads only the rows of its own kind.
std::string table_name(const std::string& kernel, const Workload& work);
/// Whether `table_name` makes it for a narrow type or a special kind of attention.
bool is_variant_table(const std::string& name);

}  // namespace kw::perfdb
