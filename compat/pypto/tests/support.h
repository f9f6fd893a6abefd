// The references in these tests are plain loops over doubles.
#pragma once

#include <gmock/gmock.h>

#include "kernwright/pypto.h"

namespace npu::tile_fwk::test {

using kw::Shape;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using Tensors = std::vector<Tensor>;

/// A tensor's contents on the host.
struct Data {
  DataType dtype;
  Shape shape;
  std::vector<double> values;

  double at(const Shape& index) const;
  template <std::convertible_to<int64_t>... Index>
  double operator()(Index... index) const {
    return at({static_cast<int64_t>(index)...});
  }
  Tensor describe(TileOpFormat format = TileOpFormat::TILEOP_ND) const { return {dtype, shape, "", format}; }
  /// With -1 on the first axes.
  Tensor describe_dynamic(int axes = 1) const;
};

Data generate(DataType dtype, const Shape& shape, const std::function<double(const Shape&)>& element);
Data filled(DataType dtype, const Shape& shape, double value);
Data counting(DataType dtype, const Shape& shape, double first = 0);
/// Seeded. The values are ones that the type holds.
Data uniform(DataType dtype, const Shape& shape, double low = -1, double high = 1);
/// To the nearest value of a float type.
double rounded(double value, DataType dtype);

double add_up(int64_t count, const std::function<double(int64_t)>& term);

/// The type and shape must be equal. An element may be off by `tolerance` times its magnitude, or times 1.
testing::AssertionResult agree(const Data& got, const Data& wanted, double tolerance = 0);
std::string error_of(const std::function<void()>& action);
inline auto at_line(int line, const char* file = __builtin_FILE()) {
  return testing::StartsWith(std::string(file) + ":" + std::to_string(line) + ": ");
}

RawTensorDataPtr buffer_of(const Data& data);
Data contents_of(const RawTensorData& buffer);

/// Runs a test in the interpreter and compiled.
class Backends : public testing::TestWithParam<kw::Backend> {
 protected:
  void SetUp() override;
  /// Runs the last function, and gives every buffer as it is afterwards.
  static std::vector<Data> run(const std::vector<Data>& buffers);
  /// Traces `body` as a FUNCTION, and gives the valid part of its result.
  static Data apply(const std::vector<Data>& inputs, const std::function<Tensor(Tensors&)>& body);
};

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a type's name
#define ON_BOTH_BACKENDS(Suite)                                                               \
  using Suite = Backends;                                                                     \
  INSTANTIATE_TEST_SUITE_P(On, Suite, testing::Values(kw::Backend::interp, kw::Backend::cpu), \
                           [](const auto& info) { return info.param == kw::Backend::cpu ? "cpu" : "interp"; })
// NOLINTEND(bugprone-macro-parentheses)

inline constexpr FunctionType kLoop = FunctionType::DYNAMIC_LOOP;

/// The same tensor, valid only up to `valid`.
Tensor partly(const Tensor& tensor, const std::vector<SymbolicScalar>& valid);

}  // namespace npu::tile_fwk::test
