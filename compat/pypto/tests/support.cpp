#include "support.h"

#include <numeric>
#include <random>

namespace npu::tile_fwk::test {
namespace {

std::mt19937 engine;

/// Calls `visit` with a value of the host's type for `dtype`.
template <typename Visit>
auto with_host_type(DataType dtype, const Visit& visit) {
  switch (dtype) {
    case DT_FP32: return visit(float{});
    case DT_FP16: return visit(float16());
    case DT_BF16: return visit(bfloat16());
    case DT_INT8: return visit(int8_t{});
    case DT_INT16: return visit(int16_t{});
    case DT_INT32: return visit(int32_t{});
    case DT_INT64: return visit(int64_t{});
    case DT_UINT16: return visit(uint16_t{});
    case DT_UINT32: return visit(uint32_t{});
    case DT_UINT64: return visit(uint64_t{});
    default: return visit(uint8_t{});
  }
}

int64_t count_of(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

}  // namespace

double Data::at(const Shape& index) const {
  int64_t position = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) position = position * shape[axis] + index.at(axis);
  return values.at(position);
}

Tensor Data::describe_dynamic(int axes) const {
  Shape sizes = shape;
  std::fill_n(sizes.begin(), axes, -1);
  return {dtype, sizes};
}

Data generate(DataType dtype, const Shape& shape, const std::function<double(const Shape&)>& element) {
  Data data{dtype, shape, std::vector<double>(count_of(shape))};
  Shape index(shape.size());
  for (double& value : data.values) {
    value = element(index);
    for (size_t axis = shape.size(); axis-- > 0; index[axis] = 0)
      if (++index[axis] < shape[axis]) break;
  }
  return data;
}

Data filled(DataType dtype, const Shape& shape, double value) {
  return {dtype, shape, std::vector(count_of(shape), value)};
}

Data counting(DataType dtype, const Shape& shape, double first) {
  return generate(dtype, shape, [&](const Shape& /*index*/) { return first++; });
}

Data uniform(DataType dtype, const Shape& shape, double low, double high) {
  const bool is_float = dtype == DT_FP32 || dtype == DT_FP16 || dtype == DT_BF16;
  return generate(dtype, shape, [&](const Shape& /*index*/) {
    const double value = low + (high - low) * std::ldexp(engine(), -32);
    return is_float ? rounded(value, dtype) : std::floor(value);
  });
}

double rounded(double value, DataType dtype) {
  if (value == 0 || !std::isfinite(value)) return value;
  const int bits = dtype == DT_FP32 ? 23 : dtype == DT_FP16 ? 10 : 7;
  const double step = std::ldexp(1, std::max(std::ilogb(value), dtype == DT_FP16 ? -14 : -126) - bits);
  return std::nearbyint(value / step) * step;
}

double add_up(int64_t count, const std::function<double(int64_t)>& term) {
  double total = 0;
  for (int64_t k = 0; k < count; ++k) total += term(k);
  return total;
}

testing::AssertionResult agree(const Data& got, const Data& wanted, double tolerance) {
  if (got.dtype != wanted.dtype || got.shape != wanted.shape)
    return testing::AssertionFailure() << "got type " << int{got.dtype} << testing::PrintToString(got.shape) << ", not "
                                       << int{wanted.dtype} << testing::PrintToString(wanted.shape);
  for (size_t i = 0; i < got.values.size(); ++i) {
    const double a = got.values[i];
    const double b = wanted.values.at(i);
    if (a != b && !(std::isnan(a) && std::isnan(b)) && !(std::abs(a - b) <= tolerance * std::max(1.0, std::abs(b))))
      return testing::AssertionFailure() << "element " << i << " is " << a << ", not " << b;
  }
  return testing::AssertionSuccess();
}

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const kw::Error& error) {
    return error.what();
  }
  return "no error";
}

RawTensorDataPtr buffer_of(const Data& data) {
  return with_host_type(data.dtype, [&]<typename T>(T) {
    return RawTensorData::CreateTensor(data.describe(), std::vector<T>(data.values.begin(), data.values.end()));
  });
}

Data contents_of(const RawTensorData& buffer) {
  return with_host_type(buffer.GetDataType(), [&]<typename T>(T) {
    const auto* first = reinterpret_cast<const T*>(buffer.data());
    const size_t count = buffer.size() / sizeof *first;
    return Data{buffer.GetDataType(), buffer.GetShape(), {first, first + count}};
  });
}

void Backends::SetUp() { engine.seed(); }

std::vector<Data> Backends::run(const std::vector<Data>& buffers) {
  std::vector<RawTensorDataPtr> bound;
  std::ranges::transform(buffers, std::back_inserter(bound), buffer_of);
  DevFuncRunner::Run(Program::GetInstance().GetLastFunction(), bound, {}, {.backend = GetParam(), .cache = false});
  std::vector<Data> after;
  std::ranges::transform(bound, std::back_inserter(after),
                         [](const RawTensorDataPtr& buffer) { return contents_of(*buffer); });
  return after;
}

Data Backends::apply(const std::vector<Data>& inputs, const std::function<Tensor(Tensors&)>& body) {
  constexpr int kMostAxes = 8;
  Tensors tensors;
  std::ranges::transform(inputs, std::back_inserter(tensors), [](const Data& input) { return input.describe(); });
  Tensor out;
  Tensor valid(DT_INT32, {kMostAxes});
  FUNCTION("apply", {tensors.begin(), tensors.end()}, {out, valid}) {
    const Tensor result = body(tensors);
    out = result;
    for (size_t axis = 0; axis < result.Dim(); ++axis) SetTensorData(result.GetValidShape()[axis], {axis}, valid);
  }
  std::vector<Data> buffers = inputs;
  buffers.insert(buffers.end(), {filled(out.GetDataType(), out.GetShape(), 0), filled(DT_INT32, {kMostAxes}, 0)});
  buffers = run(buffers);
  const std::vector<double>& extents = buffers.back().values;
  return generate(out.GetDataType(), Shape(extents.begin(), extents.begin() + std::ssize(out.GetShape())),
                  [&](const Shape& index) { return buffers[inputs.size()].at(index); });
}

Tensor partly(const Tensor& tensor, const std::vector<SymbolicScalar>& valid) {
  return View(tensor, tensor.GetShape(), valid, std::vector<SymbolicScalar>(valid.size(), 0));
}

}  // namespace npu::tile_fwk::test
