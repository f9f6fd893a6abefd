// Makes valid inputs for an operator.
#pragma once

#include "ops/framework/operator.h"

namespace kw::ops {

class Generator {
 public:
  static NamedTensors blank(const Operator& op, const Settings& settings);
  static void fill(const Operator& op, const Settings& settings, const NamedTensors& inputs, Random& random);

  const Settings& settings;
  /// Those so far. They are filled in the order of their declarations.
  NamedTensors tensors;

  /// A Formula of the settings.
  int64_t size(std::string_view formula) const;
  /// Whether `with` lists it.
  bool wants(std::string_view name) const;
  /// Of the type that it is declared with.
  void make(const std::string& name, const Shape& shape);
  void make_list(const std::string& name, int64_t length, const Shape& shape);
  Random& random() const { return *random_; }

 private:
  Generator(const Operator& op, const Settings& settings) : settings(settings), op_(op) {}
  void make(const Declaration& declared, const std::string& name, const Shape& shape);
  Shape shape_of(const Declaration& declared) const;

  const Operator& op_;
  Random* random_ = nullptr;
};

/// Each element from `draw`. A large tensor repeats after 65521 of them, a prime number.
void fill_with(const Tensor& tensor, const std::function<double()>& draw);
/// The first of `values`, as many as the tensor holds.
void fill_from(const Tensor& tensor, const Shape& values);
/// `parts` numbers that sum to `total`, and differ by 1 at most.
Shape even_shares(int64_t total, int64_t parts);
/// Copies the first `period` elements of a row-major tensor over the rest.
void repeat_start(const Tensor& tensor, int64_t period);
void fill_distinct(const Tensor& tensor, Random& random, int64_t limit);

Fill normal(double deviation = 1);
/// Normal, over the square root of the size `k`, so that the results of a matmul over that size stay near 1.
Fill weights(const char* k);
Fill uniform(double low, double high);
/// Magnitudes from `low` to `high`, with either sign.
Fill away_from_zero(double low, double high);
/// Both ends included.
Fill integers(int64_t low, int64_t high);
/// From 0, or from minus the size if `wrapping`, up to the size.
Fill indices(const char* size, bool wrapping = false);
/// From 0 up to the size, without repeats.
Fill distinct(const char* size);

/// A setting that is one length for each of `b` sequences, or a list of them.
Shape lengths_of(const Generator& g, const char* name);
int64_t total_of(const Generator& g, const char* name);
/// Where each of those sequences ends.
Fill running_totals(const char* name);

}  // namespace kw::ops
