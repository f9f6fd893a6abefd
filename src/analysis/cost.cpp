#include "analysis/cost.h"

#include <algorithm>

#include "analysis/queries.h"

namespace kw::analysis {
namespace {

using namespace ir;
using ir::Kernel;  // not the public one

constexpr double kAssumedTrips = 16;
constexpr double kScalarCost = 4;  // it fills a whole vector's slot

double trips(const Kernel& kernel, const Op& op) {
  double total = 1;
  for (const Range& range : ranges_of(kernel, op)) {
    const auto begin = kernel.known(range.begin), end = kernel.known(range.end);
    const auto step = static_cast<double>(std::max<int64_t>(kernel.known(range.step).value_or(1), 1));
    total *=
        begin && end ? std::max(0.0, (static_cast<double>(*end) - static_cast<double>(*begin)) / step) : kAssumedTrips;
  }
  return op.is_while ? std::min(total, kAssumedTrips) : total;
}

}  // namespace

double estimate_work(const Kernel& kernel, const Op& op) {
  const auto elements = [&](Value value) {
    return std::max(kScalarCost, static_cast<double>(element_count(kernel.type(value).shape)));
  };
  const double cost = info_of(op.code).cost;
  switch (kind_of(op.code)) {
    case Kind::elementwise:
    case Kind::shape:
    case Kind::query:
    case Kind::lowered: return cost * elements(op.result());
    case Kind::along_axis: return cost * elements(op.operands[0]);
    case Kind::matmul:
      return cost * elements(op.result()) * static_cast<double>(kernel.type(op.operands[0]).shape.back());
    case Kind::access:
    case Kind::indexed: return cost * elements(Kernel::accessed(op));
    case Kind::declaration:
    case Kind::diagnostic: return cost * kScalarCost;
    case Kind::control: break;
  }
  double longest = 0;
  for (const Block& block : op.blocks) longest = std::max(longest, estimate_work(kernel, block));
  return std::max(1.0, trips(kernel, op)) * longest;
}

double estimate_work(const Kernel& kernel, const Block& block) {
  double total = 0;
  for (const Op& op : block.ops) total += estimate_work(kernel, op);
  return total;
}

}  // namespace kw::analysis
