#include "cli/perfdb/grid_request.h"
#include "perfdb/grid/extend.h"
#include "perfdb/rows/csv.h"
#include "perfdb/rows/meaning.h"

namespace kw::cli {
namespace {

using namespace perfdb;

struct GridFlags : GridRequest {
  std::string device = "ATLAS_800_A3_752T_128G_DIE";
  std::string vllm, torch, cann;
  bool prints_config = false;
  bool json = false;
};

void print_rows(const std::vector<std::pair<std::string, std::vector<Row>>>& groups, const char* key, bool json) {
  Json all = Json::array();
  for (const auto& [name, rows] : groups) {
    for (const Row& row : rows) {
      if (!json) {
        fmt::print("{}{}\n", groups.size() > 1 ? name + " " : "", spell_row(row));
        continue;
      }
      all.push_back({{key, name}, {"row", spell_row(row)}, {"cells", Json::object()}});
      for (const auto& [column, cell] : row.cells) all.back()["cells"][column] = cell;
    }
  }
  if (json) print_json(all);
}

void print_patterns(const GridFlags& flags) {
  const GridConfig config = flags.read_config();
  std::vector<std::pair<std::string, std::vector<Row>>> groups;
  groups.reserve(flags.patterns.size());
  for (const std::string& name : flags.patterns)
    groups.emplace_back(name, choose_rows(config.points(name), flags.limits, name, [](Row& /*row*/) { return true; }));
  print_rows(groups, "pattern", flags.json);
}

void print_kernel_rows(const GridFlags& flags) {
  const RowSource source = flags.filtered(flags.source(false));
  std::vector<std::pair<std::string, std::vector<Row>>> groups;
  for (const std::string& kernel : source.kernels)
    if (const std::optional<Points> points = source.points(kernel, {}))
      groups.emplace_back(
          kernel, new_rows(kernel, *points, flags.limits, {}, [&](Row& row) { give_default_types(kernel, row); }));
  print_rows(groups, "kernel", flags.json);
}

void print_counts(const GridFlags& flags) {
  const GridConfig config = flags.read_config();
  Json all = Json::array();
  std::string table = fmt::format("{:<28}{:>10}  kernel types\n", "pattern", "rows");
  size_t total = 0;
  for (const std::string& name : config.pattern_names) {
    const size_t rows = choose_rows(config.points(name), flags.limits, name, [](Row& /*row*/) { return true; }).size();
    std::vector<std::string> kernels = config.kernel_types;
    std::erase_if(kernels, [&](const std::string& kernel) { return config.pattern_for(kernel, {}) != name; });
    all.push_back({{"pattern", name}, {"rows", rows}, {"kernel_types", kernels}});
    table += fmt::format("{:<28}{:>10}  {}\n", name, rows, fmt::join(kernels, " "));
    total += rows;
  }
  flags.json ? print_json(all) : fmt::print("{}{:<28}{:>10}\n", table, "all", total);
}

void extend(const GridFlags& flags, const std::filesystem::path& folder) {
  const RowSource source = flags.source(false);
  for (const std::string& kernel : flags.kernels)
    if (std::ranges::count(source.kernels, kernel) == 0 && operator_for(kernel) == nullptr &&
        !std::filesystem::exists(folder / (as_file_name(kernel) + ".csv")))
      flags.filtered(source);
  Json all = Json::array();
  int64_t total = 0;
  for (const auto& [file, added, is_new, has_pattern] : extend_folder(folder, source, flags.kernels, flags.limits)) {
    all.push_back({{"file", file.string()}, {"added", added}, {"created", is_new}, {"skipped", !has_pattern}});
    total += added;
    if (flags.json) continue;
    fmt::print("{:>8}  {}{}\n", added, file.lexically_relative(folder).string(),
               !has_pattern ? " (skipped: it has no pattern)"
               : is_new     ? " (new)"
                            : "");
  }
  flags.json ? print_json({{"added", total}, {"files", all}}) : fmt::print("{:>8}  rows added\n", total);
}

/// Where msmodeling keeps a device's tables.
std::filesystem::path derived_folder(const GridFlags& flags) {
  if (flags.vllm.empty() || flags.torch.empty() || flags.cann.empty())
    fail("give all of --vllm-version, --torch-version and --cann-version");
  return std::filesystem::path(as_file_name(flags.device)) / "vllm_ascend" /
         as_file_name(fmt::format("vllm{}_torch{}_cann{}", flags.vllm, flags.torch, flags.cann));
}

void show_grid(const GridFlags& flags) {
  if (flags.prints_config) return fmt::print("{}", GridConfig::built_in_text());
  if (!flags.folder.empty()) return extend(flags, flags.folder);
  if (!(flags.vllm + flags.torch + flags.cann).empty()) return extend(flags, derived_folder(flags));
  if (!flags.kernels.empty() || !flags.model.empty()) return print_kernel_rows(flags);
  flags.patterns.empty() ? print_counts(flags) : print_patterns(flags);
}

}  // namespace

void add_grid(CLI::App& app) {
  const auto [command, flags] =
      add_command(app, "grid", "List the shapes worth measuring, or add them to msmodeling's CSV files", show_grid);
  flags.add_options(command, "Add the rows to the CSV files under this folder");
  command.add_option("--device", flags.device, "With the three versions, names that folder as msmodeling does")
      ->capture_default_str();
  command.add_option("--vllm-version", flags.vllm);
  command.add_option("--torch-version", flags.torch);
  command.add_option("--cann-version", flags.cann);
  command.add_flag("--print-config", flags.prints_config, "Print the built-in config, to start one of your own from");
  command.add_flag("--json", flags.json, "Print JSON");
}

}  // namespace kw::cli
