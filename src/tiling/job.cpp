#include "tiling/job.h"

#include "runtime/copy.h"
#include "support/fail.h"

namespace kw::plan {

Job::Job(Target target) : target_(std::move(target)) {
  constexpr int64_t kMaxCores = 4096, kMaxBuffer = int64_t{1} << 40;
  if (target_.vector_cores < 1 || target_.vector_cores > kMaxCores)
    fail("`core_num`, the target's vector cores, must be from 1 to {}, not {}", kMaxCores, target_.vector_cores);
  if (target_.ub_bytes < 1 || target_.ub_bytes > kMaxBuffer)
    fail("`ub_size`, the target's buffer, must be from 1 to 2^40 bytes, not {}", target_.ub_bytes);
}

void compare_fields(const Record& record, const Record& wanted, std::initializer_list<const char*> names,
                    Problems& faults) {
  for (const char* name : names)
    if (record[name] != wanted[name])
      faults.push_back(fmt::format("`{}` is {}, but must be {}", name, io::dump(record.json()[name]),
                                   io::dump(wanted.json()[name])));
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
