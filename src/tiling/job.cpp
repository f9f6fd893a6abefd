#include "tiling/job.h"

#include "runtime/copy.h"
#include "support/fail.h"

namespace kw::plan {

void compare_fields(const Record& record, const Record& wanted, std::initializer_list<const char*> names,
                    Problems& faults) {
  for (const char* name : names)
    if (record[name] != wanted[name])
      faults.push_back(
          fmt::format("`{}` is {}, but must be {}", name, record.json()[name].dump(), wanted.json()[name].dump()));
}

bool check_range(const Record& record, std::initializer_list<const char*> names, int64_t least, int64_t most,
                 Problems& faults) {
  const size_t before = faults.size();
  for (const char* name : names) {
    const auto [low, high] = std::ranges::minmax(record.field(name).values);
    if (low < least || high > most)
      faults.push_back(
          fmt::format("`{}` has {}, but must be from {} to {}", name, low < least ? low : high, least, most));
  }
  return faults.size() == before;
}

void compare_results(std::string_view name, const Tensor& got, const Tensor& wanted, Problems& problems) {
  const std::string_view bytes = bytes_of(got);
  const auto* first = std::ranges::mismatch(bytes, bytes_of(wanted)).in1;
  if (first == bytes.end()) return;
  const int64_t position = (first - bytes.begin()) / size_of(got.dtype());
  problems.push_back(fmt::format("wrong result: `{}`{} is {}, but the operator gives {}", name,
                                 to_string(index_at(got.shape(), position)), got.get(position), wanted.get(position)));
}

void check_executable(int64_t elements) {
  if (elements > kMostExecuted)
    fail("the job has {} elements, but at most 2^27 are executed; it can still be checked without that", elements);
}

int64_t multiply_saturating(int64_t a, int64_t b) {
  int64_t product = 0;
  return __builtin_mul_overflow(a, b, &product) ? INT64_MAX : product;
}

}  // namespace kw::plan
