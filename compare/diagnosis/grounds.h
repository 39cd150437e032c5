// What a diagnosis is made of. It is kept in parts, since the rest of a run may withdraw a cause or supply
// one.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace kassay {

// What one case says of a cause.
enum class Stance : std::uint8_t {
  Predicts,    // The cause gives the wrong values.
  Suggests,    // The output passes with it and looks like it, which is no proof.
  Fits,        // The output passes with it.
  Silent,      // What is wrong here is another fault's doing.
  Contradicts  // The output is not what the cause would give.
};

struct Cause {
  std::string key;  // the same in every case: "bug:eps-ignored", "parameter:eps=1e-06"
  Stance stance = Stance::Silent;
  std::string sentence;    // if it predicts or suggests
  std::string instead_of;  // the case's own value of what the cause replaces

  [[nodiscard]] bool is_offered() const { return stance <= Stance::Suggests; }
  [[nodiscard]] bool fits() const { return stance <= Stance::Fits; }
};

// A case beyond the run's list, made up to test when a failure occurs.
struct Variation {
  std::string id;
  bool fails = false;  // in the same way; otherwise it passed
};

struct Grounds {
  std::vector<Cause> causes;
  std::string description;  // of the wrong values, for when no cause is named
  std::vector<Variation> variations;

  [[nodiscard]] bool empty() const { return causes.empty() && description.empty() && variations.empty(); }
  // Null if the case has not been held against that cause.
  [[nodiscard]] const Cause* find(std::string_view key) const;
};

inline constexpr const char* kNothingFits = "No known convention, allowance, parameter or bug fits.";

// A sentence a line. Those that name a cause begin with "Matches". `otherwise` ends a diagnosis that has no
// cause to offer.
std::string word_diagnosis(const Grounds& grounds, const std::string& otherwise = kNothingFits);

}  // namespace kassay
