#include "perfdb/import/exchange.h"

#include "io/json.h"
#include "perfdb/import/measurement_files.h"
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
  const char* kind = is_of_collectives ? "hccl" : version.starts_with("vllm") ? "vllm_ascend" : "versions";
  return fs::path(kind) / as_file_name(version);
}

}  // namespace

Moved import_files(const std::vector<std::string>& paths, Store& store, const std::string& device,
                   const std::optional<std::string>& version) {
  const MeasurementFiles found(paths);
  Moved moved{.passed_over = found.passed_over()};
  Change change(store);
  for (const fs::path& file : found.files()) {
    const fs::path folder = fs::absolute(file).lexically_normal().parent_path();
    const Dataset dataset{device, version ? *version : version_of(folder)};
    change.start_another_file();
    const FileSummary summary =
        found.read(file, [&](const std::string& kernel, const Row& row, const std::string& own) {
          if (version && !own.empty()) fail("it says that it is of {}, so leave --software-version out", own);
          moved.kernels.insert(kernel);
          ++moved.rows;
          moved.added += change.add(own.empty() ? dataset : Dataset{device, own}, kernel, row, file.native()) ? 1 : 0;
        });
    if (!summary.columns.empty())
      moved.kernels.insert(change.table(dataset, kernel_type_of(file), summary.columns).kernel);
    for (const char* name : kAttachments)
      if (std::ranges::count(paths, file.native()) == 0 && fs::exists(folder / name))
        change.attach(dataset, name, read_file(folder / name));
    ++moved.files;
    moved.profiles.is_profile |= summary.is_profile;
    moved.profiles.launches += summary.launches;
    moved.profiles.launches_with_shapes += summary.launches_with_shapes;
    moved.profiles.groups_by_shapes += summary.groups_by_shapes;
    for (const auto& [reason, count] : summary.left_out) moved.profiles.left_out[reason] += count;
  }
  change.commit();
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
    make_folder(place);
    if (!dataset.version.empty()) write_file(place / kVersionFile, io::dump({{"version", dataset.version}}, 2));
    for (const auto& [name, contents] : store.attachments(dataset)) write_file(place / as_file_name(name), contents);
  }
  Moved moved;
  for (const Table& table : tables) {
    std::vector<std::string> columns = table.columns;
    // An import asks for a duration, which a table of only skipped rows may lack.
    if (std::ranges::count(columns, Role::duration, role_of) == 0) columns.emplace_back(column::kAverage);
    std::string text = csv_line(columns);
    store.for_each_row(table, [&](const Row& row, std::string_view /*file*/) {
      text += csv_line(columns, row);
      ++moved.rows;
    });
    write_file(folders.at(table.dataset) / (as_file_name(table.kernel) + ".csv"), text);
    moved.kernels.insert(table.kernel);
  }
  moved.files = std::ssize(tables);
  return moved;
}

Moved merge(const std::vector<Store>& others, Store& into) {
  Moved moved{.files = std::ssize(others)};
  Change change(into);
  for (const Store& from : others) {
    change.start_another_file();
    for (const Table& table : from.tables()) {
      moved.kernels.insert(change.table(table.dataset, table.kernel, table.columns).kernel);
      from.for_each_row(table, [&](const Row& row, std::string_view file) {
        ++moved.rows;
        moved.added += change.add(table.dataset, table.kernel, row, file) ? 1 : 0;
      });
    }
    for (const Dataset& dataset : from.datasets())
      for (const auto& [name, contents] : from.attachments(dataset)) change.attach(dataset, name, contents);
  }
  change.commit();
  return moved;
}

}  // namespace kw::perfdb
