#pragma once

#include <sys/syscall.h>
#include <unistd.h>

namespace kw {

/// Linux lets a process use AMX only once it has asked.
inline bool may_use_tiles() {
#if defined(__x86_64__)
  constexpr long kRequestPermission = 0x1023, kTileData = 18;
  static const bool is_granted = syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
  return is_granted;
#else
  return false;
#endif
}

}  // namespace kw
