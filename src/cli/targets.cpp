#include "tiling/targets.h"

#include <fmt/format.h>

#include "cli/commands.h"
#include "cli/print_json.h"

namespace kw::cli {

void add_targets(CLI::App& app) {
  struct Flags {
    std::string name;
    bool json = false;
  };
  const auto flags = std::make_shared<Flags>();
  CLI::App& command = *app.add_subcommand("targets", "List the chips that plans can be made for, or show one");
  command.add_option("TARGET", flags->name, "A chip, `host`, or a JSON file");
  command.add_flag("--json", flags->json, "Print JSON");
  command.callback([flags] {
    const std::vector<Target> targets =
        flags->name.empty() ? plan::known_targets() : std::vector{find_target(flags->name)};
    io::Json all = io::Json::array();
    for (const Target& target : targets) all.push_back(plan::to_json(target));
    if (flags->json) return print_json(flags->name.empty() ? all : all[0]);
    fmt::print("{:<20}{:<8}{:>14}{:>12}{:>12}\n", "target", "family", "vector cores", "UB bytes", "cube cores");
    for (const Target& target : targets)
      fmt::print("{:<20}{:<8}{:>14}{:>12}{:>12}\n", target.name, plan::name_of(target.family), target.vector_cores,
                 target.ub_bytes, target.cube_cores);
  });
}

}  // namespace kw::cli
