#include "kernel.h"

namespace kassay::detection::ssm {
namespace {

constexpr const char *kScan = "ssm_scan", *kCumsum = "ssm_chunk_cumsum", *kState = "ssm_chunk_state",
                     *kPassing = "ssm_state_passing";
constexpr const char *kBmm = "ssm_chunk_bmm", *kChunkScan = "ssm_chunk_scan", *kUpdate = "ssm_state_update";
const std::vector<std::string> kAll{kScan, kCumsum, kState, kPassing, kBmm, kChunkScan, kUpdate};

// A bug in a kernel that rounds its operands as upstream's do.
Kernel with(Bug bug) { return {.bug = bug, .weighted = Weighted::B}; }

const Kernel kTruncating{.weighted = Weighted::B, .round = Round::Truncate};

const Specimens kFaults({
    {"softplus has no cut-over, so exp overflows", Kind::Range, kCumsum, with(Bug::NoCutOver), "cut over",
     "extreme"},
    // With a negative bias d is often 0 throughout, as it is without softplus.
    {"dt_bias is added after softplus",
     Kind::Param,
     kCumsum,
     with(Bug::LateBias),
     "after softplus",
     "len=200",
     {"softplus = 0"}},
    {"dt_max is ignored", Kind::Param, kCumsum, with(Bug::NoUpperLimit), "dt_max", "dt_max"},
    {"a 16-bit A is read as f32", Kind::Param, kCumsum, with(Bug::RateAsF32), "", "dtype.A"},
    {"padding counts as dt = 0", Kind::Tail, kCumsum, with(Bug::PaddingSteps), "counts as dt = 0", "len=200"},
    {"the padded decay is written as zero", Kind::State, kCumsum, with(Bug::ZeroPadding), "taken as 0 past",
     "len=200"},
    {"the running sum is exclusive", Kind::Causal, kCumsum, with(Bug::ExclusiveSum),
     "leaves out each token's own step", "len=200"},
    {"the running sum is kept in f16", Kind::Round, kCumsum, with(Bug::SumIn16Bits), "", "len=200"},

    {"exp(a - b) is computed as exp(a)·exp(-b)", Kind::Range, kState, with(Bug::SplitExponent), "",
     "extreme"},
    {"heads take groups in turn", Kind::Variant, kState, with(Bug::Interleaved), "h % G", "len=200"},
    {"tokens past the end are weighted by 0, not left out", Kind::Poison, kState, with(Bug::ReadsPadding),
     "partly filled chunks", "spare=130"},
    {"a bf16 kernel rounds its operands to f16", Kind::Range, kState, with(Bug::OperandsInF16), "", "len=66"},

    {"the state is stored after its update", Kind::State, kPassing, with(Bug::StoredLate), "stored after",
     "len=200"},
    {"the state is dropped at a chunk edge", Kind::State, kPassing, with(Bug::Dropped),
     "dropped at each chunk edge", "len=200"},
    {"the state leaks into the next sequence", Kind::State, kPassing, with(Bug::Leaks), "leaks", "len=200"},
    {"the packed chunk offset is off by one", Kind::State, kPassing, with(Bug::ChunkOffset), "", "packed=1"},
    {"the slot mapping is ignored", Kind::State, kPassing, with(Bug::SlotsIgnored), "slot_mapping is ignored",
     "slots=3"},
    {"one decay serves a tile that spans two heads", Kind::Variant, kPassing, with(Bug::TileDecay),
     "spans two heads", "len=200"},
    {"the padded decay is taken as zero", Kind::State, kPassing, with(Bug::ZeroPadding), "taken as 0 past",
     "len=200"},
    {"the state is carried in 16 bits", Kind::Round, kPassing, with(Bug::CarryIn16Bits), "rounded-carry",
     "len=200"},
    {"an empty sequence gets no final state", Kind::Empty, kPassing, with(Bug::EmptySkipped),
     "empty sequences", "+0+"},
    {.name = "a chunk's offset has 32 bits",
     .kind = Kind::Ovf32,
     .op = kPassing,
     .run = with(Bug::Offset32),
     .says = "only large offsets",
     .first = "stride.chunk_states",
     .huge = true},
    {.name = "the batch is a grid's y axis, capped at its limit",
     .kind = Kind::Grid,
     .op = kPassing,
     .run = with(Bug::GridCapped),
     .says = "from 65,535 on",
     .first = "len=2x65537",
     .huge = true,
     .slow = true},

    {"B and C are swapped", Kind::Variant, kBmm, with(Bug::Swapped), "B_i·C_j", "len=200"},
    {"B's groups are taken as adjacent", Kind::Stride, kBmm, with(Bug::GroupsDense), "needs strides",
     "pad=8"},
    {"CB is truncated", Kind::Round, kBmm, kTruncating, "truncate", "len=200"},

    {"the mask drops the diagonal", Kind::Causal, kChunkScan, with(Bug::NoDiagonal), "each token's own term",
     "len=200"},
    {"the diagonal tile has no mask", Kind::Causal, kChunkScan, with(Bug::NoMask), "", "len=200"},
    {"the entry state is not decayed", Kind::State, kChunkScan, with(Bug::StateNotDecayed), "not decayed",
     "len=200"},
    {"columns past a multiple of 8 are dropped", Kind::Tail, kChunkScan, with(Bug::RowTailDropped),
     "the last 7 columns", "p=15"},
    {"D·x is added after the gate", Kind::Variant, kChunkScan, with(Bug::SkipAfterGate), "after the gate",
     "len=200"},

    {"the scan forgets its state at each chunk", Kind::State, kScan, with(Bug::Dropped),
     "dropped at each chunk edge", "len=200"},
    {"the scan runs on into the next sequence", Kind::State, kScan, with(Bug::Leaks), "leaks", "len=200"},
    {"the initial state is ignored", Kind::State, kScan, with(Bug::InitialIgnored), "initial_state",
     "len=200"},
    {"state_layout is ignored", Kind::Stride, kScan, with(Bug::Transposed), "transposed", "state_layout=pn"},
    {"the scan's running sum is kept in f16", Kind::Round, kScan, with(Bug::SumIn16Bits), "", "len=200"},
    {"operands and stores are truncated", Kind::Round, kScan, kTruncating, "truncate", "len=200"},

    {"y is read from the old state", Kind::State, kUpdate, with(Bug::StaleState), "before its update",
     "groups=2"},
    {"d is 1 where softplus is off", Kind::Param, kUpdate, with(Bug::UnitStep), "d is 1", "softplus=0"},
    {"the gate is a sigmoid", Kind::Variant, kUpdate, with(Bug::SigmoidGate), "sigmoid", "groups=2"},
    {"rows with no slot are left unwritten", Kind::Poison, kUpdate, with(Bug::IdleRowsSkipped),
     "sequences with no slot", "idle="},
});

const Specimens kRight(
    {},
    {{"as TensorRT-LLM: C·B in T, a serial cumulative sum, tensor cores", kAll,
      Kernel{
          .math = {Nudge::Larger}, .order = Order::MatrixUnit, .weighted = Weighted::B, .scores_in_t = true}},
     {"as mamba_ssm: one chunk grid, log(1 + exp), a tree of A·d, __expf", kAll,
      Kernel{.math = {Nudge::Smaller},
             .exp_form = Exp::Fast,
             .fused = true,
             .plain_log = true,
             .rate_first = true,
             .weighted = Weighted::B,
             .one_grid = true}},
     {"token by token in fp32, with __expf erring large",
      {kScan, kUpdate},
      Kernel{.math = {Nudge::Larger}, .exp_form = Exp::Fast, .chunk = 1},
      {.convention = "round-once"}},
     {"chunked in fp32, with pairwise sums",
      {kScan, kCumsum, kState, kChunkScan},
      Kernel{.math = {Nudge::Mixed}, .order = Order::Pairwise},
      {.convention = "round-once"}},
     {"decays scaled for exp2, the weight on x, chunks of 16",
      {kScan, kState, kChunkScan, kPassing, kUpdate},
      Kernel{.math = {Nudge::Mixed},
             .exp_form = Exp::Base2,
             .order = Order::Backward,
             .weighted = Weighted::X,
             .chunk = 16}},
     {"ties round away from zero",
      {kScan, kState, kPassing, kBmm},
      Kernel{.fused = true, .weighted = Weighted::B, .round = Round::Away, .scores_in_t = true}},
     {"one grid with a serial cumulative sum and C·B in T",
      {kScan, kCumsum},
      Kernel{.math = {Nudge::Smaller},
             .exp_form = Exp::Base2,
             .weighted = Weighted::X,
             .scores_in_t = true,
             .one_grid = true}}});

}  // namespace
}  // namespace kassay::detection::ssm
