// Functions in f64 with no branch and no call, so that a loop over them vectorises. They give the same bits
// at every width and with every libm.
#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numbers>

namespace kassay::elementary {

// Σ c[k]·x^k. The even and the odd terms make two chains, which a processor runs side by side.
template <std::size_t N>
[[gnu::always_inline]] inline double polynomial(const std::array<double, N>& c, double x) {
  const double square = x * x;
  std::array<double, 2> sums{};
  sums[(N - 1) % 2] = c[N - 1];
  sums[N % 2] = c[N - 2];
#pragma GCC unroll 16
  for (std::size_t done = 2; done < N; ++done) {
    const std::size_t k = N - 1 - done;
    sums[k % 2] = std::fma(sums[k % 2], square, c[k]);
  }
  return std::fma(sums[1], x, sums[0]);
}

// Within 2^-52 of its value, or one subnormal step. It overflows and underflows as IEEE 754 says.
[[gnu::always_inline]] inline double exp(double x) {
  constexpr double kLn2Rest = 0x1.abc9e3b39803fp-56;
  constexpr double kShifter = 0x1.8p52 + 1023;  // A sum with it has a biased exponent in its last bits.
  // Taylor's series from r² on. The first term left out is below 2^-57.
  constexpr auto kSeries = [] {
    std::array<double, 12> c{};
    double factorial = 1;
    for (std::size_t k = 0; k < c.size(); ++k) c[k] = 1 / (factorial *= static_cast<double>(k + 2));
    return c;
  }();
  x = x < -750 ? -750 : x;
  x = x > 750 ? 750 : x;
  // x = k·ln 2 + r, with |r| ≤ ln 2 / 2.
  const double whole = std::fma(x, std::numbers::log2e, kShifter), k = whole - kShifter;
  const double r = std::fma(k, -kLn2Rest, std::fma(k, -std::numbers::ln2, x));
  // 2^k may be out of range, so it comes in two halves.
  const auto half = std::bit_cast<std::uint64_t>(std::fma(k, 0.5, kShifter));
  const std::uint64_t rest = std::bit_cast<std::uint64_t>(whole) - half + 1023;
  return (1 + std::fma(r * r, polynomial(kSeries, r), r)) * std::bit_cast<double>(half << 52) *
         std::bit_cast<double>(rest << 52);
}

[[gnu::always_inline]] inline double logistic(double x) { return 1 / (1 + exp(-x)); }

// Φ(x) = (1 + erf(x/√2)) / 2. For an fp32 x it is within 2^-49 of its value, however small that is, or one
// subnormal step. For any other the rounding of x² adds x²·2^-54.
[[gnu::always_inline]] inline double normal_distribution(double x) {
  // Φ(-t)·exp(t²/2) on [0, 39], as a quotient that was fitted by least squares in 60 digits. With these
  // coefficients it misses by 1.3e-16 of its value. Past 39, Φ(-t) is 0 in f64.
  constexpr std::array kAbove{0.5,
                              0.7738770188185576,
                              0.5925833543465425,
                              0.28827566921597936,
                              0.09721939962962527,
                              0.023473965769901045,
                              0.00405734706364295,
                              0.00048572193520123356,
                              3.6819723479652605e-05,
                              1.3658849016017492e-06};
  constexpr std::array kBelow{1.0,
                              2.345638598439975,
                              2.5567155316118413,
                              1.709657408514483,
                              0.7790398916300403,
                              0.2536785579029595,
                              0.06005118356659822,
                              0.010262554217898777,
                              0.001220948102308523,
                              9.229335993592929e-05,
                              3.4237657142574973e-06};
  const double t = std::fabs(x) > 39 ? 39 : std::fabs(x);
  const double tail = polynomial(kAbove, t) / polynomial(kBelow, t) * exp(t * t * -0.5);
  return x < 0 ? tail : 1 - tail;
}

}  // namespace kassay::elementary
