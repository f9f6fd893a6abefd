#include "backend/interp/interpreter.h"

#include <cmath>

#include "backend/interp/checked_tensor.h"
#include "backend/interp/tile_ops.h"
#include "ir/faults.h"
#include "runtime/interruption.h"
#include "runtime/print.h"

namespace kw::interp {
namespace {

using ir::Opcode;
namespace faults = ir::faults;

struct Range {
  int64_t begin, end, step;

  // Unsigned, because the distance between two int64 may not fit one.
  uint64_t trips() const { return begin < end ? (static_cast<uint64_t>(end) - begin - 1) / step + 1 : 0; }
  Tile index(uint64_t trip) const { return Tile(Number::of_integer(static_cast<int64_t>(begin + trip * step))); }
};

class Interpreter {
 public:
  Interpreter(const ir::Kernel& kernel, const Binding& binding, bool stop_at_nan)
      : kernel_(kernel), binding_(binding), values_(kernel.values.size()), stop_at_nan_(stop_at_nan) {
    for (size_t i = 0; i < values_.size(); ++i)
      if (const std::optional<Number>& constant = kernel.values[i].constant) values_[i] = Tile(*constant);
    for (size_t i = 0; i < kernel.sizes.size(); ++i)
      value(kernel.sizes[i]) = Tile(Number::of_integer(binding.sizes[i]));
    for (size_t i = 0; i < kernel.parameters.size(); ++i) {
      const ir::Parameter& parameter = kernel.parameters[i];
      if (!parameter.is_tensor())
        value(parameter.scalar) = Tile(binding.scalars[i]);
      else if (const Tensor* tensor = binding.tensors[parameter.tensor])
        attach(parameter.tensor, *tensor);
    }
  }

  void run() {
    block(kernel_.body);
    for (const auto& [index, tensor] : tensors_) tensor.check_complete();
  }

 private:
  Tile& value(ir::Value id) { return values_[static_cast<size_t>(id)]; }
  void attach(int index, Tensor tensor) {
    tensors_.insert_or_assign(index, CheckedTensor(kernel_.tensors[index], std::move(tensor)));
  }

  std::vector<Tile> copies(std::span<const ir::Value> ids) {
    std::vector<Tile> tiles;
    for (const ir::Value id : ids) tiles.push_back(value(id));
    return tiles;
  }

  void assign(std::span<const ir::Value> ids, std::vector<Tile> tiles) {
    for (size_t i = 0; i < ids.size(); ++i) value(ids[i]) = std::move(tiles[i]);
  }

  /// Gives the yielded values.
  std::vector<Tile> block(const ir::Block& block) {
    for (const ir::Op& op : block.ops) execute(op);
    return copies(block.yields);
  }

  void execute(const ir::Op& op) {
    Operands operands;
    for (const ir::Value id : op.operands) operands.push_back(&value(id));
    switch (op.code) {
      case Opcode::loop: return loop(op);
      case Opcode::parallel: return parallel(op, 0);
      case Opcode::branch: return assign(op.results, block(op.blocks[operands[0]->integer() != 0 ? 0 : 1]));
      case Opcode::alloc: return alloc(op, integers(operands));
      case Opcode::view: return view(op, integers(operands));
      case Opcode::print: return print_tensor(op.message, tensors_.at(op.tensor).tensor());
      case Opcode::pick: return pick(op, operands[0]->integer());
      case Opcode::size: value(op.result()) = Tile(Number::of_integer(tensors_.at(op.tensor).shape()[op.axis])); return;
      case Opcode::store:
      case Opcode::scatter: return write(op, operands);
      case Opcode::check:
        if (operands[0]->integer() == 0)
          faults::raise(op.location, op.message, integers(std::span(operands).subspan(1)));
        return;
      case Opcode::load:
      case Opcode::gather: value(op.result()) = read(op, operands); break;
      default: value(op.result()) = compute(kernel_, op, operands);
    }
    if (stop_at_nan_ && has_nan(op.result()))
      ir::fail_at(op.location, "{}{} gives the first NaN", name_of(op.code),
                  op.tensor >= 0 ? fmt::format(" from `{}`", kernel_.tensors[op.tensor].name) : "");
  }

  bool has_nan(ir::Value id) {
    return is_float(kernel_.type(id).dtype) &&
           std::ranges::any_of(value(id).elements(), [](Number number) { return std::isnan(number.real()); });
  }

  Range range(const ir::Op& op, size_t index) {
    const auto operand = [&](size_t i) { return value(op.operands[index * ir::kRangeOperands + i]).integer(); };
    if (operand(2) < 1) faults::raise(op.location, faults::bad_step(), Shape{operand(2)});
    return {operand(0), operand(1), operand(2)};
  }

  void loop(const ir::Op& op) {
    const ir::Block& body = op.blocks[0];
    const Range indices = range(op, 0);
    std::vector<Tile> carried = copies(std::span(op.operands).subspan(ir::kRangeOperands));
    for (uint64_t trip = 0; trip < indices.trips(); ++trip) {
      check_interruption();
      value(body.arguments[0]) = indices.index(trip);
      assign(std::span(body.arguments).subspan(1), std::move(carried));
      carried = block(body);
    }
    assign(op.results, std::move(carried));
  }

  void parallel(const ir::Op& op, size_t index) {
    const ir::Block& body = op.blocks[0];
    if (index == body.arguments.size()) {
      block(body);
      return;
    }
    for (size_t inner = index; inner < body.arguments.size(); ++inner) range(op, inner);  // checks every step
    const Range indices = range(op, index);
    clock_.enter_parallel();
    for (uint64_t trip = 0; trip < indices.trips(); ++trip) {
      check_interruption();
      clock_.next_iteration();
      value(body.arguments[index]) = indices.index(trip);
      parallel(op, index + 1);
    }
    clock_.leave_parallel();
  }

  void alloc(const ir::Op& op, const Shape& shape) {
    const ir::TensorInfo& info = kernel_.tensors[op.tensor];
    for (const int64_t size : shape)
      if (size < 0) faults::raise(op.location, faults::negative_size(info), Shape{size});
    try {
      attach(op.tensor, Tensor::zeros(info.dtype, shape));
    } catch (const std::exception&) {  // ours, or std::bad_alloc
      faults::raise(op.location, faults::too_large(info), {});
    }
  }

  void view(const ir::Op& op, const Shape& shape) {
    const ir::TensorInfo& info = kernel_.tensors[op.tensor];
    const CheckedTensor& viewed = tensors_.at(info.source);
    const Tensor& tensor = viewed.tensor();
    for (const int64_t size : shape)
      if (size < 0) faults::raise(op.location, faults::negative_size(info), Shape{size});
    const int64_t count = checked_byte_count(info.dtype, shape) ? element_count(shape) : INT64_MAX;
    if (count != tensor.count())
      faults::raise(op.location, faults::count_differs(kernel_.tensors[info.source]), Shape{tensor.count(), count});
    const Shape dense = row_major_strides(tensor.shape());
    bool contiguous = tensor.c0() == 0;
    for (size_t axis = 0; axis < dense.size() && count > 0; ++axis)
      contiguous = contiguous && (tensor.shape()[axis] == 1 || tensor.strides()[axis] == dense[axis]);
    if (!contiguous) faults::raise(op.location, faults::not_contiguous(kernel_.tensors[info.source]), {});
    tensors_.insert_or_assign(op.tensor, viewed.reshaped(info, shape));
  }

  void pick(const ir::Op& op, int64_t index) {
    const std::span<const Tensor> list = binding_.lists[kernel_.tensors[op.tensor].source];
    if (index < 0 || index >= std::ssize(list))
      faults::raise(op.location, faults::bad_pick(kernel_, op), Shape{index, std::ssize(list)});
    attach(op.tensor, list[index]);
  }

  Tile read(const ir::Op& op, const Operands& operands) {
    CheckedTensor& tensor = tensors_.at(op.tensor);
    const Window window = accessed_window(kernel_, op, operands, tensor.shape());
    return Tile::generate(window.extents,
                          [&](const Shape& index) { return tensor.read(window.place(index), clock_, op.location); });
  }

  void write(const ir::Op& op, const Operands& operands) {
    CheckedTensor& tensor = tensors_.at(op.tensor);
    const Window window = accessed_window(kernel_, op, operands, tensor.shape());
    for_each_index(window.extents, [&](const Shape& index) {
      if (op.code == Opcode::store || op.combiner == Opcode::store)
        tensor.write(window.place(index), operands[0]->at(index), clock_, op.location);
      else
        tensor.update(window.place(index), op.combiner, operands[0]->at(index), clock_, op.location);
    });
  }

  const ir::Kernel& kernel_;
  const Binding& binding_;
  std::vector<Tile> values_;
  std::map<int, CheckedTensor> tensors_;
  Clock clock_;
  bool stop_at_nan_;
};

}  // namespace

void run(const ir::Kernel& kernel, const Binding& binding, bool stop_at_nan) {
  Interpreter(kernel, binding, stop_at_nan).run();
}

}  // namespace kw::interp
