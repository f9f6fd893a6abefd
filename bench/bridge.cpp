// Lets the benchmarks launch kernels on PyTorch's tensors, in PyTorch's process. Requests and replies are JSON.
#include <nlohmann/json.hpp>

#include "compiler/peaks.h"
#include "compiler/program.h"
#include "golden/cases.h"
#include "indexing.h"
#include "matmul.h"
#include "ops/framework/operator.h"
#include "rms_norm.h"
#include "softmax.h"
#include "support/fail.h"

namespace {

using Json = nlohmann::json;
using namespace kw;

struct Prepared {
  Program program;
  ops::Call call;
};
std::vector<Prepared> prepared;

DType dtype_of(const Json& name) {
  if (const std::optional<DType> dtype = dtype_named(name.get<std::string>())) return *dtype;
  fail("there is no type {}", name.dump());
}

Tensor tensor_of(const Json& fields) {
  auto* data = reinterpret_cast<void*>(fields["address"].get<uintptr_t>());  // NOLINT(performance-no-int-to-ptr)
  return Tensor::view(data, dtype_of(fields["dtype"]), fields["shape"].get<Shape>(), fields["strides"].get<Shape>());
}

/// An example, or a kernel given as IR text, takes its tensors in order, outputs included.
ops::Call example_call(const std::string& name, const Json& tensors) {
  ops::HeldArguments arguments;
  for (const Json& fields : tensors) arguments.emplace_back(tensor_of(fields));
  if (name.starts_with("kernel @")) return ops::Call::of(Kernel::parse(name), arguments);
  const Tensor first = tensor_of(tensors[0]);
  if (name == "softmax") return ops::Call::of(softmax(first.dtype(), first.shape()[1]), arguments);
  if (name == "rms_norm") return ops::Call::of(rms_norm(first.dtype(), first.shape()[1], 1e-6F), arguments);
  if (name == "matmul") return ops::Call::of(matmul(first.dtype()), arguments);
  if (name == "matmul_gpu_tiles") return ops::Call::of(matmul(first.dtype(), 128, 256, 64), arguments);
  if (const std::optional<Kernel> kernel =
          indexing_kernel(name, first.shape()[1], tensor_of(tensors.back()).shape()[1]))
    return ops::Call::of(*kernel, arguments);
  fail("there is no example `{}`", name);
}

ops::Call operator_call(const Json& request) {
  const ops::Operator* op = ops::find_operator(request["operator"].get<std::string>());
  if (op == nullptr) fail("there is no operator {}", request["operator"].dump());
  NamedTensors inputs;
  for (const auto& [name, fields] : request["inputs"].items()) inputs.emplace(name, tensor_of(fields));
  return op->prepare(inputs, op->settings(request["settings"]));
}

Json named_cases() {
  Json all = Json::array();
  for (const golden::NamedCase& named : golden::named_cases())
    all.push_back({named.name, ops::find_operator(named.op)->settings(named.settings).values()});
  return all;
}

Json answer(const Json& request) {
  const int threads = request["threads"];
  if (request.contains("release")) {
    prepared.clear();
    return Json::object();
  }
  if (request.contains("cases")) return {{"cases", named_cases()}};
  if (request.contains("peak")) return {{"rate", measure_peak_flops(dtype_of(request["peak"]), threads)}};
  if (request.contains("bandwidth")) return {{"rate", measure_read_bandwidth(threads)}};
  const ops::Call call =
      request.contains("example") ? example_call(request["example"], request["tensors"]) : operator_call(request);
  prepared.push_back({call.compile({.threads = threads, .isa = request["isa"]}), call});
  Json outputs = Json::object();
  for (const auto& [name, tensor] : call.outputs)
    outputs[name] = {{"address", reinterpret_cast<uintptr_t>(tensor.data())},
                     {"dtype", name_of(tensor.dtype())},
                     {"shape", tensor.storage().shape()}};
  return {{"handle", prepared.size() - 1},
          {"outputs", outputs},
          {"isa", ProgramAccess::report(prepared.back().program).isa}};
}

}  // namespace

/// The reply is valid until the next request.
extern "C" const char* kernwright_request(const char* request) {
  static std::string reply;
  try {
    reply = answer(Json::parse(request)).dump();
  } catch (const std::exception& error) {
    reply = Json{{"error", error.what()}}.dump();
  }
  return reply.c_str();
}

extern "C" void kernwright_launch(size_t handle) {
  ops::launch(prepared[handle].program, prepared[handle].call.arguments);
}
