#include "runtime/fork_safety.h"

#include <pthread.h>

namespace kw {
namespace {

/// Guards share it, and a fork takes it alone. It prefers readers, so a guard never waits behind a waiting fork.
pthread_rwlock_t fork_gate = PTHREAD_RWLOCK_INITIALIZER;
thread_local int fork_guards = 0;

// A library that we call under a guard may fork, to run a program.
void close_gate() noexcept {
  if (fork_guards == 0) pthread_rwlock_wrlock(&fork_gate);
}
void open_gate() noexcept {
  if (fork_guards == 0) pthread_rwlock_unlock(&fork_gate);
}
/// The lock knows its holder by a thread's id, which differs in the child.
void renew_gate() noexcept {
  if (fork_guards == 0) pthread_rwlock_init(&fork_gate, nullptr);
}
[[maybe_unused]] const int kGateHandlers = pthread_atfork(close_gate, open_gate, renew_gate);

}  // namespace

void ForkGuard::enter() {
  if (fork_guards++ == 0) pthread_rwlock_rdlock(&fork_gate);
}

void ForkGuard::leave() {
  if (--fork_guards == 0) pthread_rwlock_unlock(&fork_gate);
}

bool ForkGuard::is_held() { return fork_guards > 0; }

ForkGuardPause::ForkGuardPause() : guards_(fork_guards) {
  fork_guards = 0;
  if (guards_ > 0) pthread_rwlock_unlock(&fork_gate);
}

ForkGuardPause::~ForkGuardPause() {
  if (guards_ > 0) pthread_rwlock_rdlock(&fork_gate);
  fork_guards = guards_;
}

}  // namespace kw
