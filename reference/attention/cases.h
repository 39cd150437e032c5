#pragma once

#include "kassay/reference/cases/case_builder.h"

namespace kassay::attention {

// Adds to one suite. `rest` is the id after its dtypes.
class Cases {
 public:
  // `codes` ends the dtypes of each id, for an op with a second slot.
  Cases(CaseList& list, Suite suite, std::string codes = "")
      : list_(list), suite_(suite), codes_(std::move(codes)) {}

  void bf16(const char* tag, const std::string& rest) { add("bf16", tag, rest); }
  void f16(const char* tag, const std::string& rest) { add("f16", tag, rest); }
  void f32(const char* tag, const std::string& rest) { add("f32", tag, rest); }
  void both(const char* tag, const std::string& rest) {
    bf16(tag, rest);
    f16(tag, rest);
  }
  // Index arithmetic hardly depends on the dtype. More kernels take bf16, so it has two turns in three.
  void either(const char* tag, const std::string& rest) {
    turn_++ % 3 == 2 ? f16(tag, rest) : bf16(tag, rest);
  }

 private:
  void add(const char* dtype, const char* tag, const std::string& rest) {
    list_.add(suite_, tag, dtype + codes_ + "/" + rest);
  }

  CaseList& list_;
  Suite suite_;
  std::string codes_;
  int turn_ = 0;
};

void list_dense_cases(CaseList& list);
void list_paged_cases(CaseList& list);
// Of attention_merge.
void list_pair_cases(CaseList& list);

}  // namespace kassay::attention
