// The gated delta rule (arXiv 2412.06464), which is the linear attention of Qwen3-Next.
#include "ops/library/attention/attention.h"
#include "target/nvidia.h"

namespace kw::ops {
namespace {

/// Of the L2 norm of queries and keys, as in Qwen3-Next.
constexpr double kLengthEpsilon = 1e-6;

/// Some tokens of one head, in float32. `gate` and `beta` are columns.
struct DeltaTokens {
  Value query;
  Value key;
  Value value;
  Value gate;
  Value beta;
};

Value step_one_token(const DeltaTokens& x, Value& state) {
  auto decay = exp(x.gate), key = x.key.transpose();
  auto delta = x.beta * (x.value - decay * sum(state * key, 0));
  state = state * decay + key * delta;
  return sum(state * x.query.transpose(), 0);
}

/// The inverse of I + `lower`, which is 0 on and above its diagonal. Each round joins pairs of inverted blocks, which
/// unlike a series of powers is as accurate as substitution.
Value invert_unit_lower(const Value& lower, const Value& row, const Value& column) {
  const auto joining = [&](int64_t size) {
    return where((row ^ column) >= size && (row ^ column) < 2 * size, lower, 0);
  };
  auto inverse = (row == column).to(f32) - joining(1);
  for (int64_t size = 2; size < lower.shape()[0]; size *= 2)
    inverse = inverse - matmul(matmul(inverse, joining(size)), inverse);
  return inverse;
}

/// The chunk's corrections depend on one another through a triangular system, and all the rest is matmuls.
Value step_one_chunk(Builder& k, const DeltaTokens& x, Value& state) {
  const int64_t chunk = x.key.shape()[0];
  auto row = k.iota(x.key.dim(0), i32).reshape({chunk, 1}), column = k.iota(x.key.dim(0), i32).reshape({1, chunk});
  // The gates between two tokens are summed directly, since a difference of running sums would cancel.
  auto later_gates = where(row > column, x.gate, 0);
  auto between = exp(cumsum(later_gates, 0));
  auto since_start = exp(cumsum(x.gate, 0)), until_end = exp(sum(later_gates, 0));
  auto keys = x.key.transpose();
  auto inverse = invert_unit_lower(where(row > column, x.beta * between * matmul(x.key, keys), 0), row, column);
  auto deltas = matmul(inverse, x.beta * (x.value - since_start * matmul(x.key, state)));
  auto out =
      matmul(where(row >= column, between * matmul(x.query, keys), 0), deltas, since_start * matmul(x.query, state));
  state = matmul(keys * until_end, deltas, state * exp(sum(x.gate, 0)));
  return out;
}

/// A task takes `dv` channels of the values, which have their columns of the state to themselves.
void delta_rule_kernel(Builder& k, const Parameters& p, int64_t dk, int64_t dv, int64_t parts, bool normalises,
                       TileSide side) {
  const int64_t chunk = side;
  const TensorRef &ends = p["ends"], &out = p["out"];
  require_ends(k, ends, "ends", out.size(0));
  for (auto b : k.parallel(ends.size(0))) {
    for (auto head : k.parallel(out.size(1))) {
      for (auto first : k.parallel(0, parts * dv, dv)) {
        auto key_head = head / (out.size(1) / p["key"].size(1)), end = ends.at({b});
        auto state = p.has("initial_state") ? p["initial_state"].load({b, head, 0, first}, {dk, dv}, Bounds::exact)
                                            : k.zeros(f32, {dk, dv});
        for (auto t : k.range(start_of(ends, b), end, chunk)) {
          const Dim tokens = chunk == 1 ? Dim(1) : upto(chunk, end - t);
          const auto rows = [&](const char* name, const Value& of_head, const Operand& channel, int64_t width) {
            return p[name]
                .load({t, of_head, channel}, {tokens, 1, width}, Bounds::exact)
                .reshape({chunk, width})
                .to(f32);
          };
          const auto directions = [&](const char* name) {
            auto x = rows(name, key_head, 0, dk);
            return normalises ? x * rsqrt(sum(x * x, 1) + kLengthEpsilon) : x;
          };
          const auto column = [&](const char* name) {
            return p[name].load({t, head}, {tokens, 1}, Bounds::exact).to(f32);
          };
          const DeltaTokens x{directions("query") * p.number("scale"), directions("key"),
                              rows("value", head, first, dv), column("g"), column("beta")};
          auto result = chunk == 1 ? step_one_token(x, state) : step_one_chunk(k, x, state);
          out.store({t, head, first}, result.reshape({chunk, 1, dv}).to(out.dtype()));
        }
        p["final_state"].store({b, head, 0, first}, state);
      }
    }
  }
}

void dispatch_delta_rule(Invocation& call) {
  constexpr int64_t kMostRecurrentTokens = 4;
  const int64_t dk = call.size("dk"), dv = call.size("dv"), key_heads = call.size("key_heads");
  if (dk == 0 || key_heads == 0) call.refuse_tensor("query", "of heads that have channels");
  if (dv == 0 || call.size("heads") % key_heads != 0)
    call.refuse_tensor("value", fmt::format("of heads that have channels, and are a multiple of {}", key_heads));
  const std::vector<Passed> arguments = call.declared({{"scale", scale_of(call.settings, dk)}});
  const auto launch = [&](int64_t chunk) {
    // Each part repeats the work on the keys, which is worth it only while a GPU has idle blocks.
    int64_t parts = 1;
    while (is_for_cuda(call) && chunk > 1 && dv % (64 * parts) == 0 &&
           2 * parts * call.size("b") * call.size("heads") <= kEnoughBlocks)
      parts *= 2;
    call.launch(delta_rule_kernel, arguments, dk, dv / parts, parts, call.settings.flag("use_qk_l2norm"), chunk);
  };
  if (call.size("t") <= kMostRecurrentTokens * call.size("b")) return launch(1);
  launch(32);
  for (const int64_t chunk : {16, 64}) call.offer(fmt::format("{}_tokens", chunk), [&] { launch(chunk); });
}

double length_of(const std::vector<double>& x) {
  return std::sqrt(std::inner_product(x.begin(), x.end(), x.begin(), 0.0));
}

/// Each channel of the values has a column of the state to itself.
void delta_column_reference(Reference& r, int64_t b, int64_t head, int64_t channel) {
  const int64_t dk = r.size("dk"), key_head = head / (r.size("heads") / r.size("key_heads"));
  const Array &queries = r["query"], &keys = r["key"];
  const bool normalises = r.settings.flag("use_qk_l2norm");
  const double scale = scale_of(r.settings, dk), error = summing_error(dk);
  const auto direction = [&](const Array& x, int64_t t) {
    const auto first = x.values.begin() + x.position({t, key_head, 0});
    std::vector<double> row(first, first + dk);
    const double length = normalises ? std::sqrt(length_of(row) * length_of(row) + kLengthEpsilon) : 1;
    for (double& each : row) each /= length;
    return row;
  };
  std::vector<double> state(dk);
  for (int64_t i = 0; i < dk; ++i) state[i] = r.value_or(0, "initial_state", b, head, i, channel);
  // The size of all that has been rounded so far. Each step shrinks or stretches old errors, as it does the state.
  double reach = 0;
  for (int64_t t = b == 0 ? 0 : r["ends"].integer(b - 1); t < r["ends"].integer(b); ++t) {
    const std::vector<double> query = direction(queries, t), key = direction(keys, t);
    const double decay = portable_exp(r["g"](t, head)), beta = r["beta"](t, head), value = r["value"](t, head, channel);
    for (double& each : state) each *= decay;
    const double stretch = std::max(1.0, std::abs(1 - beta * length_of(key) * length_of(key)));
    reach = std::hypot(stretch * decay * reach, stretch * length_of(state), beta * value * length_of(key));
    const double delta = beta * (value - std::inner_product(key.begin(), key.end(), state.begin(), 0.0));
    for (int64_t i = 0; i < dk; ++i) state[i] += key[i] * delta;
    r.result("out").set({t, head, channel}, scale * std::inner_product(query.begin(), query.end(), state.begin(), 0.0),
                        error * reach * std::abs(scale) * length_of(query));
  }
  for (int64_t i = 0; i < dk; ++i) r.result("final_state").set({b, head, i, channel}, state[i], error * reach);
}

void generate_delta_rule(Generator& g) {
  const int64_t t = total_of(g, "tokens");
  for (const char* name : {"query", "key"}) g.make(name, {t, g.size("key_heads"), g.size("dk")});
  g.make("value", {t, g.size("heads"), g.size("dv")});
  for (const char* name : {"g", "beta"}) g.make(name, {t, g.size("heads")});
}

/// Heads that never forget, that forget at once, and whose keys are nearly alike, so that corrections build on each
/// other.
void harden_delta_rule(const NamedTensors& inputs, const Settings& /*settings*/, Random& random) {
  change_rows(inputs.at("g"), inputs.at("g").shape()[1], [&](int64_t /*t*/, int64_t head, int64_t /*heads*/, double g) {
    return head % 3 == 0 ? g / 64 : head % 3 == 1 && random.chance(0.1) ? kUnderflows : g;
  });
  const Tensor& key = inputs.at("key");
  const int64_t width = key.shape()[1] * key.shape()[2];
  change(key, [&](int64_t i, double x) {
    return i >= width && i % width < key.shape()[2] ? 0.9 * key.get(i - width) + 0.4 * x : x;
  });
}

}  // namespace

std::vector<Operator> gated_delta_rule_operators() {
  return {
      {.name = "gated_delta_rule",
       .summary = "For each token, S *= exp(g), then S += key^T beta (value - key S), and out = scale query S.",
       .inputs = {"query: F[t, key_heads, dk]",
                  {"key: F[t, key_heads, dk]", "", weights("dk")},
                  {"value: F[t, heads, dv]", "heads is a multiple of key_heads"},
                  {"g: float32[t, heads]", "the logarithm of the decay", uniform(-0.25, 0)},
                  {"beta: F[t, heads]", "", uniform(0.05, 0.95)},
                  {"ends: I[b]", "running totals of the sequences' tokens", running_totals("tokens")},
                  {"initial_state?: float32[b, heads, dk, dv]", "zeros unless given"}},
       .outputs = {"out: F[t, heads, dv]", {"final_state: float32[b, heads, dk, dv]", "may be initial_state itself"}},
       .attributes = {{"scale?: float", "1 / sqrt(dk) unless given"},
                      {"use_qk_l2norm: bool = false", "first divide each query and key by sqrt(sum(x^2) + 1e-6)"}},
       .example = "b=1 tokens=1024 key_heads=16 heads=32 dk=128 dv=128 with=initial_state use_qk_l2norm=true",
       .works_in_place = true,
       .dispatch = dispatch_delta_rule,
       .reference =
           [](Reference& r) {
             parallel_for_each_index({r.size("b"), r.size("heads"), r.size("dv")},
                                     [&](const Shape& at) { delta_column_reference(r, at[0], at[1], at[2]); });
           },
       .flops = "7*t*heads*dk*dv",
       .generate = generate_delta_rule,
       .harden = harden_delta_rule}};
}

}  // namespace kw::ops
