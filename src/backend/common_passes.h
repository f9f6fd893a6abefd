// The entries of a back end's list that need nothing from the back end.
#pragma once

#include "backend/backend.h"
#include "passes/passes.h"
#include "passes/schedule.h"

namespace kw {

/// For a pass that takes only the kernel.
template <void (*Function)(ir::Kernel&)>
void on_kernel(ir::Kernel& kernel, PassContext& /*context*/) {
  Function(kernel);
}

inline constexpr Pass kLowerExtents{"lower_extents", on_kernel<passes::lower_extents>};
inline constexpr Pass kSimplify{"simplify", on_kernel<passes::simplify>};
inline constexpr Pass kForwardStores{"forward_stores", on_kernel<passes::forward_stores>};
inline constexpr Pass kIsolateCarries{"isolate_carries", on_kernel<passes::isolate_carries>};
inline constexpr Pass kFuse{"fuse", on_kernel<passes::fuse>};
inline constexpr Pass kAllocate{
    "allocate", [](ir::Kernel& kernel, PassContext& context) { passes::allocate(kernel, context.target); }};
inline constexpr Pass kParallelise{"parallelise", [](ir::Kernel& kernel, PassContext& context) {
                                     context.remarks = passes::parallelise(kernel, context.target.work_worth_sharing);
                                   }};
inline constexpr Pass kEncloseSerialWork{"enclose_serial_work", [](ir::Kernel& kernel, PassContext& context) {
                                           passes::enclose_serial_work(kernel, context.target.work_worth_sharing);
                                         }};

}  // namespace kw
