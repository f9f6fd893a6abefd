#include <complex>

#include "operators.h"
#include "support.h"

namespace npu::tile_fwk::test {
namespace {

ON_BOTH_BACKENDS(Examples);

/// The loops that run in order. Each example's tiles must also fit a chip.
size_t loops_in_order() {
  EXPECT_TRUE(kw::pypto::fit_report("Ascend910B1").fits());
  return kw::compile(kw::pypto::kernel()).remarks().size();
}

/// Of one query over `count` keys.
double attention(int64_t d, int64_t count, const std::function<double(int64_t, int64_t)>& product,
                 const std::function<double(int64_t)>& value) {
  const auto weight = [&](int64_t key) {
    return std::exp(add_up(d, [&](int64_t k) { return product(key, k); }) / std::sqrt(d));
  };
  return add_up(count, [&](int64_t key) { return weight(key) * value(key); }) / add_up(count, weight);
}

TEST_P(Examples, PagedAttention) {
  constexpr int kHeads = 3, kD = 12, kPage = 8;
  const Data q = uniform(DT_FP16, {4 * kHeads, kD}, -3, 3);
  const Data keys = uniform(DT_FP16, {8 * kPage, kD});
  const Data values = uniform(DT_FP16, {8 * kPage, kD});
  const Data table{DT_INT32, {4, 4}, {6, 1, 7, 3, 2, -1, -1, -1, -1, -1, -1, -1, 0, 5, -1, -1}};
  const Data lengths{DT_INT32, {4}, {27, 1, 0, 16}};
  const Data before = filled(DT_FP32, q.shape, 99);
  Tensor out = before.describe_dynamic();
  PagedAttention(q.describe_dynamic(), keys.describe_dynamic(), values.describe_dynamic(), table.describe_dynamic(2),
                 lengths.describe_dynamic(), out, kHeads, kPage);
  const Data wanted = generate(DT_FP32, q.shape, [&](const Shape& i) {
    const int64_t b = i[0] / kHeads;
    const auto row = [&](int64_t token) {
      return static_cast<int64_t>(table(b, token / kPage)) * kPage + token % kPage;
    };
    if (lengths(b) == 0) return 99.0;
    return attention(
        kD, static_cast<int64_t>(lengths(b)),
        [&](int64_t token, int64_t k) { return q(i[0], k) * keys(row(token), k); },
        [&](int64_t token) { return values(row(token), i[1]); });
  });
  EXPECT_TRUE(agree(run({q, keys, values, table, lengths, before}).back(), wanted, 5e-4));
  EXPECT_EQ(loops_in_order(), 0);
}

TEST_P(Examples, Int8FeedForward) {
  constexpr int kTokens = 37, kD = 24, kHidden = 20;
  const Data x = uniform(DT_BF16, {kTokens, kD});
  const Data up = uniform(DT_INT8, {kD, 2 * kHidden}, -128, 128);
  const Data up_scale = uniform(DT_FP32, {1, 2 * kHidden}, 0.002, 0.01);
  const Data down = uniform(DT_INT8, {kHidden, kD}, -128, 128);
  const Data down_scale = uniform(DT_FP32, {1, kD}, 0.002, 0.01);
  Tensor out(DT_FP32, {-1, kD});
  Int8FeedForward(x.describe_dynamic(), up.describe(), up_scale.describe(), down.describe(), down_scale.describe(),
                  out);
  const auto linear = [](const Data& in, const Data& weight, const Data& scale) {
    return generate(DT_FP32, {kTokens, weight.shape[1]}, [&](const Shape& i) {
      float largest = 0;
      for (int64_t k = 0; k < in.shape[1]; ++k) largest = std::max(largest, std::abs(static_cast<float>(in(i[0], k))));
      const float factor = 127 / largest;
      return add_up(in.shape[1],
                    [&](int64_t k) {
                      return std::nearbyint(static_cast<float>(in(i[0], k)) * factor) * weight(k, i[1]);
                    }) /
             factor * scale(0, i[1]);
    });
  };
  const Data both = linear(x, up, up_scale);
  const Data hidden = generate(DT_FP32, {kTokens, kHidden}, [&](const Shape& i) {
    return both.at(i) / (1 + std::exp(-both.at(i))) * both(i[0], kHidden + i[1]);
  });
  EXPECT_TRUE(agree(run({x, up, up_scale, down, down_scale, filled(DT_FP32, x.shape, 0)}).back(),
                    linear(hidden, down, down_scale), 1e-5));
  EXPECT_EQ(loops_in_order(), 0);
}

TEST_P(Examples, RopeAndCache) {
  const Data q = uniform(DT_FP16, {3, 2, 4, 8});
  const Data k = uniform(DT_FP16, {3, 2, 1, 8});
  const auto angle = [](const Shape& i) { return static_cast<double>(i[0]) * std::pow(0.1, i[1] % 4); };
  const Data cos = generate(DT_FP32, {50, 8}, [&](const Shape& i) { return std::cos(angle(i)); });
  const Data sin = generate(DT_FP32, {50, 8}, [&](const Shape& i) { return std::sin(angle(i)); });
  const Data positions = uniform(DT_INT32, {3, 2}, 0, 50);
  const Data slots{DT_INT64, {3, 2}, {3, 4, 15, 0, 9, 10}};
  const Data cache = uniform(DT_FP16, {4, 4, 1, 8});
  Tensor q_out = q.describe_dynamic();
  Tensor cache_out = cache.describe_dynamic();
  RopeAndCache(q.describe_dynamic(), k.describe_dynamic(), cos.describe(), sin.describe(), positions.describe_dynamic(),
               slots.describe_dynamic(), cache.describe_dynamic(), q_out, cache_out);
  // Each pair is a complex number, and the real parts come first in the result.
  const auto turned = [&](const Data& x, const Shape& i) {
    const std::complex pair(x(i[0], i[1], i[2], i[3] % 4 * 2), x(i[0], i[1], i[2], i[3] % 4 * 2 + 1));
    const std::complex product = pair * std::polar(1.0, angle({static_cast<int64_t>(positions(i[0], i[1])), i[3]}));
    return i[3] < 4 ? product.real() : product.imag();
  };
  const std::vector<Data> after = run({q, k, cos, sin, positions, slots, cache, q});
  EXPECT_TRUE(agree(after[7], generate(DT_FP16, q.shape, [&](const Shape& i) { return turned(q, i); }), 1e-3));
  const Data wanted = generate(DT_FP16, cache.shape, [&](const Shape& i) {
    const int64_t token = std::ranges::find(slots.values, i[0] * 4 + i[1]) - slots.values.begin();
    return token < 6 ? turned(k, {token / 2, token % 2, 0, i[3]}) : cache.at(i);
  });
  EXPECT_TRUE(agree(after[6], wanted, 1e-3));
  EXPECT_EQ(loops_in_order(), 1);  // two tokens may name one slot
}

TEST_P(Examples, TopKRouting) {
  constexpr int kTokens = 21, kExperts = 70, kChosen = 4;
  const Data x = uniform(DT_BF16, {kTokens, 16});
  const Data gate = uniform(DT_BF16, {kExperts, 16});
  Data weights = filled(DT_FP32, {kTokens, kChosen}, 0);
  Data chosen = filled(DT_INT32, {kTokens, kChosen}, 0);
  Data loads = filled(DT_INT32, {kExperts}, 0);
  Tensors out{weights.describe_dynamic(), chosen.describe_dynamic(), loads.describe()};
  TopKRouting(x.describe_dynamic(), gate.describe(), out[0], out[1], out[2]);
  const std::vector<Data> after = run({x, gate, weights, chosen, filled(DT_INT32, {kExperts}, -1)});
  for (int token = 0; token < kTokens; ++token) {
    std::map<double, int, std::greater<>> ranked;
    for (int expert = 0; expert < kExperts; ++expert)
      ranked[std::exp(add_up(16, [&](int64_t k) { return x(token, k) * gate(expert, k); }))] = expert;
    const double total = add_up(kChosen, [&](int64_t k) { return std::next(ranked.begin(), k)->first; });
    for (int k = 0; k < kChosen; ++k) {
      const auto [score, expert] = *std::next(ranked.begin(), k);
      weights.values[token * kChosen + k] = score / total;
      chosen.values[token * kChosen + k] = expert;
      ++loads.values[expert];
    }
  }
  EXPECT_TRUE(agree(after[2], weights, 1e-6));
  EXPECT_TRUE(agree(after[3], chosen));
  EXPECT_TRUE(agree(after[4], loads));
  EXPECT_EQ(loops_in_order(), 1);
}

TEST_P(Examples, AddRmsNorm) {
  const Data x = uniform(DT_FP16, {3, 5, 40});
  const Data residual = uniform(DT_FP16, x.shape);
  const Data gamma = uniform(DT_FP16, {40});
  Tensors out(2, x.describe_dynamic(2));
  AddRmsNorm(x.describe_dynamic(2), x.describe_dynamic(2), gamma.describe(), out[0], out[1]);
  const std::vector<Data> after = run({x, residual, gamma, x, x});
  const Data sum =
      generate(DT_FP16, x.shape, [&](const Shape& i) { return rounded(x.at(i) + residual.at(i), DT_FP16); });
  const auto normed = [&](const Shape& i) {
    return sum.at(i) * gamma(i[2]) /
           std::sqrt(add_up(40, [&](int64_t k) { return std::pow(sum(i[0], i[1], k), 2); }) / 40 + 1e-5);
  };
  EXPECT_TRUE(agree(after[3], sum));
  EXPECT_TRUE(agree(after[4], generate(DT_FP16, x.shape, normed), 1e-3));
  EXPECT_EQ(loops_in_order(), 0);
}

TEST_P(Examples, TokenAttention) {
  constexpr int kD = 20, kPage = 4;
  const Data q = uniform(DT_FP16, {2, 6, kD}, -3, 3);
  const Data cache = uniform(DT_FP16, {6 * kPage, kD});
  const Data tokens{DT_INT32, {2, 7}, {11, 0, 5, 6, 2, 9, 3, 4, 1, 7, -1, -1, -1, -1}};
  const Data counts{DT_INT32, {2}, {7, 3}};
  const Data table{DT_INT32, {2, 3}, {4, 0, 2, 5, 1, -1}};
  Tensor out(DT_FP32, q.shape);
  TokenAttention(q.describe(), cache.describe_dynamic(), tokens.describe(), counts.describe(), table.describe(), out,
                 kPage);
  const Data wanted = generate(DT_FP32, q.shape, [&](const Shape& i) {
    const auto row = [&](int64_t key) {
      const auto token = static_cast<int64_t>(tokens(i[0], key));
      return static_cast<int64_t>(table(i[0], token / kPage)) * kPage + token % kPage;
    };
    return attention(
        kD, static_cast<int64_t>(counts(i[0])),
        [&](int64_t key, int64_t k) { return q(i[0], i[1], k) * cache(row(key), k); },
        [&](int64_t key) { return cache(row(key), i[2]); });
  });
  EXPECT_TRUE(agree(run({q, cache, tokens, counts, table, filled(DT_FP32, q.shape, 0)}).back(), wanted, 5e-4));
  EXPECT_EQ(loops_in_order(), 0);
}

}  // namespace
}  // namespace npu::tile_fwk::test
