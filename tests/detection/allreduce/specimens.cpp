#include "allreduce/collective.h"

namespace kassay::detection::allreduce {
namespace {

constexpr const char* kSum = "all_reduce";
constexpr const char* kNorm = "all_reduce_rmsnorm";
constexpr const char* kQuant = "all_reduce_rmsnorm_quant";

Fault fault(const char* op, Kind kind, const char* name, const Recipe& recipe, const char* says,
            const char* first = "", const std::vector<std::string>& also = {}) {
  return {name, kind, op, kernel(recipe), says, first, also, declaration()};
}

Fault huge(Fault fault) {
  fault.huge = true;
  return fault;
}

Right right(const char* name, const std::vector<std::string>& ops, const Recipe& recipe,
            const char* convention = "") {
  return {name, ops, kernel(recipe), declaration(convention)};
}

const Specimens kExchange({
    fault(kSum, Kind::Race, "no entry barrier", {Flaw::NoEntryBarrier}, "", "delay"),
    fault(kSum, Kind::Race, "no exit barrier", {Flaw::NoExitBarrier}, "calls queued back to back",
          "calls=24"),
    fault(kSum, Kind::Race, "stale data from the last call", {Flaw::StaleCopy}, ""),
    fault(kSum, Kind::Sentinel, "-0 means not yet written", {Flaw::NegativeZeroMarker}, "a wait times out",
          "zeros"),
    fault(kSum, Kind::Sentinel, "the word 0x80000000 means not yet written", {Flaw::WordMarker},
          "a wait times out", "zeros"),
    fault(kSum, Kind::Poison, "the input serves as scratch", {Flaw::InputAsScratch}, "overwrote its input"),
    fault(kSum, Kind::Stride, "the row stride of x is ignored", {Flaw::InputStrideIgnored}, "rows from 1 on",
          "stride.x"),
    fault(kSum, Kind::Align, "x is read from the aligned address below", {Flaw::AlignedDown},
          "unaligned addresses", "offset.x"),
    huge(fault(kSum, Kind::Ovf32, "a 32-bit row offset", {Flaw::Offset32}, "rows from 4 on",
               "stride.x=1073741832")),
    fault(kSum, Kind::Range, "values travel as f16", {Flaw::ThroughF16}, "pass through f16", "magnitudes"),
    fault(kSum, Kind::Round, "values travel as fp8", {Flaw::SentAsFp8}, ""),
    fault(kSum, Kind::Range, "f16 subnormals are dropped", {Flaw::SubnormalsDropped},
          "subnormals of x are flushed", "f16/ranks=2,m=2,n=2056"),
});

const Specimens kSumAndStore({
    fault(kSum, Kind::Variant, "the last rank is left out", {Flaw::LastRankLeftOut}, "last rank is left out",
          "ranks=8", {"left out"}),
    fault(kSum, Kind::Variant, "ranks past a power of two are left out", {Flaw::PowerOfTwoRanks},
          "past the largest power of two", "ranks=3", {"left out"}),
    fault(kSum, Kind::Variant, "each rank starts with its own term", {Flaw::OwnTermFirst}, "the same bits",
          "cancelling"),
    fault(kSum, Kind::Param, "the mean, not the sum", {Flaw::Averaged}, "the mean over ranks"),
    fault(kSum, Kind::Range, "the store saturates", {Flaw::Saturates}, "NaN was turned into a number",
          "specials"),
    fault(kSum, Kind::Round, "a truncating store", {.round = Round::Truncate}, "--allow truncate",
          "ranks=8,m=4"),
    fault(kSum, Kind::Round, "a ring whose hops truncate",
          {.order = Order::Ring, .round_hops = true, .round = Round::Truncate}, "--allow truncate",
          "ranks=8,m=4"),
    fault(kSum, Kind::Tail, "packs past a multiple of W are dropped", {Flaw::RemainderDropped},
          "Never written: in y, the last 8 columns", "n=72"),
    fault(kSum, Kind::Tail, "the last pack is written whole", {Flaw::LastPackWhole}, "past the end", "n=7/"),
    fault(kSum, Kind::Stride, "y takes the row stride of x", {Flaw::SharedStride}, "the gap after",
          "stride.y"),
    fault(kSum, Kind::Poison, "the old output times zero is added", {Flaw::AddsToOutput},
          "when unused memory"),
});

const Specimens kFused({
    fault(kNorm, Kind::Tail, "rows past a multiple of W are dropped", {Flaw::RowsPastWorldDropped},
          "Never written: in y, row 12 only", "ranks=6,m=13"),
    huge(fault(kNorm, Kind::Grid, "one block for each of 65,535 rows", {Flaw::RowsPast65535Dropped},
               "rows from 65,535 on", "m=65537,n=9")),
    fault(kNorm, Kind::Variant, "the residual is added once for each rank", {Flaw::ResidualPerRank},
          "Matches if the residual is added once"),
    fault(kNorm, Kind::Variant, "residual_out lacks the residual", {Flaw::ResidualOutIsSum},
          "residual_out is the sum"),
    fault(kNorm, Kind::Variant, "the norm lacks the residual", {Flaw::NormOfSum}, "the norm reads the sum"),
    fault(kNorm, Kind::Param, "the bias is ignored", {Flaw::BiasIgnored}, "bias is ignored"),
    fault(kNorm, Kind::Param, "the bias is added before the weight", {Flaw::BiasBeforeWeight},
          "before the weight"),
    fault(kNorm, Kind::Param, "eps is outside the root", {Flaw::EpsOutsideRoot}, "outside the square root",
          "near-eps"),
    fault(kNorm, Kind::Round, "the divisor is n - 1", {Flaw::DivisorOffByOne}, "n - 1", "ranks=8,m=2,n=4096"),
    fault(kNorm, Kind::Variant, "the divisor is always 8192", {Flaw::WidthFixed},
          "Each wrong row of y is too large by a constant factor", "without=bias/near-eps"),
    fault(kNorm, Kind::Param, "an f32 weight is read as T", {Flaw::WeightTypeAssumed},
          "f32 weight are read as", "dtype.weight"),
    fault(kNorm, Kind::Round, "y alone is truncated", {Flaw::OutputTruncated}, "y alone is truncated",
          "ranks=8,m=2,n=4096", {"--allow truncate"}),
    fault(kQuant, Kind::Param, "xscale is ignored", {Flaw::XscaleIgnored}, "xscale is ignored"),
    fault(kQuant, Kind::Param, "the floor is ignored", {Flaw::FloorIgnored}, "scale_floor = 0,",
          "scale_floor"),
    fault(kQuant, Kind::Round, "128 for 127", {Flaw::Qmax128}, "max|z| / 128", "-i8"),
    fault(kQuant, Kind::Round, "codes are truncated", {Flaw::CodesTruncated}, "--allow truncate"),
    fault(kQuant, Kind::Zero, "a zero row is divided by zero", {Flaw::ZeroRowDivided}, "all-zero row",
          "zero-rows"),
    fault(kQuant, Kind::Fp8Format, "e4m3fn codes for e4m3fnuz", {Flaw::OcpCodes}, "e4m3fn, not", "e4m3fnuz"),
    fault(kQuant, Kind::Variant, "only a row's owner gets its scale", {Flaw::ScaleOnOwnerOnly}, ""),
});

const Specimens kRight(
    {},
    {
        right("one shot, flushing subnormals", {kSum}, {.flush = true}, "rank-order"),
        right("two shots from the owner", {kSum}, {.order = Order::FromOwner}, "owner-rotated"),
        right("from the last rank, ties away", {kSum}, {.order = Order::FromLastRank, .round = Round::Away}),
        right("summed in f64", {kSum}, {.order = Order::InDouble}, "round-once"),
        right("a ring in T", {kSum}, {.order = Order::Ring, .round_hops = true}, "ring"),
        right("a tree in T", {kSum}, {.order = Order::Pairwise, .round_hops = true}, "ring"),
        right("a tree in fp32, with FMA and the largest intrinsics", {kSum, kNorm, kQuant},
              {.order = Order::Pairwise, .fma = true, .intrinsics = {Nudge::Larger}}, "round-once"),
        right("every rounding point, with the smallest intrinsics", {kNorm, kQuant},
              {.round_ranks = true,
               .round_sum = true,
               .round_norm = true,
               .round_y = true,
               .lanes = 256,
               .intrinsics = {Nudge::Smaller}}),
        right("a ring, then a norm of the unrounded sum", {kQuant},
              {.order = Order::Ring, .round_hops = true, .lanes = 64, .intrinsics = {Nudge::Mixed}}, "ring"),
        right("a tree in T, then a norm of the rounded sum", {kNorm},
              {.order = Order::Pairwise, .round_hops = true, .round_sum = true, .lanes = 128}, "ring-sum"),
    });

}  // namespace
}  // namespace kassay::detection::allreduce
