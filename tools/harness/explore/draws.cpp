#include "kassay/harness/explore/draws.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "kassay/reference/cases/case_builder.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

std::vector<Index> sizes_in(const Case& c, const Knob& knob) {
  const auto written = std::ranges::find(c.settings, knob.name, &std::pair<std::string, std::string>::first);
  const std::string& text = written != c.settings.end() ? written->second : knob.fallback;
  return text.empty() ? std::vector<Index>() : Values{{knob.name, text}}.integers(knob.name);
}

Index total_of(const Case& c, const Knob& knob) {
  const std::vector<Index> sizes = sizes_in(c, knob);
  return std::accumulate(sizes.begin(), sizes.end(), Index{0});
}

double volume_of(const Case& c) {
  double volume = 1;
  for (const Knob& knob : c.op->settings) {
    if (find_size(*c.op, knob.name) != nullptr)
      volume *= std::max(static_cast<double>(total_of(c, knob)), 1.0);
  }
  return volume;
}

bool is_last_axis(const Op& op, const std::string& dim) {
  return std::ranges::any_of(op.inputs,
                             [&](const TensorDeclaration& x) { return x.dims.back().ends_with(dim); });
}

}  // namespace

Draws::Draws(const Op& op, Random random) : op_(&op), dice_(random) {
  CaseList list(op, Suite::Standard);
  op.cases(list);
  axes_ = axes_of(list);
  listed_ = list.cases();
  survey_sizes();
  std::set<Setting> extras;
  for (const Case& c : listed_) {
    if (c.suite == Suite::Smoke && contains(c.tags, "typical"))
      typical_volume_ = std::max(typical_volume_, volume_of(c));
    for (const Setting& setting : c.settings) {
      // The axes have a tensor's dtypes and its presence.
      const bool is_of_tensor = setting.first.starts_with("dtype.") || setting.first == "with" ||
                                setting.first == "without" || setting.first == "inplace";
      if (!is_of_tensor && find_size(op, setting.first) == nullptr) extras.insert(setting);
    }
  }
  extras_.assign(extras.begin(), extras.end());
}

void Draws::survey_sizes() {
  std::string batch_levels;
  for (const Axis& axis : axes_) {
    if (axis.role == Axis::Role::Batch) batch_levels += "," + axis.groups.front().front();
  }
  for (const auto* knobs : {&op_->settings, &op_->parameters}) {
    for (const Knob& knob : *knobs) {
      if (find_size(*op_, knob.name) != &knob) continue;
      std::set<Index> listed;
      for (const Case& c : listed_) {
        for (const Index size : sizes_in(c, knob)) listed.insert(size);
      }
      // A parameter that the suite never varies may be no size at all, such as an axis.
      if (listed.size() < (knobs == &op_->settings ? 1 : 3)) continue;
      const bool is_batch = batch_levels.empty()
                                ? !is_last_axis(*op_, knob.name)
                                : batch_levels.find("," + knob.name + "=") != std::string::npos;
      sizes_.push_back({&knob,
                        is_batch || knob.kind == Knob::Kind::Integers,
                        {listed.begin(), listed.end()},
                        std::accumulate(listed.begin(), listed.end(), Index{0}, std::gcd<Index, Index>)});
    }
  }
  for (Size& size : sizes_) {
    size.unit = op_->own ? std::max<Index>(size.unit, 1) : 1;
    for (const Size& other : sizes_) {
      const auto divides = [&](const Case& c) {
        const Index divisor = total_of(c, *other.knob);
        return divisor > 0 && total_of(c, *size.knob) % divisor == 0;
      };
      if (&other != &size && other.listed.size() > 2 && std::ranges::all_of(listed_, divides))
        size.divisor = other.knob->name;
    }
  }
}

// No level comes twice for a dtype before all have come once.
std::string Draws::deal(std::size_t axis, const std::string& dtype) {
  Axis::Group& left = undealt_[{axis, dtype}];
  if (left.empty()) {
    left = axes_[axis].rarer;
    for (const Axis::Group& group : axes_[axis].groups) left.insert(left.end(), group.begin(), group.end());
  }
  std::swap(left[dice_.below(std::ssize(left))], left.back());
  std::string level = std::move(left.back());
  left.pop_back();
  return level;
}

std::string Draws::draw_level(const Axis& axis, double boldness) {
  // The first two dtypes of a slot are those that models are served in.
  if (axis.role == Axis::Role::DType && dice_.chance(0.4))
    return axis.groups[dice_.below(std::min<Index>(std::ssize(axis.groups), 2))].front();
  if (axis.role == Axis::Role::Option && !dice_.chance(boldness)) return axis.groups.front().front();
  if (axis.role == Axis::Role::Pattern && dice_.chance(0.1)) return axis.groups.front().front();
  if (!axis.rarer.empty() && dice_.chance(0.3)) return dice_.pick(axis.rarer);
  return dice_.pick(dice_.pick(axis.groups));
}

Index Draws::draw_size(const Size& size, Index near) {
  // The suite of a user's op has as much as its reference can afford.
  const Index most = std::max<Index>(size.listed.back(), op_->own ? 1 : 64);
  const auto power = [&] {
    return Index{1} << dice_.below(std::bit_width(static_cast<std::uint64_t>(most)));
  };
  const auto any = [&] {
    const Index least = power();
    return least + dice_.below(least);
  };
  const auto beside = [&](Index edge) { return edge + dice_.pick(std::array{-1, 0, 0, 1}); };
  const auto value = [&]() -> Index {
    switch (dice_.below(size.is_batch ? 8 : 7)) {
      case 0:
        return dice_.pick(size.listed);
      case 1:
        return any();
      case 2:
        return beside(power());
      case 3:
        return power();
      case 4:  // Around a whole number of vectors, waves or tiles.
        return beside(dice_.pick(std::array{4, 8, 32, 64, 64, 128, 256, 1024}) * (1 + dice_.below(40)));
      case 5:  // At another tensor parallelism.
        return dice_.chance(0.7) ? near >> (1 + dice_.below(3)) : near << (1 + dice_.below(2));
      case 6:
        return size.is_batch ? 1 : ceil_div(any(), 64) * 64;
      default:
        return dice_.below(9);
    }
  }();
  return value <= most ? value : dice_.pick(size.listed);
}

void Draws::set_size(Case& c, const Size& size, std::vector<Index> values) const {
  const Knob& knob = *size.knob;
  std::vector<std::string> items;
  for (Index& value : values) {
    value = std::clamp(ceil_div(value, size.unit) * size.unit, static_cast<Index>(knob.min),
                       static_cast<Index>(knob.max));
    const auto distance = [value](const std::string& choice) { return std::abs(std::stoll(choice) - value); };
    items.push_back(knob.choices.empty() ? std::to_string(value)
                                         : std::ranges::min(knob.choices, {}, distance));
  }
  c.set(knob.name, join(items, "+"));
}

// `share` is the chance of a size that a model fixes.
void Draws::vary_sizes(Case& c, double share) {
  const bool new_batch = dice_.chance(0.8);
  const Index sequences = dice_.pick(std::array{1, 1, 1, 2, 2, 3, 4, 5, 9, 17});
  for (const Size& size : sizes_) {
    const std::vector<Index> old = sizes_in(c, *size.knob);
    if (size.is_batch ? !new_batch : !dice_.chance(share)) continue;
    std::vector<Index> values(size.knob->kind == Knob::Kind::Integers ? sequences : 1);
    const bool all_alike = dice_.chance(0.25);
    for (Index& value : values) {
      const bool is_first = &value == values.data();
      const Index near = old.empty() ? dice_.pick(size.listed) : dice_.pick(old);
      value = all_alike && !is_first                   ? values.front()
              : dice_.chance(size.is_batch ? 0.25 : 0) ? near
                                                       : draw_size(size, near);
    }
    set_size(c, size, values);
  }
  for (const Size& size : sizes_) {
    if (size.divisor.empty()) continue;
    const Index divisor = std::max<Index>(total_of(c, *find_size(*op_, size.divisor)), 1),
                value = total_of(c, *size.knob);
    if (value % divisor != 0) set_size(c, size, {ceil_div(value, divisor) * divisor});
  }
}

Case Draws::draw() {
  // Most bugs need few options, and kernels decline many.
  const double boldness = dice_.pick(std::array{0.0, 0.2, 0.4, 0.8});
  std::vector<std::string> levels;
  // Half of the cases keep a real model's sizes as they are.
  const bool is_real = dice_.chance(0.5);
  for (const Axis& axis : axes_) {
    const bool deals = is_real && axis.role == Axis::Role::Model;
    levels.push_back(deals ? deal(levels.size(), levels.front()) : draw_level(axis, boldness));
  }
  Case c = case_at(*op_, axes_, levels);
  while (!extras_.empty() && dice_.chance(boldness / 2)) {
    const auto& [name, text] = dice_.pick(extras_);
    c.set(name, text);
  }
  if (!is_real && dice_.chance(0.5)) {
    const Case& model = dice_.pick(taken_.empty() || dice_.chance(0.5) ? listed_ : taken_);
    std::erase_if(c.settings, [&](const Setting& s) { return find_size(*op_, s.first) != nullptr; });
    auto place = c.settings.begin();
    for (const Setting& setting : model.settings) {
      if (find_size(*op_, setting.first) != nullptr) place = c.settings.insert(place, setting) + 1;
    }
  }
  vary_sizes(c, is_real ? 0 : dice_.pick(std::array{0.0, 0.3, 0.7}));
  return c;
}

std::vector<std::size_t> Draws::order_of_cuts() {
  std::vector<std::size_t> order(sizes_.size());
  std::iota(order.begin(), order.end(), 0);
  for (Index i = std::ssize(order); i > 1; --i) std::swap(order[i - 1], order[dice_.below(i)]);
  if (dice_.chance(0.8))
    std::ranges::stable_partition(order, [&](std::size_t size) { return sizes_[size].is_batch; });
  return order;
}

bool Draws::halve(Case& c, std::size_t size) const {
  const Knob& knob = *sizes_[size].knob;
  const std::vector<Index> before = sizes_in(c, knob);
  if (before.empty() || !knob.choices.empty()) return false;
  std::vector<Index> values = before;
  for (Index& value : values) value -= value / 2;
  set_size(c, sizes_[size], values);
  return sizes_in(c, knob) != before;
}

void Draws::remember(const Case& taken) {
  constexpr Index kKept = 256;
  if (std::ssize(taken_) < kKept) return taken_.push_back(taken);
  taken_[dice_.below(kKept)] = taken;
}

double Draws::relative_size(const Case& c) const { return volume_of(c) / typical_volume_; }

}  // namespace kassay
