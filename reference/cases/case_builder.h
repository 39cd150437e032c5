// What an op uses to list its cases and to fill their inputs.
#pragma once

#include <set>

#include "kassay/reference/cases/axes.h"
#include "kassay/reference/cases/random.h"

namespace kassay {

class CaseList {
 public:
  CaseList(const Op& op, Suite suite) : op_(&op), suite_(suite) {}

  [[nodiscard]] const Op& op() const { return *op_; }
  // `rest` is the id after "op/". The tags that follow from its pattern and layout are added to `tag`.
  // An id that is already listed is passed over, so list the smoke suite first.
  void add(Suite suite, const std::string& tag, const std::string& rest);
  void add(Suite suite, const std::string& tag, Case c);
  // Declares sizes, or other values of a parameter, for the standard suite to cross and --explore to draw.
  // Every choice of one level from each axis must be a valid case.
  void vary(Axis axis) { axes_.push_back(std::move(axis)); }
  [[nodiscard]] const std::vector<Case>& cases() const { return cases_; }
  [[nodiscard]] const std::vector<Axis>& axes() const { return axes_; }

 private:
  const Op* op_;
  Suite suite_;
  std::vector<Case> cases_;
  std::set<std::string> ids_;
  std::vector<Axis> axes_;
};

// Keep the work here in proportion to the index tensors: a huge case is built just to learn its size.
class CaseBuilder {
 public:
  CaseBuilder(const Case& c, std::uint64_t seed, const Values& parameters, Index call);

  [[nodiscard]] const Op& op() const { return *case_->op; }
  [[nodiscard]] const std::string& pattern() const { return case_->pattern; }
  // Settings and parameters.
  [[nodiscard]] const Values& values() const { return values_; }
  [[nodiscard]] Index setting(std::string_view name) const { return values_.integer(name); }
  [[nodiscard]] bool has(std::string_view tensor) const;
  // Of a tensor or a slot.
  [[nodiscard]] DType dtype(std::string_view name) const;

  // For data: differs from call to call.
  [[nodiscard]] Random random(std::string_view name) const { return random_.fork(name).fork(call_); }
  // For what decides which elements are live, such as page tables and slots: the same at every call.
  [[nodiscard]] Random structure(std::string_view name) const { return random_.fork(name).fork(-1); }

  // For a parameter that has no fallback; one that the case sets is kept.
  void default_parameter(const std::string& name, double value);
  void dim(const std::string& name, Index extent) { dimensions_.bind(name, extent, "the case"); }
  // The shape comes from the dimensions. A tensor that the case does not have is passed over.
  void fill(const std::string& input, Generator generator);
  void fill(const std::string& input, std::vector<Index> integers);

  [[nodiscard]] Problem finish() const;

 private:
  const Case* case_;
  Values values_;
  DTypeMap slots_;
  Random random_;
  Index call_;
  Dimensions dimensions_;
  TensorMap inputs_;
};

}  // namespace kassay
