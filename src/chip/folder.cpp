#include "chip/folder.h"

#include "check_on_chip.h"
#include "io/json.h"
#include "numeric/number.h"
#include "support/files.h"
#include "support/ranges.h"

namespace kw::chip {
namespace {

/// The shapes, types and formats of one side of a profiler's row. A null entry is an input that is absent.
void add_cells(const char* side, const std::vector<const golden::Entry*>& entries, const ops::OperatorModule& module,
               io::Json& row) {
  const auto add = [&](const char* column, const char* if_absent, const auto& cell_of) {
    const auto cell = [&](const golden::Entry* entry) { return entry == nullptr ? if_absent : cell_of(*entry); };
    row[fmt::format("{} {}", side, column)] = fmt::to_string(fmt::join(mapped(entries, cell), ";"));
  };
  add("Shapes", "", [](const golden::Entry& entry) { return fmt::to_string(fmt::join(entry.stored_shape(), ",")); });
  add("Data Types", "DT_UNDEFINED",
      [](const golden::Entry& entry) { return std::string(info_of(entry.dtype).ascend); });
  add("Formats", "NULL", [&](const golden::Entry& entry) {
    return std::string(entry.c0 > 0 || module.reads_as_nz(entry.name) ? "FRACTAL_NZ" : "ND");
  });
}

io::Json row_of(const ops::OperatorModule& module, const golden::Manifest& manifest) {
  const ops::Operator& op = module.op();
  std::vector<const golden::Entry*> inputs;
  for (const std::string& slot : op.ascend_slots) {
    const ops::Declaration* declared = ops::find_named(op.inputs, slot);
    if (declared == nullptr || !declared->is_list) inputs.push_back(ops::find_named(manifest.inputs, slot));
    for (int item = 0; declared != nullptr && declared->is_list; ++item) {
      const golden::Entry* entry = ops::find_named(manifest.inputs, slot + std::to_string(item));
      if (entry == nullptr) break;
      inputs.push_back(entry);
    }
  }
  while (!inputs.empty() && inputs.back() == nullptr) inputs.pop_back();
  const auto address = [](const golden::Entry& entry) { return &entry; };
  io::Json row;
  add_cells("Input", op.ascend_slots.empty() ? mapped(manifest.inputs, address) : inputs, module, row);
  add_cells("Output", mapped(manifest.outputs, address), module, row);
  return row;
}

}  // namespace

void write_folder(const ops::OperatorModule& module, const std::string& text, golden::Request request,
                  const std::filesystem::path& folder) {
  request.format = golden::FileFormat::safetensors;
  const golden::Manifest manifest = golden::generate(request, folder / "golden");
  const ops::Operator& op = module.op();
  io::Json about{{"target", module.target().name},
                 {"kernel_type", op.kernel_types.empty() ? op.name : op.kernel_types[0]},
                 {"row", row_of(module, manifest)}};
  // PyTorch has no such type, so the script needs the value of each code.
  for (uint64_t code = 0; code < 256 && find_by(manifest.outputs, &golden::Entry::dtype, hif8) != nullptr; ++code)
    about["hifloat8"].push_back(fmt::to_string(from_bits(code, hif8).real()));
  write_file(folder / "kernels.py", text);
  write_file(folder / "about.json", io::dump(about, 2) + "\n");
  write_file(folder / "check.py", kCheckOnChip);
}

}  // namespace kw::chip
