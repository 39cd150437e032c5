#include <doctest/doctest.h>

#include "kassay/reference/support/input_error.h"
#include "support.h"

namespace kassay::test {
namespace {

// The message for a case with some inputs and parameters replaced; empty if it is accepted.
std::string refusal(const std::string& id, const TensorMap& replaced, const Values& more = {}) {
  try {
    const Problem problem = problem_of(id);
    ProblemRequest request{replaced, problem.parameters};
    request.inputs.insert(problem.inputs.begin(), problem.inputs.end());
    request.parameters.update(more);
    make_problem(*problem.op, request);
    return "";
  } catch (const InputError& error) {
    return error.what();
  }
}

void check_says(const std::string& message, const char* part) {
  INFO(message);
  CHECK(message.find(part) != std::string::npos);
}

Tensor zeros(DType dtype, const Shape& shape) {
  return Tensor::generated({dtype, shape}, each([](Index) { return 0.0; }));
}

TEST_CASE("bad sequence bounds are refused, naming the tensor and the rule") {
  const std::string scan = "ssm_scan/len=5+7,n=4,p=2";
  check_says(refusal(scan, {{"cu_seqlens", integers({1, 5, 12})}}), "cu_seqlens must begin with 0");
  check_says(refusal(scan, {{"cu_seqlens", integers({0, 9, 8})}}), "cu_seqlens[2] = 8 follows 9");
  check_says(refusal(scan, {{"cu_seqlens", integers({0, 5, 13})}}), "past the 12 tokens of x");
  check_says(refusal(scan, {{"cu_seqlens", integers({})}}), "cu_seqlens must have shape");

  const std::string passing = "ssm_state_passing/len=9+16,n=4,p=2,chunk=8";
  check_says(refusal(passing, {{"last_token_ids", integers({9, 17})}}), "last_token_ids[1] = 17");
  check_says(refusal(passing, {{"last_token_ids", integers({-1, 16})}}), "last_token_ids[0] = -1");
  check_says(refusal(passing, {{"last_token_ids", integers({1, 2, 3})}}),
             "must share equally unless packed = 1");
  check_says(refusal(passing, {{"last_token_ids", integers({9, 30})}}, {{"packed", "1"}}),
             "puts sequence 1 in chunks 2 to 4");
  check_says(refusal("ssm_chunk_state/len=16,n=4,p=2,chunk=8",
                     {{"delta", zeros(DType::F32, {3, 4, 8})}, {"decay", zeros(DType::F32, {3, 4, 8})}}),
             "padded to 16 tokens gives chunks = 2");
}

TEST_CASE("bad slots are refused") {
  for (const char* id : {"ssm_state_passing/len=9+16,n=4,p=2,with=slot_mapping",
                         "ssm_state_update/batch=2,n=4,p=2,with=slot_mapping"}) {
    check_says(refusal(id, {{"slot_mapping", integers({3, 3})}}), "slot_mapping has the duplicate slot 3");
    check_says(refusal(id, {{"slot_mapping", integers({0, 5})}}), "slot_mapping[1] = 5 is out of range");
    CHECK(refusal(id, {{"slot_mapping", integers({-1, -1})}}).empty() ==
          std::string_view(id).starts_with("ssm_state_update"));
  }
  check_says(refusal("ssm_state_update/batch=2,n=4,p=2", {{"state", zeros(DType::F32, {1, 4, 4, 2})}}),
             "too few for 2 sequences");
}

TEST_CASE("bad shapes and parameters are refused") {
  const std::string scan = "ssm_scan/len=5,n=4,p=2,with=initial_state";
  check_says(refusal("ssm_scan/heads=4,groups=3", {}), "3 groups, which must divide the 4 heads");
  check_says(refusal(scan, {{"initial_state", zeros(DType::F32, {1, 4, 2, 4})}}), "set state_layout = pn");
  check_says(refusal(scan, {{"B", zeros(DType::BF16, {5, 0, 4})}, {"C", zeros(DType::BF16, {5, 0, 4})}}),
             "B [5, 0, 4] has G = 0");
  check_says(refusal(scan, {}, {{"dt_min", "2"}, {"dt_max", "1"}}), "must not exceed dt_max");
  check_says(refusal("ssm_scan/n=100000", {}), "the limit is 2048");
  check_says(refusal("ssm_scan/len=2000000000x9", {}), "too large");
}

TEST_CASE("a batch of empty sequences gives its initial states") {
  const Problem problem = problem_of("ssm_scan/len=0+0,n=4,p=2,with=initial_state");
  CHECK(exact_outputs(problem)["final_state"] == problem.input("initial_state").values());
}

TEST_CASE("chunks and slots that no sequence owns are not the kernel's") {
  const Problem problem =
      problem_of("ssm_state_passing/len=8+0+9,heads=1,n=1,p=1,chunk=8,packed=1,with=slot_mapping");
  CHECK(problem.dim("chunks") == 6);
  CHECK(problem.live("entry_states") == Spans{{0, 1}, {2, 4}});
  CHECK(element_count(problem.live("final_state")) == 3);
}

TEST_CASE("presets set each library's layout and conventions") {
  const auto rules = [](const char* library, const char* op) {
    return resolve_policy({library}, find_op(op), {DType::BF16});
  };
  CHECK(rules("mamba_ssm", "ssm_scan").parameters.word("state_layout") == "pn");
  CHECK(rules("tensorrt-llm", "ssm_scan").parameters.empty());
  CHECK(rules("mamba_ssm", "ssm_chunk_cumsum").conventions == std::vector<std::string>{"plain-log"});
  CHECK(rules("tensorrt-llm", "ssm_chunk_state").conventions == std::vector<std::string>{"round-operands"});
  CHECK(rules("vllm", "ssm_state_update").parameters.real("dt_min") == -kInfinity);
}

}  // namespace
}  // namespace kassay::test
