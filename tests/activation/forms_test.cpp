#include "kassay/reference/op/forms.h"

#include <doctest/doctest.h>

#include "kassay/reference/cases/form_cases.h"
#include "kassay/reference/catalogue.h"
#include "support/errors.h"
#include "support/oracles.h"

namespace kassay::test {
namespace {

TEST_CASE("a form's cases use it, and no listed case does") {
  for (const Op& op : all_ops()) {
    for (const Form& form : op.forms) {
      INFO(op.name, " ", form.name);
      const std::vector<Case> cases = list_form_cases(op, {&form}, Suite::Standard);
      CHECK(cases.size() > list_form_cases(op, {&form}, Suite::Smoke).size());
      for (const Case& c : cases) CHECK_MESSAGE(form.is_used(instantiate(parse_case(c.id()), 0)), c.id());
      for (const Case& c : list_cases(op, Suite::Standard))
        CHECK_MESSAGE(!form.is_used(instantiate(c, 0)), c.id());
    }
  }
}

TEST_CASE("gate and up hold what x would") {
  for (const char* id : {"gelu_and_mul/f16/m=3,n=67/normal", "silu_and_mul/bf16/m=3,n=67/magnitudes",
                         "swiglu_clamped/bf16/m=3,n=67/normal", "swiglu_clamped/f32/m=3,n=67/limits"}) {
    const Case c = parse_case(id);
    const Problem apart = instantiate(in_form(c, *find_named(c.op->forms, kGateAndUp)), 0);
    CHECK(!apart.has("x"));
    CHECK(exact_outputs(apart) == exact_outputs(instantiate(c, 0)));
  }
}

TEST_CASE("an op takes x, or both gate and up") {
  const auto refusal = [](const std::string& settings) {
    return refusal_of([&] { problem_of("silu_and_mul/" + settings); });
  };
  CHECK_MENTIONS(refusal("without=x"), "needs the input x [m, 2n], or gate and up");
  CHECK_MENTIONS(refusal("with=gate,without=x"), "needs the input up [m, n]");
  CHECK_MENTIONS(refusal("with=gate+up"), "takes x, or gate and up, but not both");
  CHECK_MENTIONS(refusal("dtype.x=f16"), "x must be bf16, not f16");
  CHECK_MENTIONS(refusal("dtype.y=f32"), "y must be bf16, not f32");
}

}  // namespace
}  // namespace kassay::test
