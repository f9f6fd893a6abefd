// The matmul cases of PyPTO's device tests, under the names that those tests ask for.
#pragma once

#include <string>
#include <vector>

namespace kw::golden {

struct NamedCase {
  std::string name;
  std::string op;
  std::vector<std::string> settings;  ///< Each NAME=VALUE.
};

const std::vector<NamedCase>& named_cases();
/// With or without `DynamicMatmulTest.` in front; null if there is none.
const NamedCase* find_case(std::string_view name);

}  // namespace kw::golden
