#include "runtime/cuda/driver.h"

#include <dlfcn.h>

#include <array>
#include <climits>
#include <map>
#include <mutex>

#include "runtime/fork_safety.h"
#include "support/fail.h"

namespace kw::cuda {
namespace {

/// Of this thread's OnDevice. A launch nests several, and each would cost four calls of the driver.
thread_local int innermost_device = INT_MIN;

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
  ask(driver().cuCtxPushCurrent_v2(opened.context));
  const PoolProperties properties{.device = handle};
  const int of_pool = driver().cuMemPoolCreate(&opened.pool, &properties);
  const int of_stream = driver().cuStreamCreate(&opened.stream, kNonBlockingStream);
  Handle popped = nullptr;
  driver().cuCtxPopCurrent_v2(&popped);
  ask(of_pool);
  ask(of_stream);
  // Otherwise freed memory goes back to the system at each synchronisation, and every result would be mapped anew.
  uint64_t kept_bytes = uint64_t{1} << 30;
  ask(driver().cuMemPoolSetAttribute(opened.pool, kPoolReleaseThreshold, &kept_bytes));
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

int current_device() {
  int number = 0;
  Handle library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  if (library == nullptr) return 0;
  const int status =
      reinterpret_cast<decltype(Driver::cuCtxGetDevice)>(find_symbol(library, "cuCtxGetDevice"))(&number);
  dlclose(library);
  return status == 0 ? number : 0;
}

OnDevice::OnDevice(int number) : number_(number), outer_(innermost_device) {
  if (number_ == outer_) return;
  expect(driver_.cuCtxPushCurrent_v2(device(number).context), "use the GPU");
  driver_.cuThreadExchangeStreamCaptureMode(&capture_mode_);
  innermost_device = number;
}

OnDevice::~OnDevice() {
  if (number_ == outer_) return;
  innermost_device = outer_;
  driver_.cuThreadExchangeStreamCaptureMode(&capture_mode_);
  Handle popped = nullptr;
  driver_.cuCtxPopCurrent_v2(&popped);
}

std::shared_ptr<void> owned(int number, Handle handle, std::function<void(Handle)> release) {
  return {handle, [number, release = std::move(release)](Handle released) {
            try {
              const OnDevice current(number);
              release(released);
            } catch (const Error&) {
              return;
            }
          }};
}

std::shared_ptr<void> new_event(int device, unsigned flags) {
  const OnDevice current(device);
  Handle made = nullptr;
  expect(driver().cuEventCreate(&made, flags), "make an event");
  return owned(device, made, driver().cuEventDestroy_v2);
}

void synchronise(int device) {
  const OnDevice current(device);
  expect(driver().cuCtxSynchronize(), "finish the GPU's work");
}

}  // namespace kw::cuda
