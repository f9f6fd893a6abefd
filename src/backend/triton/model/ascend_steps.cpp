// Follows a program as Huawei's compiler lowers it: transfers, matmuls and control flow. Arithmetic is in vector_code.
#include "backend/triton/model/buffers.h"
#include "backend/triton/model/vector_code.h"

#include <utility>

namespace kw::triton::model {
namespace {

using ir::Opcode;
using ir::Value;

/// The side of the blocks in which a cube core holds a matrix.
constexpr int64_t kFractal = 16;
/// Temporaries, in tiles of the result.
constexpr int64_t kSortTiles = 6, kJoinTiles = 5;

class AscendTiles {
 public:
  AscendTiles(const Dataflow& flow, bool splits_rows)
      : flow_(flow), kernel_(flow.kernel), code_(timeline, splits_rows) {
    visit(kernel_.body);
    timeline.finish();
  }

  Timeline timeline;

 private:
  Held held(Value value) const {
    if (const auto found = held_.find(value); found != held_.end()) return found->second;
    return {.type = {kernel_.type(value).dtype}, .scalar = value, .is_constant = kernel_[value].constant.has_value()};
  }

  std::vector<Held> held(std::span<const Value> values) const {
    std::vector<Held> all;
    for (const Value value : values) all.push_back(held(value));
    return all;
  }

  /// In its own type, and with all its elements.
  Held whole(Value value) {
    const ir::Type& type = kernel_.type(value);
    return code_.filled(code_.cast(held(value), type.dtype), type.shape);
  }

  /// What takes no buffer of its own, but keeps those of `operands` alive.
  Held made_of(Value value, std::span<const Value> operands, int depth) const {
    Held result{.type = {kernel_.type(value).dtype}, .scalar = value, .depth = depth};
    for (const Held& operand : held(operands)) {
      result.depth = std::max(result.depth, operand.depth);
      for (const BufferId id : operand.buffers)
        if (std::ranges::count(result.buffers, id) == 0) result.buffers.push_back(id);
    }
    return result;
  }

  /// The buffers that addresses are read from. Regular ones are never looked up, even if they are at hand.
  Held address(Value value, std::span<const Value> parts) const {
    ir::Values irregular;
    std::ranges::remove_copy_if(parts, std::back_inserter(irregular),
                                [&](Value part) { return flow_.addresses.is_regular(part); });
    return made_of(value, irregular, 0);
  }

  void define_scalar(Value value, std::span<const Value> operands, int depth) {
    Held scalar = made_of(value, operands, depth);
    if (!scalar.buffers.empty())
      timeline.append({.reads = std::exchange(scalar.buffers, {}), .is_scalar = true}, scalar.depth);
    held_[value] = scalar;
  }

  Held transferred(const ir::Type& type, std::vector<Held> operands = {}) {
    const Held tile = code_.emit({"", std::move(operands), type});
    timeline[tile.buffers[0]].is_transferred = timeline[tile.buffers[0]].is_load = true;
    return tile;
  }

  Held load(const ir::Op& op, const Transfer& transfer) {
    ir::Type type = kernel_.type(ir::Kernel::accessed(op));
    const std::vector<Held> offsets{address(ir::Kernel::accessed(op), kernel_.offsets(op))};
    if (transfer.pattern == Transfer::Pattern::elements)
      return code_.emit({.operands = offsets, .type = type, .is_scalar_loop = true});
    const Stride stride = transfer.innermost;
    if (stride.is(2) && !kernel_.operand(op, ir::Group::mask)) {
      ir::Type pairs = type;
      pairs.shape.back() *= 2;
      return code_.emit({"", {transferred(pairs, offsets)}, type});
    }
    Held tile = transferred(type, offsets);
    if (stride.is(1)) return tile;
    timeline.spread(tile.buffers[0]);
    return stride.kind == Stride::Kind::constant ? code_.emit({"", {tile}, type}) : tile;
  }

  Held gather(const ir::Op& op) {
    const Transfer transfer = flow_.addresses.transfer(op);
    Held tile = load(op, transfer);
    if (transfer.keeps_mask) return tile;
    const std::optional<Value> fill = kernel_.operand(op, ir::Group::fill);
    return code_.select(held(kernel_.operand(op, ir::Group::mask).value()), tile, fill ? held(*fill) : Held{},
                        tile.type.dtype);
  }

  void store(const ir::Op& op) {
    const Value data = op.operands[0];
    const Transfer transfer = flow_.addresses.transfer(op);
    if (transfer.pattern == Transfer::Pattern::scalar) {
      transferred({kernel_.type(data).dtype, {1}}, held(op.operands));
    } else if (!flow_.has(data, Use::vector)) {
      timeline.append({.reads = {cube_.at(data)}}, timeline.depth());
    } else {
      Held tile = whole(data);
      if (!transfer.keeps_mask)
        tile = code_.select(held(kernel_.operand(op, ir::Group::mask).value()), tile,
                            op.code == Opcode::scatter ? load(op, transfer) : Held{}, tile.type.dtype);
      if (transfer.pattern == Transfer::Pattern::elements) transferred({tile.type.dtype, {1}});
      for (const BufferId id : transfer.pattern == Transfer::Pattern::elements ? BufferIds() : tile.buffers) {
        timeline[id].is_transferred = true;
        if (!transfer.innermost.is(1)) timeline.spread(id);
      }
      Step step{.reads = address(data, kernel_.offsets(op)).buffers};
      step.reads.insert(step.reads.end(), tile.buffers.begin(), tile.buffers.end());
      timeline.append(std::move(step), timeline.depth());
    }
    if (op.results.empty() || !flow_.is_needed(op.result())) return;
    if (kernel_.is_tile(op.result()))
      held_[op.result()] = load(op, transfer);
    else
      define_scalar(op.result(), {}, timeline.depth());
  }

  BufferId matrix(std::string_view memory, const ir::Op& op, Value value, BufferIds reads = {}) {
    const ir::Type& type = kernel_.type(value);
    Shape shape = type.shape;
    const int64_t block = std::max(kFractal, kBlockBytes / size_of(type.dtype));
    for (int64_t& size : std::span(shape).last(std::min<size_t>(shape.size(), 2))) size = round_up(size, block);
    const std::string what = fmt::format("{}, {}", describe(flow_, op, value), to_string(type));
    const BufferId id = timeline.add({.memory = memory,
                                      .tile = {value, element_count(shape) * size_of(type.dtype), op.location, what},
                                      .is_transferred = memory == "l1",
                                      .is_load = true});
    timeline.append({std::move(reads), {id}}, timeline.depth());
    return id;
  }

  /// The two kinds of core reach each other only through main memory.
  BufferId operand_of(const ir::Op& matmul, Value value) {
    const auto found = cube_.find(value);
    if (found != cube_.end() && timeline[found->second].memory == "l1") return found->second;
    if (found != cube_.end() && flow_.has(value, Use::product)) return matrix("l1", matmul, value, {found->second});
    if (const ir::Op* op = flow_.definition(value); op->code == Opcode::transpose)
      return operand_of(matmul, op->operands[0]);
    const Held tile = whole(value);
    for (const BufferId id : tile.buffers) timeline[id].is_transferred = true;
    timeline.append({.reads = tile.buffers}, tile.depth);
    return matrix("l1", matmul, value);
  }

  Held from_cube(Value value) {
    timeline.append({.reads = {cube_.at(value)}}, timeline.depth());
    return transferred(kernel_.type(value));
  }

  void matmul(const ir::Op& op) {
    const Value result = op.result();
    const std::optional<Value> addend = kernel_.operand(op, ir::Group::addend);
    BufferIds reads{operand_of(op, op.operands[0]), operand_of(op, op.operands[1])};
    if (addend && flow_.is_product(result) && flow_.is_product(*addend)) {
      reads.push_back(cube_[result] = cube_.at(*addend));
      timeline.append({std::move(reads)}, timeline.depth());
    } else {
      cube_[result] = matrix("l0c", op, result, std::move(reads));
    }
    if (!flow_.has(result, Use::vector)) return;
    const DType dtype = kernel_.type(result).dtype;
    held_[result] = flow_.is_product(result)
                        ? from_cube(result)
                        : code_.map(Opcode::add, {from_cube(result), held(addend.value())}, dtype, dtype);
  }

  Held view(Value source, const ir::Type& type) {
    Held tile = held(source);
    if (tile.is_scalar()) return tile;
    tile = code_.filled(tile, kernel_.type(source).shape);
    tile.type.shape = type.shape;
    return tile;
  }

  Held slice(Value source, const ir::Type& type, int axis) {
    const Held tile = view(source, kernel_.type(source));
    if (tile.is_scalar() || axis + 1 < type.rank() || type.rank() == 1 || type.shape.back() > 1)
      return view(source, type);
    return code_.emit({"", {tile}, {tile.type.dtype, type.shape}});
  }

  Held expansion(const ttir::Construct& construct, Value result) {
    using enum ttir::Construct::Kind;
    const ir::Type& type = kernel_.type(result);
    const Value source = construct.operands[0];
    if (construct.kind == slice) return this->slice(source, type, construct.axis);
    if (construct.kind == arg_reduce) {
      const Held tile = code_.cast(whole(source), compute_type(kernel_.type(source).dtype));
      Held best = code_.emit(
          {"best", {tile}, {i32, type.shape}, false, padded_bytes(tile.type) / tile.type.shape[construct.axis]});
      if (!is_float(tile.type.dtype)) return best;
      // The first NaN is looked for in the same way.
      const Held is_nan = code_.emit({"ne", {tile}, {boolean, tile.type.shape}, true});
      return code_.emit(
          {"best", {code_.select(is_nan, {}, {}, tile.type.dtype), best}, {i32, type.shape}, false, 12 * kBlockBytes});
    }
    std::vector<Held> operands;
    for (const Value operand : construct.operands) operands.push_back(whole(operand));
    const int64_t temporaries = construct.kind == sort                                    ? kSortTiles
                                : construct.kind == custom_scan || construct.kind == flip ? 0
                                                                                          : 1;
    return code_.emit({"", operands, type, false, temporaries * padded_bytes(operands.back().type)});
  }

  Held compute(const ir::Op& op) {
    const Value source = op.operands[0];
    const ir::Type& type = kernel_.type(op.result());
    if (ir::is_map(op.code)) {
      const std::vector<Held> operands = held(op.operands);
      if (std::ranges::all_of(operands, &Held::is_scalar))
        return made_of(op.result(), op.operands, timeline.least_depth());
      return code_.map(op.code, operands, kernel_.type(source).dtype, type.dtype);
    }
    if (op.code == Opcode::iota) return code_.emit({"iota", {}, type});
    if (op.code == Opcode::broadcast) return held(source);
    if (op.code == Opcode::reshape) return view(source, type);
    if (op.code == Opcode::slice)
      return slice(source, type, kernel_.type(source).shape.back() == type.shape.back() ? 0 : type.rank() - 1);
    if (op.code == Opcode::gather) return gather(op);
    if (op.code == Opcode::reduce)
      return code_.reduce(op.combiner, code_.filled(held(source), kernel_.type(source).shape), op.axis);
    std::vector<Held> operands;
    for (const Value operand : kernel_.operands(op, ir::Group::inputs)) operands.push_back(whole(operand));
    const bool interleaves = op.code == Opcode::concat && op.axis + 1 == type.rank() && type.shape.back() == 2;
    if (!interleaves)
      return code_.emit({"", operands, type, false, op.code == Opcode::sort ? kSortTiles * padded_bytes(type) : 0,
                         op.code == Opcode::transpose});
    // Pairs are not padded.
    Held pairs =
        code_.emit({"", operands, {type.dtype, {element_count(type.shape)}}, false, kJoinTiles * type.bytes()});
    pairs.type = type;
    return pairs;
  }

  void loop(const ir::Op& op) {
    const ir::Block& body = op.blocks[0];
    for (size_t i = 0; i < op.results.size(); ++i) {
      const Value carried = body.arguments[i + 1], first = op.operands[ir::kRangeOperands + i];
      code_.at(carried, op.location, describe(flow_, op, op.results[i]));
      if (flow_.is_product(carried)) {
        cube_[op.results[i]] = cube_[carried] = matrix("l0c", op, carried);
      } else if (flow_.has(carried, Use::vector)) {
        held_[carried] = code_.emit({"", {held(first)}, kernel_.type(carried), true, 0, true});
      } else {
        held_[carried] = address(carried, {&first, 1});
      }
      held_[op.results[i]] = held(carried);
      held_[op.results[i]].depth = timeline.depth();
      held_[carried].depth = timeline.depth() + 1;
    }
    timeline.open(true);
    define_scalar(body.arguments[0], {}, timeline.depth());
    visit(body);
    for (size_t i = 0; i < op.results.size(); ++i) {
      const Value carried = body.arguments[i + 1];
      if (!flow_.has(carried, Use::vector) || flow_.is_product(carried)) continue;
      for (const BufferId next : whole(body.yields[i]).buffers) timeline.carry(held(carried).buffers[0], next);
    }
    timeline.close();
    for (const Value result : op.results) {
      code_.at(result, op.location, "dot");
      if (flow_.is_product(result) && flow_.has(result, Use::vector)) held_[result] = from_cube(result);
    }
  }

  void branch(const ir::Op& op) {
    for (const Value result : op.results) held_[result] = made_of(result, {}, timeline.depth());
    timeline.open(false);  // what either arm reads lives to the end of both
    for (const ir::Block& arm : op.blocks) {
      timeline.open(false);
      visit(arm);
      for (size_t i = 0; i < op.results.size(); ++i) {
        if (!flow_.has(op.results[i], Use::vector) || flow_.expansion(op.results[i]) != nullptr) continue;
        const Held given = whole(arm.yields[i]);
        Held& result = held_[op.results[i]];
        result.type = given.type;
        for (const BufferId id : given.buffers) {
          timeline[id].is_pinned = true;
          if (std::ranges::count(result.buffers, id) == 0) result.buffers.push_back(id);
        }
      }
      timeline.close();
    }
    timeline.close();
  }

  /// The scalar unit has only the simplest arithmetic on floats. The rest goes through tiles of one element.
  void compute_scalar(const ir::Op& op) {
    const int depth = ir::is_pure(op.code) ? timeline.least_depth() : timeline.depth();
    define_scalar(op.result(), op.operands, depth);
    constexpr std::array kSimple{Opcode::add, Opcode::sub, Opcode::mul, Opcode::neg, Opcode::abs, Opcode::sqrt};
    if (!ir::is_arithmetic(op.code) || !is_float(kernel_.type(op.result()).dtype) ||
        std::ranges::count(kSimple, op.code) > 0)
      return;
    const Held tile = code_.emit({"scalar", {held(op.result())}, {f32, {1}}, false, 2 * kBlockBytes});
    timeline.append({.reads = tile.buffers, .is_scalar = true}, tile.depth);
  }

  void define(const ir::Op& op) {
    const Value result = op.result();
    if (!kernel_.is_tile(result)) return compute_scalar(op);
    if (op.code == Opcode::matmul) return matmul(op);
    if (flow_.has(result, Use::product)) cube_[result] = cube_.at(op.operands[0]);
    if (op.code == Opcode::gather && flow_.has(result, Use::operand)) {
      const Transfer transfer = flow_.addresses.transfer(op);
      if (transfer.pattern == Transfer::Pattern::window && transfer.keeps_mask) {
        // A matrix whose rows are not contiguous is first copied by a vector core.
        if (!transfer.innermost.is(1))
          transfer.has_unit_stride ? transferred(kernel_.type(result)) : load(op, transfer);
        cube_[result] = matrix("l1", op, result);
      }
    }
    held_[result] = flow_.has(result, Use::vector) ? compute(op) : address(result, op.operands);
  }

  void visit(const ir::Block& block) {
    for (const ir::Op& op : block.ops) {
      if (!flow_.is_needed(op)) continue;
      const Value named = ir::is_write(op.code) ? op.operands[0] : op.results.empty() ? Value{} : op.result();
      code_.at(named, op.location, describe(flow_, op, named));
      if (const ttir::Construct* construct = op.results.empty() ? nullptr : flow_.expansion(named);
          construct != nullptr && !ir::is_write(op.code)) {
        if (flow_.is_needed(named)) held_[named] = expansion(*construct, named);
      } else if (op.code == Opcode::loop) {
        loop(op);
      } else if (op.code == Opcode::branch) {
        branch(op);
      } else if (op.code == Opcode::parallel) {
        visit(op.blocks[0]);
      } else if (ir::is_write(op.code)) {
        store(op);
      } else {
        define(op);
      }
    }
  }

  const Dataflow& flow_;
  const ir::Kernel& kernel_;
  VectorCode code_;
  ir::ValueMap<Held> held_;
  ir::ValueMap<BufferId> cube_;  ///< What is in L1 or L0C.
};

}  // namespace

Timeline ascend_steps(const Dataflow& flow, bool splits_rows) {
  return std::move(AscendTiles(flow, splits_rows).timeline);
}

}  // namespace kw::triton::model
