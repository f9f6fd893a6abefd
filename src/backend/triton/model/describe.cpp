#include "backend/triton/model/buffers.h"

namespace kw::triton::model {
namespace {

std::string action_of(const Dataflow& flow, const ir::Op& op, ir::Value value) {
  using enum ir::Opcode;
  using Kind = ttir::Construct::Kind;
  static const std::map<Kind, std::string> kConstructs{{Kind::custom_scan, "scan"}, {Kind::gather, "gather"},
                                                       {Kind::slice, "slice"},      {Kind::histogram, "histogram"},
                                                       {Kind::sort, "sort"},        {Kind::flip, "flip"}};
  static const std::map<ir::Opcode, std::string> kOperations{
      {iota, "arange"}, {select, "where"}, {matmul, "dot"},       {fmax, "maximum"}, {fmin, "minimum"},
      {max, "maximum"}, {min, "minimum"},  {reduce, "reduction"}, {quot, "div"},     {loop, "carried tile"}};
  if (ir::is_write(op.code)) return "store to " + flow.kernel.tensors[flow.kernel.root(op.tensor)].name;
  if (const ttir::Construct* construct = flow.expansion(value))
    return kConstructs.contains(construct->kind) ? kConstructs.at(construct->kind) : "reduction";
  if (ir::is_access(op.code)) return "load of " + flow.kernel.tensors[flow.kernel.root(op.tensor)].name;
  if (ir::is_comparison(op.code)) return "comparison";
  if (op.code == reduce && op.combiner == add) return "sum";
  return kOperations.contains(op.code) ? kOperations.at(op.code) : std::string(name_of(op.code));
}

}  // namespace

std::string describe(const Dataflow& flow, const ir::Op& op, ir::Value value) {
  std::string action = action_of(flow, op, value);
  if (ir::is_write(op.code) || op.results.empty() || flow.kernel[value].label.empty()) return action;
  return fmt::format("{} in `{}`", action, flow.kernel[value].label);
}

}  // namespace kw::triton::model
