#include "golden/inputs.h"

#include <algorithm>

#include "backend/backends.h"
#include "golden/tensor_files.h"
#include "runtime/tensor_access.h"
#include "support/fail.h"
#include "support/files.h"

namespace kw::golden {
namespace {

std::optional<Manifest> manifest_in(const std::filesystem::path& path, const ops::Operator& op) {
  if (!is_folder(path)) return std::nullopt;
  Manifest manifest = read_manifest(path / kManifestName);
  if (manifest.op != op.name) fail("{} holds golden data for {}, not for {}", path.string(), manifest.op, op.name);
  return manifest;
}

void refuse_sizes(const ops::Operator& op, const ops::Settings& settings, const std::string& source) {
  for (const ops::Setting& size : op.sizes)
    if (settings.given(size.name) && !size.describes_files_too)
      fail("`{}` describes generated inputs, but these come from {}", size.name, source);
}

/// Takes the operator's inputs out of `unused`, with `read`.
NamedTensors take_inputs(const ops::Operator& op, const std::string& source, std::vector<std::string>& unused,
                         const std::function<Tensor(const std::string&, const ops::Declaration&)>& read) {
  const std::vector<std::string> names = unused;
  NamedTensors inputs;
  for (const ops::Declaration& slot : op.inputs) {
    const auto is_its = [&](const std::string& name) {
      return slot.is_list ? name.starts_with(slot.name) &&
                                name.find_first_not_of("0123456789", slot.name.size()) == std::string::npos
                          : name == slot.name;
    };
    for (const std::string& name : unused)
      if (is_its(name)) inputs.emplace(name, read(name, slot));
    const size_t found = slot.names_in(inputs).size();
    // A gap in a list's numbers would drop the tensors after it.
    if (std::erase_if(unused, is_its) != found || (found == 0 && !slot.is_optional))
      fail("{}: {} needs a tensor `{}{}`, but it has: {}", source, op.name, slot.name,
           slot.is_list ? std::to_string(found) : "", fmt::join(names, ", "));
  }
  // A file may hold the results beside the inputs.
  std::erase_if(unused, [&](const std::string& name) {
    return std::ranges::count(op.outputs, name, &ops::Declaration::name) > 0;
  });
  return inputs;
}

[[noreturn]] void refuse_tensor(const ops::Operator& op, const ops::Settings& settings, const std::string& source,
                                const std::string& name) {
  fail("{}: {} cannot take `{}` as a tensor: {}", source, op.name, name,
       settings.knows(name)                            ? "give it with --set"
       : std::ranges::count(op.ascend_slots, name) > 0 ? "it is not supported"
                                                       : "it has no such input; `kernwright ops OP` lists them");
}

/// An input that takes int64 and not uint64 is given a file's U64 as int64, if the values fit.
Tensor as_operator_takes(const Tensor& tensor, const ops::Declaration& slot, const std::string& path,
                         const std::string& name) {
  const auto takes = [&](DType dtype) {
    return slot.variable != nullptr ? slot.variable->admits(dtype) : slot.fixed_type == dtype;
  };
  if (tensor.dtype() != u64 || takes(u64) || !takes(i64)) return tensor;
  Tensor as_signed = TensorAccess::retyped(tensor, i64);
  for (int64_t i = 0; i < as_signed.count(); ++i)
    if (as_signed.get(i) < 0) fail("{}: tensor `{}`: element {} is too large for int64", path, name, i);
  return as_signed;
}

}  // namespace

ops::Settings settings_for(const ops::Operator& op, const std::filesystem::path& path,
                           const std::vector<std::string>& assignments) {
  std::vector<std::string> all;
  if (const std::optional<Manifest> manifest = manifest_in(path, op)) {
    for (const auto& [name, value] : manifest->settings) {
      const auto size = std::ranges::find(op.sizes, name, &ops::Setting::name);
      if (size != op.sizes.end() ? size->describes_files_too && !manifest->seed
                                 : std::ranges::count(op.attributes, name, &ops::Setting::name) > 0)
        all.push_back(fmt::format("{}={}", name, value));
    }
  }
  all.insert(all.end(), assignments.begin(), assignments.end());
  return op.settings(all);
}

NamedTensors read_inputs(const ops::Operator& op, const ops::Settings& settings, const std::filesystem::path& path) {
  refuse_sizes(op, settings, path);
  const std::optional<Manifest> manifest = manifest_in(path, op);
  const NamedTensors listed = manifest ? read_tensors(path, manifest->inputs) : NamedTensors();
  TensorReader reader;
  std::vector<std::string> unused = manifest ? keys_of(listed) : reader.safetensors(path).names();
  NamedTensors inputs = take_inputs(op, path, unused, [&](const std::string& name, const ops::Declaration& slot) {
    if (manifest) return listed.at(name);
    return as_operator_takes(reader.safetensors(path).tensor(name, slot.takes_hifloat8() ? hif8 : u8), slot, path,
                             name);
  });
  for (const std::string& name : unused) {
    // One that no kernel could take is not a misspelt input.
    if (manifest || reader.safetensors(path).suits_kernels(name) || settings.knows(name) ||
        std::ranges::count(op.ascend_slots, name) > 0)
      refuse_tensor(op, settings, path, name);
    fmt::print(stderr, "kernwright: note: {}: {} does not use the tensor `{}`\n", path.string(), op.name, name);
  }
  return inputs;
}

NamedTensors checked_inputs(const ops::Operator& op, const ops::Settings& settings, const NamedTensors& given) {
  refuse_sizes(op, settings, "`inputs`");
  std::vector<std::string> unused = keys_of(given);
  NamedTensors inputs =
      take_inputs(op, "`inputs`", unused,
                  [&](const std::string& name, const ops::Declaration& /*slot*/) { return given.at(name); });
  if (!unused.empty()) refuse_tensor(op, settings, "`inputs`", unused[0]);
  return ops::placed_on(device_for(Backend::cpu), std::move(inputs));
}

}  // namespace kw::golden
