// Memory in and out of Python. PyTorch and NumPy have paths of their own: their DLPack takes microseconds a tensor, and
// NumPy's lacks the types of ml_dtypes.
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "loan.h"
#include "numeric/dtype.h"
#include "numeric/fractal_nz.h"
#include "pytorch.h"
#include "runtime/copy.h"
#include "runtime/tensor_access.h"
#include "support/fail.h"

namespace kw::python {
namespace {

using Code = nb::dlpack::dtype_code;

/// These objects are never released, since Python may be gone by the time that statics are destroyed.
nb::handle name(const char* text) { return PyUnicode_InternFromString(text); }

/// A class of a module that the user has imported. This imports nothing.
class ForeignClass {
 public:
  ForeignClass(const char* module, const char* class_name) : module_(name(module)), name_(class_name) {}

  bool holds(nb::handle object) {
    if (!class_) {
      const nb::handle module = PyDict_GetItem(PyImport_GetModuleDict(), module_.ptr());
      if (!module || !nb::hasattr(module, name_)) return false;
      class_ = nb::getattr(module, name_).release();
    }
    return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(class_.ptr())) != 0;
  }

 private:
  nb::handle module_;
  const char* name_;
  nb::handle class_;
};

/// Both libraries name their types as we do.
DType dtype_of(nb::handle array) {
  static const nb::handle attribute = name("dtype");
  static const nb::handle known = PyDict_New();
  const nb::object foreign = array.attr(attribute);
  if (const nb::handle found = PyDict_GetItem(known.ptr(), foreign.ptr()))
    return static_cast<DType>(nb::cast<int>(found));
  const std::string text = nb::str(foreign).c_str();
  const std::optional<DType> dtype = dtype_named(text.substr(text.find('.') + 1));
  if (!dtype)
    fail("its type {} is not supported; convert it, or give its bits another type with kw.asarray(x, dtype=...)", text);
  known[foreign] = static_cast<int>(*dtype);
  return *dtype;
}

Shape integers_of(const nb::object& tuple) {
  Shape integers(PyTuple_Size(tuple.ptr()));
  for (size_t i = 0; i < integers.size(); ++i)
    integers[i] = nb::cast<int64_t>(nb::handle(PyTuple_GetItem(tuple.ptr(), static_cast<Py_ssize_t>(i))));
  return integers;
}

Tensor view(void* data, bool writable, DType dtype, Shape shape, Shape strides) {
  return writable ? Tensor::view(data, dtype, std::move(shape), std::move(strides))
                  : Tensor::view(static_cast<const void*>(data), dtype, std::move(shape), std::move(strides));
}

Tensor from_torch(nb::handle tensor, std::optional<DType> dtype) {
  static const std::array names{name("is_cpu"), name("data_ptr"), name("shape"), name("stride")};
  const auto [is_cpu, data_ptr, shape, stride] = names;
  require_plain_tensor(tensor);
  std::optional<Tensor> view = dtype ? std::nullopt : view_through_exchange(tensor);
  if (!view) {
    refuse_if("objection_to_layout", tensor);  // a tensor that the exchange took is dense
    const int device = nb::cast<bool>(tensor.attr(is_cpu)) ? -1 : gpu_of(tensor);
    view = TensorAccess::on_device(
        Tensor::view(PyLong_AsVoidPtr(tensor.attr(data_ptr)().ptr()), dtype ? *dtype : dtype_of(tensor),
                     integers_of(tensor.attr(shape)), integers_of(tensor.attr(stride)())),
        device);
  }
  require_within_storage(tensor, *view);
  return std::move(*view);
}

/// The C side of NumPy's array interface protocol.
struct ArrayInterface {
  static constexpr int kWritable = 0x400;
  int two;
  int rank;
  char kind;
  int item_size;
  int flags;
  intptr_t* shape;
  intptr_t* strides;
  void* data;
};

Tensor from_numpy(nb::handle array, std::optional<DType> given) {
  static const nb::handle attribute = name("__array_struct__");
  static ForeignClass masked_array("numpy.ma", "MaskedArray");
  if (PyType_HasFeature(Py_TYPE(array.ptr()), Py_TPFLAGS_HEAPTYPE) != 0 && masked_array.holds(array))
    fail("it is a masked array, whose mask a launch would not see; pass its filled(), or its data");
  const DType dtype = given ? *given : dtype_of(array);
  const nb::object capsule = array.attr(attribute);
  const auto& fields = *static_cast<const ArrayInterface*>(nb::borrow<nb::capsule>(capsule).data());
  Shape strides(fields.strides, fields.strides + fields.rank);
  for (int64_t& stride : strides) {
    if (stride % fields.item_size != 0)
      fail("a stride of {} bytes is not a whole number of its elements; copy it", stride);
    stride /= fields.item_size;
  }
  // The interface leaves the flags out for a type that is not NumPy's own.
  const bool writable = (fields.flags & ArrayInterface::kWritable) != 0 ||
                        (fields.flags == 0 && nb::cast<bool>(array.attr("flags").attr("writeable")));
  return view(fields.data, writable, dtype, {fields.shape, fields.shape + fields.rank}, std::move(strides));
}

template <typename Imported>
std::optional<Array> from_dlpack(nb::handle object, std::optional<DType> dtype) {
  Imported array;
  if (!nb::try_cast(object, array, /*convert=*/false)) return std::nullopt;
  const bool is_on_gpu = array.device_type() == nb::device::cuda::value;
  if (array.device_type() != nb::device::cpu::value && !is_on_gpu)
    fail("it is neither on the CPU nor on an NVIDIA GPU");
  if (dtype && array.dtype().bits * array.dtype().lanes != 8 * size_of(*dtype))
    fail("its elements do not have the size of {}", name_of(*dtype));
  if (!dtype) dtype = dtype_from_dlpack(array.dtype());
  if (!dtype) fail("its type, DLPack's code {} with {} bits, is not supported", array.dtype().code, array.dtype().bits);
  Tensor tensor = view(const_cast<void*>(static_cast<const void*>(array.data())), !Imported::ReadOnly, *dtype,
                       {array.shape_ptr(), array.shape_ptr() + array.ndim()},
                       {array.stride_ptr(), array.stride_ptr() + array.ndim()});
  const auto release = [](void* held) noexcept { delete static_cast<Imported*>(held); };
  const int device = is_on_gpu ? array.device_id() : -1;
  nb::object owner = nb::capsule(new Imported(std::move(array)), release);
  if (is_on_gpu) owner = nb::make_tuple(object, owner);  // see gpu_producer_of
  return Array{TensorAccess::on_device(std::move(tensor), device), std::move(owner)};
}

void require_strides(const Tensor& tensor) {
  if (tensor.c0() > 0) fail("an NZ tensor has no strides; take its storage(), or convert it with kw.to_nd");
}

/// Another view of a kw.Tensor's memory.
Array sharing(Array& source, Tensor view) {
  if (!source.owner) source.owner = lend(source);
  return {std::move(view), source.owner};
}

Array from_own(Array& array, std::optional<DType> dtype) {
  Array view = sharing(array, array.tensor);
  loan_of(view.owner)->require_intact(view.tensor);
  if (!dtype) return view;
  require_strides(view.tensor);
  if (size_of(*dtype) != size_of(view.tensor.dtype())) fail("its elements do not have the size of {}", name_of(*dtype));
  view.tensor = TensorAccess::retyped(std::move(view.tensor), *dtype);
  return view;
}

/// With a `dtype`, the bits are taken as that.
std::optional<Array> borrow_as(nb::handle object, std::optional<DType> dtype) {
  const bool is_torch = is_torch_tensor(object);
  if (is_torch || is_numpy_array(object)) {
    if (dtype && nb::cast<int64_t>(object.attr("itemsize")) != size_of(*dtype))
      fail("its elements do not have the size of {}", name_of(*dtype));
    return Array{is_torch ? from_torch(object, dtype) : from_numpy(object, dtype), nb::borrow(object)};
  }
  if (nb::isinstance<Array>(object)) return from_own(nb::cast<Array&>(object), dtype);
  static ForeignClass numpy_scalar("numpy", "generic");  // from NumPy 2.6 it has DLPack, but it is still a number
  if (numpy_scalar.holds(object) || !nb::hasattr(object, "__dlpack__")) return std::nullopt;
  std::optional<Array> array = from_dlpack<nb::ndarray<>>(object, dtype);
  if (!array) array = from_dlpack<nb::ndarray<nb::ro>>(object, dtype);
  if (!array) fail("its __dlpack__ failed");
  return array;
}

std::optional<Array> borrow_lastingly(nb::handle object, std::optional<DType> dtype) {
  std::optional<Array> array = borrow_as(object, dtype);
  if (array) *array = {TensorAccess::tracked(array->tensor), lend(*array)};
  return array;
}

template <typename Framework>
nb::object exported(nb::handle self, nb::dlpack::dtype type) {
  const auto& array = nb::cast<const Array&>(self);
  const Tensor& tensor = array.tensor;
  require_strides(tensor);
  if (const Loan* loan = loan_of(array.owner)) loan->pin(tensor);
  const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  const nb::dlpack::device device = dlpack_device(tensor);
  const auto make = [&]<typename... Traits>(auto* data) -> nb::object {
    return nb::ndarray<Framework, Traits...>(data, shape.size(), shape.data(), self, tensor.strides().data(), type,
                                             device.device_type, device.device_id)
        .cast(nb::rv_policy::reference);
  };
  return tensor.read_only() ? make.template operator()<nb::ro>(tensor.data())
                            : make.template operator()<>(tensor.mutable_data());
}

Array as_strided(Array& source, const Shape& shape, const Shape& strides, int64_t offset) {
  const Tensor& whole = source.tensor;
  if (!is_dense(whole)) fail("as_strided needs a row-major tensor");
  if (shape.size() != strides.size())
    fail("the shape {} cannot have the strides {}", to_string(shape), to_string(strides));
  Int128 last = offset;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] < 0 || strides[axis] < 0) fail("as_strided takes no negative size or stride");
    last = std::min<Int128>(last + Int128{std::max<int64_t>(shape[axis] - 1, 0)} * strides[axis], INT64_MAX);
  }
  if (offset < 0 || (last >= whole.count() && std::ranges::count(shape, 0) == 0))
    fail("the view reaches from element {} to {}, but the tensor has {}", offset, static_cast<int64_t>(last),
         whole.count());
  return sharing(source, TensorAccess::shifted(whole, offset, shape, strides));
}

Array as_nz(Array& storage, const Shape& shape) {
  const Tensor& blocks = storage.tensor;
  const Shape& stored = blocks.shape();
  if (stored.size() < 4 || blocks.c0() > 0 || nz::storage_shape(shape, stored.back()) != stored)
    fail("{} is not the NZ storage, [..., N1, M1, 16, C0], of {}", to_string(stored), to_string(shape));
  const Shape dense = row_major_strides(stored);
  for (size_t axis = stored.size() - 3; axis < stored.size(); ++axis)
    if (stored[axis] > 1 && blocks.count() > 0 && blocks.strides()[axis] != dense[axis])
      fail("the blocks of an NZ tensor must be contiguous");
  return sharing(storage, TensorAccess::from_storage(blocks, shape));
}

}  // namespace

nb::dlpack::dtype dlpack_type(DType dtype) {
  const int code = info_of(dtype).dlpack;
  return {static_cast<uint8_t>(code < 0 ? static_cast<int>(Code::UInt) : code),
          static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

nb::dlpack::device dlpack_device(const Tensor& tensor) {
  return {tensor.cuda_device() < 0 ? nb::device::cpu::value : nb::device::cuda::value,
          std::max(tensor.cuda_device(), 0)};
}

std::optional<DType> dtype_from_dlpack(nb::dlpack::dtype type) {
  for (const DTypeInfo& info : kDTypeTable)
    if (info.dlpack == type.code && 8 * info.bytes == type.bits && type.lanes == 1) return info.dtype;
  return std::nullopt;
}

bool is_numpy_array(nb::handle object) {
  static ForeignClass numpy_array("numpy", "ndarray");
  return numpy_array.holds(object);
}

nb::object to_numpy(Array source) {
  if (source.tensor.cuda_device() >= 0) fail("NumPy cannot reach a tensor on a GPU; copy it with kw.to_host");
  const DType dtype = source.tensor.dtype();
  const bool is_numpys_own = dtype != bf16 && !is_float8(dtype);
  nb::object array = exported<nb::numpy>(
      nb::cast(std::move(source)),
      dlpack_type(is_numpys_own ? dtype : integer_type(bits_of(dtype), TypeKind::unsigned_integer)));
  if (is_numpys_own || dtype == hif8) return array;
  static std::array<nb::handle, kAllDTypes.size()> types;
  nb::handle& type = types.at(static_cast<size_t>(dtype));
  if (!type) type = nb::getattr(nb::module_::import_("ml_dtypes"), name_of(dtype).data()).release();
  return array.attr("view")(type);
}

bool is_torch_tensor(nb::handle object) {
  static ForeignClass torch_tensor("torch", "Tensor");
  return torch_tensor.holds(object);
}

std::optional<Array> borrow_array(nb::handle object) { return borrow_as(object, std::nullopt); }

void bind_arrays(nb::module_& module) {
  nb::class_<Array>(module, "Tensor", "Memory with a type and a shape, in ND or NZ. kw.asarray makes one.",
                    collected<Array>())
      .def_prop_ro("dtype", [](const Array& self) { return self.tensor.dtype(); })
      .def_prop_ro("shape",
                   [](const Array& self) {
                     return nb::typed<nb::tuple, int, nb::ellipsis>(nb::tuple(nb::cast(self.tensor.shape())));
                   })
      .def_prop_ro(
          "c0", [](const Array& self) { return self.tensor.c0(); }, "The width of an NZ block, or 0 for ND.")
      .def_prop_ro(
          "T", [](Array& self) { return sharing(self, self.tensor.transposed()); }, "With the last two axes swapped.")
      .def(
          "storage", [](Array& self) { return sharing(self, self.tensor.storage()); },
          "The memory as an ND tensor: for NZ, [..., N1, M1, 16, C0].")
      .def("as_strided", &as_strided, nb::arg("shape"), nb::arg("strides"), nb::arg("offset") = 0,
           "A view of a row-major tensor's memory. The strides and the offset count elements.")
      .def("__repr__",
           [](const Array& self) {
             return fmt::format("<kernwright.Tensor {}{}{}>", name_of(self.tensor.dtype()),
                                to_string(self.tensor.shape()), self.tensor.c0() > 0 ? " in NZ" : "");
           })
      .def("__dlpack_device__",
           [](const Array& self) {
             const nb::dlpack::device device = dlpack_device(self.tensor);
             return nb::make_tuple(device.device_type, device.device_id);
           })
      .def("__dlpack__", [](nb::handle self, const nb::kwargs& options) {
        const Tensor& tensor = nb::cast<const Array&>(self).tensor;
        if (const Loan* loan = loan_of(nb::cast<const Array&>(self).owner); loan != nullptr && loan->gradient_source())
          fail("DLPack would lose this tensor's need of a gradient; use torch.no_grad(), or detach what it came from");
        if (tensor.cuda_device() >= 0) {
          // No stream means the default one, and -1 that the taker sees to the order.
          const nb::object named = options.attr("pop")("stream", nb::none());
          const intptr_t number = named.is_none() ? 0 : nb::cast<intptr_t>(named);
          cuda::hand_over(tensor, current_stream(torch_stream(tensor.cuda_device())),
                          number == -1 ? std::nullopt : std::optional(std::bit_cast<void*>(number)));
        }
        return exported<nb::array_api>(self, dlpack_type(tensor.dtype())).attr("__dlpack__")(**options);
      });
  module.def("borrow", &borrow_lastingly, nb::arg("array").none(), nb::arg("dtype") = nb::none());
  module.def("as_nz", &as_nz);
  module.def("to_numpy", &to_numpy);
}

}  // namespace kw::python
