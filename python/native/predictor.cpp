#include <nanobind/stl/array.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "kernwright/serving.h"
#include "module.h"

namespace kw::python {
namespace {

nb::any result_of(const Prediction& it) {
  const auto figure = [&](double us) { return it.source == Source::missing ? std::nullopt : std::optional(us); };
  return make_result("Prediction", figure(it.latency_us), figure(it.low_us), figure(it.high_us), name_of(it.source),
                     it.method, it.reason, it.table);
}

nb::any result_of(const ModelPrediction::Phase& it) {
  nb::list parts;
  for (const auto& [name, kernel, shapes, count, each, share] : it.parts)
    parts.append(make_result("Part", name, kernel, shapes, count, result_of(each), share));
  return make_result("Phase", it.latency_us, it.low_us, it.high_us, it.is_complete, parts);
}

/// The formats of the weights, the experts and the cache.
using Formats = std::array<std::string, 3>;
using Sizes = std::array<int64_t, 6>;

Layout layout_of(const Sizes& it) { return {it[0], it[1], it[2], it[3], it[4], it[5]}; }

}  // namespace

void bind_predictor(nb::module_& module) {
  nb::class_<ServingPlan>(module, "ServingPlan")
      .def("json", &ServingPlan::json)
      .def("html", &ServingPlan::html)
      .def("write_wanted", &ServingPlan::write_wanted);
  nb::class_<Predictor>(module, "Predictor")
      .def("__init__",
           [](Predictor* self, const std::string& database, const std::string& device, const std::string& version,
              const std::string& chip) { new (self) Predictor(database, {device, version, chip}); })
      .def("predict",
           [](const Predictor& self, const std::string& kernel, const std::vector<Shape>& inputs,
              std::optional<DType> dtype, const Cells& cells) {
             return result_of(without_gil([&] { return self.predict(kernel, inputs, dtype, cells); }));
           })
      .def("predict_model",
           [](const Predictor& self, const std::string& config, int64_t batch, int64_t context, int64_t tp, int64_t ep,
              std::optional<DType> dtype, double link_gbps, const Cells& cells, int64_t expert_tp,
              const Formats& formats) {
             const Serving serving{batch, context,   tp,         ep,         dtype,     link_gbps,
                                   cells, expert_tp, formats[0], formats[1], formats[2]};
             const ModelPrediction it = without_gil([&] { return self.predict_model(config, serving); });
             return make_result("ModelPrediction", result_of(it.first_token), result_of(it.next_token), it.weight_bytes,
                                it.cache_bytes, it.memory_bytes, it.fits, it.notes, it.activation_bytes);
           })
      .def("plan_serving",
           [](const Predictor& self, const std::string& config, int64_t chips, int64_t prompt, int64_t output,
              double ttft_ms, double tpot_ms, std::optional<bool> is_apart, const Sizes& layout,
              const Sizes& prefill_layout, int64_t chunk, double memory_share, int64_t draft_tokens, double acceptance,
              double rate, const std::string& trace, int64_t top, std::optional<DType> dtype, double link_gbps,
              const Cells& cells, const Formats& formats) {
             const Prefill prefill = !is_apart ? Prefill::either : *is_apart ? Prefill::apart : Prefill::together;
             const Serving model{1, 1, 1, 1, dtype, link_gbps, cells, 0, formats[0], formats[1], formats[2]};
             const ServingRequest request{chips,
                                          prompt,
                                          output,
                                          ttft_ms,
                                          tpot_ms,
                                          prefill,
                                          layout_of(layout),
                                          layout_of(prefill_layout),
                                          chunk,
                                          memory_share,
                                          draft_tokens,
                                          acceptance,
                                          rate,
                                          trace,
                                          top,
                                          model};
             return without_gil([&] { return self.plan_serving(config, request); });
           });
}

}  // namespace kw::python
