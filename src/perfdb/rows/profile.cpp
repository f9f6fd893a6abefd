// The Ascend profiler's files, which have a row for each launch.
#include <cmath>
#include <map>
#include <set>

#include "perfdb/rows/launch_groups.h"
#include "perfdb/rows/slots.h"
#include "support/fail.h"
#include "support/text.h"

namespace kw::perfdb {
namespace {

namespace fs = std::filesystem;
using namespace column;

/// Their names in one of the profiler's two files.
struct Columns {
  const char *type, *duration, *core;
};

/// Null if there is none.
const char* reason_to_leave_out(const Row& launch, const Columns& columns) {
  const auto either_has = [&](const auto& is_so) {
    return std::ranges::any_of(std::array{kInputShapes, kOutputShapes}, is_so);
  };
  const bool is_collective = folded(launch[columns.type]).starts_with("hcom") || launch[columns.core] == "HCCL" ||
                             launch[columns.core] == "COMMUNICATION";
  const char* without_shapes = is_collective ? "collectives, whose sizes a profile does not give" : "no shapes";
  if (is_blank(launch[columns.type]) || either_has([&](const char* name) {
        return !launch.has(name) || upper_case(trimmed(launch[name], "\"")) == "N/A";
      }))
    return without_shapes;
  if (either_has([&](const char* name) { return launch[name].find('-') != std::string::npos; }))
    return "a size of -1, which was not known when the graph was compiled";
  if (is_blank(launch[columns.duration])) return "no duration";
  return nullptr;
}

fs::path whole(const fs::path& file) { return fs::absolute(file).lexically_normal(); }

bool is_output_folder(const std::string& name) {
  return name == "ASCEND_PROFILER_OUTPUT" || name == "mindstudio_profiler_output";
}

/// Tables may lie beside the folders that the profiler makes.
bool is_profilers_own(const fs::path& file, const fs::path& run) {
  const auto [rest, below] = std::mismatch(run.begin(), run.end(), file.begin(), file.end());
  if (rest != run.end() || below == file.end()) return false;
  const std::string folder = below->string();
  return is_output_folder(folder) || folder.starts_with("PROF_") || folder.starts_with("device_");
}

}  // namespace

bool is_a_profile(const CsvFile& file) {
  return (file.has("Type") && file.has(kDuration)) || file.has("Task Duration(us)") ||
         std::ranges::any_of(file.columns(), [](const std::string& name) { return folded(name) == "starttimeus"; });
}

FileSummary read_profile(const CsvFile& file, const RowSink& take) {
  file.require_any({"Type", "Op Type"});
  file.require_any({kDuration, "Task Duration(us)"});
  const Columns columns{file.has("Type") ? "Type" : "Op Type", file.has(kDuration) ? kDuration : "Task Duration(us)",
                        file.has(kCore) ? kCore : "Task Type"};
  FileSummary summary{.is_profile = true};
  LaunchGroups groups;
  bool has_types = false;
  file.for_each_row([&](const Row& launch) {
    ++summary.launches;
    std::string type = launch[columns.type];
    has_types = has_types || !is_blank(type);
    if (const char* reason = reason_to_leave_out(launch, columns)) return static_cast<void>(++summary.left_out[reason]);
    const double duration = number_in(launch[columns.duration]).value_or(-1);
    if (duration < 0 || !std::isfinite(duration))
      fail("`{}` is `{:.40}`, which is not a time", columns.duration, launch[columns.duration]);
    if (type == "split_qkv_rmsnorm_rope_kernel_0" || type == "muls_add_kernel_1") type.resize(type.size() - 2);

    Row row{{{kState, launch[kState]}, {kCore, launch[columns.core]}}};
    Tensors(launch).write_to(row);
    if (lacks_tensors(row)) return static_cast<void>(++summary.left_out["no tensors"]);
    check_types(row);
    groups.add(type, row, duration, launch);
  });
  // At level 0 the profiler records neither types nor shapes, and that is no mistake.
  if (has_types)
    for (const char* name : {kInputShapes, kInputTypes, kOutputShapes}) file.require_any({name});
  groups.finish(summary, take);
  return summary;
}

void drop_profilers_other_files(std::vector<fs::path>& files) {
  const auto is_named = [](const char* part) {
    return [=](const fs::path& file) { return file.filename().string().find(part) != std::string::npos; };
  };
  // The two describe the same launches, and the profiler's other files describe none.
  for (const char* profile : {"kernel_details", "op_summary"}) {
    std::set<fs::path> runs;
    for (const fs::path& file : files) {
      const fs::path folder = whole(file).parent_path();
      if (is_output_folder(folder.filename().string()) && is_named(profile)(file)) runs.insert(folder.parent_path());
    }
    std::erase_if(files, [&](const fs::path& file) {
      const auto wrote_it = [path = whole(file)](const fs::path& run) { return is_profilers_own(path, run); };
      return !is_named(profile)(file) && std::ranges::any_of(runs, wrote_it);
    });
  }
}

}  // namespace kw::perfdb
