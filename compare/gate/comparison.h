// What the gate found when it compared a run with a baseline.
#pragma once

#include <string>
#include <vector>

#include "kassay/reference/formats/tensor.h"

namespace kassay {

struct Change {
  std::string rule;  // failed, declined, missing, lost, conventions, rounding, noise, bias, bits or speed
  std::string op;
  std::string subject;  // a case id, or the op where the evidence is from many cases
  std::string message;
  std::string before, after;  // what changed, in a few words each
  std::string accept;  // Of a regression that is no failure: the line of --accept that would let it through.
  std::string reason;  // Of an accepted one: why it is intended.

  [[nodiscard]] bool is_of_whole_op() const { return subject == op; }
  bool operator==(const Change&) const = default;
};

struct SpeedChange {
  std::string id;
  std::string answer;  // same, faster, slower or too noisy to tell
  double ratio = 1;    // of the median times, new over old
};

struct Comparison {
  std::string baseline;  // its path
  Index compared = 0;    // cases: by time in a benchmark, by bits with --bitwise, else by status
  std::vector<Change> regressions, accepted, improvements;
  std::vector<std::string> unmatched;  // entries of --accept that accepted nothing
  std::vector<std::string> added;      // passing cases that the baseline lacks
  std::vector<std::string> left_out;   // what could not be compared, and why
  std::vector<SpeedChange> speeds;
};

}  // namespace kassay
