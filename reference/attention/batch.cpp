#include "kassay/reference/attention/batch.h"

#include <fmt/core.h>

#include <algorithm>

#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"

namespace kassay::attention {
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

// 1 + 2 + ... + n, and 0 for n below 1.
double triangle(Index n) { return n > 0 ? static_cast<double>(n) * static_cast<double>(n + 1) / 2 : 0; }

}  // namespace

Paging paging_of(const Op& op) {
  if (op.find_tensor("block_table") != nullptr) return Paging::Table;
  if (op.find_tensor("kv_page_indices") != nullptr) return Paging::Lists;
  return op.find_tensor("indices") != nullptr ? Paging::Slots : Paging::None;
}

CacheNames cache_names(const Op& op) {
  if (is_latent(op)) return {"kv", "kv", "kv_scale", "kv_scale"};
  if (paging_of(op) == Paging::None) return {"k", "v", "k_scale", "v_scale"};
  return {"k_cache", "v_cache", "k_scale", "v_scale"};
}

Mask Mask::of(const Values& parameters) {
  return {parameters.has("causal") && parameters.flag("causal"),
          parameters.has("window") ? parameters.integer("window") : 0};
}

Span Sequence::visible(Index token, Mask mask) const {
  const Index position = keys - (first_token + tokens - token);
  return {mask.window > 0 ? std::max<Index>(position - mask.window + 1, 0) : 0,
          mask.causal ? std::max<Index>(position + 1, 0) : keys};
}

double Sequence::visible_pairs(Mask mask) const {
  const auto up_to = [this](Index last) { return triangle(last) - triangle(last - tokens); };
  const double ends = mask.causal ? up_to(keys) : static_cast<double>(tokens) * static_cast<double>(keys);
  return ends - (mask.window > 0 ? up_to(keys - mask.window) : 0);
}

Batch::Batch(const Problem& problem)
    : paging_(paging_of(*problem.op)),
      mask_(Mask::of(problem.parameters)),
      heads_(problem.type("q").shape[1]),
      kv_heads_(is_latent(*problem.op) ? 1 : problem.dim("Hkv")) {
  if (kv_heads_ == 0 || heads_ % kv_heads_ != 0) {
    throw InputError(fmt::format("{} has {} heads, which must divide the {} heads of q [{}]",
                                 cache_names(*problem.op).k, kv_heads_, heads_,
                                 join(problem.op->find_tensor("q")->dims)));
  }
  if (paging_ == Paging::None) read_dense(problem);
  if (paging_ == Paging::Table) read_table(problem);
  if (paging_ == Paging::Lists) read_lists(problem);
  if (paging_ == Paging::Slots) read_slots(problem);
}

// Each sequence has one page.
void Batch::read_dense(const Problem& problem) {
  const Index count = problem.dim("B"), tokens = problem.dim("Lq"), keys = problem.dim("L");
  page_size_ = std::max<Index>(keys, 1);
  tokens_ = count * tokens;
  for (Index b = 0; b < count && tokens > 0; ++b) {
    pages_.push_back(b);
    sequences_.push_back({b * tokens, tokens, b, keys});
  }
}

std::vector<Index> Batch::read_tokens(const Problem& problem) {
  std::vector<Index> tokens = checked_indptr(problem, "qo_indptr", problem.dim("tokens"), "tokens of q");
  if (tokens.front() != 0) throw InputError(fmt::format("qo_indptr must start at 0, not {}", tokens.front()));
  tokens_ = tokens.back();
  return tokens;
}

void Batch::read_table(const Problem& problem) {
  const std::vector<Index> tokens = read_tokens(problem), lengths = problem.input("kv_lens").integers();
  const Index width = problem.dim("max_pages"), page_count = problem.dim("pages");
  page_size_ = problem.dim("page_size");
  if (page_size_ == 0) throw InputError("the pages of k_cache must hold at least 1 key");
  pages_ = problem.input("block_table").integers();
  for (Index b = 0; b < std::ssize(lengths); ++b) {
    const Index pages = ceil_div(lengths[b], page_size_);
    if (lengths[b] < 0 || pages > width) {
      throw InputError(
          fmt::format("kv_lens[{}] is {}, but must be from 0 to {}: a row of block_table has {} pages of {}",
                      b, lengths[b], element_count(Shape{width, page_size_}), width, page_size_));
    }
    for (Index i = 0; i < pages; ++i) {
      const Index page = pages_[b * width + i];
      if (page >= 0 && page < page_count) continue;
      throw InputError(
          fmt::format("block_table[{}, {}] is {}, but k_cache has {} pages", b, i, page, page_count));
    }
    sequences_.push_back({tokens[b], tokens[b + 1] - tokens[b], b * width, lengths[b]});
  }
}

void Batch::read_lists(const Problem& problem) {
  page_size_ = problem.dim("page_size");
  pages_ = problem.input("kv_page_indices").integers();
  const std::vector<Index> tokens = read_tokens(problem);
  const std::vector<Index> entries =
      checked_indptr(problem, "kv_indptr", std::ssize(pages_), "entries of kv_page_indices");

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

void Batch::read_slots(const Problem& problem) {
  const std::vector<Index> indices = problem.input("indices").integers();
  const Index width = problem.dim("topk"), slots = problem.dim("pages") * problem.dim("page_size");
  tokens_ = problem.dim("tokens");
  for (Index token = 0; token < tokens_; ++token) {
    const Index first = std::ssize(pages_);
    for (Index i = 0; i < width; ++i) {
      const Index index = indices[token * width + i];
      if (index < -1 || index >= slots) {
        throw InputError(fmt::format("indices[{}, {}] is {}, but must be -1 or one of the {} slots of kv",
                                     token, i, index, slots));
      }
      if (index >= 0) pages_.push_back(index);
    }
    sequences_.push_back({token, 1, first, std::ssize(pages_) - first});
  }
}

Index Batch::sequence_of(Index token) const {
  return std::ranges::upper_bound(sequences_, token, {}, &Sequence::first_token) - sequences_.begin() - 1;
}

Index Batch::query_row(const Sequence& sequence, Index kv_head, Index i) const {
  const Index first = sequence.first_token * heads_;
  if (paging_ == Paging::None) return first + kv_head * group() * sequence.tokens + i;
  return first + i / group() * heads_ + kv_head * group() + i % group();
}

Query Batch::query_in(Index row) const {
  if (paging_ != Paging::None) return {row / heads_, row % heads_};
  const Index tokens = sequences_.front().tokens;
  return {row / (heads_ * tokens) * tokens + row % tokens, row / tokens % heads_};
}

Index Batch::cache_row(Index slot, Index kv_head) const {
  if (paging_ != Paging::None) return slot * kv_heads_ + kv_head;
  return (slot / page_size_ * kv_heads_ + kv_head) * page_size_ + slot % page_size_;
}

Spans Batch::used_cache(Index width) const {
  const Index slot_size = kv_heads_ * width;
  Spans used;
  for (const Sequence& sequence : sequences_) {
    for (Index key = 0; key < sequence.keys; key += page_size_) {
      const Index first = slot(sequence, key);
      used.push_back({first * slot_size, (first + std::min(page_size_, sequence.keys - key)) * slot_size});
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

}  // namespace kassay::attention
