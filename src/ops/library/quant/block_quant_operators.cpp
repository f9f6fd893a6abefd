// Block quantisation, its inverse and its matmul.
#include <bit>

#include "ops/library/library.h"
#include "ops/library/quant/block_quant.h"

namespace kw::ops {
namespace {

constexpr BlockSize kActivationBlock{1, kMatmulBlock}, kWeightBlock{kMatmulBlock, kMatmulBlock};

Tensor with_batch(const Tensor& tensor) { return rank_of(tensor) == 3 ? tensor : with_axis(tensor, 0); }

const Tensor& checked_scales(const Invocation& call, const char* name, const char* codes, BlockSize block) {
  const Shape wanted = shape_of_scales(call[codes].shape(), block);
  if (call[name].shape() != wanted) call.refuse_tensor(name, "float32" + to_string(wanted));
  return call[name];
}

void dispatch_block_quant(Invocation& call) {
  const Tensor& x = call["x"];
  const BlockQuantAttributes attributes = block_quant_attributes(call.settings);
  const BlockQuantProblem problem(x.shape(), x.dtype(), call.choose_output_type("y", "dst_type"), attributes);
  const Tensor y = call.output("y", x.shape()), scale = call.output("scale", problem.scale_shape());
  if (may_share_memory(y, scale)) call.refuse("`y` overlaps `scale`; give each memory of its own");
  // -0 would make the cap on the scales negative.
  call.launch(block_quant_kernel,
              {static_cast<double>(std::abs(attributes.min_scale)), with_batch(x), with_batch(y), with_batch(scale)},
              x.dtype(), y.dtype(), attributes.block, attributes.family, problem.greatest_code(),
              attributes.power_of_two);
}

void dispatch_block_dequant(Invocation& call) {
  const Tensor& y = call["y"];
  const BlockSize block = block_of(call.settings);
  check_blocks("block_dequant", y.shape(), block);
  const DType out = call.choose_output_type("out", "out_dtype");
  call.launch(
      block_dequant_kernel,
      {with_batch(y), with_batch(checked_scales(call, "scale", "y", block)), with_batch(call.output("out", y.shape()))},
      y.dtype(), out, block);
}

void dispatch_block_matmul(Invocation& call) {
  const Tensor &a = call["a"], &w = call["w"];
  if (is_float(w.dtype()) != is_float(a.dtype()))
    call.refuse_tensor("w", "int8 if `a` is, and otherwise an 8-bit float");
  const DType out = call.choose_output_type("out", "out_dtype");
  call.launch(block_matmul_kernel,
              {a, checked_scales(call, "a_scale", "a", kActivationBlock), w,
               checked_scales(call, "w_scale", "w", kWeightBlock), call.output("out")},
              a.dtype(), w.dtype(), out,
              static_cast<int64_t>(std::bit_ceil<uint64_t>(std::min(call.size("m"), kMatmulBlock))));
}

/// The position of the scale for an element. Its row counts through all batches.
int64_t block_at(const Shape& shape, BlockSize block, int64_t row, int64_t column) {
  const int64_t rows = shape.end()[-2];
  const int64_t block_row = row / rows * ceil_div(rows, block.rows) + row % rows / block.rows;
  return block_row * ceil_div(shape.back(), block.columns) + column / block.columns;
}

float zero_if_subnormal(float value) {
  return std::fpclassify(value) == FP_SUBNORMAL ? std::copysign(0.0F, value) : value;
}
float divide_as_950(float a, float b) { return zero_if_subnormal(zero_if_subnormal(a) / zero_if_subnormal(b)); }

float scale_on_950(float largest, const BlockQuantProblem& problem) {
  float scale = divide_as_950(largest, problem.greatest_code());
  if (!std::isfinite(scale)) return scale;
  if (problem.attributes.min_scale > 0) scale = std::min(scale, divide_as_950(1, problem.attributes.min_scale));
  if (!problem.attributes.power_of_two) return scale;
  float power = std::numeric_limits<float>::min();
  while (power < scale) power *= 2;
  return power;
}

// In these two, std::min and std::max pass on a NaN because it comes first.
float scale_on_a2(float largest, float min_scale) {
  const float scale = largest * (1.0F / 127);
  return min_scale > 0 ? std::min(scale, 1 / min_scale) : scale;
}

float gain_on_a2(float largest, float min_scale) {
  const float gain = 1 / largest * 127;
  return min_scale > 0 ? std::max(gain, min_scale) : gain;
}

double dequantised(const Array& codes, const Array& scale, BlockSize block, int64_t row, int64_t column) {
  return codes(row, column) * scale(block_at(codes.shape, block, row, column));
}

/// It and its inverse round to float32 at each step.
void block_quant_reference(Reference& r) {
  const Array& x = r["x"];
  Result &y = r.result("y"), &scales = r.result("scale");
  const BlockQuantProblem problem(x.shape, x.dtype, y.dtype, block_quant_attributes(r.settings));
  const auto code = [&](double scaled) {
    return to_double(cast(Number::of_real(scaled), f32, y.dtype, {round_mode_for(y.dtype), true}), y.dtype);
  };
  const BlockQuantAttributes& attributes = problem.attributes;
  const int64_t rows = x.shape.end()[-2], columns = x.shape.back();
  parallel_for_each_index(scales.shape, [&](const Shape& at) {
    const int64_t top = at.end()[-2] * attributes.block.rows, left = at.back() * attributes.block.columns;
    Shape positions;
    for (int64_t i = top; i < std::min(top + attributes.block.rows, rows); ++i)
      for (int64_t j = left; j < std::min(left + attributes.block.columns, columns); ++j)
        positions.push_back(((at.size() == 3 ? at[0] : 0) * rows + i) * columns + j);
    float largest = 0;
    for (const int64_t i : positions)
      if (std::isnan(x(i)) || std::abs(x(i)) > largest) largest = static_cast<float>(std::abs(x(i)));
    const bool is_a2 = attributes.family == Family::a2;
    const float scale = is_a2 ? scale_on_a2(largest, attributes.min_scale) : scale_on_950(largest, problem);
    // A device's divider may be a last bit off: in a scale, and so in a code that is next to a tie.
    const double doubt = attributes.power_of_two ? 0 : kFloatStep;
    scales.set(at, Bounded::within_share(scale, doubt));
    for (const int64_t i : positions) {
      const auto value = static_cast<float>(x(i));
      const float scaled = is_a2 ? value * gain_on_a2(largest, attributes.min_scale) : divide_as_950(value, scale);
      y.set({i}, Bounded::within_share(scaled, 3 * doubt).through(code));
    }
  });
}

void block_dequant_reference(Reference& r) {
  const Array &y = r["y"], &scale = r["scale"];
  Result& out = r.result("out");
  const BlockSize block = block_of(r.settings);
  parallel_for_each_index({y.count / y.shape.back(), y.shape.back()}, [&](const Shape& at) {
    out.set_exactly(at, rounded(rounded(dequantised(y, scale, block, at[0], at[1]), f32), out.dtype));
  });
}

void block_matmul_reference(Reference& r) {
  Result& out = r.result("out");
  reference_matmul(
      f32, r.size("m"), r.size("n"), r.size("k"),
      [&](int64_t i, int64_t p) { return dequantised(r["a"], r["a_scale"], {1, kMatmulBlock}, i, p); },
      [&](int64_t p, int64_t j) { return dequantised(r["w"], r["w_scale"], {kMatmulBlock, kMatmulBlock}, j, p); },
      [&](int64_t i, int64_t j, const Sum& sum) { out.set({i, j}, sum.total()); });
}

double range_of_codes(const Generator& g) {
  const DType dtype = g.settings.dtype("dtype");
  return is_float8(dtype) ? largest_finite(dtype) : 128;
}

void fill_codes(const Tensor& codes, Generator& g) {
  fill_uniform(codes, g.random(), -range_of_codes(g), range_of_codes(g));
}

/// They bring the codes back near 1.
void fill_block_scales(const Tensor& scale, Generator& g) {
  fill_uniform(scale, g.random(), 0.5 / range_of_codes(g), 1.5 / range_of_codes(g));
}

void make_quantised(Generator& g, const char* codes, const char* scale, const Shape& shape, BlockSize block) {
  g.tensors.emplace(codes, Tensor::zeros(g.settings.dtype("dtype"), shape));
  g.make(scale, shape_of_scales(shape, block));
}

/// Blocks of different sizes on both sides of `min_scale`'s limit, one of zeros, and values among the least codes.
void harden_block_quant(const NamedTensors& inputs, const Settings& settings, Random& random) {
  const Tensor& x = inputs.at("x");
  const BlockQuantProblem problem(x.shape(), x.dtype(), settings.dtype("dst_type"), block_quant_attributes(settings));
  const BlockSize block = problem.attributes.block;
  const double limit = problem.attributes.min_scale > 0 ? problem.greatest_code() / problem.attributes.min_scale : 1;
  const std::array factors{3.0, 0.3, 0.01, 0.0, 11.0, 0.7, 0x1p-12};
  const int64_t rows = x.shape().end()[-2], columns = x.shape().back();
  change_rows(x, columns, [&](int64_t line, int64_t column, int64_t /*length*/, double value) {
    const int64_t row = line % rows;
    const int64_t number =
        (line / rows * ceil_div(rows, block.rows) + row / block.rows) * ceil_div(columns, block.columns) +
        column / block.columns;
    const bool is_last = (row == rows - 1 || (row + 1) % block.rows == 0) &&
                         (column == columns - 1 || (column + 1) % block.columns == 0);
    value = is_last && number % 2 == 0 ? -1.5 - value / 4
            : random.chance(0.2)       ? value * drawn_power(-32, 0, random)
                                       : value;
    return value * factors[number % 7] * std::min(limit, largest_finite(x.dtype()) / 32);
  });
}

/// The least codes too.
void harden_block_dequant(const NamedTensors& inputs, const Settings& /*settings*/, Random& random) {
  const Tensor& y = inputs.at("y");
  const int binades = is_float(y.dtype()) ? std::ilogb(largest_finite(y.dtype()) / least_positive(y.dtype())) : 7;
  change(y, [&](int64_t i, double x) { return i % 3 == 0 ? x * drawn_power(-binades, 0, random) : x; });
}

}  // namespace

std::vector<Operator> block_quant_operators() {
  const Attribute rows{"row_block_size: int = 1", "1, 64, 128, 256 or 512"};
  const Attribute columns{"col_block_size: int = 128", "64, 128, 192 or 256"};
  const Declaration scale{"scale: float32[*] or NZ", "one for each block", fill_block_scales};
  return {
      {.name = "block_quant",
       .kernel_types = {"DynamicBlockQuant"},
       .summary = "Stores a matrix in 8 bits, with a scale for each block.",
       .inputs = {{"x: F[*] or NZ", "[m, n] or [batch, m, n]",
                   [](const Tensor& x, Generator& g) { fill_uniform(x, g.random(), -1, 1); }}},
       .outputs = {{"y: Q[*] or NZ", "the shape of x"}, scale},
       .attributes = {rows,
                      columns,
                      {"dst_type: dtype = float8_e5m2", "the type Q: int8, hifloat8, float8_e5m2 or float8_e4m3fn"},
                      {"round_mode?: str", "round for hifloat8, and otherwise rint"},
                      {"min_scale: float = 0", "above 0, it caps each scale at 1 / min_scale"},
                      {"dst_type_max: float = 0", "for hifloat8: 15, 56, 224 or 32768"},
                      {"family: str = 950", "whose arithmetic: 950 or a2"},
                      {"power_of_two: bool = false", "round each scale up to a power of two (UE8M0)"}},
       .sizes = {{"shape", "2048x7168", "of x"}, {"x_dtype", "bfloat16", "float16, bfloat16 or float32"}},
       .cpp_parameters = kDeclaredInOpsHeader,
       .dispatch = dispatch_block_quant,
       .reference = block_quant_reference,
       .flops = "2*#x",
       .generate =
           [](Generator& g) {
             const BlockQuantProblem checked(g.settings.shape("shape"), g.settings.dtype("x_dtype"),
                                             g.settings.dtype("dst_type"), block_quant_attributes(g.settings));
             g.make("x", checked.shape);
           },
       .harden = harden_block_quant},
      {.name = "block_dequant",
       .summary = "The inverse of block_quant: y * scale.",
       .inputs = {{"y: Q[*] or NZ", "[m, n] or [batch, m, n]", fill_codes}, scale},
       .outputs = {{"out: F[*] or NZ", "the shape of y"}},
       .attributes = {rows, columns, {"out_dtype: dtype = float32", "the type F"}},
       .sizes = {{"shape", "2048x7168", "of y"}, {"dtype", "float8_e5m2", "of y"}},
       .cpp_parameters = kDeclaredInOpsHeader,
       .dispatch = dispatch_block_dequant,
       .reference = block_dequant_reference,
       .flops = "#y",
       .generate =
           [](Generator& g) {
             check_blocks("block_dequant", g.settings.shape("shape"), block_of(g.settings));
             make_quantised(g, "y", "scale", g.settings.shape("shape"), block_of(g.settings));
           },
       .harden = harden_block_dequant},
      {.name = "block_matmul",
       .summary = "a w^T, for block-quantised operands as DeepSeek-V3 stores them.",
       .inputs = {{"a: Q[m, k] or NZ", "", fill_codes},
                  {"a_scale: float32[*] or NZ", "for blocks of 1 x 128", fill_block_scales},
                  {"w: R[n, k] or NZ", "int8 if `a` is", fill_codes},
                  {"w_scale: float32[*] or NZ", "for blocks of 128 x 128", fill_block_scales}},
       .outputs = {"out: F[m, n] or NZ"},
       .attributes = {{"out_dtype: dtype = bfloat16", "the type F"}},
       .sizes = {{"dtype", "float8_e4m3fn", "of a and w"},
                 {"m", "128", "rows"},
                 {"n", "1536", "columns"},
                 {"k", "7168", "the inner size"}},
       .cpp_parameters = kDeclaredInOpsHeader,
       .dispatch = dispatch_block_matmul,
       .reference = block_matmul_reference,
       .flops = "2*m*n*k",
       .matmul_operand = "a",
       .generate =
           [](Generator& g) {
             make_quantised(g, "a", "a_scale", {g.size("m"), g.size("k")}, kActivationBlock);
             make_quantised(g, "w", "w_scale", {g.size("n"), g.size("k")}, kWeightBlock);
           }},
  };
}

void block_quant(const Tensor& x, const Tensor& y, const Tensor& scale, const BlockQuantAttributes& attributes,
                 const Options& options) {
  const auto& [block, family, round_mode, min_scale, dst_type_max, power_of_two] = attributes;
  call_operator("block_quant",
                {{"x", x},
                 {"y", y},
                 {"scale", scale},
                 {"row_block_size", block.rows},
                 {"col_block_size", block.columns},
                 {"family", family == Family::a2 ? "a2" : "950"},
                 {"round_mode", name_of(round_mode.value_or(round_mode_for(y.dtype())))},
                 {"min_scale", min_scale},
                 {"dst_type_max", dst_type_max},
                 {"power_of_two", power_of_two}},
                options);
}

void block_dequant(const Tensor& y, const Tensor& scale, const Tensor& out, BlockSize block, const Options& options) {
  call_operator(
      "block_dequant",
      {{"y", y}, {"scale", scale}, {"out", out}, {"row_block_size", block.rows}, {"col_block_size", block.columns}},
      options);
}

void block_matmul(const Tensor& a, const Tensor& a_scale, const Tensor& w, const Tensor& w_scale, const Tensor& out,
                  const Options& options) {
  call_operator("block_matmul", {{"a", a}, {"a_scale", a_scale}, {"w", w}, {"w_scale", w_scale}, {"out", out}},
                options);
}

}  // namespace kw::ops
