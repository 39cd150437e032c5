// What is refused, what is legal at the edges, and what the presets set.
#include "helpers.h"
#include "kassay/reference/catalogue.h"
#include "support/errors.h"

namespace kassay::test {
namespace {

TEST_CASE("bad indices are refused, with the tensor and the rule") {
  const Problem good = problem_of("mla_decode/bf16/heads=2,q=1+2,kv=5+3,page=4,dim=9");
  const auto refusal = [&](const char* name, const std::vector<double>& values) {
    return refusal_of([&] { changed(good, {{name, integers(values)}}); });
  };
  CHECK_MENTIONS(refusal("kv_page_indices", {1, 6, 2}), "kv_page_indices[1] is 6, but kv has 6 pages");
  CHECK_MENTIONS(refusal("kv_page_indices", {1, 2, -1}), "kv_page_indices[2] is -1");
  CHECK_MENTIONS(refusal("kv_indptr", {0, 3, 2}), "kv_indptr must not decrease");
  CHECK_MENTIONS(refusal("kv_indptr", {0, 2, 4}), "past the 3 entries of kv_page_indices");
  CHECK_MENTIONS(refusal("kv_indptr", {-1, 2, 3}), "must not be negative");
  CHECK_MENTIONS(refusal("qo_indptr", {0, 1, 4}), "past the 3 tokens of q");
  CHECK_MENTIONS(refusal("qo_indptr", {1, 2, 3}), "qo_indptr must start at 0");
  CHECK_MENTIONS(refusal("qo_indptr", {0, 3}), "qo_indptr");
  CHECK_MENTIONS(refusal("kv_last_page_lens", {5, 3}), "kv_last_page_lens[0] is 5");
  CHECK_MENTIONS(refusal("kv_last_page_lens", {1, 0}), "from 1 to the page size, 4");
  // A page table may be longer than its used part, and sequences may share pages.
  CHECK(refusal("kv_page_indices", {1, 1, 1, -1}) == "(accepted)");

  const Problem merge = problem_of("mla_merge/bf16/tokens=2,with=valid_splits");
  CHECK_MENTIONS(refusal_of([&] {
                   changed(merge, {{"valid_splits", integers({1, 5})}});
                 }),
                 "valid_splits[1] is 5");
}

TEST_CASE("parameters must be given, and agree with the shapes") {
  const Problem good = problem_of("mla_decode/bf16/heads=2,kv=5,dim=9");
  const auto refusal = [&](const char* op, const Values& parameters) {
    return refusal_of([&] { make_problem(find_op(op), {good.inputs, parameters}); });
  };
  CHECK_MENTIONS(refusal("mla_decode", {{"v_dim", "8"}}), "needs the parameter softmax_scale");
  CHECK_MENTIONS(refusal("mla_decode", {{"softmax_scale", "1"}}), "needs the parameter v_dim");
  CHECK_MENTIONS(refusal("mla_decode", {{"softmax_scale", "1"}, {"v_dim", "10"}}), "only 9 columns");
  CHECK_MENTIONS(refusal("mla_decode_split", {{"softmax_scale", "1"}, {"v_dim", "8"}}), "parameter splits");
  CHECK_MENTIONS(refusal_of([&] { changed(good, {}, {{"v_dim", "7"}}); }), "v_dim gives Dv = 7");
  const Problem deepseek = problem_of("mla_decode");
  CHECK(make_problem(*deepseek.op, {deepseek.inputs, {{"softmax_scale", "1"}}}).dim("Dv") == 512);
}

TEST_CASE("absurd case ids are refused at once") {
  CHECK_MENTIONS(refusal_of([] { problem_of("mla_decode/bf16/kv=2000000000x1000,page=1"); }), "too large");
  CHECK_MENTIONS(refusal_of([] { problem_of("mla_prefill/bf16/q=2000000000x9,kv=1"); }), "too large");
  CHECK_MENTIONS(refusal_of([] { problem_of("mla_decode/bf16/q=1+1,kv=1+2+3"); }), "q lists 2 sequences");
  CHECK_MENTIONS(refusal_of([] { problem_of("mla_decode/bf16/dim=64,v_dim=65"); }), "v_dim is 65");
}

TEST_CASE("every listed case is valid and fits a GPU") {
  for (const Op* op : select_ops({"mla"})) {
    for (const Case& c : list_cases(*op, Suite::Full)) {
      INFO(c.id());
      CHECK(instantiate(c, 0).bytes() < 0x1p35);
    }
  }
}

TEST_CASE("empty tensors have nothing to judge") {
  for (const char* id : {"mla_decode/bf16/q=0,kv=0", "mla_decode_split/bf16/q=0,kv=9"}) {
    const Problem problem = problem_of(id);
    OutputValues nothing;
    for (const auto& [name, type] : problem.outputs) nothing[name] = {};
    CHECK(judge_values(problem, nothing).judged() == 0);
  }
  const Tensor none = Tensor::from_values({DType::F32, {1, 0, 1, 2}}, {});
  const TensorMap no_splits{{"split_out", none}, {"split_lse", none.viewed_as({DType::F32, {1, 0, 1}})}};
  CHECK(exact_outputs(make_problem(find_op("mla_merge"), {no_splits})).at("out") == std::vector{0.0, 0.0});
}

TEST_CASE("a row with no keys has zeros and the chosen mark") {
  const auto passes = [](const std::string& mark, double out, double lse) {
    const Problem problem = problem_of("mla_decode/bf16/heads=1,kv=0,dim=1,empty_row=" + mark);
    return judge_values(problem, {{"out", {out}}, {"lse", {lse}}}, {.diagnose = false}).ok();
  };
  CHECK(passes("-inf", 0, -kInfinity));
  CHECK(passes("inf", 0, kInfinity));
  CHECK(passes("unwritten", 0, kNaN));
  CHECK_FALSE(passes("-inf", 0, kInfinity));
  CHECK_FALSE(passes("-inf", kNaN, -kInfinity));
  CHECK_FALSE(passes("inf", 0, -kInfinity));
}

TEST_CASE("NaN in a key must reach the rows that see it, and may reach the others") {
  const Problem problem = problem_of("mla_prefill/bf16/heads=1,q=0+2,kv=4,dim=1/specials");
  const std::vector<Interval> out = expectations(problem).at("out");
  CHECK(std::isnan(out[0].exact));
  CHECK(std::isfinite(out[0].lo + out[0].hi));
  CHECK(std::isnan(out[1].lo));
}

TEST_CASE("only a split with no keys at all may be left unwritten") {
  const Problem problem = problem_of(
      "mla_decode_split/bf16/"
      "heads=1,q=2,kv=5,dim=1,splits=3,partition=interleaved,tile=4,empty_split=unwritten");
  const std::vector<Interval> lse = expectations(problem).at("split_lse");
  CHECK(lse[1].hi == -kInfinity);  // Its one key is masked.
  CHECK(lse[2].hi == kInfinity);
}

TEST_CASE("presets set each library's parameters") {
  const auto preset = [](const char* op, const char* library) {
    return resolve_policy({library}, find_op(op), {DType::BF16});
  };
  CHECK(preset("mla_decode", "aiter-2025").parameters.word("causal") == "0");
  CHECK(preset("mla_prefill", "aiter-2025").parameters.empty());
  CHECK(preset("mla_decode", "aiter").conventions == std::vector<std::string>{"round-weights+ties-away"});
  CHECK(preset("mla_decode_split", "aiter").parameters ==
        Values{{"partition", "interleaved"}, {"empty_split", "unwritten"}});
  CHECK(preset("mla_decode", "flashmla").parameters == Values{{"empty_row", "inf"}});
  CHECK(preset("mla_decode_split", "flashmla").parameters == Values{{"lse_base", "2"}});
  CHECK(preset("mla_merge", "flashmla").parameters.word("split_lse_base") == "2");
  CHECK(preset("mla_decode", "flashinfer").parameters.word("lse_base") == "2");
  CHECK(preset("mla_merge", "vllm").parameters.word("empty_split") == "inf");
  CHECK(problem_of("mla_decode_split/bf16/heads=16").parameters.integer("tile") == 64);
  CHECK(problem_of("mla_decode_split/bf16/heads=128").parameters.integer("tile") == 16);
}

}  // namespace
}  // namespace kassay::test
