// environment.cpp is the only file that reads environment variables. ContextOptions lists Kernwright's own.
#pragma once

namespace kw {

/// How many processes mpirun or srun has started with this one.
int launched_ranks();

}  // namespace kw
