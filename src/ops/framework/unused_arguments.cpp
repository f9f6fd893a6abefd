#include "ops/framework/unused_arguments.h"

#include <algorithm>

#include "support/fail.h"

namespace kw::ops {
namespace {

bool is_launched_with(const Call& call, const Tensor& tensor) {
  const auto is_a_view = [&](const HeldArguments::value_type& argument) {
    const auto* passed = std::get_if<Tensor>(&argument);
    return passed != nullptr && (passed->data() == tensor.data() || may_share_memory(*passed, tensor));
  };
  return std::ranges::any_of(call.arguments, is_a_view) ||
         std::ranges::any_of(call.earlier, [&](const Call& step) { return is_launched_with(step, tensor); });
}

}  // namespace

void refuse_unused_arguments(Operator& op) {
  for (auto* planner : {&op.prepare, &op.plan}) {
    if (!*planner) continue;
    *planner = [plan = std::move(*planner), name = op.name, inputs = op.inputs, attributes = op.attributes](
                   const NamedTensors& tensors, const Settings& settings) {
      settings.forget_reads();
      Call call = plan(tensors, settings);
      for (const Setting& attribute : attributes)
        if (!settings.was_read(attribute.name) && !settings.is(attribute.name, attribute.default_value))
          fail("{0}: `{1}` is {2}, but this call would not use it; leave it out (`{1}`: {3})", name, attribute.name,
               settings.text(attribute.name), attribute.meaning);
      for (const Slot& input : inputs) {
        const auto given = input.optional ? tensors.find(input.name) : tensors.end();
        if (given != tensors.end() && given->second.count() > 0 && !is_launched_with(call, given->second))
          fail("{}: `{}` is given, but this call would not use it; leave it out", name, input.name);
      }
      return call;
    };
  }
}

}  // namespace kw::ops
