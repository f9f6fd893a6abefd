#include "compiler/environment.h"

#include <charconv>
#include <cstdlib>
#include <filesystem>
#include <optional>

#include "backend/backends.h"
#include "kernwright/context.h"
#include "support/fail.h"

namespace kw {
namespace {

/// A variable that is empty counts as not set.
std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

[[noreturn]] void refuse_variable(const char* name, std::string_view wanted) {
  fail("{} is `{}`, but must be {}", name, variable(name), wanted);
}

bool switch_variable(const char* name) {
  const std::string_view text = variable(name);
  if (!text.empty() && text != "0" && text != "1") refuse_variable(name, "0 or 1");
  return text == "1";
}

template <typename Integer>
std::optional<Integer> number_variable(const char* name, std::string_view unit) {
  const std::string_view text = variable(name);
  if (text.empty()) return std::nullopt;
  Integer number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size())
    refuse_variable(name, fmt::format("a whole number of {}", unit));
  return number;
}

std::filesystem::path cache_folder() {
  using std::filesystem::path;
  if (path chosen = variable("KERNWRIGHT_CACHE_DIR"); !chosen.empty()) return chosen;
  // The XDG specification says to ignore a relative path.
  if (const path base = variable("XDG_CACHE_HOME"); base.is_absolute()) return base / "kernwright";
  const path home = variable("HOME");
  return home.empty() ? home : home / ".cache/kernwright";
}

}  // namespace

ContextOptions ContextOptions::from_environment() {
  ContextOptions options{.tuned = switch_variable("KERNWRIGHT_TUNED"),
                         .cache_dir = cache_folder(),
                         .perf = switch_variable("KERNWRIGHT_PERF"),
                         .verify = switch_variable("KERNWRIGHT_VERIFY"),
                         .fit = std::string(variable("KERNWRIGHT_FIT")),
                         .defer_errors = switch_variable("KERNWRIGHT_DEFER_ERRORS")};
  options.cache_mib = number_variable<uint32_t>("KERNWRIGHT_CACHE_MIB", "mebibytes").value_or(options.cache_mib);
  if (const std::string_view name = variable("KERNWRIGHT_BACKEND"); !name.empty())
    options.backend = backend_named(name, "KERNWRIGHT_BACKEND");
  return options;
}

int launched_ranks() {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"})
    if (const std::optional<int> ranks = number_variable<int>(name, "processes")) return *ranks;
  return 1;
}

std::string pyarrow_python() { return std::string(variable("KERNWRIGHT_PYARROW_PYTHON")); }
std::string compiler_python() { return std::string(variable("KERNWRIGHT_COMPILER_PYTHON")); }

}  // namespace kw
