// Kernels that put the suite itself to the test: planted faults, which it must catch and explain, and right
// implementations, which it must pass. Those in .cpp files run on the host, those in .cu files on emu:gfx942.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "kassay/device/plugin.h"

namespace kassay::detection {

// docs/detection.md says what each kind is.
enum class Kind : std::uint8_t {
  Range,
  Race,
  Ovf32,
  Tail,
  Variant,
  Round,
  Empty,
  Stride,
  State,
  Param,
  Poison,
  LogBase,
  Fp8Format,
  Align,
  Causal,
  Zero,
  Wave,
  Grid,
  Sentinel
};

// A kernel's entry point. It may return nothing.
struct Run : std::function<kassay_status(const kassay_call*)> {
  Run() = default;
  template <class Body, class Result = std::invoke_result_t<Body, const kassay_call*>>
  Run(Body body)
      : function([body = std::move(body)](const kassay_call* call) {
          if constexpr (std::is_void_v<Result>) {
            body(call);
            return KASSAY_OK;
          } else {
            return body(call);
          }
        }) {}
};

// The other fields of kassay_kernel.
struct Declaration {
  std::function<void(const kassay_call*, kassay_plan*)> plan;
  std::string convention;
  std::uint32_t flags = KASSAY_CAPTURABLE;
};

struct Fault {
  std::string name;  // what is wrong, in a few words
  Kind kind;
  std::string op;
  Run run;
  // Words of some failure's message that name the cause or the exact region. Empty if none does.
  std::string says;
  // Cases whose id holds this are tried first, to save time.
  std::string first;
  // A diagnosis that "Matches" something must say `says` or one of these, which are just as true.
  std::vector<std::string> also;
  Declaration declaration;
  bool huge = false;  // It needs the full suite, of which only the cases that hold `first` are run.
  bool slow = false;  // It is left for the long tier.
  double timeout = 60;
};

struct Right {
  std::string name;  // what sets it apart
  // Each by its name. A family or a glob would also claim the ops that are added later.
  std::vector<std::string> ops;
  Run run;
  Declaration declaration;
};

// At namespace scope: const Specimens kNorm({fault, fault, ...}, {right, ...});
struct __attribute__((visibility("default"))) Specimens {
  explicit Specimens(const std::vector<Fault>& faults, const std::vector<Right>& rights = {});
};

std::vector<Fault>& registered_faults();
std::vector<Right>& registered_rights();

}  // namespace kassay::detection
