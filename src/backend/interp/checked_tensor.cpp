#include "backend/interp/checked_tensor.h"

#include <algorithm>
#include <cstring>

#include "numeric/index_range.h"
#include "runtime/tensor_access.h"

namespace kw::interp {
namespace {

constexpr std::string_view kTwoWrites = "is written by two", kReadOfWritten = "is read here and written by another",
                           kWriteOfRead = "is written here and read by another";

}  // namespace

using ir::Role;

CheckedTensor::CheckedTensor(const ir::TensorInfo& info, Tensor tensor, int64_t grain, Clock& clock)
    : info_(&info),
      role_(info.role),
      tensor_(std::move(tensor)),
      grain_(grain),
      clock_(&clock),
      histories_(std::make_shared<std::vector<History>>(
          is_read_only(role_) ? 0 : tensor_.count() * (size_of(info.dtype) / grain))) {}

CheckedTensor CheckedTensor::viewed_as(const ir::TensorInfo& view, const Shape& shape) const {
  CheckedTensor other = *this;
  other.info_ = &view;
  other.tensor_ = TensorAccess::restrided(TensorAccess::retyped(tensor_, view.dtype), shape, row_major_strides(shape));
  return other;
}

const std::byte* CheckedTensor::address(const Shape& index) const {
  return static_cast<const std::byte*>(tensor_.data()) + size_of(info_->dtype) * TensorAccess::offset(tensor_, index);
}

void CheckedTensor::replace(const Shape& index, Number value) {
  auto* const start = static_cast<std::byte*>(tensor_.mutable_data());
  write_number(start + (address(index) - start), info_->dtype, value);
}

std::span<CheckedTensor::History> CheckedTensor::histories(const Shape& index) const {
  if (is_read_only(role_)) return {};
  int64_t position = 0;
  for (size_t axis = 0; axis < index.size(); ++axis) position = position * shape()[axis] + index[axis];
  const int64_t grains = size_of(info_->dtype) / grain_;
  return std::span(*histories_).subspan(position * grains, grains);
}

void CheckedTensor::require_written(const Shape& index, const History& past, const ir::Location& location) const {
  if (past.written == 0 && role_ != Role::inout)
    ir::fail_at(location, "`{}`{} is read before it is written; store it first{}", info_->name, to_string(index),
                role_ == Role::output ? ", or declare the tensor with inout()" : "");
}

void CheckedTensor::require_ordered(const Shape& index, int64_t time, std::string_view what,
                                    const ir::Location& location) const {
  if (!clock_->concurrent(time)) return;
  const bool is_pair = what == kTwoWrites;
  if (clock_->in_program())
    ir::fail_at(location, "`{}`{} {} program{}; use atomics, a lock, or two launches", info_->name, to_string(index),
                what, is_pair ? "s" : "");
  ir::fail_at(location, "`{}`{} {} parallel iteration{}", info_->name, to_string(index), what,
              is_pair ? "s; give each its own place, or use range()" : "; use range(), or two stages");
}

Number CheckedTensor::read(const Shape& index, const ir::Location& location) {
  for (History& past : histories(index)) {
    require_written(index, past, location);
    for (const int64_t time : {past.written, past.updated}) require_ordered(index, time, kReadOfWritten, location);
    // A read by another iteration is the one to remember, in case this iteration goes on to write.
    if (!clock_->concurrent(past.read)) past.read = clock_->now();
  }
  return read_number(address(index), info_->dtype);
}

void CheckedTensor::write(const Shape& index, Number value, int cause, const ir::Location& location) {
  // No program can tell when another stores the value that is there already.
  const bool is_harmless = clock_->in_program() && read_number(address(index), info_->dtype) == value;
  for (History& past : histories(index)) {
    require_ordered(index, past.updated, kTwoWrites, location);
    if (!is_harmless) {
      require_ordered(index, past.written, kTwoWrites, location);
      require_ordered(index, past.read, kWriteOfRead, location);
    }
    past.written = clock_->now();
    past.cause = cause;
  }
  replace(index, value);
}

int CheckedTensor::cause(const Shape& index) const {
  int cause = 0;
  for (const History& past : histories(index)) cause = std::max(cause, past.cause);
  return cause;
}

bool CheckedTensor::is_marked_unwritten(const Shape& index) const {
  // A NaN in every float of 16 bits or more. In a narrow integer it would be too likely a value.
  constexpr uint64_t kMark = 0x7FF5'7FF5'7FF5'7FF5;
  const int64_t bytes = size_of(info_->dtype);
  return bytes >= (is_float(info_->dtype) ? 2 : 4) && std::memcmp(address(index), &kMark, bytes) == 0 &&
         std::ranges::all_of(histories(index), [](const History& past) { return past.written + past.updated == 0; });
}

Number CheckedTensor::update(const Shape& index, const std::function<Number(Number)>& next,
                             const ir::Location& location) {
  for (History& past : histories(index)) {
    require_written(index, past, location);
    require_ordered(index, past.written, kTwoWrites, location);
    require_ordered(index, past.read, kWriteOfRead, location);
    if (!clock_->concurrent(past.updated)) past.updated = clock_->now();
  }
  const Number old = read_number(address(index), info_->dtype);
  replace(index, next(old));
  return old;
}

void CheckedTensor::synchronise(const Shape& index, bool learns) {
  Clock::Release& released = histories(index)[0].released;
  released = clock_->synchronise(released, learns);
}

void CheckedTensor::check_complete() const {
  if (info_->role != Role::output) return;
  for_each_index(shape(), [&](const Shape& index) {
    if (std::ranges::count(histories(index), 0, &History::written) > 0)
      ir::fail_at(info_->location, "output `{}`{} is never written; if that is meant, declare the tensor with inout()",
                  info_->name, to_string(index));
  });
}

}  // namespace kw::interp
