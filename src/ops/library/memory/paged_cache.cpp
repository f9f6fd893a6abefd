// Writing tokens to a paged cache, and reading whole sequences back.
#include "ops/library/scaled_cache.h"

namespace kw::ops {
namespace {

constexpr int64_t kTokens = 32;

struct TokenShape {
  int64_t heads;
  int64_t key_width;
  int64_t value_width;

  Dims dims(const std::string& part) const { return {fixed(heads), fixed(part == "key" ? key_width : value_width)}; }
};

void write_kernel(Builder& k, const Parameters& p, TokenShape token, Capacity slots) {
  auto page = p["key_cache"].size(1);
  require_slots(k, p["slot_mapping"], "slot_mapping", p["key_cache"].size(0) * page, slots);
  for (auto t : k.parallel(p["key"].size(0))) {
    auto slot = p["slot_mapping"].at({t});
    k.when(slot >= 0, [&] {
      for (const std::string part : {"key", "value"}) {
        const TensorRef& cache = p[part + "_cache"];
        auto rows = p[part].load({t, 0, 0}, token.dims(part), Bounds::exact);
        if (!p.has(part + "_scale")) {
          cache.store({slot / page, slot % page, 0, 0}, rows);
          continue;
        }
        auto scales = p[part + "_scale"].load({0}, {rows.dim(0)}, Bounds::exact).reshape({rows.shape()[0], 1});
        cache.store({slot / page, slot % page, 0, 0},
                    (rows.to(f32) / scales).to(cache.dtype(), Round::rint, Saturation::on));
      }
    });
  }
}

void load_kernel(Builder& k, const Parameters& p, TokenShape token) {
  const TensorRef& lengths = p["context_lens"];
  auto pages = p["key_cache"].size(0), page = p["key_cache"].size(1), room = p["key"].size(0);
  // For each run of tokens in a page: its block, where it starts there and in the result, and its length.
  constexpr int64_t kRun = 16;
  const TensorRef runs = k.local("runs", i64, {room / kRun + room / page + lengths.size(0), 4});
  auto count = k.constant(0), row = k.constant(0);
  for (auto b : k.range(lengths.size(0))) {
    auto length = lengths.at({b});
    auto start = p.has("seq_starts") ? p["seq_starts"].at({b}) : k.constant(0);
    k.require(length >= 0 && length <= room - row,
              "`context_lens`[{}] is {}, but must be from 0 to the {} rows left in `key`", {b, length, room - row});
    k.require(start >= 0 && start % page == 0, "`seq_starts`[{}] is {}, but must be the start of a block of {} rows",
              {b, start, page});
    for (auto j : k.range(0, length, page)) {
      auto block = page_at(k, p["block_table"], b, start / page + j / page, pages);
      auto tokens = minimum(page, length - j);
      for (auto first : k.range(0, tokens, kRun)) {
        int column = 0;
        for (const Value& entry : {block, first, row + j + first, tokens - first}) runs.store({count, column++}, entry);
        count += 1;
      }
    }
    row += length;
  }
  for (auto run : k.parallel(count)) {
    for (const std::string part : {"key", "value"}) {
      Dims dims = token.dims(part);
      dims.insert(dims.begin(), upto(kRun, runs.at({run, 3})));
      p[part].store({runs.at({run, 2}), 0, 0},
                    p[part + "_cache"].load({runs.at({run, 0}), runs.at({run, 1}), 0, 0}, dims));
    }
  }
}

TokenShape token_shape(const Invocation& call) {
  if (call.size("page") == 0) call.refuse_tensor("key_cache", "of blocks that have rows");
  return {call.size("heads"), call.size("dk"), call.size("dv")};
}

void dispatch_write(Invocation& call) {
  const auto scales_of = [&](const char* cache, const char* name) {
    return reads(name, cache_scales(call, cache, name, call["key"].dtype(), call.size("heads")));
  };
  const Passed key_scale = scales_of("key_cache", "key_scale"), value_scale = scales_of("value_cache", "value_scale");
  const auto typed = [&](const Tensor& tensor) { return key_scale.value ? tensor : as_bits(tensor); };
  call.launch(
      write_kernel,
      {reads("key", typed(call["key"])), reads("value", typed(call["value"])),
       updates("key_cache", typed(call.output("key_cache"))), updates("value_cache", typed(call.output("value_cache"))),
       call.in("slot_mapping"), key_scale, value_scale},
      token_shape(call), capacity_for_slots(call, call.size("t")));
}

void dispatch_load(Invocation& call) {
  call.launch(load_kernel,
              {reads("key_cache", as_bits(call["key_cache"])), reads("value_cache", as_bits(call["value_cache"])),
               call.in("block_table"), call.in("context_lens"), call.in("seq_starts"),
               updates("key", as_bits(call.output("key"))), updates("value", as_bits(call.output("value")))},
              token_shape(call));
}

void copy_token(const Array& from, int64_t from_row, Result& to, int64_t to_row) {
  for_each_index({to.shape.end() - 2, to.shape.end()},
                 [&](const Shape& at) { to.set_exactly({to_row, at[0], at[1]}, from(from_row, at[0], at[1])); });
}

void quantise_token(const Array& from, int64_t from_row, const Array& scales, Result& to, int64_t to_row) {
  for_each_index({to.shape.end() - 2, to.shape.end()}, [&](const Shape& at) {
    const Bounded scaled = Bounded(from(from_row, at[0], at[1])) / scales.broadcast({at[0]});
    to.set({to_row, at[0], at[1]}, scaled.through([&](double value) { return cache_code(value, to.dtype); }));
  });
}

void write_reference(Reference& r) {
  for (int64_t t = 0; t < r.size("t"); ++t) {
    const int64_t slot = r["slot_mapping"].integer(t);
    for (const std::string part : {"key", "value"}) {
      if (slot >= 0 && r.has(part + "_scale"))
        quantise_token(r[part], t, r[part + "_scale"], r.result(part + "_cache"), slot);
      else if (slot >= 0)
        copy_token(r[part], t, r.result(part + "_cache"), slot);
    }
  }
}

void load_reference(Reference& r) {
  const int64_t page = r.size("page");
  int64_t row = 0;
  for (int64_t b = 0; b < r.size("b"); ++b) {
    for (int64_t j = 0; j < r["context_lens"].integer(b); ++j, ++row) {
      const int64_t block =
          r["block_table"].integer(b, static_cast<int64_t>(r.value_or(0, "seq_starts", b)) / page + j / page);
      for (const std::string part : {"key", "value"})
        copy_token(r[part + "_cache"], block * page + j % page, r.result(part), row);
    }
  }
}

void share_tokens(const Tensor& lengths, Generator& g) {
  fill_from(lengths, even_shares(g.size("t"), lengths.count()));
}

void fill_starts(const Tensor& starts, Generator& g) {
  const int64_t page = g.settings.integer("page", 1);
  const int64_t spare = std::max<int64_t>(g.size("width") - ceil_div(ceil_div(g.size("t"), starts.count()), page), 0);
  fill_with(starts, [&] { return static_cast<double>(g.random().integer(0, spare) * page); });
}

/// One token is padding, and some elements are beyond every code.
void harden_cache_write(const NamedTensors& inputs, const Settings& /*settings*/, Random& /*random*/) {
  const Tensor& slots = inputs.at("slot_mapping");
  if (slots.count() > 1) slots.set(slots.count() - 2, -1);
  if (inputs.contains("key_scale"))
    for (const char* name : {"key", "value"}) plant(inputs.at(name), {60000, -60000, 900});
}

/// Sequences of different lengths that end within a page, and that do not all start at their first.
void harden_cache_load(const NamedTensors& inputs, const Settings& /*settings*/, Random& /*random*/) {
  const Tensor& lengths = inputs.at("context_lens");
  const auto page = static_cast<double>(inputs.at("key_cache").shape()[1]);
  const double room = page * static_cast<double>(inputs.at("block_table").shape()[1]);
  if (lengths.count() > 1 && lengths.get(0) > 1 && lengths.get(1) < room) {
    lengths.set(0, lengths.get(0) - 1);
    lengths.set(1, lengths.get(1) + 1);
  }
  if (inputs.contains("seq_starts"))
    change(inputs.at("seq_starts"), [&](int64_t b, double start) {
      const double latest = std::floor((room - lengths.get(b)) / page) * page;
      return b == 0 ? latest : std::min(start, latest);
    });
}

}  // namespace

std::vector<Operator> paged_cache_operators() {
  const Declaration key{"key: T[t, heads, dk]"}, value{"value: T[t, heads, dv]"};
  const Declaration key_cache{"key_cache: T[blocks, page, heads, dk]"},
      value_cache{"value_cache: T[blocks, page, heads, dv]"};
  const Declaration written_keys{"key_cache: K[blocks, page, heads, dk]",
                                 "K is T, or with scales int8, float8_e4m3fn or float8_e5m2"},
      written_values{"value_cache: K[blocks, page, heads, dv]"};
  return {
      {.name = "reshape_and_cache",
       .kernel_types = {"ReshapeAndCacheNdKernel", "reshape_and_cache_200000000"},
       .summary = "Copies each token to its row of the caches. For 8-bit caches it is first divided by a scale.",
       .inputs = {key,
                  value,
                  written_keys,
                  written_values,
                  {"slot_mapping: I[t]", "distinct rows; a negative one writes nothing", distinct("blocks*page")},
                  {"key_scale?: float32[scales]", "one, or one for each head", fill_cache_scales},
                  {"value_scale?: float32[scales]", "", fill_cache_scales}},
       .outputs = {written_keys, written_values},
       .example = "t=1024 heads=8 dk=128 dv=128 blocks=64 page=128 scales=1 index_dtype=int32",
       .ascend_slots = "key value key_cache value_cache slot_mapping",
       .dispatch = dispatch_write,
       .reference = write_reference,
       .reads = "key_cache=0 value_cache=0",
       .writes = "key_cache=#key value_cache=#value",
       .generate = [](Generator& g) { generate_cache_scales(g, "key_scale", "value_scale"); },
       .harden = harden_cache_write},
      {.name = "paged_cache_load",
       .kernel_types = {"PagedCacheLoadNdKernel"},
       .summary = "Copies sequences out of the caches, one after another. Rows that are left over stay as they are.",
       .inputs = {key_cache,
                  value_cache,
                  {"block_table: J[b, width]", "", distinct("blocks")},
                  {"context_lens: J[b]", "", share_tokens},
                  key,
                  value,
                  {"seq_starts?: J[b]", "each sequence's first token, which must start a block", fill_starts}},
       .outputs = {key, value},
       .example = "t=1024 b=4 width=4 heads=1 dk=512 dv=64 blocks=64 page=128",
       .dispatch = dispatch_load,
       .reference = load_reference,
       .reads = "key_cache=#key value_cache=#value key=0 value=0",
       .harden = harden_cache_load},
  };
}

}  // namespace kw::ops
