// What the cases of the plain and the fused all-reduces have in common.
#pragma once

#include "kassay/reference/core/case_builder.h"

namespace kassay::allreduce {

std::vector<Knob> shape_settings();

// Lists cases by their ids less the dtypes.
class DTypeTurns {
 public:
  explicit DTypeTurns(CaseList& list) : list_(&list) {}

  [[nodiscard]] const Op& op() const { return list_->op(); }
  // With dtypes of its own.
  void add(Suite suite, const std::string& tag, const std::string& id) { list_->add(suite, tag, id); }
  // With the next dtypes in turn: index arithmetic and synchronisation hardly depend on them.
  void next(Suite suite, const std::string& tag, const std::string& rest);
  // Once for each T.
  void each(Suite suite, const std::string& tag, const std::string& rest);

 private:
  CaseList* list_;
  std::size_t turn_ = 0;
};

// Layouts, back-to-back calls, production shapes and huge offsets.
void list_shared_cases(DTypeTurns& cases);

}  // namespace kassay::allreduce
