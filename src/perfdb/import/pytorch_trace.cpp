// The traces of PyTorch's profiler. Operators nest, so each stretch of time is given to just one of them.
#include <cmath>
#include <fstream>
#include <set>

#include "io/json.h"
#include "numeric/dtype.h"
#include "ops/framework/views.h"
#include "perfdb/grid/launch_rows.h"
#include "perfdb/import/readers.h"
#include "perfdb/rows/launch_groups.h"
#include "support/fail.h"
#include "support/files.h"

namespace kw::perfdb {
namespace {

using io::Json;

struct Event {
  std::string name, thread;
  double start, duration;  // in microseconds
  std::string id;          // that its GPU kernels have too
  bool has_shapes;
  Slots inputs;                                       // its tensors alone
  std::optional<std::pair<std::string, Row>> launch;  // if it is one of our kernel types
};

/// Empty for an argument that is no tensor.
std::string type_named(const Json& name) {
  static const std::map<std::string, DType> types{{"float", f32},
                                                  {"double", f64},
                                                  {"c10::Half", f16},
                                                  {"c10::BFloat16", bf16},
                                                  {"long int", i64},
                                                  {"long", i64},
                                                  {"int", i32},
                                                  {"short int", i16},
                                                  {"signed char", i8},
                                                  {"unsigned char", u8},
                                                  {"bool", boolean},
                                                  {"c10::Float8_e4m3fn", f8e4m3},
                                                  {"c10::Float8_e5m2", f8e5m2}};
  return name.is_string() && types.contains(name) ? profiler_name(types.at(name)) : "";
}

Slots tensors_in(const Json& arguments) {
  const io::Fields fields(arguments, "its `args`");
  const Json &shapes = fields.at("Input Dims", &Json::is_array, "a list"),
             &types = fields.at("Input type", &Json::is_array, "a list");
  Slots slots;
  for (size_t i = 0; i < std::min(shapes.size(), types.size()); ++i)
    if (const std::string type = type_named(types[i]); !type.empty())
      slots.push_back({io::Fields({{"Input Dims", shapes[i]}}, "its `args`").shape("Input Dims"), type, "ND"});
  return slots;
}

const Json& item_of(const Json& arguments, const char* key, size_t place) {
  static const Json none;
  return arguments.contains(key) && arguments[key].is_array() && place < arguments[key].size() ? arguments[key][place]
                                                                                               : none;
}

/// A trace has no outputs, so they are worked out. Nothing for an operator that is none of our kernel types.
std::optional<std::pair<std::string, Row>> launch_of(const std::string& name, Slots in, const Json& arguments) {
  static const std::map<std::string, const char*> elementwise{
      {"add", "Add"},           {"add_", "Add"},           {"mul", "Mul"},         {"mul_", "Mul"},
      {"sub", "Sub"},           {"div", "RealDiv"},        {"neg", "Neg"},         {"log", "Log"},
      {"softmax", "SoftmaxV2"}, {"_softmax", "SoftmaxV2"}, {"rms_norm", "RmsNorm"}};
  const auto launch = [&](const char* kernel, Shape out) {
    Tensors tensors;
    tensors.outputs = {{std::move(out), in[0].type, "ND"}};
    tensors.inputs = in;
    Row row;
    tensors.write_to(row);
    return std::pair<std::string, Row>(kernel, std::move(row));
  };
  const auto has_ranks = [&](size_t first, size_t second) {
    return in.size() >= 2 && in[0].shape.size() == first && in[1].shape.size() == second;
  };
  if (!name.starts_with("aten::") || in.empty()) return std::nullopt;
  const std::string op = name.substr(name.find("::") + 2);
  if (op == "addmm") in.erase(in.begin());
  if (op == "linear" && !in[0].shape.empty() && in[0].elements() > 0)
    in[0].shape = {element_count(in[0].shape) / in[0].shape.back(), in[0].shape.back()};
  if ((op == "linear" || op == "mm" || op == "addmm") && has_ranks(2, 2)) {
    const Json& strides = item_of(arguments, "Input Strides", op == "addmm" ? 2 : 1);
    const int64_t n = in[1].shape[op == "linear" ? 0 : 1];
    if (op != "linear" && strides.is_array() && !strides.empty() && strides[0] == 1) std::ranges::reverse(in[1].shape);
    in.resize(2);
    return launch("MatMulV2", {in[0].shape[0], n});
  }
  if (op == "bmm" && has_ranks(3, 3)) {
    in.resize(2);
    return launch("BatchMatMulV2", {in[0].shape[0], in[0].shape[1], in[1].shape[2]});
  }
  if (op == "embedding" && in.size() == 2 && in[0].shape.size() == 2) {
    Shape out = in[1].shape;
    out.push_back(in[0].shape[1]);
    return launch("GatherV2", out);
  }
  if (op == "scaled_dot_product_attention" && has_ranks(4, 4) && in.size() >= 3 && in[2].shape.size() == 4) {
    constexpr size_t kIsCausal = 5;
    in.resize(3);
    auto attention = launch(kAttentionKernel, {in[0].shape[0], in[0].shape[1], in[0].shape[2], in[2].shape[3]});
    attention.second.set("Runtime sparse_mode", item_of(arguments, "Concrete Inputs", kIsCausal) == "True" ? "3" : "0");
    return attention;
  }
  if (!elementwise.contains(op)) return std::nullopt;
  const std::optional<Shape> out = ops::broadcast_shape(in[0].shape, in.back().shape);
  return out ? std::optional(launch(elementwise.at(op), *out)) : std::nullopt;
}

bool only_makes_a_view(const std::string& name) {
  static const std::set<std::string> names{
      "view",         "_unsafe_view", "view_as", "t",          "transpose", "permute",    "expand",        "expand_as",
      "select",       "slice",        "narrow",  "split",      "chunk",     "unbind",     "squeeze",       "unsqueeze",
      "as_strided",   "detach",       "detach_", "alias",      "empty",     "empty_like", "empty_strided", "resize_",
      "resolve_conj", "lift_fresh",   "reshape", "contiguous", "to",        "flatten"};
  return name.starts_with("aten::") && names.contains(name.substr(name.find("::") + 2));
}

class Trace {
 public:
  explicit Trace(const std::filesystem::path& path) {
    std::ifstream file(path, std::ios::binary);
    if (!file) fail_to_read(path);
    bool has_events = false;
    // A trace may have gigabytes, so each event is dropped as soon as it is read.
    const auto on_value = [&](int depth, Json::parse_event_t kind, Json& value) {
      constexpr int kEventDepth = 2, kMostDepth = 16;
      if (depth > kMostDepth) fail("it nests too deeply; the most is {} levels", kMostDepth);
      has_events = has_events || (depth == 1 && kind == Json::parse_event_t::key && value == "traceEvents");
      if (depth != kEventDepth || kind != Json::parse_event_t::object_end) return true;
      reading(fmt::format("event {}", ++count_), [&] { add(value); });
      return false;
    };
    reading(path.string(), [&] {
      try {
        std::ignore = Json::parse(file, on_value);
      } catch (const Json::exception& problem) {
        fail("it is not valid JSON in UTF-8: {}{}", problem.what(),
             path.extension() == ".gz" ? "; unpack it first" : "");
      }
      if (!has_events) fail("it has no `traceEvents`, so it is not a trace of PyTorch's profiler");
    });
    std::ranges::stable_sort(events_, {}, [](const Event& each) {
      return std::tuple(std::string_view(each.thread), each.start, -each.duration);
    });
  }

  FileSummary group(const RowSink& take) {
    for (size_t i = 0; i < events_.size();) i = visit(i);
    for (const auto& [id, times] : kernels_)
      summary_.left_out["GPU kernels outside any operator, as in a CUDA graph"] += std::ssize(times);
    groups_.finish(summary_, take);
    return summary_;
  }

 private:
  void add(const Json& event) {
    const auto text = [](const Json& object, const char* key) {
      return object.contains(key) ? io::dump(object[key]) : "";
    };
    const bool is_kernel = event.value("cat", Json()) == "kernel";
    if (event.value("ph", Json()) != "X" || (!is_kernel && event.value("cat", Json()) != "cpu_op")) return;
    const io::Fields fields(event, "it");
    const Json arguments = event.value("args", Json::object());
    const std::string id = text(arguments, "External id");
    has_kernels_ = has_kernels_ || is_kernel;
    if (is_kernel) return kernels_[id].push_back(fields.magnitude("dur"));
    const bool has_shapes = arguments.contains("Input Dims");
    const Slots inputs = has_shapes ? tensors_in(arguments) : Slots();
    events_.push_back({fields.text("name"), text(event, "pid") + "/" + text(event, "tid"), fields.magnitude("ts"),
                       fields.magnitude("dur"), id, has_shapes, inputs,
                       launch_of(fields.text("name"), inputs, arguments)});
  }

  /// Takes an event with all that lies within it, or leaves those to speak for it. Gives the next to visit.
  size_t visit(size_t first) {
    const Event& outer = events_[first];
    size_t end = first + 1;
    while (end < events_.size() && events_[end].thread == outer.thread &&
           events_[end].start < outer.start + outer.duration)
      ++end;
    const auto within = std::span(events_).subspan(first, end - first);
    const bool holds_launches = std::ranges::any_of(within, [](const Event& each) { return each.launch.has_value(); });
    const bool is_aten = outer.name.starts_with("aten::");
    if (only_makes_a_view(outer.name) || (!outer.launch && (holds_launches || (!is_aten && within.size() > 1))))
      return first + 1;

    double duration = has_kernels_ ? 0 : outer.duration;
    for (const Event& each : within)
      if (const auto found = kernels_.extract(each.id))
        duration += std::reduce(found.mapped().begin(), found.mapped().end());
    ++summary_.launches;
    Tensors tensors;
    tensors.inputs = outer.inputs;
    Row own;
    tensors.write_to(own);
    if (!outer.has_shapes || outer.inputs.empty() || (has_kernels_ && duration == 0))
      ++summary_.left_out[!outer.has_shapes ? "no shapes" : outer.inputs.empty() ? "no tensors" : "no GPU kernel"];
    else
      groups_.add(outer.launch ? outer.launch->first : outer.name, outer.launch ? outer.launch->second : own, duration);
    return end;
  }

  int64_t count_ = 0;
  std::vector<Event> events_;
  std::map<std::string, std::vector<double>> kernels_;
  bool has_kernels_ = false;
  LaunchGroups groups_;
  FileSummary summary_{.is_profile = true};
};

}  // namespace

FileSummary read_pytorch_trace(const std::filesystem::path& file, const RowSink& take) {
  return Trace(file).group(take);
}

}  // namespace kw::perfdb
