#include "kassay/reference/allreduce/fused_conventions.h"

#include "kassay/reference/allreduce/oracle.h"
#include "kassay/reference/norm/conventions.h"

namespace kassay::allreduce {
namespace {

// A part of a convention's name and of its sentence.
template <class Meaning>
struct Part {
  std::string name, doc;
  Meaning meaning;
};

std::string cost_of(FusedPoints points, bool quantises) {
  if (points.ranks == RankSum::Ring) return kRing.cost;
  int count = 0;
  for (const bool rounds : {points.ranks == RankSum::Rounded, points.norm.sum, points.norm.reread,
                            points.norm.norm, points.norm.y})
    count += rounds ? 1 : 0;
  return count == 0 ? "" : norm::cost_of_roundings(count, quantises);
}

// Each way to sum over ranks, with and without rounding s, with each way to go on.
Conventions<FusedPoints> list_conventions(bool quantises) {
  const std::vector<Part<RankSum>> sums{
      {"round", "The ranks and the residual are added in fp32.", RankSum::Fp32},
      {"round-ranks", "The sum over ranks is rounded to T before the residual.", RankSum::Rounded},
      {"ring", "Each addition of a rank is rounded to T.", RankSum::Ring}};
  const std::vector<Part<bool>> inputs{{"", "", false},
                                       {"-sum", " The norm reads the sum rounded to T.", true}};
  using Ends = std::vector<Part<norm::Points>>;
  const Ends ends =
      quantises
          ? Ends{{},
                 {"-y", " y is rounded to T.", {.y = true}},
                 {"-norm-y", " The normalised row and y are each rounded to T.", {.norm = true, .y = true}}}
          : Ends{{}, {"-norm", " The normalised row is rounded to T before the weight.", {.norm = true}}};
  Conventions<FusedPoints> all;
  const auto add = [&](const std::string& name, const std::string& doc, FusedPoints points) {
    all.add({.name = points == FusedPoints() ? "round-once" : name,
             .doc = doc,
             .cost = cost_of(points, quantises)},
            points);
  };
  for (const Part<RankSum>& sum : sums) {
    for (const Part<bool>& input : inputs) {
      for (const Part<norm::Points>& end : ends) {
        add(sum.name + input.name + end.name, sum.doc + input.doc + end.doc,
            {sum.meaning, {input.meaning, end.meaning.norm, end.meaning.y}});
      }
    }
    // A ring's s is known only to half a step, which covers this.
    if (sum.meaning == RankSum::Ring) continue;
    add(sum.name + "-reread", sum.doc + " " + norm::kRereadDoc, {sum.meaning, {.reread = true}});
  }
  return all;
}

}  // namespace

const Conventions<FusedPoints>& fused_conventions(bool quantises) {
  static const Conventions<FusedPoints> kPlain = list_conventions(false), kQuantised = list_conventions(true);
  return quantises ? kQuantised : kPlain;
}

std::vector<PresetRule> fused_presets(bool quantises) {
  const Conventions<FusedPoints>& all = fused_conventions(quantises);
  const auto rounded = [&](norm::Points points) { return all.name_of({RankSum::Rounded, points}); };
  std::vector<PresetRule> rules{{"aiter-2025", {all.name_of({})}},
                                {"aiter-2026", {all.name_of({}), rounded({})}}};
  // vLLM's own all-reduce, and then its norm.
  rules.push_back({"vllm", quantises
                               ? std::vector{rounded({.norm = true, .y = true})}
                               : std::vector{rounded({.sum = true}), rounded({.sum = true, .norm = true})}});
  for (const FusedPoints& points : all.meanings()) {
    if (points.ranks == RankSum::Ring) rules.push_back({"nccl", {all.name_of(points)}});
  }
  for (const char* library : {"aiter-2025", "aiter-2026"}) {
    rules.push_back({library, {}, {kTruncate}, {}, DType::BF16});
    // Its floor of 1e-6 on max|z|, over 127.
    if (quantises) rules.push_back({library, {}, {kTruncate}, {{"scale_floor", "7.874016e-9"}}, DType::I8});
  }
  return rules;
}

}  // namespace kassay::allreduce
