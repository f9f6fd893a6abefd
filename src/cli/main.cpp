#include <CLI/CLI.hpp>
#include <cstdio>

#include "cli/commands.h"
#include "kernwright/error.h"

namespace {

int report(const char* message, int status) {
  std::fprintf(stderr, "kernwright: error: %s\n", message);
  return status;
}

int run(int argc, char** argv) {
  using namespace kw::cli;
  CLI::App app("Compiles and runs tile kernels for LLM operators.", "kernwright");
  app.set_version_flag("--version", KERNWRIGHT_VERSION);
  app.require_subcommand(0, 1);
  int status = 0;
  add_ops(app);
  add_run(app, status);
  add_compile(app);
  add_golden(app);
  add_compare(app, status);
  add_plan(app, status);
  add_targets(app);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kBadInput;
  }
  if (app.get_subcommands().empty()) return report(("a subcommand is needed\n\n" + app.help()).c_str(), kBadInput);
  return std::fflush(stdout) == 0 ? status : report("cannot write to standard output", kBadInput);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run(argc, argv);
  } catch (const kw::Error& error) {
    return report(error.what(), kw::cli::kBadInput);
  } catch (const std::bad_alloc&) {
    return report("there is not enough memory", kw::cli::kBadInput);
  } catch (const std::exception& error) {
    return report(error.what(), kw::cli::kInternalError);
  }
}
