// The index tensors of an attention call: which tokens and which rows of the cache each sequence has.
#pragma once

#include <vector>

#include "kassay/reference/op/problem.h"

namespace kassay::mla {

struct Sequence {
  Index first_token = 0, tokens = 0;
  Index first_entry = 0;  // of kv_page_indices
  Index keys = 0;

  // How many keys a token sees. The causal mask is anchored bottom right: the last token sees them all.
  [[nodiscard]] Index visible(Index token, bool causal) const;
};

class Batch {
 public:
  // Throws InputError, naming the tensor and the rule, for indices that no kernel may be given.
  explicit Batch(const Problem& problem);

  [[nodiscard]] const std::vector<Sequence>& sequences() const { return sequences_; }
  [[nodiscard]] Index page_size() const { return page_size_; }
  // Tokens from here on are padding, and belong to no sequence.
  [[nodiscard]] Index tokens() const { return tokens_; }
  // The last sequence for a padding token.
  [[nodiscard]] Index sequence_of(Index token) const;
  // The key's row in kv, taken as [pages · page_size, D].
  [[nodiscard]] Index cache_row(const Sequence& sequence, Index key) const {
    return pages_[sequence.first_entry + key / page_size_] * page_size_ + key % page_size_;
  }
  // The elements of kv that hold keys.
  [[nodiscard]] Spans used_cache(Index width) const;

 private:
  Index page_size_;
  Index tokens_ = 0;
  std::vector<Index> pages_;
  std::vector<Sequence> sequences_;
};

// How a sequence's tiles of keys fall to splits.
struct Partition {
  Index splits = 1, tile = 1;
  bool interleaved = false;

  // In ascending order.
  [[nodiscard]] std::vector<Index> keys_of(Index split, Index keys) const;
};

}  // namespace kassay::mla
