// Checks Triton's kernels against an Ascend chip.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "access.h"
#include "backend/triton/footprint.h"
#include "backend/triton/hazards.h"
#include "target/ascend.h"

namespace kw::python {
namespace {

template <typename Located>
nb::class_<Located> with_location(nb::class_<Located> bound) {
  return bound.def_prop_ro("file", [](const Located& it) { return it.location.file; })
      .def_prop_ro("line", [](const Located& it) { return it.location.line; });
}

}  // namespace

void bind_triton_chip(nb::module_& module) {
  using triton::BufferUse, triton::Hazard, triton::LiveTile;
  with_location(nb::class_<LiveTile>(module, "LiveTile"))
      .def_ro("bytes", &LiveTile::bytes)
      .def_ro("what", &LiveTile::what);
  with_location(nb::class_<Hazard>(module, "Hazard"))
      .def_prop_ro("kind", [](const Hazard& hazard) { return name_of(hazard.kind); })
      .def_ro("message", &Hazard::message);
  nb::class_<BufferUse>(module, "BufferUse")
      .def_ro("memory", &BufferUse::memory)
      .def_ro("capacity", &BufferUse::capacity)
      .def_ro("bytes", &BufferUse::bytes)
      .def_ro("doubled_bytes", &BufferUse::doubled_bytes)
      .def_ro("at_single_peak", &BufferUse::at_single_peak);
  nb::class_<TargetInfo>(module, "AscendChip")
      .def("__init__",
           [](TargetInfo* chip, std::string_view name) {
             const std::optional<TargetInfo> found = find_ascend_chip(name);
             if (!found) fail("`{}` is not an Ascend chip; `kernwright targets` lists them", name);
             new (chip) TargetInfo(*found);
           })
      .def_prop_ro("ub_bytes",
                   [](const TargetInfo& chip) { return chip.memory("ub").bytes + chip.memory("ub").reserved; })
      .def_ro("name", &TargetInfo::name)
      .def_ro("vector_cores", &TargetInfo::cores)
      .def_ro("cube_cores", &TargetInfo::matrix_cores)
      .def("check", [](const TargetInfo& chip, std::string_view ttir, std::string_view name) {
        ttir::Constructs constructs;
        const Kernel kernel = ttir::import_module(ttir, name, constructs);
        const ir::Kernel& program = KernelAccess::ir(kernel);
        return std::pair(triton::footprint(program, chip, constructs), triton::hazards(program, chip, constructs));
      });
}

}  // namespace kw::python
