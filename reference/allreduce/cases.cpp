#include "kassay/reference/allreduce/cases.h"

#include <fmt/core.h>

#include <array>

#include "kassay/reference/allreduce/shared_cases.h"
#include "kassay/reference/core/case_builder.h"
#include "kassay/reference/core/patterns.h"

namespace kassay::allreduce {
namespace {

// A generator of x from a function of its flat index and of the position within a rank's slice.
template <class ValueAt>
Generator by_position(Index size, ValueAt value_at) {
  return each([=](Index i) { return value_at(i, i % size); });
}

Generator addends(const CaseBuilder& b) {
  const DType t = b.dtype("T");
  const Index world = b.setting("ranks"), size = element_count(Shape{b.setting("m"), b.setting("n")});
  const Random x = b.random("x"), where = b.random("where");

  if (b.pattern() == "integers") {
    // Eight of them stay within bf16's 8 bits.
    return each([=](Index i) { return static_cast<double>(x.below(i, 63) - 31); });
  }
  if (b.pattern() == "one-sign") {
    return by_position(size, [=](Index i, Index at) { return where.sign(at) * x.uniform(i, 0.5, 2); });
  }
  if (b.pattern() == "magnitudes") {
    return by_position(
        size, [=](Index i, Index at) { return any_magnitude(t, where, at / 16) * x.uniform(i, -1, 1); });
  }
  if (b.pattern() == "cancelling") {
    // The pair is so large that adding anything to it rounds, even in fp32.
    const double large = t == DType::F16 ? 0x1p14 : 0x1p20;
    return by_position(size, [=](Index i, Index at) {
      const Index turn = (i / size + where.below(at, world)) % world;
      const Index partner = 1 + where.fork(0).below(at, world - 1);
      if (at % 2 == 1 || (turn != 0 && turn != partner)) return x.normal(i);
      return (turn == 0 ? large : -large) * where.fork(1).uniform(at, 1, 2);
    });
  }
  if (b.pattern() == "zeros") {
    const double tiny = format_of(t).min_subnormal();
    return by_position(size, [=](Index i, Index at) {
      const std::array values{-0.0, -0.0, 0.0, -tiny, x.normal(i), x.normal(i)};
      // Alone, in pairs and in whole packs; then on every rank at once.
      const Index run = std::array{i, i / 2, i / 8, at / 8}[at / 64 % 4];
      return values[where.below(run, values.size())];
    });
  }
  if (b.pattern() == "specials") {
    return each(
        [=](Index i) { return where.below(i, 2 * world) == 0 ? special_value(t, x, i) : x.normal(i); });
  }
  return normal_values(x);
}

void generate(CaseBuilder& b) {
  b.dim("W", b.setting("ranks"));
  b.dim("m", b.setting("m"));
  b.dim("n", b.setting("n"));
  b.fill("x", addends(b));
}

void list_values(DTypeTurns& cases) {
  for (const int ranks : {2, 4, 6, 8}) {
    cases.each(Suite::Smoke, "typical", fmt::format("ranks={},m=2,n=2880/normal", ranks));
  }
  for (const int ranks : {2, 3, 4, 6, 8}) {
    cases.next(Suite::Smoke, "edge", fmt::format("ranks={},m=3,n=1031/integers", ranks));
  }
  for (const char* rest :
       {"ranks=2,m=2,n=2056/magnitudes", "ranks=4,m=5,n=2056/magnitudes", "ranks=8,m=4,n=4096/one-sign",
        "ranks=6,m=3,n=3584/cancelling", "ranks=4,m=2,n=1024/zeros", "ranks=2,m=1,n=515/specials",
        "ranks=4,m=3,n=515/specials"}) {
    cases.each(Suite::Smoke, "edge", rest);
  }
  for (const int ranks : {2, 3, 4, 6, 8}) {
    for (const char* pattern : {"integers", "one-sign", "magnitudes", "cancelling", "zeros", "specials"}) {
      cases.next(Suite::Standard, "edge", fmt::format("ranks={},m=67,n=4224/{}", ranks, pattern));
    }
  }
}

void list_sizes(DTypeTurns& cases) {
  // Around a pack, a pack for each rank, and a block of packs.
  for (const char* size :
       {"ranks=2,m=1,n=1", "ranks=8,m=1,n=1", "ranks=8,m=1,n=7", "ranks=4,m=1,n=9", "ranks=8,m=1,n=56",
        "ranks=8,m=1,n=64", "ranks=8,m=1,n=72", "ranks=6,m=1,n=47", "ranks=5,m=7,n=41", "ranks=7,m=1,n=4095",
        "ranks=4,m=1,n=4097", "ranks=2,m=301,n=24", "ranks=4,m=301,n=23", "ranks=8,m=9,n=768",
        "ranks=2,m=3,n=16391"}) {
    cases.next(Suite::Smoke, "edge", fmt::format("{}/normal", size));
  }
  // Either side of the sizes at which libraries go from one shot to two.
  for (const auto& [ranks, kib] : {std::pair{4, 160}, {4, 512}, {6, 256}, {8, 80}, {8, 256}}) {
    for (const int past : {-8, 0, 1, 8}) {
      cases.add(Suite::Standard, "edge",
                fmt::format("bf16/ranks={},m=1,n={}/normal", ranks, kib * 512 + past));
    }
  }
  cases.add(Suite::Smoke, "edge", "f32/ranks=4,m=1,n=131077/normal");
  cases.add(Suite::Smoke, "edge", "f32/ranks=6,m=17,n=3877,calls=2/normal");
  cases.next(Suite::Standard, "edge", "ranks=8,m=3,n=1000003/normal");
  cases.add(Suite::Standard, "typical", "bf16/ranks=8,m=2048,n=8192/normal");
  cases.add(Suite::Standard, "typical", "f16/ranks=2,m=2048,n=7168/normal");
  cases.add(Suite::Full, "huge", "bf16/ranks=2,m=1,n=2147483656/normal");
}

void list(CaseList& list) {
  DTypeTurns cases(list);
  list_values(cases);
  list_sizes(cases);
  list_shared_cases(cases);
}

}  // namespace

void add_sum_cases(Op& op) {
  op.settings = shape_settings();
  op.patterns = {
      {"normal", "Normal values."},
      {"integers", "Integers so small that their sum is exact in any order, even in bf16."},
      {"one-sign", "An element's terms share their sign, so a biased rounding adds up."},
      {"magnitudes", "Each run of 16 elements has its own power of two, over all of T.", "range"},
      {"cancelling", "Two large terms cancel, which shows the order and the accumulator.", "range"},
      {"zeros", "Negative zeros and subnormals, which some kernels take for \"not yet written\"."},
      {"specials", "NaN, infinities, zeros and extremes among normal values.", "specials"}};
  op.generate = generate;
  op.cases = list;
  op.bench_cases = {"bf16/ranks=8,m=128,n=8192/normal", "bf16/ranks=8,m=2048,n=8192/normal"};
}

}  // namespace kassay::allreduce
