// Compares tile hints with a chip's buffers. A hint is cut to the size of its tensor, so the need is the least it can
// be.
#include "kernwright/pypto.h"
#include "types.h"

namespace kw::pypto {
namespace {

using namespace npu::tile_fwk::detail;

constexpr int64_t kHuge = INT64_MAX / 16;  // and still safe to add up

/// A hint with fewer axes than the tensor covers the last ones.
int64_t tile_bytes(const Type& tensor, const Shape& hint) {
  int64_t bytes = bytes_of(tensor.dtype);
  for (int64_t from_end = std::min(std::ssize(hint), std::ssize(tensor.shape)); from_end > 0; --from_end) {
    const int64_t size = tensor.shape.end()[-from_end];
    const int64_t step = std::clamp<int64_t>(hint.end()[-from_end], 0, INT32_MAX);
    if (__builtin_mul_overflow(bytes, size == kDynamic ? step : std::min(size, step), &bytes)) return kHuge;
  }
  return hint.empty() ? 0 : std::min(bytes, kHuge);
}

void add_rows(const HintedOperation& op, const Target& chip, std::vector<Fit>& rows) {
  const auto add = [&](const char* buffer, int64_t needed, int64_t available) {
    if (available == 0) fail("{} has no size for its {}, so no fit can be judged", chip.name, buffer);
    const Fit row{op.place.file, op.place.line, op.name, buffer, needed, available};
    if (std::ranges::count(rows, row) == 0) rows.push_back(row);  // a C++ loop repeats its lines
  };
  if (!op.cube_tile) {
    int64_t needed = 0;
    for (const Type& tensor : op.tensors) needed += tile_bytes(tensor, op.vector_tile);
    return add("UB", needed, chip.ub_bytes);
  }
  const auto& [m, k, n] = *op.cube_tile;
  const Type& a = op.tensors[0];
  const Type& b = op.tensors[1];
  add("L0A", tile_bytes(a, {m[0], k[0]}), chip.l0a_bytes);
  add("L0B", tile_bytes(b, {k[0], n[0]}), chip.l0b_bytes);
  add("L0C", tile_bytes({npu::tile_fwk::DT_FP32, {a.shape[0], b.shape[1]}}, {m[0], n[0]}), chip.l0c_bytes);
  add("L1", tile_bytes(a, {m[1], k[1]}) + tile_bytes(b, {k[2] > 0 ? k[2] : k[1], n[1]}), chip.l1_bytes);
}

}  // namespace

FitReport fit_report(const std::string& chip, const npu::tile_fwk::Function* function) {
  const Target target = find_target(chip);
  FitReport report{target.name, {}};
  for (const HintedOperation& op : or_last(function).hinted) add_rows(op, target, report.rows);
  return report;
}

bool FitReport::fits() const { return std::ranges::all_of(rows, &Fit::fits); }

std::string FitReport::text() const {
  std::string lines;
  for (const Fit& row : rows) {
    const std::string verdict = row.needed == 0 ? fmt::format("no tile is set for the {}", row.buffer)
                                                : fmt::format("{} {} of {} bytes: {}", row.buffer, row.needed,
                                                              row.available, row.fits() ? "fits" : "DOES NOT FIT");
    lines += fmt::format("{}:{}: {}: {}\n", row.file, row.line, row.operation, verdict);
  }
  return fmt::format(
      "{}{} on {}. Fitting is necessary, not sufficient: the chip's compiler also needs room for temporaries and "
      "double buffers, and has rules of alignment.\n",
      lines, fits() ? "Every tile that is set can fit" : "Some tiles cannot fit", chip);
}

}  // namespace kw::pypto
