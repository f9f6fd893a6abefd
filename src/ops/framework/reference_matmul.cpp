// The matmul that every reference uses: sums in double precision, in the order of K, on all cores.
#include "numeric/fractal_nz.h"
#include "ops/framework/reference.h"

namespace kw::ops {
namespace {

/// So many columns of `b` stay in the cache while the rows of `a` pass them.
constexpr int64_t kReferenceBlock = 16;
/// Products of int8 are summed this many at a time, in a loop that compilers vectorise.
constexpr int64_t kIntegerRun = 256;

/// The rows of `a` or the columns of `b`, each contiguous, and padded with zeros to `pitch`.
template <typename Number>
std::vector<Number> lines_along_k(int64_t count, int64_t k, int64_t pitch, const Element& element) {
  std::vector<Number> lines(count * pitch);
  parallel_for(ceil_div(count, kReferenceBlock), [&](int64_t block) {
    for (int64_t p = 0; p < k; ++p)
      for (int64_t line = block * kReferenceBlock; line < std::min((block + 1) * kReferenceBlock, count); ++line)
        lines[line * pitch + p] = static_cast<Number>(element(line, p));
  });
  return lines;
}

void add_products(std::span<Sum> sums, const double* row, const double* columns, int64_t k, int64_t pitch) {
  Sum::add_to_each(sums, k, [&](int64_t p, int64_t j) { return row[p] * columns[j * pitch + p]; });
}

void add_products(std::span<Sum> sums, const int16_t* row, const int16_t* columns, int64_t k, int64_t pitch) {
  for (int64_t j = 0; j < std::ssize(sums); ++j) {
    int64_t total = 0;
    for (int64_t first = 0; first < k; first += kIntegerRun) {
      int32_t run = 0;
      for (int64_t p = 0; p < kIntegerRun; ++p) run += row[first + p] * columns[j * pitch + first + p];
      total += run;
    }
    sums[j].add(static_cast<double>(total));
  }
}

template <typename Number>
void multiply_as(int64_t m, int64_t n, int64_t k, const Element& a, const Element& b,
                 const std::function<void(int64_t, int64_t, const Sum&)>& store) {
  // A little more than a round number, so that lines read side by side fall in different cache sets.
  const int64_t pitch = round_up(k, std::is_integral_v<Number> ? kIntegerRun : 16) + 8;
  const std::vector<Number> rows = lines_along_k<Number>(m, k, pitch, a);
  const std::vector<Number> columns = lines_along_k<Number>(n, k, pitch, [&](int64_t j, int64_t p) { return b(p, j); });
  parallel_for_each_index({ceil_div(n, kReferenceBlock), m}, [&](const Shape& at) {
    const int64_t first = at[0] * kReferenceBlock, i = at[1];
    std::vector<Sum> sums(std::min(kReferenceBlock, n - first));
    add_products(sums, &rows[i * pitch], &columns[first * pitch], k, pitch);
    for (int64_t j = 0; j < std::ssize(sums); ++j) store(i, first + j, sums[j]);
  });
}

}  // namespace

Element matrix_in(const Array& array, int64_t matrix, int64_t rows, int64_t columns, bool is_nz_storage) {
  if (!is_nz_storage)
    return [=, &array](int64_t i, int64_t j) { return array.values[(matrix * rows + i) * columns + j]; };
  const int64_t c0 = array.shape.back(), blocks = ceil_div(columns, c0), height = round_up(rows, nz::kRows);
  return [=, &array](int64_t i, int64_t j) {
    return array.values[((matrix * blocks + j / c0) * height + i) * c0 + j % c0];
  };
}

void reference_matmul(DType operands, int64_t m, int64_t n, int64_t k, const Element& a, const Element& b,
                      const std::function<void(int64_t i, int64_t j, const Sum&)>& store) {
  if (m > 0 && n > 0) (operands == i8 ? multiply_as<int16_t> : multiply_as<double>)(m, n, k, a, b, store);
}

}  // namespace kw::ops
