// environment.cpp is the only file that reads environment variables. ContextOptions lists Kernwright's own.
#pragma once

#include <string>

namespace kw {

/// How many processes mpirun or srun has started with this one.
int launched_ranks();
/// The Python that has a chip's compiler, if the user has named one.
std::string compiler_python();
/// The same for pyarrow.
std::string pyarrow_python();

}  // namespace kw
