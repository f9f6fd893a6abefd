// Collects the steps of a pass and the memory that they hold. It knows GEMMs and collectives, and no layers.
#pragma once

#include <functional>

#include "perfdb/grid/model_steps.h"

namespace kw::perfdb {

/// Some rows of a GEMM's weights, under the name of what they make.
struct Output {
  Projection projection;
  const char* name;
  int64_t width;
};

class StepList {
 public:
  StepList(const Model& described, const Serving& how, bool is_decoding, std::optional<Driver> only, ModelPass& pass);

  /// A tensor-parallel device's.
  int64_t share(int64_t size) const { return ceil_div(size, serving.tp); }
  std::string type_or_floats(const std::string& type) const;
  const WeightFormat& format_of(Projection projection) const;
  bool is_wanted() const { return !only_ || only_ == driver; }

  void hold(int64_t weights) { hold({}, 1, weights); }
  void hold(const WeightFormat& format, int64_t rows, int64_t columns);
  void cache(double bytes_of_a_sequence);
  /// A token has so many elements at once beside its hidden state.
  void widen(int64_t elements);

  void add(Step step);
  void add(const std::string& name, const char* kernel, const std::vector<Shape>& inputs,
           const std::vector<Shape>& outputs);
  /// Its parts are the steps that `add_parts` adds.
  void add_whole(const std::string& name, const std::function<Launch()>& whole, const std::function<void()>& add_parts);
  /// Any of the kernel types will do.
  void add_collective(const std::string& name, const std::vector<const char*>& kernels, int64_t elements,
                      int64_t devices);
  void add_linear(const std::string& name, const WeightFormat& format, int64_t m, int64_t n, int64_t k,
                  bool has_bias = false);
  /// One GEMM for them all, unless they are stored in different ways. `multiply` adds one.
  void add_fused(const std::string& name, const std::vector<Output>& outputs,
                 const std::function<void(const std::string&, const WeightFormat&, int64_t width)>& multiply) const;
  void add_fused(const std::string& name, const std::vector<Output>& outputs, bool has_bias);
  /// Sets the types of the first two inputs, and leaves the others to follow them.
  Row typed(Row row, const WeightFormat& format) const;

  const Model& model;
  const Serving& serving;
  const bool decodes;
  const int64_t tokens;
  // Of the steps that are being added.
  const Layer* layer = nullptr;
  int64_t count = 1;
  Driver driver = Driver::tokens;

 private:
  std::optional<Driver> only_;
  ModelPass& pass_;
};

/// The layer's attention or recurrence, with its projections. This is in mixer_steps.cpp.
void add_mixer(StepList& steps);

}  // namespace kw::perfdb
