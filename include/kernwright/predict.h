// Latencies from a performance database. See docs/database.md.
#pragma once

#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kernwright/dtype.h"

namespace kw {

namespace perfdb {
class TablePredictor;
}
struct ServingRequest;
struct ServingPlan;

/// From the best evidence to none.
enum class Source : uint8_t { measured, interpolated, extrapolated, roofline, missing };
std::string_view name_of(Source source);

struct Prediction {
  /// With the bounds of a 90% interval. All are NaN if the answer is missing.
  double latency_us = std::numeric_limits<double>::quiet_NaN();
  double low_us = std::numeric_limits<double>::quiet_NaN();
  double high_us = std::numeric_limits<double>::quiet_NaN();
  Source source = Source::missing;
  std::string method{};
  std::string reason{};  ///< Why it is missing, or what it had to assume.
  std::string table{};   ///< The kernel type whose rows gave it.
  int64_t rows = 0;      ///< How many of them were fitted.
};

/// Cells of a kernel's CSV file by their columns, such as "Seq Len" or "Output Shapes".
using Cells = std::map<std::string, std::string>;

struct Serving {
  int64_t batch = 1;    ///< Sequences on each tensor-parallel group.
  int64_t context = 1;  ///< Tokens in each.
  int64_t tp = 1;
  int64_t ep = 1;
  std::optional<DType> dtype{};  ///< Of the weights: the model's own unless given.
  double link_gbps = 0;          ///< GB/s between devices, for collectives that have no rows.
  Cells cells{};                 ///< Added to each query whose table has the column. Some table must.
  /// Devices that share each expert. Unless given, those of a tensor-parallel group that `ep` leaves.
  int64_t expert_tp = 0;
  /// How the matrices, the routed experts and the KV cache are stored, in place of the config's: "none", "int8",
  /// "fp8", and but for the cache "int4", "fp8_block", "nvfp4", "mxfp4" or "mxfp4_fp8".
  std::string weights{}, experts{}, cache{};
};

struct ModelPrediction {
  struct Part {
    std::string name;
    std::string kernel;
    std::string shapes;
    int64_t count;
    Prediction each;
    double share;
  };
  /// Sums over the parts that are not missing. The bounds take every part's error to point the same way.
  struct Phase {
    double latency_us = 0, low_us = 0, high_us = 0;
    bool is_complete = true;
    std::vector<Part> parts{};
  };

  Phase first_token;
  Phase next_token;
  /// On each device.
  double weight_bytes = 0, cache_bytes = 0;
  double memory_bytes = 0;           ///< 0 if it is not known.
  std::optional<bool> fits;          ///< Weights, cache and activations.
  std::vector<std::string> notes{};  ///< What the config describes and all this leaves out.
  double activation_bytes = 0;
};

struct PredictorOptions {
  std::string device{};   ///< Needed if the database holds several.
  std::string version{};  ///< Or an engine, such as "vllm". Unless given, each kernel type's newest.
  std::string chip{};     ///< For the roofline and the memory, if the device's name is not a chip's.
};

/// Reads and fits each kernel type's rows when it is first asked about them. Several threads may share one.
class Predictor {
 public:
  explicit Predictor(const std::string& database, const PredictorOptions& options = {});

  /// `dtype` is that of the first input. Types that are left open are those of the stored rows.
  Prediction predict(const std::string& kernel, const std::vector<Shape>& inputs,
                     std::optional<DType> dtype = std::nullopt, const Cells& cells = {}) const;
  /// `model` is a Hugging Face config.json, or its folder. One with anything that is not modelled is refused.
  ModelPrediction predict_model(const std::string& model, const Serving& serving) const;
  /// Searches the ways to serve it. See kernwright/serving.h.
  ServingPlan plan_serving(const std::string& model, const ServingRequest& request) const;

 private:
  std::shared_ptr<perfdb::TablePredictor> predictor_;
};

}  // namespace kw
