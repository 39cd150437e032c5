// The structure of an attention call: which tokens and keys each sequence has, and where they lie.
#pragma once

#include <vector>

#include "kassay/reference/op/problem.h"

namespace kassay::attention {

// How an op says where a sequence's keys are.
enum class Paging : std::uint8_t {
  None,   // k and v are [B, Hkv, L, D]
  Table,  // block_table and kv_lens
  Lists,  // kv_indptr, kv_page_indices and kv_last_page_lens
  Slots   // indices: each token is a sequence, and each key a page
};
Paging paging_of(const Op& op);

// The names of the tensors that hold K and V, and of their scales. In MLA they are the same.
struct CacheNames {
  const char *k, *v, *k_scale, *v_scale;
};
CacheNames cache_names(const Op& op);
inline bool is_latent(const Op& op) { return op.find_tensor("kv") != nullptr; }

struct Mask {
  // From an op's parameters, where it has them.
  static Mask of(const Values& parameters);

  bool causal = false;
  Index window = 0;  // 0 is none
};

struct Sequence {
  Index first_token = 0, tokens = 0;
  Index first_entry = 0;  // of the list of pages
  Index keys = 0;

  // The keys that a token sees. The mask is anchored bottom right: the last token is at the last key.
  [[nodiscard]] Span visible(Index token, Mask mask) const;
  // The sum of their number over the tokens.
  [[nodiscard]] double visible_pairs(Mask mask) const;
};

// One head of one token. Tokens are numbered through the whole batch.
struct Query {
  Index token, head;
};

class Batch {
 public:
  // Throws InputError, naming the tensor and the rule, for indices that no kernel may be given.
  explicit Batch(const Problem& problem);

  [[nodiscard]] const std::vector<Sequence>& sequences() const { return sequences_; }
  [[nodiscard]] Mask mask() const { return mask_; }
  [[nodiscard]] Index page_size() const { return page_size_; }
  [[nodiscard]] Index heads() const { return heads_; }
  [[nodiscard]] Index kv_heads() const { return kv_heads_; }
  // How many query heads read one head of the cache.
  [[nodiscard]] Index group() const { return heads_ / kv_heads_; }
  // Tokens from here on are padding, and belong to no sequence.
  [[nodiscard]] Index tokens() const { return tokens_; }
  // The last sequence for a padding token.
  [[nodiscard]] Index sequence_of(Index token) const;

  // Of the rows of q that read this head of the sequence's cache, the i-th in memory.
  [[nodiscard]] Index query_row(const Sequence& sequence, Index kv_head, Index i) const;
  [[nodiscard]] Query query_in(Index row) const;

  // page · page_size + the key's place in its page
  [[nodiscard]] Index slot(const Sequence& sequence, Index key) const {
    return pages_[sequence.first_entry + key / page_size_] * page_size_ + key % page_size_;
  }
  // In K or V, taken as a matrix.
  [[nodiscard]] Index cache_row(Index slot, Index kv_head) const;
  // The elements of a paged cache that hold keys, if its rows have this width.
  [[nodiscard]] Spans used_cache(Index width) const;

 private:
  void read_dense(const Problem& problem);
  void read_table(const Problem& problem);
  void read_lists(const Problem& problem);
  void read_slots(const Problem& problem);
  std::vector<Index> read_tokens(const Problem& problem);

  Paging paging_;
  Mask mask_;
  Index heads_, kv_heads_;
  Index page_size_ = 1, tokens_ = 0;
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

}  // namespace kassay::attention
