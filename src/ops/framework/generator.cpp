#include "ops/framework/generator.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <unordered_map>

#include "numeric/dtype.h"
#include "support/fail.h"

namespace kw::ops {
namespace {

constexpr int64_t kPeriod = 65'521;
constexpr int64_t kLongestList = 1'000'000;

/// A sum of uniform numbers, which unlike a logarithm rounds alike on every machine.
double nearly_normal(Random& random) {
  double sum = 0;
  for (int i = 0; i < 12; ++i) sum += random.real(-0.5, 0.5);
  return sum;
}

Fill default_fill(DType dtype) {
  if (is_float(dtype)) return normal();
  if (is_unsigned_integer(dtype)) return integers(0, 255);
  return dtype == boolean ? integers(0, 1) : integers(-127, 127);
}

}  // namespace

NamedTensors Generator::blank(const Operator& op, const Settings& settings) {
  Generator generator(op, settings);
  if (settings.knows("with")) {
    for (const std::string_view name : split(settings.text("with"), ","))
      if (name != "none" && std::ranges::count(op.inputs, name, &Declaration::name) == 0)
        fail("{}: `with` names `{}`, which is not an input", op.name, name);
  }
  if (op.generate) op.generate(generator);
  for (const Declaration& declared : op.inputs) {
    if (!declared.names_in(generator.tensors).empty() || (declared.is_optional && !generator.wants(declared.name)))
      continue;
    if (declared.is_list)
      generator.make_list(declared.name, settings.integer("parts", 1), generator.shape_of(declared));
    else
      generator.make(declared, declared.name, generator.shape_of(declared));
  }
  return std::move(generator.tensors);
}

void Generator::fill(const Operator& op, const Settings& settings, const NamedTensors& inputs, Random& random) {
  if (op.randomise != nullptr) return op.randomise(inputs, settings, random);
  Generator generator(op, settings);
  generator.tensors = inputs;
  generator.random_ = &random;
  for (const Declaration& declared : op.inputs) {
    for (const std::string& name : declared.names_in(inputs)) {
      const Tensor& tensor = inputs.at(name);
      if (tensor.count() > 0) (declared.fill ? declared.fill : default_fill(tensor.dtype()))(tensor, generator);
    }
  }
}

int64_t Generator::size(std::string_view formula) const {
  return shape_of(Declaration(fmt::format("size: int64[{}]", formula).c_str()))[0];
}

Shape Generator::shape_of(const Declaration& declared) const {
  if (declared.has_any_shape) {
    const std::string own = declared.name + "_shape";
    return settings.shape(settings.given(own) || settings.values().contains(own) ? own : "shape");
  }
  Bindings bindings;
  if (declared.has_leading_axes) bindings.leading = settings.shape("t");
  for (const Formula& formula : declared.sizes)
    for (const std::string& name : formula.names()) bindings.bind(name, settings.integer(name, 0));
  return declared.shape(bindings);
}

bool Generator::wants(std::string_view name) const {
  return settings.knows("with") && std::ranges::count(split(settings.text("with"), ","), name) > 0;
}

void Generator::make(const std::string& name, const Shape& shape) {
  make(*std::ranges::find(op_.inputs, name, &Declaration::name), name, shape);
}

void Generator::make_list(const std::string& name, int64_t length, const Shape& shape) {
  if (length < 1 || length > kLongestList)
    fail("the list `{}` must have from 1 to {} parts, not {}", name, kLongestList, length);
  const Declaration& declared = *std::ranges::find(op_.inputs, name, &Declaration::name);
  for (int64_t i = 0; i < length; ++i) make(declared, name + std::to_string(i), shape);
}

void Generator::make(const Declaration& declared, const std::string& name, const Shape& shape) {
  tensors.emplace(name, Tensor::zeros(op_.generated_type(declared, settings), shape));
}

void fill_with(const Tensor& tensor, const std::function<double()>& draw) {
  for (int64_t i = 0; i < std::min(tensor.count(), kPeriod); ++i) tensor.set(i, draw());
  repeat_start(tensor, kPeriod);
}

void fill_from(const Tensor& tensor, const Shape& values) {
  for (int64_t i = 0; i < tensor.count(); ++i) tensor.set(i, static_cast<double>(values[i]));
}

Shape even_shares(int64_t total, int64_t parts) {
  Shape shares(parts, total / parts);
  std::fill_n(shares.begin(), total % parts, total / parts + 1);
  return shares;
}

void fill_uniform(const Tensor& tensor, Random& random, double low, double high) {
  for (int64_t i = 0; i < tensor.count(); ++i) {
    // Rounding to a narrow type can reach `high` itself.
    double value = rounded(random.real(low, high), tensor.dtype());
    while (value >= high && is_float(tensor.dtype())) value = rounded(random.real(low, high), tensor.dtype());
    tensor.set(i, value);
  }
}

void repeat_start(const Tensor& tensor, int64_t period) {
  auto* bytes = static_cast<std::byte*>(tensor.mutable_data());
  const int64_t element = size_of(tensor.dtype());
  for (int64_t i = period; i < tensor.count(); i += period)
    std::memcpy(bytes + i * element, bytes, std::min(period, tensor.count() - i) * element);
}

Fill normal(double deviation) {
  return [=](const Tensor& tensor, Generator& g) {
    fill_with(tensor, [&] { return deviation * nearly_normal(g.random()); });
  };
}

Fill weights(const char* k) {
  return [=](const Tensor& tensor, Generator& g) { normal(1 / std::sqrt(static_cast<double>(g.size(k))))(tensor, g); };
}

Fill uniform(double low, double high) {
  return [=](const Tensor& tensor, Generator& g) { fill_with(tensor, [&] { return g.random().real(low, high); }); };
}

Fill away_from_zero(double low, double high) {
  return [=](const Tensor& tensor, Generator& g) {
    fill_with(tensor, [&] {
      const double magnitude = g.random().real(low, high);
      return g.random().chance(0.5) ? magnitude : -magnitude;
    });
  };
}

Fill integers(int64_t low, int64_t high) {
  return [=](const Tensor& tensor, Generator& g) {
    fill_with(tensor, [&] { return static_cast<double>(g.random().integer(low, high)); });
  };
}

Fill indices(const char* size, bool wrapping) {
  return [=](const Tensor& tensor, Generator& g) {
    const int64_t limit = g.size(size);
    if (limit == 0) fail("there can be no index below {}, which is 0", size);
    integers(wrapping ? -limit : 0, limit - 1)(tensor, g);
  };
}

void fill_distinct(const Tensor& tensor, Random& random, int64_t limit) {
  if (limit < tensor.count())
    fail("{} distinct rows or blocks are needed, but there are only {}", tensor.count(), limit);
  // The start of a shuffle, which keeps only the places that have changed.
  std::unordered_map<int64_t, int64_t> moved;
  const auto at = [&](int64_t place) { return moved.contains(place) ? moved[place] : place; };
  for (int64_t i = 0; i < tensor.count(); ++i) {
    const int64_t place = random.integer(i, limit - 1);
    tensor.set(i, static_cast<double>(at(place)));
    moved[place] = at(i);
  }
}

Fill distinct(const char* size) {
  return [=](const Tensor& tensor, Generator& g) { fill_distinct(tensor, g.random(), g.size(size)); };
}

Shape lengths_of(const Generator& g, const char* name) {
  constexpr int64_t kMostSequences = 1 << 24;
  Shape lengths = g.settings.shape(name);
  if (g.size("b") > kMostSequences) fail("`b` must be at most {}, not {}", kMostSequences, g.size("b"));
  if (lengths.size() == 1) lengths.resize(g.size("b"), lengths[0]);
  if (std::ssize(lengths) != g.size("b") ||
      std::ranges::any_of(lengths, [](int64_t length) { return length < 0 || length > INT32_MAX; }))
    fail("`{}` must be one length, or `b` of them", name);
  return lengths;
}

int64_t total_of(const Generator& g, const char* name) {
  const Shape lengths = lengths_of(g, name);
  return std::reduce(lengths.begin(), lengths.end());
}

Fill running_totals(const char* name) {
  return [=](const Tensor& tensor, Generator& g) {
    Shape ends = lengths_of(g, name);
    std::partial_sum(ends.begin(), ends.end(), ends.begin());
    fill_from(tensor, ends);
  };
}

}  // namespace kw::ops
