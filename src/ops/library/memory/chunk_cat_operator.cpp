// chunk_cat's entry in the registry, with its reference.
#include "numeric/number.h"
#include "ops/library/hard_inputs.h"
#include "ops/library/memory/chunk_cat.h"
#include "runtime/tensor_access.h"

namespace kw::ops {
namespace {

Slot inputs_slot() {
  return {.name = "x", .description = "of one type, with the same axes before dim", .is_list = true};
}

struct ChunkCatInputs {
  ChunkCatInputs(const NamedTensors& named, const Settings& settings)
      : inputs(listed(named)),
        geometry(shapes_of(inputs), settings.integer("dim"), settings.integer("num_chunks")),
        out(settings.given("out_dtype") ? settings.dtype("out_dtype") : inputs[0].dtype()) {}

  static std::vector<Tensor> listed(const NamedTensors& named) {
    std::vector<Tensor> list;
    for (const std::string& name : inputs_slot().names_in(named)) list.push_back(named.at(name));
    return list;
  }

  std::vector<Tensor> inputs;
  ChunkCatGeometry geometry;
  DType out;
};

NamedTensors blank_chunks(const Settings& settings) {
  const std::vector<Shape> shapes = settings.shapes("shapes");
  const ChunkCatGeometry checked(shapes, settings.integer("dim"), settings.integer("num_chunks"));
  NamedTensors inputs;
  for (const Shape& shape : shapes)
    inputs.emplace("x" + std::to_string(inputs.size()), Tensor::zeros(settings.dtype("x_dtype"), shape));
  return inputs;
}

void randomise_chunks(const NamedTensors& inputs, const Settings& /*settings*/, Random& random) {
  for (const auto& [name, tensor] : inputs)
    is_float(tensor.dtype()) ? fill_uniform(tensor, random, -1, 1) : fill_uniform(tensor, random, -100, 100);
}

Call prepare_chunk_cat(const NamedTensors& inputs, const Settings& settings) {
  const ChunkCatInputs problem(inputs, settings);
  const Tensor out = zeros_beside(problem.inputs.front(), problem.out, problem.geometry.out);
  return call_of_chunk_cat(problem.inputs, problem.geometry, out).with_outputs({{"y", out}});
}

/// Each row of the output takes the next chunk of every input in turn.
NamedExpected expect_chunk_cat(const NamedTensors& inputs, const Settings& settings) {
  const ChunkCatInputs problem(inputs, settings);
  const int64_t chunks = problem.geometry.chunks;
  std::vector<double> values;
  for (int64_t row = 0; row < problem.geometry.rows; ++row) {
    for (const Tensor& x : problem.inputs) {
      const int64_t length = x.count() / (problem.geometry.rows / chunks);
      const int64_t extent = x.shape()[problem.geometry.dim];
      const int64_t width = ceil_div(extent, chunks) * (length / extent);
      for (int64_t place = row % chunks * width; place < (row % chunks + 1) * width; ++place) {
        const double value = place < length ? x.get(row / chunks * length + place) : 0;
        values.push_back(to_double(cast(number_from_real(value, x.dtype()), x.dtype(), problem.out), problem.out));
      }
    }
  }
  return {{"y", Expected(problem.out, std::move(values))}};
}

Cost chunk_cat_cost(const NamedTensors& inputs, const Settings& settings) {
  const ChunkCatInputs problem(inputs, settings);
  int64_t bytes = element_count(problem.geometry.out) * size_of(problem.out);
  for (const Tensor& x : problem.inputs) bytes += x.count() * size_of(x.dtype());
  return {0, static_cast<double>(bytes), f32};
}

}  // namespace

Operator chunk_cat_operator() {
  return {
      .name = "chunk_cat",
      .kernel_types = {"ChunkCat"},
      .summary = "Cuts each input into chunks and joins the matching ones, for a reduce-scatter.",
      .inputs = {inputs_slot()},
      .outputs = {{"y", "[the axes before dim, num_chunks, the inputs' chunks side by side]"}},
      .attributes = {{"dim", "0", "the axis that is cut"},
                     {"num_chunks", "8", "chunks of each input"},
                     {"out_dtype", "", "the inputs' unless given"}},
      .sizes = {{"shapes", "4*1024x1024;2*4096x1024;2*1024", "of the inputs; 4*8x8 is four of 8x8"},
                {"x_dtype", "bfloat16", "of the inputs"}},
      .blank_inputs = blank_chunks,
      .randomise = randomise_chunks,
      .prepare = prepare_chunk_cat,
      .reference = expect_chunk_cat,
      .cost = chunk_cat_cost,
      .harden = harden_values,
  };
}

}  // namespace kw::ops
