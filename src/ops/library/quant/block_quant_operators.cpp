// The registry's entries for block quantisation, its inverse and its matmul.
#include "numeric/float_format.h"
#include "ops/library/hard_inputs.h"
#include "ops/library/quant/block_quant.h"
#include "runtime/tensor_access.h"
#include "support/fail.h"

namespace kw::ops {
namespace {

std::vector<Setting> with_block_size(std::vector<Setting> others) {
  others.insert(others.begin(),
                {{"row_block_size", "1", "1, 64, 128, 256 or 512"}, {"col_block_size", "128", "64, 128, 192 or 256"}});
  return others;
}

Slot codes_slot(const char* name, const char* description) {
  return {.name = name, .description = description, .takes_hifloat8 = true};
}

BlockSize block_of(const Settings& settings) {
  return {settings.integer("row_block_size", 1), settings.integer("col_block_size", 1)};
}

BlockQuantProblem problem_of(const NamedTensors& inputs, const Settings& settings) {
  return {inputs.at("x").shape(), inputs.at("x").dtype(), settings.dtype("dst_type"), block_quant_attributes(settings)};
}

/// Codes over the type's whole range, and scales that bring them back near 1.
void randomise_quantised(const Tensor& codes, const Tensor& scale, Random& random) {
  const double greatest = is_float8(codes.dtype()) ? largest_finite(codes.dtype()) : 128;
  fill_uniform(codes, random, -greatest, greatest);
  fill_uniform(scale, random, 0.5 / greatest, 1.5 / greatest);
}

double bytes_in(const NamedTensors& tensors) {
  int64_t bytes = 0;
  for (const auto& [name, tensor] : tensors) bytes += tensor.count() * size_of(tensor.dtype());
  return static_cast<double>(bytes);
}

Shape product_shape(const NamedTensors& inputs) {
  const auto rows = [&](const char* name) { return inputs.at(name).shape().empty() ? 0 : inputs.at(name).shape()[0]; };
  return {rows("a"), rows("w")};
}

}  // namespace

BlockQuantAttributes block_quant_attributes(const Settings& settings) {
  BlockQuantAttributes attributes{
      .block = block_of(settings),
      .family = settings.choice("family", {"950", "a2", "a3"}) == "950" ? Family::ascend950 : Family::a2,
      .min_scale = static_cast<float>(settings.real("min_scale")),
      .dst_type_max = static_cast<float>(settings.real("dst_type_max")),
      .power_of_two = settings.flag("power_of_two")};
  if (!settings.given("round_mode")) return attributes;
  attributes.round_mode = round_named(settings.text("round_mode"));
  if (!attributes.round_mode)
    fail("`round_mode` must be rint, or round for hifloat8, not `{}`", settings.text("round_mode"));
  return attributes;
}

Operator block_quant_operator() {
  return {
      .name = "block_quant",
      .kernel_types = {"DynamicBlockQuant"},
      .summary = "Stores a matrix in 8 bits, with a scale for each block.",
      .inputs = {{"x", "[m, n] or [batch, m, n]: float16, bfloat16 or float32"}},
      .outputs = {{"y", "the shape of x, in dst_type"}, {"scale", "float32, one for each block"}},
      .attributes = with_block_size({{"dst_type", "float8_e5m2", "int8, hifloat8, float8_e5m2 or float8_e4m3fn"},
                                     {"round_mode", "", "round for hifloat8, and otherwise rint"},
                                     {"min_scale", "0", "above 0, it caps each scale at 1 / min_scale"},
                                     {"dst_type_max", "0", "for hifloat8: 15, 56, 224 or 32768"},
                                     {"family", "950", "whose arithmetic: 950 or a2"},
                                     {"power_of_two", "false", "round each scale up to a power of two (UE8M0)"}}),
      .sizes = {{"shape", "2048x7168", "of x"}, {"x_dtype", "bfloat16", "float16, bfloat16 or float32"}},
      .blank_inputs =
          [](const Settings& settings) {
            const BlockQuantProblem problem(settings.shape("shape"), settings.dtype("x_dtype"),
                                            settings.dtype("dst_type"), block_quant_attributes(settings));
            return NamedTensors{{"x", Tensor::zeros(problem.x, problem.shape)}};
          },
      .randomise = [](const NamedTensors& inputs, const Settings& /*settings*/,
                      Random& random) { fill_uniform(inputs.at("x"), random, -1, 1); },
      .prepare =
          [](const NamedTensors& inputs, const Settings& settings) {
            const BlockQuantProblem problem = problem_of(inputs, settings);
            const Tensor y = zeros_beside(inputs.at("x"), problem.y, problem.shape);
            const Tensor scale = zeros_beside(y, f32, problem.scale_shape());
            return call_of_block_quant(inputs.at("x"), y, scale, problem.attributes)
                .with_outputs({{"y", y}, {"scale", scale}});
          },
      .reference =
          [](const NamedTensors& inputs, const Settings& settings) {
            return block_quant_reference(inputs.at("x"), problem_of(inputs, settings));
          },
      .cost =
          [](const NamedTensors& inputs, const Settings& settings) {
            const auto count = static_cast<double>(inputs.at("x").count());
            return Cost{2 * count,
                        bytes_in(inputs) + count +
                            4 * static_cast<double>(element_count(problem_of(inputs, settings).scale_shape())),
                        f32};
          },
      .harden = harden_block_quant,
  };
}

Operator block_dequant_operator() {
  return {
      .name = "block_dequant",
      .kernel_types = {},
      .summary = "The inverse of block_quant: y * scale.",
      .inputs = {codes_slot("y", "[m, n] or [batch, m, n]: int8 or an 8-bit float"),
                 {"scale", "float32, one for each block"}},
      .outputs = {{"out", "the shape of y"}},
      .attributes = with_block_size({{"out_dtype", "float32", "float32, float16 or bfloat16"}}),
      .sizes = {{"shape", "2048x7168", "of y"}, {"dtype", "float8_e5m2", "of y"}},
      .blank_inputs =
          [](const Settings& settings) {
            const Shape shape = settings.shape("shape");
            check_blocks("block_dequant", shape, block_of(settings));
            return NamedTensors{{"y", Tensor::zeros(settings.dtype("dtype"), shape)},
                                {"scale", Tensor::zeros(f32, shape_of_scales(shape, block_of(settings)))}};
          },
      .randomise = [](const NamedTensors& inputs, const Settings& /*settings*/,
                      Random& random) { randomise_quantised(inputs.at("y"), inputs.at("scale"), random); },
      .prepare =
          [](const NamedTensors& inputs, const Settings& settings) {
            const Tensor out = zeros_beside(inputs.at("y"), settings.dtype("out_dtype"), inputs.at("y").shape());
            return call_of_block_dequant(inputs.at("y"), inputs.at("scale"), out, block_of(settings))
                .with_outputs({{"out", out}});
          },
      .reference =
          [](const NamedTensors& inputs, const Settings& settings) {
            return NamedExpected{{"out", block_dequant_reference(inputs.at("y"), inputs.at("scale"), block_of(settings),
                                                                 settings.dtype("out_dtype"))}};
          },
      .cost =
          [](const NamedTensors& inputs, const Settings& settings) {
            const auto count = static_cast<double>(inputs.at("y").count());
            return Cost{count, bytes_in(inputs) + count * static_cast<double>(size_of(settings.dtype("out_dtype"))),
                        f32};
          },
      .harden = harden_block_dequant,
  };
}

Operator block_matmul_operator() {
  return {
      .name = "block_matmul",
      .kernel_types = {},
      .summary = "a w^T, for block-quantised operands as DeepSeek-V3 stores them.",
      .inputs = {codes_slot("a", "[m, k]: int8 or an 8-bit float"),
                 {"a_scale", "float32, for blocks of 1 x 128"},
                 codes_slot("w", "[n, k]"),
                 {"w_scale", "float32, for blocks of 128 x 128"}},
      .outputs = {{"out", "[m, n]"}},
      .attributes = {{"out_dtype", "bfloat16", "float32, float16 or bfloat16"}},
      .sizes = {{"dtype", "float8_e4m3fn", "of a and w"},
                {"m", "128", "rows"},
                {"n", "1536", "columns"},
                {"k", "7168", "depth"}},
      .blank_inputs =
          [](const Settings& settings) {
            const Tensor a =
                Tensor::zeros(settings.dtype("dtype"), {settings.integer("m", 0), settings.integer("k", 0)});
            const Tensor w = Tensor::zeros(a.dtype(), {settings.integer("n", 0), a.shape()[1]});
            return NamedTensors{
                {"a", a},
                {"a_scale", Tensor::zeros(f32, shape_of_scales(a.shape(), {1, kMatmulBlock}))},
                {"w", w},
                {"w_scale", Tensor::zeros(f32, shape_of_scales(w.shape(), {kMatmulBlock, kMatmulBlock}))}};
          },
      .randomise =
          [](const NamedTensors& inputs, const Settings& /*settings*/, Random& random) {
            randomise_quantised(inputs.at("a"), inputs.at("a_scale"), random);
            randomise_quantised(inputs.at("w"), inputs.at("w_scale"), random);
          },
      .prepare =
          [](const NamedTensors& inputs, const Settings& settings) {
            const Tensor out = zeros_beside(inputs.at("a"), settings.dtype("out_dtype"), product_shape(inputs));
            return call_of_block_matmul(inputs.at("a"), inputs.at("a_scale"), inputs.at("w"), inputs.at("w_scale"), out)
                .with_outputs({{"out", out}});
          },
      .reference =
          [](const NamedTensors& inputs, const Settings& settings) {
            return NamedExpected{{"out", block_matmul_reference(inputs.at("a"), inputs.at("a_scale"), inputs.at("w"),
                                                                inputs.at("w_scale"), settings.dtype("out_dtype"))}};
          },
      .cost =
          [](const NamedTensors& inputs, const Settings& settings) {
            const auto results = static_cast<double>(element_count(product_shape(inputs)));
            return Cost{2 * results * static_cast<double>(inputs.at("a").shape()[1]),
                        bytes_in(inputs) + results * static_cast<double>(size_of(settings.dtype("out_dtype"))),
                        inputs.at("a").dtype()};
          },
  };
}

}  // namespace kw::ops
