// One of the host specimens as a plugin, for tests in other languages. KASSAY_SPECIMEN names it.
#include <cstdlib>

#include "framework/specimen.h"

namespace kassay::detection {
namespace {

struct Entry {
  std::string title, op;  // "fault:OP:NAME" or "right:OP:NAME"
  Run run;
  Declaration declaration;
};

const std::vector<Entry>& entries() {
  static const std::vector<Entry> kAll = [] {
    std::vector<Entry> all;
    for (const Fault& f : registered_faults()) {
      if (!f.huge && !f.slow) all.push_back({"fault:" + f.op + ":" + f.name, f.op, f.run, f.declaration});
    }
    for (const Right& r : registered_rights()) {
      for (const std::string& op : r.ops)
        all.push_back({"right:" + op + ":" + r.name, op, r.run, r.declaration});
    }
    return all;
  }();
  return kAll;
}

const Entry* chosen = nullptr;

kassay_status plan(const kassay_call* call, kassay_plan* needs) {
  if (chosen->declaration.plan) chosen->declaration.plan(call, needs);
  return KASSAY_OK;
}

}  // namespace
}  // namespace kassay::detection

// Null past the last.
extern "C" __attribute__((visibility("default"))) const char* kassay_specimen_title(std::size_t index) {
  const auto& all = kassay::detection::entries();
  return index < all.size() ? all[index].title.c_str() : nullptr;
}

const kassay_plugin* kassay_get_plugin() {
  using kassay::detection::chosen;
  const char* title = std::getenv("KASSAY_SPECIMEN");
  for (const auto& entry : kassay::detection::entries()) {
    if (title != nullptr && entry.title == title) chosen = &entry;
  }
  if (chosen == nullptr) return nullptr;
  static kassay_kernel kernel{};
  kernel.op = chosen->op.c_str();
  kernel.run = [](const kassay_call* call) { return chosen->run(call); };
  kernel.plan = kassay::detection::plan;
  kernel.flags = chosen->declaration.flags;
  static const kassay_plugin kPlugin{KASSAY_ABI_VERSION, KASSAY_PLATFORM_HOST, "specimen", &kernel, 1};
  return &kPlugin;
}
