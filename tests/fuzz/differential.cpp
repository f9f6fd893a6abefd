#include "fuzz/differential.h"

#include <cmath>
#include <numeric>

#include "backend/interp/interpreter.h"
#include "compiler/choices.h"
#include "compiler/pipeline.h"
#include "fuzz/random_kernel.h"
#include "ir/text.h"
#include "numeric/fractal_nz.h"
#include "numeric/random.h"
#include "runtime/tensor_access.h"

namespace kw::fuzz {
namespace {

using Kind = TensorSpec::Kind;

Number wild_number(Random& random, DType dtype) {
  static constexpr std::array kReals{0.0,    -0.0,    HUGE_VAL, -HUGE_VAL, double{NAN}, 0.5,  -1.5,  2.5,   127.5,
                                     -128.5, 65520.0, 0x1p31,   -0x1p31,   0x1p63,      3e38, 1e-40, -6e-8, 0x1.01p0};
  static constexpr std::array<int64_t, 10> kIntegers{0,         -1,       7, 8, 32, 64, 0x1010001, 0x101000000000001,
                                                     INT32_MIN, INT64_MIN};
  const int64_t choice = random.integer(0, 9);
  if (is_float(dtype)) return number_from_real(choice < 2 ? random.pick(kReals) : random.real(-300, 300), dtype);
  if (dtype == boolean) return Number::of_integer(choice % 2);
  const int64_t limit = choice < 5 ? 40 : INT64_MAX / 4;
  return number_from_integer(choice < 2 ? random.pick(kIntegers) : random.integer(-limit, limit), dtype);
}

/// A source's elements overlap, which keeps a huge tensor small. A result's are permuted, padded, spaced or reversed.
Shape random_strides(const TensorSpec& spec, Random& random) {
  std::vector<size_t> order(spec.shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  if (random.chance(0.3)) random.shuffle(order);
  Shape strides(order.size());
  int64_t next = random.chance(0.85) ? 1 : 2;
  for (const size_t axis : order) {
    strides[axis] = random.chance(0.05) ? -next : next;
    next = spec.kind == Kind::result ? next * std::max<int64_t>(spec.shape[axis], 1) + random.integer(0, 2)
                                     : random.integer(2, 7);
  }
  return strides;
}

/// The same for the storage of an NZ tensor, whose blocks keep their shape.
Shape nz_strides(const TensorSpec& spec, const Shape& stored, Random& random) {
  Shape strides = row_major_strides(stored);
  for (size_t axis = 0; axis + 3 < strides.size() && spec.kind != Kind::result; ++axis)
    strides[axis] = random.integer(2, 7);
  return strides;
}

struct Memory {
  std::vector<Tensor> blocks;
  std::vector<Tensor> views;
};

/// The same seed gives the same contents.
Memory make_memory(const RandomKernel& generated, uint64_t seed) {
  constexpr int64_t kMargin = 70;  // catches stray writes
  Random random(seed);
  Memory memory;
  for (const TensorSpec& spec : generated.tensors) {
    if (spec.kind == Kind::alias || spec.kind == Kind::unused) {
      const Tensor result = memory.views.back();
      memory.views.push_back(spec.kind == Kind::alias ? result : Tensor::zeros(spec.dtype, result.shape()));
      continue;
    }
    const int64_t c0 = random.chance(0.15) ? int64_t{2} << random.integer(0, 5) : 0;
    const Shape shape = c0 > 0 ? nz::storage_shape(spec.shape, c0) : spec.shape;
    const Shape strides = c0 > 0 ? nz_strides(spec, shape, random) : random_strides(spec, random);
    int64_t before = kMargin;
    int64_t after = kMargin;
    for (size_t axis = 0; axis < strides.size(); ++axis)
      (strides[axis] < 0 ? before : after) += std::abs(strides[axis]) * shape[axis];
    const Tensor& block = memory.blocks.emplace_back(Tensor::zeros(spec.dtype, {before + after}));
    auto* bytes = static_cast<std::byte*>(block.mutable_data());
    const int64_t size = size_of(spec.dtype);
    const int64_t period = std::min<int64_t>(block.count(), 1009);
    for (int64_t i = 0; i < period; ++i)
      write_number(bytes + i * size, spec.dtype,
                   spec.kind == Kind::tame ? number_from_integer(random.integer(-3, 3), spec.dtype)
                                           : wild_number(random, spec.dtype));
    for (int64_t i = period * size; i < block.count() * size; ++i) bytes[i] = bytes[i - period * size];
    const Tensor view = Tensor::view(bytes + before * size, spec.dtype, shape, strides);
    memory.views.push_back(c0 > 0 ? TensorAccess::from_storage(view, spec.shape) : view);
    if (c0 > 0 && spec.kind != Kind::result && random.chance(0.4))
      memory.views.back() = memory.views.back().transposed();
  }
  return memory;
}

/// Tiny caches make small tiles split and block as large ones do.
CpuTarget random_target(const Kernel& kernel, Random& random) {
  CpuTarget target = host_target(random.chance(0.3) ? "" : random.pick(instruction_set_names()));
  if (random.chance(0.6)) {
    target.l1_bytes = int64_t{1} << random.integer(6, 12);
    target.l2_bytes = int64_t{1} << random.integer(9, 15);
    target.streamed_bytes = 0;
  }
  if (random.chance(0.5)) target.work_worth_sharing = 0;
  const SearchSpace space({kernel, target}, {});
  Choices choices;
  for (const auto& [name, settings] : space.knobs())
    if (!settings.empty() && random.chance(0.15))
      choices[name] = std::next(settings.begin(), random.integer(0, std::ssize(settings) - 1))->first;
  return space.variant(choices).target;
}

/// Gives the error, if there is one.
template <typename Run>
std::string attempt(const RandomKernel& generated, const Memory& memory, const Run& run) {
  std::vector<Argument> arguments(memory.views.begin(), memory.views.end());
  arguments.insert(arguments.end(), generated.integers.begin(), generated.integers.end());
  Binding binding;
  bind_arguments(KernelAccess::ir(generated.kernel), arguments, binding);
  try {
    run(binding);
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

/// Calls `visit` for each element that differs. All NaNs are alike.
template <typename Visit>
void for_each_difference(const Memory& a, const Memory& b, const Visit& visit) {
  for (size_t block = 0; block < a.blocks.size(); ++block) {
    const Tensor& x = a.blocks[block];
    const Tensor& y = b.blocks[block];
    const int64_t size = size_of(x.dtype());
    const auto* left = static_cast<const std::byte*>(x.data());
    const auto* right = static_cast<const std::byte*>(y.data());
    for (int64_t i = 0; i < x.count(); ++i, left += size, right += size)
      if (!std::equal(left, left + size, right) && !(std::isnan(x.get(i)) && std::isnan(y.get(i)))) visit(block, i);
  }
}

}  // namespace

void run_in_process(const ir::Kernel& kernel, const Binding& binding, const std::vector<Tensor>& /*blocks*/,
                    CpuTarget target, int threads) {
  Layouts layouts;
  find_layouts(kernel, binding, layouts);
  launch(*cpu::load_object(generate_code(kernel, layouts, target, cpu::Format::object)), kernel, binding, threads);
}

Outcome compare_back_ends(uint64_t seed, const Runner& run) {
  const RandomKernel generated = random_kernel(seed);
  const ir::Kernel& kernel = KernelAccess::ir(generated.kernel);
  // The compiled side goes by way of the text form, which is thereby tested too.
  const std::string text = generated.kernel.text();
  const ir::Kernel parsed = ir::parse(text, "random");
  if (ir::print(parsed) != text) return {"the text form changed when it was read back"};

  Random random(~seed);
  const CpuTarget target = random_target(generated.kernel, random);
  const auto threads = static_cast<int>(random.integer(1, 5));
  const Memory wanted = make_memory(generated, seed);
  const Memory got = make_memory(generated, seed);
  const std::string wanted_error =
      attempt(generated, wanted, [&](const Binding& binding) { interp::run(kernel, binding, false); });
  const std::string got_error =
      attempt(generated, got, [&](const Binding& binding) { run(parsed, binding, got.blocks, target, threads); });

  Outcome outcome{"", !wanted_error.empty()};
  if (wanted_error != got_error)
    outcome.difference = fmt::format("the errors differ:\n  {}\n  {}", wanted_error, got_error);
  if (outcome.raised || !got_error.empty()) return outcome;
  for_each_difference(wanted, got, [&](size_t block, int64_t i) {
    if (outcome.difference.empty())
      outcome.difference = fmt::format("element {} of memory block {} is {}, but the interpreter gives {}", i, block,
                                       got.blocks[block].get(i), wanted.blocks[block].get(i));
  });
  for_each_difference(wanted, make_memory(generated, seed),
                      [&](size_t /*block*/, int64_t /*i*/) { ++outcome.changed; });
  return outcome;
}

}  // namespace kw::fuzz
