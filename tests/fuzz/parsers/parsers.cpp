// For libFuzzer. KERNWRIGHT_PARSER names the parser. A kw::Error is a proper refusal, and anything else a fault.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <map>

#include "backend/backends.h"
#include "backend/driver.h"
#include "io/file_tensor.h"
#include "io/safetensors_file.h"
#include "ir/text.h"
#include "kernwright/ttir.h"
#include "ops/framework/settings.h"
#include "perfdb/grid/expression.h"
#include "perfdb/rows/slots.h"
#include "support/fail.h"

namespace {

using namespace kw;

void expect(bool holds) {
  if (!holds) std::abort();
}

std::string as_file(std::string_view bytes) {
  static const int file = memfd_create("input", 0);
  expect(ftruncate(file, 0) == 0 && pwrite(file, bytes.data(), bytes.size(), 0) == std::ssize(bytes));
  return fmt::format("/proc/self/fd/{}", file);
}

void read_ends(const io::FileTensor& tensor) {
  if (tensor.bits.count() == 0) return;
  const io::Elements elements(tensor);
  elements[0];
  elements[tensor.bits.count() - 1];
}

/// What parses must also print as text that parses, and compile.
void ir_text(std::string_view text) {
  const ir::Kernel kernel = ir::parse(text, "fuzz");
  const std::string printed = ir::print(kernel);
  try {
    expect(ir::print(ir::parse(printed, "fuzz")) == printed);
  } catch (const Error& error) {
    internal_error(fmt::format("{} in\n{}", error.what(), printed));
  }
  for (const auto& [isa, stage] : {std::pair("", "llvm"), {"sm_80", "cuda"}}) {
    const auto [backend, target] = named_target(isa, stage);
    emit(backend, kernel, {target, usual_layouts(kernel)}, stage);
  }
}

/// What is imported must print as text that parses.
void ttir(std::string_view text) {
  const std::string imported = import_ttir(text, "fuzz").text();
  try {
    ir::parse(imported, "imported");
  } catch (const Error& error) {
    internal_error(fmt::format("{} in\n{}", error.what(), imported));
  }
}

void expression(std::string_view text) {
  const std::vector<std::string> names{"tokens", "n", "least", "zero"};
  const std::array<int64_t, 4> values{4096, -7, INT64_MIN, 0};
  const std::vector<perfdb::Expression> all = text.starts_with("(")
                                                  ? perfdb::Expression::parse_shape(text, names)
                                                  : std::vector{perfdb::Expression::parse(text, names)};
  for (const perfdb::Expression& each : all)
    if (each.holds(values)) each.integer(values);
}

/// As the command line writes them, if they start with its name, and otherwise as the profiler does.
void shapes(std::string_view text) {
  if (text.starts_with("shapes=")) {
    ops::Settings({{"shapes", "", ""}}, {std::string(text)}).shapes("shapes");
    return;
  }
  const std::string spelt = perfdb::spell_shapes(perfdb::parse_shapes(text));
  expect(perfdb::spell_shapes(perfdb::parse_shapes(spelt)) == spelt);
}

void safetensors(std::string_view bytes) {
  io::SafetensorsFile file(as_file(bytes));
  for (const std::string& name : file.names()) read_ends(file.read(name));
}

void npy(std::string_view bytes) {
  read_ends(io::read_npy(as_file(bytes), bytes.size() % 2 == 0 ? &io::element_type(bf16) : nullptr));
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const std::map<std::string, void (*)(std::string_view)> parsers{
      {"ir", ir_text}, {"ttir", ttir}, {"expression", expression}, {"shapes", shapes}, {"safetensors", safetensors},
      {"npy", npy}};
  static const char* const chosen = std::getenv("KERNWRIGHT_PARSER");
  try {
    parsers.at(chosen != nullptr ? chosen : "ir")({reinterpret_cast<const char*>(data), size});
  } catch (const Error&) {
    return 0;
  }
  return 0;
}
