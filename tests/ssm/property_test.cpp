#include <doctest/doctest.h>

#include "support.h"

namespace kassay::test {
namespace {

constexpr std::uint64_t kSeeds = 4;

// A scan with seeded lengths, one of them 0.
Problem random_scan(std::uint64_t seed, const std::string& more = "") {
  const Random random(seed);
  std::string id = std::string("ssm_scan/") + (seed % 2 == 0 ? "bf16" : "f16") + "/len=0";
  for (Index b = 0; b < 3; ++b) id += "+" + std::to_string(2 + random.below(b, 150));
  return problem_of(
      id + ",heads=6,groups=3,n=12,p=5,chunk=32,with=initial_state,dtype.final_state=f32" + more, seed);
}

// The scan of some tokens alone.
Problem part_of(const Problem& whole, Index begin, Index end, const Tensor& initial) {
  TensorMap inputs = whole.inputs;
  for (const char* name : {"x", "dt", "B", "C", "z"}) inputs[name] = rows(inputs.at(name), begin, end);
  inputs["cu_seqlens"] = integers({0, static_cast<double>(end - begin)});
  inputs["initial_state"] = initial;
  return problem_from("ssm_scan", inputs, whole.parameters);
}

void require_close(const std::vector<double>& part, const std::vector<double>& whole, Index first,
                   double tolerance) {
  for (Index i = 0; i < std::ssize(part); ++i) REQUIRE(std::fabs(part[i] - whole.at(first + i)) <= tolerance);
}

TEST_CASE("a packed batch equals its sequences alone") {
  for (std::uint64_t seed = 0; seed < kSeeds; ++seed) {
    const Problem whole = random_scan(seed);
    OutputValues together = exact_outputs(whole);
    const std::vector<Index> bounds = whole.input("cu_seqlens").integers();
    for (Index b = 0; b < 4; ++b) {
      OutputValues alone = exact_outputs(
          part_of(whole, bounds[b], bounds[b + 1], rows(whole.input("initial_state"), b, b + 1)));
      require_close(alone["y"], together["y"], bounds[b] * 6 * 5, 1e-12);
      require_close(alone["final_state"], together["final_state"], b * 6 * 12 * 5, 1e-12);
    }
  }
}

TEST_CASE("a scan that is cut and resumed equals one scan") {
  for (std::uint64_t seed = 0; seed < kSeeds; ++seed) {
    const Problem whole = random_scan(seed);
    OutputValues together = exact_outputs(whole);
    const Index length = whole.input("cu_seqlens").integers()[2], cut = 1 + Random(seed).below(9, length - 1);
    const Tensor initial = rows(whole.input("initial_state"), 1, 2);
    OutputValues head = exact_outputs(part_of(whole, 0, cut, initial));
    OutputValues tail = exact_outputs(
        part_of(whole, cut, length, Tensor::from_values({DType::F32, initial.shape()}, head["final_state"])));
    require_close(head["y"], together["y"], 0, 1e-12);
    // The state crosses the cut in f32.
    require_close(tail["y"], together["y"], cut * 6 * 5, 1e-5);
    require_close(tail["final_state"], together["final_state"], 6 * 12 * 5, 1e-6);
  }
}

TEST_CASE("the five stages composed are a right scan, with each library's roundings") {
  for (std::uint64_t seed = 0; seed < 2 * kSeeds; ++seed) {
    const Problem scan = random_scan(seed);
    TensorMap tensors = scan.inputs;
    tensors["last_token_ids"] = rows(tensors.at("cu_seqlens"), 1, 5);
    Values parameters = scan.parameters;
    parameters.set("packed", "1");
    const DTypeMap dtypes{{"T", scan.dtype("T")},
                          {"final_state", DType::F32},
                          {"CB", seed < kSeeds ? scan.dtype("T") : DType::F32}};
    for (const std::string stage :
         {"chunk_cumsum", "chunk_state", "state_passing", "chunk_bmm", "chunk_scan"}) {
      const Problem problem = problem_from("ssm_" + stage, tensors, parameters, dtypes);
      const bool has_operands = stage == "chunk_state" || stage == "chunk_scan";
      for (const auto& [name, values] :
           exact_outputs(problem, {has_operands ? "round-operands" : "round-once"})) {
        tensors[name] = Tensor::from_values(problem.outputs.at(name), values);
      }
    }
    const Verdict verdict =
        judge(scan, {{{"y", tensors.at("y")}, {"final_state", tensors.at("final_state")}}});
    INFO(seed, " ", verdict.reason());
    REQUIRE(verdict.ok());
    CHECK(verdict.conventions == std::vector<std::string>{"round-operands"});
    // The noise model is neither far too wide nor too narrow.
    CHECK(verdict.outputs.front().noise->rms > 0.5);
    CHECK(verdict.outputs.front().noise->rms < 1.1);
  }
}

// Exact, but for the state, which each chunk reads rounded to T.
OutputValues scan_in_chunks(const Problem& problem, Index chunk) {
  const Index n = problem.dim("N"), p = problem.dim("P");
  const std::vector<double> x = problem.input("x").values(), b = problem.input("B").values(),
                            c = problem.input("C").values();
  std::vector<double> state(n * p), rounding(n * p), y(x.size());
  for (Index t = 0; t < problem.dim("tokens"); ++t) {
    const double d = problem.input("dt").at(t), decay = std::exp(problem.input("A").at(0) * d);
    for (Index i = 0; i < n * p; ++i) {
      if (t % chunk == 0) rounding[i] = round_to(DType::BF16, state[i]) - state[i];
      state[i] = decay * state[i] + d * b[t * n + i / p] * x[t * p + i % p];
      y[t * p + i % p] += c[t * n + i / p] * (state[i] + (rounding[i] *= decay));
    }
  }
  return {{"y", y}, {"final_state", state}};
}

TEST_CASE("small chunks are right where tokens resemble each other and C·B cancels") {
  constexpr Index kTokens = 64, kState = 128;
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    Problem problem =
        problem_of("ssm_scan/bf16/len=64,heads=1,groups=1,n=128,p=8,softplus=0,without=z+D+dt_bias/normal");
    const auto near = [&](const char* name, Index width, auto mean_at) {
      std::vector<double> values(kTokens * width);
      for (Index i = 0; i < std::ssize(values); ++i)
        values[i] = mean_at(i % width) * (1 + 0.05 * Random(seed).fork(name).normal(i));
      problem.inputs[name] = Tensor::from_values(problem.type(name), values);
    };
    const Random random(seed);
    near("x", 8, [&](Index i) { return random.normal(1000 + i); });
    near("dt", 1, [](Index) { return 1e-3; });
    near("B", kState, [&](Index i) { return random.normal(i); });
    near("C", kState, [&](Index i) { return i % 2 == 0 ? random.normal(i + 1) : -random.normal(i - 1); });
    for (const Index chunk : {4, 16, 32}) {
      const Verdict verdict = judge_values(problem, scan_in_chunks(problem, chunk), {.diagnose = false});
      CHECK_MESSAGE(!verdict.failed(), seed, " ", chunk, " ", verdict.reason());
    }
  }
}

TEST_CASE("the correctly rounded result passes every smoke case, and zeros would not") {
  for (const Op* op : select_ops({"ssm"})) {
    for (const Case& c : list_cases(*op, Suite::Smoke)) {
      const Problem problem = instantiate(c, 1);
      const Verdict verdict = judge_values(problem, exact_outputs(problem), {.all_conventions = false});
      INFO(c.id(), " ", verdict.reason());
      REQUIRE(verdict.ok());
      CHECK_FALSE(op->landmarks(problem).numberings.empty());
      for (const OutputFigures& output : verdict.outputs) {
        CHECK((output.zero_illegal > 0 || output.nonzero == 0));
        if (c.pattern != "specials" && output.name != "CB") CHECK(output.outside_domain == 0);
      }
    }
  }
}

TEST_CASE("every listed case is well formed, huge ones too") {
  for (const Op* op : select_ops({"ssm"})) {
    for (const Case& c : list_cases(*op, Suite::Full)) {
      INFO(c.id());
      CHECK(instantiate(c, 0).bytes() < 40 * 0x1p30);
    }
  }
}

TEST_CASE("what an H200's tensor cores give for subnormal f16 operands is legal") {
  const Problem problem =
      problem_of("ssm_chunk_state/f16/len=900+301,heads=8,groups=2,n=128,p=64,packed=1/magnitudes");
  const Interval legal =
      expectations(problem, {"round-x"})["chunk_states"][((5 * 8 + 5) * 128 + 18) * 64 + 35];
  CHECK(legal.lo < 1.55358748e-08);
  CHECK(legal.hi > 1.55358748e-08);
  CHECK(legal.lo > 0.99 * legal.exact);
}

TEST_CASE("a state that overflows f16 ends the domain only where operands are rounded") {
  const Problem small = problem_of("ssm_scan/f16/len=200,heads=1,n=4,p=2,chunk=64,without=z+D/slow");
  TensorMap inputs = small.inputs;
  inputs["x"] = Tensor::generated(inputs.at("x").type(), each([](Index) { return 60000.0; }));
  inputs["B"] = Tensor::generated(inputs.at("B").type(), each([](Index) { return 1.0; }));
  const Problem large = problem_from("ssm_scan", inputs, small.parameters);
  CHECK(expectations(large, {"round-operands"})["y"].back().hi == kInfinity);
  CHECK(std::isfinite(expectations(large, {"round-once"})["y"].back().hi));
}

}  // namespace
}  // namespace kassay::test
