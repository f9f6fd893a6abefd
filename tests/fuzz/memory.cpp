#include "fuzz/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "ir/ir.h"
#include "numeric/fractal_nz.h"
#include "runtime/tensor_access.h"
#include "support/random.h"

namespace kw::fuzz {
namespace {

using Kind = TensorSpec::Kind;

Number wild_number(Random& random, DType dtype) {
  static constexpr std::array kReals{0.0,   -0.0,     HUGE_VAL, -HUGE_VAL, double{NAN}, 0.5,    -1.5, 2.5,
                                     127.5, -128.5,   65520.0,  0x1p31,    -0x1p31,     0x1p63, 3e38, 1e-40,
                                     -6e-8, 0x1.01p0, 0x1p32,   0x1p64,    1e300,       1e-310};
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

void fill(const Tensor& block, Kind kind, Random& random) {
  auto* bytes = static_cast<std::byte*>(block.mutable_data());
  const DType dtype = block.dtype();
  const int64_t size = size_of(dtype), period = std::min<int64_t>(block.count(), 1009);
  // A negative number would wrap to a huge one, and float sums of those depend on their order.
  const int64_t least = kind_of(dtype) == kind_of(DType::uint8) ? 0 : -3;
  for (int64_t i = 0; i < period; ++i)
    write_number(bytes + i * size, dtype,
                 kind == Kind::tame || kind == Kind::item ? number_from_integer(random.integer(least, 3), dtype)
                                                          : wild_number(random, dtype));
  for (int64_t i = period; i < block.count(); i += period)
    std::memcpy(bytes + i * size, bytes, std::min(period, block.count() - i) * size);
}

/// For a tensor that is never read.
Tensor stand_in(const TensorSpec& spec, const Shape& shape) {
  static const int64_t element = 0;
  return Tensor::view(&element, spec.dtype, shape, Shape(shape.size(), 0));
}

}  // namespace

std::vector<bool> tensors_in_use(const ir::Kernel& kernel) {
  std::vector<bool> used(kernel.tensors.size());
  ir::walk(kernel.body, [&](const ir::Op& op) {
    if (op.tensor >= 0) used[kernel.root(op.tensor)] = true;
  });
  return used;
}

Memory::Memory(const RandomKernel& generated) : is_plain_(generated.is_for_triton) {
  const ir::Kernel& kernel = KernelAccess::ir(generated.kernel);
  const std::vector<bool> used = tensors_in_use(kernel);
  Random seeds(generated.seed);
  std::optional<Tensor> last;
  for (const TensorSpec& spec : generated.tensors) {
    const auto own_seed = static_cast<uint64_t>(seeds.integer(0, INT32_MAX));
    const auto info = std::ranges::find(kernel.tensors, spec.name, &ir::TensorInfo::name);
    if (last && (spec.kind == Kind::alias || spec.kind == Kind::unused))
      last = spec.kind == Kind::alias ? *last : stand_in(spec, last->shape());
    else if (spec.kind == Kind::result || (info != kernel.tensors.end() && used[info - kernel.tensors.begin()]))
      last = make(spec, own_seed);
    else
      last = stand_in(spec, spec.shape);
    tensors_[spec.name].push_back(*last);
  }
  for (const ir::Parameter& parameter : kernel.parameters) {
    if (!parameter.is_tensor()) {
      arguments.emplace_back(generated.integers.at(kernel[parameter.scalar].name));
      continue;
    }
    const ir::TensorInfo& info = kernel.tensors[parameter.tensor];
    const std::vector<Tensor>& given = tensors_.at(info.name);
    arguments.push_back(info.role == ir::Role::list ? Argument(given) : Argument(given[0]));
  }
}

Tensor Memory::make(const TensorSpec& spec, uint64_t seed) {
  constexpr int64_t kMargin = 70;  // catches stray writes at the other end
  Random random(seed);
  const int64_t c0 =
      spec.kind != Kind::item && !is_plain_ && random.chance(0.15) ? int64_t{2} << random.integer(0, 5) : 0;
  const Shape shape = c0 > 0 ? nz::storage_shape(spec.shape, c0) : spec.shape;
  Shape strides = c0 > 0 ? nz_strides(spec, shape, random) : random_strides(spec, random);
  for (int64_t& stride : strides) stride = is_plain_ ? std::abs(stride) : stride;
  const bool ends_at_guard = random.chance(0.75);
  int64_t before = ends_at_guard ? kMargin : 0, after = 1 + kMargin - before;
  for (size_t axis = 0; axis < strides.size(); ++axis)
    (strides[axis] < 0 ? before : after) += std::abs(strides[axis]) * std::max<int64_t>(shape[axis] - 1, 0);
  const Tensor block = blocks.emplace_back(guarded_block(spec.dtype, before + after, ends_at_guard));
  fill(block, spec.kind, random);
  Tensor view = TensorAccess::shifted(block, before, shape, strides);
  if (c0 == 0) return view;
  const Tensor nz = TensorAccess::from_storage(view, spec.shape);
  return spec.kind != Kind::result && random.chance(0.4) ? nz.transposed() : nz;
}

Tensor Memory::guarded_block(DType dtype, int64_t count, bool ends_at_guard) {
  constexpr int64_t kGuard = 1 << 20, kLargestPage = 1 << 16;
  const int64_t bytes = count * size_of(dtype), room = round_up(bytes, kLargestPage), whole = room + 2 * kGuard;
  void* mapping = mmap(nullptr, whole, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) throw std::bad_alloc();
  mappings_.emplace_back(mapping, [=](void* start) { munmap(start, whole); });
  std::byte* start = static_cast<std::byte*>(mapping) + kGuard;
  if (mprotect(start, room, PROT_READ | PROT_WRITE) != 0) throw std::bad_alloc();
  return Tensor::view(start + (ends_at_guard ? room - bytes : 0), dtype, {count});
}

}  // namespace kw::fuzz
