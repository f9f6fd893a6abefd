// The `kernwright` command, and its subcommands.
#pragma once

#include <functional>
#include <memory>

namespace CLI {
class App;
}
namespace kw::perfdb {
class Ranks;
}

namespace kw::cli {

using JoinRanks = std::unique_ptr<perfdb::Ranks> (*)();
std::unique_ptr<perfdb::Ranks> join_through_mpi();

/// The whole `kernwright` command. Without `join`, a sweep cannot be shared.
int run_kernwright(int argc, char** argv, JoinRanks join = nullptr);
/// Parses the arguments for an application that `set_up` fills in, and turns errors into messages and exit statuses.
int run_program(const char* name, int argc, char** argv, const std::function<void(CLI::App&)>& set_up);

void add_ops(CLI::App& app);
void add_run(CLI::App& app);
void add_bench(CLI::App& app);
void add_tune(CLI::App& app);
void add_explain(CLI::App& app);
void add_compile(CLI::App& app);
void add_opt(CLI::App& app);
void add_golden(CLI::App& app);
void add_plan(CLI::App& app);
void add_targets(CLI::App& app);
void add_compare(CLI::App& app);
void add_grid(CLI::App& app);
void add_sweep(CLI::App& app, JoinRanks join);
void add_db(CLI::App& app);
void add_predict(CLI::App& app);
void add_serving(CLI::App& app);
void add_diagnose(CLI::App& app);
void add_report(CLI::App& app);

}  // namespace kw::cli
