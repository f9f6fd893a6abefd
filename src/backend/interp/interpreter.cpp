#include "backend/interp/interpreter.h"

#include <cmath>
#include <set>

#include "backend/interp/checked_tensor.h"
#include "backend/interp/tile_ops.h"
#include "ir/evaluate.h"
#include "ir/faults.h"
#include "runtime/interruption.h"
#include "runtime/print.h"

namespace kw::interp {
namespace {

using ir::Group, ir::Opcode;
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
    survey();
  }

  void run() {
    block(kernel_.body);
    for (const auto& [index, tensor] : tensors_) tensor.check_complete();
  }

 private:
  Tile& value(ir::Value id) { return values_[static_cast<size_t>(id)]; }
  void attach(int index, Tensor tensor) {
    int64_t grain = size_of(tensor.dtype());
    for (int other = index; other < std::ssize(kernel_.tensors); ++other)
      if (kernel_.root(other) == index) grain = std::min<int64_t>(grain, size_of(kernel_.tensors[other].dtype));
    tensors_.insert_or_assign(index, CheckedTensor(kernel_.tensors[index], std::move(tensor), grain, clock_));
  }

  void survey() {
    std::set<ir::Value> old_values;
    ir::walk(kernel_.body, [&](const ir::Op& op) {
      if (op.code == Opcode::atomic) old_values.insert(op.result());
    });
    const auto use = [&](const ir::Values& values) {
      for (const ir::Value id : values)
        if (old_values.contains(id)) used_old_values_.insert(id);
    };
    ir::walk(kernel_.body, [&](const ir::Op& op) {
      use(op.operands);
      for (const ir::Block& inner : op.blocks) use(inner.yields);
    });
  }

  /// The number that Tile::causes has for what an access leaves undefined.
  int cause(const ir::Op& op, std::string_view why) {
    const std::pair entry(&op, why);
    const auto position = std::ranges::find(causes_, entry) - causes_.begin();
    if (position == std::ssize(causes_)) causes_.push_back(entry);
    return static_cast<int>(position) + 1;
  }

  void require_defined(const ir::Op& op, int cause, std::string_view what) const {
    if (cause == 0) return;
    const auto& [load, why] = causes_[cause - 1];
    ir::fail_at(op.location, "{} is undefined: at {}:{}, the {} {}", what, load->location.file, load->location.line,
                faults::subject(kernel_, *load), why);
  }

  /// The scalars that steer an operation, rather than being its data.
  void require_defined_scalars(const ir::Op& op, const Operands& operands) const {
    if (is_map(op.code) || std::ranges::none_of(operands, &Tile::causes)) return;
    for (const auto& [group, what] : {std::pair(Group::condition, "the condition"), std::pair(Group::ranges, "a bound"),
                                      std::pair(Group::extents, "an extent"), std::pair(Group::sizes, "a size"),
                                      std::pair(Group::index, "the index"), std::pair(Group::offsets, "an offset")})
      for (const Tile* scalar : group_of(kernel_, op, operands, group))
        if (group != Group::offsets || !is_indexed(op.code)) require_defined(op, scalar->cause({}), what);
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
    running_ = &op;
    require_defined_scalars(op, operands);
    switch (op.code) {
      case Opcode::loop: return loop(op);
      case Opcode::parallel: return op.independent ? programs(op) : parallel(op, 0);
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
      case Opcode::atomic: value(op.result()) = atomic(op, operands); break;
      default: follow_undefined(kernel_, op, operands, value(op.result()) = compute(kernel_, op, operands));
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
      running_ = &op;
      if (op.is_while) require_defined(op, carried[0].cause({}), "the condition");
      if (op.is_while && carried[0].integer() == 0) break;
      check_interruption();
      value(body.arguments[0]) = indices.index(trip);
      assign(std::span(body.arguments).subspan(1), std::move(carried));
      carried = block(body);
    }
    assign(op.results, std::move(carried));
  }

  /// Has an error name the program in which it arose.
  void programs(const ir::Op& op) {
    const bool is_outermost = program_.empty();
    try {
      parallel(op, 0);
    } catch (const Error& error) {
      if (!is_outermost || program_.empty()) throw;
      const std::string place = fmt::format("{}:{}: ", running_->location.file, running_->location.line);
      std::string message = error.what();
      message.insert(message.starts_with(place) ? place.size() : 0,
                     faults::in_program({program_.rbegin(), program_.rend()}));
      fail("{}", message);
    }
  }

  void parallel(const ir::Op& op, size_t index) {
    const ir::Block& body = op.blocks[0];
    if (index == body.arguments.size()) {
      block(body);
      return;
    }
    for (size_t inner = index; inner < body.arguments.size(); ++inner) range(op, inner);  // checks every step
    const Range indices = range(op, index);
    clock_.enter_parallel(op.independent);
    for (uint64_t trip = 0; trip < indices.trips(); ++trip) {
      check_interruption();
      clock_.next_iteration();
      value(body.arguments[index]) = indices.index(trip);
      if (op.independent) program_.push_back(std::to_string(value(body.arguments[index]).integer()));
      parallel(op, index + 1);
      if (op.independent) program_.pop_back();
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
    const int64_t room = tensor.count() * size_of(tensor.dtype()) / size_of(info.dtype);
    if (count != room)
      faults::raise(op.location, faults::count_differs(kernel_.tensors[info.source]), Shape{room, count});
    const Shape dense = row_major_strides(tensor.shape());
    bool contiguous = tensor.c0() == 0;
    for (size_t axis = 0; axis < dense.size() && tensor.count() > 0; ++axis)
      contiguous = contiguous && (tensor.shape()[axis] == 1 || tensor.strides()[axis] == dense[axis]);
    if (!contiguous) faults::raise(op.location, faults::not_contiguous(kernel_.tensors[info.source]), {});
    if (count > 0 && size_of(info.dtype) > size_of(tensor.dtype()) &&
        reinterpret_cast<intptr_t>(tensor.data()) % size_of(info.dtype) != 0)
      faults::raise(op.location, faults::misaligned(kernel_.tensors[info.source], info.dtype), {});
    tensors_.insert_or_assign(op.tensor, viewed.viewed_as(info, shape));
  }

  void pick(const ir::Op& op, int64_t index) {
    const std::span<const Tensor> list = binding_.lists[kernel_.tensors[op.tensor].source];
    if (index < 0 || index >= std::ssize(list))
      faults::raise(op.location, faults::bad_pick(kernel_, op), Shape{index, std::ssize(list)});
    attach(op.tensor, list[index]);
  }

  /// Also requires that the mask is defined, and the offsets of what it lets through.
  Window window_of(const ir::Op& op, const Operands& operands) const {
    Window window = accessed_window(kernel_, op, operands, tensors_.at(op.tensor).shape());
    if (std::ranges::none_of(operands, &Tile::causes)) return window;
    const Operands offsets = group_of(kernel_, op, operands, Group::offsets);
    for_each_index(window.among_offsets(window.extents), [&](const Shape& index) {
      if (window.mask != nullptr) require_defined(op, window.mask->cause(index), "the mask");
      for (const Tile* offset : offsets)
        if (window.is_accessed(index)) require_defined(op, offset->cause(index), "an offset");
    });
    return window;
  }

  int cause_in_memory(const ir::Op& op, const CheckedTensor& tensor, const Shape& place) {
    if (tensor.is_local()) return tensor.cause(place);
    return clock_.in_program() && tensor.is_marked_unwritten(place) ? cause(op, "reads memory that was never written")
                                                                    : 0;
  }

  Tile read(const ir::Op& op, const Operands& operands) {
    CheckedTensor& tensor = tensors_.at(op.tensor);
    const Window window = window_of(op, operands);
    const Operands fill = group_of(kernel_, op, operands, Group::fill);
    std::vector<int> causes;
    Tile tile = Tile::generate(window.extents, [&](const Shape& index) {
      if (window.is_accessed(index)) {
        const Shape place = window.place(index);
        causes.push_back(cause_in_memory(op, tensor, place));
        return tensor.read(place, op.location);
      }
      const Shape lane = window.among_offsets(index);
      causes.push_back(fill.empty() ? cause(op, "masks off a lane and has no value for it") : fill[0]->cause(lane));
      return fill.empty() ? Number() : fill[0]->at(lane);
    });
    if (std::ranges::any_of(causes, std::identity()))
      tile.set_causes(Tile::generate(
          window.extents, [&](const Shape& index) { return Number::of_integer(causes[tile.position(index)]); }));
    return tile;
  }

  void write(const ir::Op& op, const Operands& operands) {
    CheckedTensor& tensor = tensors_.at(op.tensor);
    const Window window = window_of(op, operands);
    const DType dtype = tensor.tensor().dtype();
    for_each_index(window.extents, [&](const Shape& index) {
      if (!window.is_accessed(index)) return;
      const Shape place = window.place(index);
      const Number given = operands[0]->at(index);
      const int cause = operands[0]->cause(index);
      const bool replaces = op.code == Opcode::store || op.combiner == Opcode::store;
      if (!replaces || !tensor.is_local()) require_defined(op, cause, "the value that is stored");
      if (replaces) return tensor.write(place, given, cause, op.location);
      require_defined(op, cause_in_memory(op, tensor, place), "the old value");
      const auto next = [&](Number old) { return ir::evaluate(op.combiner, dtype, old, given); };
      // Only an ordinary parallel loop is made serial for the sake of such an update.
      if (clock_.in_program())
        tensor.write(place, next(tensor.read(place, op.location)), 0, op.location);
      else
        tensor.update(place, next, op.location);
    });
  }

  Tile atomic(const ir::Op& op, const Operands& operands) {
    CheckedTensor& tensor = tensors_.at(op.tensor);
    const Window window = window_of(op, operands);
    const Operands expected = group_of(kernel_, op, operands, Group::expected);
    const bool learns = used_old_values_.contains(op.result());
    return Tile::generate(window.extents, [&](const Shape& index) {
      if (!window.is_accessed(index)) return Number();
      const Shape place = window.place(index), lane = window.among_offsets(index);
      const Number given = operands[0]->at(index);
      require_defined(op, operands[0]->cause(index), "the value that is stored");
      if (!expected.empty()) require_defined(op, expected[0]->cause(lane), "the expected value");
      if (op.combiner != Opcode::store || learns)
        require_defined(op, cause_in_memory(op, tensor, place), "the old value");
      const auto next = [&](Number old) {
        if (op.combiner == Opcode::eq) return old == expected[0]->at(lane) ? given : old;
        return op.combiner == Opcode::store ? given : ir::evaluate(op.combiner, tensor.tensor().dtype(), old, given);
      };
      // A kernel that never looks at an old value has no locks.
      if (!used_old_values_.empty()) tensor.synchronise(place, learns);
      const Number old = tensor.update(place, next, op.location);
      clock_.tick();
      return old;
    });
  }

  const ir::Kernel& kernel_;
  const Binding& binding_;
  std::vector<Tile> values_;
  Clock clock_;
  std::map<int, CheckedTensor> tensors_;
  bool stop_at_nan_;
  std::set<ir::Value> used_old_values_;  // of atomics
  std::vector<std::pair<const ir::Op*, std::string_view>> causes_;
  const ir::Op* running_ = nullptr;
  std::vector<std::string> program_;  // the indices of the independent loops that are running
};

}  // namespace

void run(const ir::Kernel& kernel, const Binding& binding, bool stop_at_nan) {
  Interpreter(kernel, binding, stop_at_nan).run();
}

}  // namespace kw::interp
