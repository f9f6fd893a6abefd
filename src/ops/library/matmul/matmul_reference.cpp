// Matmul from its definition: sums in double precision, in order of depth, and then the epilogue step by step.
#include <algorithm>
#include <bit>
#include <cmath>

#include "numeric/index_range.h"
#include "numeric/number.h"
#include "ops/library/matmul/matmul.h"
#include "runtime/copy.h"
#include "support/fail.h"

namespace kw::ops {
namespace {

/// Row-major. A float holds every value of every input type.
struct Matrices {
  Matrices(const Tensor& tensor, bool transposed) : values(tensor.count()) {
    const Tensor view = transposed ? tensor.transposed() : tensor;
    shape = view.shape();
    for (int64_t i = 0; i < view.count(); ++i) values[i] = static_cast<float>(view.get(i));
  }

  /// The matrix that meets this index of the result.
  const float* at(const Shape& index) const {
    int64_t position = 0;
    for (size_t axis = 0; axis + 2 < shape.size(); ++axis)
      position = position * shape[axis] + (shape[axis] == 1 ? 0 : index[index.size() - shape.size() + axis]);
    return values.data() + position * shape.end()[-2] * shape.back();
  }

  Shape shape;
  std::vector<float> values;
};

std::vector<double> biases(const std::optional<Tensor>& bias, int64_t n) {
  std::vector<double> values(n);
  for (int64_t j = 0; bias && j < n; ++j) values[j] = bias->get(j);
  return values;
}

std::vector<float> scales(const std::optional<Tensor>& scale, int64_t n) {
  std::vector<float> values(n, 1);
  if (!scale) return values;
  const Tensor dense = dense_copy(*scale);
  for (int64_t j = 0; j < n; ++j) {
    const int64_t offset = (dense.count() == 1 ? 0 : j) * size_of(dense.dtype());
    const Number low_bits = read_number(bytes_of(dense).data() + offset, i32);
    values[j] = std::bit_cast<float>(static_cast<uint32_t>(low_bits.integer()) & kScaleBits);
  }
  return values;
}

class MatmulFormulas {
 public:
  MatmulFormulas(const Tensor& a, const Tensor& b, const MatmulAttributes& attributes, DType out)
      : shape_(matmul_shape(a, b, attributes)),
        a_(a, attributes.trans_a),
        b_(b, attributes.trans_b),
        n_(shape_.back()),
        k_(a_.shape.back()),
        biases_(biases(attributes.bias, n_)),
        scales_(scales(attributes.scale, n_)),
        relu_(attributes.relu),
        scaled_(attributes.scale.has_value()),
        sum_type_(a.dtype() == i8 ? i64 : f32),
        out_(out) {}

  Expected compute() const {
    const int64_t count = element_count(shape_);
    Expected expected(out_, std::vector<double>(count));
    for (int64_t first = 0; first < count; first += std::max<int64_t>(n_, 1)) row(first, expected);
    for (const double value : expected.values)
      if (out_ == i32 && (value < INT32_MIN || value > INT32_MAX))
        fail("matmul: with k = {} a result is {}, which int32 cannot hold; make `out` a float type", k_, value);
    return expected;
  }

 private:
  void row(int64_t first, Expected& expected) const {
    const Shape index = index_at(shape_, first);
    const float* left = a_.at(index) + index.end()[-2] * k_;
    const float* right = b_.at(index);
    std::vector<Sum> sums(n_);
    for (int64_t p = 0; p < k_; ++p)
      for (int64_t j = 0; j < n_; ++j) sums[j].add(static_cast<double>(left[p]) * right[p * n_ + j]);
    for (int64_t j = 0; j < n_; ++j) {
      const double exact = sums[j].value() + biases_[j];
      sums[j].add(biases_[j]);
      const Bounded result =
          (sum_type_ == f32 ? sums[j].total() : exact).through([&](double sum) { return epilogue(sum, scales_[j]); });
      expected.values[first + j] = result.value;
      expected.low[first + j] = result.low;
      expected.high[first + j] = result.high;
      // How precisely a chip scales an integer sum is not documented.
      if (sum_type_ != f32 && scaled_ && is_float(out_)) {
        const Bounded scaled = (Bounded(relu_ ? std::max(exact, 0.0) : exact).in_float32() * scales_[j]).rounded(out_);
        expected.set(first + j, {result.value, scaled.low, scaled.high});
      }
    }
  }

  double epilogue(double exact, float scale) const {
    DType type = sum_type_;
    Number value = type == i64 ? number_from_integer(static_cast<int64_t>(exact), i64) : number_from_real(exact, f32);
    if (relu_ && to_double(value, type) <= 0) value = number_from_integer(0, type);
    if (scaled_) {
      value = number_from_real(cast(value, type, f32).real() * scale, f32);
      type = f32;
    }
    if (out_ == i32) return to_double(value, type);
    return to_double(cast(value, type, out_, {Round::none, out_ == i8}), out_);
  }

  Shape shape_;
  Matrices a_;
  Matrices b_;
  int64_t n_;
  int64_t k_;
  std::vector<double> biases_;
  std::vector<float> scales_;
  bool relu_;
  bool scaled_;
  DType sum_type_;
  DType out_;
};

}  // namespace

Expected matmul_reference(const Tensor& a, const Tensor& b, const MatmulAttributes& attributes, DType out) {
  return MatmulFormulas(a, b, attributes, out).compute();
}

}  // namespace kw::ops
