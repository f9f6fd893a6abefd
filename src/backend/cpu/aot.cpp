#include <algorithm>
#include <cctype>

#include "backend/cpu/generate.h"
#include "ir/ir.h"
#include "shipped_runtime.h"
#include "target/cpu.h"

namespace kw::cpu {
namespace {

constexpr const char* kCommon = R"(#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#ifndef KERNWRIGHT_CALL
#define KERNWRIGHT_CALL
typedef struct {
  int threads;     /* 0 for as many as OpenMP and a container allow. */
  char error[512]; /* Set when a call gives 1. */
} kernwright_call;

static inline int kernwright_refuse(kernwright_call* call, const char* cause) {
  snprintf(call->error, sizeof call->error, "%s", cause);
  return 1;
}
#endif

#ifdef __cplusplus
extern "C" {
#endif
int kernwright_check_cpu(const char* isa, uint64_t features, char* error, size_t error_bytes);
int kernwright_launch(int32_t (*entry)(const int64_t*, void*), const int64_t* scratch, int uses_tiles,
                      const int64_t* arguments, int threads, char* error, size_t error_bytes);
)";

std::string identifier(std::string text) {
  std::ranges::replace_if(text, [](unsigned char letter) { return std::isalnum(letter) == 0; }, '_');
  return text;
}

/// The function checks its arguments, and lays them out as abi::Entry wants.
class CHeaderWriter {
 public:
  CHeaderWriter(const ir::Kernel& kernel, const Shape& most_sizes) : kernel_(kernel) {
    for (const ir::Value size : kernel.sizes) {
      parameters_.push_back("int64_t " + size_of(size));
      refuse_if(size_of(size) + " < 0", size_of(size) + " is negative");
      if (count_ < std::ssize(most_sizes))
        refuse_if(fmt::format("{} > {}", size_of(size), most_sizes[count_]),
                  fmt::format("{} is above the {} that this was compiled for", size_of(size), most_sizes[count_]));
      add_argument(size_of(size));
    }
    for (const ir::Parameter& parameter : kernel.parameters)
      parameter.is_tensor() ? add_tensor(parameter.tensor) : add_scalar(parameter.scalar);
  }

  std::string text(const std::string& name, const InstructionSet& isa) const {
    return fmt::format(
        "/* {kernel}, compiled by Kernwright for {isa}. Link its object and kernwright_runtime.cpp. */\n#pragma "
        "once\n\n"
        "{common}int32_t {name}_entry(const int64_t*, void*);\nextern const int64_t {name}_scratch[2];\n"
        "#ifdef __cplusplus\n}}\n#endif\n\n"
        "/* Gives 0, or 1 with the cause in `call`, which may be NULL. Strides count elements, and NULL means no "
        "gaps.\n"
        " * What is written must overlap nothing, unless that is allowed here.\n *\n{notes} */\n"
        "static inline int {name}(\n    {parameters}{comma}kernwright_call* call) {{\n"
        "  kernwright_call unused = {{0, \"\"}};\n  int64_t arguments[{count}] = {{0}};\n  if (!call) call = "
        "&unused;\n"
        "  if (kernwright_check_cpu(\"{isa}\", {features:#x}, call->error, sizeof call->error)) return 1;\n{body}"
        "  return kernwright_launch({name}_entry, {name}_scratch, {tiles}, arguments, call->threads, call->error, "
        "sizeof "
        "call->error);\n}}\n",
        fmt::arg("kernel", identifier(kernel_.name)), fmt::arg("isa", isa.name), fmt::arg("common", kCommon),
        fmt::arg("name", name), fmt::arg("notes", notes_),
        fmt::arg("parameters", fmt::to_string(fmt::join(parameters_, ",\n    "))),
        fmt::arg("comma", parameters_.empty() ? "" : ",\n    "), fmt::arg("count", count_ + 1), fmt::arg("body", body_),
        fmt::arg("features", isa.features()), fmt::arg("tiles", isa.has_amx() ? 1 : 0));
  }

 private:
  std::string size_of(ir::Value size) const {
    const std::optional<int64_t> known = kernel_.known(size);
    return known ? std::to_string(*known) : "size_" + identifier(kernel_[size].name);
  }
  void add_argument(const std::string& value) { body_ += fmt::format("  arguments[{}] = {};\n", count_++, value); }
  void refuse_if(const std::string& condition, const std::string& cause) {
    body_ += fmt::format("  if ({}) return kernwright_refuse(call, \"{}\");\n", condition, cause);
  }

  void add_scalar(ir::Value scalar) {
    const DType dtype = kernel_.type(scalar).dtype;
    const std::string name = identifier(kernel_[scalar].name) + "_value";
    parameters_.push_back((dtype == f32 ? "float " : dtype == f64 ? "double " : "int64_t ") + name);
    if (is_float(dtype)) {
      body_ += fmt::format("  memcpy(&arguments[{0}], &{1}, sizeof {1});\n", count_++, name);
      return;
    }
    add_argument(dtype == boolean ? name + " != 0" : name);
  }

  void add_tensor(int index) {
    const ir::TensorInfo& tensor = kernel_.tensors[index];
    const int unit_axis = tensor.unit_axis;
    const std::string name = identifier(tensor.name), strides = name + "_strides";
    std::vector<std::string> sizes;
    for (const ir::Value size : tensor.shape) sizes.push_back(size_of(size));
    if (tensor.role == ir::Role::list) {
      parameters_.push_back(fmt::format("const int64_t* {}_table", name));
      notes_ += fmt::format(" *   {}: for each of {} {} tensors, its address, {} sizes and as many strides\n", name,
                            sizes[0], name_of(tensor.dtype), tensor.rank);
      return add_argument(fmt::format("(intptr_t){}_table", name));
    }
    parameters_.push_back(
        fmt::format("{}void* {}_data, const int64_t* {}", is_read_only(tensor.role) ? "const " : "", name, strides));
    notes_ +=
        fmt::format(" *   {}: {} {}[{}]", name, name_of(tensor.role), name_of(tensor.dtype), fmt::join(sizes, ", "));
    if (tensor.block > 0)
      notes_ += fmt::format(
          "; NZ, in blocks of {} on axis {}, with the strides that kw::Tensor has; its padding is not touched",
          tensor.block, unit_axis);
    if (tensor.block == 0 && unit_axis >= 0) notes_ += fmt::format("; axis {} is the contiguous one", unit_axis);
    if (tensor.twin >= 0)
      notes_ += "; it may have the address and the strides of " + identifier(kernel_.tensors[tensor.twin].name);
    else if (tensor.memory != index)
      notes_ += "; it may overlap " + identifier(kernel_.tensors[tensor.memory].name);
    notes_ += "\n";

    if (tensor.block > 0) refuse_if("!" + strides, name + " is NZ, and needs its strides");
    if (tensor.block == 0 && unit_axis >= 0)
      refuse_if(fmt::format("{0} && {0}[{1}] != 1 && {2} > 1", strides, unit_axis, sizes[unit_axis]),
                fmt::format("{} must have a stride of 1 on axis {}", name, unit_axis));
    if (tensor.rank == 0) body_ += fmt::format("  (void){};\n", strides);
    add_argument(fmt::format("(intptr_t){}_data", name));
    for (int axis = 0; axis < tensor.rank; ++axis) {
      std::string dense = "(int64_t)1";
      for (int inner = 0; inner < tensor.rank && axis != unit_axis; ++inner)
        if (inner > axis || inner == unit_axis) dense += " * " + sizes[inner];
      add_argument(fmt::format("{0} ? {0}[{1}] : {2}", strides, axis, dense));
    }
  }

  const ir::Kernel& kernel_;
  std::vector<std::string> parameters_;
  std::string notes_, body_;
  int count_ = 0;
};

}  // namespace

Artifact compile_ahead_of_time(const ir::Kernel& lowered, const CompileOptions& options) {
  const std::string symbol = options.symbol.empty() ? "kw_" + identifier(lowered.name) : options.symbol;
  if (symbol != identifier(symbol) || std::isdigit(static_cast<unsigned char>(symbol[0])) != 0)
    fail("`{}` cannot be the name of a C function", symbol);
  const CHeaderWriter header(lowered, options.most_sizes);
  return {generate(lowered, options, Format::object, symbol),
          {{".h", header.text(symbol, executed_instructions(options.target))},
           {"kernwright_runtime.cpp", kShippedRuntime}}};
}

}  // namespace kw::cpu
