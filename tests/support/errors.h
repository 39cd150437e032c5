#pragma once

#include <doctest/doctest.h>

#include <string>

#include "kassay/reference/support/input_error.h"

// NOLINTNEXTLINE(cppcoreguidelines-macro-usage): a failure should show the caller's line.
#define CHECK_MENTIONS(text, part)                     \
  do {                                                 \
    const std::string whole_text = (text);             \
    INFO(whole_text);                                  \
    CHECK(whole_text.find(part) != std::string::npos); \
  } while (false)

namespace kassay::test {

// The message of the InputError that `action` throws.
template <class Action>
std::string refusal_of(Action action) {
  try {
    action();
  } catch (const InputError& error) {
    return error.what();
  }
  return "(accepted)";
}

}  // namespace kassay::test
