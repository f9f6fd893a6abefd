// What Huawei's compiler refuses in a Triton program, runs one element at a time, or silently gives another meaning.
#pragma once

#include "frontend/ttir/constructs.h"
#include "target/target_info.h"

namespace kw::triton {

struct Hazard {
  enum class Kind : uint8_t { refused, scalar_loop, other_meaning };

  Kind kind;
  ir::Location location;
  std::string message;  ///< What happens, and what to write instead.
};

/// `program` has the form that `footprint` takes. They are in the order of the program, and a GPU has none.
std::vector<Hazard> hazards(const ir::Kernel& program, const TargetInfo& target,
                            const ttir::Constructs& constructs = {});

/// Such as "FILE:LINE: refused: MESSAGE".
std::string to_string(const Hazard& hazard);
std::string_view name_of(Hazard::Kind kind);

}  // namespace kw::triton
