// Whether a kernel got slower.
#pragma once

#include "kassay/compare/report/report.h"

namespace kassay {

enum class Speed : std::uint8_t { Same, Faster, Slower, TooNoisy };
std::string name_of(Speed speed);

// `threshold` is the relative change of time that counts. Off a GPU other programs disturb whole runs, so the
// ranges of all samples must part, and not only those of the middle half.
Speed compare_speed(const Timing& before, const Timing& after, double threshold, bool gpu);

}  // namespace kassay
