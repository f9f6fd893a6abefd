#include "perfdb/grid/step_list.h"

#include <algorithm>
#include <utility>

#include "numeric/dtype.h"
#include "perfdb/grid/generators.h"
#include "perfdb/grid/launch_rows.h"

namespace kw::perfdb {
namespace {

bool are_alike(const Step& a, const Step& b) {
  return a.name == b.name && a.ways[0].row.cells == b.ways[0].row.cells &&
         std::ranges::equal(a.parts, b.parts, are_alike);
}

}  // namespace

StepList::StepList(const Model& described, const Serving& how, bool is_decoding, std::optional<Driver> only,
                   ModelPass& pass)
    : model(described),
      serving(how),
      decodes(is_decoding),
      tokens(how.batch * (is_decoding ? 1 : how.context)),
      only_(only),
      pass_(pass) {}

std::string StepList::type_or_floats(const std::string& type) const {
  return type.empty() ? profiler_name(model.dtype) : type;
}

const WeightFormat& StepList::format_of(Projection projection) const {
  static const WeightFormat floats;
  return layer->formats.contains(projection) ? layer->formats.at(projection) : floats;
}

void StepList::hold(const WeightFormat& format, int64_t rows, int64_t columns) {
  const double weight = element_bytes(type_or_floats(format.type)) + format.scale_bytes;
  pass_.weight_bytes += Slot{{count, rows}}.elements() * (static_cast<double>(columns) * weight + format.row_bytes);
}

void StepList::cache(double bytes_of_a_sequence) {
  pass_.cache_bytes += static_cast<double>(count * serving.batch) * bytes_of_a_sequence;
}

void StepList::widen(int64_t elements) {
  constexpr int64_t kStates = 3;  // the residual, its norm, and the layer's result
  pass_.token_bytes =
      std::max(pass_.token_bytes, Slot{{kStates * model.hidden + elements, size_of(model.dtype)}}.elements());
}

void StepList::add(Step step) {
  if (!is_wanted()) return;
  for (Launch& way : step.ways)
    if (!way.row.has(column::kMessageBytes)) give_default_types(way.kernel, way.row, model.dtype);
  const auto same = std::ranges::find_if(pass_.steps, [&](const Step& other) { return are_alike(step, other); });
  if (same == pass_.steps.end())
    pass_.steps.push_back(std::move(step));
  else
    same->count += step.count;
}

void StepList::add(const std::string& name, const char* kernel, const std::vector<Shape>& inputs,
                   const std::vector<Shape>& outputs) {
  if (is_wanted()) add({name, count, {{kernel, row_of(inputs, outputs)}}});
}

void StepList::add_whole(const std::string& name, const std::function<Launch()>& whole,
                         const std::function<void()>& add_parts) {
  std::vector<Step> others = std::exchange(pass_.steps, {});
  add_parts();
  std::vector<Step> parts = std::exchange(pass_.steps, std::move(others));
  for (Step& part : parts) part.count /= count;
  if (is_wanted()) add({name, count, {whole()}, std::move(parts)});
}

void StepList::add_collective(const std::string& name, const std::vector<const char*>& kernels, int64_t elements,
                              int64_t devices) {
  if (devices == 1 || !is_wanted()) return;
  const Row row = collective_row(elements * size_of(model.dtype), devices, profiler_name(model.dtype));
  // The nearest tier that has been measured with so many devices.
  Step step{name, count, {}};
  for (const char* kernel : kernels)
    for (const char* tier : {"2", "1", "0"}) step.ways.push_back({kernel, row, {{column::kTier, tier}}});
  add(std::move(step));
}

Row StepList::typed(Row row, const WeightFormat& format) const {
  row.set(column::kInputTypes, type_or_floats(format.activations) + ";" + type_or_floats(format.type));
  return row;
}

void StepList::add_linear(const std::string& name, const WeightFormat& format, int64_t m, int64_t n, int64_t k,
                          bool has_bias) {
  hold(format, n, k);
  if (has_bias) hold(n);
  if (!is_wanted()) return;
  const auto whole = [&] { return Launch{kLinearKernel, linear_row(m, n, k, format, model.dtype)}; };
  if (format.activations.empty()) return add({name, count, {whole()}});
  add_whole(name, whole, [&, n = round_up(n, 32), k = round_up(k, 16)] {
    add(name + " quantisation", "DynamicQuant", {{m, k}}, {{m, k}, {m}});
    const Row row = row_of({{m, k}, {n / 32, k / 16, 16, 32}, {n}, {n}}, {{m, n}});
    add({name, count, {{"QuantBatchMatmulV3", typed(row, format)}}});
  });
}

void StepList::add_fused(
    const std::string& name, const std::vector<Output>& outputs,
    const std::function<void(const std::string&, const WeightFormat&, int64_t width)>& multiply) const {
  const WeightFormat& format = format_of(outputs[0].projection);
  int64_t width = 0;
  for (const Output& each : outputs) width += each.width;
  if (std::ranges::all_of(outputs, [&](const Output& each) { return format_of(each.projection) == format; }))
    return multiply(name, format, width);
  for (const Output& each : outputs) multiply(name + ": " + each.name, format_of(each.projection), each.width);
}

void StepList::add_fused(const std::string& name, const std::vector<Output>& outputs, bool has_bias) {
  add_fused(name, outputs, [&](const std::string& each, const WeightFormat& format, int64_t width) {
    add_linear(each, format, tokens, width, model.hidden, has_bias);
  });
}

}  // namespace kw::perfdb
