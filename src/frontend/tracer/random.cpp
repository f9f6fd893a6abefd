// Counter-based random numbers, written in the language itself. The generator is Philox 4x32-10, from Salmon and
// others, "Parallel random numbers: as easy as 1, 2, 3". Its words become floats as they do in Triton.
#include <numbers>

#include "frontend/tracer/arguments.h"

namespace kw {

using lang::OnBehalfOf;
using lang::Trace;

namespace {

/// It may be a literal, as long as one of `all` is not.
Operand integer_among(const Operand& operand, const std::vector<Operand>& all) {
  const Here here = Trace::here(operand);
  Trace& trace = Trace::of(all, here);
  if (!is_integer(Trace::dtype(operand)))
    ir::fail_at(trace.place(here), "the seed and the offsets of random numbers must be integers, not {}",
                name_of(Trace::dtype(operand)));
  return {trace.wrap(trace.read(operand), here), here};
}

std::vector<Value> words_at(const Operand& seed, const Operand& offsets) {
  const Value whole = lang::as_value(offsets);
  return philox(seed, {offsets, bits_of(whole.dtype()) > 32 ? Operand(whole >> 32) : Operand(0), 0, 0});
}

/// The factor is the greatest that keeps every product below 1.
Value uniform(const Value& word) {
  const Value bits = word.bitcast(i32);
  return where(bits < 0, ~bits, bits).to(f32) * 0x1.fffffep-32;
}

}  // namespace

std::vector<Value> philox(const Operand& seed, const std::array<Operand, 4>& counter) {
  constexpr uint32_t kFactor0 = 0xD2511F53, kFactor1 = 0xCD9E8D57, kKeyStep0 = 0x9E3779B9, kKeyStep1 = 0xBB67AE85;
  constexpr uint32_t kRounds = 10;
  std::vector<Operand> all(counter.begin(), counter.end());
  all.push_back(seed);
  const Operand whole_key = integer_among(seed, all);
  const OnBehalfOf caller(whole_key);
  const Value key = lang::as_value(whole_key).to(u64), key0 = key.to(u32), key1 = (key >> 32).to(u32);
  std::vector<Value> words;
  words.reserve(counter.size());
  for (const Operand& word : counter) words.push_back(lang::as_value(integer_among(word, all)).to(u32));
  for (uint32_t round = 0; round < kRounds; ++round) {
    std::vector<Value> next{mulhi(words[2], kFactor1) ^ words[1] ^ (key0 + round * kKeyStep0), words[2] * kFactor1,
                            mulhi(words[0], kFactor0) ^ words[3] ^ (key1 + round * kKeyStep1), words[0] * kFactor0};
    words.swap(next);
  }
  return words;
}

Value randint(const Operand& seed, const Operand& offsets) {
  const Operand places = integer_among(offsets, {seed, offsets});
  const OnBehalfOf caller(places);
  return words_at(seed, places)[0];
}

Value rand(const Operand& seed, const Operand& offsets) {
  const OnBehalfOf caller(integer_among(offsets, {seed, offsets}));
  return uniform(randint(seed, offsets));
}

// The Box-Muller transform.
Value randn(const Operand& seed, const Operand& offsets) {
  const Operand places = integer_among(offsets, {seed, offsets});
  const OnBehalfOf caller(places);
  const std::vector<Value> words = words_at(seed, places);
  const Value radius = sqrt(-2 * log(maximum(uniform(words[0]), 1e-7)));
  return radius * cos(2 * std::numbers::pi * uniform(words[1]));
}

}  // namespace kw
