// A launch's arguments as generated code takes them: see abi::Entry.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "runtime/binding.h"

namespace kw {

/// Where the packed arguments have a tensor's address.
struct AddressSlot {
  size_t position;
  const Tensor* tensor;
};
/// Where they have the address of a list's table, and which of them that table is.
struct TableSlot {
  size_t position;
  int list;  ///< Among the kernel's tensors.
  size_t start = 0;
  size_t count = 0;
};

struct PackedArguments {
  /// Keeps its memory from one use to the next.
  void pack(const ir::Kernel& kernel, const Binding& binding);

  std::vector<int64_t> values;  ///< The tables come after the arguments.
  std::vector<AddressSlot> addresses;
  std::vector<TableSlot> tables;
};

/// Gives each list the address of its table, which changes whenever `values` is copied.
void point_to_tables(std::span<const TableSlot> tables, std::vector<int64_t>& values);

}  // namespace kw
