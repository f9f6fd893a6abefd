// Only the command links this, and only where MPI is installed.
#define OMPI_SKIP_MPICXX
#define MPICH_SKIP_MPICXX
#include <mpi.h>

#include "cli/commands.h"
#include "perfdb/sweep/worker_pool.h"

namespace kw::cli {
namespace {

class MpiRanks : public perfdb::Ranks {
 public:
  MpiRanks() {
    int provided = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm machine = MPI_COMM_NULL;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
    MPI_Comm_size(machine, &on_this_machine);
    MPI_Comm_free(&machine);
  }

  /// After an error the others are still waiting. The launcher stops them when this rank exits.
  ~MpiRanks() override {
    if (std::uncaught_exceptions() == 0) MPI_Finalize();
  }

  void send(int to, const std::string& message) override {
    MPI_Send(message.data(), static_cast<int>(message.size()), MPI_CHAR, to, 0, MPI_COMM_WORLD);
  }

  std::optional<std::pair<int, std::string>> receive() override {
    int has_come = 0, bytes = 0;
    MPI_Status status;
    // Open MPI looks for a match before it moves messages along, so the first look may miss one that has arrived.
    for (int look = 0; look < 2 && has_come == 0; ++look)
      MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &has_come, &status);
    if (has_come == 0) return std::nullopt;
    MPI_Get_count(&status, MPI_CHAR, &bytes);
    std::string message(bytes, '\0');
    MPI_Recv(message.data(), bytes, MPI_CHAR, status.MPI_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return std::pair(status.MPI_SOURCE, std::move(message));
  }
};

}  // namespace

std::unique_ptr<perfdb::Ranks> join_through_mpi() { return std::make_unique<MpiRanks>(); }

}  // namespace kw::cli
