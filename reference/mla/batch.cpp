#include "kassay/reference/mla/batch.h"

#include <fmt/core.h>

#include <algorithm>

#include "kassay/reference/support/input_error.h"

namespace kassay::mla {
namespace {

std::vector<Index> checked_indptr(const Problem& problem, const char* name, Index limit, const char* what) {
  std::vector<Index> indptr = problem.input(name).integers();
  if (indptr.front() < 0) {
    throw InputError(fmt::format("{}[0] is {}, but must not be negative", name, indptr.front()));
  }
  if (const auto fall = std::ranges::is_sorted_until(indptr); fall != indptr.end()) {
    throw InputError(fmt::format("{0} must not decrease, but {0}[{1}] = {2} follows {3}", name,
                                 fall - indptr.begin(), *fall, *(fall - 1)));
  }
  if (indptr.back() > limit) {
    throw InputError(fmt::format("{} ends at {}, past the {} {}", name, indptr.back(), limit, what));
  }
  return indptr;
}

}  // namespace

Index Sequence::visible(Index token, bool causal) const {
  return causal ? std::max<Index>(keys - (first_token + tokens - 1 - token), 0) : keys;
}

Batch::Batch(const Problem& problem)
    : page_size_(problem.dim("page_size")), pages_(problem.input("kv_page_indices").integers()) {
  const std::vector<Index> tokens =
      checked_indptr(problem, "qo_indptr", problem.dim("tokens"), "tokens of q");
  const std::vector<Index> entries =
      checked_indptr(problem, "kv_indptr", std::ssize(pages_), "entries of kv_page_indices");
  if (tokens.front() != 0) throw InputError(fmt::format("qo_indptr must start at 0, not {}", tokens.front()));
  tokens_ = tokens.back();

  const Index page_count = problem.dim("pages");
  for (Index entry = entries.front(); entry < entries.back(); ++entry) {
    if (pages_[entry] >= 0 && pages_[entry] < page_count) continue;
    throw InputError(
        fmt::format("kv_page_indices[{}] is {}, but kv has {} pages", entry, pages_[entry], page_count));
  }

  const std::vector<Index> last_lens = problem.input("kv_last_page_lens").integers();
  for (Index b = 0; b < std::ssize(last_lens); ++b) {
    const Index pages = entries[b + 1] - entries[b];
    if (pages > 0 && (last_lens[b] < 1 || last_lens[b] > page_size_)) {
      throw InputError(fmt::format("kv_last_page_lens[{}] is {}, but must be from 1 to the page size, {}", b,
                                   last_lens[b], page_size_));
    }
    const Index keys = pages == 0 ? 0 : element_count(Shape{pages - 1, page_size_}) + last_lens[b];
    sequences_.push_back({tokens[b], tokens[b + 1] - tokens[b], entries[b], keys});
  }
}

Index Batch::sequence_of(Index token) const {
  return std::ranges::upper_bound(sequences_, token, {}, &Sequence::first_token) - sequences_.begin() - 1;
}

Spans Batch::used_cache(Index width) const {
  Spans used;
  for (const Sequence& sequence : sequences_) {
    for (Index key = 0; key < sequence.keys; key += page_size_) {
      const Index row = cache_row(sequence, key);
      used.push_back({row * width, (row + std::min(page_size_, sequence.keys - key)) * width});
    }
  }
  return used;
}

std::vector<Index> Partition::keys_of(Index split, Index keys) const {
  const Index run = interleaved ? tile : ceil_div(ceil_div(keys, tile), splits) * tile;
  std::vector<Index> owned;
  for (Index first = split * run; first < keys; first += splits * run) {
    for (Index key = first; key < std::min(first + run, keys); ++key) owned.push_back(key);
  }
  return owned;
}

}  // namespace kassay::mla
