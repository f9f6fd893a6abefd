// Makes valid inputs for a definition.
#pragma once

#include "ops/framework/definition.h"

namespace kw::ops {

class Generator {
 public:
  static NamedTensors blank(const Definition& definition, const Settings& settings);
  static void fill(const Definition& definition, const Settings& settings, const NamedTensors& inputs, Random& random);

  const Settings& settings;
  /// Those so far. They are filled in the order of their declarations.
  NamedTensors tensors;

  /// A Formula of the settings.
  int64_t size(std::string_view formula) const;
  /// Whether `with` lists it.
  bool wants(std::string_view name) const;
  /// Of the type that it is declared with.
  void make(const std::string& name, const Shape& shape);
  Random& random() const { return *random_; }

 private:
  Generator(const Definition& definition, const Settings& settings) : settings(settings), definition_(definition) {}
  void make(const Declaration& declared, const std::string& name, const Shape& shape);
  Shape shape_of(const Declaration& declared) const;

  const Definition& definition_;
  Random* random_ = nullptr;
};

/// Each element from `draw`. A large tensor repeats after 65521 of them, a prime number.
void fill_with(const Tensor& tensor, const std::function<double()>& draw);
/// Copies the first `period` elements of a row-major tensor over the rest.
void repeat_start(const Tensor& tensor, int64_t period);
void fill_distinct(const Tensor& tensor, Random& random, int64_t limit);

Fill normal(double deviation = 1);
/// Normal, over the square root of a size, so that a product over it stays near 1.
Fill weights(const char* depth);
Fill uniform(double low, double high);
/// Magnitudes from `low` to `high`, with either sign.
Fill away_from_zero(double low, double high);
/// Both ends included.
Fill integers(int64_t low, int64_t high);
/// From 0, or from minus the size if `wrapping`, up to the size.
Fill indices(const char* size, bool wrapping = false);
/// From 0 up to the size, without repeats.
Fill distinct(const char* size);

}  // namespace kw::ops
