#include "runtime/cuda/tensor_maps.h"

#include <algorithm>

#include "runtime/cuda/driver.h"

namespace kw::cuda {

TensorMaps::TensorMaps(const Module& module, const Binding& binding, const PackedArguments& packed) {
  constexpr int64_t kAlignment = 16, kLongestStride = int64_t{1} << 36;
  for (const auto& [index, axes, lines] : module.tensor_maps) {
    const Tensor& tensor = *binding.tensors[index];
    Map& map = maps_.emplace_back(Map{std::ranges::find(packed.addresses, &tensor, &AddressSlot::tensor)->position,
                                      static_cast<int>(size_of(tensor.dtype())), static_cast<unsigned>(axes.size())});
    for (size_t i = 0; i < axes.size(); ++i) {
      // An axis of one element may have any stride.
      const int64_t size = tensor.shape()[axes[i]], stride = size == 1 ? kAlignment : tensor.strides()[axes[i]];
      const bool is_regular =
          i == 0 || (stride > 0 && stride < kLongestStride && stride * map.element_bytes % kAlignment == 0);
      are_possible_ = are_possible_ && size > 0 && size <= INT32_MAX / 2 && is_regular;
      map.sizes.at(i) = size;
      map.strides.at(i) = is_regular ? stride * map.element_bytes : 0;
      map.box.at(i) = i == 0 ? ir::kSwizzleBytes / map.element_bytes : i == 1 ? lines : 1;
    }
  }
}

void TensorMaps::encode(std::vector<int64_t>& arguments) const {
  if (maps_.empty()) return;
  constexpr std::array<uint32_t, kMostMappedAxes> kSteps{1, 1, 1, 1, 1};
  const auto first = arguments.end() - static_cast<ptrdiff_t>(maps_.size() * kTensorMapWords);
  auto next = first;
  const auto add = [&](const Map& map) {
    alignas(8 * kTensorMapWords) std::array<int64_t, kTensorMapWords> words{};
    // NOLINTNEXTLINE(performance-no-int-to-ptr): it was packed as an integer
    void* address = reinterpret_cast<void*>(arguments[map.position]);
    const int status = driver().cuTensorMapEncodeTiled(
        words.data(), map.element_bytes == 1 ? kMapOfBytes : kMapOfHalves, map.rank, address, map.sizes.data(),
        &map.strides[1], map.box.data(), kSteps.data(), 0, kMapSwizzle, kMapPromotion, 0);
    next = std::ranges::copy(words, next).out;
    return status == 0;  // it refuses an address that is not aligned
  };
  first[-1] = are_possible_ && std::ranges::all_of(maps_, add) ? 1 : 0;
}

}  // namespace kw::cuda
