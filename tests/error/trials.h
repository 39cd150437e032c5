// Right fp32 code at its worst, and a tally of how much of a rule's interval it needs.
#pragma once

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

#include "kassay/reference/cases/random.h"
#include "kassay/reference/error/matrix_unit.h"
#include "kassay/reference/error/rules.h"

namespace kassay::test {

// A seeded stream.
class Draws {
 public:
  explicit Draws(const char* name) : random_(Random(1).fork(name)) {}

  double uniform(double lo, double hi) { return random_.uniform(next_++, lo, hi); }
  double normal() { return random_.normal(next_++); }
  Index below(Index bound) { return random_.below(next_++, bound); }
  int sign() { return below(2) == 0 ? -1 : 1; }
  // Positive, and log-uniform from 2^lowest to 2^highest.
  float size(double lowest, double highest) {
    return static_cast<float>(std::exp2(uniform(lowest, highest)));
  }
  float number(double lowest, double highest) { return static_cast<float>(sign()) * size(lowest, highest); }
  std::vector<double> normals(Index count, DType type, double mean = 0) {
    std::vector<double> values(count);
    for (double& value : values) value = round_to(type, mean + normal());
    return values;
  }

 private:
  Random random_;
  Index next_ = 0;
};

// What a function that is good to |steps| ULP may give: so many fp32 steps from the correctly rounded result.
inline float off_by(double exact, int steps) {
  auto result = static_cast<float>(exact);
  for (int i = 0; i < std::abs(steps); ++i)
    result = std::nextafter(result, steps < 0 ? -HUGE_VALF : HUGE_VALF);
  return result;
}

inline float flush(float x) { return std::fabs(x) < 0x1p-126F ? 0 : x; }

// __expf: a rounded product, and an exp2 that is 2 ULP off in `direction`.
inline float fast_exp(float x, int direction) {
  const double power = std::exp2(static_cast<double>(x * std::numbers::log2e_v<float>));
  return power < 0x1p-126 ? 0 : flush(off_by(power, 2 * direction));
}

inline float fast_divide(float a, float b, int direction) {
  return a == 0 ? 0 : off_by(static_cast<double>(a) / b, 2 * direction);
}

// Adds exact products to an accumulator as `unit` does.
inline double on_unit(const MatrixUnit& unit, const std::vector<double>& products, double sum = 0) {
  for (std::size_t first = 0; first < products.size(); first += unit.products) {
    std::vector<double> terms{sum};
    for (std::size_t k = first; k < std::min(first + unit.products, products.size()); ++k)
      terms.push_back(products[k]);
    double largest = 0;
    for (const double term : terms) largest = std::max(largest, std::fabs(term));
    if (largest == 0) continue;
    const double last_bit = std::ldexp(1, std::ilogb(largest) - unit.kept_bits);
    sum = 0;
    for (const double term : terms) sum += std::trunc(term / last_bit) * last_bit;
    sum = round_to(DType::F32, sum, Rounding::Truncate);
  }
  return sum;
}

inline Value row_of(const std::vector<double>& numbers) {
  return Value::given(numbers, {1, std::ssize(numbers)});
}

// Tests a rule both ways.
class Trials {
 public:
  void add(Interval legal, double got) {
    ++count_;
    if (!(legal.lo <= got && got <= legal.hi) && outside_++ == 0) {
      CAPTURE(legal.exact - legal.lo);
      CAPTURE(legal.hi - legal.exact);
      CAPTURE(got - legal.exact);
      FAIL_CHECK("right code leaves the interval around ", legal.exact);
    }
    const double room = std::max(legal.hi - legal.exact, legal.exact - legal.lo);
    // A flush reaches the end of any interval.
    if (room > 0 && got != 0) reach_ = std::max(reach_, std::fabs(got - legal.exact) / room);
  }
  void add(const Value& legal, double got) { add(legal[0], got); }

  // No result was outside, and one needed this share of its interval.
  void need(double share) const {
    CHECK(count_ > 0);
    CHECK(outside_ == 0);
    CHECK(reach_ >= share);
  }

 private:
  Index count_ = 0, outside_ = 0;
  double reach_ = 0;
};

// Tests a noise model both ways.
class NoiseTrials {
 public:
  void add(const Value& predicted, Index i, double got) {
    const Noise noise = predicted.noise(i);
    if (!(noise.variance() > 0 && noise.variance() < kInfinity)) return;
    const double error = got - predicted[i].exact;
    squares_ += error * error / (noise.variance() + noise.drift * noise.drift);
    ++count_;
  }

  // The errors' RMS is at most the predicted one, give or take the sample, and at least this share of it.
  void need(double share) const {
    REQUIRE(count_ >= 500);
    const double rms = std::sqrt(squares_ / count_);
    CHECK(rms <= 1.1);
    CHECK(rms >= share);
  }

 private:
  double squares_ = 0, count_ = 0;
};

inline constexpr int kTrials = 4000;

}  // namespace kassay::test
