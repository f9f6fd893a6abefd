// Zero queries weigh all 64 keys alike, so selected attention must give the mean of the values 0 to 63.
#include <kernwright/ops.h>

#include <cmath>
#include <iostream>

int main() {
  using kw::Tensor;
  const Tensor cache = Tensor::zeros(kw::f16, {128, 32});
  for (int64_t i = 0; i < cache.count(); ++i) cache.set(i, std::floor(static_cast<double>(i) / 32));
  const Tensor lengths = Tensor::zeros(kw::i32, {1});
  lengths.set(0, 64);
  const Tensor out = Tensor::zeros(kw::f32, {1, 1, 4, 32});
  kw::ops::selected_attention(Tensor::zeros(kw::f16, {1, 1, 4, 32}), Tensor::zeros(kw::f16, {1, 1, 4, 16}), cache,
                              Tensor::zeros(kw::f16, {128, 16}), Tensor::zeros(kw::i32, {1, 1, 1}), lengths,
                              Tensor::zeros(kw::i32, {1, 1}), out);
  std::cout << "selected attention gives " << out.get(0) << '\n';
  return out.get(0) == 31.5 ? 0 : 1;
}
