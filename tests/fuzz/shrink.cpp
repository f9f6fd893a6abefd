#include "fuzz/shrink.h"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "fuzz/differential.h"
#include "fuzz/memory.h"
#include "ir/text.h"

namespace kw::fuzz {
namespace {

using ir::Op;
using ir::Opcode;

/// Tried in a process of its own. Two failures are alike if their messages are, apart from the particulars.
int kind_of_failure(const RandomKernel& generated, const Runner& runner) {
  const pid_t child = fork();
  if (child < 0) fail("cannot start a process");
  if (child == 0) {
    alarm(60);
    std::string message;
    try {
      message = compare_back_ends(generated, runner).difference;
    } catch (const std::exception& error) {
      message = error.what();
    }
    if (!message.starts_with("the errors differ")) message = message.substr(0, message.find(':'));
    std::erase_if(message, [](unsigned char letter) { return std::isalpha(letter) == 0; });
    _exit(message.empty() ? 0 : 1 + static_cast<int>(std::hash<std::string>()(message) % 255));
  }
  int status = 0;
  waitpid(child, &status, 0);
  return status;
}

std::set<ir::Value> values_in_use(const ir::Kernel& kernel) {
  std::set<ir::Value> used;
  ir::walk(kernel.body, [&](const Op& op) {
    used.insert(op.operands.begin(), op.operands.end());
    for (const ir::Block& block : op.blocks) used.insert(block.yields.begin(), block.yields.end());
  });
  return used;
}

/// Whether it found anything. What is unused may still raise an error, so the trial that follows decides.
bool drop_unused(ir::Block& block, const std::set<ir::Value>& used) {
  bool found = std::erase_if(block.ops, [&](const Op& op) {
                 return op.blocks.empty() && !op.results.empty() && !used.contains(op.result());
               }) > 0;
  for (Op& op : block.ops)
    for (ir::Block& inner : op.blocks) found = drop_unused(inner, used) || found;
  return found;
}

void drop_unused_parameters(ir::Kernel& kernel) {
  const std::set<ir::Value> used = values_in_use(kernel);
  const std::vector<bool> named = tensors_in_use(kernel);
  std::set<ir::Value> bound;
  std::erase_if(kernel.parameters, [&](const ir::Parameter& parameter) {
    if (!parameter.is_tensor()) return !used.contains(parameter.scalar);
    const ir::Values& shape = kernel.tensors[parameter.tensor].shape;
    const auto is_needed = [&](ir::Value size) {
      return !kernel.known(size) && used.contains(size) && !bound.contains(size);
    };
    if (!named[parameter.tensor] && std::ranges::none_of(shape, is_needed)) return true;
    bound.insert(shape.begin(), shape.end());
    return false;
  });
  std::erase_if(kernel.sizes, [&](ir::Value size) { return !bound.contains(size); });
}

struct Place {
  ir::Block* block;
  int64_t index;
};

/// Later and outer operations come first, since dropping one of those drops the most.
void list_places(ir::Block& block, std::vector<Place>& places) {
  for (auto index = std::ssize(block.ops); index-- > 0;) {
    places.push_back({&block, index});
    for (ir::Block& inner : block.ops[index].blocks) list_places(inner, places);
  }
}

/// Puts one trip of a loop, or one arm of a branch, in the place of `op`.
void open_block(ir::Kernel& kernel, const Place& place, const Op& op, const ir::Block& inner) {
  place.block->ops.insert(place.block->ops.begin() + place.index, inner.ops.begin(), inner.ops.end());
  ir::ValueMap<ir::Value> replacements;
  for (size_t i = 0; i < inner.arguments.size(); ++i)
    replacements[inner.arguments[i]] =
        op.operands[i < index_count(op) ? i * ir::kRangeOperands : i - 1 + ir::kRangeOperands];
  for (size_t i = 0; i < op.results.size(); ++i) replacements[op.results[i]] = inner.yields[i];
  replace_uses(kernel, replacements);
}

/// Replaces an operation with something simpler, in one of several ways. Gives false when the ways have run out.
bool simplify_at(ir::Kernel& kernel, const Place& place, size_t way) {
  std::vector<Op>& ops = place.block->ops;
  const Op op = ops[place.index];
  ops.erase(ops.begin() + place.index);
  if (way == 0 && (op.results.empty() || !op.blocks.empty())) return true;
  if (way <= op.blocks.size() && !op.blocks.empty()) {
    open_block(kernel, place, op, op.blocks[way - 1]);
    return true;
  }
  if (op.results.empty() || !op.blocks.empty()) return false;

  const ir::Type type = kernel.type(op.result());
  const auto constant = [&](int64_t number) {
    return kernel.constant(type.dtype, number_from_integer(number, type.dtype));
  };
  ir::Values others;
  if (type.is_scalar()) others = {constant(0), constant(1)};
  for (const ir::Value operand : op.operands)
    if (kernel.type(operand) == type) others.push_back(operand);
  if (way < others.size()) {
    replace_uses(kernel, {{op.result(), others[way]}});
    return true;
  }
  if (way > others.size() || type.is_scalar() || op.code == Opcode::broadcast) return false;
  Op ones{Opcode::broadcast, {constant(1)}, op.location, op.results};
  for (const int64_t capacity : type.shape) ones.operands.push_back(kernel.constant(capacity));
  ops.insert(ops.begin() + place.index, ones);
  return true;
}

class Shrinker {
 public:
  Shrinker(const RandomKernel& failing, const Runner& runner)
      : runner_(runner), best_(failing), kind_(kind_of_failure(failing, runner)) {
    if (kind_ == 0) fail("the kernel of seed {} does not fail", failing.seed);
  }

  Kernel run() {
    while (sweep()) {
    }
    return best_.kernel;
  }

 private:
  /// Whether anything was taken out.
  bool sweep() {
    bool shrank = false;
    for (size_t next = 0, way = 0;;) {
      ir::Kernel kernel = KernelAccess::ir(best_.kernel);
      std::vector<Place> places;
      list_places(kernel.body, places);
      if (next >= places.size()) return shrank;
      const bool is_a_way = simplify_at(kernel, places[next], way++);
      const bool is_taken = is_a_way && take_if_it_fails(kernel);
      shrank = shrank || is_taken;
      if (!is_a_way) ++next;
      if (!is_a_way || is_taken) way = 0;
    }
  }

  bool take_if_it_fails(ir::Kernel& kernel) {
    while (drop_unused(kernel.body, values_in_use(kernel))) {
    }
    drop_unused_parameters(kernel);
    RandomKernel candidate = best_;
    try {
      candidate.kernel = Kernel::parse(ir::print(kernel));
    } catch (const Error&) {
      return false;
    }
    if (kind_of_failure(candidate, runner_) != kind_) return false;
    best_ = candidate;
    return true;
  }

  const Runner& runner_;
  RandomKernel best_;
  int kind_;
};

}  // namespace

Kernel shrink(const RandomKernel& failing, const Runner& runner) { return Shrinker(failing, runner).run(); }

}  // namespace kw::fuzz
