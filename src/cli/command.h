// What every subcommand is made of.
#pragma once

#include <fmt/format.h>
#include <unistd.h>

#include <CLI/App.hpp>

#include "cli/commands.h"
#include "io/json.h"
#include "support/fail.h"
#include "support/files.h"
#include "support/ranges.h"

namespace kw::cli {

using io::Json;

/// Adds a subcommand that calls `run`. Gives it with the flags that its options are to fill in.
template <typename Flags>
std::pair<CLI::App&, Flags&> add_command(CLI::App& app, const char* name, const char* help, void (*run)(const Flags&)) {
  const auto flags = std::make_shared<Flags>();
  return {*app.add_subcommand(name, help)->callback([flags, run] { run(*flags); }), *flags};
}

/// `usage` is the option's name and that of its value, as in "--out FILE".
CLI::Option* add_named_option(CLI::App& command, const std::string& usage, auto& value, const std::string& help) {
  const size_t space = usage.find(' ');
  return command.add_option(usage.substr(0, space), value, help)->type_name(usage.substr(space + 1));
}

inline void add_set_option(CLI::App& command, std::vector<std::string>& assignments,
                           const char* help = "An attribute or a size; `kernwright ops OP` lists them") {
  add_named_option(command, "--set NAME=VALUE", assignments, help)->allow_extra_args(false);
}

/// Unlike CLI::Range, it refuses NaN.
inline CLI::Validator number_between(double least, double most) {
  const auto complaint = [=](const std::string& text) -> std::string {
    if (const double value = std::strtod(text.c_str(), nullptr); value >= least && value <= most) return "";
    return fmt::format("`{}` is not a number from {:g} to {:g}", text, least, most);
  };
  return {complaint, ""};
}

inline void print_json(const Json& json) { fmt::print("{}\n", io::dump(json, 2)); }

/// Says on a terminal what is under way, in a line that the next one replaces.
inline void progress(std::string_view text) {
  if (isatty(STDERR_FILENO) != 0) fmt::print(stderr, "\033[K{}\r", text);
}

/// Ends the command with the status of a check that has failed.
[[noreturn]] inline void exit_with_difference() { throw CLI::RuntimeError(1); }

}  // namespace kw::cli
