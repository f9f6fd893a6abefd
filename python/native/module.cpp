#include "module.h"

#include <unistd.h>

#include "kernwright/error.h"

void kw::python::handle_signals() {
  if (gettid() != getpid()) return;  // only the main thread runs them
  const nb::gil_scoped_acquire acquired;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

NB_MODULE(_core, module) {
  using namespace kw::python;
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const kw::Error& error) {
      PyErr_SetString(nb::module_::import_("kernwright._errors").attr("Error").ptr(), error.what());
    }
  });
  nb::set_leak_warnings(false);  // PyTorch keeps registered operators, and so their kernels, past the end
  module.attr("version") = KERNWRIGHT_VERSION;
  bind_dtypes(module);
  bind_context(module);
  bind_loans(module);
  bind_arrays(module);
  bind_copies(module);
  bind_tracer(module);
  bind_launcher(module);
  bind_triton(module);
  bind_triton_chip(module);
  bind_operators(module);
  bind_recording(module);
  bind_predictor(module);
  bind_tools(module);
}
