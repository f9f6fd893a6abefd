// Speculative decoding, in which a small model drafts tokens that a large one then accepts or replaces.
#include "ops/library/library.h"

namespace kw::ops {
namespace {

void expand_kernel(Builder& k, const Parameters& p) {
  constexpr int64_t kAtOnce = 16;
  const TensorRef &ends = p["ends"], &y = p["y"];
  require_ends(k, ends, "ends", y.size(0));
  // The ends never fall, so no two requests write the same place.
  for (auto b : k.independent(ends.size(0))) {
    const auto element = [&](const char* name, const Operand& place) {
      return p[name].load({place}, {1}, Bounds::exact);
    };
    auto value = where(element("x", b) == element("from", 0), element("to", 0), element("x", b));
    for (auto i : k.range(start_of(ends, b), ends.at({b}), kAtOnce))
      y.store({i}, value.broadcast({upto(kAtOnce, ends.at({b}) - i)}));
  }
}

void padded_inputs_kernel(Builder& k, const Parameters& p) {
  const TensorRef& ends = p["ends"];
  require_ends(k, ends, "ends", std::nullopt);
  for (auto b : k.range(ends.size(0))) {
    auto drafts = ends.at({b}) - start_of(ends, b), valid = p["valid_counts"].at({b}),
         next = p["query_starts"].at({b + 1});
    k.require(drafts == 0 || (valid >= 0 && valid <= drafts + 1), "`valid_counts`[{}] is {}, but must be from 0 to {}",
              {b, valid, drafts + 1});
    auto rejected = where(drafts > 0, drafts + 1 - valid, 0);
    k.require(next >= 0 && rejected <= INT32_MAX, "`query_starts`[{}] is {}, from which {} tokens cannot be taken",
              {b + 1, next, rejected});
    p["token_indices"].store({b}, (next - 1 - rejected).to(i32));
    p["rejected_counts"].store({b}, rejected.to(i32));
  }
}

void recovered_tokens_kernel(Builder& k, const Parameters& p) {
  constexpr int64_t kAtOnce = 4096;
  const TensorRef &ends = p["ends"], &target = p["target_probs"];
  auto vocabulary = target.size(1);
  require_ends(k, ends, "ends", target.size(0));
  require_between(k, p["draft_ids"], "draft_ids", 0, vocabulary);
  const TensorRef requests = k.local("requests", i64, {target.size(0)});
  for (auto b : k.independent(ends.size(0)))
    for (auto t : k.range(start_of(ends, b), ends.at({b}))) requests.store({t}, b);
  for (auto t : k.parallel(target.size(0))) {
    auto best = k.full(f32, {1, 1}, -INFINITY);
    auto token = k.zeros(i32, {1, 1});
    for (auto first : k.range(0, vocabulary, kAtOnce)) {
      const Dim width = upto(kAtOnce, vocabulary - first);
      const auto part = [&](const char* name, const Value& row) {
        return p[name].load({row, first}, {1, width}, Bounds::exact);
      };
      auto ids = k.iota(width, i32) + first.to(i32);
      auto left = p.has("draft_probs") ? maximum(part("target_probs", t) - part("draft_probs", t), 0)
                                       : where(ids == p["draft_ids"].at({t}).to(i32), 0, part("target_probs", t));
      const Largest here = largest_of(left / part("noise", requests.at({t})), ids);
      auto wins = best == best && !(here.value <= best);  // NOLINT(misc-redundant-expression): the first NaN stays
      token = where(wins, here.place, token);
      best = where(wins, here.value, best);
    }
    p["recovered_ids"].store({t}, token.reshape({1}).to(p["recovered_ids"].dtype()));
  }
}

void rejection_kernel(Builder& k, const Parameters& p) {
  const TensorRef &ends = p["ends"], &out = p["output_ids"], &ids = p["draft_ids"];
  require_ends(k, ends, "ends", ids.size(0));
  require_between(k, ids, "draft_ids", 0, p["target_probs"].size(1));
  for (auto b : k.range(ends.size(0)))
    k.require(ends.at({b}) - start_of(ends, b) < out.size(1),
              "request {} has {} drafts and a bonus, but `output_ids` has {} columns",
              {b, ends.at({b}) - start_of(ends, b), out.size(1)});
  for (auto b : k.parallel(ends.size(0))) {
    auto start = start_of(ends, b), drafts = ends.at({b}) - start;
    auto goes_on = !p["is_greedy"].at({b});
    for (auto i : k.range(drafts)) {
      k.when(goes_on, [&] {
        auto t = start + i, id = ids.at({t});
        auto draft = p.has("draft_probs") ? p["draft_probs"].at({t, id}) : k.constant(1.0);
        goes_on = draft > 0 && p["target_probs"].at({t, id}) / draft >= p["uniform"].at({t});
        out.store({b, i}, where(goes_on, id, p["recovered_ids"].at({t})).to(out.dtype()));
      });
    }
    k.when(goes_on, [&] { out.store({b, drafts}, p["bonus_ids"].at({b}).to(out.dtype())); });
  }
}

void dispatch_expand(Invocation& call) {
  const auto number = [&](const char* name) { return with_axis(call.settings.scalar(name, call["x"].dtype()), 0); };
  call.launch(expand_kernel,
              {call.in("x"), call.in("ends"), reads("from", number("replace_from")), reads("to", number("replace_to")),
               writes("y", call.output("y", Shape{call.settings.integer("num_tokens", 0)}))});
}

void dispatch_recovered_tokens(Invocation& call) {
  if (call.size("v") > INT32_MAX) call.refuse_tensor("target_probs", "of rows that int32 can index");
  call.launch(recovered_tokens_kernel, call.declared());
}

/// Visits each request with the places of its first draft, and of the one after its last.
void for_each_request(Reference& r, const std::function<void(int64_t b, int64_t first, int64_t end)>& visit) {
  for (int64_t b = 0; b < r.size("b"); ++b) visit(b, b == 0 ? 0 : r["ends"].integer(b - 1), r["ends"].integer(b));
}

void expand_reference(Reference& r) {
  const auto number = [&](const char* name) { return r.settings.scalar(name, r["x"].dtype).get(0); };
  for_each_request(r, [&](int64_t b, int64_t first, int64_t end) {
    for (int64_t t = first; t < end; ++t)
      r.result("y").set_exactly({t}, r["x"](b) == number("replace_from") ? number("replace_to") : r["x"](b));
  });
}

void padded_inputs_reference(Reference& r) {
  for_each_request(r, [&](int64_t b, int64_t first, int64_t end) {
    const double rejected = end == first ? 0 : static_cast<double>(end - first + 1) - r["valid_counts"](b);
    r.result("token_indices").set_exactly({b}, r["query_starts"](b + 1) - 1 - rejected);
    r.result("rejected_counts").set_exactly({b}, rejected);
  });
}

void recovered_tokens_reference(Reference& r) {
  const Array &target = r["target_probs"], &noise = r["noise"];
  for_each_request(r, [&](int64_t b, int64_t first, int64_t end) {
    parallel_for(end - first, [&](int64_t i) {
      const int64_t t = first + i;
      std::vector<Bounded> scores(target.shape[1]);
      for (int64_t id = 0; id < std::ssize(scores); ++id) {
        double left = target(t, id) - r.value_or(0, "draft_probs", t, id);
        if (r.has("draft_probs") ? left < 0 : id == r["draft_ids"].integer(t)) left = 0;
        scores[id] = Bounded::within_share(left / noise(b, id), 2 * kFloatStep);
      }
      if (!scores.empty()) r.result("recovered_ids").set({t}, best_places(scores, 1)[0]);
    });
  });
}

void rejection_reference(Reference& r) {
  Result& out = r.result("output_ids");
  for_each_request(r, [&](int64_t b, int64_t first, int64_t end) {
    if (r["is_greedy"](b) != 0) return;
    for (int64_t t = first; t < end; ++t) {
      const int64_t id = r["draft_ids"].integer(t);
      const double draft = r.value_or(1, "draft_probs", t, id);
      if (!(draft > 0 && rounded(r["target_probs"](t, id) / draft, f32) >= r["uniform"](t)))
        return out.set_exactly({b, t - first}, r["recovered_ids"](t));
      out.set_exactly({b, t - first}, static_cast<double>(id));
    }
    out.set_exactly({b, end - first}, r["bonus_ids"](b));
  });
}

/// The tensors that have a row for each draft.
void generate_drafts(Generator& g) {
  const int64_t n = total_of(g, "drafts");
  g.make("draft_ids", {n});
  g.make("target_probs", {n, g.size("v")});
  if (g.wants("draft_probs")) g.make("draft_probs", {n, g.size("v")});
}

void generate_rejection(Generator& g) {
  generate_drafts(g);
  for (const char* name : {"recovered_ids", "uniform"}) g.make(name, {total_of(g, "drafts")});
  const Shape drafts = lengths_of(g, "drafts");
  g.make("output_ids", {g.size("b"), drafts.empty() ? 1 : std::ranges::max(drafts) + 1});
}

/// Each row sums to about 1.
void fill_probabilities(const Tensor& tensor, Generator& g) {
  uniform(0, 2 / static_cast<double>(g.size("v")))(tensor, g);
}

void fill_valid_counts(const Tensor& counts, Generator& g) {
  const Shape drafts = lengths_of(g, "drafts");
  change(counts, [&](int64_t b, double /*old*/) { return drawn(1, drafts[b] + 1, g.random()); });
}

void fill_query_starts(const Tensor& starts, Generator& g) {
  Shape places{0};
  for (const int64_t drafts : lengths_of(g, "drafts")) places.push_back(places.back() + drafts + 1);
  fill_from(starts, places);
}

/// By turns, the drafted token would win if it counted, and the last token only just wins, or only just loses.
void harden_recovered_tokens(const NamedTensors& inputs, const Settings& /*settings*/, Random& /*random*/) {
  constexpr double kLarge = 0x1p20, kLittle = 0x1p-10;
  const Tensor &target = inputs.at("target_probs"), &ids = inputs.at("draft_ids");
  const int64_t v = target.shape()[1];
  if (v < 2) return;
  change_rows(inputs.at("noise"), v, [](int64_t /*b*/, int64_t id, int64_t length, double x) {
    return id == 0 ? 1 + kLittle : id == length - 1 ? 1 : x;
  });
  const bool has_drafts = inputs.contains("draft_probs");
  const auto set = [&](int64_t place, double left, double draft) {
    target.set(place, left + (has_drafts ? draft : 0));
    if (has_drafts) inputs.at("draft_probs").set(place, draft);
  };
  for (int64_t t = 0; t < ids.count(); ++t) {
    if (t % 4 == 0) set(t * v + static_cast<int64_t>(ids.get(t)), has_drafts ? -kLarge : kLarge, 2 * kLarge);
    if (t % 2 == 0) continue;
    set(t * v, kLarge * (1 + (t % 4 == 1 ? 0.5 : 1.5) * kLittle), 0);
    set(t * v + v - 1, kLarge, kLarge * (1 - kLittle));
  }
}

/// Ratios that are just equal to their random numbers or barely above, and drafts whose probability is 0.
void harden_rejection(const NamedTensors& inputs, const Settings& /*settings*/, Random& /*random*/) {
  const Tensor &target = inputs.at("target_probs"), &ids = inputs.at("draft_ids");
  const bool has_drafts = inputs.contains("draft_probs");
  for (int64_t t = 0; t < ids.count(); t += 2) {
    const int64_t place = t * target.shape()[1] + static_cast<int64_t>(ids.get(t));
    const double less = t % 4 == 2 && has_drafts ? 0x1p-10 : 0;
    if (has_drafts) inputs.at("draft_probs").set(place, t % 10 == 8 ? 0 : 0.5 * (1 - less));
    target.set(place, inputs.at("uniform").get(t) * (has_drafts ? 0.5 : 1) * (1 - less / 2));
  }
  change(inputs.at("output_ids"), [](int64_t i, double /*old*/) { return static_cast<double>(-1 - i); });
}

}  // namespace

std::vector<Operator> speculative_operators() {
  const Declaration ends{"ends: I[b]", "running totals of the requests' drafts", running_totals("drafts")};
  const Declaration draft_ids{"draft_ids: J[n]", "", indices("v")};
  const Declaration draft_probs{"draft_probs?: float32[n, v]", "", fill_probabilities};
  const Declaration target_probs{"target_probs: float32[n, v]", "", fill_probabilities};
  return {
      {.name = "expand_to_tokens",
       .kernel_types = {"expand_kernel"},
       .summary = "Each request's value, once for each of its tokens.",
       .inputs = {{"x: N[b]", "", integers(0, 9)},
                  {"ends: I[b]", "running totals of the requests' tokens",
                   [](const Tensor& tensor, Generator& g) {
                     Shape totals = even_shares(g.size("num_tokens"), tensor.count());
                     std::partial_sum(totals.begin(), totals.end(), totals.begin());
                     fill_from(tensor, totals);
                   }}},
       .outputs = {{"y: N[*]", "[num_tokens]"}},
       .attributes = {{"num_tokens: int", "the last of the ends", "y.count()"},
                      {"replace_from: float = 0", "a value of x"},
                      {"replace_to: float = 0", "what takes its place"}},
       .example = "b=256 num_tokens=1024 replace_to=1 dtype=float32 index_dtype=int32",
       .dispatch = dispatch_expand,
       .reference = expand_reference,
       .harden =
           [](const NamedTensors& inputs, const Settings& settings, Random& random) {
             change(inputs.at("x"), [&](int64_t /*position*/, double x) { return x + random.real(0, 1); });
             plant(inputs.at("x"), {settings.real("replace_from")});
           }},
      {.name = "prepare_padded_inputs",
       .kernel_types = {"prepare_inputs_padded_kernel"},
       .summary = "For each request, its last accepted token among the queries, and how many drafts were rejected.",
       .inputs = {ends,
                  {"valid_counts: J[b]", "tokens that were kept, with the recovered or the bonus one",
                   fill_valid_counts},
                  {"query_starts: int32[b+1]", "", fill_query_starts}},
       .outputs = {{"token_indices: int32[b]", "query_starts[b + 1] - 1 - rejected"},
                   {"rejected_counts: int32[b]", "drafts + 1 - valid, or 0 without drafts"}},
       .example = "b=256 drafts=4 index_dtype=int32",
       .dispatch = [](Invocation& call) { call.launch(padded_inputs_kernel, call.declared()); },
       .reference = padded_inputs_reference,
       .harden =
           [](const NamedTensors& inputs, const Settings& /*settings*/, Random& /*random*/) {
             plant(inputs.at("valid_counts"), {0});  // a request whose tokens are all discarded
           }},
      {.name = "sample_recovered_tokens",
       .kernel_types = {"sample_recovered_tokens_kernel"},
       .summary = "For each draft, the argmax of max(target - draft, 0) / noise. Without draft_probs the drafted token "
                  "gets 0.",
       .inputs = {ends,
                  draft_ids,
                  target_probs,
                  {"noise: float32[b, v]", "exponentially distributed", uniform(0.01, 4)},
                  draft_probs},
       .outputs = {"recovered_ids: J[n]"},
       .example = "b=16 drafts=2 v=129280 index_dtype=int32 with=draft_probs",
       .ascend_slots = "ends draft_ids draft_probs target_probs noise",
       .dispatch = dispatch_recovered_tokens,
       .reference = recovered_tokens_reference,
       .flops = "4*n*v",
       .generate = generate_drafts,
       .harden = harden_recovered_tokens},
      {.name = "rejection_sample",
       .kernel_types = {"rejection_random_sample_kernel"},
       .summary = "Accepts drafts while target / draft >= uniform, and then appends a recovered or a bonus token.",
       .inputs = {{"output_ids: J[b, width]", "wider than the most drafts; what is not written stays",
                   integers(-1, -1)},
                  ends,
                  draft_ids,
                  target_probs,
                  {"bonus_ids: J[b]", "", indices("v")},
                  {"recovered_ids: J[n]", "", indices("v")},
                  {"uniform: float32[n]", "", uniform(0, 1)},
                  {"is_greedy: bool[b]", "rows to leave alone",
                   [](const Tensor& tensor, Generator& /*g*/) {
                     change(tensor, [](int64_t b, double /*old*/) { return b % 4 == 1 ? 1 : 0; });
                   }},
                  draft_probs},
       .outputs = {"output_ids: J[b, width]"},
       .example = "b=16 drafts=2 v=129280 index_dtype=int32 with=draft_probs",
       .ascend_slots = "output_ids ends draft_ids draft_probs target_probs bonus_ids recovered_ids uniform is_greedy",
       .dispatch = [](Invocation& call) { call.launch(rejection_kernel, call.declared()); },
       .reference = rejection_reference,
       .flops = "2*n",
       .reads = "output_ids=0 draft_probs=n target_probs=n",
       .generate = generate_rejection,
       .harden = harden_rejection},
  };
}

}  // namespace kw::ops
