// How to serve a model on some chips within limits on latency. See docs/serving.md.
#pragma once

#include <array>

#include "kernwright/predict.h"

namespace kw {

/// It takes `tp` times `pp` times `dp` chips. In a request, what is 0 is searched.
struct Layout {
  int64_t tp = 0;         ///< Chips that share a layer's attention and dense matrices: a tensor-parallel group.
  int64_t ep = 0;         ///< Parts that the experts are dealt into.
  int64_t expert_tp = 0;  ///< Chips that share each expert. If the experts take several groups, those step together.
  int64_t pp = 0;         ///< Pipeline stages.
  int64_t dp = 0;         ///< Tensor-parallel groups, each with requests of its own.
  int64_t batch = 0;      ///< Requests that each group has at once.

  bool operator==(const Layout&) const = default;
};

/// Whether the chips that decode take the prompts too, a chunk at a time, or other chips do.
enum class Prefill : uint8_t { either, together, apart };

struct ServingRequest {
  int64_t chips = 0;               ///< May be left out if each `dp` is given.
  int64_t prompt = 0, output = 0;  ///< Tokens of a request. Unless given, the means of the trace.
  /// Limits on the mean time to the first token, and for each later one.
  double ttft_ms = std::numeric_limits<double>::infinity(), tpot_ms = std::numeric_limits<double>::infinity();
  Prefill prefill = Prefill::either;
  Layout layout{};          ///< Of the chips that decode.
  Layout prefill_layout{};  ///< Giving any of it sets prefill apart.
  int64_t chunk = 8192;     ///< The most tokens of prompts that a group takes in a step.
  double memory_share = 0.9;
  /// For multi-token prediction: the tokens drafted at each step, and the chance that each is kept if those before are.
  int64_t draft_tokens = 0;
  double acceptance = 0;
  double rate = 0;      ///< Requests a second to simulate, which arrive at random.
  std::string trace{};  ///< Or a CSV file of them.
  int64_t top = 5;
  Serving model{};  ///< Only its types, `link_gbps` and `cells` count.
};

/// With the bounds of a 90% interval.
struct Bounded {
  double value = 0, low = 0, high = 0;
};

struct Simulation {
  /// The median, and the 90th and 99th percentiles, over the requests.
  std::array<double, 3> ttft_ms{}, tpot_ms{};
  int64_t requests = 0;
  double share_within_limits = 0;
  double requests_per_s = 0;  ///< That were finished. It is less than their rate if the layout cannot keep up.
};

struct ServedLayout {
  Layout layout;
  std::optional<Layout> prefill{};  ///< If it is apart.
  Bounded ttft_ms{}, tpot_ms{};
  Bounded tokens_per_s_per_chip{};  ///< Of output, over all the request's chips.
  double requests_per_s = 0;
  /// What keeps the batch from growing: "ttft", "tpot", "memory", "prefill", "largest batch", or "given".
  std::string limited_by{};
  std::string largest_part{};  ///< Of a decoding step.
  double largest_share = 0;
  double measured_share = 0;  ///< Of a token's time: what is measured, or interpolated among measured rows.
  double weight_bytes = 0, cache_bytes = 0, activation_bytes = 0;  ///< On each chip that decodes.
  int64_t running = 0;  ///< Of the batch. The rest wait for memory or for prefill.
  std::optional<Simulation> simulation{};
};

/// A row whose measurement would narrow the best layouts' intervals.
struct WantedRow {
  std::string part, kernel;
  Cells cells;
  double doubt;  ///< Half the width of its interval, as a share of the time of the pass that it is in.
};

struct ServingPlan {
  std::string json() const;
  /// One page that loads nothing, with throughput drawn against latency.
  std::string html() const;
  /// Adds `wanted` to a folder of msmodeling's tables, which `kernwright sweep --database-path` measures.
  void write_wanted(const std::string& folder) const;

  ServingRequest request;
  std::vector<ServedLayout> layouts{};  ///< Those within the limits, best first.
  std::string reason{};                 ///< If there are none: what is closest.
  /// Whatever the limits: those that no other of their kind beats in both throughput and the time for each token.
  std::vector<ServedLayout> frontier{};
  std::vector<WantedRow> wanted{};
  std::vector<std::string> notes{};
};

/// Such as "tp 4, dp 8, batch 16".
std::string describe(const ServedLayout& layout);

}  // namespace kw
