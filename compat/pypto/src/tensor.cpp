#include <utility>

#include "emitter.h"
#include "variables.h"

namespace npu::tile_fwk {

using namespace detail;

Tensor::Tensor() : Tensor(wrap(nullptr).object_) {}

Tensor::Tensor(DataType dtype, const std::vector<int64_t>& shape, std::string name, TileOpFormat format, Place place)
    : Tensor(dtype, std::vector<SymbolicScalar>(shape.begin(), shape.end()), std::move(name), format, place) {}

Tensor::Tensor(DataType dtype, std::initializer_list<SymbolicScalar> shape, std::string name, TileOpFormat format,
               Place place)
    : Tensor(dtype, std::vector<SymbolicScalar>(shape), std::move(name), format, place) {}

Tensor::Tensor(DataType dtype, const std::vector<SymbolicScalar>& shape, std::string name, TileOpFormat format,
               Place place)
    : Tensor() {
  const auto variable = std::make_shared<Variable>(
      Variable{{dtype, {}, format}, std::move(name), place, object_->scope, usable(shape, place)});
  for (const NodePtr& size : variable->sizes) {
    variable->type.shape.push_back(size->constant.value_or(kDynamic));
    if (variable->type.shape.back() < kDynamic)
      fail_at(place, "a Tensor cannot have the extent {}", variable->type.shape.back());
  }
  object_->variable = variable;
  if (current_recording() != nullptr) declare(variable);
}

Tensor::Tensor(const Tensor& other, Place place) : Tensor() {
  if (other.IsEmpty()) return;
  object_->variable = current_recording() != nullptr ? duplicate(read(other, place), Variable::Link::copy, place)
                                                     : describe(*other.object_->variable);
}

// An operator cannot learn its caller's line, so errors name the line that made the right side.
Tensor& Tensor::operator=(const Tensor& other) {
  if (this == &other) return *this;
  if (current_recording() == nullptr) {
    object_->variable = other.IsEmpty() ? nullptr : describe(*other.object_->variable);
    return *this;
  }
  const Place place = other.IsEmpty() ? open_scopes().back().scope->place : other.object_->variable->place;
  adopt(*this, place);
  assign(object_, other, place);
  return *this;
}

const std::vector<int64_t>& Tensor::GetShape() const {
  static const Shape none;
  return IsEmpty() ? none : object_->variable->type.shape;
}

int32_t Tensor::GetShape(int axis, Place place) const {
  return static_cast<int32_t>(GetShape()[resolve_axis("GetShape", axis, static_cast<int>(Dim()), place)]);
}

std::vector<SymbolicScalar> Tensor::GetValidShape(Place place) const {
  std::vector<SymbolicScalar> valid(GetShape().begin(), GetShape().end());
  if (current_recording() == nullptr) return valid;
  const VariablePtr variable = read(*this, place);
  if (is_surely_full(*variable, place) && !variable->type.is_dynamic()) return valid;
  for (int axis = 0; axis < std::ssize(valid); ++axis) {
    const NodePtr extent = new_leaf(place);
    recording(place).record(place, [=](Emitter& e) { e.bind(extent, e.valid(*variable, axis)); });
    valid[axis] = Access::scalar(extent);
  }
  return valid;
}

DataType Tensor::GetDataType() const { return IsEmpty() ? DT_BOTTOM : object_->variable->type.dtype; }
TileOpFormat Tensor::Format() const { return IsEmpty() ? TileOpFormat::TILEOP_ND : object_->variable->type.format; }
bool Tensor::IsEmpty() const { return object_->variable == nullptr; }
std::string Tensor::GetName() const { return IsEmpty() ? "" : object_->variable->name; }

void Tensor::SetName(const std::string& name) const {
  if (!IsEmpty()) object_->variable->name = name;
}

}  // namespace npu::tile_fwk
