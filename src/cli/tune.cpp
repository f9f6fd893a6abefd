#include "cli/commands.h"
#include "cli/print_json.h"
#include "cli/progress.h"
#include "cli/request.h"

namespace kw::cli {

void add_tune(CLI::App& app) {
  const auto flags = std::make_shared<LaunchRequest>();
  CLI::App& command =
      *app.add_subcommand("tune", "Find the fastest code for an operator at some sizes, and keep it for --tuned");
  flags->add_operator(command);
  flags->add_launch_options(command);
  add_backend_option(command, flags->backend, Backends::timed);
  command.remove_option(command.get_option("--tuned"));
  command.callback([flags] {
    const ops::Operator op = resolve_operator(flags->op);
    const ops::Settings settings = flags->settings(op);
    const ops::Call call = op.prepare(ops::placed_on(flags->device(), flags->inputs(op, settings)), settings,
                                      target_for(flags->options()));
    io::Json all = io::Json::array();
    for (const ops::Call* step : call.steps()) {
      progress(fmt::format("tuning launch {} of {}", all.size() + 1, call.steps().size()));
      const Program program = step->compile(flags->options());
      const auto [usual_us, tuned_us, choices, considered, measured, rejected] =
          program.tune(ops::borrow(step->arguments));
      ops::launch(program, step->arguments);  // for the next to read
      all.push_back({{"usual_us", usual_us},
                     {"tuned_us", tuned_us},
                     {"choices", choices},
                     {"considered", considered},
                     {"measured", measured},
                     {"rejected", rejected}});
      progress("");
      if (!flags->json)
        fmt::print("{}: {:.1f} us, and {:.1f} us with {}. Of {} variants, {} were measured and {} rejected.\n", op.name,
                   usual_us, tuned_us, choices.empty() ? "nothing changed" : choices, considered, measured, rejected);
    }
    if (flags->json) print_json(all);
  });
}

}  // namespace kw::cli
