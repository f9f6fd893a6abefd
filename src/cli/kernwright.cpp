#include <CLI/CLI.hpp>
#include <cstdio>

#include "cli/commands.h"
#include "kernwright/error.h"

namespace kw::cli {

int run_program(const char* name, int argc, char** argv, const std::function<void(CLI::App&)>& set_up) {
  constexpr int kBadInput = 2, kInternalError = 3;
  const auto report = [&](const char* message, int status) {
    std::fprintf(stderr, "%s: error: %s\n", name, message);
    return status;
  };
  try {
    CLI::App app("", name);
    int status = 0;
    set_up(app);
    try {
      app.parse(argc, argv);
    } catch (const CLI::RuntimeError& ending) {
      status = ending.get_exit_code();
    } catch (const CLI::ParseError& error) {
      return app.exit(error) == 0 ? 0 : kBadInput;
    }
    const bool is_written = std::fflush(stdout) == 0 && std::ferror(stdout) == 0;
    return is_written ? status : report("cannot write to standard output", kBadInput);
  } catch (const Error& error) {
    return report(error.what(), kBadInput);
  } catch (const std::system_error& error) {  // a path that cannot be used, or a full disk
    return report(error.what(), kBadInput);
  } catch (const std::bad_alloc&) {
    return report("there is not enough memory", kBadInput);
  } catch (const std::exception& error) {
    return report(error.what(), kInternalError);
  }
}

int run_kernwright(int argc, char** argv, [[maybe_unused]] JoinRanks join) {
  return run_program("kernwright", argc, argv, [=](CLI::App& app) {
    app.description("Compiles and runs tile kernels for LLM operators.");
    app.set_version_flag("--version", KERNWRIGHT_VERSION);
    app.require_subcommand(0, 1);
    add_ops(app);
    add_run(app);
    add_bench(app);
    add_tune(app);
    add_explain(app);
    add_compile(app);
    add_opt(app);
    add_golden(app);
    add_compare(app);
    add_plan(app);
    add_targets(app);
#ifdef KERNWRIGHT_HAS_PERFDB
    add_grid(app);
    add_sweep(app, join);
    add_db(app);
    add_predict(app);
    add_serving(app);
    add_diagnose(app);
    add_report(app);
#endif
    app.callback([&app] {
      if (app.get_subcommands().empty()) throw Error("a subcommand is needed\n\n" + app.help());
    });
  });
}

}  // namespace kw::cli
