#include <CLI/CLI.hpp>

#include "cli/commands.h"
#include "kernwright/error.h"

int kw::cli::run_kernwright(int argc, char** argv, [[maybe_unused]] JoinRanks join) {
  return run_program("kernwright", argc, argv, [=](CLI::App& app, int& status) {
    app.description("Compiles and runs tile kernels for LLM operators.");
    app.set_version_flag("--version", KERNWRIGHT_VERSION);
    app.require_subcommand(0, 1);
    add_ops(app);
    add_run(app, status);
    add_bench(app);
    add_tune(app);
    add_explain(app);
    add_compile(app);
    add_opt(app);
    add_golden(app);
    add_compare(app, status);
    add_plan(app, status);
    add_targets(app);
#ifdef KERNWRIGHT_HAS_PERFDB
    add_grid(app);
    add_sweep(app, join);
    add_db(app);
    add_predict(app);
    add_report(app);
#endif
    app.callback([&app] {
      if (app.get_subcommands().empty()) throw kw::Error("a subcommand is needed\n\n" + app.help());
    });
  });
}
