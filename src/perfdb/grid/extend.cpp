#include "perfdb/grid/extend.h"

#include <set>

#include "perfdb/rows/table_files.h"
#include "perfdb/rows/usual_types.h"
#include "support/fail.h"

namespace kw::perfdb {
namespace {

namespace fs = std::filesystem;
using namespace column;

/// The nearest one, up to the top folder.
OpMapping mapping_for(fs::path folder, const fs::path& top) {
  for (; !fs::exists(folder / "op_mapping.yaml"); folder = folder.parent_path())
    if (folder.native().size() <= top.native().size()) return {};
  return OpMapping(folder / "op_mapping.yaml");
}

void take_slots(Slots& slots, const Slots& model, bool has_types, bool has_formats) {
  slots.resize(std::max(slots.size(), model.size()));
  // A table that records no types at all does not mean that its tensors are absent.
  const auto says = [&](std::string Slot::* member) {
    return std::ranges::any_of(model, [&](const Slot& slot) { return !(slot.*member).empty(); });
  };
  for (size_t i = 0; i < model.size(); ++i) {
    if (!has_types) slots[i].type = model[i].type;
    if (!has_formats) slots[i].format = model[i].format;
    if (slots[i].is_absent() || (slots[i].type.empty() && says(&Slot::type)) ||
        (slots[i].format.empty() && says(&Slot::format)))
      slots[i].shape.clear();
  }
}

/// Older tables say in other columns what the Runtime cells do.
void restate_attention(Row& row) {
  const std::optional<AttentionRow> it = attention_of(row, Tensors(row));
  if (!it) return;
  for (const auto& [name, value] : std::map<std::string, int64_t>{{"avg_seq_len", it->keys[0]},
                                                                  {"Seq Len", it->keys[0]},
                                                                  {"Batch", it->batch},
                                                                  {"Runtime batch_size", it->batch},
                                                                  {"Num Heads", it->heads},
                                                                  {"Num KV Heads", it->kv_heads},
                                                                  {"Head Size", it->key_width}})
    if (row.has(name)) row.set(name, std::to_string(value));
}

class Table {
 public:
  explicit Table(const fs::path& path) : kernel_(kernel_type_of(path)) {
    if (!fs::exists(path) || fs::is_empty(path)) {
      columns_ = {kState,        kCore,        kInputShapes,   kInputTypes, kInputFormats,
                  kOutputShapes, kOutputTypes, kOutputFormats, kAverage};
    } else {
      const CsvFile file(path);
      file.require_any({kInputShapes});
      columns_ = file.columns();
      std::erase(columns_, "");
      file.for_each_row([&](Row& row) {
        check_row(row);
        rows_.push_back(row);
      });
    }
    for (const std::string& name : columns_) {
      const bool is_measured = role_of(name) == Role::duration || role_of(name) == Role::counter;
      const bool is_copied = !rows_.empty() && name != kThreads && !name.starts_with("Kernwright");
      template_.set(name, is_measured ? "0" : is_copied ? rows_[0][name] : "");
    }
  }

  int64_t add(const Points& points, const Limits& limits) {
    Identities known;
    for (const Row& row : rows_) known.insert(identity_of(kernel_, row));
    std::multimap<std::vector<Shape>, Row> sorted;
    for (Row& row : new_rows(kernel_, points, limits, std::move(known), [&](Row& row) { row = completed(row); }))
      sorted.emplace(parse_shapes(row[kInputShapes]), std::move(row));
    for (auto& [shapes, row] : sorted) {
      for (const auto& [name, cell] : row.cells)
        if (std::ranges::count(columns_, name) == 0) columns_.push_back(name);
      rows_.push_back(std::move(row));
    }
    return std::ssize(sorted);
  }

  CsvWriter text() const {
    CsvWriter writer(columns_);
    for (const Row& row : rows_) writer.add(row);
    return writer;
  }

 private:
  Row completed(const Row& generated) const {
    Tensors tensors(generated);
    if (!rows_.empty()) {
      const Tensors model(template_);
      take_slots(tensors.inputs, model.inputs, generated.has(kInputTypes), generated.has(kInputFormats));
      take_slots(tensors.outputs, model.outputs, generated.has(kOutputTypes), generated.has(kOutputFormats));
    }
    give_usual_types(kernel_, tensors);
    Row row = template_;
    for (const auto& [name, cell] : generated.cells) row.set(name, cell);
    tensors.write_to(row);
    // Were one of these added, the old rows would no longer be recognised.
    std::erase_if(row.cells, [&](const Row::Cell& cell) {
      return role_of(cell.first) == Role::tensors && !template_.has(cell.first) && !rows_.empty();
    });
    if (generated.has("Runtime avg_seq_len")) restate_attention(row);
    return row;
  }

  std::string kernel_;
  std::vector<std::string> columns_;
  std::vector<Row> rows_;
  Row template_;
};

/// Those that there are, and in each folder of kernel tables those that are missing.
std::set<fs::path> files_to_extend(const fs::path& top, const std::vector<std::string>& assigned) {
  std::set<fs::path> files, folders;
  for (const fs::path& file : csv_files_under(top)) {
    files.insert(file);
    if (operator_for(kernel_type_of(file)) != nullptr || std::ranges::count(assigned, kernel_type_of(file)) > 0)
      folders.insert(file.parent_path());
  }
  if (folders.empty()) folders.insert(top);
  for (const fs::path& folder : folders)
    for (const std::string& kernel : assigned) files.insert(folder / (as_file_name(kernel) + ".csv"));
  return files;
}

}  // namespace

std::vector<Extension> extend_folder(const fs::path& folder, const RowSource& source,
                                     const std::vector<std::string>& kernels, const Limits& limits) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) fail("cannot make the folder {}: {}", folder.string(), error.message());
  std::vector<Extension> extensions;
  std::vector<std::pair<fs::path, CsvWriter>> changes;
  std::map<fs::path, OpMapping> mappings;
  for (const fs::path& file : files_to_extend(folder, kernels.empty() ? source.kernels : kernels)) {
    const std::string kernel = kernel_type_of(file);
    if (!kernels.empty() && std::ranges::count(kernels, kernel) == 0) continue;
    if (!mappings.contains(file.parent_path())) mappings[file.parent_path()] = mapping_for(file.parent_path(), folder);
    const std::optional<Points> points = source.points(kernel, mappings[file.parent_path()]);
    Extension extension{.file = file, .is_new = !fs::exists(file), .has_pattern = points.has_value()};
    if (points) {
      Table table(file);
      extension.added = table.add(*points, limits);
      if (extension.added > 0) changes.emplace_back(file, table.text());
    }
    if (extension.added > 0 || !extension.is_new) extensions.push_back(extension);
  }
  for (const auto& [file, writer] : changes) writer.save(file);
  return extensions;
}

}  // namespace kw::perfdb
