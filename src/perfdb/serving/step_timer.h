// The time of any step of continuous batching, for one way of cutting a model among chips.
#pragma once

#include <unordered_map>

#include "kernwright/serving.h"
#include "perfdb/predict/step_prediction.h"

namespace kw::perfdb {

struct Time {
  Time operator+(const Time& other) const { return {ms + other.ms, doubt + other.doubt, measured + other.measured}; }
  Time operator*(double times) const { return {ms * times, doubt * times, measured * times}; }
  Time operator-(const Time& other) const { return *this + other * -1; }

  double ms = 0;
  double doubt = 0;     ///< Half the width of its 90% interval.
  double measured = 0;  ///< The milliseconds that rest on measured rows.
};

/// Half the width of its interval, in microseconds.
double doubt_of(const PredictedStep& step);

/// What a step takes from one group, or from one microbatch of a pipeline. Means need not be whole.
struct Load {
  double decodes = 0, context = 0;
  double prompts = 0;  ///< It takes tokens `from` up to `to` of each.
  double from = 0, to = 0;
  double prompting = 1;  ///< The share of the groups that have prompts. The others only decode.
};

/// What a serving engine adds to its kernels. docs/serving.md says where the figures are from.
struct Overheads {
  static Overheads of(const std::string& engine);

  double layer_ms = 0;  ///< The least for a layer in a step with prompts, which the host launches kernel by kernel.
  double request_ms = 0, token_ms = 0;  ///< Before and after the engine, and for each token of the prompt.
  /// A request waits for the rest of the step that is under way, and for any that are scheduled already.
  double waiting_steps = 0.5;
};

/// Passes are predicted at a few sizes, when they are first needed, and steps between them are interpolated.
class PassTimes {
 public:
  PassTimes(TablePredictor& predictor, const Model& model, Serving serving)
      : predictor_(predictor), model_(model), serving_(std::move(serving)) {}

  /// Throws if a step has no time.
  Time at(Driver driver, bool decodes, double batch, double context);
  /// Of one sequence.
  double cache_bytes(double context);
  const Serving& serving() const { return serving_; }

 private:
  Time at_anchor(Driver driver, bool decodes, int64_t batch, int64_t context);

  TablePredictor& predictor_;
  const Model& model_;
  Serving serving_;
  std::unordered_map<int64_t, Time> times_;
  std::unordered_map<int64_t, double> caches_;
};

/// The chips that hold one copy of the model, and step together.
class Replica {
 public:
  Replica(std::shared_ptr<PassTimes> passes, int64_t pp, const Model& model, const ServingRequest& request,
          const TablePredictor& predictor);

  Time step(const Load& load) const;
  /// That a sequence gains in a step.
  double tokens_per_step() const;
  /// Of sending a prompt's cache to another replica.
  double transfer_ms(double prompt) const;
  double cache_bytes(double context) const { return passes_->cache_bytes(context) * stage_share_; }
  double activation_bytes(int64_t sequences) const;
  /// What the weights and the activations leave to the cache. It may be negative.
  double room_bytes(int64_t sequences) const { return memory_bytes_ - weight_bytes - activation_bytes(sequences); }
  /// How many sequences of a length fit each group.
  int64_t capacity(double context) const;
  const Serving& serving() const { return passes_->serving(); }
  int64_t chips() const { return layout.tp * layout.pp * layout.dp; }

  Layout layout;  ///< Without a batch. Its `dp` is the groups of one replica.
  Overheads overheads;
  double weight_bytes;

 private:
  Time layers(const Load& load, double drafts) const;

  std::shared_ptr<PassTimes> passes_;
  const Model* model_;
  const ServingRequest* request_;
  ModelPass sizes_;
  double stage_share_;  // of the layers, in the longest stage
  double memory_bytes_, stage_gbps_, transfer_gbps_;
};

}  // namespace kw::perfdb
