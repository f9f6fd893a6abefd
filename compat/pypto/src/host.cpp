#include <utility>

#include "compiler/context.h"
#include "kernwright/pypto.h"
#include "numeric/fractal_nz.h"
#include "numeric/number.h"
#include "types.h"

namespace npu::tile_fwk {

using namespace detail;

uint16_t detail::to_bits(double value, DataType dtype) {
  return static_cast<uint16_t>(kw::to_bits(kw::number_from_real(value, storage_of(dtype)), storage_of(dtype)));
}

float detail::from_bits(uint16_t bits, DataType dtype) {
  return static_cast<float>(kw::from_bits(bits, storage_of(dtype)).real());
}

namespace {

/// Padding included.
int64_t stored_count(const Type& type, Place place) {
  const kw::DType dtype = storage_of(type.dtype);
  if (!kw::checked_byte_count(dtype, type.shape)) fail_at(place, "{} is too large", to_string(type));
  return kw::element_count(type.format == TileOpFormat::TILEOP_NZ
                               ? kw::nz::storage_shape(type.shape, kw::nz::default_c0(dtype))
                               : type.shape);
}

}  // namespace

RawTensorDataPtr RawTensorData::create(const Tensor& tensor, HostType host, int64_t count, Place place) {
  Type type{tensor.GetDataType(), tensor.GetShape(), tensor.Format()};
  require_supported(type.dtype, place);
  // 16-bit floats often travel as their bits.
  const bool is_same_kind = host.float_type == type.dtype || (host.float_type == DT_BOTTOM && type.dtype != DT_FP32);
  if (!is_same_kind || std::cmp_not_equal(host.bytes, bytes_of(type.dtype)))
    fail_at(place, "the tensor is {}, but the values are {}", to_string(type),
            host.float_type == DT_BOTTOM ? fmt::format("integers of {} bytes", host.bytes)
                                         : std::string(name_of(host.float_type)));
  if (type.is_dynamic()) {
    if (count == kAsManyAsFit || std::ranges::count(type.shape, kDynamic) > 1 || type.format == TileOpFormat::TILEOP_NZ)
      fail_at(place, "the size of {} is not known; make the buffer from a Tensor with the real shape", to_string(type));
    int64_t& unknown = *std::ranges::find(type.shape, kDynamic) = 1;
    unknown = count / std::max<int64_t>(stored_count(type, place), 1);
  }
  const int64_t needed = stored_count(type, place);
  if (count != kAsManyAsFit && count != needed)
    fail_at(place, "{} takes {} values, not {}", to_string(type), needed, count);
  auto buffer = std::make_shared<RawTensorData>();
  buffer->dtype_ = type.dtype;
  buffer->shape_ = type.shape;
  buffer->bytes_.resize(needed * bytes_of(type.dtype));
  return buffer;
}

Program& Program::GetInstance() {
  thread_local Program program;
  return program;
}

ProgramData& ProgramData::GetInstance() {
  thread_local ProgramData data;
  return data;
}

void Access::set_last(std::shared_ptr<Function> function) {
  Program& program = Program::GetInstance();
  program.last_ = function.get();
  if (function != nullptr) program.functions_.push_back(std::move(function));
}

const Function& detail::or_last(const Function* function) {
  if (function == nullptr) function = Program::GetInstance().GetLastFunction();
  if (function == nullptr) kw::fail("this thread has not traced a FUNCTION");
  return *function;
}

namespace {

kw::Program program_of(const Function& function, const kw::Options& options) {
  bool is_new = false;
  kw::Program program = kw::shared_program(function.key, options, [&] {
    is_new = true;
    return function.kernel.value();
  });
  if (is_new)
    for (const std::string& remark : program.remarks()) std::cerr << "kernwright: remark: " << remark << '\n';
  return program;
}

}  // namespace

void DevFuncRunner::Run(Function* function, const std::vector<RawTensorDataPtr>& inputs,
                        const std::vector<RawTensorDataPtr>& outputs, const kw::Options& options) {
  if (function == nullptr)
    kw::fail("DevFuncRunner::Run: the function is null; call the operator before GetLastFunction");
  std::vector<RawTensorDataPtr> buffers = inputs;
  buffers.insert(buffers.end(), outputs.begin(), outputs.end());
  const auto& [name, place, parameters, slots, optional_slots, hinted, kernel, key] = *function;
  if (buffers.size() != slots.size() && buffers.size() != slots.size() - optional_slots)
    fail_at(place, "{} takes {} buffers, inputs and outputs together, but is given {}", name, slots.size(),
            buffers.size());
  std::vector<RawTensorData*> bound;
  std::vector<kw::Tensor> tensors;
  for (size_t slot = 0; slot < buffers.size(); ++slot) {
    if (buffers[slot] == nullptr) fail_at(place, "{}: buffer {} is null", name, slot);
    RawTensorData& buffer = *buffers[slot];
    const Type& wanted = parameters[slots[slot]].variable->type;
    const Type given{buffer.GetDataType(), buffer.GetShape(), wanted.format};
    const bool is_first = slots[slot] == bound.size();
    const size_t bytes = is_first ? stored_count(given, place) * bytes_of(given.dtype) : bound[slots[slot]]->size();
    if (given.dtype != wanted.dtype || buffer.size() != bytes)
      fail_at(place, "{}: buffer {} must be {}{}, but is {} in {} bytes", name, slot, to_string(wanted),
              wanted.format == TileOpFormat::TILEOP_NZ ? " in NZ" : "", to_string(given), buffer.size());
    if (!is_first && bound[slots[slot]] != &buffer &&
        is_read_only(kw::KernelAccess::ir(kernel.value()).tensors[slots[slot]].role))
      fail_at(place, "{}: buffer {} is for an input that is listed twice, so it must be the same buffer", name, slot);
    if (!is_first) continue;
    bound.push_back(&buffer);
    void* data = buffer.data();
    tensors.push_back(wanted.format == TileOpFormat::TILEOP_NZ
                          ? kw::Tensor::view_nz(data, storage_of(given.dtype), given.shape)
                          : kw::Tensor::view(data, storage_of(given.dtype), given.shape));
  }
  program_of(*function, options).launch(std::vector<kw::Argument>(tensors.begin(), tensors.end()), options.stream);
  // An output that shares an input's buffer may have been given one of its own.
  for (size_t slot = 0; slot < buffers.size(); ++slot)
    if (const RawTensorData* shared = bound[slots[slot]]; shared != buffers[slot].get())
      std::copy_n(shared->data(), shared->size(), buffers[slot]->data());
}

void DevFuncRunner::Run(Function* function) {
  Run(function, ProgramData::GetInstance().inputs_, ProgramData::GetInstance().outputs_);
}

}  // namespace npu::tile_fwk

kw::Kernel kw::pypto::kernel(const npu::tile_fwk::Function* function) {
  return npu::tile_fwk::detail::or_last(function).kernel.value();
}
