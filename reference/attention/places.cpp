#include "kassay/reference/attention/places.h"

#include <memory>

#include "kassay/reference/attention/batch.h"

namespace kassay::attention {

Landmarks merge_landmarks(const Problem& /*problem*/) {
  return {{{"tokens", "token"}, {"H", "head"}, {"S", "split"}, {"Dv", "column"}}};
}

Landmarks attention_landmarks(const Problem& problem) {
  const auto batch = std::make_shared<const Batch>(problem);
  const Mask mask = batch->mask();
  const Paging paging = paging_of(*problem.op);
  // Without pages all sequences are alike, and Lq numbers the tokens of the first.
  const char* tokens = paging == Paging::None ? "Lq" : "tokens";
  const auto where = [=](const char* phrase, auto test) {
    return Subset{tokens, phrase, [batch, test](Index token) {
                    return token < batch->tokens() &&
                           test(batch->sequences()[batch->sequence_of(token)], token);
                  }};
  };
  Landmarks landmarks = merge_landmarks(problem);
  if (!is_latent(*problem.op)) landmarks.numberings.push_back({"Hq", "head"});
  if (batch->group() > 1 && batch->kv_heads() > 1)
    landmarks.numberings.push_back({"Hq", "group", [batch](Index head) { return head / batch->group(); }});
  landmarks.subsets = {where("tokens that see no key",
                             [=](const Sequence& s, Index t) { return s.visible(t, mask).end == 0; }),
                       where("tokens that the causal mask limits",
                             [=](const Sequence& s, Index t) { return s.visible(t, mask).end < s.keys; }),
                       where("tokens that the window limits",
                             [=](const Sequence& s, Index t) { return s.visible(t, mask).begin > 0; })};
  if (paging == Paging::None) {
    landmarks.numberings.insert(landmarks.numberings.end(), {{"B", "sequence"}, {"Lq", "token"}});
  } else if (paging == Paging::Slots) {
    landmarks.subsets.push_back(
        where("tokens that have an index of -1",
              [all = problem.dim("topk")](const Sequence& s, Index) { return s.keys < all; }));
  } else {
    const Index page = batch->page_size();
    landmarks.numberings.push_back({"tokens", "sequence", [batch](Index token) {
                                      return token < batch->tokens() ? batch->sequence_of(token) : -1;
                                    }});
    landmarks.subsets.insert(
        landmarks.subsets.end(),
        {where("sequences whose last page is partly filled",
               [=](const Sequence& s, Index) { return s.keys % page != 0; }),
         where("sequences of more than one page", [=](const Sequence& s, Index) { return s.keys > page; })});
  }
  return landmarks;
}

}  // namespace kassay::attention
