// What an operator's reference works with: its tensors as doubles.
#pragma once

#include <span>

#include "numeric/index_range.h"
#include "numeric/portable_math.h"
#include "ops/framework/invocation.h"

namespace kw::ops {

struct Indexed {
  /// With fewer indices than axes, the first runs over all the leading ones. An index out of range is an error.
  int64_t position(const Shape& index) const;

  Shape shape;
  int64_t count;
};

struct Array : Indexed {
  explicit Array(const Tensor& tensor);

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
  std::vector<double> values;
};

/// An output. It starts as zeros, or as the input that it updates.
struct Result : Indexed, Expected {
  explicit Result(Array start) : Indexed(start), Expected(start.dtype, std::move(start.values)) {}

  /// For a copy, an integer or a choice.
  void set_exactly(const Shape& index, double value) { set(index, Bounded(value)); }
  void set(const Shape& index, const Bounded& result) { Expected::set(position(index), result); }
  /// `slack` is what float32 may have lost before its last operation. With HUGE_VAL, anything passes.
  void set(const Shape& index, double value, double slack);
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
  std::optional<double> optional(const std::string& input, int64_t position) const {
    return has(input) ? std::optional(inputs_.at(input)(position)) : std::nullopt;
  }
  bool makes(const std::string& output) const { return results_.contains(output); }
  Result& result(const std::string& output) { return results_.at(output); }

  NamedExpected expected() &&;

 private:
  const Invocation& call_;
  std::map<std::string, Array> inputs_;
  std::map<std::string, Result> results_;
};

/// The int8 codes of a row, and its scale. A code may differ only next to a tie.
struct QuantisedRow {
  explicit QuantisedRow(const std::vector<Bounded>& row);
  /// As row `t` of two outputs.
  void store(Result& codes_out, Result& scale_out, int64_t t) const;

  std::vector<Bounded> codes;
  Bounded scale;
};

Bounded sigmoid_of(double a);
Bounded silu_of(const Bounded& a);
/// 1 / sqrt(mean(x^2) + epsilon).
Bounded inverse_rms_of(std::span<const double> x, double epsilon);
/// An element of an RMS norm. Many kernels round to `dtype` before they multiply by gamma, and again before a bias.
Bounded normalised(double x, const Bounded& rstd, double gamma, std::optional<double> bias, DType dtype);

/// The places of the values from the greatest down, with NaN first and the lower place winning a tie.
Shape ranking(const std::vector<double>& values, bool descending = true);
/// Whether the value at a place of a ranking differs from a neighbour's by so small a share that rounding may swap
/// them.
bool is_nearly_tied(const std::vector<double>& values, const Shape& order, int64_t place, double error);

}  // namespace kw::ops
