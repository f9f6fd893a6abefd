#include "runtime/packed_arguments.h"

#include "ir/ir.h"

namespace kw {

void PackedArguments::pack(const ir::Kernel& kernel, const Binding& binding) {
  const auto append = [&](const Shape& numbers) { values.insert(values.end(), numbers.begin(), numbers.end()); };
  const auto append_address = [&](const Tensor& tensor) {
    addresses.push_back({values.size(), &tensor});
    values.push_back(reinterpret_cast<intptr_t>(tensor.data()));
  };
  values = binding.sizes;
  addresses.clear();
  tables.clear();
  for (size_t i = 0; i < kernel.parameters.size(); ++i) {
    const ir::Parameter& parameter = kernel.parameters[i];
    if (!parameter.is_tensor()) {
      values.push_back(static_cast<int64_t>(to_bits(binding.scalars[i], kernel.type(parameter.scalar).dtype)));
    } else if (const Tensor* tensor = binding.tensors[parameter.tensor]) {
      append_address(*tensor);
      append(tensor->strides());
    } else {
      tables.push_back({values.size(), parameter.tensor});
      values.push_back(0);
    }
  }
  for (TableSlot& table : tables) {
    table.start = values.size();
    for (const Tensor& item : binding.lists[table.list]) {
      append_address(item);
      append(item.shape());
      append(item.strides());
    }
    table.count = values.size() - table.start;
  }
  point_to_tables(tables, values);
}

void point_to_tables(std::span<const TableSlot> tables, std::vector<int64_t>& values) {
  for (const TableSlot& table : tables)
    values[table.position] = reinterpret_cast<intptr_t>(values.data() + table.start);
}

}  // namespace kw
