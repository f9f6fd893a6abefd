#pragma once

namespace npu::tile_fwk::detail {

/// A line of the operator's source. As a default argument it is the caller's.
struct Place {
  /// Keeps a braced argument such as {0, 0} from being taken for a Place.
  struct Caller {};
  explicit Place(Caller /*tag*/ = Caller(), const char* file = __builtin_FILE(), int line = __builtin_LINE())
      : file(file), line(line) {}
  const char* file;
  int line;
};

}  // namespace npu::tile_fwk::detail
