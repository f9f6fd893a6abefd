// Built for AArch64 and linked with one generated object: driver IMAGE. The image holds a launch's words, and then
// blocks of memory, each after its address in the test and its size. The blocks are updated in the file.
// A fault is printed as its file, line, values and message.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <map>
#include <span>
#include <vector>

#include "runtime/abi.h"
#include "target/grid.h"

using kw::abi::Frame;

extern "C" int32_t kw_entry(const int64_t* words, Frame* frame);
extern "C" const kw::abi::ScratchSizes kw_scratch_sizes;

namespace {

std::byte* reserve(int64_t key, int64_t bytes) {
  static std::map<int64_t, std::vector<std::byte>> memory;
  memory[key].resize(bytes + 1);
  return memory[key].data();
}

int32_t run_in_order(Frame* frame, kw::abi::Task task, const void* closure, int64_t count, int64_t /*work*/) {
  frame->scratch = reserve(-2, kw_scratch_sizes.per_thread);
  return task(closure, frame, 0, count);
}

}  // namespace

int main(int argc, char** argv) {
  const int file = argc == 2 ? open(argv[1], O_RDWR) : -1;
  if (file < 0) return 2;
  const off_t length = lseek(file, 0, SEEK_END);
  auto* image = static_cast<int64_t*>(mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
  const std::span<const int64_t> original(image + 1, image[0]);
  std::vector<int64_t> words(original.begin(), original.end());
  for (int64_t* block = image + 1 + image[0]; block < image + length / 8; block += 2 + (block[1] + 7) / 8)
    for (size_t i = 0; i < words.size(); ++i)
      if (original[i] >= block[0] && original[i] < block[0] + block[1])
        words[i] += reinterpret_cast<intptr_t>(block + 2) - block[0];

  const auto allocate = [](Frame* /*frame*/, int64_t tensor, int64_t bytes) -> void* { return reserve(tensor, bytes); };
  Frame frame{reserve(-1, kw_scratch_sizes.shared),
              /*workers=*/3,
              run_in_order,
              allocate,
              kw::task_count_for_threads,
              /*print=*/nullptr,
              /*marker=*/nullptr,
              nullptr,
              {}};
  if (kw_entry(words.data(), &frame) == 0) return 0;
  std::printf("%s\n%ld %ld", frame.fault->file, frame.fault->line, frame.fault->value_count);
  for (int64_t i = 0; i < frame.fault->value_count; ++i) std::printf(" %ld", frame.fault_values[i]);
  std::printf(" %s\n", frame.fault->message);
  return 0;
}
