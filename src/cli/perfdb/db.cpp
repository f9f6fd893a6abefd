// `db` and `report`: filling a performance database, and looking at it.
#include "cli/command.h"
#include "perfdb/import/exchange.h"
#include "perfdb/report/report.h"

namespace kw::cli {
namespace {

using namespace perfdb;

struct DbFlags {
  std::string path, database, device;
  std::vector<std::string> others;
  std::optional<std::string> version;
  bool json = false;
};

void print_moved(const Moved& moved, bool adds, const DbFlags& flags) {
  progress("");
  Json json{{"files", moved.files}, {"kernel_types", moved.kernels.size()}, {"rows", moved.rows}};
  if (adds) json["added"] = moved.added;
  if (moved.profiles.is_profile)
    json.update({{"launches", moved.profiles.launches},
                 {"launches_with_shapes", moved.profiles.launches_with_shapes},
                 {"groups_by_shapes", moved.profiles.groups_by_shapes}});
  if (flags.json) {
    if (moved.profiles.is_profile || !moved.profiles.left_out.empty())
      json[moved.profiles.is_profile ? "launches_left_out" : "rows_left_out"] = moved.profiles.left_out;
    if (!moved.passed_over.empty()) json["files_left_out"] = moved.passed_over;
    return print_json(json);
  }
  for (const auto& [name, count] : json.items()) fmt::print("{:<22}{}\n", name, io::dump(count));
  if (adds && moved.added < moved.rows) fmt::print("{:<22}{}\n", "stored before", moved.rows - moved.added);
  for (const auto& [reason, count] : moved.profiles.left_out)
    fmt::print("{:<22}{} {}: {}\n", "left out", count, moved.profiles.is_profile ? "launches" : "rows", reason);
  for (const std::string& file : moved.passed_over)
    fmt::print("{:<22}{}: it is temporary, or one of the profiler's other files\n", "left out", file);
  if (moved.profiles.is_profile && moved.profiles.launches_with_shapes == 0)
    fmt::print("No launch has shapes. Profile at level 1 or above, with record_shapes.\n");
}

/// A first import that fails leaves no file behind.
Moved add_to(const std::string& database, const std::function<Moved(Store&)>& add) {
  std::error_code ignored;
  const bool is_new = !is_there(database);
  try {
    Store store = Store::open_or_create(database);
    return add(store);
  } catch (...) {
    if (is_new && std::filesystem::is_empty(database, ignored)) std::filesystem::remove(database, ignored);
    throw;
  }
}

void import_path(const DbFlags& flags) {
  progress("importing");
  const auto add = [&](Store& store) { return import_files(flags.others, store, flags.device, flags.version); };
  print_moved(add_to(flags.database, add), true, flags);
}

void export_to_path(const DbFlags& flags) {
  const Store store = Store::open(flags.database);
  progress("exporting");
  print_moved(export_folder(store, flags.path, store.device(flags.device), flags.version), false, flags);
}

void merge_others(const DbFlags& flags) {
  std::vector<Store> others;
  for (const std::string& path : flags.others) {
    others.push_back(Store::open(path));
    if (std::error_code ignored; std::filesystem::equivalent(path, flags.database, ignored))
      fail("{} cannot be merged into itself", path);
  }
  print_moved(add_to(flags.database, [&](Store& store) { return merge(others, store); }), true, flags);
}

std::vector<Table> chosen_tables(const Store& store, const DbFlags& flags) {
  std::vector<Table> tables = store.tables();
  const std::string device = flags.device.empty() ? "" : store.device(flags.device);
  std::erase_if(tables, [&](const Table& table) {
    return (!device.empty() && table.dataset.device != device) ||
           flags.version.value_or(table.dataset.version) != table.dataset.version;
  });
  std::ranges::sort(tables, {}, [](const Table& table) { return std::tie(table.dataset, table.kernel); });
  return tables;
}

Json entry_of(const Table& table) {
  return {{"device", table.dataset.device}, {"software_version", table.dataset.version}, {"kernel", table.kernel}};
}

void list_tables(const DbFlags& flags) {
  const Store store = Store::open(flags.database);
  Json all = Json::array();
  std::string heading;
  for (const Table& table : chosen_tables(store, flags)) {
    const auto [rows, measured] = store.count_rows(table);
    all.emplace_back(entry_of(table)).update({{"rows", rows}, {"measured", measured}});
    if (flags.json) continue;
    if (std::exchange(heading, table.dataset.label()) != table.dataset.label())
      fmt::print("{:<42}{:>10}{:>10}\n", heading, "rows", "measured");
    fmt::print("  {:<40}{:>10}{:>10}\n", table.kernel, rows, measured);
  }
  if (flags.json) print_json(all);
}

void audit_tables(const DbFlags& flags) {
  constexpr int kMostShown = 3;
  const Store store = Store::open(flags.database);
  Json all = Json::array();
  std::map<std::string_view, int64_t> totals;
  for (const Table& table : chosen_tables(store, flags)) {
    progress(table.kernel);
    const std::vector<Finding> findings = audit(store, table);
    progress("");
    if (!flags.json && !findings.empty()) fmt::print("{} on {}\n", table.kernel, table.dataset.label());
    std::map<std::string_view, int64_t> counts;
    for (const auto& [kind, shapes, detail] : findings) {
      ++totals[kind];
      if (flags.json)
        all.emplace_back(entry_of(table)).update({{"kind", kind}, {"shapes", shapes}, {"detail", detail}});
      else if (++counts[kind] <= kMostShown)
        fmt::print("  {:<9}{:.60}: {}\n", kind, shapes, detail);
    }
    for (const auto& [kind, count] : counts)
      if (count > kMostShown) fmt::print("  {:<9}and {} more\n", kind, count - kMostShown);
  }
  if (flags.json) return print_json(all);
  fmt::print("{} gaps, {} noisy rows and {} outliers; --json lists them all\n", totals["gap"], totals["noisy"],
             totals["outlier"]);
}

struct ReportFlags {
  std::string database, out, chip;
  std::vector<std::string> compared;
};

void write_report(const ReportFlags& flags) {
  if (std::error_code ignored; std::filesystem::equivalent(flags.out, flags.database, ignored))
    fail("--out would overwrite the database {}", flags.database);
  write_file(flags.out, perfdb::report_html(perfdb::Store::open(flags.database), flags.compared, flags.chip));
}

}  // namespace

void add_db(CLI::App& app) {
  const auto flags = std::make_shared<DbFlags>();
  CLI::App& group = *app.add_subcommand("db", "Import, export, merge, list or audit a performance database");
  group.require_subcommand(1);
  const auto add = [&](const char* name, const char* help, void (*action)(const DbFlags&)) -> CLI::App& {
    CLI::App& command = *group.add_subcommand(name, help);
    add_named_option(command, "--db FILE", flags->database, "The database")->required();
    if (action != merge_others) {
      command.add_option("--device", flags->device, "The name that the rows go by")->required(action == import_path);
      command.add_option("--software-version", flags->version, "On import, that of each file's folder unless given");
    }
    command.add_flag("--json", flags->json, "Print JSON");
    return *command.callback([flags, action] { action(*flags); });
  };
  add("import", "Add the tables of msmodeling, AIConfigurator or Vidur, or the profiles of Ascend or PyTorch",
      import_path)
      .add_option("PATH", flags->others, "Files or folders")
      ->required();
  add("export", "Write a device's rows as msmodeling's CSV files", export_to_path)
      .add_option("DIR", flags->path)
      ->required();
  add("merge", "Add the rows of other databases", merge_others).add_option("OTHER", flags->others)->required();
  add("list", "Count the rows of each kernel type", list_tables);
  add("audit", "List gaps, noisy rows and outliers", audit_tables);
}

void add_report(CLI::App& app) {
  const auto [command, flags] = add_command(app, "report", "Write a database as one HTML page of charts", write_report);
  add_named_option(command, "--db FILE", flags.database, "The database")->required();
  add_named_option(command, "--out REPORT.html", flags.out, "The page")->required();
  add_named_option(command, "--compare DEVICE[@VERSION]", flags.compared,
                   "Before and after; the latest two that share rows unless given")
      ->expected(2);
  command.add_option("--chip", flags.chip, "For the roofs of a device whose name is not a chip's");
}

}  // namespace kw::cli
