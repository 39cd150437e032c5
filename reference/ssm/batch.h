// Where the sequences of a batch lie among the tokens, the chunks and the state slots.
#pragma once

#include <optional>
#include <vector>

#include "kassay/reference/op/problem.h"

namespace kassay::ssm {

struct Sequence {
  Index first_token, length, first_chunk;
};

// Tokens of one sequence that share a chunk. Only a sequence's last chunk is shorter than Q.
struct Chunk {
  Index index = 0, first_token = 0, length = 0;

  [[nodiscard]] Span tokens() const { return {first_token, first_token + length}; }
};

class Batch {
 public:
  // Sequence b begins at token b·tokens_each and at chunk b·chunks_each.
  static Batch padded(const std::vector<Index>& lengths, Index chunk, Index tokens_each, Index chunks_each);
  // Sequence b begins at token t = ends[b - 1] and at chunk ceil(t/Q) + b - 1, as in TensorRT-LLM.
  static Batch packed(const std::vector<Index>& ends, Index chunk);
  // Of a problem that has cu_seqlens or last_token_ids.
  static Batch of(const Problem& problem);

  [[nodiscard]] const std::vector<Sequence>& sequences() const { return sequences_; }
  [[nodiscard]] Index size() const { return std::ssize(sequences_); }
  [[nodiscard]] Index chunk_size() const { return chunk_; }
  [[nodiscard]] Index chunk_count(const Sequence& sequence) const {
    return ceil_div(sequence.length, chunk_);
  }

  // Both give -1 for what no sequence owns.
  [[nodiscard]] Index owner_of_token(Index token) const;
  [[nodiscard]] Index owner_of_chunk(Index chunk) const;
  // Of length 0 if no sequence owns it.
  [[nodiscard]] Chunk chunk(Index index) const;

  // What the sequences own of a tensor that has `width` elements for each token or chunk.
  [[nodiscard]] Spans token_spans(Index width) const;
  [[nodiscard]] Spans chunk_spans(Index width) const;

 private:
  std::vector<Sequence> sequences_;
  Index chunk_ = 1;
};

// Each sequence's slot: slot_mapping, or else its own number.
std::vector<Index> slots_of(const Problem& problem);

std::optional<Spans> live_elements(const Problem& problem, std::string_view tensor);
Landmarks landmarks_of(const Problem& problem);

}  // namespace kassay::ssm
