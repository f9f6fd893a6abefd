#pragma once

#include <cfenv>
#include <cstdint>

namespace kw {

/// While it lives, this thread rounds to nearest, keeps subnormals and traps nothing, whatever its caller has chosen.
class DefaultFloatMode {
 public:
  DefaultFloatMode() : differs_(!is_default()) {
    if (!differs_) return;
    std::fegetenv(&callers_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatMode() {
    if (differs_) std::fesetenv(&callers_);
  }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;

 private:
  /// <cfenv> cannot say whether subnormals are flushed, and is too slow for every launch.
  static bool is_default() {
#if defined(__x86_64__)
    constexpr uint32_t kExceptionFlags = 0x3f, kAllMasked = 0x1f80;
    return (__builtin_ia32_stmxcsr() & ~kExceptionFlags) == kAllMasked;
#else
    uint64_t control = 0;
    __asm__ volatile("mrs %0, fpcr" : "=r"(control));
    return control == 0;
#endif
  }

  bool differs_;
  std::fenv_t callers_{};
};

}  // namespace kw
