// Gathers, scatters and atomics, and the masked, padded and strided accesses that are made of them.
#include <array>

#include "frontend/tracer/arguments.h"

namespace kw {
namespace {

using ir::Opcode;
using lang::Trace;

/// Puts together one indexed operation. In the language a mask broadcasts to the whole tile, but in the IR only to
/// the axes of the offsets. So where a mask varies within a window, each element gets offsets of its own.
class IndexedAccess {
 public:
  IndexedAccess(Trace& trace, ir::Op op, const Indices& offsets, Here here)
      : trace_(trace), op_(std::move(op)), here_(here), at_callers_line_(trace, here) {
    for (const ir::Value offset : trace.indices(offsets))
      leading_ = std::max(leading_, lang::rank_of(offsets_.emplace_back(trace.wrap(offset, here))));
  }

  void set_window(Dims window) {
    window_ = std::move(window);
    if (std::ssize(offsets_) != tensor().rank)
      error(fmt::format("it has {} axes, but {} offsets are given; give one for each axis", tensor().rank,
                        offsets_.size()));
    if (std::ssize(window_) > tensor().rank)
      error(fmt::format("it has {} axes, fewer than the {} of the tile's window; reshape the tile", tensor().rank,
                        window_.size()));
  }

  size_t window_rank() const { return window_.size(); }

  void set_tile(const Operand& given) {
    Value tile = trace_.wrap(trace_.read(given, tensor().dtype), here_);
    if (op_.code == Opcode::atomic && lang::rank_of(tile) == 0 && leading_ > 0) {
      Value outline = offsets_[0].to(i64);
      for (const Value& offset : offsets_) outline = outline | offset.to(i64);
      tile = tile.broadcast(lang::dims_of(outline));
    }
    op_.operands = {trace_.read(tile)};
    Dims window;
    for (int axis = leading_; axis < lang::rank_of(tile); ++axis) window.push_back(tile.dim(axis));
    set_window(std::move(window));
  }

  /// Gives the offsets of each element on the axes that were the window.
  std::vector<Value> spread(const Indices& steps = {}) {
    const Dims window = std::exchange(window_, {});
    const auto with_ones = [](const Value& tile, size_t count) {
      Shape shape = tile.shape();
      shape.insert(shape.end(), count, 1);
      return tile.reshape(shape);
    };
    for (Value& offset : offsets_)
      if (lang::rank_of(offset) > 0) offset = with_ones(offset, window.size());
    const size_t first = offsets_.size() - window.size();
    for (size_t axis = 0; axis < window.size(); ++axis) {
      const Value places =
          with_ones(trace_.record({Opcode::iota}, here_, i64, {window[axis]}), window.size() - 1 - axis);
      offsets_[first + axis] = offsets_[first + axis] + (steps.empty() ? places : places * steps[axis]);
    }
    leading_ += static_cast<int>(window.size());
    return {offsets_.begin() + static_cast<ptrdiff_t>(first), offsets_.end()};
  }

  /// The mask, and then any fill or expected value.
  void set_lanewise(const Indices& operands) {
    for (const Operand& operand : operands) {
      const Value& value = lanewise_.emplace_back(
          trace_.wrap(trace_.read(operand, lanewise_.empty() ? boolean : tensor().dtype), here_));
      const Shape shape = value.shape();
      if (lanewise_[0].dtype() != boolean)
        error(fmt::format("the mask is {}, not bool; compare it", name_of(value.dtype())));
      if (shape.size() > leading_ + window_.size())
        error(fmt::format("{} has more axes than the tile that it must broadcast to", to_string(shape)));
      if (element_count({shape.end() - std::min(std::ssize(shape), std::ssize(window_)), shape.end()}) > 1) spread();
    }
    for (Value& value : lanewise_) {
      Shape shape = value.shape();
      shape.resize(shape.size() - std::min(shape.size(), window_.size()));
      if (shape != value.shape()) value = value.reshape(shape);
    }
  }

  Value gather() {
    append(offsets_);
    const ir::Type requested = trace_.append_extents(op_.operands, tensor().dtype, window_);
    append(lanewise_);
    return trace_.record(op_, here_, requested);
  }

  ir::Op write() {
    if (lanewise_.size() > 1) append(std::span(lanewise_).subspan(1));
    append(offsets_);
    if (!lanewise_.empty() && trace_.kernel().known(trace_.read(lanewise_[0])) != 1) append({lanewise_.data(), 1});
    return op_;
  }

  [[noreturn]] void error(const std::string& problem) const {
    ir::fail_at(trace_.place(here_), "{} `{}`: {}", name_of(op_.code), tensor().name, problem);
  }

 private:
  const ir::TensorInfo& tensor() const { return trace_.kernel().tensors[op_.tensor]; }
  void append(std::span<const Value> values) {
    for (const Value& value : values) op_.operands.push_back(trace_.read(value));
  }

  Trace& trace_;
  ir::Op op_;
  Here here_;
  lang::OnBehalfOf at_callers_line_;
  std::vector<Value> offsets_;
  int leading_ = 0;
  Dims window_;
  std::vector<Value> lanewise_;
};

}  // namespace

Value TensorRef::gather(const Indices& offsets, const Dims& dims, Here here) const {
  IndexedAccess access(*trace_, {.code = Opcode::gather, .tensor = index_}, offsets, here);
  access.set_window(dims);
  return access.gather();
}

Value TensorRef::gather(const Indices& offsets, const Dims& dims, const Operand& mask, const Operand& fill,
                        Here here) const {
  IndexedAccess access(*trace_, {.code = Opcode::gather, .tensor = index_}, offsets, here);
  access.set_window(dims);
  access.set_lanewise({mask, fill});
  return access.gather();
}

Value TensorRef::load_padded(const Indices& offsets, const Dims& dims, const Operand& fill, Here here) const {
  IndexedAccess access(*trace_, {.code = Opcode::gather, .tensor = index_}, offsets, here);
  access.set_window(dims);
  Value inside = trace_->wrap(trace_->read(true), here);
  int axis = -static_cast<int>(dims.size());
  for (const Value& places : access.spread()) inside = inside & (places >= 0) & (places < size(axis++));
  access.set_lanewise({inside, fill});
  return access.gather();
}

void TensorRef::scatter(const Indices& offsets, const Operand& tile, Combine combine, Here here) const {
  scatter(offsets, tile, true, combine, here);
}

void TensorRef::scatter(const Indices& offsets, const Operand& tile, const Operand& mask, Combine combine,
                        Here here) const {
  static constexpr std::array kCombiners{Opcode::store, Opcode::add, Opcode::mul, Opcode::min, Opcode::max};
  const Opcode combiner = kCombiners.at(static_cast<size_t>(combine));
  IndexedAccess access(*trace_, {.code = Opcode::scatter, .tensor = index_, .combiner = combiner}, offsets, here);
  access.set_tile(tile);
  access.set_lanewise({mask});
  trace_->builder(here).statement(access.write());
}

void TensorRef::store_strided(const Indices& offsets, const Indices& steps, const Operand& tile, Here here) const {
  IndexedAccess access(*trace_, {.code = Opcode::scatter, .tensor = index_, .combiner = Opcode::store}, offsets, here);
  access.set_tile(tile);
  if (steps.size() != access.window_rank())
    access.error(fmt::format("the tile has {} axes, but {} steps are given", access.window_rank(), steps.size()));
  access.spread(steps);
  trace_->builder(here).statement(access.write());
}

Value TensorRef::atomic(Atomic kind, const Indices& offsets, const Operand& tile, const Operand& mask,
                        Here here) const {
  static constexpr std::array kCombiners{Opcode::add,    Opcode::min,     Opcode::max,  Opcode::bit_and,
                                         Opcode::bit_or, Opcode::bit_xor, Opcode::store};
  const Opcode combiner = kCombiners.at(static_cast<size_t>(kind));
  IndexedAccess access(*trace_, {.code = Opcode::atomic, .tensor = index_, .combiner = combiner}, offsets, here);
  access.set_tile(tile);
  access.set_lanewise({mask});
  return trace_->record(access.write(), here);
}

Value TensorRef::atomic_cas(const Indices& offsets, const Operand& expected, const Operand& tile, const Operand& mask,
                            Here here) const {
  IndexedAccess access(*trace_, {.code = Opcode::atomic, .tensor = index_, .combiner = Opcode::eq}, offsets, here);
  access.set_tile(tile);
  access.set_lanewise({mask, expected});
  return trace_->record(access.write(), here);
}

}  // namespace kw
