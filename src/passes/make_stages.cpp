// Divides a kernel between a host and a device that has no barrier across its cores. Each outermost parallel loop is a
// stage, which becomes a launch, and other work on tiles or data gets a stage of one task. What is left for the host is
// integer arithmetic, declarations, checks, and the loops and branches around stages. No tile passes between stages: it
// is recomputed, or goes through a local tensor.
//
//   %g = load @gamma[0] [64]               parallel %0 in 0 to 1 step 1 { store (reduce add load @gamma ...) to @t }
//   %s = reduce add %g axis 0        ->    parallel %i in 0 to %m step 1 {
//   parallel %i in 0 to %m step 1 {          ... load @gamma[0] [64] ... load @t[0] [1] ...
//     ... %g ... %s ...                    }
//   }
//
// It stands after `parallelise`. Later passes work within a stage, though `simplify` moves scalars out of it again.
#include "passes/spiller.h"

namespace kw::passes {
namespace {

class Stager {
 public:
  explicit Stager(Kernel& kernel) : kernel_(kernel) {}

  void run() {
    // The host's loops and branches pass on only what it can hold.
    Spiller(kernel_, kernel_.body)
        .demote([](const Op& op) { return op.code != Opcode::parallel && holds_parallel(op); },
                [&](Value value) { return !is_integral_scalar(value); });
    enclose(kernel_.body);
    Spiller spiller(kernel_, kernel_.body);
    connect(kernel_.body, spiller);
    spiller.finish();
    remove_dead_code(kernel_);
  }

 private:
  bool is_integral_scalar(Value value) const {
    return kernel_.type(value) == Type{i64} || kernel_.type(value) == Type{boolean};
  }

  void enclose(Block& block) {
    std::vector<Op> serial;
    const auto close = [&] {
      if (!serial.empty()) block.ops.push_back(run_once(kernel_, std::exchange(serial, {})));
    };
    for (Op& op : std::exchange(block.ops, {})) {
      const bool has_operands =
          std::ranges::none_of(op.operands, [&](Value each) { return on_device_.contains(each); });
      const bool needs_host = declares_tensor(op.code) || op.code == Opcode::size;
      // What may fail must not overtake a check that the device has yet to make.
      const bool goes_first =
          has_operands &&
          (needs_host || op.code == Opcode::check ? std::ranges::none_of(serial, may_fail) : runs_on_host(kernel_, op));
      if (!goes_first && !needs_host && !holds_parallel(op)) {
        on_device_.insert(op.results.begin(), op.results.end());
        serial.push_back(std::move(op));
        continue;
      }
      if (!goes_first) close();
      if (op.code != Opcode::parallel)
        for (Block& inner : op.blocks) enclose(inner);
      block.ops.push_back(std::move(op));
    }
    close();
  }

  static bool may_fail(const Op& op) {
    return any_op(op, [](const Op& each) { return each.code == Opcode::check; });
  }

  void connect(Block& block, Spiller& spiller) {
    const auto on_host = [&](Value value) { return !on_device_.contains(value); };
    for (Op& op : std::exchange(block.ops, {})) {
      Builder out(kernel_, block.ops, op.location);
      for (Value& operand : op.operands) operand = spiller.reloaded(out, operand, on_host, nullptr);
      if (op.code == Opcode::parallel) {
        const ValueSet own = defined_in(op.blocks[0]);
        supply(op.blocks[0], spiller, [&](Value value) { return on_host(value) || own.contains(value); }, op.location);
        // Its tiles may now have extents that it has loaded.
        on_device_.merge(defined_in(op.blocks[0]));
      } else {
        for (Block& inner : op.blocks) connect(inner, spiller);
      }
      block.ops.push_back(std::move(op));
    }
    Builder out(kernel_, block.ops, kernel_.location);
    for (Value& yielded : block.yields) yielded = spiller.reloaded(out, yielded, on_host, nullptr);
  }

  Kernel& kernel_;
  ValueSet on_device_;  // of the values outside the parallel loops that the kernel had
};

}  // namespace

bool runs_on_host(const Kernel& kernel, const Op& op) {
  static constexpr std::array kCodes{Opcode::add, Opcode::sub, Opcode::mul,    Opcode::div,     Opcode::mod,
                                     Opcode::min, Opcode::max, Opcode::neg,    Opcode::eq,      Opcode::ne,
                                     Opcode::lt,  Opcode::le,  Opcode::select, Opcode::bit_and, Opcode::bit_or};
  if (op.code == Opcode::size) return true;
  return std::ranges::count(kCodes, op.code) > 0 && std::ranges::all_of(op.operands, [&](Value operand) {
           return kernel.type(operand) == Type{i64} || kernel.type(operand) == Type{boolean};
         });
}

void make_stages(Kernel& kernel) { Stager(kernel).run(); }

}  // namespace kw::passes
