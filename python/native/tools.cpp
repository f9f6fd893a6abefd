// Golden data, comparison, plans and the command line.
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "cli/commands.h"
#include "cli/plan_request.h"
#include "golden/cases.h"
#include "golden/compare.h"
#include "golden/generate.h"
#include "kernwright/program.h"
#include "module.h"
#include "ops/framework/operator.h"
#include "support/fail.h"

namespace kw::python {
namespace {

using Strings = std::vector<std::string>;

void write_golden(const std::string& subject, const Strings& assignments, uint64_t seed, const std::string& format,
                  const std::string& folder, const std::optional<std::variant<std::string, Arrays>>& inputs) {
  golden::Request request{subject, assignments, seed, golden::file_format("file." + format)};
  if (inputs && inputs->index() == 0) request.inputs = std::filesystem::path(std::get<std::string>(*inputs));
  if (inputs && inputs->index() == 1) request.inputs = tensors_of(std::get<Arrays>(*inputs));
  without_gil([&] { golden::generate(request, folder); });
}

std::pair<Arrays, Arrays> read_golden(const std::string& folder) {
  const golden::Manifest manifest = golden::read_manifest(std::filesystem::path(folder) / golden::kManifestName);
  return {arrays_of(golden::read_tensors(folder, manifest.inputs)),
          arrays_of(golden::read_tensors(folder, manifest.outputs))};
}

golden::Pair checked(golden::Pair pair) {
  if (pair.got.shape() != pair.wanted.shape())
    fail("`{}` has the shape {}, but should have {}", pair.name, to_string(pair.got.shape()),
         to_string(pair.wanted.shape()));
  return pair;
}

std::vector<golden::Pair> pairs_with_folder(const Arrays& got, const std::string& folder) {
  std::vector<golden::Pair> pairs = golden::read_pairs(folder, folder);
  for (golden::Pair& pair : pairs) {
    const auto found = got.find(pairs.size() == 1 && got.contains("") ? "" : pair.name);
    if (found == got.end()) fail("{} has the output `{}`; pass a dict that holds it", folder, pair.name);
    pair.got = found->second.tensor;
    checked(pair);
  }
  return pairs;
}

template <typename ReadPairs>
nb::any compare(const golden::Comparison& limits, const ReadPairs& read_pairs) {
  const golden::Report report = without_gil([&] { return golden::compare(read_pairs(), limits); });
  const nb::object fields = nb::module_::import_("json").attr("loads")(report.json);
  return make_result("Comparison", report.passed, nb::object(fields["outputs"]), report.table);
}

void bind_golden(nb::module_& module) {
  using Limit = std::optional<double>;
  module.def("golden_cases", [] {
    Strings names;
    for (const golden::NamedCase& named : golden::named_cases()) names.push_back(named.name);
    return names;
  });
  module.def("write_golden", &write_golden);
  module.def("read_golden", &read_golden);
  module.def("compare_files", [](const std::string& got, const std::string& wanted, Limit atol, Limit rtol) {
    return compare({atol, rtol}, [&] { return golden::read_pairs(got, wanted); });
  });
  module.def("compare_with_folder", [](const Arrays& got, const std::string& folder, Limit atol, Limit rtol) {
    return compare({atol, rtol}, [&] { return pairs_with_folder(got, folder); });
  });
  module.def("compare_arrays", [](const Array& got, const Array& wanted, Limit atol, Limit rtol) {
    return compare({atol, rtol},
                   [&] { return std::vector{checked(golden::plain_pair("result", got.tensor, wanted.tensor))}; });
  });
}

nb::any summary_of(const Plan& plan) {
  const PlanSummary it = plan.summary();
  return make_result("PlanSummary", it.cores_used, it.busiest, it.balance, it.most_loads, it.buffer_fill);
}

void bind_plans(nb::module_& module) {
  nb::class_<Plan>(module, "Plan", "A tiling record, and the job that it is for.")
      .def(
          "field", [](const Plan& plan, const std::string& name) { return plan.field(name); },
          "An integer or bool field, by its name in Huawei's record.")
      .def(
          "packed",
          [](const Plan& plan) {
            const std::string bytes = plan.packed();
            return nb::bytes(bytes.data(), bytes.size());
          },
          "The bytes that a device kernel reads.")
      .def(
          "with_record",
          [](const Plan& plan, const nb::bytes& record) { return plan.with_record({record.c_str(), record.size()}); },
          "The same job with another record, packed or as JSON.")
      .def("json", &Plan::json)
      .def("header", &Plan::header)
      .def("svg", &Plan::svg)
      .def("summary", &summary_of)
      .def("problems", &Plan::problems, "Gaps, overlaps and overflows.")
      .def("execute", &Plan::execute, nb::arg("seed") = 0, nb::call_guard<nb::gil_scoped_release>(),
           "The same, after also running the plan on random data.");
  module.def("plan", [](const std::string& op, const std::string& target, const Strings& assignments, bool best) {
    return cli::make_plan({.op = op, .target = target, .file = "", .assignments = assignments},
                          best ? Rule::best : Rule::cann);
  });
}

/// For the benchmarks, of a kernel that exists only as IR text. It gives a function of a list of kw.Tensors.
nb::object compile_text(const std::string& text, const Options& options) {
  return nb::cpp_function([program = compile(Kernel::parse(text), options)](const std::vector<Array>& arrays) {
    std::vector<Argument> arguments;
    arguments.reserve(arrays.size());
    for (const Array& array : arrays) arguments.emplace_back(array.tensor);
    without_gil([&] { program.launch(arguments); });
  });
}

int run_command(const std::vector<nb::bytes>& arguments) {
  Strings copies;
  for (const nb::bytes& each : arguments) copies.emplace_back(each.c_str(), each.size());
  std::vector<char*> argv;
  for (std::string& each : copies) argv.push_back(each.data());
  return cli::run_kernwright(static_cast<int>(argv.size()), argv.data());
}

}  // namespace

void bind_tools(nb::module_& module) {
  bind_golden(module);
  bind_plans(module);
  module.def("compile_text", &compile_text, nb::sig("def compile_text(text: str, options: Options, /) -> typing.Any"));
  module.def("run_command", &run_command);
}

}  // namespace kw::python
