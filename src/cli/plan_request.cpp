#include "cli/plan_request.h"

#include "io/json.h"
#include "ops/library/quant/block_quant.h"
#include "support/fail.h"
#include "support/ranges.h"
#include "tiling/targets.h"

namespace kw::cli {
namespace {

/// As --set would spell it: [[2, 3], [4]] is 2x3;4.
std::string as_setting(const io::Json& value) {
  if (!value.is_array()) return value.is_string() ? value.get<std::string>() : io::dump(value);
  return fmt::to_string(fmt::join(mapped(value, as_setting), !value.empty() && value[0].is_array() ? ";" : "x"));
}

std::vector<std::string> assignments_in(const std::string& file) {
  io::Json json = io::read_json(file);
  if (!json.is_object()) fail("{}: a request must be a JSON object", file);
  std::vector<std::string> assignments;
  for (const auto& [key, value] : (json.contains("input") ? json["input"] : json).items())
    assignments.push_back(key + "=" + as_setting(value));
  return assignments;
}

ops::Settings settings_of(const ops::Operator& op, const PlanRequest& request) {
  std::vector<ops::Setting> known = op.all_settings();
  for (const char* name : {"family", "core_num", "ub_size", op.name == "chunk_cat" ? "y_dtype" : "scale_shape"})
    if (std::ranges::count(known, name, &ops::Setting::name) == 0) known.push_back({name, "", ""});
  std::vector<std::string> all = request.file.empty() ? std::vector<std::string>() : assignments_in(request.file);
  all.insert(all.end(), request.assignments.begin(), request.assignments.end());
  return {known, all};
}

Target target_of(const PlanRequest& request, const ops::Settings& settings) {
  if (request.target.empty() && !(settings.given("family") && settings.given("core_num") && settings.given("ub_size")))
    fail("name a chip with --target, or give `family`, `core_num` and `ub_size`; `kernwright targets` lists the chips");
  Target target = request.target.empty() ? Target{} : find_target(request.target);
  if (settings.given("family")) {
    const auto family =
        settings.choice("family", {"950", "a2", "a3"}) == "950" ? ops::Family::ascend950 : ops::Family::a2;
    if (!request.target.empty() && family != target.family)
      fail("`family` is {}, but that of {} is {}", plan::name_of(family), target.name, plan::name_of(target.family));
    target.family = family;
  }
  if (settings.given("core_num")) target.vector_cores = settings.integer("core_num");
  if (settings.given("ub_size")) target.ub_bytes = settings.integer("ub_size");
  return target;
}

Plan block_quant_plan(const Target& target, const ops::Settings& settings, Rule rule) {
  const ops::BlockQuantAttributes attributes = ops::block_quant_attributes(settings);
  const Shape shape = settings.shape("shape");
  Plan plan = plan_block_quant(target, shape, settings.dtype("x_dtype"), settings.dtype("dst_type"), attributes, rule);
  const Shape scales = ops::shape_of_scales(shape, attributes.block);
  if (settings.given("scale_shape") && settings.shape("scale_shape") != scales)
    fail("block_quant: `scale_shape` must be {}, not {}", to_string(scales), to_string(settings.shape("scale_shape")));
  return plan;
}

Plan chunk_cat_plan(const Target& target, const ops::Settings& settings, Rule rule) {
  DType y = settings.dtype(settings.given("out_dtype") ? "out_dtype" : "x_dtype");
  if (settings.given("y_dtype")) y = settings.dtype("y_dtype");
  if (settings.given("out_dtype") && y != settings.dtype("out_dtype"))
    fail("`y_dtype` and `out_dtype` are the same setting, but differ");
  const auto dim = static_cast<int>(std::clamp<int64_t>(settings.integer("dim"), INT32_MIN, INT32_MAX));
  return plan_chunk_cat(target, settings.shapes("shapes"), settings.dtype("x_dtype"), y, dim,
                        settings.integer("num_chunks"), rule);
}

}  // namespace

Plan make_plan(const PlanRequest& request, Rule rule) {
  const ops::Operator* op = ops::find_operator(request.op);
  if (op == nullptr || (op->name != "block_quant" && op->name != "chunk_cat"))
    fail("there are plans for block_quant and chunk_cat, not for `{}`", request.op);
  try {
    const ops::Settings settings = settings_of(*op, request);
    return (op->name == "chunk_cat" ? chunk_cat_plan : block_quant_plan)(target_of(request, settings), settings, rule);
  } catch (const Error& error) {
    if (request.file.empty() || std::string_view(error.what()).find(request.file) != std::string_view::npos) throw;
    fail("{}: {}", request.file, error.what());
  }
}

}  // namespace kw::cli
