// Numbers as a diagnosis writes them.
#pragma once

#include <string>

#include "kassay/reference/formats/tensor.h"

namespace kassay::diagnosis {

// "1028", "65,536"
inline std::string with_commas(Index count) {
  std::string text = std::to_string(count);
  if (count < 10000) return text;
  for (Index at = std::ssize(text) - 3; at > 0; at -= 3) text.insert(at, ",");
  return text;
}

}  // namespace kassay::diagnosis
