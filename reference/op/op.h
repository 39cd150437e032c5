// An op is a declaration and one oracle. Listing, validation, files, the plugin call and the op reference
// are generic over the declaration.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kassay/reference/op/behaviour.h"
#include "kassay/reference/op/knob.h"
#include "kassay/reference/op/landmarks.h"
#include "kassay/reference/op/oracle.h"
#include "kassay/reference/op/variant.h"

namespace kassay {

struct Problem;
class CaseBuilder;
class CaseList;
class OwnReference;

// Raised whenever an oracle's intervals or a case's inputs change.
inline constexpr int kOracleVersion = 3;

// "T" or "Q": the dtypes in a case id fill these in order. The first allowed one is the default.
struct DTypeSlot {
  std::string name;
  std::vector<DType> allowed;
};

// A case has a Usual tensor unless it says without=NAME, and an Optional one if it says with=NAME.
// Callers may leave out either.
enum class Presence : std::uint8_t { Required, Usual, Optional };

struct TensorDeclaration {
  std::string name;
  std::vector<std::string> dtypes;  // Slots or dtype names. A case picks a later one with dtype.NAME=f32.
  std::vector<std::string> dims;    // "m", "2n", "B+1" or "1". In a collective a first "W" is the rank axis.
  std::string doc;
  Presence presence = Presence::Required;
  std::string alias;  // For an output: the input whose memory it takes in an inplace=1 case.
};

// What `--convention LIBRARY` means for one op. All of a library's rules that apply are added together.
struct PresetRule {
  std::string library;                   // from catalogue.cpp
  std::vector<std::string> conventions;  // any of these, as "round-once" or "round-once+ties-away"
  std::vector<std::string> allow;
  Values parameters;
  std::optional<DType> only_with;  // The rule applies only where a slot has this dtype.
};

// A way to fill the inputs: the last part of a case id.
struct Pattern {
  std::string name;
  std::string doc;
  std::string tag;  // Given to every case with this pattern: "range", "specials" or empty.
};

// Another way to pass an op's tensors. In a suite, only kernels that declare it get its cases.
struct Form {
  std::string name;  // "no-weight"
  std::string doc;
  std::string settings;  // what gives a case this form: "without=weight"
  std::function<bool(const Problem&)> is_used;
};

struct Op {
  std::string name;
  std::string family;
  std::string formula;
  std::string domain;  // Where outputs are judged, and what non-finite inputs must give.
  bool collective = false;

  std::vector<DTypeSlot> slots;
  std::vector<TensorDeclaration> inputs, outputs;
  std::vector<Knob> parameters;
  std::vector<Form> forms;

  // The first convention is the plainest. "ties-away" and "truncate" apply to every op and are not listed.
  std::vector<Behaviour> conventions, allowances, known_bugs;
  std::vector<PresetRule> presets;

  // Optional. Sets the parameters and dimensions that the shapes leave open, and throws InputError, naming
  // the tensor and the rule, for inputs that no kernel may be given.
  std::function<void(Problem&)> resolve;
  // Optional. The elements of an input that a kernel may use, or of an output that it must write; nullopt for
  // all. The harness poisons the rest of an input and requires the rest of an output untouched.
  std::function<std::optional<Spans>(const Problem&, std::string_view tensor)> live;
  // Optional. Floating-point operations, for an op that matrix products dominate.
  std::function<double(const Problem&)> flops;
  // `outputs` is what the kernel gave, for expectations that depend on it; it is empty for a golden file.
  // The arguments outlive the result. It is called for each variant tried, so leave the work to the blocks.
  std::function<Oracle(const Problem&, const Variant&, const TensorMap& outputs)> oracle;
  // Optional. The op's own words for places in its outputs. The problem outlives the result.
  std::function<Landmarks(const Problem&)> landmarks;
  // Optional. A sentence on a failure that no known bug explains, or nothing. It must have checked what it
  // says against `outputs`. `wrong` holds flat indices of wrong elements of `output`, a sample if many are.
  std::function<std::string(const Problem&, const TensorMap& outputs, std::string_view output,
                            const Spans& wrong)>
      explain;

  // Optional. Changes parameters under which an output has no interval of its own, for a golden file.
  std::function<void(Values& parameters)> pin_for_golden;

  std::vector<Knob> settings;     // What a case id may set besides parameters and layout.
  std::vector<Pattern> patterns;  // The first is the default.
  std::function<void(CaseBuilder&)> generate;
  std::function<void(CaseList&)> cases;
  std::vector<std::string> bench_cases;  // Ids without the op: "bf16/m=16384,n=8192/normal".

  std::shared_ptr<const OwnReference> own;  // Only an op that the user declared has one.

  // An input or an output; null if there is none.
  [[nodiscard]] const TensorDeclaration* find_tensor(std::string_view tensor) const;
  [[nodiscard]] bool has_rank_axis(const TensorDeclaration& tensor) const {
    return collective && tensor.dims.front() == "W";
  }
};

}  // namespace kassay
