#include "fuzz/through_triton.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "backend/backends.h"
#include "backend/driver.h"
#include "backend/triton/module.h"
#include "backend/triton/python.h"
#include "support/files.h"

namespace kw::fuzz {
namespace {

using nlohmann::json;

/// So that small tiles have to be cut too.
constexpr int64_t kSmallUb = 24 << 10;

/// run_module.py, which takes a line of JSON and the bytes of the blocks, and answers likewise.
class ModuleServer {
 public:
  explicit ModuleServer(std::string python) {
    std::array<int, 2> requests{}, replies{};
    if (pipe(requests.data()) != 0 || pipe(replies.data()) != 0) fail("cannot make a pipe");
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, requests[0], STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, replies[1], STDOUT_FILENO);
    posix_spawn_file_actions_addclose(&actions, requests[1]);
    std::string script = KERNWRIGHT_SOURCE_DIR "/tests/fuzz/run_module.py";
    const std::array<char*, 3> arguments{python.data(), script.data(), nullptr};
    const int status = posix_spawnp(&process_, python.c_str(), &actions, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    if (status != 0) fail("cannot run {}", python);
    close(requests[0]);
    close(replies[1]);
    to_ = fdopen(requests[1], "w");
    from_ = fdopen(replies[0], "r");
  }
  ModuleServer(const ModuleServer&) = delete;
  ModuleServer& operator=(const ModuleServer&) = delete;
  ~ModuleServer() {
    std::fclose(to_);
    std::fclose(from_);
    waitpid(process_, nullptr, 0);
  }

  /// Gives the module's error, if it raised one. Only the blocks that are `written` come back.
  std::string run(const json& request, const std::vector<Tensor>& blocks, const std::set<size_t>& written) {
    fmt::print(to_, "{}\n", request.dump());
    for (const Tensor& block : blocks) std::fwrite(block.data(), size_of(block.dtype()), block.count(), to_);
    std::fflush(to_);
    std::string line;
    for (int letter = std::fgetc(from_); letter != '\n'; letter = std::fgetc(from_)) {
      if (letter == EOF) throw std::runtime_error("run_module.py has ended");
      line += static_cast<char>(letter);
    }
    for (const size_t number : written)
      if (const Tensor& block = blocks[number]; std::cmp_not_equal(
              std::fread(block.mutable_data(), size_of(block.dtype()), block.count(), from_), block.count()))
        throw std::runtime_error("run_module.py has ended");
    return json::parse(line).get<std::string>();
  }

 private:
  pid_t process_ = 0;
  std::FILE *to_ = nullptr, *from_ = nullptr;
};

/// The limits of `random` are for a CPU. Where they are tight, so are these, which makes small tiles split as large
/// ones do.
TargetInfo target_like(const TargetInfo& random, const ir::Kernel& kernel, int threads) {
  const bool has_float64 =
      std::ranges::any_of(kernel.values, [](const ir::ValueInfo& each) { return each.type.dtype == f64; });
  TargetInfo target = named_target(threads == 1 || has_float64 ? "sm_90" : "Ascend910B1", "triton").target;
  if (target.architecture == Architecture::nvidia) return target;
  target.cores = target.matrix_cores = threads - 1;
  if (random.memory("l2").bytes <= 1 << 12) target.memory("ub").bytes = kSmallUb;
  return target;
}

}  // namespace

Runner through_triton(const std::string& python) {
  return [server = std::make_shared<ModuleServer>(python)](const ir::Kernel& kernel, const Binding& binding,
                                                           const std::vector<Tensor>& blocks, CompileOptions options,
                                                           int threads) {
    options = {target_like(options.target, kernel, threads), {}, {}, threads == 2};
    find_layouts(kernel, binding, options.layouts);
    triton::Module module(options.target);
    json request;
    try {
      request["function"] = module.add(lower(backend_of(backend_named("triton")), kernel, options));
    } catch (const Error& error) {
      const std::string_view message = error.what();
      for (const std::string_view known :
           {"has no atomic", "has no float64", "is in NZ", "that prints", "cannot allocate"})
        if (message.find(known) != std::string_view::npos) throw Unsupported(std::string(known));
      if (message.find("no tiling fits") != std::string_view::npos && options.target.memory("ub").bytes == kSmallUb)
        throw Unsupported("no tiling fits an eighth of the unified buffer");
      throw;
    }
    request["source"] = module.text("A random kernel.", "");
    std::set<size_t> written;
    const auto described = [&](const Tensor& tensor, bool is_written) {
      json found{
          {"dtype", triton::torch_dtype(tensor.dtype())}, {"shape", tensor.shape()}, {"strides", tensor.strides()}};
      for (size_t number = 0; number < blocks.size(); ++number) {
        const auto offset = static_cast<const char*>(tensor.data()) - static_cast<const char*>(blocks[number].data());
        if (offset < 0 || offset >= blocks[number].count() * size_of(blocks[number].dtype())) continue;
        found["block"] = number;
        found["offset"] = offset / size_of(tensor.dtype());
        if (is_written) written.insert(number);
      }
      return found;
    };
    for (size_t i = 0; i < kernel.parameters.size(); ++i) {
      const int tensor = kernel.parameters[i].tensor;
      json& argument = request["arguments"].emplace_back(json::array());
      if (tensor < 0) {
        const DType dtype = kernel.type(kernel.parameters[i].scalar).dtype;
        argument = is_float(dtype) ? json(binding.scalars[i].real()) : json(binding.scalars[i].integer());
      } else if (binding.tensors[tensor] != nullptr) {
        argument = described(*binding.tensors[tensor], !is_read_only(kernel.tensors[tensor].role));
      }
      for (const Tensor& item : tensor < 0 ? std::span<const Tensor>() : binding.lists[tensor])
        argument.push_back(described(item, false));
    }
    for (const Tensor& block : blocks) request["blocks"].push_back(block.count() * size_of(block.dtype()));
    request["written"] = written;
    const std::string error = server->run(request, blocks, written);
    if (error == "too slow") throw Unsupported("too slow for Triton's interpreter");
    if (!error.empty()) throw Error(error);
  };
}

}  // namespace kw::fuzz
