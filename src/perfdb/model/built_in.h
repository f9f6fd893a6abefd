// The models that msmodeling's grids know by their ids.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace kw::perfdb {

struct BuiltInModel {
  std::string_view id;
  std::string_view key;
  std::string_view short_name;  ///< Refused, as msmodeling does.
  std::string_view config;      ///< The keys in which it differs from its family's defaults.
};

std::span<const BuiltInModel> built_in_configs();
/// Throws, saying that it is no file either, unless there is one of that id.
const BuiltInModel& built_in_model(const std::string& id);

}  // namespace kw::perfdb
