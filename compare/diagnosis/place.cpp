#include "kassay/compare/diagnosis/place.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <set>

#include "kassay/compare/diagnosis/wording.h"
#include "kassay/reference/support/text.h"

namespace kassay::diagnosis {
namespace {

// A wrong computation gives a legal value now and then, so a region need not be marked everywhere.
constexpr double kFilled = 0.85;
// A region is passed over if scattered errors would fall into it more often than this.
constexpr double kChance = 0.01;
constexpr std::size_t kLongestList = 5;

// The positions along an axis, or their numbers, in ascending order.
struct Line {
  std::vector<Index> judged, marked;
  Index elements = 0;  // that are marked
};

// Whether the positions that `inside` picks hold every mark, are nearly all marked, and leave some out.
template <class Inside>
bool fits(const Line& line, const Inside& inside) {
  if (!std::ranges::all_of(line.marked, inside)) return false;
  const auto size = static_cast<double>(std::ranges::count_if(line.judged, inside));
  const auto marked = static_cast<double>(line.marked.size());
  const double share = size / static_cast<double>(line.judged.size());
  if (share == 1) return false;
  // Many marks that all keep to one part say as much as a part that is filled.
  return (marked >= kFilled * size && std::pow(share, line.elements) < (share > 0.9 ? 1e-6 : kChance)) ||
         (share <= 0.75 && std::pow(share, marked) < 1e-9);
}

std::string plural(const std::string& noun) {
  if (noun.ends_with("index")) return noun.substr(0, noun.size() - 2) + "ices";
  if (noun.ends_with("ry")) return noun.substr(0, noun.size() - 1) + "ies";
  return noun + (noun.ends_with("ch") || noun.ends_with('s') ? "es" : "s");
}

std::string list_of(const std::vector<Index>& positions) {
  std::vector<std::string> words(positions.size());
  std::ranges::transform(positions, words.begin(), with_commas);
  const std::string last = words.back();
  words.pop_back();
  return words.empty() ? last : join(words) + " and " + last;
}

bool is_contiguous(const std::vector<Index>& positions) {
  return positions.back() - positions.front() + 1 == std::ssize(positions);
}

std::optional<std::string> describe_period(const Line& line, const std::string& noun) {
  const Index length = line.judged.back() + 1;
  for (Index period = 2; period <= std::min<Index>(length / 2, 4096); period += period < 16 ? 1 : period) {
    std::vector<bool> is_residue(period);
    for (const Index position : line.marked) is_residue[position % period] = true;
    std::vector<Index> residues;
    for (Index residue = 0; residue < period; ++residue) {
      if (is_residue[residue]) residues.push_back(residue);
    }
    const std::size_t repeats = line.marked.size() / residues.size();
    if (is_contiguous(residues) ? repeats < 2 : repeats < 4 || residues.size() > 4) continue;
    if (!fits(line, [&](Index position) { return is_residue[position % period]; })) continue;
    if (period == 2) return fmt::format("every second {}, from {}", noun, residues.front());
    if (residues.size() == 1) return fmt::format("{} {} of every {}", noun, residues.front(), period);
    const std::string which = is_contiguous(residues)
                                  ? fmt::format("{} to {}", residues.front(), residues.back())
                                  : list_of(residues);
    return fmt::format("{} {} of every {}", plural(noun), which, period);
  }
  return std::nullopt;
}

// How a stretch that runs to the end is best put.
enum class Tail : std::uint8_t { LastFew, NounsFrom, FromNoun };

std::string describe_stretch(Index first, Index last, Span judged, const std::string& noun, Tail tail) {
  const Index count = last - first + 1;
  if (last + 1 == judged.end && tail == Tail::LastFew && count <= first) {
    return count == 1 ? "the last " + noun : fmt::format("the last {} {}", with_commas(count), plural(noun));
  }
  if (count == 1) return fmt::format("{} {} only", noun, with_commas(first));
  if (last + 1 == judged.end) {
    return tail == Tail::FromNoun ? fmt::format("from {} {} on", noun, with_commas(first))
                                  : fmt::format("{} from {} on", plural(noun), with_commas(first));
  }
  if (first == 0) return fmt::format("the first {} {}", with_commas(count), plural(noun));
  return fmt::format("{} {} to {}", plural(noun), with_commas(first), with_commas(last));
}

std::optional<std::string> describe_line(const Line& line, const std::string& noun, Tail tail) {
  if (line.marked.size() == line.judged.size()) return std::nullopt;
  const Index first = line.marked.front(), last = line.marked.back();
  const Span judged{line.judged.front(), line.judged.back() + 1};
  const auto is_within = [&](Index position) { return position >= first && position <= last; };
  const bool stretch = fits(line, is_within);
  const bool filled = static_cast<double>(line.marked.size()) >=
                      kFilled * static_cast<double>(std::ranges::count_if(line.judged, is_within));
  if (stretch && filled) return describe_stretch(first, last, judged, noun, tail);
  if (auto period = describe_period(line, noun)) return period;
  if (line.marked.size() <= kLongestList &&
      fits(line, [&](Index position) { return contains(line.marked, position); })) {
    return fmt::format("{} {}", plural(noun), list_of(line.marked));
  }
  if (stretch)
    return fmt::format("some of the {} from {} to {}", plural(noun), with_commas(first), with_commas(last));
  return std::nullopt;
}

std::optional<std::string> describe_numbering(const Line& line, const Numbering& numbering) {
  const auto numbers_of = [&](const std::vector<Index>& positions) {
    std::set<Index> numbers;
    for (const Index position : positions) numbers.insert(numbering.number(position));
    return numbers;
  };
  std::set<Index> judged = numbers_of(line.judged);
  const std::set<Index> marked = numbers_of(line.marked);
  judged.erase(judged.begin(), judged.lower_bound(0));
  if (*marked.begin() < 0 ||
      !fits(line, [&](Index position) { return marked.contains(numbering.number(position)); }))
    return std::nullopt;
  return describe_line({{judged.begin(), judged.end()}, {marked.begin(), marked.end()}, line.elements},
                       numbering.noun, Tail::FromNoun);
}

std::string noun_of(const std::string& dim, const Landmarks& landmarks) {
  for (const Numbering& numbering : landmarks.numberings) {
    if (numbering.dim == dim && !numbering.number) return numbering.noun;
  }
  if (dim == "m") return "row";
  if (dim == "n") return "column";
  if (dim == "W") return "rank";
  if (dim.size() > 3 && dim.ends_with('s')) return dim.substr(0, dim.size() - 1);
  return dim == "index" ? dim : dim + " index";
}

std::vector<Index> positions_of(const Footprint::Axis& axis) {
  std::vector<Index> positions;
  for (Index position = axis.first; position <= axis.last; ++position) {
    if (axis.marked[position]) positions.push_back(position);
  }
  return positions;
}

// Empty if the marks are all along the axis.
std::string describe_axis(const OutputSurvey& output, const Footprint& footprint, std::size_t i,
                          const Landmarks& landmarks) {
  const Footprint::Axis &marked = footprint.axis(i), &judged = output.judged.axis(i);
  const std::string noun = noun_of(output.dims[i], landmarks);
  const Tail tail = i > 0 && i + 1 == output.dims.size() ? Tail::LastFew : Tail::NounsFrom;
  if (marked.marked.empty()) {
    const bool whole = marked.last - marked.first > (judged.last - judged.first) / 100 * 99;
    return whole ? ""
                 : "within " + describe_stretch(marked.first, marked.last, {0, judged.last + 1}, noun, tail);
  }
  const Line line{positions_of(judged), positions_of(marked), footprint.count()};
  std::vector<std::string> phrases;
  if (const auto phrase = describe_line(line, noun, tail)) phrases.push_back(*phrase);
  for (const Subset& subset : landmarks.subsets) {
    if (subset.dim == output.dims[i] && fits(line, subset.contains)) phrases.push_back(subset.phrase);
  }
  for (const Numbering& numbering : landmarks.numberings) {
    if (numbering.dim != output.dims[i] || !numbering.number) continue;
    if (const auto phrase = describe_numbering(line, numbering)) phrases.push_back(*phrase);
  }
  if (phrases.size() <= 1) return phrases.empty() ? "" : phrases.front();
  return fmt::format("{} ({})", phrases.front(), join({phrases.begin() + 1, phrases.end()}, "; "));
}

}  // namespace

std::string describe_place(const OutputSurvey& output, const Footprint& marked, const Landmarks& landmarks) {
  if (marked.count() == output.judged.count()) return "all of " + output.name;
  std::vector<std::string> phrases;
  for (std::size_t i = 0; i < output.dims.size(); ++i) {
    const std::string phrase = describe_axis(output, marked, i, landmarks);
    if (!phrase.empty()) phrases.push_back(phrase);
  }
  if (!phrases.empty()) return fmt::format("in {}, {}", output.name, join(phrases));
  if (marked.count() == 1) return "one element of " + output.name;
  const double percent =
      100.0 * static_cast<double>(marked.count()) / static_cast<double>(output.judged.count());
  return percent >= 90 ? "nearly all of " + output.name
                       : fmt::format("scattered over {} ({:.2g}% of it)", output.name, percent);
}

}  // namespace kassay::diagnosis
