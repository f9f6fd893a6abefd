#include "runtime/cuda/driver.h"

#include <dlfcn.h>

#include <array>
#include <map>
#include <mutex>

#include "runtime/fork_safety.h"
#include "support/fail.h"

namespace kw::cuda {
namespace {

std::string error_text(const Driver& loaded, int status) {
  const char* text = nullptr;
  return loaded.cuGetErrorString(status, &text) == 0 ? text : fmt::format("error {}", status);
}

Driver load_driver() {
  Handle library = dlopen("libcuda.so.1", RTLD_NOW);
  if (library == nullptr) fail("there is no GPU: NVIDIA's driver is not installed ({})", dlerror());
  const Driver loaded{library};
  if (const int status = loaded.cuInit(0))
    fail("there is no GPU: NVIDIA's driver says: {}", error_text(loaded, status));
  return loaded;
}

Device open_device(int number) {
  const auto ask = [](int status) { expect(status, "open the GPU"); };
  int count = 0, handle = 0;
  ask(driver().cuDeviceGetCount(&count));
  if (number < 0 || number >= count) fail("there is no GPU number {}: this machine has {}", number, count);
  ask(driver().cuDeviceGet(&handle, number));
  const auto attribute = [&](int which) {
    int value = 0;
    ask(driver().cuDeviceGetAttribute(&value, which, handle));
    return value;
  };
  std::array<char, 256> name{};
  ask(driver().cuDeviceGetName(name.data(), name.size() - 1, handle));
  Device opened{name.data(),
                nvidia_target(fmt::format("sm_{}", 10 * attribute(kCapabilityMajor) + attribute(kCapabilityMinor)))};
  size_t memory_bytes = 0;
  ask(driver().cuDeviceTotalMem_v2(&memory_bytes, handle));
  opened.target.cores = attribute(kMultiprocessorCount);
  opened.target.memory("shared").bytes = attribute(kMostSharedBytesOfBlock);
  opened.target.memory("l2").bytes = attribute(kL2Bytes);
  opened.target.memory("global").bytes = static_cast<int64_t>(memory_bytes);
  ask(driver().cuDevicePrimaryCtxRetain(&opened.context, handle));
  // Otherwise freed memory goes back to the system at each synchronisation, and every result would be mapped anew.
  uint64_t kept_bytes = uint64_t{1} << 30;
  Handle pool = nullptr;
  ask(driver().cuDeviceGetDefaultMemPool(&pool, handle));
  ask(driver().cuMemPoolSetAttribute(pool, kPoolReleaseThreshold, &kept_bytes));
  return opened;
}

}  // namespace

void* find_symbol(Handle library, const char* name) {
  void* symbol = dlsym(library, name);
  if (symbol == nullptr) fail("this machine's CUDA is too old: it lacks {}", name);
  return symbol;
}

const Driver& driver() {
  static const Driver loaded = load_driver();
  return loaded;
}

void expect(int status, std::string_view doing) {
  if (status != 0) fail("CUDA could not {}: {}", doing, error_text(driver(), status));
}

const Device& device(int number) {
  static ForkSafeMutex mutex;
  static auto& opened = *new std::map<int, Device>;  // never destroyed, since static tensors are freed on them
  const std::lock_guard lock(mutex);
  const auto found = opened.find(number);
  return (found != opened.end() ? found : opened.emplace(number, open_device(number)).first)->second;
}

OnDevice::OnDevice(int number) { expect(driver_.cuCtxPushCurrent_v2(device(number).context), "use the GPU"); }

OnDevice::~OnDevice() {
  Handle popped = nullptr;
  driver_.cuCtxPopCurrent_v2(&popped);
}

std::shared_ptr<void> owned(int number, Handle handle, std::function<void(Handle)> release) {
  return {handle, [context = device(number).context, release = std::move(release)](Handle released) {
            if (driver().cuCtxPushCurrent_v2(context) != 0) return;
            release(released);
            Handle popped = nullptr;
            driver().cuCtxPopCurrent_v2(&popped);
          }};
}

void synchronise(int device, const Stream& stream) {
  const OnDevice current(device);
  expect(driver().cuStreamSynchronize(stream.handle), "finish the stream's work");
}

void synchronise(int device) {
  const OnDevice current(device);
  expect(driver().cuCtxSynchronize(), "finish the GPU's work");
}

}  // namespace kw::cuda
