#pragma once

#include <initializer_list>
#include <string>
#include <variant>
#include <vector>

#include "kernwright/pypto/symbolic_scalar.h"

namespace npu::tile_fwk {

/// DT_DOUBLE and DT_INT4 can be named, but no operation takes them.
enum DataType : uint8_t {
  DT_INT4,
  DT_INT8,
  DT_INT16,
  DT_INT32,
  DT_INT64,
  DT_FP16,
  DT_FP32,
  DT_BF16,
  DT_UINT8,
  DT_UINT16,
  DT_UINT32,
  DT_UINT64,
  DT_BOOL,
  DT_DOUBLE,
  DT_BOTTOM
};
enum class TileOpFormat : uint8_t { TILEOP_ND, TILEOP_NZ };

namespace detail {
struct Object;
}

/// A typed constant.
class Element {
 public:
  template <typename Number>
    requires std::is_arithmetic_v<Number>
  explicit Element(DataType dtype, Number number) : dtype_(dtype) {
    if (dtype == DT_FP16 || dtype == DT_FP32 || dtype == DT_BF16 || dtype == DT_DOUBLE)
      value_ = static_cast<double>(number);
    else
      value_ = static_cast<int64_t>(number);
  }

  DataType GetDataType() const { return dtype_; }

 private:
  friend struct detail::Access;
  DataType dtype_;
  std::variant<int64_t, double> value_;
};

/// Each object is a run-time variable. Outside a FUNCTION it only describes a tensor.
class Tensor {
  using Place = detail::Place;

 public:
  Tensor();
  Tensor(DataType dtype, const std::vector<int64_t>& shape, std::string name = "",
         TileOpFormat format = TileOpFormat::TILEOP_ND, Place place = Place());
  Tensor(DataType dtype, const std::vector<SymbolicScalar>& shape, std::string name = "",
         TileOpFormat format = TileOpFormat::TILEOP_ND, Place place = Place());
  Tensor(DataType dtype, std::initializer_list<SymbolicScalar> shape, std::string name = "",
         TileOpFormat format = TileOpFormat::TILEOP_ND, Place place = Place());
  Tensor(const Tensor& other, Place place = Place());
  Tensor& operator=(const Tensor& other);
  ~Tensor() = default;

  /// -1 for an extent that is known only at run time.
  const std::vector<int64_t>& GetShape() const;
  int32_t GetShape(int axis, Place place = Place()) const;
  std::vector<SymbolicScalar> GetValidShape(Place place = Place()) const;
  DataType GetDataType() const;
  TileOpFormat Format() const;
  uint64_t Dim() const { return GetShape().size(); }
  bool IsEmpty() const;
  void SetName(const std::string& name) const;
  std::string GetName() const;

  /// A tensor serves as its own storage.
  const Tensor* GetStorage() const { return IsEmpty() ? nullptr : this; }
  DataType Datatype() const { return GetDataType(); }
  std::vector<SymbolicScalar> GetDynValidShape(Place place = Place()) const { return GetValidShape(place); }

 private:
  friend struct detail::Access;
  explicit Tensor(std::shared_ptr<detail::Object> object) : object_(std::move(object)) {}

  std::shared_ptr<detail::Object> object_;
};

}  // namespace npu::tile_fwk
