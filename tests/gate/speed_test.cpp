#include <doctest/doctest.h>

#include "kassay/compare/gate/speed.h"

namespace kassay::test {
namespace {

// Samples spread evenly over `spread`, around `seconds`.
Timing timing(double seconds, double spread, double copy_rate = 4e12) {
  Timing result;
  for (int i = -7; i <= 7; ++i) {
    result.seconds.push_back(seconds * (1 + spread * i / 14));
    result.copy_rates.push_back(copy_rate);
  }
  return result;
}

std::string answer(const Timing& after, bool gpu = true) {
  return name_of(compare_speed(timing(1, 0.01), after, 0.05, gpu));
}

TEST_CASE("steady times give a clear answer") {
  CHECK(answer(timing(1.10, 0.01)) == "slower");
  CHECK(answer(timing(1.03, 0.01)) == "same");
  CHECK(answer(timing(0.90, 0.01)) == "faster");
}

TEST_CASE("scattered times are too noisy to tell") {
  CHECK(answer(timing(1.10, 0.4)) == "too noisy to tell");
  CHECK(answer(timing(1.00, 0.4)) == "too noisy to tell");
  CHECK(answer(timing(1.10, 0.1)) == "slower");
  CHECK(answer(timing(1.10, 0.1), false) == "too noisy to tell");
}

TEST_CASE("a machine that slowed down as a whole is not the kernel's fault") {
  CHECK(answer(timing(1.2, 0.01, 4e12 / 1.2)) == "too noisy to tell");
  CHECK(answer(timing(1.5, 0.01, 4e12 / 1.2)) == "slower");
  CHECK(answer(timing(1.0, 0.01, 4e12 * 1.2)) == "same");
}

TEST_CASE("a fraction of a microsecond is not a slowdown") {
  CHECK(compare_speed(timing(2.9e-6, 0.001), timing(3.1e-6, 0.001), 0.05, true) == Speed::Same);
  CHECK(compare_speed(timing(2.9e-6, 0.001), timing(3.5e-6, 0.001), 0.05, true) == Speed::Slower);
}

TEST_CASE("one interrupted sample hides nothing on a GPU") {
  Timing after = timing(1.1, 0.01);
  after.seconds[3] = 50;
  CHECK(answer(after) == "slower");
}

}  // namespace
}  // namespace kassay::test
