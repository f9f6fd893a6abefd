#include "perfdb/report/report.h"

#include "cli/commands.h"
#include "support/fail.h"
#include "support/files.h"

namespace kw::cli {

void add_report(CLI::App& app) {
  struct Flags {
    std::string database, out, chip;
    std::vector<std::string> compared;
  };
  const auto flags = std::make_shared<Flags>();
  CLI::App& command = *app.add_subcommand("report", "Write a database as one HTML page of charts");
  command.add_option("--db", flags->database, "The database")->required()->type_name("FILE");
  command.add_option("--out", flags->out, "The page")->required()->type_name("REPORT.html");
  command.add_option("--compare", flags->compared, "Before and after; the latest two that share rows unless given")
      ->expected(2)
      ->type_name("DEVICE[@VERSION]");
  command.add_option("--chip", flags->chip, "For the roofs of a device whose name is not a chip's");
  command.callback([flags] {
    if (std::error_code ignored; std::filesystem::equivalent(flags->out, flags->database, ignored))
      fail("--out would overwrite the database {}", flags->database);
    write_file(flags->out, perfdb::report_html(perfdb::Store::open(flags->database), flags->compared, flags->chip));
  });
}

}  // namespace kw::cli
