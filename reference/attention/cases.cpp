// Most kernels take only a few widths, so nearly every edge has a case with D = 64 or 128.
#include "kassay/reference/attention/cases.h"

#include <fmt/core.h>

#include "kassay/reference/cases/model_sizes.h"
#include "kassay/reference/cases/sweep.h"

namespace kassay::attention {
namespace {

using Role = Axis::Role;

std::string fp8_cache(const char* dtype) {
  return fmt::format("dtype.k_cache={0},dtype.v_cache={0},with=k_scale+v_scale", dtype);
}

// A kernel is built for one base and one mark, which --set or a preset names.
void keep_at_default(CaseList& list, std::initializer_list<const char*> settings) {
  for (const char* setting : settings) list.vary(axis_of(Role::Option, {setting}));
}

// Query heads for each key head, as from Llama 2 to Llama 3.1 405B. Kernels pack them into a tile's rows.
Axis::Group head_groups(const std::vector<Index>& sizes = {1, 2, 3, 4, 5, 6, 7, 8, 12, 16}) {
  Axis::Group all;
  for (const Index size : sizes)
    all.push_back(fmt::format("heads={},kv_heads={}", size * (size < 8 ? 2 : 1), size < 8 ? 2 : 1));
  return all;
}

Axis::Group usual_dims() { return levels("dim", {64, 128, 256}); }

// `decode` and `prefill` are small batches. Kernels are built for each width of a head, and often each group.
void sweep_heads(CaseList& list, const std::string& decode, const std::string& prefill) {
  sweep(list, {head_groups(), usual_dims(), {decode}}, {halves()});
  sweep(list, {head_groups(), {prefill}}, {halves(), usual_dims()});
  sweep(list, {halves(), levels("dim", {32, 72, 80, 96, 112, 120, 160, 192, 512})},
        {{decode, prefill}, head_groups({1, 4})});
  // Long rows are split, and their splits are planned before a graph is captured.
  sweep(list, {levels("heads", {1, 4, 8, 16}), usual_dims(), {"kv_heads=1,q=1,kv=8200,/needle"}}, {halves()});
  sweep(list, {head_groups({1, 4, 8, 16}), {"dim=128,q=1,kv=641,calls=2,graph=1"}}, {halves()});
  // Speculative tokens, then prefills.
  sweep(list, {levels("q", {2, 4, 8, 16, 33, 65, 129}), {"kv=300,causal=1,/needle", "kv=577,causal=0"}},
        {halves(), usual_dims(), head_groups({1, 4, 8})});
  for (const Index window : {128, 512, 1024, 2048}) {
    sweep(list, {{fmt::format("kv={},causal=1,window={},/needle", window + 131, window)}, {"q=1", "q=35"}},
          {halves(), usual_dims(), head_groups({2, 8})});
  }
}

void declare_grouped_axes(CaseList& list, const Axis::Group& batches) {
  // Llama 3 and Qwen2; SmolLM2 and gpt-oss; Gemma, Phi-3 and DeepSeek's prefill. Some are split over GPUs.
  Axis::Group rarer{"heads=4,dim=80", "heads=16,kv_heads=1,dim=32", "heads=8,kv_heads=1,dim=512"};
  for (const std::string& group : head_groups()) {
    for (const std::string& dim : usual_dims()) rarer.push_back(fmt::format("{},{}", group, dim));
  }
  list.vary({Role::Model,
             {{"heads=32,kv_heads=8,dim=128", "heads=7,kv_heads=1,dim=128"},
              {"heads=9,kv_heads=3,dim=64", "heads=16,kv_heads=2,dim=64"},
              {"heads=8,kv_heads=4,dim=256", "heads=4,dim=96", "heads=4,dim=192,v_dim=128"}},
             rarer});
  list.vary(axis_of(Role::Batch, batches));
  list.vary({Role::Option, {{""}, levels("window", {32, 17})}, levels("window", {1, 128, 512, 1024})});
  keep_at_default(list, {"lse_base=e", "empty_row=-inf"});
}

// `shape` gives the heads and the lengths.
void list_ranges(Cases& smoke, const char* shape) {
  smoke.both("edge", fmt::format("{}/magnitudes", shape));
  smoke.bf16("edge", fmt::format("{},with=sinks/extreme", shape));
  smoke.f16("edge", fmt::format("{},softmax_scale=0.5/extreme", shape));
  smoke.either("edge", fmt::format("{},softcap=30/extreme", shape));
  for (const char* pattern : {"ramp", "sink", "specials", "repeated"})
    smoke.either("edge", fmt::format("{}/{}", shape, pattern));
}

void list_long_rows(Cases& standard, const char* shape) {
  for (const char* pattern : {"normal", "needle", "sink", "shifted", "repeated", "constant", "flat", "ramp"})
    standard.both("edge", fmt::format("{},kv=8192/{}", shape, pattern));
}

}  // namespace

void list_dense_cases(CaseList& list) {
  Cases smoke(list, Suite::Smoke), standard(list, Suite::Standard), full(list, Suite::Full);
  declare_grouped_axes(list, {"batch=2,q=1,kv=321", "q=35,kv=35", "batch=2,q=5,kv=130"});
  smoke.both("typical", "batch=2,heads=6,kv_heads=2,q=19,kv=19,causal=1/normal");
  smoke.bf16("typical", "batch=2,heads=8,kv_heads=2,q=1,kv=300,dim=128/normal");
  smoke.f32("typical", "heads=4,kv_heads=2,q=9,kv=70,causal=1/normal");
  smoke.either("edge", "heads=2,q=21,kv=77,softmax_scale=0.1732,without=lse/normal");
  // Around a tile, with the mask at either corner and past it.
  smoke.either("edge", "heads=1,q=129,kv=129,causal=1/needle");
  smoke.either("edge", "batch=2,heads=4,kv_heads=1,q=4,kv=66,causal=1/needle");
  smoke.either("edge", "heads=2,q=17,kv=255,dim=128/needle");
  smoke.either("edge", "heads=2,q=9,kv=5,causal=1/needle");
  smoke.either("edge", "batch=2,heads=2,q=3,kv=0/normal");
  smoke.either("edge", "heads=2,kv_heads=1,q=70,kv=200,causal=1,window=64/needle");
  smoke.either("edge", "heads=2,q=40,kv=40,causal=1,window=7/normal");
  smoke.either("edge", "heads=2,q=20,kv=90,window=17/needle");
  smoke.either("edge", "heads=2,q=5,kv=9,causal=1,window=1/normal");
  smoke.either("edge", "heads=2,q=12,kv=70,causal=1,softcap=50/normal");
  smoke.either("edge", "heads=2,q=12,kv=12,causal=1,softcap=2.5/needle");
  smoke.both("edge", "batch=2,heads=6,kv_heads=2,q=3,kv=150,causal=1,with=sinks/normal");
  smoke.either("edge", "heads=4,q=9,kv=6,causal=1,window=4,softcap=5,with=sinks/normal");
  // One query has its own path, and so has a call with no mask.
  smoke.either("edge", "heads=4,kv_heads=2,q=1,kv=150,causal=1,window=70/needle");
  smoke.either("edge", "heads=4,kv_heads=2,q=1,kv=70,softcap=2.5/normal");
  smoke.either("edge", "heads=4,kv_heads=2,q=1,kv=70,with=sinks/normal");
  smoke.either("edge", "heads=2,q=9,kv=40,softcap=2.5/normal");
  for (const char* pattern : {"extreme", "magnitudes", "ramp"})
    smoke.either("edge", fmt::format("batch=2,heads=2,kv_heads=1,q=3,kv=130/{}", pattern));
  list_ranges(smoke, "batch=2,heads=4,kv_heads=2,q=3,kv=70,causal=1");
  // Enough rows for the bias test to resolve a fraction of an ULP, and a row long enough to lose small terms.
  smoke.both("edge", "heads=4,q=64,kv=32/shifted");
  smoke.bf16("edge", "heads=4,kv_heads=1,q=2,kv=2100/normal");
  smoke.bf16("edge", "heads=8,kv_heads=1,q=2,kv=2100/flat");
  for (const char* shape : {"dim=192,v_dim=128", "dim=37,v_dim=29", "dim=256", "dim=80"})
    smoke.either("edge", fmt::format("heads=3,q=5,kv=67,{}/normal", shape));
  for (const char* layout : {"pad=8", "pad=1", "offset=4", "offset.v=1", "calls=3,graph=1"})
    smoke.either("edge", fmt::format("batch=2,heads=4,kv_heads=2,q=3,kv=21,{}/normal", layout));

  standard.both("typical", "heads=8,kv_heads=2,dim=128,q=1024,kv=1024,causal=1/normal");
  standard.bf16("typical", "batch=4,heads=32,kv_heads=8,dim=128,q=1,kv=4096/normal");
  standard.bf16("typical", "heads=8,kv_heads=1,q=512,kv=512,causal=1,window=128,with=sinks/normal");
  standard.bf16("typical", "heads=4,kv_heads=2,dim=256,q=128,kv=4300,causal=1,window=4096,softcap=50/normal");
  standard.f32("typical", "batch=2,heads=4,q=197,kv=197/normal");
  standard.bf16("edge", "heads=8,kv_heads=1,q=1,kv=65537/needle");
  standard.bf16("edge", "batch=8,heads=8,q=64,kv=64,calls=8/normal");
  list_long_rows(standard, "heads=4,kv_heads=1,q=4,dim=128");
  for (const int length : {63, 64, 65, 127, 128, 257}) {
    standard.either("edge", fmt::format("heads=2,q={0},kv={0},causal=1/needle", length));
    standard.either("edge", fmt::format("heads=2,q=130,kv=400,causal=1,window={}/needle", length));
  }
  for (const char* tensor : {"q", "k", "out"})
    standard.either("edge", fmt::format("batch=2,q=3,kv=21,offset.{0}=2,stride.{0}=8200/normal", tensor));

  for (const char* tensor : {"q", "k", "v", "out"})
    full.bf16("huge", fmt::format("batch=6,heads=2,q=3,kv=70,stride.{}=1073741832/needle", tensor));
  for (const int count : {65535, 65536, 65537}) {
    full.either("huge", fmt::format("batch={},heads=1,q=1,kv=5/normal", count));
    full.either("huge", fmt::format("heads={},q=1,kv=5/normal", count));
    full.either("huge", fmt::format("heads=1,q={},kv=19/normal", count));
  }
  full.bf16("huge", "heads=2,kv_heads=1,dim=128,q=16384,kv=16384,causal=1/needle");
  full.bf16("huge", "batch=260,heads=8,dim=128,q=1,kv=8192/needle");
  sweep_heads(list, "batch=2,q=1,kv=250", "q=67,kv=67,causal=1");
}

void list_paged_cases(CaseList& list) {
  Cases smoke(list, Suite::Smoke), standard(list, Suite::Standard), full(list, Suite::Full);
  declare_grouped_axes(list, {"q=1,kv=130+67+0+1", "q=1,kv=641", "q=9+1+0+4,kv=70+33+5+4"});
  list.vary({Role::Model, {{"page=16"}, levels("page", {1, 64, 32, 256})}, {"page=128"}});
  list.vary(
      {Role::Option,
       {{""}, {fp8_cache("e4m3fn")}, {fp8_cache("e5m2"), fp8_cache("e4m3fnuz"), fp8_cache("e5m2fnuz")}}});
  const std::string fp8 = fp8_cache("e4m3fn");
  smoke.both("typical", "heads=8,kv_heads=2,kv=200+129+21,dim=128/normal");
  smoke.bf16("typical", "heads=6,kv_heads=2,q=17+1+4,kv=17+70+40/normal");
  smoke.f32("typical", "heads=4,kv_heads=2,q=3+1,kv=40+7/normal");
  smoke.either("edge", "heads=2,kv=1+2+0+7,page=1,page_zero=1,softmax_scale=0.1732,without=lse/normal");
  // Around a page and a tile. The shortest sequence is last.
  smoke.either("edge", "heads=8,kv_heads=1,kv=129+128+127+65+64+17+16+15+1/needle");
  smoke.either("edge", "heads=8,kv_heads=2,kv=145+97+48+47,page=48/needle");
  smoke.either("edge", "heads=4,kv_heads=2,q=2+0+8+3,kv=66+5+11+2,page=4,page_zero=1/needle");
  smoke.either("edge", "heads=4,q=4+2,kv=65+33,causal=0/needle");
  smoke.either("edge", "heads=8,kv_heads=1,kv=2100+1,page=256/needle");
  smoke.either("edge", "heads=8,kv_heads=2,q=1+1+1+20,kv=33+32+200+110,window=32/needle");
  smoke.either("edge", "heads=2,q=9+3,kv=50+3,window=7,causal=0/normal");
  smoke.either("edge", "heads=4,kv_heads=2,q=1+6,kv=70+9,softcap=50/normal");
  smoke.both("edge", "heads=6,kv_heads=2,q=1+1+3,kv=300+0+20,with=sinks/normal");
  smoke.either("edge", "heads=4,q=5+1,kv=3+40,window=20,softcap=2.5,with=sinks/needle");
  smoke.both("typical", "heads=8,kv_heads=2,q=1+3,kv=130+21," + fp8 + "/normal");
  smoke.bf16("edge",
             "heads=4,kv_heads=2,q=2,kv=70+9,window=40,softcap=5,with=sinks+k_scale+v_scale,"
             "dtype.k_cache=e4m3fn,dtype.v_cache=e4m3fn,pad=1/normal");
  smoke.bf16("edge", "heads=4,kv=40+9," + fp8_cache("e4m3fnuz") + "/normal");
  smoke.bf16("edge", "heads=4,kv=9+40," + fp8 + "/magnitudes");
  smoke.f16("edge", "heads=4,kv=40+9," + fp8_cache("e5m2") + "/normal");
  smoke.bf16("edge", "heads=4,kv=40+9,dtype.k_cache=e4m3fn,dtype.v_cache=e4m3fn/normal");
  list_ranges(smoke, "heads=4,kv_heads=2,q=2,kv=70+9+35");
  smoke.bf16("edge", "heads=16,kv_heads=1,q=4,kv=32x4/shifted");
  // More pages and sequences than a wave has lanes. The long row shows an output that is summed in 16 bits.
  smoke.bf16("edge", "heads=16,kv_heads=1,kv=2100,page=8/flat");
  smoke.either("edge", "heads=2,kv_heads=1,kv=1100/needle");
  smoke.either("edge", "heads=2,kv_heads=1,kv=3x33/normal");
  for (const char* shape : {"dim=192,v_dim=128", "dim=37,v_dim=29", "dim=256"})
    smoke.either("edge", fmt::format("heads=3,q=2,kv=67+5,page=5,{}/normal", shape));
  for (const char* layout : {"pad=8", "stride.v_cache=4096", "offset=1", "calls=3,graph=1"})
    smoke.either("edge", fmt::format("heads=4,kv_heads=2,q=2,kv=21+6,{}/normal", layout));

  standard.both("typical", "heads=32,kv_heads=8,dim=128,kv=2048x8/normal");
  standard.bf16("typical", "heads=32,kv_heads=8,dim=128,kv=4096+700," + fp8 + "/normal");
  standard.bf16("typical", "heads=8,kv_heads=2,dim=128,q=256+1+1+37,kv=700+2000+90+37/normal");
  standard.bf16("typical", "heads=64,kv_heads=8,q=1+64,kv=1000+300,window=128,with=sinks/normal");
  standard.bf16("typical", "heads=8,kv_heads=1,kv=100x256/normal");
  standard.bf16("edge", "heads=8,kv_heads=1,kv=65537+1/needle");
  standard.bf16("edge", "heads=8,kv_heads=2,kv=256x16,calls=8/normal");
  list_long_rows(standard, "heads=8,kv_heads=1,q=2,dim=128");
  for (int q = 1; q <= 8; ++q) {
    standard.either("edge", fmt::format("heads={},kv_heads=2,q={},kv={}+0+{}+{},window={}/needle", 18 - 2 * q,
                                        q, 1023 + q % 3, 64 + q / 2, q, q % 2 * (508 + q)));
  }
  for (const char* tensor : {"q", "k_cache", "out"})
    standard.either("edge", fmt::format("q=2,kv=21+6,offset.{0}=2,stride.{0}=8200/normal", tensor));

  // The upper pages lie past 2^31 bytes, 2^31 and 2^32 elements, and page 2^24.
  for (const Index spare : {65600, 131100, 262200})
    full.bf16("huge", fmt::format("heads=8,dim=128,kv=700+130,spare={}/needle", spare));
  full.bf16("huge", "heads=8,kv_heads=1,kv=300+70,page=1,spare=16777216/needle");
  for (const char* tensor : {"q", "k_cache", "v_cache", "out"})
    full.bf16("huge", fmt::format("q=3+3,kv=70+9,page=64,stride.{}=1073741832/needle", tensor));
  for (const int count : {65535, 65536, 65537}) {
    full.either("huge", fmt::format("heads=1,kv=5x{},page=4/normal", count));
    full.either("huge", fmt::format("heads={},kv_heads=1,kv=19/normal", count));
    full.either("huge", fmt::format("heads=1,q={},kv=19,causal=0/normal", count));
  }

  // One ragged batch has a sequence just short of each usual partition.
  const std::string decode = "kv=1021+509+250+125+61+29+1";
  sweep_heads(list, decode, "q=35+1+17,kv=35+130+100");
  sweep(list, {head_groups({1, 4, 8, 16}), usual_dims(), {decode + "," + fp8}}, {halves()});
  sweep(list, {halves(), levels("page", {1, 8, 32, 64, 128, 256, 512}), {decode + ",/needle"}},
        {usual_dims(), head_groups({4, 8})});
  sweep(list, {{"kv=70x33", "kv=40x65", "kv=20x129", "kv=9x257"}, {"dim=128"}},
        {halves(), head_groups({1, 4, 8})});
}

void list_pair_cases(CaseList& list) {
  Cases smoke(list, Suite::Smoke), standard(list, Suite::Standard), full(list, Suite::Full);
  list.vary({Role::Model, {levels("heads", {32, 8, 28}), levels("heads", {128, 9})}});
  list.vary({Role::Model, {{"v_dim=128"}, levels("v_dim", {64, 256, 512, 96})}, {"v_dim=80"}});
  list.vary(axis_of(Role::Batch, {"tokens=1", "tokens=7"}));
  list.vary({Role::Option, {{""}}, {"dtype.out_a=f32,dtype.out_b=f32"}});
  keep_at_default(list, {"empty_split=-inf", "empty_row=-inf"});
  smoke.both("typical", "tokens=5/normal");
  smoke.f32("typical", "tokens=5/normal");
  for (const char* pattern : {"empty", "extreme", "magnitudes"})
    smoke.both("edge", fmt::format("tokens=2/{}", pattern));
  smoke.either("edge", "tokens=2/specials");
  smoke.either("edge", "tokens=2/needle");
  smoke.either("edge", "lse_base=2/normal");
  smoke.either("edge", "without=lse/empty");
  for (const int width : {1, 7, 129, 520})
    smoke.either("edge", fmt::format("heads=3,v_dim={}/normal", width));
  for (const char* layout :
       {"pad=8", "pad=1", "stride.out_a=4096", "stride.out_b=4096", "stride.lse_b=100", "stride.out=4096",
        "offset.out_b=1", "offset=4", "inplace=1", "v_dim=512,pad=8,inplace=1", "calls=3,graph=1"})
    smoke.either("edge", fmt::format("{}/normal", layout));
  smoke.either("edge", "inplace=1/empty");

  standard.both("typical", "tokens=512,heads=32/normal");
  standard.bf16("edge", "tokens=512,heads=32,inplace=1,calls=4/normal");

  for (const int count : {65535, 65536, 65537}) {
    full.either("huge", fmt::format("tokens={},heads=2,v_dim=8/normal", count));
    full.either("huge", fmt::format("tokens=2,heads={},v_dim=8/normal", count));
  }
  for (const char* tensor : {"out_a", "out_b", "out"})
    full.bf16("huge", fmt::format("tokens=6,stride.{}=1073741832/normal", tensor));
  full.bf16("huge", "tokens=131100,heads=128/normal");
  sweep(list, {halves(), levels("v_dim", {32, 64, 80, 96, 128, 192, 256, 512})},
        {levels("heads", {4, 12, 16, 40, 64})});
  sweep(list, {token_steps("tokens")}, {halves(), levels("heads", {8, 16, 32}), {"", "/empty"}});
}

}  // namespace kassay::attention
