#include "kassay/reference/catalogue.h"

#include <fnmatch.h>

#include <algorithm>
#include <deque>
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

namespace {

struct Entry {
  const Op* op;
  bool listed;
};

std::vector<Entry>& entries() {
  static std::vector<Entry> all = [] {
    std::vector<Entry> built_in;
    for (const Op& op : all_ops()) built_in.push_back({&op, true});
    return built_in;
  }();
  return all;
}

std::vector<std::string> known_names() {
  std::vector<std::string> names;
  for (const Entry& entry : entries()) names.push_back(entry.op->name);
  return names;
}

std::vector<std::string> known_families() {
  std::vector<std::string> families;
  for (const Entry& entry : entries()) {
    if (entry.listed && !contains(families, entry.op->family)) families.push_back(entry.op->family);
  }
  return families;
}

[[noreturn]] void throw_unknown_op(std::string_view name, const std::vector<std::string>& valid) {
  try {
    throw_unknown("op", name, valid);
  } catch (const InputError& error) {
    throw InputError(std::string(error.what()) + " The families are " + join(known_families()) +
                     ". Any other kernel can be judged against its PyTorch reference, with "
                     "kassay.assert_correct or verify --ops");
  }
}

bool matches(const std::string& pattern, const Entry& entry) {
  const Op& op = *entry.op;
  // Where a family is named after one of its ops, the name means that op.
  const auto is_namesake = [&](const Op& other) { return other.name == pattern && other.family == pattern; };
  if (!entry.listed || std::ranges::any_of(all_ops(), is_namesake)) return pattern == op.name;
  return pattern == "all" || pattern == op.family || fnmatch(pattern.c_str(), op.name.c_str(), 0) == 0;
}

}  // namespace

void add_own_op(Op op, bool listed) {
  static std::deque<Op> kept;  // Cases may still point to one that is hidden.
  std::erase_if(entries(), [&](const Entry& entry) { return entry.op->name == op.name; });
  entries().push_back({&kept.emplace_back(std::move(op)), listed});
}

const Op& find_op(std::string_view name) {
  for (const Entry& entry : entries()) {
    if (entry.op->name == name) return *entry.op;
  }
  throw_unknown_op(name, known_names());
}

std::vector<const Op*> select_ops(const std::vector<std::string>& patterns) {
  std::vector<const Op*> chosen;
  std::set<std::string> matched;
  for (const Entry& entry : entries()) {
    for (const std::string& pattern : patterns) {
      if (!matches(pattern, entry)) continue;
      matched.insert(pattern);
      if (!contains(chosen, entry.op)) chosen.push_back(entry.op);
    }
  }
  for (const std::string& pattern : patterns) {
    if (matched.contains(pattern)) continue;
    std::vector<std::string> valid = known_names();
    for (const std::string& family : known_families()) valid.push_back(family);
    valid.emplace_back("all");
    throw_unknown_op(pattern, valid);
  }
  return chosen;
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
      {"deepgemm", "DeepGEMM 54e2261"},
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
