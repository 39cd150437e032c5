// The oracles against MPFR, and the identities that tie the ops together.
#include "kassay/reference/catalogue.h"
#include "mla/helpers.h"
#include "support/errors.h"
#include "support/real.h"

namespace kassay::test {
namespace {

// Where the keys that one row sees lie: their first elements in K and in V.
using Starts = std::vector<std::pair<Index, Index>>;

bool sees(const Problem& p, Index i, Index tokens, Index j, Index keys) {
  const Index position = keys - tokens + i, window = p.parameters.integer("window");
  return !(p.parameters.flag("causal") && j > position) && !(window > 0 && j <= position - window);
}

double scale_or_one(const Problem& p, const char* name, Index kv_head) {
  return p.has(name) ? p.input(name).at(p.input(name).size() > 1 ? kv_head : 0) : 1;
}

void check_against(Interval x, const Real& truth) {
  CHECK(x.exact == doctest::Approx(truth.to_double()).epsilon(1e-10));
  CHECK(x.lo <= truth.to_double());
  CHECK(x.hi >= truth.to_double());
}

class Witness {
 public:
  Witness(const Problem& problem, const char* k, const char* v)
      : p_(problem),
        k_(problem.input(k).values()),
        v_(problem.input(v).values()),
        expected_(expectations(problem)) {}

  void check_row(Index row, Index head, const Starts& starts, double k_scale, double v_scale) const {
    const Index depth = p_.dim("D"), width = p_.dim("Dv");
    const double cap = p_.parameters.has("softcap") ? p_.parameters.real("softcap") : 0;
    const std::vector<double> q = p_.input("q").values(row * depth, depth);
    Real sum = p_.has("sinks") ? exp(Real(p_.input("sinks").at(head))) : Real();
    std::vector<Real> out(width);
    for (const auto& [k, v] : starts) {
      Real score;
      for (Index d = 0; d < depth; ++d) score += Real(q[d]) * k_[k + d];
      score = score * k_scale * p_.parameters.real("softmax_scale");
      const Real weight = exp(cap > 0 ? tanh(score / cap) * cap : score);
      sum += weight;
      for (Index c = 0; c < width; ++c) out[c] += weight * v_[v + c] * v_scale;
    }
    for (Index c = 0; c < width; ++c)
      check_against(expected_.at("out")[row * width + c], starts.empty() ? Real() : out[c] / sum);
    if (starts.empty() && !p_.has("sinks")) {
      CHECK(expected_.at("lse")[row].hi == -kInfinity);
    } else {
      check_against(expected_.at("lse")[row], log(sum));
    }
  }

 private:
  const Problem& p_;
  std::vector<double> k_, v_;
  std::map<std::string, std::vector<Interval>> expected_;
};

TEST_CASE("attention agrees with MPFR") {
  for (const std::string rest :
       {"bf16/batch=2,heads=6,kv_heads=2,q=3,kv=7", "f32/heads=2,q=9,kv=5,causal=1,with=sinks",
        "f16/heads=2,kv_heads=1,q=20,kv=150,causal=1,window=9,softcap=2,with=sinks",
        "bf16/heads=1,q=6,kv=9,window=2", "bf16/heads=1,q=2,kv=0"}) {
    INFO(rest);
    const Problem p = problem_of("attention/" + rest + ",dim=5,v_dim=3/normal");
    const Witness witness(p, "k", "v");
    const Index heads = p.dim("Hq"), tokens = p.dim("Lq"), keys = p.dim("L");
    for (Index row = 0; row < p.dim("B") * heads * tokens; ++row) {
      const Index b = row / tokens / heads, head = row / tokens % heads;
      const Index first = (b * p.dim("Hkv") + head * p.dim("Hkv") / heads) * keys;
      Starts starts;
      for (Index j = 0; j < keys; ++j) {
        if (sees(p, row % tokens, tokens, j, keys)) starts.emplace_back((first + j) * 5, (first + j) * 3);
      }
      witness.check_row(row, head, starts, 1, 1);
    }
  }
}

TEST_CASE("attention_paged agrees with MPFR, and counts the pairs that it multiplies") {
  for (const std::string rest :
       {"bf16/window=4,with=sinks", "f16/causal=0,window=3,softcap=3",
        "bf16/dtype.k_cache=e4m3fn,dtype.v_cache=e5m2,with=k_scale+v_scale,scales=2"}) {
    INFO(rest);
    const Problem p = problem_of("attention_paged/" + rest +
                                 ",heads=4,kv_heads=2,q=1+0+5+2,kv=11+3+3+0,page=4,dim=5,v_dim=3/normal");
    const Witness witness(p, "k_cache", "v_cache");
    const std::vector<Index> qo = p.input("qo_indptr").integers(), table = p.input("block_table").integers();
    Index pairs = 0;
    for (Index b = 0; b < p.dim("B"); ++b) {
      const Index keys = p.input("kv_lens").integers()[b];
      for (Index row = qo[b] * 4; row < qo[b + 1] * 4; ++row) {
        const Index kv_head = row % 4 / 2;
        Starts starts;
        for (Index j = 0; j < keys; ++j) {
          const Index at = (table[b * p.dim("max_pages") + j / 4] * 4 + j % 4) * 2 + kv_head;
          if (sees(p, row / 4 - qo[b], qo[b + 1] - qo[b], j, keys)) starts.emplace_back(at * 5, at * 3);
        }
        pairs += std::ssize(starts);
        witness.check_row(row, row % 4, starts, scale_or_one(p, "k_scale", kv_head),
                          scale_or_one(p, "v_scale", kv_head));
      }
    }
    CHECK(p.flops() == static_cast<double>(2 * pairs * (5 + 3)));
  }
}

TEST_CASE("mla_decode_sparse agrees with MPFR") {
  const Problem p = problem_of(
      "mla_decode_sparse/bf16/heads=2,kv=5+3+2+0,topk=7,page=4,dim=9,dtype.kv=e4m3fn,with=kv_scale");
  const Witness witness(p, "kv", "kv");
  const double scale = p.input("kv_scale").at(0);
  for (Index row = 0; row < 4 * 2; ++row) {
    Starts starts;
    for (const double slot : p.input("indices").values(row / 2 * 7, 7)) {
      if (slot >= 0) starts.emplace_back(static_cast<Index>(slot) * 9, static_cast<Index>(slot) * 9);
    }
    witness.check_row(row, row % 2, starts, scale, scale);
  }
}

TEST_CASE("mla_decode_fp8 is mla_decode over the scaled cache") {
  const Problem fp8 = problem_of("mla_decode_fp8/bf16-e4m3fn/heads=2,q=2,kv=9+5,page=4,dim=9");
  const Problem scaled =
      changed(fp8, {{"kv_scale", Tensor::from_values({DType::F32, {}}, std::vector{0x1p-7})}});
  std::vector<double> cache = fp8.input("kv").values();
  for (double& x : cache) x *= 0x1p-7;
  TensorMap inputs = fp8.inputs;
  inputs.erase("kv_scale");
  inputs["kv"] = Tensor::from_values({DType::BF16, fp8.type("kv").shape}, cache);
  const Problem plain = make_problem(find_op("mla_decode"), {inputs, fp8.parameters, fp8.outputs});
  for (const char* output : {"out", "lse"})
    check_close(exact_outputs(scaled).at(output), exact_outputs(plain).at(output), 1e-14);
}

TEST_CASE("attention_merge agrees with MPFR") {
  const Problem p = problem_of("attention_merge/f32/tokens=2,heads=3,v_dim=4,lse_base=2");
  const auto expected = expectations(p);
  for (Index i = 0; i < 2 * 3 * 4; ++i) {
    const Real a = exp(log(Real(2)) * p.input("lse_a").at(i / 4)),
               b = exp(log(Real(2)) * p.input("lse_b").at(i / 4));
    check_against(expected.at("out")[i], (a * p.input("out_a").at(i) + b * p.input("out_b").at(i)) / (a + b));
    check_against(expected.at("lse")[i / 4], log(a + b) / log(Real(2)));
  }
}

TEST_CASE("-50,000 in place of -Inf is named, in rows with no keys and beside them") {
  const auto diagnosis = [](const std::string& pattern) {
    const Problem problem = problem_of("attention_paged/f16/heads=4,dim=64,q=1,kv=9+0+20/" + pattern);
    OutputValues outputs = exact_outputs(problem);
    for (Index row = 0; row < 3 * 4; ++row) {
      if (outputs["lse"][row] > -5e4 / 8) continue;
      outputs["lse"][row] = -34655.75;
      std::fill_n(&outputs["out"][row * 64], 64, 0);
    }
    return judge_values(problem, outputs).diagnosis;
  };
  CHECK_MENTIONS(diagnosis("normal"), "Matches if a row with no keys is given a finite LSE");
  CHECK_MENTIONS(diagnosis("extreme"), "Matches if a row whose raw scores are all below -50,000");
}

TEST_CASE("a merge that ignores empty parts is diagnosed, though its LSEs are NaN too") {
  const Problem problem = problem_of("attention_merge/bf16/tokens=2/empty");
  OutputValues outputs = exact_outputs(problem);
  for (Index row = 0; row < std::ssize(outputs["lse"]); ++row) {
    if (std::isinf(outputs["lse"][row])) outputs["lse"][row] = kNaN;
    if (std::isinf(problem.input("lse_a").at(row) + problem.input("lse_b").at(row)))
      std::fill_n(&outputs["out"][row * 128], 128, kNaN);
  }
  CHECK_MENTIONS(judge_values(problem, outputs).diagnosis, "multiplied by zero");
}

TEST_CASE("an error of 1% is caught over 8,192 keys, in the output and in softmax_scale") {
  for (const std::string id :
       {"attention/bf16/heads=2,kv_heads=1,q=1,kv=8192,without=lse/normal",
        "attention_paged/f16/heads=16,kv_heads=1,kv=8192,softcap=50,without=lse/normal"}) {
    INFO(id);
    Problem problem = problem_of(id);
    for (auto& [name, input] : problem.inputs) input = input.materialised();
    OutputValues outputs = exact_outputs(problem);
    CHECK(judge_values(problem, outputs).ok());
    for (double& y : outputs.at("out")) y *= 1.01;
    CHECK(judge_values(problem, outputs, {.diagnose = false}).failed());
    Problem off = problem;
    off.parameters.set("softmax_scale", 0.99 * problem.parameters.real("softmax_scale"));
    CHECK(judge_values(problem, exact_outputs(off), {.diagnose = false}).failed());
  }
}

}  // namespace
}  // namespace kassay::test
