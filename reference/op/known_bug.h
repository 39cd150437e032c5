// Known bugs stay out of the oracles. Each is another input or parameter, or a change at one of the oracle's
// taps: an intermediate value, or a result. The diagnosis runs the right oracle with the bug planted.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "kassay/reference/op/problem.h"

namespace kassay {

// A place in an oracle where a value passes unchanged, unless a bug is planted there. `Where` tells the bug
// which part of the problem this is. A family lists its taps as the members of one struct.
template <class T, class... Where>
struct Tap {
  [[nodiscard]] T operator()(T value, Where... where) const {
    if (!change) return value;
    return change(std::move(value), where...);
  }

  std::function<T(T, Where...)> change;
};

// What an oracle is made from, and what a bug may alter. It stays in one place for as long as the oracle
// lives, so a tap may refer to it.
template <class Taps>
struct Scene {
  Problem problem;
  Variant variant;
  TensorMap outputs;  // the kernel's; see Op::oracle
  Taps taps;
};

template <class Taps>
struct KnownBug {
  std::string name;
  std::string doc;  // the sentence that the diagnosis prints
  std::function<void(Scene<Taps>&)> plant;
};

// Sets Op::oracle to make_oracle(scene), with the variant's bugs planted, and adds them to Op::known_bugs.
template <class Taps, class MakeOracle>
void set_oracle(Op& op, const MakeOracle& make_oracle, std::vector<KnownBug<Taps>> bugs) {
  std::vector<Behaviour> declared;
  for (const KnownBug<Taps>& bug : bugs) declared.push_back({bug.name, bug.doc});
  op.known_bugs.insert(op.known_bugs.end(), declared.begin(), declared.end());
  op.oracle = [make_oracle = std::decay_t<MakeOracle>(make_oracle), declared, bugs = std::move(bugs)](
                  const Problem& problem, const Variant& variant, const TensorMap& outputs) {
    const auto scene = std::make_shared<Scene<Taps>>(Scene<Taps>{problem, variant, outputs, {}});
    for (std::size_t i = 0; i < bugs.size(); ++i) {
      if (variant.is(declared[i])) bugs[i].plant(*scene);
    }
    const Oracle oracle = make_oracle(std::as_const(*scene));
    return Oracle{oracle.blocks,
                  [scene, expect = oracle.expect](Index block, const Sink& sink) { expect(block, sink); }};
  };
}

// From an object with blocks() and expect(block, sink), which is made of the arguments.
template <class Blocks, class... Arguments>
Oracle oracle_of(const Arguments&... arguments) {
  const auto blocks = std::make_shared<const Blocks>(arguments...);
  return {blocks->blocks(), [blocks](Index block, const Sink& sink) { blocks->expect(block, sink); }};
}

// Replaces an input by change(flat index, value). It is f64 then, so that nothing rounds it.
void change_input(Problem& problem, const std::string& name, std::function<double(Index, double)> change);

}  // namespace kassay
