#include "perfdb/grid/launch_rows.h"

#include <fmt/format.h>

#include "perfdb/grid/generators.h"
#include "support/fail.h"

namespace kw::perfdb {
namespace {

Row in_floats(const std::vector<Shape>& inputs, const std::vector<Shape>& outputs, DType floats) {
  Row row = row_of(inputs, outputs);
  give_default_types("", row, floats);
  return row;
}

}  // namespace

Row typed_row(const std::vector<Shape>& inputs, const std::vector<Shape>& outputs, const std::string& type) {
  Tensors tensors;
  for (const Shape& shape : inputs) tensors.inputs.push_back({shape, type, "ND"});
  for (const Shape& shape : outputs) tensors.outputs.push_back({shape, type, "ND"});
  Row row;
  tensors.write_to(row);
  return row;
}

Row short_attention_row(const AttentionRow& it, const std::string& type, const std::string& cache_type) {
  const auto product = [](int64_t a, int64_t b) {
    if (Slot{{a, b}}.elements() > 0x1p62) fail("it has too many tokens");
    return a * b;
  };
  const auto keys = [&](int64_t width) {
    return it.page > 0 ? Shape{product(it.batch, ceil_div(it.keys[0], it.page)), it.kv_heads, it.page, width}
                       : Shape{product(it.batch, it.keys[0]), it.kv_heads, width};
  };
  const int64_t queries = product(it.batch, it.queries[0]);
  Row row = typed_row({{queries, it.heads, it.key_width}, keys(it.key_width), keys(it.value_width)},
                      {{queries, it.heads, it.value_width}}, type);
  row.set(column::kInputTypes, fmt::format("{0};{1};{1}", type, cache_type));
  row.set("Batch", std::to_string(it.batch));
  row.set("Seq Len", std::to_string(it.keys[0]));
  if (it.window > 0) row.set(column::kWindow, std::to_string(it.window));
  return row;
}

Row with_format(Row row, const WeightFormat& format, DType floats) {
  Tensors tensors(row);
  tensors.inputs[0].type = format.activations.empty() ? profiler_name(floats) : format.activations;
  tensors.inputs[1].type = format.type.empty() ? profiler_name(floats) : format.type;
  if (format.has_blocks) tensors.inputs[1].format = kBlockScaled;
  tensors.write_to(row);
  return row;
}

Row with_cache_type(Row attention, const std::string& type) {
  Tensors tensors(attention);
  tensors.inputs[AttentionRow::kKey].type = tensors.inputs[AttentionRow::kValue].type = type;
  tensors.write_to(attention);
  return attention;
}

Row linear_row(int64_t m, int64_t n, int64_t k, const WeightFormat& format, DType floats) {
  return with_format(in_floats({{m, k}, {n, k}}, {{m, n}}, floats), format, floats);
}

Row expert_layer_row(const ExpertLayer& it, const WeightFormat& format, DType floats) {
  const Shape x{it.tokens, it.hidden};
  Row row = with_format(in_floats({x, {it.local, 2 * it.width, it.hidden}}, {x}, floats), format, floats);
  row.set("TopK", std::to_string(it.top_k));
  row.set("Num Experts", std::to_string(it.experts));
  return row;
}

Row collective_row(int64_t bytes, int64_t devices, const std::string& type) {
  return {{{column::kMessageBytes, std::to_string(bytes)}, {"num_devices", std::to_string(devices)}, {"dtype", type}}};
}

Row module_row(int64_t hidden, const Layer& layer, const AttentionRow& attention, const WeightFormat& format,
               const std::string& cache_type, DType floats) {
  const auto& it = std::get<LatentAttention>(layer.mixer);
  const Shape x{attention.batch, attention.queries[0], hidden};
  const Shape weights{attention.heads, (it.plain_size + it.rope_size) * it.query_rank + it.value_size * hidden};
  Tensors tensors(with_format(
      in_floats({x, weights, {attention.batch, attention.keys[0], it.key_rank + it.rope_size}}, {x}, floats), format,
      floats));
  tensors.inputs[0].type = profiler_name(floats);
  tensors.inputs[2].type = cache_type;
  Row row;
  tensors.write_to(row);
  const Indexer indexer = layer.indexer.value_or(Indexer{0, 0});
  row.set(column::kModule,
          fmt::format("latent {} ranks {} {} head {} {} {} top {} index {} {}", hidden, it.query_rank, it.key_rank,
                      it.plain_size, it.rope_size, it.value_size, layer.selected, indexer.heads, indexer.size));
  return row;
}

Row convolution_row(const Recurrence& it, int64_t batch, int64_t length, DType floats) {
  return in_floats({{batch, length, it.channels}, {it.channels, it.taps}}, {{batch, length, it.channels}}, floats);
}

Row recurrence_row(const Recurrence& it, int64_t batch, int64_t length, DType floats) {
  const Shape values{batch, length, it.heads, it.value_size};
  return in_floats({values, {batch, length, it.key_heads, it.key_size}}, {values}, floats);
}

}  // namespace kw::perfdb
