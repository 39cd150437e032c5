#include "kassay/reference/catalogue.h"

#include <fnmatch.h>

#include <set>

#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"

namespace kassay {

#define KASSAY_OPS(function) void function(std::vector<Op>& ops);
#include "kassay/reference/ops.inc"
#undef KASSAY_OPS

const std::vector<Op>& all_ops() {
  static const std::vector<Op> kOps = [] {
    std::vector<Op> ops;
#define KASSAY_OPS(function) function(ops);
#include "kassay/reference/ops.inc"
#undef KASSAY_OPS
    return ops;
  }();
  return kOps;
}

const Op& find_op(std::string_view name) {
  if (const Op* op = find_named(all_ops(), name)) return *op;
  throw_unknown("op", name, names_of(all_ops()));
}

std::vector<const Op*> select_ops(const std::vector<std::string>& patterns) {
  std::set<const Op*> chosen;
  for (const std::string& pattern : patterns) {
    bool matched = false;
    for (const Op& op : all_ops()) {
      if (pattern != "all" && pattern != op.family && fnmatch(pattern.c_str(), op.name.c_str(), 0) != 0)
        continue;
      chosen.insert(&op);
      matched = true;
    }
    if (matched) continue;
    std::vector<std::string> valid = names_of(all_ops());
    for (const Op& op : all_ops()) {
      if (!contains(valid, op.family)) valid.push_back(op.family);
    }
    valid.emplace_back("all");
    throw_unknown("op", pattern, valid);
  }
  return {chosen.begin(), chosen.end()};
}

const std::vector<Library>& all_libraries() {
  static const std::vector<Library> kLibraries{
      {"aiter-2025", "aiter 56e4117346 and 9ff28f7239 (May 2025)"},
      {"aiter-2026", "aiter e4048607a5 (August 2026)"},
      {"ck", "Composable Kernel 018e939f (RMSNorm) and 182454f4 (quantisation)"},
      {"vllm",
       "vLLM 00ccbd42 (activations), 0112cf23 and 0f25e050 (norms), 199f3f8d (merge), 057727a9 (SSD), "
       "005c18d6 (all-reduce)"},
      {"flashinfer", "FlashInfer fb28d7242"},
      {"flashmla", "FlashMLA 9241ae3"},
      {"tensorrt-llm", "TensorRT-LLM 3585984b, 16d2467e and 1b614df0 (Ampere paths)"},
      {"mamba_ssm", "mamba_ssm e9594ce"},
      {"nccl", "NCCL 5067397c"}};
  return kLibraries;
}

const Library* find_library(std::string_view name) {
  return find_named(all_libraries(), name == "aiter" ? "aiter-2026" : name);
}

}  // namespace kassay
