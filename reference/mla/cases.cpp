// Kernels for DeepSeek take only D = 576 and 16 or 128 heads, so every kind of edge has a case of that shape.
#include "kassay/reference/mla/cases.h"

#include <fmt/core.h>

#include <array>

#include "kassay/reference/attention/cases.h"
#include "kassay/reference/cases/sweep.h"

namespace kassay::mla {
namespace {

using attention::Cases;

// `q` is the query tokens of each sequence.
void list_numeric_edges(Cases& smoke, Cases& standard, int q) {
  smoke.both("edge", fmt::format("q={},kv=150+41,page=16/sink", q));
  smoke.both("edge", fmt::format("q={},kv=70+35+9,page=1/magnitudes", q));
  smoke.both("edge", fmt::format("q={},kv=5+70,page=1/extreme", q));
  smoke.bf16("edge", fmt::format("q={},kv=5+70,dim=36,softmax_scale=0.5/extreme", q));
  smoke.f16("edge", fmt::format("heads=8,q={},kv=4100,dim=18/sink", q));
  smoke.either("edge", fmt::format("q={},kv=200,page=1/ramp", q));
  smoke.either("edge", fmt::format("q={},kv=9+7+20+5/specials", q));
  for (const char* pattern : {"repeated", "constant", "flat"}) {
    smoke.either("edge", fmt::format("q={},kv=33+70+18,dim=72/{}", q, pattern));
  }
  for (const char* pattern :
       {"sink", "shifted", "repeated", "constant", "flat", "ramp", "extreme", "magnitudes"}) {
    standard.both("edge", fmt::format("q={},kv=8192+3+700/{}", q, pattern));
  }
}

// `out` is the op's main output.
void list_layouts(Cases& smoke, const std::string& out, int q) {
  for (const std::string& layout : std::vector<std::string>{
           "pad=8", "pad=1", "stride.q=20480", "stride.kv=12288", "offset.q=1", "offset.kv=2",
           "offset." + out + "=1", "offset=4", "calls=3", "calls=2,graph=1"}) {
    smoke.either("edge", fmt::format("q={},kv=21+6,page=16,{}/normal", q, layout));
  }
}

// Other models' widths and head counts, and ones that fit no vector or tile.
void list_odd_shapes(Cases& smoke, int q) {
  for (const char* shape :
       {"heads=1,dim=64,v_dim=64", "heads=3,dim=37,v_dim=29", "heads=20,dim=288,v_dim=256",
        "heads=33,dim=48,v_dim=17", "heads=5,dim=1,v_dim=1", "heads=2,dim=520,v_dim=500"}) {
    smoke.either("edge", fmt::format("{},q={},kv=67+5,page=5/normal", shape, q));
  }
}

void list_huge(Cases& full, const std::string& out, int q) {
  // The upper pages lie past 2^31 bytes, 2^31 and 2^32 elements, and page 2^24.
  for (const Index spare : {29200, 58300, 116600}) {
    full.bf16("huge", fmt::format("q={},kv=700+130,spare={}/needle", q, spare));
  }
  full.bf16("huge", fmt::format("q={},kv=300+70,page=1,spare=16777216/needle", q));
  for (const std::string& tensor : std::vector<std::string>{"q", "kv", out}) {
    full.bf16("huge", fmt::format("q=3+3,kv=70+9,stride.{}=1073741832/needle", tensor));
  }

  full.bf16("huge", fmt::format("q={},kv=8192x512/needle", q));
  for (const int count : {65535, 65536, 65537}) {
    full.either("huge", fmt::format("heads=2,q=1,kv=5x{},page=4,dim=18/normal", count));
    full.either("huge", fmt::format("heads={},q=1,kv=19,dim=18/normal", count));
    full.either("huge", fmt::format("heads=16,q={},kv=19,dim=18,causal=0/normal", count));
  }
}

// DeepSeek-V3 has 128 heads, Kimi K2 64 and DeepSeek-V2-Lite 16, which 2 to 8 GPUs may share.
Axis head_counts() {
  return {Axis::Role::Model,
          {{"heads=16"}, {"heads=128"}, levels("heads", {64, 32, 8, 4})},
          levels("heads", {2, 12, 20, 40})};
}

void declare_attention_axes(CaseList& list, const Axis::Group& batches) {
  list.vary(head_counts());
  list.vary(axis_of(Axis::Role::Batch, batches));
  list.vary({Axis::Role::Model, {{"page=64"}, {"page=1"}, levels("page", {16, 32, 128})}, {"page=256"}});
}

// Kernels are built for each count of heads, and pack `tokens` of a sequence into a tile with them.
void sweep_attention(CaseList& list, const Axis::Group& tokens) {
  const Axis::Group heads = levels("heads", {8, 16, 32, 64, 128}),
                    pages = levels("page", {64, 1, 16, 32, 128});
  sweep(list, {heads, tokens, {"kv=259+66,/needle"}}, {halves(), pages});
  sweep(list, {{"bf16,kv=130+21"}, {tokens.front()}, heads, {"page=1", "page=16", "page=64"}});
  sweep(list, {halves(), {"causal=0", "causal=1"}, {"q=2,kv=4100,/needle"}}, {pages});
  sweep(list, {{"kv=20x33", "kv=9x65", "kv=3x129"}, {"q=1"}}, {halves(), levels("page", {1, 16})});
}

// What mla_decode and its split stage share.
void list_decode_stage(CaseList& list, const std::string& out) {
  Cases smoke(list, Suite::Smoke), standard(list, Suite::Standard), full(list, Suite::Full);
  // A ragged batch; one sequence, which kernels split the most; and speculative tokens.
  declare_attention_axes(list, {"q=1,kv=130+67+0+1", "q=1,kv=641", "q=2+4,kv=66+33"});
  smoke.both("typical", "kv=300+129+21/normal");
  smoke.bf16("typical", "kv=1200+21,page=1/normal");
  smoke.bf16("typical", "heads=128,kv=130+21,page=1/normal");
  smoke.bf16("edge", "heads=16,q=1+4,kv=0+513,page=64/needle");
  smoke.both("edge", "kv=1+2+3+4+0+7,page=1/normal");
  smoke.either("edge", "kv=0/normal");
  // Around a page, a tile and a split. The shortest sequence is last.
  smoke.either("edge", "kv=129+128+127+65+64+63+1/needle");
  smoke.either("edge", "kv=33+32+31+17+16+15,page=16/needle");
  smoke.either("edge", "kv=257+65+33+17+1,page=1/needle");
  smoke.either("edge", "kv=145+97+48+47,page=48/needle");
  smoke.either("edge", "q=2+0+8+3,kv=66+5+11+2,page=1/needle");
  smoke.either("edge", "q=4+2,kv=65+33,page=16,causal=0/needle");
  smoke.bf16("edge", "heads=128,q=2,kv=17,page=16/needle");
  smoke.either("edge", "kv=100+0+9,lse_base=2,softmax_scale=0.1352/normal");
  smoke.either("edge", "heads=64,kv=2100,page=7,dim=36/needle");
  // Enough rows for the bias test to resolve a fraction of an ULP.
  smoke.bf16("edge", "heads=128,kv=32x6,page=1/shifted");
  smoke.f16("edge", "heads=128,kv=40x8,dim=72/shifted");
  list_numeric_edges(smoke, standard, 1);
  list_layouts(smoke, out, 2);
  list_odd_shapes(smoke, 2);

  // DeepSeek-V3 whole and over 8 GPUs.
  standard.both("typical", "heads=16,kv=8192x16/normal");
  standard.both("typical", "heads=128,kv=8192x4/normal");
  standard.bf16("typical", "heads=128,q=2,kv=5200+3200+1200+21,page=1/normal");
  standard.bf16("typical", "heads=16,kv=256x256,page=1/normal");
  standard.bf16("edge", "heads=16,kv=65537+1/needle");
  standard.bf16("edge", "heads=16,kv=512x32,calls=8/normal");
  int turn = 0;
  for (const int page : {1, 16, 64, 48}) {
    for (int q = 1; q <= 8; ++q) {
      const int heads = std::array{16, 128, 16, 32, 16, 64, 8}[turn % 7];
      standard.either("edge", fmt::format("heads={},q={},kv={}+0+{}+{},page={},causal={}/needle", heads, q,
                                          1023 + turn % 3, 64 + q / 2, q, page, turn % 5 == 4 ? 0 : 1));
      ++turn;
    }
  }
  list_huge(full, out, 1);
}

}  // namespace

void list_decode_cases(CaseList& list) {
  list_decode_stage(list, "out");
  Cases smoke(list, Suite::Smoke);
  smoke.either("edge", "kv=70+0,without=lse/normal");
  smoke.either("edge", "q=1+3,kv=0+2,empty_row=inf/normal");
  smoke.either("edge", "q=1+3,kv=0+2,empty_row=unwritten/normal");
  sweep_attention(list, levels("q", {1, 2, 3, 4}));
  // For kernels that balance by length: one sequence over many blocks, and many sequences in one.
  smoke.either("edge", "heads=20,kv=1+900+0+70,page=16/needle");
  Cases standard(list, Suite::Standard);
  standard.either("edge", "heads=128,kv=70x20+9000+0+300x3/needle");
  standard.either("edge", "heads=20,q=5,kv=9000+700x40/normal");
  standard.either("edge", "heads=64,kv=3x150+700+65x150/needle");
}

void list_split_cases(CaseList& list) {
  list_decode_stage(list, "split_out");
  list.vary({Axis::Role::Batch, {levels("splits", {4, 2, 1}), levels("splits", {16, 8, 32})}});
  Cases smoke(list, Suite::Smoke), standard(list, Suite::Standard);
  smoke.either("edge", "kv=100+0+3,splits=1/needle");
  smoke.either("edge", "kv=200+3,splits=32/needle");
  smoke.bf16("edge", "kv=150+3,splits=3,dtype.split_out=bf16/normal");
  smoke.f16("edge", "kv=70+3,splits=1,dtype.split_out=f16/normal");
  smoke.either("edge", "kv=70+0+3,splits=3,empty_split=inf/normal");
  smoke.bf16("edge", "q=1+1+3,kv=330+0+65,page=1,partition=interleaved,tile=64,empty_split=unwritten/normal");
  smoke.either("edge", "q=2,kv=97+3,splits=5,partition=interleaved,tile=16/needle");
  smoke.either("edge", "q=3,kv=193+0+64,splits=3,partition=contiguous,tile=64,lse_base=2/normal");
  smoke.either("edge", "kv=50+2,page=16,splits=7,partition=contiguous,tile=1/needle");
  for (const int splits : {1, 2, 3, 7, 16, 31, 32}) {
    standard.either("edge", fmt::format("q=2,kv=2049+0+65+1,splits={}/needle", splits));
    standard.either("edge",
                    fmt::format("kv=2049+0+65+1,page=1,splits={},partition=interleaved/normal", splits));
    standard.either("edge",
                    fmt::format("kv=2049+0+65+1,splits={},partition=contiguous,tile=32/normal", splits));
  }
  sweep_attention(list, levels("q", {1, 2, 4}));
  // The fewer sequences there are, the more each is split.
  sweep(list, {levels("heads", {16, 128}), levels("splits", {1, 2, 4, 8, 16, 32}), {"kv=530"}}, {halves()});
}

void list_prefill_cases(CaseList& list) {
  Cases smoke(list, Suite::Smoke), standard(list, Suite::Standard), full(list, Suite::Full);
  declare_attention_axes(list, {"q=9+3+0+2,kv=70+3+5+33", "q=3,kv=641"});
  smoke.both("typical", "q=21+5,kv=21+70,page=1/normal");
  smoke.bf16("typical", "heads=128,q=3,kv=18,page=1/normal");
  smoke.either("edge", "q=17+0+3+2,kv=17+9+0+65,page=16/needle");
  smoke.either("edge", "q=9,kv=5/needle");
  smoke.either("edge", "q=9,kv=33,page=16,causal=0/needle");
  smoke.either("edge", "q=3,kv=40+0,lse_base=2,empty_row=inf,softmax_scale=0.1352/normal");
  smoke.either("edge", "q=3,kv=40,without=lse/normal");
  smoke.either("edge", "heads=4,q=129+65+63,kv=129+128+64,page=48,dim=36/needle");
  smoke.either("edge", "heads=1,q=257,kv=300,page=7,dim=36/needle");
  smoke.bf16("edge", "q=48,kv=64,page=1/shifted");
  smoke.f16("edge", "q=64,kv=96,dim=72/shifted");
  list_numeric_edges(smoke, standard, 2);
  list_layouts(smoke, "out", 3);
  list_odd_shapes(smoke, 7);

  standard.both("typical", "heads=16,q=512,kv=512,page=1/normal");
  standard.bf16("typical", "heads=128,q=128+37,kv=512+37/normal");
  standard.bf16("typical", "heads=16,q=64,kv=8192/normal");
  standard.bf16("edge", "heads=16,q=32x8,kv=100,calls=8/normal");
  int turn = 0;
  for (const int page : {1, 16, 64, 48}) {
    for (const int q : {15, 16, 17, 63, 65}) {
      standard.either("edge", fmt::format("heads={},q={}+2+{},kv={}+0+{},page={},causal={}/needle",
                                          turn % 7 == 0 ? 128 : 16, q, q / 2, q + 64 * (turn % 4),
                                          127 + turn % 3, page, turn % 6 == 5 ? 0 : 1));
      ++turn;
    }
  }
  list_huge(full, "out", 4);
  full.bf16("huge", "heads=128,q=33000,kv=40,causal=0/normal");
  sweep_attention(list, levels("q", {3, 8}));
}

void list_merge_cases(CaseList& list) {
  Cases smoke(list, Suite::Smoke), standard(list, Suite::Standard), full(list, Suite::Full);
  list.vary(head_counts());
  list.vary({Axis::Role::Batch,
             {{"tokens=7,splits=2"}, {"tokens=3,splits=16", "tokens=1,splits=8", "tokens=2,splits=32"}}});
  // Absorbed, as in decoding, and not, as in a prefill.
  list.vary(axis_of(Axis::Role::Model, {"v_dim=512", "v_dim=128"}));
  smoke.both("typical", "tokens=3,splits=4/normal");
  smoke.both("edge", "splits=2/empty");
  smoke.both("edge", "splits=3/extreme");
  smoke.both("edge", "splits=3/magnitudes");
  smoke.either("edge", "splits=3/specials");
  smoke.bf16("typical", "splits=2,dtype.split_out=bf16/normal");
  smoke.f16("edge", "splits=5,dtype.split_out=f16/empty");
  smoke.either("edge", "splits=5,empty_split=inf,empty_row=inf/empty");
  smoke.either("edge", "splits=2,empty_row=unwritten/empty");
  smoke.either("edge", "tokens=6,splits=4,with=valid_splits/normal");
  smoke.either("edge", "splits=3,lse_base=2/normal");
  smoke.either("edge", "splits=3,split_lse_base=2/normal");
  smoke.either("edge", "splits=3,without=lse/empty");
  for (const int splits : {1, 31, 32, 33, 65}) {
    smoke.either("edge", fmt::format("tokens=5,splits={},v_dim=64/needle", splits));
  }
  for (const int width : {1, 7, 129, 260, 1030}) {
    smoke.either("edge", fmt::format("heads=3,splits=3,v_dim={}/normal", width));
  }
  for (const char* layout :
       {"pad=8", "pad=1", "stride.split_lse=100", "stride.out=9000", "offset.split_out=1", "offset.out=2",
        "offset=4", "calls=3", "calls=2,graph=1"}) {
    smoke.either("edge", fmt::format("tokens=2,splits=3,{}/normal", layout));
  }

  standard.both("typical", "tokens=64,heads=128,splits=8/normal");
  standard.both("typical", "tokens=64,heads=16,splits=32/normal");
  standard.bf16("typical", "tokens=2048,heads=16,splits=2,v_dim=128,dtype.split_out=bf16/normal");
  for (const int splits : {1, 2, 3, 7, 16, 17, 32}) {
    standard.either("edge", fmt::format("tokens=33,splits={}/empty", splits));
    standard.either("edge", fmt::format("tokens=5,heads=128,splits={},lse_base=2/extreme", splits));
    standard.either("edge", fmt::format("tokens=35,splits={},with=valid_splits/needle", splits));
  }

  for (const int count : {65535, 65536, 65537}) {
    full.either("huge", fmt::format("tokens={},heads=2,splits=2,v_dim=9/normal", count));
    full.either("huge", fmt::format("tokens=2,heads={},splits=2,v_dim=9/normal", count));
  }
  for (const char* tensor : {"split_out", "out"}) {
    full.bf16("huge", fmt::format("tokens=6,stride.{}=1073741832/normal", tensor));
  }
  full.bf16("huge", "tokens=8200,heads=128,splits=8,dtype.split_out=bf16/normal");
  sweep(list, {levels("heads", {8, 16, 64, 128}), levels("splits", {2, 4, 8, 16, 32, 64})},
        {halves(), levels("tokens", {1, 2, 5}), levels("v_dim", {512, 128}), {"", "/empty"}});
}

void list_fp8_cases(CaseList& list) {
  Cases smoke(list, Suite::Smoke, "-e4m3fn"), standard(list, Suite::Standard, "-e4m3fn"),
      full(list, Suite::Full, "-e4m3fn");
  // gfx942 has only this type, so it has an edge of each kind too.
  Cases fnuz(list, Suite::Smoke, "-e4m3fnuz");
  declare_attention_axes(list, {"q=1,kv=130+67+0+1", "q=1,kv=321", "q=2+4,kv=66+33"});
  smoke.both("typical", "kv=130+21/normal");
  fnuz.bf16("typical", "kv=130+21,page=1/normal");
  smoke.bf16("typical", "heads=128,kv=21,page=1/normal");
  list.add(Suite::Smoke, "edge", "f16-e5m2/kv=40+9/normal");
  smoke.either("edge", "kv=129+64+63+1/needle");
  fnuz.bf16("edge", "q=1+4,kv=0+65,page=16/needle");
  smoke.either("edge", "q=2+0+3,kv=49+5+2,page=48/needle");
  smoke.either("edge", "q=3,kv=33,page=16,causal=0/needle");
  smoke.either("edge", "kv=1+2+0+7,page=1,page_zero=1,lse_base=2,softmax_scale=0.1352/normal");
  smoke.either("edge", "kv=9+0,without=lse/normal");
  smoke.either("edge", "kv=9+0,empty_row=inf/normal");
  fnuz.bf16("edge", "kv=35+9/magnitudes");
  smoke.bf16("edge", "kv=9+35/magnitudes");
  for (const char* pattern : {"extreme", "ramp", "sink", "specials", "shifted"})
    smoke.either("edge", fmt::format("kv=70+9/{}", pattern));
  smoke.either("edge", "heads=3,dim=37,v_dim=29,kv=67+5,page=5/normal");
  smoke.either("edge", "kv=1100,dim=36/needle");
  smoke.bf16("edge", "kv=2100,dim=36,page=16/flat");
  for (const char* layout : {"pad=16", "pad=1", "offset=2", "calls=2,graph=1"})
    smoke.either("edge", fmt::format("kv=21+6,page=16,{}/normal", layout));

  standard.both("typical", "heads=16,kv=8192x4/normal");
  standard.bf16("typical", "heads=128,q=2,kv=3200+21,page=1/normal");
  for (const char* pattern : {"needle", "sink", "repeated", "flat", "ramp"})
    standard.either("edge", fmt::format("kv=8192+3/{}", pattern));

  // The upper pages lie past 2^31 and 2^32 bytes, and page 2^24.
  for (const Index spare : {58300, 116600})
    full.bf16("huge", fmt::format("kv=700+130,spare={}/needle", spare));
  full.bf16("huge", "kv=300+70,page=1,spare=16777216/needle");
  full.bf16("huge", "heads=2,kv=5x65537,page=4,dim=18/normal");
  sweep_attention(list, levels("q", {1, 2, 4}));
}

void list_sparse_cases(CaseList& list) {
  Cases smoke(list, Suite::Smoke), standard(list, Suite::Standard), full(list, Suite::Full);
  const auto fp8 = [](const char* dtype) { return fmt::format("dtype.kv={},with=kv_scale", dtype); };
  list.vary(head_counts());
  list.vary(axis_of(Axis::Role::Batch, {"kv=128+67+1+0,topk=128", "kv=256,topk=256", "kv=30+5+9,topk=192"}));
  list.vary({Axis::Role::Option, {{""}, {fp8("e4m3fn")}, {fp8("e4m3fnuz"), fp8("e5m2")}}, {"page=1"}});
  smoke.both("typical", "kv=128+70+21/normal");
  smoke.bf16("typical", "heads=128,kv=64/normal");
  smoke.both("typical", "kv=64+40," + fp8("e4m3fn") + "/normal");
  smoke.bf16("edge", "kv=9+30,topk=64," + fp8("e4m3fnuz") + "/needle");
  // Whole tiles of -1 come last, in the middle and first.
  smoke.either("edge", "kv=65+3+20+0,topk=192/needle");
  smoke.either("edge", "kv=1+2+3,topk=64,page=1,page_zero=1/normal");
  smoke.either("edge", "kv=67+66,page=16/needle");
  smoke.either("edge", "kv=9+0,topk=64,lse_base=2,empty_row=inf,softmax_scale=0.1352/normal");
  smoke.either("edge", "kv=0+9,topk=64,without=lse/normal");
  for (const char* pattern : {"extreme", "magnitudes", "ramp", "specials", "shifted"})
    smoke.either("edge", fmt::format("kv=64+9/{}", pattern));
  smoke.either("edge", "heads=3,dim=37,v_dim=29,kv=67+5,page=5/normal");
  smoke.either("edge", "kv=1100+700,topk=2048,dim=36/needle");
  smoke.bf16("edge", "kv=2048,dim=36/flat");
  for (const char* layout : {"pad=8", "pad=1", "offset=2", "calls=2,graph=1"})
    smoke.either("edge", fmt::format("kv=21+6,topk=64,page=16,{}/normal", layout));

  // DeepSeek-V3.2 picks 2,048 keys.
  standard.both("typical", "heads=128,kv=2048x2+700/normal");
  standard.bf16("typical", "heads=16,kv=2048x8," + fp8("e4m3fn") + "/normal");
  standard.bf16("typical", "heads=16,kv=128x64/needle");
  for (const char* pattern : {"needle", "sink", "repeated", "flat", "ramp"})
    standard.either("edge", fmt::format("kv=2048+1000+3/{}", pattern));

  // The upper slots lie past 2^31 bytes, 2^31 and 2^32 elements, and slot 2^24.
  for (const Index spare : {1865000, 3729000, 7457000, 16777216})
    full.bf16("huge", fmt::format("kv=128+70,spare={}/needle", spare));
  full.bf16("huge", "heads=2,kv=5x65537,dim=18/normal");
  sweep(list,
        {levels("heads", {8, 16, 32, 64, 128}),
         {"", fp8("e4m3fn")},
         {"kv=512+130,topk=512", "kv=300,topk=2048"}},
        {halves()});
}

}  // namespace kassay::mla
