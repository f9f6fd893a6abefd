#include "compiler/explanation.h"

#include <algorithm>
#include <fstream>

#include "backend/driver.h"
#include "compiler/program.h"
#include "ir/nests.h"

namespace kw {
namespace {

using ir::Opcode;

std::string described(const MatmulBlocking& blocking) {
  if (blocking.form != MatmulForm::packed)
    return fmt::format("{}, {} rows at a time, read in place",
                       blocking.form == MatmulForm::dot_gemv ? "a dot-product GEMV" : "an axpy GEMV", blocking.rows);
  return fmt::format("packed, {} x {} accumulators in {}, blocks of {} in K by {} columns{}", blocking.rows,
                     blocking.columns(), blocking.on_amx ? "AMX tiles" : "registers",
                     blocking.block_k * blocking.elements_per_word(), blocking.block_columns,
                     blocking.rows_in_place ? ", with rows read in place" : "");
}

Explanation::Nest described(const ir::Kernel& kernel, const ir::Nests& all, const ir::Op& root) {
  Explanation::Nest nest{root.location,
                         is_write(root.code)
                             ? fmt::format("{} to `{}`", name_of(root.code), kernel.tensors[root.tensor].name)
                             : fmt::format("{} to a {}", name_of(root.code), to_string(kernel.type(root.result()))),
                         {},
                         {}};
  for (const ir::Op* op : all.members(root)) {
    if (op->schedule.blocking) nest.matmul = described(*op->schedule.blocking);
    const std::string name = op->tensor >= 0
                                 ? fmt::format("{} `{}`", name_of(op->code), kernel.tensors[op->tensor].name)
                                 : std::string(name_of(op->code));
    if (op != &root && std::ranges::count(nest.fused, name) == 0) nest.fused.insert(nest.fused.begin(), name);
  }
  return nest;
}

std::string place(const std::string& file, int line) {
  return fmt::format("{}:{}", file.substr(file.rfind('/') + 1), line);
}

/// Empty if the file is not at hand.
std::string source_line(const std::string& file, int line) {
  std::ifstream source(file);
  std::string text;
  while (line-- > 0 && std::getline(source, text)) {
  }
  return source ? text.substr(std::min(text.find_first_not_of(' '), text.size())) : "";
}

}  // namespace

Explanation::Explanation(const Program& program, std::span<const Argument> arguments)
    : isa(ProgramAccess::report(program).isa),
      threads(ProgramAccess::report(program).threads),
      profile(ProgramAccess::variant(program, arguments), arguments, threads) {
  const auto [traced, device, options] = ProgramAccess::variant(program, arguments);
  PassLog log;
  const ir::Kernel kernel = lower(device->backend, KernelAccess::ir(traced), options, &log);
  const ir::Nests all(kernel);
  name = kernel.name;
  remarks = log.remarks;
  gathers = log.gathers;
  ir::walk(kernel.body, [&](const ir::Op& op) {
    if (op.code == Opcode::parallel) parallel_loops.push_back(op.location);
    if (is_tile_root(kernel, op)) nests.push_back(described(kernel, all, op));
  });
}

std::string Explanation::text() const {
  constexpr size_t kMostLoops = 8;
  std::string text = fmt::format("{}: {:.1f} us on {}, with {} thread{}\n\nFused\n", name, profile.launch_us, isa,
                                 threads, threads == 1 ? "" : "s");
  for (const Nest& nest : nests) {
    text += fmt::format("  {}  {}{}{}\n", place(nest.location.file, nest.location.line), nest.result,
                        nest.fused.empty() ? "" : ", with ", fmt::join(nest.fused, ", "));
    if (!nest.matmul.empty()) text += fmt::format("    the matmul is {}\n", nest.matmul);
  }
  if (!gathers.empty()) text += fmt::format("\nGathers and scatters\n  {}\n", fmt::join(gathers, "\n  "));
  text += "\nThreads\n";
  for (const ir::Location& loop : parallel_loops)
    text += fmt::format("  {}  is parallel\n", place(loop.file, loop.line));
  for (const std::string& remark : remarks) text += fmt::format("  {}\n", remark);
  for (size_t i = 0; i < std::min(profile.loops.size(), kMostLoops); ++i)
    text += fmt::format("  loop {} ran {} tasks on {}\n", i + 1, profile.loops[i].tasks,
                        profile.loops[i].threads > 1 ? "all the threads"
                        : threads > 1                ? "one thread: that was too little work to share"
                                                     : "the one thread");
  if (profile.loops.size() > kMostLoops)
    text += fmt::format("  and {} more loops ran\n", profile.loops.size() - kMostLoops);
  if (profile.loops.empty()) text += "  nothing ran in parallel\n";
  text += fmt::format("\nScratch\n  {:.1f} KiB for each thread, and {:.1f} KiB shared\n\nTime\n",
                      static_cast<double>(profile.thread_scratch) / 1024,
                      static_cast<double>(profile.shared_scratch) / 1024);
  double left = 1;
  for (const auto& [where, share] : profile.lines) {
    if (share < 0.005) continue;
    left -= share;
    text += fmt::format("  {:5.1f}%  {}  {:.80}\n", 100 * share, place(where.first, where.second),
                        source_line(where.first, where.second));
  }
  return text + fmt::format("  {:5.1f}%  waiting, and lines under 0.5%\n", 100 * std::max(left, 0.0));
}

}  // namespace kw
