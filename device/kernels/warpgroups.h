// For Hopper kernels whose warpgroups have different jobs: their registers and waits.
#pragma once

#include "kassay/device/kernels/wgmma.h"

#ifdef KASSAY_TARGET_CUDA

namespace kassay::kernels::wgmma {

// For each thread of this group. A block's groups share what the block started with.
template <int kCount>
__device__ __forceinline__ void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}
template <int kCount>
__device__ __forceinline__ void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}

// One of barriers 1 to 15, which opens when kGroups groups have met or passed it.
template <int kGroups>
struct Barrier {
  int number;

  __device__ __forceinline__ void meet() const {
    asm volatile("bar.sync %0, %1;" ::"r"(number), "n"(kGroups * kGroupThreads) : "memory");
  }
  // Does not wait. The condition needs no branch, so this may stand between products.
  __device__ __forceinline__ void pass(bool condition = true) const {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p bar.arrive %0, %1; }" ::"r"(number),
                 "n"(kGroups * kGroupThreads), "r"(int(condition))
                 : "memory");
  }
};

// In shared memory. Tells when other threads' copies have landed, in rounds of alternating parity.
class Delivery {
 public:
  // In each round, each of these threads sends its copies or none. It counts twice, since the arrival that
  // follows a copy does not order what else the thread did.
  __device__ __forceinline__ void expect_from(int threads) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(2 * threads) : "memory");
    publish_shared();
  }
  __device__ __forceinline__ void send_copies() {
    asm volatile(
        "cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0]; mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(
            address())
        : "memory");
  }
  __device__ __forceinline__ void send_none() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0], 2;" ::"r"(address()) : "memory");
  }
  // Before the thread sends: the round also waits for these from the copy engine.
  __device__ __forceinline__ void add_bytes(unsigned bytes) {
    asm volatile("mbarrier.expect_tx.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(bytes) : "memory");
  }

  __device__ __forceinline__ bool has_landed(int parity) const {
    int landed;
    asm volatile(
        "{ .reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], %2; selp.b32 %0, 1, 0, p; }"
        : "=r"(landed)
        : "r"(address()), "r"(parity)
        : "memory");
    return landed != 0;
  }
  __device__ __forceinline__ void wait(int parity) const {
    asm volatile(
        "{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra again; }" ::"r"(
            address()),
        "r"(parity)
        : "memory");
  }

  __device__ std::uint32_t address() const { return std::uint32_t(__cvta_generic_to_shared(&state_)); }

 private:
  std::uint64_t state_;
};

}  // namespace kassay::kernels::wgmma

#endif
