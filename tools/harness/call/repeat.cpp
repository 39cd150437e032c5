#include "kassay/harness/call/repeat.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "kassay/reference/formats/float_mode.h"
#include "kassay/reference/formats/pairs.h"
#include "kassay/reference/support/parallel.h"

namespace kassay {
namespace {

// The pieces of `spans` in which two dense tensors differ, in order.
Spans differing_pieces(const Tensor& a, const Tensor& b, const Spans& spans) {
  Spans pieces = cut_up(spans, Index{1} << 16);
  const Index width = bytes_of(a.dtype());
  parallel_for(std::ssize(pieces), [&](Index i) {
    auto& [begin, end] = pieces[i];
    if (std::memcmp(a.data() + begin * width, b.data() + begin * width, (end - begin) * width) == 0)
      end = begin;
  });
  return normalised(std::move(pieces));
}

std::uint64_t poisoned_element(Poison poison, DType dtype) {
  const std::uint64_t word = poison_word(poison, dtype, true);
  return is_paired(dtype) ? word & 0x0F : word << 32 | word;
}

bool same_bits(const Tensor& a, const Tensor& b) { return differing_pieces(a, b, {{0, a.size()}}).empty(); }

}  // namespace

std::optional<Difference> compare_runs(const Problem& problem, Observed& nan_run, Observed& finite_run) {
  std::optional<Difference> found;
  for (const auto& [name, tensor] : nan_run.outputs) {
    const Index width = bytes_of(tensor.dtype());
    const std::byte *a = tensor.data(), *b = finite_run.outputs.at(name).data();
    const std::uint64_t a_poison = poisoned_element(Poison::NaN, tensor.dtype());
    const std::uint64_t b_poison = poisoned_element(Poison::Finite, tensor.dtype());
    Spans unwritten;
    Difference difference{name};
    const auto compare_element = [&](Index i) {
      if (std::memcmp(a + i * width, b + i * width, width) == 0) return;
      if (std::memcmp(a + i * width, &a_poison, width) != 0 ||
          std::memcmp(b + i * width, &b_poison, width) != 0) {
        if (difference.count++ == 0) difference.first = i;
      } else if (!unwritten.empty() && unwritten.back().end == i) {
        ++unwritten.back().end;
      } else {
        unwritten.push_back({i, i + 1});
      }
    };
    for (const Span& span : differing_pieces(tensor, finite_run.outputs.at(name), problem.live(name))) {
      for (Index i = span.begin; i < span.end; ++i) compare_element(i);
    }
    if (!unwritten.empty()) nan_run.unwritten[name] = finite_run.unwritten[name] = unwritten;
    if (difference.count > 0 && !found) found = difference;
  }
  return found;
}

bool same_outputs(const Observed& a, const Observed& b) {
  return std::ranges::all_of(
      a.outputs, [&](const auto& output) { return same_bits(output.second, b.outputs.at(output.first)); });
}

Recurrence::Recurrence(const Problem& problem, Difference difference, const Observed& nan_run,
                       const Observed& finite_run)
    : problem_(problem),
      difference_(std::move(difference)),
      with_nan_(nan_run.outputs.at(difference_.output)),
      with_numbers_(finite_run.outputs.at(difference_.output)) {}

void Recurrence::add(const Observed& again, Poison poison) {
  const std::string& name = difference_.output;
  const auto repeats = [&](const Tensor& earlier) {
    return differing_pieces(earlier, again.outputs.at(name), problem_.live(name)).empty();
  };
  ++runs_;
  follows_poison_ = follows_poison_ && repeats(poison == Poison::NaN ? with_nan_ : with_numbers_);
  settled_ = settled_ && repeats(with_numbers_);
}

bool Recurrence::is_open() const {
  // No order of additions gives NaN by chance.
  const bool is_plain = runs_ > 0 && follows_poison_ && std::isnan(with_nan_.at(difference_.first));
  return runs_ < kMostRuns && (follows_poison_ || settled_) && !is_plain;
}

Finding Recurrence::finding() const {
  const IeeeMode ieee;
  const std::string& name = difference_.output;
  const std::string element = name + format_shape(unflatten(difference_.first, with_nan_.shape()));
  const double a = with_nan_.at(difference_.first), b = with_numbers_.at(difference_.first);
  if (!follows_poison_) {
    const char* settles = settled_
                              ? ". Later runs gave the bits of the second: the kernel has a rare race, keeps "
                                "state, or has compiled or tuned itself in between"
                              : "";
    return {"repeat", name,
            fmt::format("{} = {:.9g} in one run and {:.9g} in the next, and the kernel is not declared "
                        "non-deterministic; {} elements differ{}",
                        element, a, b, difference_.count, settles)};
  }
  return {"poison", name,
          fmt::format("{} = {:.9g} when unused memory (gaps, unused inputs, the workspace, old outputs) "
                      "holds NaN, and {:.9g} when it holds numbers{}; {} elements differ",
                      element, a, b, is_open() ? ", unless the kernel has a race" : "", difference_.count)};
}

}  // namespace kassay
