// Whether a name in a file may have been meant for one that kassay knows.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace kassay {

enum class Likeness : std::uint8_t {
  None,
  Related,   // "is_causal" or "casual" for "causal", "offset" for "weight_offset": it may well be another
             // thing
  Misspelt,  // "weight_ofset": too long a name to come that near by chance
  Same       // but for case and punctuation: "Y", "weightOffset"
};

Likeness likeness(std::string_view found, std::string_view known);
// "layers..norm" of "layers.12.norm"
std::string without_digits(std::string name);
// As y2, y.1 and rank1_y are of y, but not y_ref or y_fp32.
bool is_numbered_copy(std::string_view found, std::string_view known);

}  // namespace kassay
