#include "kassay/reference/gemm/cases.h"

#include <fmt/core.h>

#include "kassay/reference/cases/model_sizes.h"
#include "kassay/reference/cases/sweep.h"

namespace kassay::gemm {
namespace {

// How scales are laid over the codes.
constexpr const char* kByTensor = "per_token=0";
constexpr const char* kByToken = "b_block_n=1";
constexpr const char* kByBlock = "a_block_k=128,b_block_n=128,b_block_k=128";
constexpr const char* kBy32 = "a_block_k=32,b_block_n=1,b_block_k=32";
constexpr const char* kBy16 = "a_block_k=16,b_block_n=1,b_block_k=16";
constexpr const char* kE8m0Scales = "dtype.a_scale=e8m0,dtype.b_scale=e8m0";
constexpr const char* kE4m3Scales = "dtype.a_scale=e4m3fn,dtype.b_scale=e4m3fn";
constexpr const char* kMx = "a_block_k=32,b_block_n=1,b_block_k=32,dtype.a_scale=e8m0,dtype.b_scale=e8m0";
constexpr const char* kNv = "a_block_k=16,b_block_n=1,b_block_k=16,dtype.a_scale=e4m3fn,dtype.b_scale=e4m3fn";

void add_all(CaseList& list, Suite suite, const char* tag, const std::vector<std::string>& ids) {
  for (const std::string& id : ids) list.add(suite, tag, id);
}

// The scales come last among the settings.
std::string with(const char* start, const std::string& scales, const char* pattern = "normal") {
  return fmt::format("{},{}/{}", start, scales, pattern);
}

// Projections of real models, split over enough GPUs to keep the oracle quick.
Axis projections() {
  return {Axis::Role::Model,
          {{"n=256,k=1536", "n=384,k=896", "n=360,k=720"}, {"n=64,k=7168", "n=128,k=4096", "n=128,k=2880"}},
          {"n=1536,k=576", "n=2880,k=2880", "n=2112,k=7168", "n=4096,k=1792", "n=1280,k=8192"}};
}

Axis scale_layouts() { return axis_of(Axis::Role::Batch, {kByToken, "b_block_n=0", kByBlock, kBy32, kBy16}); }

// Real depths, under a slice of the weights that keeps the oracle quick.
Axis::Group depths() {
  return {"n=128,k=2048", "n=128,k=2880", "n=128,k=4096", "n=64,k=5120", "n=64,k=7168", "n=64,k=8192"};
}

// Each path for a number of rows has its own code for what fills no tile.
Axis::Group ragged_weights() { return {"n=7,k=1040", "n=257,k=528"}; }

// Kernels for one format take no other.
Axis::Group formats() {
  const auto format = [](const char* codes, const char* scales) {
    return fmt::format("-{},{}", codes, scales);
  };
  return {format("e4m3fn", kByTensor), format("e4m3fn", kByToken), format("e4m3fn", kByBlock),
          format("i8", kByToken),      format("e2m1", kMx),        format("e2m1", kNv)};
}

void sweep_plain(CaseList& list) {
  sweep(list, {{"bf16"}, levels("m", {1, 4, 16, 32, 48, 65, 129}), depths()});
  sweep(list, {{"f16"}, token_steps("m")}, {depths()});
  sweep(list, {halves(), levels("m", {1, 2, 3, 4, 8, 33, 65}), {"", "with=bias"}}, {ragged_weights()});
  sweep(list, {hidden_widths().all, {"k=256"}}, {halves(), levels("m", {3, 8, 17})});
}

void sweep_scaled(CaseList& list) {
  sweep(list, {formats(), levels("m", {1, 4, 16, 32, 64, 128, 257})},
        {halves(), depths(), {"", "with=bias"}});
  sweep(list, {formats(), levels("m", {1, 33, 65}), ragged_weights()}, {halves(), {"", "with=bias"}});
}

void sweep_grouped(CaseList& list) {
  Axis::Group all{"bf16,-bf16", "f16,-f16"};
  for (const std::string& format : formats()) all.push_back("bf16,with=a_scale+b_scale," + format);
  // Real counts of experts, from one token's choice to a prefill's.
  const Axis::Group batches{"rows=0+1+0x5+1,n=128,k=1024", "rows=0x60+1x8+0x60,n=32,k=256",
                            "rows=2x100+0x156,n=16,k=128", "rows=33+64+65+0+16,n=128,k=768",
                            "rows=257+128+1,n=64,k=1408"};
  sweep(list, {all, batches});
}

void list_plain(CaseList& list) {
  list.vary(axis_of(Axis::Role::Batch, {"m=9", "m=1", "m=17"}));
  list.vary(projections());
  // F.linear has one type throughout, so the suites keep to that.
  list.vary({Axis::Role::Option, {{""}, {"with=bias"}}, {"with=bias,dtype.bias=f32"}});
  list.vary({Axis::Role::Option, {{""}}, {"dtype.y=f32", "dtype.y=bf16", "dtype.y=f16"}});
  add_all(list, Suite::Smoke, "typical",
          {"bf16/m=8,n=72,k=576/normal", "f16/m=8,n=72,k=576,with=bias/normal", "f32/m=5,n=40,k=576/normal"});
  add_all(list, Suite::Smoke, "edge",
          {"bf16/m=4,n=16,k=8192/normal", "bf16/m=3,n=40,k=4096/positive", "f16/m=3,n=24,k=4104/normal",
           "bf16/m=9,n=33,k=1031,with=bias/integers", "f16/m=7,n=16,k=1056/positive",
           "bf16/m=6,n=10,k=2048,with=bias/constant", "f16/m=9,n=24,k=320/outliers",
           "bf16/m=24,n=24,k=72/magnitudes", "f16/m=24,n=24,k=72/magnitudes", "f32/m=12,n=12,k=33/magnitudes",
           "bf16/m=34,n=18,k=136/codes", "bf16/m=11,n=17,k=264,with=bias/zeros",
           "bf16/m=14,n=15,k=100/specials", "f16/m=14,n=15,k=64,with=bias/specials",
           // Around a vector, a matrix instruction and a tile, along each axis.
           "bf16/m=1,n=1,k=1/normal", "f16/m=1,n=257,k=127/normal", "bf16/m=17,n=15,k=7,with=bias/normal",
           "f16/m=65,n=63,k=33/normal", "bf16/m=129,n=130,k=48,with=bias/normal",
           "bf16/m=257,n=9,k=129/normal", "f32/m=33,n=31,k=65,with=bias/normal", "bf16/m=64,n=64,k=64/normal",
           "bf16/m=5,n=40,k=96,pad=8,with=bias/normal", "f16/m=5,n=40,k=96,pad=1,offset=1,with=bias/normal",
           "bf16/m=5,n=40,k=96,stride.a=288/normal", "bf16/m=5,n=40,k=96,stride.b=128,offset.y=2/normal",
           "f16/m=5,n=40,k=96,stride.y=120,offset.b=4/normal", "bf16/m=5,n=40,k=96,calls=3,graph=1/normal"});
  // One row, two rows and many tiles have their own paths. A kernel with no bias meets every pattern too.
  add_all(list, Suite::Smoke, "edge",
          {"bf16/m=1,n=20,k=4200,with=bias/normal", "f16/m=2,n=36,k=1100/normal",
           "bf16/m=130,n=264,k=16/normal", "f16/m=5,n=12,k=2056/integers", "f16/m=5,n=10,k=1024/constant",
           "f16/m=11,n=17,k=136/zeros", "bf16/m=66,n=72,k=264/normal"});
  add_all(list, Suite::Standard, "typical",
          {"bf16/m=1,n=4096,k=4096/normal", "bf16/m=32,n=2112,k=7168/normal",
           "f16/m=512,n=1024,k=2048,with=bias/normal"});
  add_all(list, Suite::Standard, "edge",
          {"bf16/m=3,n=128,k=65544/normal", "bf16/m=16,n=256,k=16384/positive",
           "bf16/m=257,n=513,k=1025/integers", "bf16/m=65537,n=8,k=16/normal", "f16/m=2,n=65537,k=16/normal",
           "bf16/m=256,n=256,k=512,calls=12/normal"});
  add_all(list, Suite::Full, "typical",
          {"bf16/m=4096,n=4096,k=4096/normal", "bf16/m=8,n=128256,k=4096/normal"});
  add_all(list, Suite::Full, "huge",
          {"bf16/m=6,n=40,k=96,stride.a=1073741832/normal", "bf16/m=40,n=6,k=96,stride.b=1073741832/normal",
           "bf16/m=6,n=40,k=96,stride.y=1073741832/normal", "bf16/m=8388737,n=8,k=16/normal",
           "bf16/m=1,n=8388737,k=16/normal", "bf16/m=32769,n=65536,k=16/normal"});
  sweep_plain(list);
}

void list_scaled(CaseList& list) {
  list.vary(axis_of(Axis::Role::Batch, {"m=9"}));
  list.vary(projections());
  list.vary(scale_layouts());
  list.vary(axis_of(Axis::Role::Option, {"", kE8m0Scales, std::string(kE4m3Scales) + ",with=alpha"}));
  add_all(list, Suite::Smoke, "typical",
          {with("bf16-e4m3fn/m=8,n=48,k=512", kByToken), with("bf16-e4m3fn/m=5,n=264,k=384", kByBlock),
           with("f16-i8/m=8,n=48,k=512,with=bias", kByToken), with("bf16-e2m1/m=8,n=40,k=256", kMx)});
  add_all(
      list, Suite::Smoke, "edge",
      {with("f16-e4m3fnuz/m=7,n=40,k=272,with=bias", kByTensor), with("bf16-e5m2/m=17,n=15,k=97", kByToken),
       with("bf16-e2m1/m=9,n=24,k=208", kNv), with("f16-e2m1/m=9,n=24,k=96,with=alpha+bias", kNv),
       with("bf16-e4m3fn/m=9,n=24,k=176", kMx), with("f32-e4m3fnuz/m=3,n=130,k=300", kByBlock),
       "bf16-i8/m=5,n=70,k=320,a_block_k=64,b_block_n=32,b_block_k=128/normal",
       "bf16-e4m3fn/m=5,n=24,k=256,per_token=0,a_block_k=128,b_block_n=1/normal",
       // No accumulator can hide an error where the sums are exact.
       with("f32-e4m3fn/m=4,n=16,k=4096", kByToken, "integers"),
       with("bf16-e4m3fn/m=9,n=33,k=1031,with=bias", kByTensor, "integers"),
       with("f32-e4m3fn/m=3,n=136,k=400", kByBlock, "integers"),
       with("f32-e2m1/m=9,n=20,k=160", kMx, "integers"), with("f32-e4m3fn/m=4,n=16,k=4096", kByToken),
       with("f32-e4m3fn/m=4,n=12,k=2048", kByToken, "positive"),
       with("f32-i8/m=3,n=10,k=4112", kByToken, "positive"),
       with("bf16-e4m3fn/m=6,n=10,k=1024", kByToken, "constant"),
       with("f32-e4m3fn/m=9,n=24,k=384", kByToken, "outliers"),
       with("bf16-e4m3fn/m=20,n=20,k=96", kMx, "magnitudes"),
       with("f32-e4m3fn/m=64,n=8,k=64", kByToken, "codes"),
       with("f32-e4m3fnuz/m=64,n=8,k=64", kByToken, "codes"),
       with("f32-e5m2/m=8,n=64,k=64", kByToken, "codes"), with("f32-i8/m=8,n=64,k=64", kByToken, "codes"),
       with("bf16-e4m3fn/m=12,n=17,k=256,with=bias,dtype.bias=f32", kBy32, "zeros"),
       with("bf16-e5m2/m=14,n=15,k=96", kMx, "specials"), with("bf16-e4m3fn/m=1,n=1,k=1", kByToken),
       with("bf16-e5m2fnuz/m=129,n=130,k=48,with=bias", kByToken),
       with("bf16-e4m3fn/m=5,n=136,k=256,pad=16", kByBlock),
       with("f16-i8/m=5,n=40,k=96,pad=1,offset=1,with=bias", kByToken),
       with("bf16-e2m1/m=5,n=24,k=96,pad=3,offset=1", kMx),
       with("bf16-e4m3fn/m=5,n=40,k=96,calls=3,graph=1", kByTensor)});
  // Each side chooses its own scheme. One row has its own path, and a long k has many blocks.
  add_all(list, Suite::Smoke, "edge",
          {"bf16-e4m3fn/m=5,n=24,k=96,per_token=0,b_block_n=1/normal",
           "bf16-e4m3fn/m=5,n=24,k=96,b_block_n=0/normal",
           "bf16-e4m3fn/m=3,n=24,k=256,a_block_k=128,b_block_n=1,b_block_k=32/normal",
           with("bf16-e4m3fn/m=1,n=40,k=1040,with=bias", kByToken),
           with("bf16-e4m3fn/m=1,n=16,k=4224", kByBlock), with("bf16-e2m1/m=2,n=16,k=2112", kMx)});
  // Shapes that cuBLAS takes, and many rows in several aligned steps.
  add_all(
      list, Suite::Smoke, "edge",
      {with("bf16-e4m3fn/m=4,n=144,k=512", kByBlock), with("f16-e4m3fn/m=7,n=32,k=272,with=bias", kByTensor),
       with("bf16-e4m3fn/m=68,n=80,k=272", kByBlock), with("bf16-i8/m=17,n=24,k=136", kByToken)});
  add_all(list, Suite::Standard, "typical",
          {with("bf16-e4m3fn/m=1,n=2112,k=7168", kByBlock), with("bf16-e4m3fn/m=256,n=1024,k=4096", kByToken),
           with("bf16-i8/m=32,n=2048,k=4096", kByToken), with("bf16-e2m1/m=32,n=2880,k=2880", kMx),
           with("bf16-e2m1/m=32,n=1024,k=4096,with=alpha", kNv)});
  add_all(list, Suite::Standard, "edge",
          {with("f32-e4m3fn/m=16,n=256,k=16384", kByToken, "integers"),
           with("f32-i8/m=3,n=64,k=65552", kByToken, "positive"),
           with("bf16-e4m3fn/m=257,n=520,k=1040", kByBlock, "integers"),
           with("bf16-e4m3fn/m=65537,n=16,k=16", kByToken),
           with("bf16-e4m3fn/m=256,n=256,k=512,calls=12", kByBlock)});
  add_all(list, Suite::Full, "typical", {with("bf16-e4m3fn/m=4096,n=7168,k=2048", kByBlock)});
  add_all(list, Suite::Full, "huge",
          {with("bf16-e4m3fn/m=6,n=40,k=256,stride.a=1073741840", kByBlock),
           with("bf16-e4m3fn/m=40,n=6,k=96,stride.b=1073741840", kByToken),
           with("bf16-e4m3fn/m=6,n=40,k=96,stride.y=1073741832", kByToken),
           with("bf16-i8/m=8388737,n=16,k=16", kByToken)});
  sweep_scaled(list);
}

void list_grouped(CaseList& list) {
  const auto scaled = [](const char* start, const std::string& scales, const char* pattern = "normal") {
    return with(start, "with=a_scale+b_scale," + scales, pattern);
  };
  list.vary(axis_of(Axis::Role::Batch, {"rows=5+0+9", "rows=0+1+17+0"}));
  list.vary({Axis::Role::Model,
             {{"n=64,k=2048", "n=40,k=2880", "n=16,k=7168"}, {"n=1024,k=96", "n=360,k=256"}},
             {"n=1536,k=2048", "n=7168,k=256", "n=1792,k=4096"}});
  list.vary(scale_layouts());
  add_all(list, Suite::Smoke, "typical",
          {"bf16-bf16/rows=3+9+1+6,n=40,k=256/normal", "f16-f16/rows=7+2+12,n=40,k=192/normal",
           scaled("bf16-e4m3fn/rows=4+1+3,n=136,k=256", kByBlock)});
  add_all(list, Suite::Smoke, "edge",
          {"bf16-bf16/rows=0+0+5+0+3+0,n=24,k=96/normal",
           "bf16-bf16/rows=19,n=17,k=33/normal",
           "f16-f16/rows=1x37,n=16,k=24/normal",
           "bf16-bf16/rows=0x70+2+0x200+1,n=8,k=16/normal",
           "bf16-bf16/rows=15+17+63+65+129,n=18,k=40/normal",
           "bf16-bf16/rows=128+0+128,n=16,k=32/normal",
           "bf16-bf16/rows=2+3,n=257,k=72/normal",
           "bf16-bf16/rows=5+0+2,spare=9,n=24,k=64/normal",
           "f32-f32/rows=5+0+7,n=20,k=65/normal",
           "f16-f16/rows=2+3,n=12,k=4096/positive",
           "bf16-bf16/rows=4+5,n=20,k=520/integers",
           "f16-f16/rows=3+4,n=10,k=512/constant",
           "bf16-bf16/rows=9+11,n=16,k=72/magnitudes",
           "bf16-bf16/rows=6+1+7,n=15,k=48/specials",
           scaled("bf16-e4m3fn/rows=5+0+9,n=24,k=208", kByToken),
           scaled("f16-e4m3fnuz/rows=0+6+3,n=24,k=144", kByTensor),
           scaled("f16-i8/rows=3+8+2,spare=3,n=24,k=160", kByToken),
           scaled("bf16-e2m1/rows=3+0+9,n=24,k=160", kMx),
           scaled("bf16-e2m1/rows=4+5,n=24,k=80", kNv),
           scaled("f32-e4m3fn/rows=2+3,n=130,k=300", kByBlock, "integers"),
           scaled("f32-e4m3fn/rows=3+4,n=16,k=1024", kByToken, "integers"),
           scaled("bf16-e4m3fn/rows=7+6,n=17,k=256", kBy32, "zeros"),
           "bf16-bf16/rows=3+0+4,n=24,k=96,pad=8,dtype.offsets=i64/normal",
           "f16-f16/rows=3+4,n=24,k=96,pad=1,offset=1/normal",
           scaled("bf16-e4m3fn/rows=3+2,n=136,k=256,pad=16", kByBlock),
           "bf16-bf16/rows=3+0+4,n=24,k=96,calls=3,graph=1/normal"});
  add_all(list, Suite::Standard, "typical",
          {"bf16-bf16/rows=37+0+130+5+64+1+19+0,n=768,k=2048/normal",
           scaled("bf16-e4m3fn/rows=0x3+2+1x3+0+9,n=512,k=7168", kByBlock),
           scaled("bf16-e2m1/rows=9+0+33+4,n=720,k=2880", kMx)});
  add_all(list, Suite::Standard, "edge",
          {"bf16-bf16/rows=3x256+0x128,n=64,k=128/normal", "bf16-bf16/rows=1+65537+2,n=8,k=16/normal",
           "bf16-bf16/rows=100+156,n=256,k=256,calls=12/normal"});
  add_all(list, Suite::Full, "typical", {scaled("bf16-e4m3fn/rows=128x32,n=4096,k=7168", kByBlock)});
  add_all(list, Suite::Full, "huge",
          {"bf16-bf16/rows=2x6,n=24,k=96,stride.b=1073741832/normal",
           "bf16-bf16/rows=2x3,n=24,k=96,stride.a=1073741832/normal",
           "bf16-bf16/rows=2x3,n=24,k=96,stride.y=1073741832/normal",
           "bf16-bf16/rows=1+8388737,n=8,k=16/normal"});
  sweep_grouped(list);
}

}  // namespace

void add_cases(Op& op) {
  if (op.find_tensor("offsets") != nullptr) {
    op.cases = list_grouped;
    op.bench_cases = {"bf16-bf16/rows=512x8,n=4096,k=2048/normal"};
  } else if (op.find_tensor("a_scale") != nullptr) {
    op.cases = list_scaled;
    op.bench_cases = {with("bf16-e4m3fn/m=4096,n=4096,k=4096", kByToken),
                      with("bf16-e4m3fn/m=4096,n=4096,k=4096", kByBlock)};
  } else {
    op.cases = list_plain;
    op.bench_cases = {"bf16/m=4096,n=4096,k=4096/normal", "bf16/m=16,n=8192,k=8192/normal"};
  }
}

}  // namespace kassay::gemm
