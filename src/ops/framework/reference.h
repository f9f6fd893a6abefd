// What an operator's reference works with: its tensors as doubles.
#pragma once

#include "numeric/index_range.h"
#include "numeric/portable_math.h"
#include "ops/framework/invocation.h"

namespace kw::ops {

/// Two roundings in float32.
inline constexpr double kFloatStep = 0x1p-23;
/// How far a float32 sum of `terms` may be from the exact one, as a share of the sum of their magnitudes. This is the
/// growth of random errors, with a wide margin, and not the worst case.
double summing_error(int64_t terms);
double rounded(double value, DType dtype);
/// One unit in the last place of `value`, at most.
double step_at(double value, DType dtype);

struct Array {
  explicit Array(const Tensor& tensor);

  /// With fewer indices than axes, the first runs over all the leading ones. An index out of range is an error.
  int64_t position(const Shape& index) const;
  template <std::integral... Index>
  double operator()(Index... index) const {
    return values[position({static_cast<int64_t>(index)...})];
  }
  template <std::integral... Index>
  int64_t integer(Index... index) const {
    return static_cast<int64_t>((*this)(index...));
  }
  /// At an index of a shape that this broadcasts to.
  double broadcast(const Shape& index) const;

  DType dtype;
  Shape shape;
  std::vector<double> values;
};

/// An output. It starts as zeros, or as the input that it updates.
struct Result : Array {
  using Array::Array;

  /// For a copy, an integer or a choice.
  void set_exactly(const Shape& index, double value) { values[position(index)] = value; }
  /// A float may lie one unit in the last place further off than `slack`.
  void set(const Shape& index, double value, double slack);

  std::vector<double> tolerances = std::vector<double>(values.size());
};

class Reference {
 public:
  explicit Reference(const Invocation& call);

  const Settings& settings;
  int64_t size(std::string_view formula) const { return call_.size(formula); }
  bool has(const std::string& input) const { return inputs_.contains(input); }
  const Array& operator[](const std::string& input) const { return inputs_.at(input); }
  /// An element of an optional input.
  template <std::integral... Index>
  double value_or(double otherwise, const std::string& input, Index... index) const {
    return has(input) ? inputs_.at(input)(index...) : otherwise;
  }
  bool makes(const std::string& output) const { return results_.contains(output); }
  Result& result(const std::string& output) { return results_.at(output); }

  NamedExpected expected() const;

 private:
  const Invocation& call_;
  std::map<std::string, Array> inputs_;
  std::map<std::string, Result> results_;
};

/// The int8 codes of a row, and its scale.
struct QuantisedRow {
  explicit QuantisedRow(const std::vector<double>& row);
  /// As row `t` of two outputs. Each value of the row may have been `error` times the largest from the exact one.
  void store(Result& codes_out, Result& scale_out, int64_t t, double error) const;

  std::vector<double> codes;
  double scale = 0;
};

inline double sigmoid_of(double a) { return 1 / (1 + portable_exp(-a)); }
/// The places of the values from the greatest down, with NaN first and the lower place winning a tie.
Shape ranking(const std::vector<double>& values, bool descending = true);
/// Whether the value at a place of a ranking differs from a neighbour's by so small a share that rounding may swap
/// them.
bool is_nearly_tied(const std::vector<double>& values, const Shape& order, int64_t place, double error);

}  // namespace kw::ops
