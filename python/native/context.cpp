// kw.Context, and the options of a kernel or of an operator's call.
#include "kernwright/context.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "backend/backends.h"
#include "kernwright/program.h"
#include "module.h"

namespace kw::python {
namespace {

using std::optional;

optional<Backend> backend_from(const optional<std::string>& name) {
  return name ? optional(backend_named(*name)) : std::nullopt;
}

Options make_options(const nb::kwargs& named) {
  Options options;
  for (const auto& [name, value] : named) set_option(options, nb::cast<std::string_view>(name), value);
  return options;
}

void make_context(Context* self, const optional<std::string>& backend, optional<bool> tuned,
                  const optional<std::filesystem::path>& cache_dir, optional<uint32_t> cache_mib, optional<bool> perf,
                  optional<bool> verify, optional<size_t> max_programs, optional<size_t> max_binaries,
                  optional<size_t> max_calls, optional<bool> defer_errors) {
  ContextOptions options = ContextOptions::from_environment();
  const auto take = [](auto& option, const auto& given) {
    if (given) option = *given;
  };
  take(options.backend, backend_from(backend));
  take(options.tuned, tuned);
  take(options.cache_dir, cache_dir);
  take(options.cache_mib, cache_mib);
  take(options.perf, perf);
  take(options.verify, verify);
  take(options.max_programs, max_programs);
  take(options.max_binaries, max_binaries);
  take(options.max_calls, max_calls);
  take(options.defer_errors, defer_errors);
  new (self) Context(options);
}

}  // namespace

void set_option(Options& options, std::string_view name, nb::handle value) {
  const auto take = [&](std::string_view own, auto& option, const char* type) {
    if (name == own && !value.is_none() && !nb::try_cast(value, option))
      throw nb::type_error(fmt::format("`{}` must be {}, not {}", name, type, nb::inst_name(value).c_str()).c_str());
    return name == own;
  };
  optional<std::string> backend;
  if (!(take("backend", backend, "a str") || take("threads", options.threads, "a small int") ||
        take("isa", options.isa, "a str") || take("cache", options.cache, "a bool") ||
        take("stop_at_nan", options.stop_at_nan, "a bool") || take("tuned", options.tuned, "a bool") ||
        take("context", options.context, "a Context")))
    throw nb::type_error(fmt::format("there is no option `{}`", name).c_str());
  if (backend) options.backend = backend_named(*backend);
  if (options.stop_at_nan) options.backend = Backend::interp;
}

void bind_context(nb::module_& module) {
  const auto unset = [](const char* name) { return nb::arg(name) = nb::none(); };
  nb::class_<Context>(module, "Context", "Defaults and caches. What is not given comes from the environment.")
      .def("__init__", &make_context, nb::kw_only(), unset("backend"), unset("tuned"), unset("cache_dir"),
           unset("cache_mib"), unset("perf"), unset("verify"), unset("max_programs"), unset("max_binaries"),
           unset("max_calls"), unset("defer_errors"))
      .def(
          "__eq__",
          [](const Context& self, nb::handle other) {
            return nb::isinstance<Context>(other) && self == nb::cast<const Context&>(other);
          },
          nb::arg("other").none());
  module.def("default_context", &default_context, "The context of calls that name none.");
  module.def("set_default_context", &set_default_context, nb::arg("context"), "For every thread and every kernel.");
  const nb::class_<Options> options(module, "Options");
  module.def("options", &make_options);
}

}  // namespace kw::python
