// A tiling record: named fields, in the order and types in which a device kernel reads them.
#pragma once

#include "io/json.h"

namespace kw::plan {

inline constexpr size_t kListLength = 50;

struct Field {
  enum class Kind : uint8_t {
    integer,
    real,
    flag,
    list,
    beside,  ///< An integer that goes with the launch, and is not stored.
  };

  std::string_view name;
  Kind kind = Kind::integer;
  /// One, or kListLength for a list. A real is held as its bits.
  std::vector<int64_t> values = std::vector<int64_t>(kind == Kind::list ? kListLength : 1);
};

class Record {
 public:
  /// From runs of fields of one kind, whose names are parted by spaces.
  Record(std::string_view type, std::initializer_list<std::pair<Field::Kind, std::string_view>> runs);

  int64_t& operator[](std::string_view name) { return list(name)[0]; }
  int64_t operator[](std::string_view name) const { return field(name).values[0]; }
  std::vector<int64_t>& list(std::string_view name) { return fields_[place_of(name)].values; }
  const Field& field(std::string_view name) const { return fields_[place_of(name)]; }
  void set_real(std::string_view name, float value);

  /// Little-endian, with each field aligned to its size as in a C struct.
  std::string packed() const;
  /// Lists leave out their trailing zeros.
  io::Json json() const;
  std::string header() const;

  /// These two keep the fields that are not stored.
  void unpack(std::string_view bytes);
  void assign(const io::Json& json);

 private:
  size_t place_of(std::string_view name) const;

  std::string_view type_;
  std::vector<Field> fields_;
};

}  // namespace kw::plan
