#include "kassay/reference/ssm/batch.h"

#include <algorithm>
#include <numeric>

namespace kassay::ssm {

Batch Batch::padded(const std::vector<Index>& lengths, Index chunk, Index tokens_each, Index chunks_each) {
  Batch batch;
  batch.chunk_ = chunk;
  for (Index b = 0; b < std::ssize(lengths); ++b) {
    batch.sequences_.push_back({b * tokens_each, lengths[b], b * chunks_each});
  }
  return batch;
}

Batch Batch::packed(const std::vector<Index>& ends, Index chunk) {
  Batch batch;
  batch.chunk_ = chunk;
  for (Index b = 0; b < std::ssize(ends); ++b) {
    const Index first = b == 0 ? 0 : ends[b - 1];
    batch.sequences_.push_back({first, ends[b] - first, b == 0 ? 0 : ceil_div(first, chunk) + b - 1});
  }
  return batch;
}

Batch Batch::of(const Problem& problem) {
  if (problem.has("cu_seqlens")) {
    const std::vector<Index> bounds = problem.input("cu_seqlens").integers();
    return packed({bounds.begin() + 1, bounds.end()}, problem.parameters.integer("chunk"));
  }
  const std::vector<Index> ids = problem.input("last_token_ids").integers();
  const Index chunk = problem.dim("Q");
  if (ids.empty() || problem.parameters.flag("packed")) return packed(ids, chunk);
  if (!problem.dimensions.has("tokens")) {
    const Index chunks_each = problem.dim("chunks") / std::ssize(ids);
    return padded(ids, chunk, chunks_each * chunk, chunks_each);
  }
  const Index tokens_each = problem.dim("tokens") / std::ssize(ids);
  return padded(ids, chunk, tokens_each, ceil_div(tokens_each, chunk));
}

Index Batch::owner_of_token(Index token) const {
  const auto next = std::ranges::upper_bound(sequences_, token, {}, &Sequence::first_token);
  if (next == sequences_.begin() || token >= next[-1].first_token + next[-1].length) return -1;
  return next - sequences_.begin() - 1;
}

Index Batch::owner_of_chunk(Index chunk) const {
  const auto next = std::ranges::upper_bound(sequences_, chunk, {}, &Sequence::first_chunk);
  if (next == sequences_.begin() || chunk >= next[-1].first_chunk + chunk_count(next[-1])) return -1;
  return next - sequences_.begin() - 1;
}

Chunk Batch::chunk(Index index) const {
  const Index owner = owner_of_chunk(index);
  if (owner < 0) return {index};
  const Sequence& sequence = sequences_[owner];
  const Index before = (index - sequence.first_chunk) * chunk_;
  return {index, sequence.first_token + before, std::min(chunk_, sequence.length - before)};
}

Spans Batch::token_spans(Index width) const {
  Spans spans;
  for (const Sequence& s : sequences_)
    spans.push_back({s.first_token * width, (s.first_token + s.length) * width});
  return spans;
}

Spans Batch::chunk_spans(Index width) const {
  Spans spans;
  for (const Sequence& s : sequences_) {
    spans.push_back({s.first_chunk * width, (s.first_chunk + chunk_count(s)) * width});
  }
  return spans;
}

std::vector<Index> slots_of(const Problem& problem) {
  if (problem.has("slot_mapping")) return problem.input("slot_mapping").integers();
  std::vector<Index> slots(problem.dim("batch"));
  std::iota(slots.begin(), slots.end(), 0);
  return slots;
}

std::optional<Spans> live_elements(const Problem& problem, std::string_view tensor) {
  const std::string& axis = problem.op->find_tensor(tensor)->dims.front();
  const Shape& shape = problem.type(tensor).shape;
  const Index width = element_count(Shape(shape.begin() + 1, shape.end()));
  if (axis == "tokens") return Batch::of(problem).token_spans(width);
  if (axis == "chunks") return Batch::of(problem).chunk_spans(width);
  if (axis != "slots") return std::nullopt;
  Spans spans;
  for (const Index slot : slots_of(problem)) {
    if (slot >= 0) spans.push_back({slot * width, (slot + 1) * width});
  }
  return spans;
}

Landmarks landmarks_of(const Problem& problem) {
  const bool transposed =
      problem.parameters.has("state_layout") && problem.parameters.word("state_layout") == "pn";
  const char *n = "state row", *p = "column";
  Landmarks marks{{{"H", "head"},
                   {"G", "group"},
                   {"N", n},
                   {"P", p},
                   {"N|P", transposed ? p : n},
                   {"P|N", transposed ? n : p},
                   {"Q", "position"},
                   {"tokens", "token"},
                   {"chunks", "chunk"},
                   {"slots", "slot"},
                   {"batch", "sequence"}}};
  if (problem.dimensions.has("G") && problem.dimensions.has("H")) {
    marks.numberings.push_back(
        {"H", "group", [each = problem.dim("H") / problem.dim("G")](Index h) { return h / each; }});
  }
  if (!problem.has("cu_seqlens") && !problem.has("last_token_ids")) {
    marks.subsets = {
        {"batch", "sequences with no slot", [slots = slots_of(problem)](Index b) { return slots[b] < 0; }}};
    return marks;
  }

  const auto batch = std::make_shared<const Batch>(Batch::of(problem));
  const Index q = batch->chunk_size();
  const auto position = [batch](Index token) {
    const Index owner = batch->owner_of_token(token);
    return owner < 0 ? -1 : token - batch->sequences()[owner].first_token;
  };
  const auto is_first = [batch](Index c) {
    const Index owner = batch->owner_of_chunk(c);
    return owner >= 0 && batch->sequences()[owner].first_chunk == c;
  };
  const auto is_short = [q](Index length) { return length % q != 0; };
  marks.numberings.insert(
      marks.numberings.end(),
      {{"tokens", "sequence", [=](Index t) { return batch->owner_of_token(t); }},
       {"tokens", "chunk", [=](Index t) { return position(t) < 0 ? -1 : position(t) / q; }},
       {"chunks", "sequence", [=](Index c) { return batch->owner_of_chunk(c); }}});
  marks.subsets = {
      {"tokens", "the last chunk of sequences that end inside one",
       [=](Index t) {
         return position(t) >= 0 &&
                position(t) / q == batch->sequences()[batch->owner_of_token(t)].length / q;
       }},
      {"chunks", "the first chunk of each sequence", is_first},
      {"chunks", "all but the first chunk of each sequence",
       [=](Index c) { return batch->owner_of_chunk(c) >= 0 && !is_first(c); }},
      {"chunks", "partly filled chunks", [=](Index c) { return is_short(batch->chunk(c).length); }},
      {"batch", "empty sequences", [=](Index b) { return batch->sequences()[b].length == 0; }},
      {"batch", "sequences that end inside a chunk",
       [=](Index b) { return is_short(batch->sequences()[b].length); }}};
  if (problem.dimensions.has("slots")) {
    const std::vector<Index> slots = slots_of(problem);
    std::set<Index> empty;
    for (Index b = 0; b < batch->size(); ++b) {
      if (batch->sequences()[b].length == 0) empty.insert(slots[b]);
    }
    marks.subsets.push_back(
        {"slots", "the slots of empty sequences", [empty](Index slot) { return empty.contains(slot); }});
  }
  return marks;
}

}  // namespace kassay::ssm
