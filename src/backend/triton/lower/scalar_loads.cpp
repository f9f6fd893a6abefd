#include "backend/triton/lower/scalar_loads.h"

namespace kw::triton {

const ScalarLoads::Loads& ScalarLoads::behind(ir::Value scalar) {
  if (const auto found = known_.find(scalar); found != known_.end()) return found->second;
  Loads loads = std::set<ir::Value>();
  const ir::Op* op = nests_.definition(scalar);
  if (op != nullptr && op->code == ir::Opcode::load) loads->insert(scalar);
  if (op != nullptr && op->code != ir::Opcode::load && !is_map(op->code)) loads.reset();
  for (size_t i = 0; loads && op != nullptr && is_map(op->code) && i < op->operands.size(); ++i) {
    if (const auto& more = behind(op->operands[i]))
      loads->insert(more->begin(), more->end());
    else
      loads.reset();
  }
  return known_[scalar] = loads;
}

}  // namespace kw::triton
