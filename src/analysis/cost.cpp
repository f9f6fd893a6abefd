#include "analysis/cost.h"

#include <algorithm>

namespace kw::analysis {
namespace {

using namespace ir;
using ir::Kernel;  // not the public one

constexpr double kAssumedTrips = 16;
constexpr double kMultiplyAddCost = 0.25;  // a microkernel touches memory far less than a map does
constexpr double kTranscendentalCost = 4;
constexpr double kSortCost = 32;
constexpr double kScalarCost = 4;  // it fills a whole vector's slot

double trips(const Kernel& kernel, const Op& op) {
  double total = 1;
  for (size_t i = 0; i < index_count(op); ++i) {
    const Value* range = &op.operands[i * kRangeOperands];
    const auto begin = kernel.known(range[0]);
    const auto end = kernel.known(range[1]);
    const auto step = static_cast<double>(std::max<int64_t>(kernel.known(range[2]).value_or(1), 1));
    total *=
        begin && end ? std::max(0.0, (static_cast<double>(*end) - static_cast<double>(*begin)) / step) : kAssumedTrips;
  }
  return total;
}

}  // namespace

double estimate_work(const Kernel& kernel, const Op& op) {
  const auto elements = [&](Value value) {
    return std::max(kScalarCost, static_cast<double>(element_count(kernel.type(value).shape)));
  };
  switch (op.code) {
    case Opcode::loop:
    case Opcode::parallel: return std::max(1.0, trips(kernel, op)) * estimate_work(kernel, op.blocks[0]);
    case Opcode::branch: return std::max(estimate_work(kernel, op.blocks[0]), estimate_work(kernel, op.blocks[1]));
    case Opcode::matmul:
      return kMultiplyAddCost * elements(op.result()) * static_cast<double>(kernel.type(op.operands[0]).shape.back());
    case Opcode::sort: return kSortCost * elements(op.operands[0]);
    case Opcode::reduce:
    case Opcode::scatter:
    case Opcode::store: return elements(op.operands[0]);
    case Opcode::exp:
    case Opcode::log:
    case Opcode::tanh: return kTranscendentalCost * elements(op.result());
    default: return op.results.empty() ? kScalarCost : elements(op.result());
  }
}

double estimate_work(const Kernel& kernel, const Block& block) {
  double total = 0;
  for (const Op& op : block.ops) total += estimate_work(kernel, op);
  return total;
}

}  // namespace kw::analysis
