#include "perfdb/grid/extend.h"

#include <set>

#include "perfdb/rows/meaning.h"
#include "perfdb/rows/table_files.h"
#include "support/files.h"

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

/// `blank` has the table's columns, with the cells of its first row if it `has_rows`.
Row completed(const std::string& kernel, const Row& generated, const Row& blank, bool has_rows) {
  Tensors tensors(generated);
  if (has_rows) {
    const Tensors model(blank);
    take_slots(tensors.inputs, model.inputs, generated.has(kInputTypes), generated.has(kInputFormats));
    take_slots(tensors.outputs, model.outputs, generated.has(kOutputTypes), generated.has(kOutputFormats));
  }
  give_default_types(kernel, tensors);
  Row row = blank;
  for (const auto& [name, cell] : generated.cells) row.set(name, cell);
  tensors.write_to(row);
  // Were one of these added, the old rows would no longer be recognised.
  std::erase_if(row.cells, [&](const Row::Cell& cell) {
    return role_of(cell.first) == Role::tensors && !blank.has(cell.first) && has_rows;
  });
  if (generated.has("Runtime avg_seq_len")) restate_attention(row);
  return row;
}

/// The table's new text, and the number of rows that it has gained.
std::pair<std::string, int64_t> extended(const fs::path& path, const Points& points, const Limits& limits) {
  const std::string kernel = kernel_type_of(path);
  std::vector<std::string> columns{kState,        kCore,        kInputShapes,   kInputTypes, kInputFormats,
                                   kOutputShapes, kOutputTypes, kOutputFormats, kAverage};
  std::vector<Row> rows;
  if (fs::exists(path) && !fs::is_empty(path)) {
    const CsvFile file(path);
    file.require_any({kInputShapes});
    columns = file.columns();
    std::erase(columns, "");
    file.for_each_row([&](const Row& row) { check_row(rows.emplace_back(row)); });
  }
  Row blank;
  for (const std::string& name : columns) {
    const bool is_measured = role_of(name) == Role::duration || role_of(name) == Role::counter;
    const bool is_copied = !rows.empty() && name != kThreads && !name.starts_with("Kernwright");
    blank.set(name, is_measured ? "0" : is_copied ? rows[0][name] : "");
  }
  Identities known;
  for (const Row& row : rows) known.insert(identity_of(kernel, row));
  const auto complete = [&](Row& row) { row = completed(kernel, row, blank, !rows.empty()); };
  std::multimap<std::vector<Shape>, Row> sorted;
  for (Row& row : new_rows(kernel, points, limits, std::move(known), complete))
    sorted.emplace(parse_shapes(row[kInputShapes]), std::move(row));
  for (auto& [shapes, row] : sorted) {
    for (const auto& [name, cell] : row.cells)
      if (std::ranges::count(columns, name) == 0) columns.push_back(name);
    rows.push_back(std::move(row));
  }
  std::string text = csv_line(columns);
  for (const Row& row : rows) text += csv_line(columns, row);
  return {std::move(text), std::ssize(sorted)};
}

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
  make_folder(folder);
  std::vector<Extension> extensions;
  std::vector<std::pair<fs::path, std::string>> changes;
  std::map<fs::path, OpMapping> mappings;
  for (const fs::path& file : files_to_extend(folder, kernels.empty() ? source.kernels : kernels)) {
    const std::string kernel = kernel_type_of(file);
    if (!kernels.empty() && std::ranges::count(kernels, kernel) == 0) continue;
    if (!mappings.contains(file.parent_path())) mappings[file.parent_path()] = mapping_for(file.parent_path(), folder);
    const std::optional<Points> points = source.points(kernel, mappings[file.parent_path()]);
    auto [text, added] = points ? extended(file, *points, limits) : std::pair<std::string, int64_t>();
    if (added > 0) changes.emplace_back(file, std::move(text));
    if (added > 0 || fs::exists(file)) extensions.push_back({file, added, !fs::exists(file), points.has_value()});
  }
  for (const auto& [file, text] : changes) write_file(file, text);
  return extensions;
}

}  // namespace kw::perfdb
