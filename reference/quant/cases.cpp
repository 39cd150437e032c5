#include "kassay/reference/quant/cases.h"

#include <fmt/core.h>

#include "kassay/reference/cases/model_sizes.h"
#include "kassay/reference/cases/sweep.h"

namespace kassay::quant {
namespace {

using Ids = std::initializer_list<const char*>;

// The three formats that most kernels are written for.
constexpr const char *kFp8 = "bf16-e4m3fn-f32", *kMxfp8 = "bf16-e4m3fn-e8m0", *kMxfp4 = "bf16-e2m1-e8m0";
// kFp8 on gfx942.
constexpr const char* kFnuz = "bf16-e4m3fnuz-f32";

void add(CaseList& list, Suite suite, const char* tag, const char* dtypes, Ids rests) {
  for (const char* rest : rests) list.add(suite, tag, fmt::format("{}/{}", dtypes, rest));
}

void add_edges(CaseList& list, const char* dtypes, Ids rests) {
  add(list, Suite::Smoke, "edge", dtypes, rests);
}

// A kernel often takes one format only, so each of these gets every kind of case.
void list_format(CaseList& list, const char* dtypes) {
  add(list, Suite::Smoke, "typical", dtypes, {"m=3,n=2560/normal"});
  add_edges(list, dtypes,
            {"m=7,n=640/zeros", "m=5,n=328,pad=3,offset=1/normal", "m=3,n=384/specials", "m=2,n=8320/normal",
             "m=67,n=128/normal", "m=1,n=30/normal", "m=3,n=256,stride.x=1024,stride.q=320/normal",
             "m=3,n=256,offset.x=4/normal"});
}

// With no parameter, so that they reach a kernel that has only this format and takes none.
void list_basics(CaseList& list, Ids formats) {
  for (const char* dtypes : formats)
    add_edges(list, dtypes, {"m=7,n=384/zeros", "m=3,n=328,pad=3,offset=1/normal"});
}

void list_group_options(CaseList& list) {
  list_basics(list, {kFnuz, "f16-e4m3fn-f32", "bf16-i8-f32"});
  add_edges(list, kFp8,
            {"m=5,n=384,scale_layout=column-major,stride.scale=8/normal", "m=3,n=640,scale_floor=0.01/zeros",
             "m=3,n=512,scale_floor=0.01/normal", "m=3,n=255/normal", "m=6,n=384,scale_rule=round-up/normal",
             "m=3,n=257/normal", "m=4,n=512,calls=3,graph=1/normal"});
  add_edges(list, "f16-e4m3fnuz-f32", {"m=5,n=448,group=64,qmax=224/zeros"});
  add_edges(list, kMxfp8, {"m=9,n=160,scale_rule=round-up,scale_layout=128x4/normal"});
  add_edges(list, "bf16-e5m2fnuz-f32", {"m=3,n=768,group=256/normal"});
  add_edges(list, "f32-i8-f32", {"m=3,n=330,group=96/normal"});
}

void list_scale_rules(CaseList& list) {
  for (const char* dtypes : {kMxfp8, kMxfp4}) {
    add_edges(list, dtypes,
              {"m=3,n=768/thresholds", "m=3,n=768,scale_rule=round-up/thresholds",
               "m=3,n=768,scale_rule=even/thresholds"});
  }
  add_edges(list, "f32-e4m3fnuz-e8m0",
            {"m=3,n=768,scale_rule=even-fp4/thresholds", "m=3,n=768,scale_rule=ceil/thresholds"});
  add_edges(list, kFp8,
            {"m=3,n=1536,scale_rule=round-up/thresholds", "m=4,n=1024,amax_floor=0.0001/magnitudes"});
  add_edges(list, kMxfp8,
            {"m=5,n=640,group=128,scale_layout=packed-column-major/normal",
             "m=5,n=640,group=128,scale_floor=1e-10,scale_layout=packed/zeros"});
  add_edges(list, kMxfp4, {"m=35,n=288,scale_layout=32x8/normal"});
}

void list_plain(CaseList& list) {
  for (const char* dtypes : {kFp8, kMxfp8, kMxfp4}) list_format(list, dtypes);
  add_edges(list, kFp8, {"m=8,n=2048/dominant", "m=8,n=4224/magnitudes", "m=2,n=640/ties"});
  add_edges(list, kFnuz,
            {"m=4,n=2048/dominant", "m=4,n=1024/magnitudes", "m=2,n=640/ties", "m=3,n=384/specials"});
  add_edges(list, "bf16-i8-f32", {"m=2,n=640/ties"});
  for (const char* dtypes : {kMxfp8, kMxfp4})
    add_edges(list, dtypes, {"m=2,n=544/dominant", "m=4,n=2080/magnitudes", "m=2,n=544/ties"});
  add_edges(list, "f16-e5m2-f32", {"m=2,n=1280,group=1280/ties"});
  add_edges(list, "f16-e2m1-e8m0", {"m=2,n=704/magnitudes"});
  list_group_options(list);
  list_scale_rules(list);
}

void list_gated(CaseList& list) {
  list_format(list, kFp8);
  add_edges(
      list, kFp8,
      {"m=4,n=1024,group=64/dominant", "m=4,n=1024/magnitudes", "m=3,n=640/wide-gates", "m=3,n=260/normal"});
  add_edges(list, "f16-e4m3fn-f32", {"m=3,n=1024/magnitudes"});
  add_edges(list, kMxfp8, {"m=2,n=544/ties", "m=3,n=352/normal"});
  add_edges(list, kMxfp4, {"m=3,n=352/zeros", "m=3,n=768,scale_rule=even/thresholds"});
  list_group_options(list);
}

// What can go wrong in the norm itself.
void list_norm(CaseList& list, const char* bf16, const char* f16) {
  add_edges(list, bf16,
            {"m=7,n=256,eps=1e-6/near-eps", "m=3,n=384,weight_offset=1,dtype.weight=f32/normal",
             "m=9,n=37/normal"});
  add_edges(list, f16, {"m=4,n=512/outliers"});
  add_edges(list, bf16,
            {"m=3,n=1152,with=residual+residual_out/normal",
             "m=5,n=640,with=residual+residual_out,inplace=1,pad=8/zeros"});
}

void list_normalised(CaseList& list) {
  list_format(list, kFp8);
  list_norm(list, kFp8, "f16-e4m3fn-f32");
  add_edges(list, kMxfp4, {"m=3,n=352/normal"});
  add_edges(list, kMxfp8, {"m=3,n=352/normal"});
  add_edges(list, kFp8, {"m=8,n=1024/dominant", "m=200,n=32/magnitudes"});
  list_group_options(list);
}

void list_static(CaseList& list) {
  list_format(list, "bf16-e4m3fn");
  list_norm(list, "bf16-e4m3fn", "f16-e4m3fn");
  list_basics(list, {"bf16-e4m3fnuz", "bf16-i8"});
  add_edges(list, "bf16-e4m3fn",
            {"m=2,n=8200/dominant", "m=32,n=130/normal", "m=3,n=512,calls=3,graph=1/normal"});
  add_edges(list, "f16-e4m3fnuz", {"m=3,n=520,qmax=224/normal", "m=3,n=1031/outliers"});
  add_edges(list, "bf16-e5m2", {"m=3,n=264,stride.x=1024/magnitudes"});
  add_edges(list, "f32-i8", {"m=3,n=255/normal"});
}

void list_nvfp4(CaseList& list) {
  const char* dtypes = "bf16-e2m1";
  add(list, Suite::Smoke, "typical", dtypes, {"m=3,n=2880/normal", "m=5,n=208,scale_layout=128x4/normal"});
  add_edges(
      list, dtypes,
      {"m=3,n=176/zeros", "m=3,n=400/magnitudes", "m=2,n=144/dominant", "m=3,n=528/thresholds",
       "m=2,n=96/ties", "m=3,n=80/specials", "m=2,n=8208/normal", "m=3,n=64,stride.x=1024,stride.q=96/normal",
       "m=3,n=64,offset.x=4/normal", "m=5,n=336,pad=3,offset=1/normal", "m=5,n=48,per_token=1/normal",
       "m=3,n=64,calls=3,graph=1/normal", "m=3,n=176,scale_floor=0.015625/magnitudes",
       "m=3,n=272,scale_rule=round-up/thresholds", "m=3,n=272,scale_rule=round-down/thresholds",
       "m=9,n=80,scale_layout=8x4/normal", "m=131,n=80,scale_layout=128x4/zeros",
       "m=128,n=64,scale_layout=128x4/normal"});
  add_edges(list, "f16-e2m1", {"m=3,n=1040/magnitudes", "m=1,n=16,scale_layout=128x4/normal"});
  add_edges(list, "f32-e2m1", {"m=3,n=272/thresholds"});
}

void list_large(CaseList& list, const char* dtypes) {
  // DeepSeek-V3's hidden and expert widths.
  add(list, Suite::Standard, "typical", dtypes,
      {"m=1,n=7168/normal", "m=257,n=7168/normal", "m=129,n=2048/normal"});
  add(list, Suite::Standard, "edge", dtypes,
      {"m=2,n=65552/normal", "m=65537,n=16/normal", "m=128,n=4096,calls=6/normal"});
  add(list, Suite::Full, "huge", dtypes,
      {"m=65535,n=16/normal", "m=65536,n=16/normal", "m=6,n=512,stride.x=1073741832/normal",
       "m=6,n=512,stride.q=1073741832/normal", "m=262145,n=8192/normal"});
}

// Tiled scales are padded along both axes, so each layout meets rows and widths that fill no tile.
void sweep_scale_layouts(CaseList& list, const Axis::Group& formats) {
  sweep(list, {formats, levels("m", {1, 33, 129})}, {halves(), levels("n", {2880, 1408, 4096, 736})});
}

void list_cases(CaseList& list) {
  const Op& op = list.op();
  const bool is_nvfp4 = op.find_tensor("global_scale") != nullptr, by_groups = op.slots.size() == 3;
  list.vary(axis_of(Axis::Role::Batch, {"m=9"}));
  const bool normalises = op.find_tensor("weight") != nullptr,
             is_gated = op.inputs.front().dims.back() == "2n";
  const Widths widths = is_gated ? swiglu_widths() : hidden_widths();
  list.vary(widths.axis());
  // These fit every Q and S.
  if (!is_nvfp4) list.vary(axis_of(Axis::Role::Option, {"", "qmax=3"}));
  if (by_groups) {
    list.vary(axis_of(Axis::Role::Option, {"", "group=32", "group=64", "group=128"}));
    list.vary(axis_of(Axis::Role::Option, {"", "scale_rule=round-up", "scale_rule=floor", "scale_rule=even",
                                           "scale_rule=even-fp4", "scale_rule=ceil"}));
  }
  (is_nvfp4     ? list_nvfp4
   : !by_groups ? list_static
   : normalises ? list_normalised
   : is_gated   ? list_gated
                : list_plain)(list);
  list_large(list, is_nvfp4 ? "bf16-e2m1" : by_groups ? kFp8 : "bf16-e4m3fn");
  if (by_groups) add(list, Suite::Standard, "typical", kMxfp4, {"m=257,n=2880,scale_layout=128x4/normal"});
  if (is_nvfp4)
    add(list, Suite::Standard, "typical", "bf16-e2m1", {"m=257,n=7168,scale_layout=128x4/normal"});

  if (is_nvfp4) {
    sweep_rows(list, widths, {"scale_layout=128x4", ""});
    return sweep_scale_layouts(list, {"scale_layout=128x4", "scale_layout=8x4"});
  }
  sweep_rows(list, widths, normalises ? Axis::Group{"", "with=residual+residual_out"} : Axis::Group{""});
  if (!by_groups) return;
  sweep_scale_layouts(list, {"-e4m3fn-f32,scale_layout=column-major", "-e4m3fn-e8m0,scale_layout=128x4",
                             "-e4m3fn-e8m0,group=128,scale_layout=packed-column-major", "-e2m1-e8m0",
                             "-e2m1-e8m0,scale_layout=32x8"});
}

}  // namespace

void add_cases(Op& op) {
  op.cases = list_cases;
  if (op.find_tensor("global_scale") != nullptr) {
    op.bench_cases = {"bf16-e2m1/m=16384,n=8192,scale_layout=128x4/normal"};
  } else if (op.slots.size() == 3) {
    op.bench_cases = {fmt::format("{}/m=16384,n=8192/normal", kFp8),
                      fmt::format("{}/m=16384,n=8192/normal", kMxfp4)};
  } else {
    op.bench_cases = {"bf16-e4m3fn/m=16384,n=8192/normal"};
  }
}

}  // namespace kassay::quant
