#include "tiling/targets.h"

#include "runtime/cpu/launch.h"
#include "support/fail.h"
#include "support/files.h"
#include "support/ranges.h"
#include "support/text.h"
#include "target/ascend.h"
#include "target/cpu.h"

namespace kw::plan {
namespace {

constexpr auto kA2 = ops::Family::a2;
constexpr auto k950 = ops::Family::ascend950;

Target public_form(const TargetInfo& chip) {
  const auto bytes = [&](std::string_view level) { return chip.memory(level).bytes; };
  return {.name = chip.name,
          .family = chip.architecture == Architecture::ascend_a2 ? kA2 : k950,
          .vector_cores = chip.cores,
          .ub_bytes = bytes("ub"),
          .cube_cores = chip.matrix_cores,
          .cube_mhz = chip.matrix_mhz,
          .l0a_bytes = bytes("l0a"),
          .l0b_bytes = bytes("l0b"),
          .l0c_bytes = bytes("l0c"),
          .l1_bytes = bytes("l1"),
          .l2_bytes = bytes("l2"),
          .memory_bytes = bytes("global")};
}

constexpr auto kNumbers =
    std::to_array<std::pair<const char*, int64_t Target::*>>({{"vector_cores", &Target::vector_cores},
                                                              {"ub_bytes", &Target::ub_bytes},
                                                              {"cube_cores", &Target::cube_cores},
                                                              {"cube_mhz", &Target::cube_mhz},
                                                              {"l0a_bytes", &Target::l0a_bytes},
                                                              {"l0b_bytes", &Target::l0b_bytes},
                                                              {"l0c_bytes", &Target::l0c_bytes},
                                                              {"l1_bytes", &Target::l1_bytes},
                                                              {"l2_bytes", &Target::l2_bytes},
                                                              {"memory_bytes", &Target::memory_bytes}});

std::optional<Target> known_target(const std::string& name) {
  if (const std::optional<TargetInfo> chip = find_ascend_chip(name)) return public_form(*chip);
  return upper_case(name) == "HOST" ? std::optional(known_targets().back()) : std::nullopt;
}

ops::Family family_in(const io::Json& json, const io::Fields& fields) {
  const std::string name = json.contains("family") && json["family"] == 950 ? "950" : upper_case(fields.text("family"));
  if (name != "950" && name != "A2" && name != "A3") fields.error("family", "950, a2 or a3");
  return name == "950" ? k950 : kA2;
}

Target read_target(const std::filesystem::path& path) {
  const io::Json json = io::read_json(path);
  const io::Fields fields(json, path);
  const bool has_base = json.contains("base");
  std::optional<Target> target =
      has_base ? known_target(fields.text("base")) : Target{"", family_in(json, fields), 0, 0};
  if (!target) fields.error("base", "a name that `kernwright targets` lists");
  if (json.contains("family")) target->family = family_in(json, fields);
  target->name = json.contains("name") ? fields.text("name") : path.stem().string();
  for (const auto& [key, member] : kNumbers) {
    const bool needed = !has_base && (member == &Target::vector_cores || member == &Target::ub_bytes);
    if (needed || json.contains(key))
      (*target).*member = static_cast<int64_t>(std::min<uint64_t>(fields.count(key), INT64_MAX));
  }
  const io::Json known = to_json(*target);
  for (const auto& [key, value] : json.items())
    if (key != "base" && !known.contains(key))
      fail("{}: a target has no `{}`; `kernwright targets host --json` shows the keys", path.string(), key);
  return *target;
}

}  // namespace

std::vector<Target> known_targets() {
  std::vector<Target> targets = mapped(ascend_chips(), public_form);
  // A core's L2 stands for its buffer, and the 950's plans are the ones that suit any cores.
  const TargetInfo& host = host_target();
  targets.push_back({.name = "host",
                     .family = k950,
                     .vector_cores = thread_count(0),
                     .ub_bytes = host.memory("l2").bytes,
                     .l1_bytes = host.memory("l1").bytes,
                     .l2_bytes = host.memory("l2").bytes});
  return targets;
}

io::Json to_json(const Target& target) {
  io::Json json{{"name", target.name}, {"family", name_of(target.family)}};
  for (const auto& [key, member] : kNumbers) json[key] = target.*member;
  return json;
}

std::string_view name_of(ops::Family family) { return family == kA2 ? "a2" : "950"; }

}  // namespace kw::plan

kw::Target kw::find_target(const std::string& name_or_file) {
  if (const std::optional<Target> target = plan::known_target(name_or_file)) return *target;
  if (!is_there(name_or_file))
    fail("`{}` is neither a target nor a file; `kernwright targets` lists the targets", name_or_file);
  return plan::read_target(name_or_file);
}
