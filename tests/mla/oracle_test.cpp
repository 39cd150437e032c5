// The oracles against MPFR, and the identities that tie the four ops together.
#include <algorithm>

#include "helpers.h"
#include "kassay/reference/catalogue.h"
#include "support/real.h"

namespace kassay::test {
namespace {

struct Weighted {
  Real logit;
  std::vector<double> values;
};

// Checks one row of `out` and its LSE against the softmax-weighted sum of the terms.
void check_row(const std::vector<Weighted>& terms, std::span<const Interval> out, Interval lse,
               const Real& log_of_base) {
  if (terms.empty()) {
    CHECK(lse.hi == -kInfinity);
    return;
  }
  Real sum;
  for (const Weighted& term : terms) sum += exp(term.logit);
  const auto check = [](Interval x, const Real& truth) {
    CHECK(x.exact == doctest::Approx(truth.to_double()).epsilon(1e-10));
    CHECK(x.lo <= truth.to_double());
    CHECK(x.hi >= truth.to_double());
  };
  check(lse, log(sum) / log_of_base);
  for (std::size_t c = 0; c < out.size(); ++c) {
    Real y;
    for (const Weighted& term : terms) y += exp(term.logit) * term.values[c];
    check(out[c], y / sum);
  }
}

Real log_of_base(const Problem& problem, const char* parameter = "lse_base") {
  return problem.parameters.word(parameter) == "2" ? log(Real(2)) : Real(1);
}

// Those of the keys that a token sees for which keep(position, length) holds.
template <class Keep>
std::vector<Weighted> attention_terms(const Problem& p, Index token, Index head, Keep keep) {
  const std::vector<Index> qo = p.input("qo_indptr").integers(), starts = p.input("kv_indptr").integers();
  Index b = 0;
  while (qo[b + 1] <= token) ++b;
  const Index width = p.dim("D"), page = p.dim("page_size");
  std::vector<Index> rows;
  for (Index entry = starts[b]; entry < starts[b + 1]; ++entry) {
    const Index used = entry + 1 == starts[b + 1] ? p.input("kv_last_page_lens").integers()[b] : page;
    for (Index i = 0; i < used; ++i) rows.push_back(p.input("kv_page_indices").integers()[entry] * page + i);
  }
  const std::vector<double> q = p.input("q").values((token * p.dim("H") + head) * width, width);
  std::vector<Weighted> terms;
  for (Index t = 0; t < std::ssize(rows); ++t) {
    if (p.parameters.flag("causal") && t > std::ssize(rows) - qo[b + 1] + token) break;
    if (!keep(t, std::ssize(rows))) continue;
    Weighted term{0, p.input("kv").values(rows[t] * width, width)};
    for (Index c = 0; c < width; ++c)
      term.logit += Real(q[c]) * term.values[c] * p.parameters.real("softmax_scale");
    terms.push_back(term);
  }
  return terms;
}

TEST_CASE("attention agrees with MPFR") {
  for (const char* id :
       {"mla_decode/bf16/heads=2,q=1+4+2,kv=0+19+1,page=4,dim=12/needle",
        "mla_decode/f16/heads=2,kv=140,page=3,dim=9,lse_base=2/sink",
        "mla_decode/bf16/heads=2,kv=9,dim=9/extreme", "mla_decode/bf16/heads=1,kv=5+6+7,dim=9/magnitudes",
        "mla_prefill/f16/heads=3,q=5+3,kv=5+11,page=1,dim=10,v_dim=7/normal",
        "mla_prefill/bf16/heads=1,q=4,kv=7,dim=8,causal=0/ramp"}) {
    INFO(id);
    const Problem p = problem_of(id);
    const auto expected = expectations(p);
    const Index heads = p.dim("H"), width = p.dim("Dv");
    for (Index row = 0; row < p.dim("tokens") * heads; ++row) {
      check_row(attention_terms(p, row / heads, row % heads, [](Index, Index) { return true; }),
                std::span(expected.at("out")).subspan(row * width, width), expected.at("lse")[row],
                log_of_base(p));
    }
  }
}

TEST_CASE("each split agrees with MPFR") {
  for (const std::string partition : {"interleaved", "contiguous"}) {
    const Problem p = problem_of(
        "mla_decode_split/bf16/heads=2,q=3,kv=29+5,page=8,dim=9,splits=3,tile=4,partition=" + partition);
    const auto expected = expectations(p);
    for (Index i = 0; i < std::ssize(expected.at("split_lse")); ++i) {
      const auto keep = [&](Index t, Index length) {
        return i / 2 % 3 == (partition == "interleaved" ? t / 4 % 3 : t / 4 / (length == 29 ? 3 : 1));
      };
      check_row(attention_terms(p, i / 6, i % 2, keep), std::span(expected.at("split_out")).subspan(i * 8, 8),
                expected.at("split_lse")[i], 1);
    }
  }
}

TEST_CASE("the merge agrees with MPFR") {
  for (const std::string rest : {"lse_base=2/normal", "split_lse_base=2/extreme", "empty_split=inf/empty"}) {
    const Problem p = problem_of("mla_merge/f16/tokens=2,heads=5,splits=3,v_dim=4," + rest);
    const auto expected = expectations(p);
    for (Index row = 0; row < 10; ++row) {
      std::vector<Weighted> terms;
      for (Index at = row / 5 * 15 + row % 5; at < (row / 5 + 1) * 15; at += 5) {
        const double lse = p.input("split_lse").at(at);
        if (std::isfinite(lse))
          terms.push_back({log_of_base(p, "split_lse_base") * lse, p.input("split_out").values(at * 4, 4)});
      }
      check_row(terms, std::span(expected.at("out")).subspan(row * 4, 4), expected.at("lse")[row],
                log_of_base(p));
    }
  }
}

Problem as_split(const Problem& whole, const Values& more) {
  ProblemRequest request{whole.inputs, more};
  for (const char* name : {"softmax_scale", "causal", "v_dim"})
    request.parameters.set(name, whole.parameters.word(name));
  return make_problem(find_op("mla_decode_split"), request);
}

TEST_CASE("splitting and then merging equals one pass") {
  for (std::uint64_t seed = 0; seed < 12; ++seed) {
    const Problem whole = problem_of("mla_decode/bf16/heads=3,q=1+4+2,kv=0+67+1,page=16,dim=18", seed);
    const Problem split = as_split(whole, {{"splits", std::to_string(1 + seed * 3)},
                                           {"tile", std::to_string(1 + seed % 5)},
                                           {"partition", seed % 2 == 0 ? "interleaved" : "contiguous"}});
    ProblemRequest merge{.optional = {"lse"}};
    for (const auto& [name, values] : exact_outputs(split))
      merge.inputs[name] = Tensor::from_values(split.type(name), values);
    const OutputValues merged = exact_outputs(make_problem(find_op("mla_merge"), merge));
    for (const auto& [name, values] : exact_outputs(whole)) check_close(merged.at(name), values, 1e-5);
  }
}

TEST_CASE("repaging the cache changes nothing") {
  for (std::uint64_t seed = 0; seed < 4; ++seed) {
    const Problem paged = problem_of("mla_prefill/f16/heads=2,q=3,kv=21+0+7,page=7,dim=18/needle", seed);
    std::vector<double> indices;
    for (const Index page : paged.input("kv_page_indices").integers()) {
      for (Index slot = 0; slot < 7; ++slot) indices.push_back(static_cast<double>(page * 7 + slot));
    }
    const Tensor& kv = paged.input("kv");
    const Problem flat = changed(paged, {{"kv", kv.viewed_as({kv.dtype(), {kv.size() / 18, 1, 1, 18}})},
                                         {"kv_page_indices", integers(indices)},
                                         {"kv_indptr", integers({0, 21, 21, 28})},
                                         {"kv_last_page_lens", integers({1, 1, 1})}});
    CHECK(exact_outputs(flat) == exact_outputs(paged));
  }
}

TEST_CASE("a batch equals its sequences alone, and tokens past the last one are not owned") {
  const Problem batch = problem_of("mla_prefill/bf16/heads=2,q=3+2,kv=9+6,page=4,dim=9");
  const Problem first = changed(batch, {{"qo_indptr", integers({0, 3})},
                                        {"kv_indptr", integers({0, 3})},
                                        {"kv_last_page_lens", integers({1})}});
  CHECK(first.live("out") == Spans{{0, 3 * 2 * 8}});
  std::vector<double> expected = exact_outputs(batch).at("out");
  std::fill(expected.begin() + 3 * 2 * 8, expected.end(), 0);
  check_close(exact_outputs(first).at("out"), expected, 1e-14);
}

TEST_CASE("the exact answer passes every smoke case, and none is weak") {
  for (const Op* op : select_ops({"mla"})) {
    for (const Case& c : list_cases(*op, Suite::Smoke)) {
      INFO(c.id());
      const Problem problem = instantiate(c, 0);
      const Verdict verdict = judge_values(problem, exact_outputs(problem));
      CHECK_MESSAGE(verdict.ok(), verdict.reason());
      // round-cache moves the answer itself.
      const bool may_round_cache = op->find_tensor("kv_scale") != nullptr;
      CHECK(verdict.conventions.size() >= op->conventions.size() - (may_round_cache ? 1 : 0));
      for (const OutputFigures& output : verdict.outputs) {
        CHECK_MESSAGE(!output.weak(), output.name);
      }
    }
  }
}

TEST_CASE("any partition passes if it covers each key once") {
  const Problem whole = problem_of("mla_decode/bf16/heads=4,kv=90,dim=36");
  const Problem any = as_split(whole, {{"splits", "3"}});
  const Problem interleaved = as_split(whole, {{"splits", "3"}, {"partition", "interleaved"}, {"tile", "7"}});
  OutputValues partials = exact_outputs(interleaved);
  CHECK(judge_values(any, partials).ok());
  CHECK_FALSE(judge_values(changed(interleaved, {}, {{"partition", "contiguous"}}), partials).ok());
  partials.at("split_lse")[5] = -kInfinity;
  CHECK(judge_values(any, partials).reason().find("merged split_lse[0, 1]") != std::string::npos);
}

}  // namespace
}  // namespace kassay::test
