#include "ops/framework/parallel.h"

#include <atomic>
#include <exception>

#include "numeric/dtype.h"
#include "numeric/index_range.h"
#include "numeric/number.h"
#include "runtime/copy.h"
#include "runtime/cpu/launch.h"
#include "runtime/cpu/threads.h"
#include "runtime/float_mode.h"

namespace kw::ops {
namespace {

void for_each_range(int64_t count, const std::function<void(int64_t begin, int64_t end)>& body) {
  constexpr int64_t kRangesPerThread = 32;
  const auto threads = static_cast<int>(std::min<int64_t>(threads_to_use(0), count));
  if (threads == 0) return;
  if (threads == 1) return body(0, count);
  const int64_t step = ceil_div(count, threads * kRangesPerThread);
  std::vector<std::exception_ptr> errors(ceil_div(count, step));
  std::atomic<int64_t> next = 0;
  run_on_each_thread(threads, [&] {
    const DefaultFloatMode mode;
    for (int64_t range = next++; range < std::ssize(errors); range = next++) {
      try {
        body(range * step, std::min((range + 1) * step, count));
      } catch (...) {
        errors[range] = std::current_exception();
      }
    }
  });
  for (const std::exception_ptr& error : errors)
    if (error) std::rethrow_exception(error);
}

}  // namespace

void parallel_for(int64_t count, const std::function<void(int64_t)>& body) {
  for_each_range(count, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) body(i);
  });
}

void parallel_for_each_index(const Shape& shape, const std::function<void(const Shape&)>& body) {
  for_each_range(element_count(shape), [&](int64_t begin, int64_t end) {
    Shape index = index_at(shape, begin);
    for (int64_t i = begin; i < end; ++i) {
      body(index);
      for (size_t axis = shape.size(); axis > 0 && ++index[axis - 1] == shape[axis - 1];) index[--axis] = 0;
    }
  });
}

std::vector<double> values_of(const Tensor& tensor) {
  const Tensor dense = is_dense(tensor) ? to_host(tensor) : dense_copy(to_host(tensor));
  const DType dtype = tensor.dtype();
  const int64_t bytes = size_of(dtype);
  // Decoding is slow, so a large tensor of a narrow type looks its values up.
  std::vector<double> table(bytes <= 2 && tensor.count() > 1 << 16 ? 1 << 8 * bytes : 0);
  for (size_t bits = 0; bits < table.size(); ++bits) table[bits] = to_double(from_bits(bits, dtype), dtype);
  std::vector<double> values(tensor.count());
  for_each_range(tensor.count(), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const uint8_t* element = static_cast<const uint8_t*>(dense.data()) + i * bytes;
      values[i] = table.empty() ? to_double(read_number(element, dtype), dtype)
                                : table[bytes == 1 ? element[0] : element[0] | element[1] << 8];
    }
  });
  return values;
}

}  // namespace kw::ops
