#include "kernel.h"

namespace kassay::detection::attention {
namespace {

constexpr const char *kDense = "attention", *kPaged = "attention_paged", *kMerge = "attention_merge",
                     *kFp8 = "mla_decode_fp8", *kSparse = "mla_decode_sparse";

const Specimens kDenseFaults({
    {"heads are grouped by remainder", Kind::Variant, kDense, Kernel{Bug::HeadsInterleaved}, "h mod Hkv"},
    {"v is read with the strides of k", Kind::Stride, kDense, Kernel{Bug::ValuesShareKeyStrides},
     "needs strides", "pad=8"},
    {"a whole tile loses its last key", Kind::Tail, kDense, Kernel{Bug::TileEdgeDropped},
     "key 127 of sequence", "kv=255"},
    {"the mask is anchored top left", Kind::Causal, kDense, Kernel{Bug::MaskTopLeft}, "top left",
     "q=4,kv=66"},
    {"the mask shows one key too many", Kind::Causal, kDense, Kernel{Bug::MaskOneMore}, "one key too many",
     "q=4,kv=66"},
    {"the window has one key too many", Kind::Causal, kDense, Kernel{Bug::WindowOneMore}, "window_left",
     "window=17"},
    {"the window begins at a tile", Kind::Causal, kDense, Kernel{Bug::WindowByTiles}, "multiple of 64",
     "window=17"},
    {"the scale is off by 1%", Kind::Param, kDense, Kernel{Bug::ScaleOff}, "softmax_scale", "kv=77"},
    {"the output is off by 1%", Kind::Param, kDense, Kernel{Bug::OutputOff}, "1.01", "kv=77"},
    {"the cap comes before the scale", Kind::Param, kDense, Kernel{Bug::CapBeforeScale},
     "cap is applied before", "softcap=50"},
    {"the cap is a clamp", Kind::Variant, kDense, Kernel{Bug::CapClamps}, "", "softcap=2.5"},
    {"tanh is a ratio of exponentials", Kind::Range, kDense, Kernel{Bug::CapOverflows}, "", "softcap=30"},
    {"scores are rounded to 16 bits", Kind::Round, kDense, Kernel{Bug::HalfScores}, "stepwise", "q=3,kv=21"},
    {"a row with no keys gives NaN", Kind::Empty, kDense, Kernel{Bug::EmptyRowNaN}, "no keys", "q=9,kv=5"},
    {"sinks are scaled", Kind::Param, kDense, Kernel{Bug::SinkScaled}, "sinks are multiplied", "kv=150"},
    {.name = "offsets in k and v have 32 bits",
     .kind = Kind::Ovf32,
     .op = kDense,
     .run = Kernel{Bug::SlotOffsetWraps},
     .says = "only large offsets",
     .first = "stride.v=1073741832",
     .huge = true},
});

const Specimens kPagedFaults({
    {"the last page is taken as full", Kind::Poison, kPaged, Kernel{Bug::LastPageFull},
     "Matches if unused cache", "kv=145"},
    {"page 0 counts as no page", Kind::Variant, kPaged, Kernel{Bug::PageZeroSkipped}, "is left out",
     "page_zero=1"},
    {"the rows of block_table are taken as narrower",
     Kind::Stride,
     kPaged,
     Kernel{Bug::TableRowsPacked},
     "sequence 1 only",
     "kv=21+6",
     {"unused cache"}},
    {"the window needs the causal mask", Kind::Causal, kPaged, Kernel{Bug::WindowNeedsCausal},
     "window is ignored", "window=7"},
    {"each split counts the sink", Kind::Variant, kPaged,
     Kernel{.bug = Bug::SinkInEachSplit, .splits = 2, .sink_first = true}, "counted twice", "softcap=2.5"},
    {"sinks go by the head of the cache", Kind::Variant, kPaged, Kernel{Bug::SinkOfKvHead},
     "head of the keys", "kv=300+0+20"},
    {"the LSE leaves out the sink", Kind::Variant, kPaged, Kernel{Bug::SinkNotInLse}, "leaves out the sink",
     "kv=300+0+20"},
    {"the scales are swapped", Kind::Param, kPaged, Kernel{Bug::ScalesSwapped}, "are swapped", "e5m2"},
    {"the weights are rounded to fp8", Kind::Round, kPaged, Kernel{Bug::WeightsFp8}, "", "kv=21+6"},
    {"subnormal codes are read as zero", Kind::Fp8Format, kPaged, Kernel{Bug::SubnormalCodesFlushed}, "",
     "kv=9+40"},
});

const Specimens kMergeFaults({
    {"the parts are averaged", Kind::Variant, kMerge, Kernel{Bug::PartsAveraged}, "averaged"},
    {"the weights are swapped", Kind::Variant, kMerge, Kernel{Bug::WeightsSwapped}, "other's weight"},
    {"base-2 LSEs are merged as base e", Kind::LogBase, kMerge, Kernel{Bug::BaseIgnored}, "lse_base = e",
     "lse_base=2"},
    {"an empty part is multiplied by zero", Kind::Poison, kMerge, Kernel{Bug::EmptyPartMultiplied},
     "multiplied by zero", "/empty"},
    {"no maximum is subtracted", Kind::Range, kMerge, Kernel{Bug::NoMaximum}, "no maximum", "extreme"},
    {"out_b is read with the stride of out_a", Kind::Stride, kMerge, Kernel{Bug::PartsShareStrides},
     "needs strides", "stride.out_b"},
    {.name = "in place, lse_a is overwritten before it is read",
     .kind = Kind::Race,
     .op = kMerge,
     .run = Kernel{Bug::LseStoredFirst},
     .says = "in place",
     .first = "inplace=1",
     .declaration = {.flags = KASSAY_MAY_ALIAS}},
});

const Specimens kLatentFaults({
    {"the scores leave out kv_scale", Kind::Param, kFp8, Kernel{Bug::KeysNotScaled}, "scores leave out",
     "dim=37"},
    {"the output leaves out kv_scale", Kind::Param, kFp8, Kernel{Bug::ValuesNotScaled}, "values leave out",
     "dim=37"},
    {"e4m3fnuz is read as e4m3fn", Kind::Fp8Format, kFp8, Kernel{Bug::OtherFp8}, "", "kv=35+9", {"kv"}},
    {"the last page is taken as full", Kind::Poison, kFp8, Kernel{Bug::LastPageFull},
     "Matches if unused cache", "dim=37"},
    {"the mask shows one key too many", Kind::Causal, kFp8, Kernel{Bug::MaskOneMore}, "one key too many",
     "q=2+0+3"},
    {"the weights are rounded to fp8", Kind::Round, kFp8, Kernel{Bug::WeightsFp8}, "", "dim=37"},
    {"the first -1 ends the list", Kind::Tail, kSparse, Kernel{Bug::GapEndsList}, "ends a token's list",
     "dim=37"},
    {"-1 is read as slot 0", Kind::Poison, kSparse, Kernel{Bug::GapReadsSlotZero}, "-1 is not skipped",
     "dim=37"},
    {"slot 0 is skipped", Kind::Variant, kSparse, Kernel{Bug::PageZeroSkipped}, "index of 0", "page_zero=1"},
    {"a token with no keys gives NaN", Kind::Empty, kSparse, Kernel{Bug::EmptyRowNaN}, "no keys", "kv=9+0"},
    {"the output leaves out kv_scale", Kind::Param, kSparse, Kernel{Bug::ValuesNotScaled}, "values leave out",
     "kv=9+30"},
});

}  // namespace
}  // namespace kassay::detection::attention
