// Launches Triton's kernels. Triton has chosen the kernel by its arguments' types, so this only passes them on.
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <climits>
#include <span>

#include "access.h"
#include "compiler/context.h"
#include "compiler/program.h"
#include "ir/ir.h"
#include "kernwright/ttir.h"
#include "support/fail.h"

namespace kw::python {
namespace {

using Objects = std::span<PyObject* const>;

/// A tensor, or a wrapper that has one as its `base`, or that has a tensor's `data_ptr` and `untyped_storage`.
std::pair<nb::object, Pointer> pointer_of(nb::handle argument) {
  nb::object owner = nb::borrow(argument);
  if (is_torch_tensor(owner)) return {owner, pointer_into_storage(owner)};
  while (!is_torch_tensor(owner) && nb::hasattr(owner, "base")) owner = owner.attr("base");
  if (!nb::hasattr(owner, "untyped_storage"))
    fail("a {} does not say which memory it may reach; pass a tensor", nb::inst_name(argument).c_str());
  if (is_torch_tensor(owner)) require_plain_tensor(owner);
  return {owner, pointer_into(storage_of(owner), argument)};
}

/// The bits of an unsigned one too.
int64_t integer_of(nb::handle number) {
  const auto bits = static_cast<int64_t>(PyLong_AsUnsignedLongLongMask(number.ptr()));
  if (bits == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  return bits;
}

class TritonKernel {
 public:
  TritonKernel(std::string_view ttir, std::string_view name) : kernel_(import_ttir(ttir, name)) {}

  /// `stream` is None, or a list that takes a description of the launch instead.
  void launch(Objects given, Objects grid, nb::handle stream) {
    const ir::Kernel& kernel = KernelAccess::ir(kernel_);
    const size_t count = kernel.parameters.size() - grid.size();
    Access access(kernel.name);
    std::vector<Array> arrays;
    arrays.reserve(given.size());  // the arguments point into it
    std::vector<Argument> arguments;
    arguments.reserve(kernel.parameters.size());
    for (const nb::handle argument : given) {
      if (arguments.size() == count) fail("{} is given too many arguments", kernel.name);
      const ir::Parameter& parameter = kernel.parameters[arguments.size()];
      if (parameter.is_tensor())
        add_pointer(kernel.tensors[parameter.tensor], argument, access, arrays, arguments);
      else if (is_float(kernel[parameter.scalar].type.dtype))
        arguments.emplace_back(nb::cast<double>(argument));
      else
        arguments.emplace_back(integer_of(argument));
    }
    for (const nb::handle size : grid) {
      const int64_t programs = integer_of(size);
      if (programs != std::clamp<int64_t>(programs, 0, INT32_MAX))
        fail("{}: a grid cannot have {} programs along an axis", kernel.name, programs);
      arguments.emplace_back(programs);
    }
    if (!stream.is_none()) return nb::cast<nb::list>(stream).append(describe(arguments));
    access.launch([&, current = program()](std::optional<void*> on) { current.launch(arguments, on); });
  }

  std::vector<std::string> gathers() {
    return without_gil([current = program()] { return ProgramAccess::gathers(current); });
  }

  /// As its first launch would, on tensors that do not overlap.
  void compile() const {
    without_gil([&] { kw::compile(kernel_); });
  }

 private:
  Program program() {
    Options options;
    options.context = default_context();
    if (context_ != options.context) {
      program_ = ProgramAccess::create(kernel_, options);
      context_ = options.context;
    }
    return program_.value();
  }

  void add_pointer(const ir::TensorInfo& info, nb::handle argument, Access& access, std::vector<Array>& arrays,
                   std::vector<Argument>& arguments) const {
    try {
      auto [owner, pointer] = pointer_of(argument);
      // A storage of bytes may hold wider elements at any offset.
      const int64_t size = size_of(info.dtype), skipped = pointer.offset % size;
      const Array& array = arrays.emplace_back(
          Tensor::view(static_cast<void*>(pointer.storage + skipped), info.dtype, {(pointer.bytes - skipped) / size}),
          std::move(owner));
      access.add(array, !is_read_only(info.role));
      arguments.emplace_back(array.tensor);
      arguments.emplace_back(pointer.offset / size);
    } catch (const Error& error) {
      fail("{}: `{}`: {}", KernelAccess::ir(kernel_).name, info.name, error.what());
    }
  }

  /// All that the time of a launch depends on, but for the data.
  nb::object describe(std::span<const Argument> arguments) const {
    nb::list parts;
    parts.append(nb::find(this));
    for (const Argument& argument : arguments)
      if (const auto* tensor = std::get_if<const Tensor*>(&argument.value()))
        parts.append((*tensor)->count());
      else if (const auto* integer = std::get_if<int64_t>(&argument.value()))
        parts.append(*integer);
    return nb::tuple(parts);
  }

  Kernel kernel_;
  std::optional<Context> context_;
  std::optional<Program> program_;
};

/// What Triton calls. It passes constants too, and tuples and descriptors whole.
struct TritonLauncher {
  std::vector<size_t> positions;  ///< Of the arguments that the kernel takes ...
  nb::object flatten;             ///< ... or else a function from all of them to those.

  void call(const nb::args& all) const {
    enum : uint8_t { kStream = 3, kFunction, kLaunchMetadata = 6, kEnterHook, kExitHook, kArguments };
    const Objects objects(PySequence_Fast_ITEMS(all.ptr()), all.size());
    if (objects.size() < kArguments + (positions.empty() ? 0 : positions.back() + 1))
      fail("a launch of a Triton kernel is given too few arguments; pass its constants too");
    const auto run_hook = [&](nb::handle hook) {
      static const nb::handle calls = PyUnicode_InternFromString("calls");
      // It is usually an empty chain, which takes longer to call than to ask.
      if (!hook.is_none() && nb::bool_(nb::getattr(hook, calls, Py_True))) hook(nb::handle(objects[kLaunchMetadata]));
    };
    std::vector<PyObject*> given;
    given.reserve(positions.size());
    for (const size_t position : positions) given.push_back(objects[kArguments + position]);
    nb::tuple flat;
    if (!flatten.is_none()) flat = nb::tuple(flatten(nb::steal(PyTuple_GetSlice(all.ptr(), kArguments, INT_MAX))));
    for (const nb::handle argument : flat) given.push_back(argument.ptr());
    run_hook(objects[kEnterHook]);
    nb::cast<TritonKernel&>(nb::handle(objects[kFunction])).launch(given, objects.first(3), objects[kStream]);
    run_hook(objects[kExitHook]);
  }
};

}  // namespace

void bind_triton(nb::module_& module) {
  nb::class_<TritonKernel>(module, "TritonKernel")
      .def(nb::init<std::string_view, std::string_view>())
      .def("gathers", &TritonKernel::gathers)
      .def("compile", &TritonKernel::compile);
  nb::class_<TritonLauncher>(module, "TritonLauncher")
      .def(nb::init<std::vector<size_t>, nb::object>(), nb::arg("positions"), nb::arg("flatten").none())
      .def("__call__", &TritonLauncher::call);
  module.def("thread_count", [] { return thread_count(0); });
  module.def("is_interpreting", [] { return chosen_backend({}) == Backend::interp; });
}

}  // namespace kw::python
