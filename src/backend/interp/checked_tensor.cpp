#include "backend/interp/checked_tensor.h"

#include <algorithm>

#include "ir/evaluate.h"
#include "numeric/index_range.h"
#include "runtime/tensor_access.h"

namespace kw::interp {

using ir::Role;

bool Clock::concurrent(int64_t time) const {
  return std::ranges::any_of(loops_,
                             [&](const Loop& loop) { return loop.start <= time && time < loop.iteration_start; });
}

CheckedTensor::CheckedTensor(const ir::TensorInfo& info, Tensor tensor)
    : info_(&info),
      role_(info.role),
      tensor_(std::move(tensor)),
      histories_(std::make_shared<std::vector<History>>(is_read_only(role_) ? 0 : tensor_.count())) {}

CheckedTensor CheckedTensor::reshaped(const ir::TensorInfo& view, const Shape& shape) const {
  CheckedTensor other = *this;
  other.info_ = &view;
  other.tensor_ = TensorAccess::restrided(tensor_, shape, row_major_strides(shape));
  return other;
}

int64_t CheckedTensor::byte_offset(const Shape& index) const {
  return size_of(info_->dtype) * TensorAccess::offset(tensor_, index);
}

CheckedTensor::History& CheckedTensor::history(const Shape& index) {
  int64_t position = 0;
  for (size_t axis = 0; axis < index.size(); ++axis) position = position * shape()[axis] + index[axis];
  return histories_->at(position);
}

void CheckedTensor::require_written(const Shape& index, const ir::Location& location) {
  if (history(index).written == 0 && role_ != Role::inout)
    ir::fail_at(location, "`{}`{} is read before it is written; store it first{}", info_->name, to_string(index),
                role_ == Role::output ? ", or declare the tensor with inout()" : "");
}

Number CheckedTensor::read(const Shape& index, const Clock& clock, const ir::Location& location) {
  if (!is_read_only(role_)) {
    require_written(index, location);
    History& past = history(index);
    if (clock.concurrent(past.written) || clock.concurrent(past.updated))
      ir::fail_at(location, "`{}`{} is read here and written by another parallel iteration; use range(), or two stages",
                  info_->name, to_string(index));
    // A read by another iteration is the one to remember, in case this iteration goes on to write.
    if (!clock.concurrent(past.read)) past.read = clock.now();
  }
  return read_number(static_cast<const std::byte*>(tensor_.data()) + byte_offset(index), info_->dtype);
}

void CheckedTensor::require_unshared(const Shape& index, int64_t written, const Clock& clock,
                                     const ir::Location& location) {
  if (clock.concurrent(written))
    ir::fail_at(location, "`{}`{} is written by two parallel iterations; give each its own place, or use range()",
                info_->name, to_string(index));
  if (clock.concurrent(history(index).read))
    ir::fail_at(location, "`{}`{} is written here and read by another parallel iteration; use range(), or two stages",
                info_->name, to_string(index));
}

void CheckedTensor::write(const Shape& index, Number value, const Clock& clock, const ir::Location& location) {
  History& past = history(index);
  require_unshared(index, clock.concurrent(past.updated) ? past.updated : past.written, clock, location);
  past.written = clock.now();
  write_number(static_cast<std::byte*>(tensor_.mutable_data()) + byte_offset(index), info_->dtype, value);
}

void CheckedTensor::update(const Shape& index, ir::Opcode combiner, Number value, const Clock& clock,
                           const ir::Location& location) {
  History& past = history(index);
  require_written(index, location);
  require_unshared(index, past.written, clock, location);
  if (!clock.concurrent(past.updated)) past.updated = clock.now();
  std::byte* element = static_cast<std::byte*>(tensor_.mutable_data()) + byte_offset(index);
  write_number(element, info_->dtype, ir::evaluate(combiner, info_->dtype, read_number(element, info_->dtype), value));
}

void CheckedTensor::check_complete() const {
  if (info_->role != Role::output) return;
  size_t position = 0;
  for_each_index(shape(), [&](const Shape& index) {
    if (histories_->at(position++).written == 0)
      ir::fail_at(info_->location, "output `{}`{} is never written; if that is meant, declare the tensor with inout()",
                  info_->name, to_string(index));
  });
}

}  // namespace kw::interp
