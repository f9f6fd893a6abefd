// The bounds of each element of an output, as golden data keeps them. docs/golden.md describes the file.
#pragma once

#include "golden/tensor_files.h"

namespace kw::golden {

/// Fills `output`, sets the entry's tolerance and bounds, and adds the tensors of the bounds file to `bounds`.
void store_expected(const ops::Expected& expected, const Tensor& output, Entry& entry, NamedTensors& bounds);
/// The reverse, for an entry that has bounds.
ops::Expected read_bounds(TensorReader& reader, const std::filesystem::path& folder, const Entry& entry,
                          const io::FileTensor& output);

}  // namespace kw::golden
