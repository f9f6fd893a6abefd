// What Kernwright adds to PyPTO's dialect. See docs/pypto.md.
#pragma once

#include "kernwright/kernwright.h"
#include "tilefwk/tilefwk.h"

namespace kw::pypto {

/// A traced FUNCTION as an ordinary kernel, which takes its inputs and then its outputs. Null means the last one.
Kernel kernel(const npu::tile_fwk::Function* function = nullptr);

/// What the tile hints of one operation need of one of a chip's buffers.
struct Fit {
  std::string file;
  int line;
  std::string operation;
  std::string buffer;  ///< "UB", "L0A", "L0B", "L0C" or "L1".
  int64_t needed;      ///< Bytes, or 0 if no hint was set.
  int64_t available;

  bool fits() const { return needed <= available; }
  bool operator==(const Fit&) const = default;
};

struct FitReport {
  std::string chip;
  std::vector<Fit> rows;

  /// Necessary for the function to run on the chip, but not sufficient.
  bool fits() const;
  std::string text() const;
};

/// `chip` is as for kw::find_target.
FitReport fit_report(const std::string& chip, const npu::tile_fwk::Function* function = nullptr);

}  // namespace kw::pypto
