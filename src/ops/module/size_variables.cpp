// A signature such as "F[..., d]" names its sizes. One such as "F[*]" does not, so the operator is asked which axes of
// equal or proportional sizes it wants to change together, such as the inner sizes of a matmul.
#include "ops/module/size_variables.h"

#include <bit>
#include <numeric>

#include "numeric/dtype.h"
#include "support/fail.h"

namespace kw::ops {
namespace {

/// Equal sizes, the two halves of a gate, and the blocks of NZ storage and of scales.
constexpr auto kRatios =
    std::to_array<std::pair<int64_t, int64_t>>({{1, 1}, {2, 1}, {1, 16}, {1, 32}, {1, 64}, {1, 128}});
constexpr size_t kMostRelatedAxes = 9;

int64_t scaled(int64_t size, const std::pair<int64_t, int64_t>& ratio) {
  return ceil_div(size * ratio.first, ratio.second);
}

/// Each choice of some of `count` things, as bits, from the fewest. If they are many, only none and all.
std::vector<uint64_t> subsets_of(size_t count) {
  if (count > kMostRelatedAxes) return {0, UINT64_MAX};
  std::vector<uint64_t> subsets(size_t{1} << count);
  std::iota(subsets.begin(), subsets.end(), 0);
  std::ranges::stable_sort(subsets, {}, [](uint64_t subset) { return std::popcount(subset); });
  return subsets;
}

}  // namespace

SizeVariables::SizeVariables(const Dispatcher& dispatcher, InputTypes inputs, const DryRun& own)
    : dispatcher_(dispatcher), inputs_(std::move(inputs)) {
  for (const Declaration& declared : dispatcher.op.inputs) {
    for (size_t item = 0; declared.is_list || item == 0; ++item) {
      const std::string name = declared.name + (declared.is_list ? std::to_string(item) : "");
      if (!inputs_.contains(name)) break;
      if (!declared.has_any_shape) declared_[name] = &declared;
      for (size_t axis = 0; declared.has_any_shape && axis < inputs_.at(name).shape.size(); ++axis)
        axes_.push_back({name, axis});
    }
  }
  add_named(own);
  for (size_t variable = 0; variable < named_count_; ++variable) tie(variable, own);
  for (Axis& axis : axes_) {
    if (axis.variable) continue;
    axis.variable = names.size();
    names.push_back(fmt::format("{}_dim{}", axis.input, axis.index));
    own_values.push_back(size_of(axis));
    tie(names.size() - 1, own);
  }
}

void SizeVariables::add_named(const DryRun& own) {
  const auto add = [&](const std::string& name) {
    const auto value = static_cast<int64_t>(own.sizes.at(name));
    const Attribute* attribute = find_named(dispatcher_.op.attributes, name);
    if (attribute != nullptr && attribute->type == Attribute::Type::size) {
      attributes_[name] = value;
    } else if (std::ranges::count(names, name) == 0) {
      names.push_back(name);
      own_values.push_back(value);
    }
  };
  for (const Declaration& declared : dispatcher_.op.inputs) {
    if (!declared_.contains(declared.name + (declared.is_list ? "0" : ""))) continue;
    if (declared.has_leading_axes) add("t");
    for (const Formula& size : declared.sizes) std::ranges::for_each(size.names(), add);
  }
  named_count_ = names.size();
}

/// Ties the fewest axes to a variable that let it change.
void SizeVariables::tie(size_t variable, const DryRun& own) {
  const int64_t value = own_values[variable];
  std::vector<std::pair<Axis*, Ratio>> related;
  for (Axis& axis : axes_) {
    const auto* ratio = std::ranges::find(kRatios, size_of(axis), [&](const Ratio& by) { return scaled(value, by); });
    if (!axis.variable && ratio != kRatios.end() && (size_of(axis) > 1 || ratio == kRatios.begin()))
      related.emplace_back(&axis, *ratio);
  }
  if (related.size() > kMostRelatedAxes)
    std::erase_if(related, [](const auto& each) { return each.second != kRatios[0]; });
  const auto choose = [&](uint64_t subset) {
    for (size_t i = 0; i < related.size(); ++i) {
      const auto [axis, ratio] = related[i];
      axis->variable = (subset >> i % 64 & 1) != 0 ? std::optional(variable) : std::nullopt;
      axis->ratio = axis->variable ? ratio : kRatios[0];
    }
  };
  for (const uint64_t subset : subsets_of(related.size())) {
    choose(subset);
    if (can_change(variable, own)) return;
  }
  choose(0);
}

bool SizeVariables::can_change(size_t variable, const DryRun& own) const {
  const int64_t value = own_values[variable];
  return std::ranges::any_of(Shape{2 * value, value / 2}, [&](int64_t other) {
    Shape values = own_values;
    values[variable] = other;
    try {
      return other > 0 && own.covers(dispatcher_.run(inputs_at(values)));
    } catch (const Error&) {
      return false;
    }
  });
}

InputTypes SizeVariables::inputs_at(const Shape& values) const {
  Bindings bindings;
  for (const auto& [name, value] : attributes_) bindings.bind(name, value);
  for (size_t variable = 0; variable < named_count_; ++variable) bindings.bind(names[variable], values[variable]);
  if (const std::optional<int64_t> rows = bindings.size("t")) bindings.leading = {*rows};
  InputTypes inputs = inputs_;
  for (const auto& [name, declared] : declared_) inputs.at(name).shape = declared->shape(bindings);
  for (const Axis& axis : axes_)
    if (axis.variable) inputs.at(axis.input).shape[axis.index] = scaled(values[*axis.variable], axis.ratio);
  return inputs;
}

}  // namespace kw::ops
