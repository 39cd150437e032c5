#include "kassay/compare/gate/known_failures.h"

#include <doctest/doctest.h>

#include <string>

#include "kassay/reference/support/input_error.h"
#include "support/errors.h"

namespace kassay {
namespace {

TEST_CASE("a list of known failures reads the same however it was typed") {
  for (const std::string line :
       {"silu/f32/* too slow", "* silu/f32/* too slow", "  -\tsilu/f32/*\ttoo slow",
        "+ `silu/f32/*`: too slow", "12. silu/f32/*: too slow", "(3) \"silu/f32/*\" - too slow",
        "- [ ] silu/f32/* # too slow", "•\u00A0silu/f32/* — too slow", "| silu/f32/* | too slow |",
        "> * **`silu/f32/*`** too slow", "\uFEFFFAIL silu/f32/*, too slow"}) {
    for (const std::string end : {"\n", "\r", "\r\n"}) {
      INFO(line);
      const auto known =
          parse_known_failures("# Ours" + end + "* * *" + end + "```text" + end + line + end + "b why");
      REQUIRE(known.size() == 2);
      CHECK(known[0].pattern == "silu/f32/*");
      CHECK(known[0].reason == "too slow");
      CHECK(known[1].pattern == "b");
    }
  }
}

TEST_CASE("no stray token becomes a glob") {
  for (const char* line : {"* these fail on Mondays", "** important", "`*` all", "*: all", "?* all", "*/ end",
                           "**Known failures", "`silu/* unclosed", "- silu/f32/*"}) {
    INFO(line);
    CHECK_MENTIONS(test::refusal_of([&] { parse_known_failures(std::string("\r") + line); }), "line 2");
  }
  CHECK_THROWS_AS(parse_known_failures(std::string("*\0s/* why", 9)), InputError);
  CHECK(parse_known_failures("*/* all of them").front().pattern == "*/*");
}

}  // namespace
}  // namespace kassay
