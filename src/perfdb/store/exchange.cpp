#include "perfdb/store/exchange.h"

#include <set>

#include "io/json.h"
#include "support/fail.h"
#include "support/files.h"

namespace kw::perfdb {
namespace {

namespace fs = std::filesystem;

constexpr const char* kVersionFile = "kernwright_version.json";
constexpr std::array kAttachments{"op_mapping.yaml", kPeaksFile};

std::string version_of(const fs::path& folder) {
  if (fs::exists(folder / kVersionFile))
    return io::Fields(io::read_json(folder / kVersionFile), folder / kVersionFile).text("version");
  const std::string above = folder.parent_path().filename();
  return above == "vllm_ascend" || above == "hccl" ? from_file_name(folder.filename().string()) : "";
}

fs::path folder_of(const std::string& version, const std::vector<Table>& tables) {
  if (version.empty()) return {};
  const bool is_of_collectives = std::ranges::all_of(tables, [&](const Table& table) {
    return table.dataset.version != version || table.kernel.starts_with("hcom_");
  });
  return fs::path(is_of_collectives             ? "hccl"
                  : version.starts_with("vllm") ? "vllm_ascend"
                                                : "versions") /
         as_file_name(version);
}

/// With the columns that an import asks for, which a table of only skipped rows may lack.
std::vector<std::string> columns_to_export(const Table& table) {
  std::vector<std::string> columns = table.columns;
  if (std::ranges::none_of(columns, [](const std::string& name) { return role_of(name) == Role::duration; }))
    columns.emplace_back(column::kAverage);
  return columns;
}

}  // namespace

Moved import_files(const fs::path& path, Store& store, const std::string& device,
                   const std::optional<std::string>& version) {
  Moved moved;
  std::set<std::string> kernels;
  Change change(store);
  for (const fs::path& file : files_to_read(path, moved.passed_over)) {
    const fs::path folder = fs::absolute(file).lexically_normal().parent_path();
    const Dataset dataset{device, version ? *version : version_of(folder)};
    change.start_another_file();
    const FileSummary summary = read_rows(file, [&](const std::string& kernel, const Row& row) {
      kernels.insert(kernel);
      ++moved.rows;
      moved.added += change.add(dataset, kernel, row, file.native()) ? 1 : 0;
    });
    if (!summary.is_profile) kernels.insert(change.table(dataset, kernel_type_of(file), summary.columns).kernel);
    for (const char* name : kAttachments)
      if (file != path && fs::exists(folder / name)) change.attach(dataset, name, read_file(folder / name));
    ++moved.files;
    moved.profiles.is_profile |= summary.is_profile;
    moved.profiles.launches += summary.launches;
    moved.profiles.launches_with_shapes += summary.launches_with_shapes;
    moved.profiles.groups_by_shapes += summary.groups_by_shapes;
    for (const auto& [reason, count] : summary.left_out) moved.profiles.left_out[reason] += count;
  }
  change.commit();
  moved.kernel_types = std::ssize(kernels);
  return moved;
}

Moved export_folder(const Store& store, const fs::path& folder, const std::string& device,
                    const std::optional<std::string>& version) {
  std::vector<Table> tables = store.tables();
  std::erase_if(tables, [&](const Table& table) {
    return table.dataset != Dataset{device, version.value_or(table.dataset.version)};
  });
  if (tables.empty()) fail("{} has no version `{}` of `{}`", store.path(), version.value_or(""), device);
  std::map<Dataset, fs::path> folders;
  for (const Table& table : tables) folders.emplace(table.dataset, folder);
  for (auto& [dataset, place] : folders) {
    if (folders.size() > 1) place /= folder_of(dataset.version, tables);
    std::error_code error;
    fs::create_directories(place, error);
    if (error) fail("cannot make the folder {}: {}", place.string(), error.message());
    if (!dataset.version.empty())
      write_file(place / kVersionFile,
                 io::Json{{"version", dataset.version}}.dump(2, ' ', false, io::Json::error_handler_t::replace));
    for (const auto& [name, contents] : store.attachments(dataset)) write_file(place / as_file_name(name), contents);
  }
  Moved moved;
  std::set<std::string> kernels;
  for (const Table& table : tables) {
    CsvWriter writer(columns_to_export(table));
    store.for_each_row(table, [&](const Row& row, std::string_view /*file*/) {
      writer.add(row);
      ++moved.rows;
    });
    writer.save(folders.at(table.dataset) / (as_file_name(table.kernel) + ".csv"));
    kernels.insert(table.kernel);
  }
  moved.files = std::ssize(tables);
  moved.kernel_types = std::ssize(kernels);
  return moved;
}

Moved merge(const std::vector<Store>& others, Store& into) {
  Moved moved{.files = std::ssize(others)};
  std::set<std::string> kernels;
  Change change(into);
  for (const Store& from : others) {
    change.start_another_file();
    for (const Table& table : from.tables()) {
      kernels.insert(change.table(table.dataset, table.kernel, table.columns).kernel);
      from.for_each_row(table, [&](const Row& row, std::string_view file) {
        ++moved.rows;
        moved.added += change.add(table.dataset, table.kernel, row, file) ? 1 : 0;
      });
    }
    for (const Dataset& dataset : from.datasets())
      for (const auto& [name, contents] : from.attachments(dataset)) change.attach(dataset, name, contents);
  }
  change.commit();
  moved.kernel_types = std::ssize(kernels);
  return moved;
}

}  // namespace kw::perfdb
