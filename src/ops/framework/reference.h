// What an operator's reference works with: its tensors as doubles.
#pragma once

#include <mutex>
#include <span>

#include "numeric/index_range.h"
#include "numeric/portable_math.h"
#include "ops/framework/invocation.h"
#include "ops/framework/parallel.h"

namespace kw::ops {

/// A Shape, or a list in braces, which needs no allocation.
struct Index : std::span<const int64_t> {
  Index(const Shape& index) : span(index) {}
  Index(const std::initializer_list<int64_t>& index) : span(index.begin(), index.size()) {}
};

struct Indexed {
  /// With fewer indices than axes, the first runs over all the leading ones. An index out of range is an error.
  int64_t position(Index index) const;

  Shape shape;
  int64_t count;
};

struct Array : Indexed {
  explicit Array(const Tensor& tensor)
      : Indexed{tensor.shape(), tensor.count()}, dtype(tensor.dtype()), values(values_of(tensor)) {}

  template <std::integral... Integer>
  double operator()(Integer... index) const {
    return values[position({static_cast<int64_t>(index)...})];
  }
  template <std::integral... Integer>
  int64_t integer(Integer... index) const {
    return static_cast<int64_t>((*this)(index...));
  }
  /// At an index of a shape that this broadcasts to.
  double broadcast(Index index) const;

  DType dtype;
  std::vector<double> values;
};

/// An output. It starts as zeros, or as the input that it updates.
class Result : public Indexed, public Expected {
 public:
  Result(const Tensor& tensor, bool is_updated);
  using Expected::operator=;

  /// For a copy, an integer or a choice.
  void set_exactly(Index index, double value) { set(index, Bounded(value)); }
  void set(Index index, const Bounded& result) { Expected::set(position(index), result); }
  /// `slack` is what float32 may have lost before its last operation. With HUGE_VAL, anything passes.
  void set(Index index, double value, double slack);
  /// For when many roundings to a narrow type add random errors, which together have this standard deviation.
  void set_noisy(int64_t position, const Bounded& result, double deviation);

 private:
  std::once_flag has_noise_;
};

class Reference {
 public:
  explicit Reference(const Invocation& call);

  const Invocation& call;
  const Settings& settings;
  int64_t size(std::string_view formula) const { return call.size(formula); }
  bool has(const std::string& input) const { return inputs_.contains(input); }
  const Array& operator[](const std::string& input) const { return inputs_.at(input); }
  /// An element of an optional input.
  template <std::integral... Integer>
  double value_or(double otherwise, const std::string& input, Integer... index) const {
    return has(input) ? inputs_.at(input)(index...) : otherwise;
  }
  std::optional<double> optional(const std::string& input, int64_t position) const {
    return has(input) ? std::optional(inputs_.at(input)(position)) : std::nullopt;
  }
  bool makes(const std::string& output) const { return results_.contains(output); }
  Result& result(const std::string& output) { return results_.at(output); }

  NamedExpected expected() &&;

 private:
  std::map<std::string, Array> inputs_;
  std::map<std::string, Result> results_;
};

using Element = std::function<double(int64_t row, int64_t column)>;

/// One of the matrices [rows, columns] that an array holds, row-major or as NZ storage.
Element matrix_in(const Array& array, int64_t matrix, int64_t rows, int64_t columns, bool is_nz_storage);

/// Gives `store` each element of `a` [m, k] times `b` [k, n]. If the operands are int8, a sum is exact, and has only a
/// value.
void reference_matmul(DType operands, int64_t m, int64_t n, int64_t k, const Element& a, const Element& b,
                      const std::function<void(int64_t i, int64_t j, const Sum&)>& store);

/// The int8 codes of a row, and its scale. A code may differ only next to a tie.
struct QuantisedRow {
  QuantisedRow() = default;
  QuantisedRow(std::vector<Bounded> codes, const Bounded& scale) : codes(std::move(codes)), scale(scale) {}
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

/// The first `count` places of a ranking of scores. Each may be any other whose score rounding could swap with its own.
std::vector<Bounded> best_places(const std::vector<Bounded>& scores, int64_t count);

}  // namespace kw::ops
