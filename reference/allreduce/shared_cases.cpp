#include "kassay/reference/allreduce/shared_cases.h"

#include <fmt/core.h>

#include "kassay/reference/allreduce/sum.h"

namespace kassay::allreduce {
namespace {

// Those that have a row stride and an address of their own.
std::vector<std::string> tensor_names(const Op& op, bool with_rows) {
  std::vector<std::string> names;
  for (const auto* side : {&op.inputs, &op.outputs}) {
    for (const TensorDeclaration& tensor : *side) {
      const bool has_rows = tensor.dims.size() > 1 && tensor.dims.back() == "n";
      if (has_rows || !with_rows) names.push_back(tensor.name);
    }
  }
  return names;
}

void list_layouts(DTypeTurns& cases) {
  std::vector<std::string> layouts{"pad=8", "pad=1", "offset=2", "offset=4", "offset=3,pad=3", "inplace=1"};
  for (const std::string& name : tensor_names(cases.op(), true))
    layouts.push_back("stride." + name + "=1024");
  for (const std::string& name : tensor_names(cases.op(), false)) layouts.push_back("offset." + name + "=1");
  for (const std::string& layout : layouts) {
    cases.next(Suite::Smoke, "edge", fmt::format("ranks=4,m=5,n=264,{}/normal", layout));
    cases.next(Suite::Standard, "edge", fmt::format("ranks=6,m=211,n=776,{}/normal", layout));
  }
}

void list_races(DTypeTurns& cases) {
  for (const char* calls :
       {"ranks=2,m=3,n=520,calls=24", "ranks=2,m=3,n=520,calls=6,delay=2000",
        "ranks=4,m=5,n=2056,calls=6,delay=2000,inplace=1", "ranks=8,m=9,n=264,calls=9,delay=500",
        "ranks=3,m=2,n=520,calls=5,graph=1", "ranks=4,m=5,n=2056,calls=5,delay=2000,graph=1"}) {
    cases.next(Suite::Smoke, "edge", fmt::format("{}/normal", calls));
  }
  for (const int ranks : {2, 4, 6, 8}) {
    for (const char* calls :
         {"m=1,n=4096,calls=48", "m=4,n=7168,calls=24,delay=200", "m=4,n=7168,calls=24,delay=200,graph=1",
          "m=43,n=4096,calls=9,delay=200,inplace=1", "m=43,n=4096,calls=9,graph=1"}) {
      cases.next(Suite::Standard, "edge", fmt::format("ranks={},{}/normal", ranks, calls));
    }
  }
  cases.next(Suite::Standard, "edge", "ranks=4,m=4,n=4096,calls=3,delay=50000,graph=1/normal");
  cases.next(Suite::Full, "edge", "ranks=8,m=16,n=8192,calls=256,delay=20/normal");
  cases.next(Suite::Full, "edge", "ranks=4,m=2048,n=8192,calls=8,delay=200/normal");
}

void list_large(DTypeTurns& cases) {
  // Hidden sizes of DeepSeek-V3, Llama-3 70B and Mamba-2 2.7B, in decoding and in a short prefill.
  for (const int n : {7168, 8192, 2560}) {
    for (const int ranks : {2, 4, 8}) {
      for (const int m : {1, 16, 128}) {
        cases.add(Suite::Standard, "typical", fmt::format("bf16/ranks={},m={},n={}/normal", ranks, m, n));
      }
    }
  }
  cases.next(Suite::Standard, "edge", "ranks=4,m=65537,n=8/normal");
  for (const int m : {65535, 65536, 65537})
    cases.next(Suite::Full, "huge", fmt::format("ranks=3,m={},n=9/normal", m));
  for (const std::string& name : tensor_names(cases.op(), true)) {
    cases.add(Suite::Full, "huge", fmt::format("bf16/ranks=2,m=6,n=520,stride.{}=1073741832/normal", name));
  }
}

}  // namespace

std::vector<Knob> shape_settings() {
  return {integer_knob("ranks", "4", "Ranks, W.", 2, kMostRanks), integer_knob("m", "4", "Rows."),
          integer_knob("n", "1024", "Columns.")};
}

void DTypeTurns::next(Suite suite, const std::string& tag, const std::string& rest) {
  std::string dtypes;
  for (const DTypeSlot& slot : op().slots) {
    dtypes += (dtypes.empty() ? "" : "-") + name_of(slot.allowed[turn_ % slot.allowed.size()]);
  }
  ++turn_;
  add(suite, tag, dtypes + "/" + rest);
}

void DTypeTurns::each(Suite suite, const std::string& tag, const std::string& rest) {
  for (std::size_t i = 0; i < op().slots.front().allowed.size(); ++i) next(suite, tag, rest);
}

void list_shared_cases(DTypeTurns& cases) {
  list_layouts(cases);
  list_races(cases);
  list_large(cases);
}

}  // namespace kassay::allreduce
