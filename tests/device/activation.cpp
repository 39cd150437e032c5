// The activation kernels' own accuracy and addressing. `verify` judges every dtype against the
// oracles.
#include <bit>
#include <cmath>
#include <cstdlib>

#include "rig.h"

namespace kassay::device {
namespace {

kassay_tensor matrix(const char* name, void* data, std::int64_t m, std::int64_t n, std::int64_t stride) {
  return {name, data, KASSAY_F32, 2, {m, n}, {stride, 1}};
}

// In units of 2^-24·|x|, over finite normal inputs of both signs: every 4099th, or every one from 2^-12
// to 16.
double worst_error(Rig& rig, const char* op, double (*exact)(double)) {
  std::vector<float> x;
  const auto add = [&](std::uint32_t bits) {
    x.insert(x.end(), {std::bit_cast<float>(bits), -std::bit_cast<float>(bits)});
  };
  for (std::uint32_t bits = 0x02000000; bits < 0x7F800000; bits += 4099) add(bits);
  const bool is_long = std::getenv("KASSAY_LONG_TESTS") != nullptr;
  if (is_long) {
    for (std::uint32_t bits = 0x3D800000; bits < 0x41000000; ++bits) add(bits);
  }
  const kassay_tensor both = rig.upload(x);
  const std::int64_t n = both.shape[0];
  REQUIRE(rig.call(op, {matrix("x", both.data, 1, n, n), matrix("y", both.data, 1, n, n)}) == "");
  const std::vector<float> y = rig.download<float>(both);
  rig.memory.clear();
  double worst = 0;
  for (std::int64_t i = 0; i < n; ++i) {
    if (!std::isfinite(y[i])) FAIL(std::string(op), "(", x[i], ") is ", y[i]);
    worst = std::fmax(worst, std::abs((y[i] - exact(x[i])) / x[i]) * 0x1p24);
  }
  if (is_long) MESSAGE(std::string(op), ": ", worst);
  return worst;
}

TEST_CASE("activations are within a few roundings of f64") {
  on_each_device(
      [](Rig& rig) {
        // 2 ULP of exp2 on a value under 1/2, the fit and its evaluation, and the last rounding.
        CHECK(worst_error(rig, "gelu", [](double x) { return x / 2 * std::erfc(-x / std::sqrt(2.0)); }) < 3);
        // One each for the sum, the reciprocal and the product, and the exponential's share.
        CHECK(worst_error(rig, "silu", [](double x) { return x / (1 + std::exp(-x)); }) < 4);
        CHECK(worst_error(rig, "gelu_quick", [](double x) { return x / (1 + std::exp(-1.702 * x)); }) < 4);
        CHECK(worst_error(rig, "gelu_tanh", [](double x) {
                return x / 2 * (1 + std::tanh(std::sqrt(2 / std::acos(-1.0)) * (x + 0.044715 * x * x * x)));
              }) < 4);
      },
      Rig::Kernels::kBuiltIn);
}

// From 64 up silu(x) is x, so the result is an exact product.
void check_addressing(Rig& rig, std::int64_t m, std::int64_t n, std::int64_t gap, std::int64_t offset) {
  INFO(m, " rows of ", n, ", gap ", gap, ", offset ", offset);
  std::vector<float> x(offset + m * (2 * n + gap));
  for (std::size_t i = 0; i < x.size(); ++i) x[i] = static_cast<float>(64 + i % 1021);
  std::vector<float> expected(offset + m * (n + gap) + 8, -1);
  const kassay_tensor in = rig.upload(x);
  const kassay_tensor out = rig.upload(expected);
  for (std::int64_t row = 0; row < m; ++row) {
    const float* from = &x[offset + row * (2 * n + gap)];
    for (std::int64_t i = 0; i < n; ++i) expected[offset + row * (n + gap) + i] = from[i] * from[n + i];
  }
  REQUIRE(rig.call("silu_and_mul", {matrix("x", static_cast<float*>(in.data) + offset, m, 2 * n, 2 * n + gap),
                                    matrix("y", static_cast<float*>(out.data) + offset, m, n, n + gap)}) ==
          "");
  CHECK(rig.download<float>(out) == expected);
}

TEST_CASE("a gated activation writes exactly its elements at any size and alignment") {
  on_each_device(
      [](Rig& rig) {
        for (const std::int64_t n : {1, 3, 4, 36, 1023, 2048, 2052, 5001}) {
          check_addressing(rig, 5, n, 0, 0);
          check_addressing(rig, 5, n, 3, 1);
        }
        check_addressing(rig, 0, 8, 0, 0);
        check_addressing(rig, 70001, 2, 1, 0);
      },
      Rig::Kernels::kBuiltIn);
}

TEST_CASE("the scaled activation divides, clamps to qmax and keeps NaN") {
  // silu(64) · second half / 128, in bf16: 2, -3, 1024, NaN, 0, -Inf, 0.5, 4 and, for the tail, -2.
  std::vector<std::uint16_t> x(9, 0x4280);
  x.insert(x.end(), {0x4000, 0xC040, 0x4480, 0x7FC0, 0, 0xFF80, 0x3F00, 0x4080, 0xC000});
  const std::vector<std::pair<kassay_dtype, std::vector<std::uint8_t>>> codes{
      {KASSAY_E4M3FNUZ, {0x40, 0xC4, 0x7E, 0x80, 0, 0xFE, 0x30, 0x48, 0xC0}},
      {KASSAY_E5M2FNUZ, {0x40, 0xC2, 0x5F, 0x80, 0, 0xDF, 0x38, 0x44, 0xC0}}};
  on_each_device(
      [&](Rig& rig) {
        kassay_tensor scale = rig.upload(std::vector<float>{128});
        scale.name = "scale";
        for (const auto& [dtype, expected] : codes) {
          const kassay_tensor y = rig.upload(std::vector<std::uint8_t>(9));
          REQUIRE(rig.call("scaled_silu_and_mul",
                           {{"x", rig.upload(x).data, KASSAY_BF16, 2, {1, 18}, {18, 1}},
                            scale,
                            {"y", y.data, dtype, 2, {1, 9}, {9, 1}}},
                           {{"qmax", 224}}) == "");
          CHECK(rig.download<std::uint8_t>(y) == expected);
        }
      },
      Rig::Kernels::kBuiltIn);
}

TEST_CASE("activations reach rows past 65,535 blocks and offsets past 2^32") {
  on_each_device(
      [](Rig& rig) {
        // The input repeats one row. A GPU gets the many rows; the emulator, whose memory is sparse, the far
        // one.
        const kassay_tensor x = rig.upload(std::vector<float>(4, 100));
        const std::int64_t m = rig.device->info().emulated ? 2 : 65536 * 128 + 3;
        const std::int64_t stride = rig.device->info().emulated ? (std::int64_t{1} << 32) + 1 : 2;
        const Memory y = rig.device->allocate(((m - 1) * stride + 1) * sizeof(float));
        REQUIRE(rig.call("gelu", {matrix("x", x.data, m, 1, 0), matrix("y", y.get(), m, 1, stride)}) == "");
        CHECK(rig.download<float>({.data = y.get() + (m - 1) * stride * sizeof(float), .shape = {1}})[0] ==
              100);

        kassay_tensor strided = matrix("x", x.data, 1, 2, 4);
        strided.strides[1] = 2;
        CHECK(rig.call("gelu", {strided, matrix("y", y.get(), 1, 2, 2)}) == "the inner stride is not 1");
      },
      Rig::Kernels::kBuiltIn);
}

}  // namespace
}  // namespace kassay::device
