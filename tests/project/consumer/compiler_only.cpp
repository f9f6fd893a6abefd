// Writes, compiles and runs a kernel, with no library beyond kernwright::compiler.
#include <kernwright/language.h>
#include <kernwright/program.h>

int main() {
  kw::Builder k("twice");
  auto x = k.input("x", kw::f32, {4});
  k.output("y", kw::f32, {4}).store({0}, x.load() * 2);
  const kw::Tensor in = kw::Tensor::zeros(kw::f32, {4}), out = kw::Tensor::zeros(kw::f32, {4});
  in.set(3, 21);
  kw::compile(k.finish())(in, out);
  return out.get(3) == 42 ? 0 : 1;
}
