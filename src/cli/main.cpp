#include "cli/commands.h"

int main(int argc, char** argv) {
#ifdef KERNWRIGHT_HAS_MPI
  return kw::cli::run_kernwright(argc, argv, kw::cli::join_through_mpi);
#else
  return kw::cli::run_kernwright(argc, argv);
#endif
}
