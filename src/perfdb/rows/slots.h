// The tensors of a row, as the Ascend profiler spells them.
#pragma once

#include "kernwright/dtype.h"
#include "perfdb/rows/row.h"

namespace kw::perfdb {

/// The format of 8-bit weights that have a scale for each square of them.
inline constexpr const char* kBlockScaled = "BLOCK_SCALED";

/// One without axes is a scalar, or an optional input that is absent.
struct Slot {
  Shape shape;
  std::string type{};    ///< Empty if the row does not say.
  std::string format{};  ///< The same.

  double elements() const;
  /// Whether its type or format says that there is no tensor.
  bool is_absent() const { return type == "DT_UNDEFINED" || format == "NULL"; }
};
using Slots = std::vector<Slot>;

/// "4,8;;2", perhaps in quotes. Throws if it is not that.
std::vector<Shape> parse_shapes(std::string_view cell);
std::string spell_shapes(const std::vector<Shape>& shapes);

struct Tensors {
  Tensors() = default;
  explicit Tensors(const Row& row);
  /// Sets the six cells.
  void write_to(Row& row) const;
  /// A type that is left open takes 2 bytes.
  double bytes() const;

  Slots inputs;
  Slots outputs;
};

/// The profiler's commonest name for a type that it or we have other names for. Any other is only put in upper case.
std::string canonical_type(std::string_view name);
std::string profiler_name(DType dtype);
std::optional<DType> dtype_of(const std::string& type);
double element_bytes(const std::string& type);
/// They throw for a name that is no type's. One may be left empty.
void check_type(std::string_view name);
void check_types(const Row& row);

/// Whether it has no shape, nor even the type of a scalar input.
bool lacks_tensors(const Row& row);
/// The inputs and outputs as "4,8;8|4,8".
std::string spell_row(const Row& row);

}  // namespace kw::perfdb
