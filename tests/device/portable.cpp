// What the portability header promises, on the emulators and on any GPU that is here.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "rig.h"

namespace kassay::device {
namespace {

// Small integers in no pattern, so that sums and products are exact.
std::vector<float> scrambled(int count, unsigned seed) {
  std::vector<float> values(count);
  for (float& value : values) {
    seed = seed * 1664525 + 1013904223;
    value = static_cast<float>(seed >> 25) - 64;
  }
  return values;
}

TEST_CASE("the matrix instruction gives the plain product, for each layout of its operands") {
  const std::vector<float> a = scrambled(256, 1);
  const std::vector<float> b = scrambled(256, 2);
  const std::vector<float> c = scrambled(4 * 256, 3);
  std::vector<float> expected = c;
  for (int i = 0; i < 4 * 256; ++i) {
    for (int k = 0; k < 16; ++k) expected[i] += 2 * a[i % 256 / 16 * 16 + k] * b[k * 16 + i % 16];
  }
  on_each_device([&](Rig& rig) {
    for (const kassay_dtype dtype : {KASSAY_F16, KASSAY_BF16}) {
      const kassay_tensor sum = rig.upload(c);
      REQUIRE(rig.call("multiply", {rig.upload(a), rig.upload(b), sum}, {{"dtype", double(dtype)}}) == "");
      CHECK(rig.download<float>(sum) == expected);
    }
  });
}

std::vector<float> run_exchange(Rig& rig, const std::vector<float>& x) {
  const kassay_tensor out = rig.upload(std::vector<float>(9 * x.size()));
  REQUIRE(rig.call("exchange", {rig.upload(x), out}) == "");
  return rig.download<float>(out);
}

TEST_CASE("shuffles and reductions span the target's wave") {
  on_each_device([](Rig& rig) {
    const int size = rig.is_amd() ? 64 : 32;
    const std::vector<float> x = scrambled(256, 4);
    const auto sum = [&](int first, int count) {
      return std::accumulate(&x[first], &x[first] + count, 0.0F);
    };
    std::vector<float> expected;
    for (int thread = 0; thread < 256; ++thread) {
      const int lane = thread % size;
      const int first = thread - lane;
      expected.insert(
          expected.end(),
          {x[first + (5 * lane + 3) % size], x[thread ^ (size / 2 + 1)], x[lane >= 3 ? thread - 3 : thread],
           x[lane + 3 < size ? thread + 3 : thread], sum(first, size), sum(thread / 8 * 8, 8), sum(0, 256),
           2 * sum(0, 256), *std::max_element(x.begin(), x.end())});
    }
    CHECK(run_exchange(rig, x) == expected);
  });
}

TEST_CASE("a maximum keeps NaN") {
  on_each_device([](Rig& rig) {
    for (const int position : {0, 77, 255}) {
      std::vector<float> x = scrambled(256, 5);
      x[position] = std::nanf("");
      const std::vector<float> out = run_exchange(rig, x);
      CHECK(std::isnan(out[8]));
      CHECK(std::isnan(out.back()));
    }
  });
}

TEST_CASE("a block can fill 64 KiB of dynamic shared memory by asynchronous copies") {
  constexpr int kCount = 16384;
  const std::vector<float> in = scrambled(kCount, 6);
  std::vector<float> expected(kCount);
  for (int i = 4; i < kCount; ++i) expected[kCount - 4 - i / 4 * 4 + i % 4] = in[i];
  on_each_device([&](Rig& rig) {
    const kassay_tensor out = rig.upload(in);
    REQUIRE(rig.call("reverse", {rig.upload(in), out}) == "");
    CHECK(rig.download<float>(out) == expected);
  });
}

std::string count(Rig& rig, const kassay_tensor& counts, double gx, double gy, double bx, double shared) {
  return rig.call("count", {counts}, {{"gx", gx}, {"gy", gy}, {"bx", bx}, {"shared", shared}});
}

TEST_CASE("every thread of a three-dimensional launch runs once") {
  on_each_device([](Rig& rig) {
    const kassay_tensor counts = rig.upload(std::vector<unsigned>(700 * 3 * 2));
    REQUIRE(count(rig, counts, 700, 3, 25, 0) == "");
    CHECK(rig.download<unsigned>(counts) == std::vector<unsigned>(700 * 3 * 2, 100 * 101 / 2));
  });
}

TEST_CASE("a launch past the target's limits is refused, and the device stays usable") {
  on_each_device([](Rig& rig) {
    const kassay_tensor counts = rig.upload(std::vector<unsigned>(2));
    const double shared = rig.is_amd() ? 64 * 1024 : 227 * 1024;
    CHECK(count(rig, counts, 0, 1, 1, 0) != "");
    CHECK(count(rig, counts, 0x1p32 + 1, 1, 1, 0) != "");
    CHECK(count(rig, counts, 1, 1, 257, 0) != "");
    CHECK(count(rig, counts, 1, 1, 1, 1 << 20) != "");
    const bool emulated = rig.device->info().name.starts_with("emu:");
    if (emulated || !rig.is_amd()) CHECK(count(rig, counts, 1, 65536, 1, 0) != "");
    if (emulated) CHECK(count(rig, counts, 1, 1, 1, shared + 1) != "");
    if (emulated && rig.is_amd()) CHECK(count(rig, counts, 0x1p24, 1, 256, 0) != "");
    CHECK(count(rig, counts, 1, 1, 256, emulated ? shared : 64 * 1024) == "");
    CHECK(rig.download<unsigned>(counts) == std::vector<unsigned>(2, 1024 * 1025 / 2));
  });
}

}  // namespace
}  // namespace kassay::device
