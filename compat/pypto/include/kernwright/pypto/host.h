// How a test's `main` runs what it has traced.
#pragma once

#include <cstddef>

#include "kernwright/program.h"
#include "kernwright/pypto/tensor.h"

namespace npu::tile_fwk {

namespace detail {

uint16_t to_bits(double value, DataType dtype);
float from_bits(uint16_t bits, DataType dtype);
struct Function;

template <DataType Type>
class Half {
 public:
  Half() = default;
  Half(double value) : bits_(to_bits(value, Type)) {}
  operator float() const { return from_bits(bits_, Type); }

 private:
  uint16_t bits_ = 0;
};

/// What a host buffer's C++ type says about its elements.
struct HostType {
  size_t bytes;
  DataType float_type;  ///< DT_BOTTOM for an integer.
};

template <typename T>
inline constexpr HostType kHostType{sizeof(T), !std::floating_point<T> ? DT_BOTTOM
                                               : sizeof(T) == 4        ? DT_FP32
                                                                       : DT_DOUBLE};
template <DataType Type>
inline constexpr HostType kHostType<Half<Type>>{2, Type};

}  // namespace detail

using float16 = detail::Half<DT_FP16>;
using bfloat16 = detail::Half<DT_BF16>;

class RawTensorData;
using RawTensorDataPtr = std::shared_ptr<RawTensorData>;

/// A host buffer. For an NZ tensor it holds the blocks, with their padding.
class RawTensorData {
 public:
  /// One extent of -1 follows from the number of values.
  template <typename T>
  static RawTensorDataPtr CreateTensor(const Tensor& tensor, const std::vector<T>& values,
                                       detail::Place place = detail::Place()) {
    RawTensorDataPtr buffer = create(tensor, detail::kHostType<T>, std::ssize(values), place);
    std::copy(values.begin(), values.end(), reinterpret_cast<T*>(buffer->data()));
    return buffer;
  }

  template <typename T>
  static RawTensorDataPtr CreateConstantTensor(const Tensor& tensor, T value, detail::Place place = detail::Place()) {
    RawTensorDataPtr buffer = create(tensor, detail::kHostType<T>, kAsManyAsFit, place);
    std::fill_n(reinterpret_cast<T*>(buffer->data()), buffer->size() / sizeof(T), value);
    return buffer;
  }

  uint8_t* data() { return bytes_.data(); }
  const uint8_t* data() const { return bytes_.data(); }
  /// In bytes.
  size_t size() const { return bytes_.size(); }
  const std::vector<int64_t>& GetShape() const { return shape_; }
  DataType GetDataType() const { return dtype_; }

 private:
  static constexpr int64_t kAsManyAsFit = -1;
  static RawTensorDataPtr create(const Tensor& tensor, detail::HostType type, int64_t count, detail::Place place);

  DataType dtype_ = DT_BOTTOM;
  std::vector<int64_t> shape_;
  std::vector<uint8_t> bytes_;
};

/// A FUNCTION that has been traced.
using Function = detail::Function;

/// Holds the functions that this thread has traced, until it ends or calls Reset.
class Program {
 public:
  static Program& GetInstance();
  /// Null if there is none, or if the last one failed.
  Function* GetLastFunction() const { return last_; }
  void Reset() { *this = {}; }

 private:
  friend struct detail::Access;
  std::vector<std::shared_ptr<Function>> functions_;
  Function* last_ = nullptr;
};

/// The buffers for this thread's DevFuncRunner::Run(function).
class ProgramData {
 public:
  static ProgramData& GetInstance();
  void AppendInputs(const std::vector<RawTensorDataPtr>& buffers) {
    inputs_.insert(inputs_.end(), buffers.begin(), buffers.end());
  }
  void AppendOutputs(const std::vector<RawTensorDataPtr>& buffers) {
    outputs_.insert(outputs_.end(), buffers.begin(), buffers.end());
  }
  RawTensorDataPtr GetInputData(size_t position) const { return inputs_.at(position); }
  RawTensorDataPtr GetOutputData(size_t position) const { return outputs_.at(position); }
  void Reset() { *this = {}; }

 private:
  friend struct DevFuncRunner;
  std::vector<RawTensorDataPtr> inputs_;
  std::vector<RawTensorDataPtr> outputs_;
};

struct DevFuncRunner {
  /// The first run compiles the function, and prints the compiler's remarks on standard error.
  static void Run(Function* function, const std::vector<RawTensorDataPtr>& inputs,
                  const std::vector<RawTensorDataPtr>& outputs, const kw::Options& options = {});
  static void Run(Function* function);
};

}  // namespace npu::tile_fwk
