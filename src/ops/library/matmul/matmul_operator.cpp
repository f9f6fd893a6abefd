// Matmul's entry in the registry.
#include <bit>

#include "compiler/recording.h"
#include "numeric/fractal_nz.h"
#include "ops/library/hard_inputs.h"
#include "ops/library/matmul/matmul.h"
#include "runtime/copy.h"
#include "runtime/tensor_access.h"
#include "support/fail.h"

namespace kw::ops {
namespace {

bool is_nz(const Settings& settings, const std::string& layout) {
  return settings.choice(layout, {"ND", "NZ"}) == "NZ";
}

/// An operand as it arrives, which from a file is the storage of an NZ tensor rather than the tensor.
class Arrival {
 public:
  Arrival(const NamedTensors& inputs, const Settings& settings, const std::string& name, const std::string& lines)
      : name_(name), tensor_(inputs.at(name)), is_storage_(is_nz(settings, name + "_layout") && tensor_.c0() == 0) {
    const bool lines_first = settings.flag("trans_" + name) == (name == "b");
    axes_ = {lines_first ? lines : "k", lines_first ? "k" : lines};
    const Shape& shape = tensor_.shape();
    if (is_storage_ && (shape.size() < 4 || shape.end()[-2] != nz::kRows))
      fail("matmul: `{}` is NZ, so it must be [..., N1, M1, 16, C0], but is {}", name, to_string(shape));
  }

  /// Notes its sizes: the true ones, or if `padded` those of its storage. One that is already known stays.
  void offer_sizes(std::map<std::string, int64_t>& sizes, bool padded) const {
    const Shape& shape = tensor_.shape();
    if (padded != is_storage_ || shape.size() < 2) return;
    sizes.emplace(axes_[0], padded ? shape.end()[-3] * nz::kRows : shape.end()[-2]);
    sizes.emplace(axes_[1], padded ? shape.end()[-4] * shape.back() : shape.back());
  }

  Tensor tensor(const std::map<std::string, int64_t>& sizes) const {
    const Shape& shape = tensor_.shape();
    if (shape.size() < 2) return tensor_;
    Shape logical(shape.begin(), shape.end() - (is_storage_ ? 4 : 2));
    logical.insert(logical.end(), {sizes.at(axes_[0]), sizes.at(axes_[1])});
    if (!is_storage_) return tensor_;
    if (nz::storage_shape(logical, shape.back()) != shape)
      fail(
          "matmul: `{}` is {}, which is not the NZ form of [{}, {}] = {}; give the true sizes with --set {}=... and "
          "{}=...",
          name_, to_string(shape), axes_[0], axes_[1], to_string(logical), axes_[0], axes_[1]);
    if (is_recording() && !is_dense(tensor_))
      fail("matmul: `{}` has gaps, so it would be copied, and a recording would not repeat that", name_);
    return TensorAccess::from_storage(dense_storage(tensor_), logical);
  }

 private:
  std::string name_;
  Tensor tensor_;
  bool is_storage_;
  std::array<std::string, 2> axes_;
};

struct MatmulInputs {
  Tensor a;
  Tensor b;
  MatmulAttributes attributes;
  Shape shape;
  DType out;
};

DType output_type(DType input, bool scaled, const Settings& settings) {
  DType out = is_float8(input) ? f32 : input;
  if (input == i8) out = scaled ? f16 : i32;
  if (settings.given("out_dtype")) out = settings.dtype("out_dtype");
  check_matmul_output_type(input, out, scaled);
  return out;
}

MatmulInputs matmul_inputs(const NamedTensors& inputs, const Settings& settings) {
  const auto optional = [&](const char* name) {
    return inputs.contains(name) ? std::optional(inputs.at(name)) : std::nullopt;
  };
  const MatmulAttributes attributes{settings.flag("trans_a"), settings.flag("trans_b"), settings.flag("relu"),
                                    optional("bias"), optional("scale")};
  const std::array arrivals{Arrival(inputs, settings, "a", "m"), Arrival(inputs, settings, "b", "n")};
  std::map<std::string, int64_t> sizes;
  for (const Arrival& arrival : arrivals) arrival.offer_sizes(sizes, false);
  for (const char* name : {"m", "n", "k"})
    if (settings.given(name) && sizes.emplace(name, settings.integer(name, 0)).first->second != settings.integer(name))
      fail("matmul: `{}` is set to {}, but the inputs make it {}", name, settings.integer(name), sizes[name]);
  for (const std::optional<Tensor>& row : {attributes.bias, attributes.scale})
    if (row && row->count() > 1) sizes.emplace("n", row->count());
  for (const Arrival& arrival : arrivals) arrival.offer_sizes(sizes, true);

  const Tensor a = arrivals[0].tensor(sizes);
  const Tensor b = arrivals[1].tensor(sizes);
  return {a, b, attributes, matmul_shape(a, b, attributes),
          output_type(a.dtype(), attributes.scale.has_value(), settings)};
}

NamedTensors blank_factors(const Settings& settings) {
  const int64_t m = settings.integer("m", 0), n = settings.integer("n", 0), k = settings.integer("k", 0);
  const DType dtype = settings.dtype("dtype");
  const auto operand = [&](const std::string& name, DType type, const char* batch, int64_t rows, int64_t columns) {
    Shape shape = settings.given(batch) ? settings.shape(batch) : Shape();
    if (settings.flag("trans_" + name)) std::swap(rows, columns);
    shape.insert(shape.end(), {rows, columns});
    return is_nz(settings, name + "_layout") ? Tensor::zeros_nz(type, shape) : Tensor::zeros(type, shape);
  };
  NamedTensors inputs{
      {"a", operand("a", dtype, "batch", m, k)},
      {"b", operand("b", settings.given("b_dtype") ? settings.dtype("b_dtype") : dtype, "b_batch", k, n)}};
  if (settings.given("bias") ? settings.flag("bias") : settings.given("bias_dtype")) {
    const DType usual = dtype == i8 ? i32 : f32;
    inputs.emplace("bias", Tensor::zeros(settings.given("bias_dtype") ? settings.dtype("bias_dtype") : usual, {1, n}));
  }
  const std::string_view scale = settings.choice("scale", {"none", "tensor", "channel"});
  if (scale != "none")
    inputs.emplace("scale", Tensor::zeros(settings.dtype("scale_dtype"), {1, scale == "tensor" ? 1 : n}));
  if (scale == "none" && settings.given("scale_value"))
    fail("matmul: `scale_value` is set, but `scale` is none; set it to tensor or channel");
  matmul_inputs(inputs, settings);
  return inputs;
}

void fill_scales(const Tensor& scale, const Settings& settings, Random& random) {
  for (int64_t i = 0; i < scale.count(); ++i) {
    const auto value =
        static_cast<float>(settings.given("scale_value") ? settings.real("scale_value") : random.real(-4, 5));
    const uint32_t word = std::bit_cast<uint32_t>(value) & kScaleBits;
    scale.set(i, scale.dtype() == f32 ? static_cast<double>(value) : word);
  }
}

void randomise_factors(const NamedTensors& inputs, const Settings& settings, Random& random) {
  for (const auto& [name, tensor] : inputs) {
    if (name == "scale") {
      fill_scales(tensor, settings, random);
    } else if (is_float(tensor.dtype())) {
      fill_uniform(tensor, random, -1, 1);
    } else {
      for (int64_t i = 0; i < tensor.count(); ++i) {
        // A bias of 0 would hide a kernel that forgets it.
        const int64_t value = name == "bias" ? random.integer(-100, 99) : random.integer(-4, 4);
        tensor.set(i, static_cast<double>(name == "bias" && value >= 0 ? value + 1 : value));
      }
    }
  }
}

Call prepare_product(const NamedTensors& inputs, const Settings& settings) {
  const MatmulInputs problem = matmul_inputs(inputs, settings);
  const Tensor out = zeros_beside(problem.a, problem.out, problem.shape,
                                  is_nz(settings, "out_layout") ? std::optional<int64_t>(0) : std::nullopt);
  const Tensor b = settings.flag("prepack") ? prepack(problem.b, problem.attributes.trans_b) : problem.b;
  return plan_matmul(problem.a, b, out, problem.attributes).with_outputs({{"out", out}});
}

NamedExpected expect_product(const NamedTensors& inputs, const Settings& settings) {
  const MatmulInputs problem = matmul_inputs(inputs, settings);
  return {{"out", matmul_reference(problem.a, problem.b, problem.attributes, problem.out)}};
}

Cost product_cost(const NamedTensors& inputs, const Settings& settings) {
  const MatmulInputs problem = matmul_inputs(inputs, settings);
  const auto results = static_cast<double>(element_count(problem.shape));
  double bytes = results * static_cast<double>(size_of(problem.out));
  for (const auto& [name, tensor] : inputs) bytes += static_cast<double>(tensor.count() * size_of(tensor.dtype()));
  const int64_t depth = problem.a.shape().end()[problem.attributes.trans_a ? -2 : -1];
  return {2 * results * static_cast<double>(depth), bytes, problem.a.dtype()};
}

}  // namespace

Operator matmul_operator() {
  return {
      .name = "matmul",
      .kernel_types = {},
      .summary = "relu(a b + bias) * scale, with batches, in ND or NZ.",
      .inputs = {{"a", "[..., m, k], or [..., k, m] with trans_a", false, "mat_a", false, true},
                 {"b", "[..., k, n], or [..., n, k] with trans_b", false, "mat_b", false, true},
                 {"bias", "[n] or [1, n]: int32 for int8 inputs, and otherwise a float", true, "mat_bias"},
                 {"scale", "one value, [n] or [1, n]: float32, or 64-bit scale words", true, "mat_scale"}},
      .outputs = {{"out", "[..., m, n]", false, "mat_c"}},
      .attributes = {{"trans_a", "false", "`a` is stored transposed"},
                     {"trans_b", "false", "`b` is stored transposed"},
                     {"relu", "false", "after the bias and before the scale"},
                     {"out_dtype", "",
                      "the input's; int32 for int8, or float16 with a scale; float32 for 8-bit floats"},
                     {"a_layout", "ND", "ND or NZ"},
                     {"b_layout", "ND", "ND or NZ"},
                     {"out_layout", "ND", "ND or NZ"},
                     {"prepack", "false", "pack `b` once, before the launches"}},
      .sizes = {{"dtype", "bfloat16", "a float type or int8"},
                {"m", "1024", "rows; with --inputs, the true size of a padded NZ axis", true},
                {"n", "1024", "columns; the same", true},
                {"k", "1024", "depth; the same", true},
                {"batch", "", "leading axes of `a`, such as 2x3"},
                {"b_batch", "", "leading axes of `b`"},
                {"b_dtype", "", "another 8-bit float for `b`"},
                {"bias", "", "true or false; false unless bias_dtype is given"},
                {"bias_dtype", "", "int32 for int8, and otherwise float32 unless given"},
                {"scale", "none", "none, tensor or channel"},
                {"scale_dtype", "int64", "int64 for scale words, or float32"},
                {"scale_value", "", "random unless given"}},
      .blank_inputs = blank_factors,
      .randomise = randomise_factors,
      .prepare = prepare_product,
      .reference = expect_product,
      .cost = product_cost,
      .harden = harden_matmul,
  };
}

}  // namespace kw::ops
