#include "kassay/compare/gate/speed.h"

#include <algorithm>
#include <array>

namespace kassay {
namespace {

struct Range {
  double low, middle, high;
};

Range range_of(std::vector<double> samples, bool quartiles) {
  std::ranges::sort(samples);
  const std::size_t dropped = quartiles ? samples.size() / 4 : 0;
  return {samples[dropped], samples[samples.size() / 2], samples[samples.size() - 1 - dropped]};
}

Range ratio(const Range& after, const Range& before) {
  return {after.low / before.high, after.middle / before.middle, after.high / before.low};
}

}  // namespace

std::string name_of(Speed speed) {
  constexpr std::array kNames{"same", "faster", "slower", "too noisy to tell"};
  return kNames.at(static_cast<std::size_t>(speed));
}

Speed compare_speed(const Timing& before, const Timing& after, double threshold, bool gpu) {
  // Between runs on an H200, the time of a launch moved by 0.2 µs while each run's samples agreed.
  constexpr double kLeastSeconds = 0.4e-6;
  const double limit = 1 + std::max(threshold, kLeastSeconds / before.median_seconds());
  const Range time = ratio(range_of(after.seconds, gpu), range_of(before.seconds, gpu));
  // If the copy changed too, the machine did. A change must show both with and without allowing for that.
  const double machine = ratio(range_of(before.copy_rates, gpu), range_of(after.copy_rates, gpu)).middle;
  if (time.low / std::max(machine, 1.0) > limit) return Speed::Slower;
  if (time.high / std::min(machine, 1.0) < 1 / limit) return Speed::Faster;
  const bool within = time.middle <= limit && time.middle >= 1 / limit;
  return within && time.high / time.low <= limit * limit ? Speed::Same : Speed::TooNoisy;
}

}  // namespace kassay
