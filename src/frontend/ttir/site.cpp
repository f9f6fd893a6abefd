#include <charconv>
#include <set>
#include <utility>

#include "frontend/ttir/importer.h"

namespace kw::ttir {
namespace {

/// Calls and regions. Only loops and branches count toward the IR's own limit.
constexpr int kMaxDepth = 200;

ir::Location locate(const Module& module, const Operation& op, const Site* outer) {
  const Origin& origin = module.origins[op.origin];
  const bool outer_is_python = outer != nullptr && outer->location.file != module.file;
  if (outer_is_python && (origin.is_library || origin.location.line == 0)) return outer->location;
  return origin.location.line > 0 ? origin.location : ir::Location{module.file, op.line};
}

}  // namespace

bool is_hint(std::string_view attribute) {
  static const std::set<std::string_view> kHints{"allow_reorder",
                                                 "arg_attrs",
                                                 "boundaryCheck",
                                                 "cache",
                                                 "cachePolicy",
                                                 "efficient_layout",
                                                 "evict",
                                                 "fastMath",
                                                 "fastmath",
                                                 "function_type",
                                                 "inputPrecision",
                                                 "libname",
                                                 "libpath",
                                                 "llvm.loop_annotation",
                                                 "maxNumImpreciseAcc",
                                                 "noinline",
                                                 "op_bundle_sizes",
                                                 "operandSegmentSizes",
                                                 "overflowFlags",
                                                 "pure",
                                                 "res_attrs",
                                                 "scope",
                                                 "sem",
                                                 "sym_name",
                                                 "sym_visibility",
                                                 "tt.constancy",
                                                 "tt.contiguity",
                                                 "tt.disallow_acc_multi_buffer",
                                                 "tt.divisibility",
                                                 "tt.flatten",
                                                 "tt.loop_unroll_factor",
                                                 "tt.num_stages",
                                                 "tt.warp_specialize"};
  return kHints.contains(attribute);
}

Site::Site(Importer& importer, const Operation& op, const Site* outer)
    : importer(importer),
      out(importer.out),
      op(op),
      location(locate(importer.module, op, outer)),
      depth(outer == nullptr ? 0 : outer->depth + 1) {
  if (depth > kMaxDepth) error("calls and branches nest more than {} deep, or a function calls itself", kMaxDepth);
  out.at(location);
}

const Datum& Site::datum(size_t position) {
  if (position >= op.operands.size()) error("it has too few operands");
  operands_read_ = std::max(operands_read_, position + 1);
  const Datum& found = importer[op.operands[position]];
  if (found.type == nullptr) error("operand {} is defined in a block that does not come first", position);
  return found;
}

Data Site::data(size_t first) {
  Data all;
  for (size_t position = first; position < op.operands.size(); ++position) all.push_back(datum(position));
  return all;
}

const Datum& Site::pointer(size_t position) {
  if (!datum(position).is_pointer()) error("operand {} is {}, not a pointer", position, to_string(type(position)));
  return datum(position);
}

Value Site::operand(size_t position) {
  if (datum(position).is_pointer()) error("it cannot be imported for pointers; use it on their offsets");
  return datum(position).value;
}

Values Site::operands() {
  Values all;
  while (all.size() < op.operands.size()) all.push_back(operand(all.size()));
  return all;
}

std::optional<Value> Site::optional_operand(size_t position) {
  return position < op.operands.size() ? std::optional(operand(position)) : std::nullopt;
}

Value Site::operand(size_t position, Reading reading) {
  if (is_float(type(position).dtype) != (reading == Reading::floats))
    error("it works on {}, not {}", reading == Reading::floats ? "floats" : "integers", to_string(type(position)));
  return out.read(operand(position), reading);
}

const Type& Site::result() const {
  if (op.results.empty()) error("it must have a result");
  return importer.module.values[op.results[0]].type;
}

const Region& Site::region(size_t position) {
  if (position >= op.regions.size()) error("it has too few regions");
  regions_read_ = std::max(regions_read_, position + 1);
  return op.regions[position];
}

void Site::require_one_shape(size_t first) {
  const Type& wanted = type(first);
  const auto require = [&](int id) {
    if (const Type& other = importer.module.values[id].type; other.shape != wanted.shape)
      error("{} and {} must have one shape", to_string(wanted), to_string(other));
  };
  std::ranges::for_each(std::span(op.operands).subspan(first), require);
  std::ranges::for_each(op.results, require);
}

const Attribute& Site::attribute(std::string_view name) {
  if (!has(name)) error("it needs the attribute `{}`", name);
  return *attributes_read_.emplace_back(op.find(name));
}

int64_t Site::integer(std::string_view name) {
  const std::string_view text = attribute(name).text;
  int64_t value = 0;
  const auto [end, failure] = std::from_chars(text.begin(), text.end(), value);
  if (failure != std::errc() || end != text.end()) error("`{} = {}` is not understood", name, text);
  return value;
}

bool Site::flag(std::string_view name, bool if_absent) {
  return has(name) ? choice(name, {"false", "true"}) == 1 : if_absent;
}

int Site::axis(size_t rank) {
  const int64_t value = integer("axis");
  if (value < 0 || std::cmp_greater_equal(value, rank)) error("there is no axis {}", value);
  return static_cast<int>(value);
}

size_t Site::choice(std::string_view name, const std::vector<std::string_view>& names, int first) {
  const std::string& text = attribute(name).text;
  for (int i = 0; i < std::ssize(names); ++i)
    if (text == names[i] || text == std::to_string(first + i)) return i;
  error("`{} = {}` is not understood", name, text);
}

void Site::check_all_read() const {
  if (operands_read_ < op.operands.size()) error("it has too many operands");
  if (regions_read_ < op.regions.size()) error("it has too many regions");
  for (const Attribute& each : op.attributes)
    if (!is_hint(each.name) && std::ranges::count(attributes_read_, &each) == 0)
      error("the attribute `{}` is not understood", each.name);
}

}  // namespace kw::ttir
