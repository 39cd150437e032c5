// The seven Mamba-2 ops in plain fp32, with the choices that right kernels make and one bug at a time.
#pragma once

#include <vector>

#include "framework/host.h"

namespace kassay::detection::ssm {

using Floats = std::vector<float>;

enum class Exp : std::uint8_t { Library, Fast, Base2 };
enum class Order : std::uint8_t { Serial, Backward, Pairwise, MatrixUnit };
// Which operand of the state's product takes the weight and is rounded to T.
enum class Weighted : std::uint8_t { Neither, B, X };

enum class Bug : std::uint8_t {
  None,
  // Step sizes
  NoCutOver,
  LateBias,
  NoUpperLimit,
  UnitStep,
  RateAsF32,
  PaddingSteps,
  ZeroPadding,
  ExclusiveSum,
  SumIn16Bits,
  // States
  StoredLate,
  Dropped,
  Leaks,
  InitialIgnored,
  ChunkOffset,
  SlotsIgnored,
  TileDecay,
  CarryIn16Bits,
  EmptySkipped,
  Transposed,
  StaleState,
  IdleRowsSkipped,
  Offset32,
  GridCapped,
  // Products
  Interleaved,
  SplitExponent,
  RowTailDropped,
  ReadsPadding,
  Swapped,
  GroupsDense,
  NoDiagonal,
  NoMask,
  StateNotDecayed,
  OperandsInF16,
  SkipAfterGate,
  SigmoidGate,
};

struct Kernel {
  Bug bug = Bug::None;
  Intrinsics math;
  Exp exp_form = Exp::Library;
  Order order = Order::Serial;
  bool fused = false;  // multiply-adds
  bool plain_log = false;
  bool rate_first = false;  // cumsum(A·d) in a tree, rather than A·cumsum(d) in turn
  Weighted weighted = Weighted::Neither;
  Round round = Round::Even;
  // Of the whole scan.
  bool scores_in_t = false;
  bool one_grid = false;           // Chunks do not restart with each sequence.
  Index chunk = 0;                 // 0 for the call's; 1 is the recurrence itself.
  double least_normal = 0x1p-126;  // of T; each call sets it

  void operator()(const kassay_call* call) const;

  [[nodiscard]] float exp(float x) const;
  // sum + a·b
  [[nodiscard]] float dot(const float* a, const float* b, Index count, float sum = 0) const;
  [[nodiscard]] Floats step_sizes(const kassay_call* call, Index first_token, Index count, Index head) const;
  [[nodiscard]] Floats cumulative_decay(const kassay_call* call, const Floats& steps, Index head) const;
  // exp(later - earlier)
  [[nodiscard]] float decay(float later, float earlier) const;
  // A matrix unit's operand.
  [[nodiscard]] float operand(kassay_dtype t, float value) const;
  [[nodiscard]] Index group(const Array& by_head, const Array& by_group, Index head) const;
  // As [.., H, N, P].
  [[nodiscard]] Array states(const kassay_call* call, const char* name) const;
  // Σ_j w_j·B_j·x_jᵀ as [P, N], from B as [tokens, N] and x as [P, tokens].
  [[nodiscard]] Floats chunk_state(kassay_dtype t, const Floats& b, Floats x, const Floats& weights) const;
  // Stores y for one token and head, from C_tᵀ·S_t.
  void read_out(const kassay_call* call, Index token, Index head, const Floats& sums) const;
};

// tensor[first : first + count, middle, :], and its transpose.
Floats rows(const Array& tensor, Index first, Index count, Index middle);
Floats transposed(const Floats& matrix, Index height);
// states[row, head] as [P, N]; zeros if the tensor is absent.
Floats load_state(const Array& states, Index row, Index head, Index n, Index p);
void store_state(const Array& states, Index row, Index head, const Floats& state, Round round);

void run_stage(const Kernel& kernel, const kassay_call* call);
void run_scan(const Kernel& kernel, const kassay_call* call);
void run_update(const Kernel& kernel, const kassay_call* call);

}  // namespace kassay::detection::ssm
