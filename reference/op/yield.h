// Between the rules' Values and what an oracle yields.
#pragma once

#include <functional>
#include <string_view>

#include "kassay/reference/error/value.h"
#include "kassay/reference/op/oracle.h"

namespace kassay {

// `run` names the output and the first index, and says how the errors are shared. The value gives the rest:
// its intervals, and its sigma and drift if it has noise.
void yield(const Sink& sink, const Value& value, Expected run);

// The same for each row of the value, as run_of(row).
void yield_rows(const Sink& sink, const Value& value, const std::function<Expected(Index row)>& run_of);

}  // namespace kassay
