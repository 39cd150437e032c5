#include "kassay/reference/cases/sweep.h"

#include <algorithm>

#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

std::string id_of_levels(const Axis::Group& levels) {
  std::string type, codes, pattern;
  std::vector<std::string> settings, tensors;
  for (const std::string& level : levels) {
    for (const std::string& part : split(level, ',')) {
      if (part.starts_with("with=")) {
        tensors.push_back(part.substr(5));
      } else if (part.find('=') != std::string::npos) {
        settings.push_back(part);
      } else {
        (part.starts_with('/') ? pattern : part.starts_with('-') ? codes : type) = part;
      }
    }
  }
  if (!tensors.empty()) settings.push_back("with=" + join(tensors, "+"));
  return type + codes + "/" + join(settings, ",") + pattern;
}

}  // namespace

void sweep(CaseList& list, const std::vector<Axis::Group>& each, const std::vector<Axis::Group>& in_turn) {
  using Level = const std::string*;
  std::map<std::pair<Level, Level>, Index> meetings;  // A level meets itself whenever it is used.
  std::size_t count = 1;
  for (const Axis::Group& group : each) count *= group.size();
  for (std::size_t i = 0; i < count; ++i) {
    std::vector<Level> chosen;
    std::size_t run = count;
    for (const Axis::Group& group : each) {
      run /= group.size();
      chosen.push_back(&group[i / run % group.size()]);
    }
    for (const Axis::Group& group : in_turn) {
      const auto staleness = [&](const std::string& level) {
        Index met = 0;
        for (const Level other : chosen) met += meetings[{other, &level}];
        return std::pair(met, meetings[{&level, &level}]);
      };
      chosen.push_back(&*std::ranges::min_element(group, {}, staleness));
      for (const Level other : chosen) ++meetings[{other, chosen.back()}];
    }
    Axis::Group levels;
    for (const Level level : chosen) levels.push_back(*level);
    list.add(Suite::Standard, kCrossed, id_of_levels(levels));
  }
}

}  // namespace kassay
