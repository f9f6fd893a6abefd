#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "kernwright/predict.h"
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

}  // namespace

void bind_predictor(nb::module_& module) {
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
              std::optional<DType> dtype, double link_gbps, const Cells& cells) {
             const Serving serving{batch, context, tp, ep, dtype, link_gbps, cells};
             const ModelPrediction it = without_gil([&] { return self.predict_model(config, serving); });
             return make_result("ModelPrediction", result_of(it.first_token), result_of(it.next_token), it.weight_bytes,
                                it.cache_bytes, it.memory_bytes, it.fits, it.notes);
           });
}

}  // namespace kw::python
