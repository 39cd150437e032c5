// MPI behind kassay::Ranks. It is loaded only under a launcher, so the program starts where there is no MPI.
#include <mpi.h>

#include <chrono>
#include <climits>
#include <thread>

#include "kassay/harness/process/rank_process.h"

namespace kassay {
namespace {

// MPI's own errors end the job, which is what is wanted here.
class MpiRanks final : public Ranks {
 public:
  MpiRanks() {
    int provided = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
    // A kernel may use MPI_COMM_WORLD.
    MPI_Comm_dup(MPI_COMM_WORLD, &communicator_);
    MPI_Comm_rank(communicator_, &rank_);
    MPI_Comm_size(communicator_, &world_);
  }
  MpiRanks(const MpiRanks&) = delete;
  MpiRanks& operator=(const MpiRanks&) = delete;
  ~MpiRanks() override {
    if (std::uncaught_exceptions() == 0) MPI_Finalize();
  }

  [[nodiscard]] int rank() const override { return rank_; }
  [[nodiscard]] int world() const override { return world_; }

  std::vector<std::string> all_gather(std::string_view bytes) override {
    const std::vector<std::int64_t> sizes = gather_sizes(std::ssize(bytes));
    std::vector<int> counts, offsets;
    std::int64_t total = 0;
    for (const std::int64_t size : sizes) {
      offsets.push_back(static_cast<int>(total));
      counts.push_back(static_cast<int>(size));
      total += size;
    }
    if (total > INT_MAX) throw std::length_error("the ranks have more than 2 GiB to exchange at once");
    std::string all(total, '\0');
    MPI_Allgatherv(bytes.data(), counts[rank_], MPI_BYTE, all.data(), counts.data(), offsets.data(), MPI_BYTE,
                   communicator_);
    std::vector<std::string> pieces(world_);
    for (int rank = 0; rank < world_; ++rank) pieces[rank] = all.substr(offsets[rank], counts[rank]);
    return pieces;
  }

 private:
  // Sleeps while it waits: a blocking call would spin on cores that another rank's oracle needs.
  [[nodiscard]] std::vector<std::int64_t> gather_sizes(std::int64_t own) const {
    std::vector<std::int64_t> sizes(world_);
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Iallgather(&own, 1, MPI_INT64_T, sizes.data(), 1, MPI_INT64_T, communicator_, &request);
    for (int done = 0, polls = 0; done == 0; polls = std::min(polls + 1, 1000)) {
      MPI_Request_get_status(request, &done, MPI_STATUS_IGNORE);
      if (done == 0) std::this_thread::sleep_for(std::chrono::microseconds(polls));
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    return sizes;
  }

  MPI_Comm communicator_ = MPI_COMM_NULL;
  int rank_ = 0, world_ = 1;
};

}  // namespace
}  // namespace kassay

kassay::Ranks* kassay_join_mpi() { return new kassay::MpiRanks(); }
