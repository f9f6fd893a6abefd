#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "kernwright/predict.h"
#include "module.h"
#include "support/fail.h"

namespace kw::python {

void bind_predictor(nb::module_& module) {
  using Part = ModelPrediction::Part;
  using Phase = ModelPrediction::Phase;
  const auto figure = [](double Prediction::* member) {
    return
        [=](const Prediction& it) { return it.source == Source::missing ? std::nullopt : std::optional(it.*member); };
  };
  nb::class_<Prediction>(module, "Prediction", "A latency, with a 90% interval. The figures of a missing one are None.")
      .def_prop_ro("latency_us", figure(&Prediction::latency_us))
      .def_prop_ro("low_us", figure(&Prediction::low_us))
      .def_prop_ro("high_us", figure(&Prediction::high_us))
      .def_prop_ro("source", [](const Prediction& it) { return name_of(it.source); })
      .def_ro("method", &Prediction::method)
      .def_ro("reason", &Prediction::reason)
      .def_ro("table", &Prediction::table)
      .def("__repr__", [](const Prediction& it) {
        if (it.source == Source::missing) return "missing: " + it.reason;
        return fmt::format("{:.2f} us ({:.2f} to {:.2f}), {}", it.latency_us, it.low_us, it.high_us,
                           name_of(it.source));
      });
  nb::class_<ModelPrediction> model(module, "ModelPrediction");
  nb::class_<Part>(model, "Part")
      .def_ro("name", &Part::name)
      .def_ro("kernel", &Part::kernel)
      .def_ro("shapes", &Part::shapes)
      .def_ro("count", &Part::count)
      .def_ro("each", &Part::each)
      .def_ro("share", &Part::share);
  nb::class_<Phase>(model, "Phase")
      .def_ro("latency_us", &Phase::latency_us)
      .def_ro("low_us", &Phase::low_us)
      .def_ro("high_us", &Phase::high_us)
      .def_ro("is_complete", &Phase::is_complete)
      .def_ro("parts", &Phase::parts);
  model.def_ro("first_token", &ModelPrediction::first_token)
      .def_ro("next_token", &ModelPrediction::next_token)
      .def_ro("weight_bytes", &ModelPrediction::weight_bytes)
      .def_ro("cache_bytes", &ModelPrediction::cache_bytes)
      .def_ro("memory_bytes", &ModelPrediction::memory_bytes)
      .def_ro("fits", &ModelPrediction::fits)
      .def_ro("notes", &ModelPrediction::notes);
  const nb::call_guard<nb::gil_scoped_release> released;
  nb::class_<Predictor>(module, "Predictor")
      .def("__init__",
           [](Predictor* self, const std::string& database, const std::string& device, const std::string& version,
              const std::string& chip) { new (self) Predictor(database, {device, version, chip}); })
      .def("predict", &Predictor::predict, nb::arg("kernel"), nb::arg("inputs"), nb::arg("dtype").none(),
           nb::arg("cells"), released)
      .def(
          "predict_model",
          [](const Predictor& self, const std::string& config, int64_t batch, int64_t context, int64_t tp, int64_t ep,
             std::optional<DType> dtype, double link_gbps, const Cells& cells) {
            return self.predict_model(config, {batch, context, tp, ep, dtype, link_gbps, cells});
          },
          nb::arg("config"), nb::arg("batch"), nb::arg("context"), nb::arg("tp"), nb::arg("ep"),
          nb::arg("dtype").none(), nb::arg("link_gbps"), nb::arg("cells"), released);
}

}  // namespace kw::python
