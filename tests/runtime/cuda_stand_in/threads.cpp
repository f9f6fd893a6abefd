#include "threads.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <random>
#include <span>

namespace stand_in {

Coordinates thread_index, block_index, block_size, grid_size;

namespace {

constexpr size_t kLanes = 32;
constexpr size_t kStackBytes = 2 << 20;
constexpr size_t kMargin = 1024;  // around shared memory, to show stray writes
constexpr unsigned char kPoison = 0xFF;

enum class State : uint8_t { ready, in_warp, in_block, polling, asleep, done };
using Jump = std::array<void*, 5>;

struct Thread {
  State state = State::ready;
  bool has_started = false;
  bool vote = false;
  Jump place{};
  std::deque<std::vector<Copy>> copies{1};
  std::deque<std::vector<Product>> products{1};
};

struct Warp {
  std::array<std::array<Parcel, kLanes>, 2> parcels{};  // a lane may give the next while another reads the last
  int turn = 0;
};

struct Block {
  std::vector<Thread> threads;
  std::vector<Warp> warps;
  std::vector<unsigned char> memory;
  bool any_vote = false;
};

const std::function<void()>* entry = nullptr;
Block* block = nullptr;
Jump scheduler;
const char* trouble = nullptr;
bool are_together = false;

Thread& running() { return block->threads[thread_index.x]; }

// swapcontext makes a system call each time, so it only starts a thread.
[[noreturn, gnu::noinline]] void jump_to(Jump& place) { __builtin_longjmp(place.data(), 1); }

void leave(State state) {
  running().state = state;
  if (__builtin_setjmp(running().place.data()) == 0) jump_to(scheduler);
}
// Through a pointer, or the caller would count on registers that only this function seems to leave alone.
void (*volatile const yield)(State) = leave;

void start() {
  (*entry)();
  yield(State::done);
}

void* stack_for(size_t thread) {
  static std::vector<void*> stacks;
  while (stacks.size() <= thread)
    stacks.push_back(mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0));
  return stacks[thread];
}

void enter() {
  if (__builtin_setjmp(scheduler.data()) != 0) return;
  if (running().has_started) jump_to(running().place);
  running().has_started = true;
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stack_for((are_together ? block_index.x * block_size.x : 0) + thread_index.x), 0, kStackBytes};
  makecontext(&context, start, 0);
  setcontext(&context);
}
void (*volatile const resume)() = enter;

size_t count(std::span<const Thread> threads, State state) {
  return std::ranges::count(threads, state, &Thread::state);
}

void wake(std::span<Thread> threads, State state) {
  for (Thread& thread : threads)
    if (thread.state == state) thread.state = State::ready;
}

void run_warp(size_t number, size_t scramble) {
  const std::span lanes = std::span(block->threads).subspan(number * kLanes, kLanes);
  while (trouble == nullptr) {
    for (size_t lane = 0; lane < kLanes && trouble == nullptr; ++lane) {
      thread_index.x = number * kLanes + (lane ^ scramble % kLanes);
      if (running().state == State::ready) resume();
    }
    const size_t waiting = count(lanes, State::in_warp);
    if (waiting == 0 || count(lanes, State::polling) > 0) return;
    if (waiting < kLanes) trouble = "only some of a warp's lanes reached an instruction that needs all";
    block->warps[number].turn ^= 1;
    wake(lanes, State::in_warp);
  }
}

/// Until it ends or sleeps. Gives whether it has ended.
bool run_block(std::minstd_rand& random) {
  wake(block->threads, State::asleep);
  while (trouble == nullptr) {
    const size_t scramble = random(), warps = block->warps.size();
    for (size_t warp = 0; warp < warps; ++warp) run_warp(warp ^ scramble / kLanes % warps, scramble);
    if (count(block->threads, State::polling) > 0) {
      wake(block->threads, State::polling);
      continue;
    }
    if (count(block->threads, State::asleep) > 0) return false;
    const size_t waiting = count(block->threads, State::in_block);
    if (waiting == 0) break;
    if (waiting < block->threads.size() && trouble == nullptr)
      trouble = "only some of a block's threads reached a barrier";
    block->any_vote = std::ranges::any_of(block->threads, &Thread::vote);
    wake(block->threads, State::in_block);
  }
  return true;
}

}  // namespace

const char* run_grid(const std::function<void()>& kernel, unsigned blocks, unsigned threads, size_t shared_bytes,
                     bool together) {
  constexpr int kMostRounds = 1'000'000;
  static std::minstd_rand random;  // NOLINT(bugprone-random-generator-seed): a failure should come again
  entry = &kernel;
  trouble = nullptr;
  are_together = together;
  grid_size.x = blocks;
  block_size.x = threads;
  std::vector<Block> grid(blocks, {std::vector<Thread>(threads), std::vector<Warp>(threads / kLanes),
                                   std::vector(shared_bytes + 2 * kMargin, kPoison)});
  bool have_ended = false;
  for (int round = 0; !have_ended && trouble == nullptr; ++round) {
    if (round == (together ? kMostRounds : 1)) return "a block waits for one that may never run";
    have_ended = true;
    for (unsigned turn = 0, first = random(); turn < blocks; ++turn) {
      block_index.x = (first + turn) % blocks;
      block = &grid[block_index.x];
      have_ended = run_block(random) && have_ended;
    }
  }
  for (const Block& each : grid)
    for (size_t i = 0; i < kMargin; ++i)
      if (each.memory[i] != kPoison || each.memory.rbegin()[static_cast<ptrdiff_t>(i)] != kPoison)
        return "a write lies outside shared memory";
  return trouble;
}

void give_up(const char* problem) {
  trouble = problem;
  jump_to(scheduler);
}

char* shared_memory() { return reinterpret_cast<char*>(block->memory.data() + kMargin); }

bool is_shared(const void* data, size_t bytes) {
  const size_t offset = reinterpret_cast<uintptr_t>(data) - reinterpret_cast<uintptr_t>(shared_memory());
  return offset < block->memory.size() && offset + bytes <= block->memory.size() - 2 * kMargin;
}

std::deque<std::vector<Copy>>& copies_under_way() { return running().copies; }
std::deque<std::vector<Product>>& products_under_way() { return running().products; }

bool wait_for_block(bool vote) {
  running().vote = vote;
  yield(State::in_block);
  return block->any_vote;
}

void poll(const std::function<bool()>& is_over, const char* problem) {
  constexpr int kMostTurns = 1000;
  for (int turn = 0; !is_over(); ++turn) turn == kMostTurns ? give_up(problem) : yield(State::polling);
}

void sleep() { yield(State::asleep); }

const Parcel* exchange(const Parcel& own) {
  Warp& warp = block->warps[thread_index.x / kLanes];
  Parcel* all = warp.parcels[warp.turn].data();
  all[thread_index.x % kLanes] = own;
  yield(State::in_warp);
  return all;
}

}  // namespace stand_in
