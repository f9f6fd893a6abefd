// cp.async, ldmatrix, mma and wgmma, with the layouts of the fragments as NVIDIA's PTX manual gives them. They share
// nothing with the back end.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <numeric>

#include "threads.h"

namespace stand_in {
namespace {

constexpr int kPacketBytes = 16;

bool is_aligned(const void* data) { return reinterpret_cast<uintptr_t>(data) % kPacketBytes == 0; }

/// Calls `add` with each sum of this lane, and with the two elements of each of its products. A word holds PerWord.
template <int PerWord, typename Add>
void for_each_product(const unsigned* a, const unsigned* b, const Add& add) {
  const Parcel* lanes = exchange({a[0], a[1], a[2], a[3], b[0], b[1]});
  const unsigned group = thread_index.x % 32 / 4, in_group = thread_index.x % 4;
  constexpr int kBits = 32 / PerWord;
  for (int sum = 0; sum < 4; ++sum) {
    const unsigned row = group + 8 * (sum / 2), column = 2 * in_group + sum % 2;
    for (int k = 0; k < 8 * PerWord; ++k) {
      const int holder = k / PerWord % 4, half = k / PerWord / 4, shift = k % PerWord * kBits;
      add(sum, lanes[row % 8 * 4 + holder].words[row / 8 + 2 * half] >> shift & ((1U << kBits) - 1),
          lanes[column * 4 + holder].words[4 + half] >> shift & ((1U << kBits) - 1));
    }
  }
}

float half_value(unsigned bits) {
  const unsigned field = bits >> 10 & 31, fraction = bits & 1023;
  const float magnitude = field == 31 ? (fraction == 0 ? INFINITY : NAN)
                                      : std::ldexp(static_cast<float>(fraction + (field > 0 ? 1024 : 0)),
                                                   std::max<int>(static_cast<int>(field), 1) - 25);
  return bits >> 15 != 0 ? -magnitude : magnitude;
}

/// One line of an operand of wgmma, by the manual's canonical layouts with a swizzle of 128 bytes.
std::array<double, 32> line_of(const Product& product, int side, unsigned line) {
  const uint64_t descriptor = product.descriptors[side];
  const auto field = [&](int first_bit) { return static_cast<unsigned>(descriptor >> first_bit & 0x3FFF) * 16; };
  const unsigned size = product.type == kByte ? 1 : 2, start = field(0), leading = field(16), stride = field(32);
  if (descriptor >> 46 != 1U << 16 || (product.is_transposed[side] && size == 1))
    give_up("wgmma was given a bad descriptor");
  std::array<double, 32> elements{};
  for (unsigned k = 0; k < 32 / size; ++k) {
    unsigned address =
        start + (product.is_transposed[side] ? line % 64 * 2 + line / 64 * leading + k % 8 * 128 + k / 8 * stride
                                             : line % 8 * 128 + line / 8 * stride + k * size);
    address ^= (address >> 7 & 7) << 4;
    if (!is_shared(shared_memory() + address, size)) give_up("wgmma reads outside shared memory");
    unsigned bits = 0;
    std::memcpy(&bits, shared_memory() + address, size);
    elements[k] = product.type == kByte   ? static_cast<float>(static_cast<int8_t>(bits))
                  : product.type == kHalf ? widen_half(bits)
                                          : std::bit_cast<float>(bits << 16);
  }
  return elements;
}

/// The first or the second of this lane's rows. In registers, they lie as they do for mma.
std::array<double, 32> row_of(const Product& product, unsigned half) {
  if (!product.has_words)
    return line_of(product, 0, thread_index.x % 128 / 32 * 16 + thread_index.x % 32 / 4 + 8 * half);
  std::array<double, 32> elements{};
  for (unsigned k = 0; k < 16; ++k) {
    const unsigned bits = product.words[k / 2 % 4][half + k / 8 * 2] >> k % 2 * 16 & 0xFFFF;
    elements[k] = product.type == kHalf ? widen_half(bits) : std::bit_cast<float>(bits << 16);
  }
  return elements;
}

void finish(const Product& product) {
  const std::array rows{row_of(product, 0), row_of(product, 1)};
  for (unsigned own = 0; own < product.columns / 4; ++own) {
    const std::array column = line_of(product, 1, own / 2 * 8 + thread_index.x % 4 * 2 + own % 2);
    for (unsigned half = 0; half < 2; ++half) {
      const double more = std::inner_product(column.begin(), column.end(), rows[half].begin(), 0.0);
      const unsigned slot = own / 2 * 4 + half * 2 + own % 2;
      if (product.type == kByte)
        static_cast<unsigned*>(product.sums)[slot] += static_cast<int>(more);
      else
        static_cast<float*>(product.sums)[slot] = static_cast<float>(static_cast<float*>(product.sums)[slot] + more);
    }
  }
}

}  // namespace

/// It reads its operands as late as it may.
void start_product(Product product, const unsigned* words) {
  product.has_words = words != nullptr;
  if (product.has_words) {
    const Parcel* quad = exchange({words[0], words[1], words[2], words[3]}) + thread_index.x % 32 / 4 * 4;
    for (int lane = 0; lane < 4; ++lane) std::copy_n(quad[lane].words, 4, product.words[lane]);
  }
  products_under_way().back().push_back(product);
}

void commit_products() { products_under_way().emplace_back(); }

void await_products(int groups_left) {
  for (auto& groups = products_under_way(); std::ssize(groups) > groups_left + 1; groups.pop_front())
    std::ranges::for_each(groups.front(), finish);
}

void start_copy(void* to, const void* from, bool exists) {
  if (!is_aligned(to) || !is_aligned(from) || !is_shared(to, kPacketBytes) || is_shared(from, 1))
    give_up("cp.async was given a bad address");
  if (exists && passes_end_of_allocation(from, kPacketBytes)) give_up("cp.async read past the end of an allocation");
  std::memset(to, 0xFF, kPacketBytes);  // the copy may land at any time, so nothing may be read there
  copies_under_way().back().push_back({to, from, exists ? kPacketBytes : 0});
}

void commit_copies() { copies_under_way().emplace_back(); }

void await_copies(int groups_left) {
  for (auto& groups = copies_under_way(); std::ssize(groups) > groups_left + 1; groups.pop_front()) {
    for (const auto& [to, from, bytes] : groups.front()) {
      std::memset(to, 0, kPacketBytes);
      std::memcpy(to, from, bytes);
    }
  }
}

void load_matrices(unsigned* to, const void* row, bool transposed) {
  if (!is_aligned(row) || !is_shared(row, kPacketBytes)) give_up("ldmatrix was given a bad address");
  Parcel own{};
  std::memcpy(&own, row, kPacketBytes);
  const Parcel* rows = exchange(own);
  const unsigned group = thread_index.x % 32 / 4, pair = thread_index.x % 4;
  for (int matrix = 0; matrix < 4; ++matrix, rows += 8) {
    const auto half = [&](unsigned line) { return rows[line].words[group / 2] >> group % 2 * 16 & 0xFFFF; };
    to[matrix] = transposed ? half(2 * pair) | half(2 * pair + 1) << 16 : rows[group].words[pair];
  }
}

void multiply_add_halves(float* sums, const unsigned* a, const unsigned* b, bool are_bfloat16) {
  std::array<double, 4> totals{sums[0], sums[1], sums[2], sums[3]};
  const auto value = [&](unsigned bits) -> double {
    return are_bfloat16 ? std::bit_cast<float>(bits << 16) : widen_half(bits);
  };
  for_each_product<2>(a, b, [&](int sum, unsigned x, unsigned y) { totals[sum] += value(x) * value(y); });
  for (int sum = 0; sum < 4; ++sum) sums[sum] = static_cast<float>(totals[sum]);
}

void multiply_add_bytes(int* sums, const unsigned* a, const unsigned* b) {
  for_each_product<4>(a, b, [&](int sum, unsigned x, unsigned y) {
    sums[sum] = static_cast<int>(int64_t{sums[sum]} + static_cast<int8_t>(x) * static_cast<int8_t>(y));
  });
}

float widen_half(unsigned bits) {
  static const std::vector<float> all = [] {
    std::vector<float> values(1 << 16);
    for (unsigned code = 0; code < values.size(); ++code) values[code] = half_value(code);
    return values;
  }();
  return all[bits];
}

unsigned nearest(float value, int exponent_bits, int fraction_bits, unsigned limit) {
  const int least = 2 - (1 << (exponent_bits - 1));
  const unsigned sign = std::signbit(value) ? 1U << (exponent_bits + fraction_bits) : 0;
  if (std::isinf(value)) return sign | limit;
  const int exponent = value == 0 ? least : std::max(std::ilogb(value), least);
  const auto steps = static_cast<unsigned>(std::rint(std::ldexp(double{std::abs(value)}, fraction_bits - exponent)));
  return sign | std::min(((exponent - least) << fraction_bits) + steps, limit);
}

}  // namespace stand_in
