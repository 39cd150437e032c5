// The results of a run.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kassay/compare/gate/comparison.h"
#include "kassay/compare/judge.h"

namespace kassay {

enum class Status : std::uint8_t { Pass, Fail, Skip };
std::string name_of(Status status);

struct Timing {
  std::vector<double> seconds;     // per call, one for each sample
  std::vector<double> copy_rates;  // bytes read and written per second by a copy beside each sample
  double bytes = 0, flops = 0;     // per call

  [[nodiscard]] double median_seconds() const;
  [[nodiscard]] double share_of_copy() const;
};

// A smaller case that fails in the same way.
struct SmallestCase {
  std::string id, repro;
};

struct CaseResult {
  std::string id;
  std::string op;
  std::vector<std::string> tags;
  std::string repro;  // the command that runs it again
  Status status = Status::Skip;
  std::string skip_reason;
  Verdict verdict;
  std::optional<Timing> timing;
  std::optional<SmallestCase> smallest;
  std::string known_failure;  // why it is known to fail; then it does not fail the run
  bool named = false;         // The user asked for this very case, or brought its tensors.
  std::string blame;          // For a skip: "kassay" or "machine", if one of them failed.
  Values dtypes;              // by slot, for a file's case, whose id need not tell them

  void note_dtypes(const DTypeMap& slots);
  // An inconclusive verdict gives a skip.
  void conclude(Verdict reached);
  void skip(std::string why);
  [[nodiscard]] std::string reason() const { return status == Status::Skip ? skip_reason : verdict.reason(); }
};

struct DeviceSummary {
  std::string name, architecture, model;
  bool emulated = false;

  [[nodiscard]] bool is_gpu() const { return name.starts_with("cuda:") || name.starts_with("hip:"); }
};

struct Summary {
  Index passed = 0, failed = 0, skipped = 0, regressed = 0;
  Index known = 0;  // of the failed
};

// One part of a run that was split.
struct Shard {
  Index index = 1, count = 1;
  Index total = 0;               // cases in all parts
  std::string plan;              // a digest of their ids
  std::vector<Index> positions;  // of this part's cases among them
};

// An op, a family or a glob that the user asked for by name.
struct NamedOps {
  std::string name;
  std::vector<std::string> ops;
  bool in_other_shards = false;  // They have cases that may verify it, so only the merged report can tell.
};

// The oracle version in which a case's inputs last changed. Later ones changed only bounds.
inline constexpr int kInputsVersion = 2;

struct Report {
  int oracle_version = kOracleVersion;
  std::uint64_t seed = 0;
  DeviceSummary device;
  std::string kernels;  // "built-in", or the plugin's name
  std::string suite;    // empty if the cases were named
  JudgeOptions judging;
  Values parameters;                // from --set
  std::vector<std::string> preset;  // what a library's preset set, a line for each op
  bool complete = true;
  std::vector<CaseResult> cases;
  std::string selection;  // equal in runs that were asked for the same cases
  std::vector<NamedOps> named_ops;
  std::optional<Shard> shard;
  std::optional<Comparison> gate;
  std::vector<std::string> fixed;  // known failures that now pass
  int inputs_version = kInputsVersion;
  std::string model;               // whose cases these are
  std::vector<std::string> lacks;  // what it computes, and kassay has no op for

  [[nodiscard]] Summary summary() const;
  // In order of first appearance.
  [[nodiscard]] std::vector<std::string> ops() const;
  // The conventions that explain every passing case of the op.
  [[nodiscard]] std::vector<std::string> conventions(const std::string& op) const;
};

enum ExitStatus : std::uint8_t { kPassed = 0, kFailed = 1, kBadUsage = 2, kNothingVerified = 3 };
// A sentence for each thing that had to be verified and was not: a named op or case, or a case that kassay
// or the machine broke off.
std::vector<std::string> left_unverified(const Report& report);
// Why the run is no pass even if nothing failed; empty if there is no such reason.
std::string why_inconclusive(const Report& report, std::optional<Index> max_skipped = std::nullopt);
ExitStatus exit_status(const Report& report, std::optional<Index> max_skipped = std::nullopt);

}  // namespace kassay
