#include "kassay/reference/mla/places.h"

#include <memory>

#include "kassay/reference/mla/batch.h"

namespace kassay::mla {

Landmarks merge_landmarks(const Problem& /*problem*/) {
  return {{{"tokens", "token"}, {"H", "head"}, {"S", "split"}, {"Dv", "column"}}};
}

Landmarks attention_landmarks(const Problem& problem) {
  const auto batch = std::make_shared<const Batch>(problem);
  const bool causal = problem.parameters.flag("causal");
  const auto where = [batch](const char* phrase, auto test) {
    return Subset{"tokens", phrase, [batch, test](Index token) {
                    return token < batch->tokens() &&
                           test(batch->sequences()[batch->sequence_of(token)], token);
                  }};
  };
  const Index page = batch->page_size();
  Landmarks landmarks = merge_landmarks(problem);
  landmarks.numberings.push_back({"tokens", "sequence", [batch](Index token) {
                                    return token < batch->tokens() ? batch->sequence_of(token) : -1;
                                  }});
  landmarks.subsets = {
      where("tokens that see no key", [=](const Sequence& s, Index t) { return s.visible(t, causal) == 0; }),
      where("tokens that the causal mask limits",
            [=](const Sequence& s, Index t) { return s.visible(t, causal) < s.keys; }),
      where("sequences whose last page is partly filled",
            [=](const Sequence& s, Index) { return s.keys % page != 0; }),
      where("sequences of more than one page", [=](const Sequence& s, Index) { return s.keys > page; })};
  return landmarks;
}

}  // namespace kassay::mla
