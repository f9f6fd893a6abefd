// Compiles and runs each example on a few numbers.
#include <iostream>

#include "matmul.h"
#include "rms_norm.h"
#include "softmax.h"

namespace {

void print(const char* title, const kw::Tensor& tensor) {
  std::cout << title << ':';
  for (int64_t i = 0; i < tensor.count(); ++i) std::cout << ' ' << tensor.get(i);
  std::cout << '\n';
}

}  // namespace

int main() try {
  const auto x = kw::Tensor::from(kw::f32, {2, 3}, {1, 2, 3, 4, 5, 6});
  const auto y = kw::Tensor::zeros(kw::f32, {2, 3});

  kw::compile(softmax(kw::f32, 1024))(x, y);
  print("softmax", y);

  kw::compile(rms_norm(kw::f32, 3, 1e-6F))(x, kw::Tensor::from(kw::f32, {3}, {1, 1, 2}), y);
  print("rms_norm", y);

  // Any strides will do: this is x transposed, without a copy.
  const auto transposed = kw::Tensor::view(x.data(), kw::f32, {3, 2}, {1, 3});
  const auto product = kw::Tensor::zeros(kw::f32, {2, 2});
  kw::compile(matmul(kw::f32))(x, transposed, product);
  print("matmul", product);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
