#include "compiler/gpu_code.h"

#include "compiler/disk_cache.h"
#include "compiler/pipeline.h"
#include "runtime/cuda/driver.h"
#include "runtime/cuda/nvrtc.h"
#include "runtime/interruption.h"

namespace kw {

std::shared_ptr<const cuda::Executable> GpuCode::executable(int device, const Layouts& layouts) {
  std::unique_lock lock(mutex_);
  for (const auto& [made_for, code] : pieces_)
    if (code->device == device && made_for == layouts) return code;
  lock.unlock();  // so that compiling can be interrupted
  const GpuTarget& target = cuda::device(device).target;
  // Writing the source takes little time beside compiling it, so it serves as the key.
  cuda::Module module =
      result_of_compilation([kernel = kernel_, layouts, target] { return generate_code(kernel, layouts, target); });
  const std::string key = fmt::format("nvrtc {} sm_{}\n{}", cuda::nvrtc_version(), target.architecture, module.source);
  std::optional<std::string> cubin = disk_.find(key);
  ++(cubin ? loaded : compiled);
  if (!cubin) {
    cubin = result_of_compilation(
        [source = module.source, target] { return cuda::compile_source(source, target.architecture).cubin; });
    disk_.save(key, *cubin);
  }
  lock.lock();
  scratch_bytes = std::max(scratch_bytes.load(), module.shared_bytes + module.block_bytes);
  return pieces_.emplace_back(layouts, std::make_shared<const cuda::Executable>(std::move(module), *cubin, device))
      .second;
}

}  // namespace kw
