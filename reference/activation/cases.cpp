#include "kassay/reference/activation/cases.h"

#include <fmt/core.h>

#include <array>

#include "kassay/reference/cases/case_builder.h"
#include "kassay/reference/cases/patterns.h"
#include "kassay/reference/formats/codec.h"

namespace kassay::activation {
namespace {

bool is_gated(const Op& op) { return op.inputs.front().dims.back() == "2n"; }
bool is_scaled(const Op& op) { return op.find_tensor("scale") != nullptr; }

// Both take the flat index of the output.
using ValueAt = std::function<double(Index)>;
struct Halves {
  ValueAt gate, up;
  double scale;
};

// Each 8-bit code, the tie above it, and the 16-bit neighbours of that tie; then values past the largest
// code.
double around_codes(DType q, DType t, Index i) {
  constexpr std::array kPastMax{1.0, 1.02, 1.05, 1.125};
  const Index nudge = i / 256 % 4;
  const double value = decode(q, i % 256);
  if (!std::isfinite(value)) return (i % 512 < 256 ? 1 : -1) * format_of(q).max * kPastMax[i / 512 % 4];
  if (nudge == 0) return value;
  const double tie = value + std::copysign(Rounder(q).ulp(value) / 2, value);
  return tie + static_cast<double>(nudge - 2) * Rounder(t).ulp(tie);
}

Halves halves(const CaseBuilder& b) {
  const DType t = b.dtype("T");
  const Random g = b.random("gate"), u = b.random("up");
  const Index first_code = b.setting("part") * element_count(Shape{b.setting("m"), b.setting("n")});
  // Ordinary products reach about 10, so a few saturate.
  const double scale = is_scaled(b.op()) ? g.uniform(-1, 6, 12) / format_of(b.dtype("Q")).max : 1;
  const ValueAt normal_up = [u](Index i) { return u.normal(i); };

  if (b.pattern() == "every" || b.pattern() == "nonfinite") {
    const auto code = b.pattern() == "every" ? finite_code : nonfinite_code;
    return {[=](Index i) { return code(t, first_code + i); }, normal_up, scale};
  }
  if (b.pattern() == "magnitudes") {
    const auto spread = [t](Random random) {
      return [=](Index i) { return any_magnitude(t, random, i / 16) * random.fork(0).uniform(i, -1, 1); };
    };
    return {spread(g), spread(u), -scale};
  }
  if (b.pattern() == "specials") {
    const auto sprinkled = [t](Random random) {
      return [=](Index i) {
        return random.fork(0).below(i, 3) == 0 ? special_value(t, random, i) : random.normal(i);
      };
    };
    return {sprinkled(g), sprinkled(u), scale};
  }
  if (b.pattern() == "ties") {
    // silu(32) is 32 in fp32, and the scale is a power of two, so u reaches the cast as it is.
    return {[](Index) { return 32.0; }, [t, q = b.dtype("Q")](Index i) { return around_codes(q, t, i); }, 32};
  }
  return {{}, {}, scale};
}

void generate(CaseBuilder& b) {
  const Index n = b.setting("n");
  b.dim("m", b.setting("m"));
  b.dim("n", n);
  const Halves from = halves(b);
  b.fill("scale", each([scale = from.scale](Index) { return scale; }));
  if (!from.gate) {
    b.fill("x", normal_values(b.random("x"), 2));
  } else if (is_gated(b.op())) {
    b.fill("x",
           each([=](Index i) { return (i / n % 2 == 0 ? from.gate : from.up)(i / (2 * n) * n + i % n); }));
  } else {
    b.fill("x", each(from.gate));
  }
}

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

// Feed-forward widths of dense layers and of experts, whole and over 2 to 8 GPUs.
Axis widths(const Op& op) {
  const Axis::Group rarer =
      levels("n", {96,   192,  352,  384,  704,  1024,  1376,  1440,  2752,  3420,  4608, 4864,
                   5504, 6912, 8960, 9216, 9472, 12288, 13824, 18944, 21504, 25600, 28672});
  if (!is_gated(op))
    return {Axis::Role::Model, {levels("n", {768, 3072, 4304}), levels("n", {5120, 16384})}, rarer};
  return {Axis::Role::Model,
          {levels("n", {256, 512, 768, 1408, 1536}), levels("n", {1792, 2048, 2368, 2880, 3584, 4096}),
           levels("n", {7168, 8192, 11008, 14336})},
          rarer};
}

void list(CaseList& list) {
  const Op& op = list.op();
  list.vary(axis_of(Axis::Role::Batch, {"m=9"}));
  list.vary(widths(op));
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

}  // namespace

void add_cases(Op& op) {
  op.settings = {integer_knob("m", "4", "Rows."), integer_knob("n", "1024", "Columns of the output."),
                 integer_knob("part", "0", "Which run of m·n codes `every` and `nonfinite` take.", 0, 16383)};
  op.patterns = {{"normal", "Normal values with deviation 2."},
                 {"every", "Each finite code of T in turn.", "range"},
                 {"magnitudes", "Each run of 16 values has its own power of two, over all of T.", "range"},
                 {"specials", "NaN, infinities, zeros and extremes among normal values.", "specials"},
                 {"nonfinite", "Each NaN and infinity code of T in turn.", "specials"}};
  if (is_scaled(op))
    op.patterns.push_back({"ties", "Each fp8 code, each tie and its neighbours, and overflow."});
  op.generate = generate;
  op.cases = list;
  op.bench_cases = {is_scaled(op) ? "bf16-e4m3fn/m=16384,n=8192/normal" : "bf16/m=16384,n=8192/normal"};
}

}  // namespace kassay::activation
