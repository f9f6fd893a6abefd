#pragma once

namespace kw {

/// A digest of the compiler's sources, so that a changed compiler never reuses a cached kernel.
extern const char* const kBuildId;

}  // namespace kw
