#include "kassay/reference/allreduce/cases.h"

#include <fmt/core.h>

#include "kassay/reference/cases/model_sizes.h"
#include "kassay/reference/cases/sweep.h"

namespace kassay::allreduce {
namespace {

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

bool is_fused(const Op& op) { return op.find_tensor("residual") != nullptr; }

// All of them, or those that have a row stride.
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
  for (const int ranks : is_fused(cases.op()) ? std::vector{2, 6} : std::vector{2, 4, 6, 8}) {
    for (const char* calls :
         {"m=1,n=4096,calls=36", "m=4,n=7168,calls=9,delay=200", "m=4,n=7168,calls=9,delay=200,graph=1",
          "m=43,n=4096,calls=4,delay=200,inplace=1", "m=43,n=4096,calls=4,graph=1"}) {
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

void list_sum_values(DTypeTurns& cases) {
  for (const int ranks : {2, 4, 6, 8}) {
    cases.each(Suite::Smoke, "typical", fmt::format("ranks={},m=2,n=2880/normal", ranks));
  }
  for (const int ranks : {2, 3, 4, 6, 8}) {
    cases.next(Suite::Smoke, "edge", fmt::format("ranks={},m=3,n=1031/integers", ranks));
  }
  for (const char* rest :
       {"ranks=2,m=2,n=2056/magnitudes", "ranks=4,m=5,n=2056/magnitudes", "ranks=8,m=4,n=4096/one-sign",
        "ranks=6,m=3,n=3584/cancelling", "ranks=4,m=2,n=1024/zeros", "ranks=2,m=1,n=515/specials",
        "ranks=4,m=3,n=515/specials"}) {
    cases.each(Suite::Smoke, "edge", rest);
  }
  for (const int ranks : {2, 3, 4, 6, 8}) {
    for (const char* pattern : {"integers", "one-sign", "magnitudes", "cancelling", "zeros", "specials"}) {
      cases.next(Suite::Standard, "edge", fmt::format("ranks={},m=35,n=4224/{}", ranks, pattern));
    }
  }
}

void list_sum_sizes(DTypeTurns& cases) {
  // Around a pack, a pack for each rank, and a block of packs.
  for (const char* size :
       {"ranks=2,m=1,n=1", "ranks=8,m=1,n=1", "ranks=8,m=1,n=7", "ranks=4,m=1,n=9", "ranks=8,m=1,n=56",
        "ranks=8,m=1,n=64", "ranks=8,m=1,n=72", "ranks=6,m=1,n=47", "ranks=5,m=7,n=41", "ranks=7,m=1,n=4095",
        "ranks=4,m=1,n=4097", "ranks=2,m=301,n=24", "ranks=4,m=301,n=23", "ranks=8,m=9,n=768",
        "ranks=2,m=3,n=16391"}) {
    cases.next(Suite::Smoke, "edge", fmt::format("{}/normal", size));
  }
  // Either side of the sizes at which libraries go from one shot to two.
  for (const auto& [ranks, kib] : {std::pair{4, 160}, {4, 512}, {6, 256}, {8, 80}, {8, 256}}) {
    for (const int past : {-8, 0, 1, 8}) {
      cases.add(Suite::Standard, "edge",
                fmt::format("bf16/ranks={},m=1,n={}/normal", ranks, kib * 512 + past));
    }
  }
  cases.add(Suite::Smoke, "edge", "f32/ranks=4,m=1,n=131077/normal");
  cases.add(Suite::Smoke, "edge", "f32/ranks=6,m=17,n=3877,calls=2/normal");
  cases.next(Suite::Standard, "edge", "ranks=8,m=3,n=1000003/normal");
  cases.add(Suite::Standard, "typical", "bf16/ranks=8,m=1024,n=8192/normal");
  cases.add(Suite::Standard, "typical", "f16/ranks=2,m=2048,n=7168/normal");
  cases.add(Suite::Full, "huge", "bf16/ranks=2,m=1,n=2147483656/normal");
}

void list_fused_values(DTypeTurns& cases) {
  for (const int ranks : {2, 4, 6, 8}) {
    cases.next(Suite::Smoke, "typical",
               fmt::format("ranks={},m={},n=2880,eps=1e-6/normal", ranks, 1 + 8 / ranks));
  }
  // Without a bias, which would hide small rows.
  for (const char* rest :
       {"ranks=2,m=5,n=1024,eps=1e-5,without=bias/near-eps", "ranks=4,m=10,n=520,eps=0.01/near-eps",
        "ranks=2,m=24,n=264,eps=1e-12,without=bias/row-magnitudes", "ranks=3,m=65,n=520/outlier",
        "ranks=4,m=6,n=264,without=bias/zero-rows", "ranks=4,m=4,n=2056/large-residual",
        "ranks=8,m=2,n=4096/one-sign", "ranks=4,m=2,n=1024/zeros", "ranks=4,m=8,n=264/nonfinite-rows"}) {
    cases.each(Suite::Smoke, "edge", rest);
  }
  cases.next(Suite::Smoke, "edge", "ranks=6,m=6,n=264/zero-rows");
  cases.next(Suite::Smoke, "edge", "ranks=2,m=3,n=1032,dtype.weight=f32/normal");
  cases.next(Suite::Smoke, "edge", "ranks=2,m=3,n=1032,dtype.bias=f32/normal");
  for (const int ranks : {2, 6, 8}) {
    for (const char* pattern : {"large-residual", "near-eps", "row-magnitudes", "outlier", "zero-rows"}) {
      cases.next(Suite::Standard, "edge",
                 fmt::format("ranks={},m=35,n=4224,without=bias/{}", ranks, pattern));
    }
  }
}

void list_fused_sizes(DTypeTurns& cases) {
  // Rows around a multiple of W; columns around a pack, a wave of packs and a block of them.
  for (const char* size :
       {"ranks=2,m=1,n=1", "ranks=8,m=1,n=7", "ranks=8,m=7,n=9", "ranks=8,m=8,n=96", "ranks=8,m=9,n=255",
        "ranks=6,m=13,n=513", "ranks=5,m=7,n=41", "ranks=4,m=3,n=4097", "ranks=4,m=131,n=24",
        "ranks=2,m=2,n=16391", "ranks=4,m=9,n=8192"}) {
    cases.next(Suite::Smoke, "edge", fmt::format("{}/normal", size));
  }
  for (const int n : {768, 3584, 4095, 8191, 8193, 16384, 65536}) {
    cases.next(Suite::Standard, "edge", fmt::format("ranks=4,m=19,n={}/normal", n));
  }
  cases.add(Suite::Standard, "typical", "bf16/ranks=4,m=1024,n=8192/normal");
  cases.add(Suite::Full, "huge", "bf16/ranks=2,m=262145,n=8192/normal");
}

void list_quantiser_cases(DTypeTurns& cases) {
  for (const char* id :
       {"bf16-e4m3fnuz/qmax=224,ranks=2,m=3,n=1032/normal", "f16-e4m3fn/qmax=240,ranks=2,m=3,n=1032/normal",
        "bf16-i8/scale_floor=0.003,eps=1,ranks=2,m=12,n=264,without=bias/row-magnitudes",
        "bf16-i8/scale_floor=0.05,ranks=4,m=10,n=264/near-eps",
        "bf16-e4m3fnuz/ranks=2,m=3,n=264,without=bias/zero-rows",
        "f16-i8/ranks=2,m=3,n=264,without=bias/zero-rows"}) {
    cases.add(Suite::Smoke, "edge", id);
  }
  // In about half of the rows, the largest value lies after the last whole pack.
  cases.add(Suite::Smoke, "edge", "bf16-i8/ranks=2,m=16,n=15/normal");
}

void declare_axes(CaseList& list) {
  list.vary({Axis::Role::Model,
             {{"ranks=2"}, {"ranks=8"}, {"ranks=4", "ranks=1", "ranks=4", "ranks=6"}},
             levels("ranks", {1, 3, 5, 7})});
  list.vary(axis_of(Axis::Role::Batch, {"m=5"}));
  list.vary(hidden_widths().axis());
  if (list.op().find_tensor("q") != nullptr)
    list.vary(axis_of(Axis::Role::Option, {"", "qmax=112"}));  // It fits every Q.
}

// Libraries choose an algorithm by the ranks and the bytes, and fused kernels a tile by the width.
void sweep_messages(CaseList& list) {
  const Axis::Group ranks = levels("ranks", {2, 4, 8}), rows = levels("m", {1, 3, 4, 8});
  const Axis::Group codes = list.op().slots.size() > 1 ? Axis::Group{"-e4m3fn", "-i8"} : Axis::Group{""};
  sweep(list, {{"bf16"}, ranks, hidden_widths().common}, {rows, codes});
  sweep(list, {{"f16"}, hidden_widths().common}, {ranks, rows, codes});
  // Just past 128 KiB, 256 KiB, 512 KiB and 1 MiB.
  sweep(list, {halves(), ranks, levels("m", {17, 33, 65, 129}), {"n=4096"}}, {codes});
}

}  // namespace

void list_family_cases(CaseList& list) {
  declare_axes(list);
  DTypeTurns cases(list);
  if (!is_fused(list.op())) {
    list_sum_values(cases);
    list_sum_sizes(cases);
  } else {
    list_fused_values(cases);
    list_fused_sizes(cases);
  }
  if (list.op().find_tensor("q") != nullptr) list_quantiser_cases(cases);
  list_layouts(cases);
  list_races(cases);
  list_large(cases);
  sweep_messages(list);
}

}  // namespace kassay::allreduce
