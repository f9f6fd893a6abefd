// Each subcommand adds itself to the program, and leaves its exit status in `status` when it runs.
#pragma once

#include <CLI/App.hpp>

namespace kw::cli {

inline constexpr int kDifference = 1;
inline constexpr int kBadInput = 2;
inline constexpr int kInternalError = 3;

void add_ops(CLI::App& app);
void add_run(CLI::App& app, int& status);
void add_compile(CLI::App& app);
void add_golden(CLI::App& app);
void add_plan(CLI::App& app, int& status);
void add_targets(CLI::App& app);
void add_compare(CLI::App& app, int& status);

}  // namespace kw::cli
