// A one-shot all-reduce by one block on each rank, with the faults that need flags, waves or a graph.
#include <array>

#include "framework/specimen.h"
#include "kassay/device/kernels/kernel.h"

namespace kassay::detection {
namespace {

using namespace kernels;  // NOLINT(google-build-using-namespace)

enum class Slip : std::uint8_t { None, FlagNeverReset, EpochAsArgument, WavesDoNotWait };

constexpr int kThreads = 128;

struct Peer {
  std::uint32_t epoch_of[KASSAY_MAX_RANKS];
  // Two copies of the input follow, used in turn.
  __device__ float* copy(std::uint32_t epoch, std::int64_t size) {
    return reinterpret_cast<float*>(this + 1) + epoch % 2 * size;
  }
};

struct Arguments {
  Slip slip;
  int rank, world;
  std::uint32_t launches;
  Peer* peers[KASSAY_MAX_RANKS];
  kassay_dtype t;
  View<const void, 2> x;
  View<void, 2> y;
};

__device__ void meet(const Arguments& a, std::uint32_t epoch) {
  __syncthreads();
  if (const int other = static_cast<int>(threadIdx.x); other < a.world) {
    store_release(&a.peers[other]->epoch_of[a.rank], epoch);
    while (load_acquire(&a.peers[a.rank]->epoch_of[other]) < epoch) spin_pause();
  }
  if (a.slip != Slip::WavesDoNotWait) __syncthreads();
}

__global__ void one_shot(Arguments a) {
  const std::int64_t n = a.x.shape[1], size = a.x.shape[0] * n;
  std::uint32_t epoch = a.peers[a.rank]->epoch_of[a.rank] + 1;
  if (a.slip == Slip::FlagNeverReset) epoch = 1;
  if (a.slip == Slip::EpochAsArgument) epoch = a.launches;
  for (std::int64_t i = threadIdx.x; i < size; i += kThreads)
    a.peers[a.rank]->copy(epoch, size)[i] = load_float(a.t, a.x.data, a.x.offset(i / n, i % n));
  meet(a, epoch);
  for (std::int64_t i = threadIdx.x; i < size; i += kThreads) {
    float sum = 0;
    for (int rank = 0; rank < a.world; ++rank) sum += a.peers[rank]->copy(epoch, size)[i];
    store_float(a.t, a.y.data, a.y.offset(i / n, i % n), sum);
  }
}

std::array<std::uint32_t, KASSAY_MAX_RANKS> launches;

Run kernel(Slip slip) {
  return [slip](const kassay_call* call) {
    Arguments a{slip,
                call->rank,
                call->world,
                ++launches[call->rank],
                {},
                tensor(call, "x").dtype,
                view<const void, 2>(call, "x"),
                view<void, 2>(call, "y")};
    for (int rank = 0; rank < a.world; ++rank) a.peers[rank] = static_cast<Peer*>(call->peers[rank]);
    return launch(call, one_shot, 1, kThreads, 0, a);
  };
}

void plan(const kassay_call* call, kassay_plan* needs) {
  const kassay_tensor& x = tensor(call, "x");
  needs->peer_bytes = sizeof(Peer) + 2 * sizeof(float) * x.shape[0] * x.shape[1];
  launches = {};
}

Fault race(const char* name, Slip slip, const char* says, const char* first) {
  return {name, Kind::Race, "all_reduce", kernel(slip), says, first, {}, {plan}};
}

const Specimens kFlags(
    {race("the flag is never reset", Slip::FlagNeverReset, "calls queued back to back", "delay"),
     race("the epoch is a kernel argument", Slip::EpochAsArgument, "the replay of a graph",
          "delay=2000,graph"),
     race("only one wave waits for the flags", Slip::WavesDoNotWait, "", "delay")},
    {{"one shot through flags", {"all_reduce"}, kernel(Slip::None), {plan, "rank-order"}}});

}  // namespace
}  // namespace kassay::detection
