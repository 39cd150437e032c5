// The words in which a diagnosis says where the wrong elements of an output lie.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "kassay/reference/formats/tensor.h"

namespace kassay {

// Numbers the positions along a dimension. It gives "sequence 2 only", "from chunk 3 on" and the like.
struct Numbering {
  std::string dim;   // as the outputs declare it: "tokens"
  std::string noun;  // singular: "sequence"
  // Negative for a position that has no number. Without it the noun names the dimension itself: H is "head".
  std::function<Index(Index position)> number;
};

// The positions along a dimension that have something in common.
struct Subset {
  std::string dim;
  std::string phrase;  // "sequences whose last page is partly filled"
  std::function<bool(Index position)> contains;
};

// The diagnosis uses each one that fits the wrong elements. The nouns of m, n and W need no entry.
struct Landmarks {
  std::vector<Numbering> numberings;
  std::vector<Subset> subsets;
};

}  // namespace kassay
