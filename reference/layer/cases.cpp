#include "kassay/reference/layer/cases.h"

#include <fmt/core.h>

#include "kassay/reference/cases/model_sizes.h"
#include "kassay/reference/cases/sweep.h"
#include "kassay/reference/layer/inputs.h"

namespace kassay::layer {
namespace {

using Role = Axis::Role;

void add_all(CaseList& list, Suite suite, const char* tag, const std::vector<std::string>& ids) {
  for (const std::string& id : ids) list.add(suite, tag, id);
}

// Index arithmetic hardly depends on the dtype, so such cases take the dtypes in turn.
void add_layouts(CaseList& list, const char* sizes, const std::vector<std::string>& layouts) {
  const std::vector<DType>& dtypes = list.op().slots.front().allowed;
  for (std::size_t i = 0; i < layouts.size(); ++i)
    list.add(Suite::Smoke, "edge", fmt::format("{}/{},{}/normal", name_of(dtypes[i % 3]), sizes, layouts[i]));
}

void list_rope(CaseList& list) {
  list.vary(axis_of(Role::Batch, {"tokens=9"}));
  const Axis::Group head_widths{
      "d=32",  "d=64",      "d=72",      "d=80",      "d=96",       "d=128",      "d=192",      "d=256",
      "d=512", "d=64,r=16", "d=80,r=32", "d=96,r=24", "d=128,r=64", "d=128,r=96", "d=192,r=64", "d=256,r=64"};
  // Queries and keys, whole and over several GPUs; then DeepSeek's rotated part, and partial rotations.
  list.vary({Role::Model,
             {{"heads=32,d=128", "heads=8,d=128", "heads=28,d=128", "heads=1,d=128"},
              {"heads=9,d=64", "heads=128,d=64", "heads=32,d=96", "heads=16,d=256"},
              {"heads=32,d=80,r=32", "heads=12,d=128,r=64", "heads=16,d=256,r=64"}},
             head_widths});

  add_all(list, Suite::Smoke, "typical",
          {"bf16/tokens=9,heads=4,d=128/normal", "f16/tokens=19,heads=9,d=64/normal",
           "f32/tokens=7,heads=4,d=128/normal", "bf16/tokens=19,heads=8,d=64,interleaved=1/normal",
           "bf16/tokens=19,heads=8,d=128,dtype.cos_sin=bf16,dtype.positions=i64/normal",
           "f16/tokens=11,heads=6,d=80,r=32,dtype.cos_sin=f16/normal", "bf16/tokens=11,heads=4,d=128/yarn"});
  add_all(list, Suite::Smoke, "edge",
          {"bf16/tokens=1,heads=1,d=2/normal", "f16/tokens=5,heads=3,d=7,r=6,interleaved=1/normal",
           "bf16/tokens=5,heads=5,d=96,r=24/normal", "f32/tokens=5,heads=3,d=72,r=36,interleaved=1/normal",
           "bf16/tokens=3,heads=2,d=258,interleaved=1/normal", "f16/tokens=2,heads=3,d=576,r=530/normal",
           "bf16/tokens=2,heads=131,d=64/normal", "f16/tokens=301,heads=1,d=16,context=512/normal",
           "bf16/tokens=24,heads=2,d=4,context=131072/normal", "bf16/tokens=20,heads=13,d=32,r=24/magnitudes",
           "f16/tokens=9,heads=7,d=32,r=24,interleaved=1,dtype.cos_sin=f16/magnitudes",
           "f32/tokens=20,heads=13,d=16/magnitudes", "bf16/tokens=5,heads=3,d=64,r=48/specials",
           "f16/tokens=5,heads=3,d=64,r=48,interleaved=1/specials"});
  add_layouts(list, "tokens=5,heads=3,d=64",
              {"r=32,pad=8", "pad=1,interleaved=1", "stride.x=1024", "stride.y=320,stride.cos_sin=96",
               "offset.x=1,offset.cos_sin=2", "offset.y=1,offset.positions=1", "inplace=1",
               "r=48,interleaved=1,inplace=1,stride.x=576", "calls=3,graph=1"});

  add_all(list, Suite::Standard, "typical",
          {"bf16/tokens=2048,heads=32,d=128,context=8192/normal", "bf16/tokens=1,heads=32,d=128/normal",
           "bf16/tokens=83,heads=16,d=64,context=163840,interleaved=1,dtype.positions=i64/yarn"});
  add_all(list, Suite::Standard, "edge",
          {"bf16/tokens=65537,heads=1,d=8/normal", "f16/tokens=1,heads=65537,d=8/normal",
           "bf16/tokens=256,heads=8,d=128,inplace=1,calls=12/normal"});

  for (const char* tensor : {"x", "y", "cos_sin"})
    list.add(Suite::Full, "huge",
             fmt::format("bf16/tokens=6,heads=2,d=64,context=6,stride.{}=1073741832/normal", tensor));
  add_all(list, Suite::Full, "huge",
          {"bf16/tokens=65535,heads=2,d=8/normal", "bf16/tokens=65536,heads=2,d=8/normal",
           "bf16/tokens=524289,heads=64,d=128/normal"});

  const Axis::Group pairings{"", "interleaved=1"};
  sweep(list, {halves(), head_widths, pairings}, {levels("heads", {1, 2, 4, 8, 12, 28, 32, 40, 64, 128})});
  sweep(list, {token_steps("tokens")},
        {halves(), pairings, {"d=128", "d=64", "d=128,r=64"}, levels("heads", {8, 32})});
  // In a prefill a wave takes several heads.
  sweep(list, {{"tokens=513,heads=32,context=1024"}, {"d=128", "d=128,r=64"}, pairings}, {halves()});
}

void list_convolution(CaseList& list) {
  list.vary(axis_of(Role::Batch, {"len=5+0+1+2+11", "len=1x5"}));
  const Axis::Group channels = levels("channels", {384, 768, 1024, 1280, 1536, 1792, 2048, 2304, 3072, 4096,
                                                   4352, 5120, 5376, 6144, 8192, 10240, 12288});
  // Mamba, Mamba-2 and gated delta layers, whole and over several GPUs; LFM2 has three taps.
  list.vary({Role::Model,
             {levels("channels", {1536, 1792, 2304}),
              levels("channels", {5376, 8192, 10240}),
              {"channels=2048,width=3", "channels=1024,width=2"}},
             channels});

  add_all(list, Suite::Smoke, "typical",
          {"bf16/len=13+21+6,channels=72,activation=silu/normal",
           "f16/len=37+70+9,channels=72,activation=silu/normal",
           "f32/len=37+20,channels=72,activation=silu/normal",
           "bf16/len=70,channels=136,activation=silu,without=initial_state/normal",
           "bf16/len=21+40,channels=64,width=3,without=bias+initial_state/normal",
           "f16/len=21+40,channels=64,activation=silu,without=bias/normal",
           "bf16/len=1x9,channels=256,activation=silu/normal"});
  add_all(
      list, Suite::Smoke, "edge",
      {"bf16/len=0+1+2+0+0+3+4+5+1+0,channels=40,activation=silu/normal",
       "f16/len=2+0+1+7+1,channels=40,without=initial_state/normal",
       "f32/len=1+0+3+2,channels=33,width=3/normal",
       "bf16/len=3+0+1+9,channels=24,width=2,activation=silu/normal", "bf16/len=1,channels=1/normal",
       "f16/len=63+1+64+129+2,channels=7,activation=silu/normal", "bf16/len=1031+2050,channels=4/normal",
       "bf16/len=5+3,channels=1031,activation=silu/normal", "f16/len=2x70+1x70,channels=9/normal",
       "bf16/len=19+2+9,channels=48,activation=silu,dtype.weight=f32,dtype.bias=f32/normal",
       "f16/len=19+2+9,channels=48,dtype.bias=f32,dtype.cu_seqlens=i64/normal",
       "bf16/len=150+2+90,channels=16,without=bias/magnitudes",
       "f16/len=40+2+30,channels=16,activation=silu,without=bias/magnitudes",
       "bf16/len=40+9,channels=64,activation=silu/steep", "f32/len=20+9,channels=32,activation=silu/steep",
       "bf16/len=9+1+0+6+2,channels=64,activation=silu/specials",
       "f16/len=9+1+6+2,channels=64,width=3,without=initial_state/specials"});
  add_layouts(list, "len=9+1+0+6,channels=40,activation=silu",
              {"pad=8", "pad=1", "stride.x=256", "stride.y=64,stride.final_state=160",
               "offset.x=1,offset.weight=2,offset.initial_state=1", "offset.y=1,offset.bias=1", "inplace=1",
               "calls=3,graph=1"});

  add_all(list, Suite::Standard, "typical",
          {"bf16/len=1024+517+3,channels=2304,activation=silu/normal",
           "bf16/len=1x128,channels=5376,activation=silu,inplace=1/normal"});
  add_all(list, Suite::Standard, "edge",
          {"bf16/len=65537,channels=8/normal", "f16/len=1x65537,channels=4/normal",
           "bf16/len=5+2,channels=65537/normal", "bf16/len=300+1+90,channels=512,inplace=1,calls=12/normal"});

  for (const char* tensor : {"x", "y"})
    list.add(Suite::Full, "huge",
             fmt::format("bf16/len=4+2,channels=72,stride.{}=1073741832/normal", tensor));
  for (const char* tensor : {"initial_state", "final_state"})
    list.add(Suite::Full, "huge",
             fmt::format("bf16/len=2x6,channels=72,stride.{}=1073741832/normal", tensor));
  add_all(list, Suite::Full, "huge",
          {"bf16/len=2x65535,channels=4/normal", "bf16/len=2x65536,channels=4/normal",
           "bf16/len=262144+262145,channels=8192/normal"});

  const Axis::Group activations{"activation=silu", ""};
  sweep(list, {halves(), channels, {"activation=silu"}}, {{"len=1x4", "len=9+2"}});
  sweep(list,
        {levels("width", {2, 3, 4}),
         {"len=1", "len=2", "len=8", "len=128", "len=257", "len=1025+3", "len=1x33", "len=3x65"},
         {"channels=64"}},
        {halves(), activations, {"", "without=initial_state"}});
}

void list_routing(CaseList& list) {
  list.vary(axis_of(Role::Batch, {"tokens=21"}));
  const Axis::Group routers{"experts=8,k=2",
                            "experts=16,k=1",
                            "experts=16,k=2",
                            "experts=32,k=4",
                            "experts=60,k=4",
                            "experts=64,k=6",
                            "experts=64,k=8",
                            "experts=72,k=10",
                            "experts=128,k=1",
                            "experts=128,k=4",
                            "experts=128,k=8",
                            "experts=160,k=8",
                            "experts=192,k=8",
                            "experts=256,k=8",
                            "experts=384,k=8",
                            "experts=512,k=10",
                            "experts=160,k=6,groups=8,top_groups=3",
                            "experts=128,k=8,groups=4,top_groups=2",
                            "experts=256,k=8,groups=8,top_groups=4"};
  // Mixtral, Llama 4 and gpt-oss; Qwen and Kimi K2; DeepSeek-V2 and V3.
  list.vary({Role::Model,
             {{"experts=8,k=2", "experts=16,k=1", "experts=32,k=4", "experts=60,k=4", "experts=64,k=6"},
              {"experts=128,k=4", "experts=128,k=8", "experts=384,k=8", "experts=512,k=10"},
              {"experts=160,k=6,groups=8,top_groups=3", "experts=256,k=8,groups=8,top_groups=4"}},
             routers});
  // Few kernels have the third scoring, so it waits for the full suite.
  list.vary(axis_of(Role::Option, {"", "scoring=sigmoid"}));

  const std::string v3 =
      "experts=256,k=8,scoring=sigmoid,groups=8,top_groups=4,renormalise=1,factor=2.5,with=bias";
  const std::string small = "experts=48,k=5,scoring=sigmoid,groups=6,top_groups=2";
  add_all(list, Suite::Smoke, "typical",
          {"bf16/tokens=33,experts=8,k=2,renormalise=1/normal", "f32/tokens=17,experts=64,k=6/normal",
           "f16/tokens=17,experts=128,k=8,renormalise=1/normal", "f32/tokens=17," + v3 + "/normal",
           "bf16/tokens=17," + v3 + "/normal",
           "bf16/tokens=17,experts=160,k=6,groups=8,top_groups=3,factor=16/normal",
           "bf16/tokens=17,experts=32,k=4,renormalise=1,dtype.ids=i64,dtype.weights=bf16/normal",
           "f16/tokens=33,experts=16,k=1,scoring=sigmoid,dtype.weights=f16/normal"});
  add_all(list, Suite::Smoke, "edge",
          {"f32/tokens=1,experts=1,k=1/normal",
           "bf16/tokens=5,experts=7,k=7,scoring=sigmoid/normal",
           "f16/tokens=131,experts=5,k=3,factor=0.7,with=bias/normal",
           "f32/tokens=9,experts=60,k=4,renormalise=1,with=bias/normal",
           "bf16/tokens=17," + small + ",factor=1.5,with=bias,dtype.bias=bf16/normal",
           "f32/tokens=17,experts=12,k=4,scoring=sigmoid,groups=6,top_groups=2,renormalise=1/normal",
           "f32/tokens=24,experts=65,k=3/needles",
           "bf16/tokens=12,experts=513,k=10,renormalise=1/needles",
           "f16/tokens=8,experts=384,k=22,scoring=sigmoid,with=bias/needles",
           "bf16/tokens=12,experts=129,k=8,renormalise=1/ties",
           "bf16/tokens=12," + small + ",with=bias/ties",
           "f32/tokens=12,experts=32,k=4,groups=4,top_groups=2/ties",
           "f32/tokens=33,experts=128,k=8/close",
           "bf16/tokens=17," + small + ",with=bias/close",
           "f32/tokens=20,experts=33,k=6,renormalise=1/wide",
           "bf16/tokens=20,experts=64,k=8/wide",
           "f32/tokens=20,experts=24,k=4,scoring=sigmoid,renormalise=1/wide",
           "f32/tokens=9," + small + ",renormalise=1,with=bias/negative",
           "bf16/tokens=9,experts=60,k=4/negative",
           "f32/tokens=17," + small + ",with=bias/large-bias",
           "bf16/tokens=5,experts=16,k=1,renormalise=1,factor=2.5/normal",
           "bf16/tokens=16,experts=40,k=4,renormalise=1/specials",
           "f32/tokens=16," + small + ",with=bias/specials"});
  add_layouts(list, "tokens=7,experts=40,k=3",
              {"pad=8", "pad=1,dtype.ids=i64", "stride.logits=256,stride.ids=5",
               "offset=1,scoring=sigmoid,with=bias", "calls=3,graph=1"});

  add_all(list, Suite::Standard, "typical",
          {"f32/tokens=4096," + v3 + "/normal", "bf16/tokens=1," + v3 + "/normal",
           "bf16/tokens=4096,experts=128,k=8,renormalise=1/normal"});
  add_all(list, Suite::Standard, "edge",
          {"bf16/tokens=65537,experts=8,k=2/normal", "f32/tokens=300,experts=512,k=10/needles",
           "f32/tokens=33,experts=1024,k=16,groups=128,top_groups=8,with=bias/normal",
           "bf16/tokens=512,experts=64,k=6,calls=12/normal"});

  add_all(list, Suite::Full, "edge",
          {"f32/tokens=33,experts=256,k=6,scoring=sqrt-softplus,renormalise=1,factor=1.5,with=bias/normal",
           "bf16/tokens=20,experts=64,k=6,scoring=sqrt-softplus/wide"});
  for (const char* tensor : {"logits", "ids", "weights"})
    list.add(Suite::Full, "huge",
             fmt::format("bf16/tokens=6,experts=64,k=4,stride.{}=1073741832/normal", tensor));
  add_all(list, Suite::Full, "huge",
          {"bf16/tokens=65535,experts=8,k=2/normal", "bf16/tokens=65536,experts=8,k=2/normal"});

  // Kernels are built for each count of experts, and routers often run in f32.
  const Axis::Group types{"bf16", "f32", "f16"}, scorings{"", "scoring=sigmoid", "scoring=sigmoid,with=bias"};
  sweep(list, {routers, scorings}, {types, levels("tokens", {3, 4, 17}), {"renormalise=1", ""}});
  sweep(list, {token_steps("tokens")}, {types, routers, scorings});
  sweep(list,
        {{"tokens=1025,renormalise=1"},
         {"experts=8,k=2", "experts=128,k=8", "experts=256,k=8", "experts=384,k=8"}},
        {types, scorings});
}

Pattern magnitudes(const char* unit) {
  return {"magnitudes", fmt::format("Each {} of x has its own power of two, over all of T.", unit), "range"};
}

Pattern specials() {
  return {"specials", "NaN, infinities, zeros and extremes among normal values.", "specials"};
}

}  // namespace

void add_rope_cases(Op& op) {
  op.settings = {integer_knob("tokens", "4", "Tokens."), integer_knob("heads", "8", "Heads."),
                 integer_knob("d", "128", "Columns of a head.", 2),
                 integer_knob("r", "0", "Columns that are rotated; 0 for all.", 0),
                 integer_knob("context", "64", "Rows of cos_sin.", 1, 0x1p31)};
  op.patterns = {{"normal", "Normal x, any angles, and positions in no order."},
                 {"yarn", "Angles shrink from pair to pair, and cos_sin is scaled by 1.14, as YaRN does."},
                 magnitudes("head"),
                 specials()};
  op.generate = generate_rope;
  op.cases = list_rope;
  op.bench_cases = {"bf16/tokens=16384,heads=64,d=128,context=16384/normal"};
}

void add_convolution_cases(Op& op) {
  op.settings = {integers_knob("len", "16", "The length of each sequence."),
                 integer_knob("channels", "256", "C."), integer_knob("width", "4", "W, the taps.", 2, 1024)};
  op.patterns = {{"normal", "Normal values."},
                 {"steep", "Large weights, so that sums reach both tails of the activation.", "range"},
                 magnitudes("token"),
                 specials()};
  op.generate = generate_convolution;
  op.cases = list_convolution;
  op.bench_cases = {"bf16/len=2048x8,channels=8192,activation=silu/normal"};
}

void add_routing_cases(Op& op) {
  op.settings = {integer_knob("tokens", "4", "Tokens."), integer_knob("experts", "64", "E."),
                 integer_knob("k", "2", "Experts for each token.")};
  op.patterns = {{"normal", "Normal logits, and a bias that changes some choices."},
                 {"needles", "k experts stand out. They are 1, 8, 32 or 64 apart, and move through the row."},
                 {"ties", "Six different logits, and rows of zeros."},
                 {"close", "Scores that differ by much less than a step of bf16."},
                 {"negative", "Negative logits, and a bias that makes every score negative."},
                 {"large-bias", "A bias near 32, so that score + bias has lost the score's last bits."},
                 {"wide", "Rows whose scores underflow or saturate, and rows far from zero.", "range"},
                 {"specials", "A quarter of the logits are -Inf, and some tokens have NaN.", "specials"}};
  op.generate = generate_routing;
  op.cases = list_routing;
  op.bench_cases = {
      "f32/tokens=16384,experts=256,k=8,scoring=sigmoid,groups=8,top_groups=4,renormalise=1,factor=2.5,"
      "with=bias/normal"};
}

}  // namespace kassay::layer
