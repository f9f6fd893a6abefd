#include <CLI/CLI.hpp>
#include <cstdio>

#include "cli/commands.h"
#include "kernwright/error.h"

namespace kw::cli {

int run_program(const char* name, int argc, char** argv, const std::function<void(CLI::App&, int&)>& set_up) {
  const auto report = [&](const char* message, int status) {
    std::fprintf(stderr, "%s: error: %s\n", name, message);
    return status;
  };
  try {
    CLI::App app("", name);
    int status = 0;
    set_up(app, status);
    try {
      app.parse(argc, argv);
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

}  // namespace kw::cli
