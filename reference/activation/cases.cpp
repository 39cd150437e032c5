#include "kassay/reference/activation/cases.h"

#include <fmt/core.h>

#include "kassay/reference/activation/inputs.h"
#include "kassay/reference/cases/model_sizes.h"
#include "kassay/reference/cases/sweep.h"

namespace kassay::activation {
namespace {

// The dtype part of an id for each T. With an fp8 output, `turn` picks which type each T meets.
std::vector<std::string> dtype_parts(const Op& op, std::size_t turn) {
  std::vector<std::string> parts;
  for (const DType t : op.slots.front().allowed) {
    parts.push_back(name_of(t));
    if (is_scaled(op))
      parts.back() += "-" + name_of(op.slots[1].allowed[turn++ % op.slots[1].allowed.size()]);
  }
  return parts;
}

void list_fp8_cases(CaseList& list) {
  for (std::size_t turn = 0; turn < 4; ++turn) {
    for (const std::string& dtypes : dtype_parts(list.op(), turn)) {
      list.add(Suite::Smoke, "edge", dtypes + "/m=4,n=3420/ties");
      list.add(Suite::Smoke, "edge", dtypes + "/m=3,n=515/specials");
    }
  }
  for (const char* limited :
       {"e4m3fnuz/qmax=224", "e4m3fn/qmax=224", "e4m3fn/qmax=240", "e5m2/qmax=448", "e5m2fnuz/qmax=240"}) {
    list.add(Suite::Smoke, "edge", fmt::format("bf16-{},m=2,n=1100/ties", limited));
  }
  list.add(Suite::Smoke, "edge", "f16-e4m3fn/m=3,n=64,offset.scale=1/normal");
}

Widths widths_of(const Op& op) {
  if (!is_gated(op)) return ungated_widths();
  return op.name.starts_with("gelu") ? geglu_widths() : swiglu_widths();
}

void list(CaseList& list) {
  const Op& op = list.op();
  list.vary(axis_of(Axis::Role::Batch, {"m=9"}));
  Axis widths = widths_of(op).axis();
  // One kernel often serves every activation.
  if (!op.name.ends_with("silu_and_mul")) {
    for (const std::string& width : swiglu_widths().all) widths.rarer.push_back(width);
  }
  list.vary(widths);
  std::size_t turn = 0;
  const auto add = [&](Suite suite, const char* tag, const std::string& rest) {
    for (const std::string& dtypes : dtype_parts(op, turn++)) list.add(suite, tag, dtypes + "/" + rest);
  };
  // Index arithmetic hardly depends on the dtype, so such cases take the dtypes in turn.
  const auto add_one = [&](Suite suite, const char* tag, const std::string& rest) {
    const std::vector<std::string> parts = dtype_parts(op, turn);
    list.add(suite, tag, parts[turn++ % parts.size()] + "/" + rest);
  };
  const std::string bf16 = dtype_parts(op, 0).front();

  add(Suite::Smoke, "typical", "m=8,n=2880/normal");
  for (const std::string& dtypes : {bf16, dtype_parts(op, 0)[1]}) {
    list.add(Suite::Smoke, "edge", dtypes + "/m=16,n=4096/every");
    list.add(Suite::Smoke, "edge", dtypes + "/m=2,n=1024/nonfinite");
  }
  add(Suite::Smoke, "edge", "m=9,n=2056/magnitudes");
  add(Suite::Smoke, "edge", "m=3,n=515/specials");
  add(Suite::Smoke, "edge", "m=3,n=1031/normal");
  // Around a vector, a wave of vectors and a block of them. At 12 and 260 only the first half is aligned.
  for (const int n : {1, 7, 8, 9, 12, 255, 260, 511, 513, 2047, 2049, 8200, 16391}) {
    add_one(Suite::Smoke, "edge", fmt::format("m={},n={}/normal", n < 1000 ? 5 : 2, n));
  }
  add_one(Suite::Smoke, "edge", "m=1,n=1/normal");
  add_one(Suite::Smoke, "edge", "m=301,n=24/normal");
  for (const char* layout : {"pad=8", "pad=1", "stride.x=4096", "stride.y=1024", "offset.x=1", "offset.y=1",
                             "offset.x=2", "offset.y=4", "offset=3,pad=3", "calls=3", "calls=3,graph=1"}) {
    add_one(Suite::Smoke, "edge", fmt::format("m=5,n=768,{}/normal", layout));
  }
  if (!is_gated(op)) add_one(Suite::Smoke, "edge", "m=5,n=1031,inplace=1/normal");
  if (is_scaled(op)) list_fp8_cases(list);

  list.add(Suite::Standard, "typical", bf16 + "/m=16384,n=8192/normal");
  // Feed-forward widths: DeepSeek-V3's experts and dense layers, Llama-3 70B whole and over 8 GPUs.
  for (const int n : {2048, 18432, 28672, 3584}) {
    add(Suite::Standard, "typical", fmt::format("m=1,n={}/normal", n));
    add(Suite::Standard, "typical", fmt::format("m=83,n={}/normal", n));
  }
  for (const int n : {15, 17, 63, 65, 1023, 1025, 4095, 4097, 4224}) {
    add(Suite::Standard, "edge", fmt::format("m=33,n={}/normal", n));
  }
  add(Suite::Standard, "edge", "m=257,n=4100/magnitudes");
  add_one(Suite::Standard, "edge", "m=65537,n=8/normal");
  add_one(Suite::Standard, "edge", "m=512,n=4096,calls=12/normal");
  sweep_rows(list, widths_of(op), {is_scaled(op) ? "-e4m3fn,/outliers" : "/outliers"});

  for (const int m : {65535, 65536, 65537}) add_one(Suite::Full, "huge", fmt::format("m={},n=9/normal", m));
  for (const char* tensor : {"x", "y"}) {
    list.add(Suite::Full, "huge", fmt::format("{}/m=6,n=520,stride.{}=1073741832/normal", bf16, tensor));
  }
  list.add(Suite::Full, "huge", bf16 + "/m=524289,n=8192/normal");
  list.add(Suite::Full, "huge", bf16 + "/m=1,n=2147483656/normal");
  if (is_gated(op)) return;
  for (int part = 0; part < 16; ++part) {
    list.add(Suite::Full, "huge", fmt::format("f32/m=16384,n=16384,part={}/every", part));
  }
  list.add(Suite::Full, "huge", "f32/m=1024,n=16384/nonfinite");
}

void list_clamped(CaseList& list) {
  list.vary(axis_of(Axis::Role::Batch, {"m=9"}));
  // The experts of gpt-oss and of DeepSeek, whole and over 2 to 8 GPUs.
  const Widths widths{levels("n", {256, 360, 384, 512, 720, 768, 1024, 1440, 1536, 2048, 2880, 3072}),
                      levels("n", {360, 720, 2880})};
  list.vary(widths.axis());
  const std::string deepseek = "alpha=1,limit=10,addend=0,interleaved=0";
  for (const char* dtype : {"bf16", "f16", "f32"})
    list.add(Suite::Smoke, "typical", fmt::format("{}/m=4,n=2880/normal", dtype));
  list.add(Suite::Smoke, "typical", "bf16/m=4,n=2048," + deepseek + "/normal");
  list.add(Suite::Smoke, "edge", "f32/m=3,n=515," + deepseek + "/limits");
  for (const char* rest : {"bf16/m=3,n=1031/limits",
                           "f16/m=3,n=520,alpha=1.25,limit=2.5,addend=-0.5/limits",
                           "f32/m=3,n=260,alpha=0.7,limit=3.3,addend=0.3,interleaved=0/normal",
                           "bf16/m=16,n=4096/every",
                           "f16/m=16,n=4096,interleaved=0/every",
                           "bf16/m=5,n=1032/magnitudes",
                           "f32/m=5,n=1032,interleaved=0/magnitudes",
                           "bf16/m=3,n=515/specials",
                           "f16/m=3,n=520,interleaved=0/specials",
                           "bf16/m=1,n=1/normal",
                           "f16/m=5,n=7/normal",
                           "bf16/m=5,n=9,interleaved=0/normal",
                           "f16/m=5,n=12,interleaved=0/normal",
                           "bf16/m=301,n=20/normal",
                           "f16/m=2,n=2049/normal",
                           "bf16/m=2,n=8200,interleaved=0/normal",
                           "bf16/m=2,n=16391/normal",
                           "bf16/m=5,n=360,pad=8/normal",
                           "f16/m=5,n=360,interleaved=0,pad=1/normal",
                           "f32/m=5,n=360,stride.x=4096/normal",
                           "bf16/m=5,n=360,stride.y=1024/normal",
                           "bf16/m=5,n=360,offset.x=1/normal",
                           "f16/m=5,n=360,offset.x=2/normal",
                           "f16/m=5,n=360,interleaved=0,offset.y=1/normal",
                           "bf16/m=5,n=360,calls=3,graph=1/normal"})
    list.add(Suite::Smoke, "edge", rest);

  for (const int m : {1, 83, 1024}) {
    list.add(Suite::Standard, "typical", fmt::format("bf16/m={},n=2880/normal", m));
    list.add(Suite::Standard, "typical", fmt::format("bf16/m={},n=3072,{}/normal", m, deepseek));
  }
  list.add(Suite::Standard, "edge", "f16/m=65537,n=8/normal");
  list.add(Suite::Standard, "edge", "bf16/m=64,n=2880,calls=12/normal");
  sweep_rows(list, widths, {"", "interleaved=0"});

  for (const int m : {65535, 65536, 65537})
    list.add(Suite::Full, "huge", fmt::format("bf16/m={},n=9/normal", m));
  for (const char* tensor : {"x", "y"})
    list.add(Suite::Full, "huge", fmt::format("bf16/m=6,n=520,stride.{}=1073741832/normal", tensor));
  list.add(Suite::Full, "huge", "bf16/m=745655,n=2880/normal");  // x passes 2^32 elements.
}

}  // namespace

void add_cases(Op& op) {
  add_inputs(op);
  op.cases = is_clamped(op) ? list_clamped : list;
  op.bench_cases = {is_scaled(op) ? "bf16-e4m3fn/m=16384,n=8192/normal" : "bf16/m=16384,n=8192/normal"};
}

}  // namespace kassay::activation
