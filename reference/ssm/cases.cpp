#include "kassay/reference/ssm/cases.h"

#include <fmt/core.h>

#include "kassay/reference/cases/model_sizes.h"
#include "kassay/reference/cases/sweep.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"

namespace kassay::ssm {
namespace {

// One list serves all seven ops: each takes the settings that it has, and a case that comes out the same as
// an earlier one is passed over.
class Lister {
 public:
  explicit Lister(CaseList& list) : list_(list), op_(list.op()) {}

  [[nodiscard]] bool has(const std::string& tensor) const { return op_.find_tensor(tensor) != nullptr; }
  [[nodiscard]] bool takes(const std::string& name) const {
    if (const std::size_t dot = name.find('.'); dot != std::string::npos) return has(name.substr(dot + 1));
    if (name == "inplace") return has("state_out");
    return find_named(op_.settings, name) != nullptr || find_named(op_.parameters, name) != nullptr ||
           find_named(run_settings(), name) != nullptr;
  }

  [[nodiscard]] std::string taken_of(const std::string& settings) const {
    std::vector<std::string> kept;
    for (const std::string& setting : split(settings, ',')) {
      const std::string name = setting.substr(0, setting.find('='));
      if (name == "with" || name == "without") {
        std::vector<std::string> tensors = split(setting.substr(name.size() + 1), '+');
        std::erase_if(tensors, [&](const std::string& tensor) { return !has(tensor); });
        if (!tensors.empty()) kept.push_back(name + "=" + join(tensors, "+"));
      } else if (takes(name)) {
        kept.push_back(setting);
      }
    }
    return join(kept, ",");
  }

  void vary(Axis axis) {
    const auto keep_taken = [&](Axis::Group& group) {
      for (std::string& level : group) level = taken_of(level);
      group.erase(std::unique(group.begin(), group.end()), group.end());
    };
    std::ranges::for_each(axis.groups, keep_taken);
    keep_taken(axis.rarer);
    list_.vary(std::move(axis));
  }
  void add(Suite suite, const char* tag, const char* dtype, const std::string& settings,
           const char* pattern = "normal") {
    if (find_named(op_.patterns, pattern) != nullptr)
      list_.add(suite, tag, fmt::format("{}/{}/{}", dtype, taken_of(settings), pattern));
  }
  void add_both(Suite suite, const char* tag, const std::string& settings, const char* pattern = "normal") {
    for (const char* dtype : {"bf16", "f16"}) add(suite, tag, dtype, settings, pattern);
  }
  // Index arithmetic hardly depends on the dtype, so such cases take the dtypes in turn.
  void add_one(Suite suite, const char* tag, const std::string& settings, const char* pattern = "normal") {
    add(suite, tag, turn_++ % 2 == 0 ? "bf16" : "f16", settings, pattern);
  }

  [[nodiscard]] std::vector<std::string> tensors() const {
    std::vector<std::string> names;
    for (const auto* side : {&op_.inputs, &op_.outputs}) {
      for (const TensorDeclaration& tensor : *side) {
        if (tensor.dims.size() > 1) names.push_back(tensor.name);
      }
    }
    return names;
  }

 private:
  CaseList& list_;
  const Op& op_;
  int turn_ = 0;
};

constexpr const char* kStates = "with=initial_state+slot_mapping";
constexpr const char* kWideStates =
    "dtype.initial_state=f32,dtype.final_state=f32,dtype.state=f32,dtype.CB=f32";

void list_smoke_shapes(Lister& list) {
  const auto edge = [&](const std::string& settings, const char* pattern = "normal") {
    list.add_one(Suite::Smoke, "edge", settings, pattern);
  };
  list.add(Suite::Smoke, "typical", "bf16", "len=300,batch=2,heads=2,n=128,p=64");
  list.add(Suite::Smoke, "typical", "f16",
           fmt::format("len=200+70,batch=3,heads=6,groups=2,n=32,p=16,chunk=64,{}", kStates));
  // Sequences that begin and end inside a chunk and on its edges, several in one chunk, and empty ones.
  edge(fmt::format(
      "len=65+0+3+1+128+63+7,batch=7,idle=2,heads=6,groups=3,n=16,p=24,chunk=64,packed=1,spare=5,{}",
      kStates));
  edge("len=129+127+0+1,batch=4,heads=4,groups=2,n=24,p=8,chunk=128,spare=130");
  edge("len=0+257+255+2,batch=1,heads=2,n=16,p=8,packed=1", "slow");
  // One sequence over many chunks, with the oldest state still showing.
  edge(fmt::format("len=700+1,batch=2,heads=3,n=16,p=8,chunk=64,packed=1,{},{}", kStates, kWideStates),
       "slow");
  if (list.has("slot_mapping"))
    edge("len=9+70+2,batch=3,slots=3,heads=2,n=16,p=8,chunk=64,with=slot_mapping");
  edge("len=1,batch=1,heads=1,n=1,p=1,chunk=64");
  // Around a vector and a tile. N·P is no multiple of 512 but in the last.
  edge("len=70+33,batch=2,heads=3,n=17,p=9,chunk=64,with=initial_state");
  edge("len=67,batch=2,heads=2,n=7,p=72,chunk=64,state_layout=pn,with=initial_state");
  edge("len=66,batch=1,heads=2,groups=2,n=136,p=65,chunk=64");
  edge("len=131+50,batch=2,heads=2,n=24,p=15,chunk=48,packed=1");
  edge(fmt::format("len=130+9,batch=3,heads=4,groups=2,n=32,p=32,chunk=128,state_layout=pn,{},{}", kStates,
                   kWideStates));
  edge("len=66+20,batch=2,heads=2,n=16,p=8,chunk=64,without=D+z+dt_bias");
  edge("len=66,batch=2,heads=2,n=16,p=8,chunk=64,without=z,dtype.dt=f32");
  if (!list.has("x")) edge("len=66,heads=2,n=16,p=8,chunk=64,dtype.entry_states=f32");
  list.add(Suite::Smoke, "edge", "bf16",
           "len=66,batch=2,heads=3,n=16,p=8,chunk=64,dtype.A=bf16,dtype.D=bf16,dtype.dt_bias=bf16");
  if (!list.has("x") || list.has("state")) edge("len=130,batch=2,heads=67,n=8,p=4,chunk=64");
  if (!list.takes("softplus")) return;
  edge("len=90,batch=5,heads=4,n=16,p=8,chunk=64,softplus=0");
  edge("len=90,batch=5,heads=4,n=16,p=8,chunk=64,dt_min=0.03,dt_max=0.1");
}

// Sequences far longer than their share of a device, which a scan may cut into pieces. With one or two heads
// that holds even for the emulator's four multiprocessors.
void list_smoke_cuts(Lister& list) {
  if (!list.has("cu_seqlens")) return;
  list.add(Suite::Smoke, "edge", "bf16", fmt::format("len=3+2200+0+70,heads=1,n=40,p=8,chunk=64,{}", kStates),
           "slow");
  list.add(Suite::Smoke, "edge", "f16", "len=2500,heads=2,n=8,p=8,chunk=64,calls=2,graph=1", "slow");
}

void list_smoke_values(Lister& list) {
  const char* shape = "len=140+20+2,batch=6,heads=4,groups=2,n=16,p=8,chunk=64,packed=1,with=initial_state";
  for (const char* pattern : {"extreme", "magnitudes", "ties"})
    list.add_both(Suite::Smoke, "edge", shape, pattern);
  // One token a sequence: it takes many before a dt is large enough to overflow exp.
  if (list.has("state")) list.add(Suite::Smoke, "edge", "bf16", "batch=160,heads=4,n=16,p=8", "extreme");
  for (const char* pattern : {"positive", "constant"}) list.add_one(Suite::Smoke, "edge", shape, pattern);
  list.add_one(Suite::Smoke, "edge",
               "len=150,batch=40,heads=4,n=16,p=8,chunk=64,dtype.final_state=f32,dtype.state=f32", "sweep");
  list.add_one(Suite::Smoke, "edge", "len=140,batch=6,heads=4,groups=4,n=16,p=8,chunk=64", "specials");
}

void list_smoke_layouts(Lister& list) {
  const std::string shape = fmt::format("len=66+9,batch=3,heads=4,groups=2,n=16,p=8,chunk=64,{},", kStates);
  for (const char* layout :
       {"pad=8", "pad=1,state_layout=pn", "offset=1", "offset=4", "calls=3,inplace=1", "calls=2,graph=1"}) {
    list.add_one(Suite::Smoke, "edge", shape + layout);
  }
  // x, B and C as slices of one projection.
  if (list.has("B") || list.has("x"))
    list.add_one(Suite::Smoke, "edge",
                 shape + "stride.x=96,stride.B=96,stride.C=96,stride.z=136,stride.dt=136");
}

void list_standard(Lister& list) {
  const auto typical = [&](const char* dtype, const std::string& settings) {
    list.add(Suite::Standard, "typical", dtype, settings);
  };
  // Mamba-2 2.7B, then the 8 groups of Codestral Mamba and Nemotron-H.
  typical("bf16", "len=4096,batch=64,heads=80,n=128,p=64");
  typical("f16", fmt::format("len=1000+37+513,batch=7,heads=80,n=128,p=64,packed=1,{}", kStates));
  typical("bf16",
          fmt::format(
              "len=700+300,batch=16,heads=128,groups=8,n=128,p=64,chunk=128,state_layout=pn,inplace=1,{},{}",
              kStates, kWideStates));
  // Each chunk size meets each layout, each state size and each head width.
  int turn = 0;
  for (const int chunk : {64, 128, 256}) {
    for (const auto& [n, p] : {std::pair{16, 80}, {64, 128}, {256, 72}, {127, 63}, {129, 33}}) {
      ++turn;
      list.add_one(
          Suite::Standard, "edge",
          fmt::format(
              "len={}+{}+{}+{},batch={},heads=6,groups={},n={},p={},chunk={},packed={},state_layout={}{}",
              3 * chunk + 1, chunk, 2 * chunk - 1, turn, turn, 1 + turn % 3, n, p, chunk, turn / 2 % 2,
              turn % 4 < 2 ? "np" : "pn", turn % 3 == 0 ? "" : fmt::format(",{}", kStates)));
    }
  }
  for (const char* pattern : {"slow", "extreme", "magnitudes", "positive", "sweep"}) {
    list.add_both(Suite::Standard, "edge",
                  "len=900+301,batch=9,heads=8,groups=2,n=128,p=64,packed=1,with=initial_state", pattern);
  }
  // Wide states, for which kernels have paths of their own: ragged tiles, empty sequences, gaps and NaN.
  const std::string wide = "len=131+0+1+64,batch=4,heads=4,groups=2,chunk=64,packed=1,";
  list.add_both(Suite::Standard, "edge", wide + fmt::format("n=72,p=88,pad=8,{}", kStates));
  list.add_one(Suite::Standard, "edge", wide + "n=128,p=64,without=z+D+dt_bias,dtype.dt=f32,calls=2,graph=1");
  list.add_one(Suite::Standard, "edge", "len=140,batch=6,heads=4,groups=4,n=128,p=64,chunk=64", "specials");
  list.add_one(Suite::Standard, "edge",
               "len=3x40+1x40+0x3+17,batch=124,idle=9,heads=4,n=32,p=16,chunk=64,packed=1,with=slot_mapping");
  list.add_one(Suite::Standard, "edge",
               "len=20000,batch=300,heads=3,n=32,p=16,chunk=128,dtype.final_state=f32", "slow");
  list.add_one(Suite::Standard, "edge", "len=600x2,batch=32,heads=16,groups=2,n=64,p=64,calls=6,inplace=1");
  list.add(Suite::Standard, "edge", "bf16", "len=600+130,batch=2,heads=2,n=200,p=80,chunk=512,dtype.CB=f32");
  for (const std::string& tensor : list.tensors()) {
    list.add_one(
        Suite::Standard, "edge",
        fmt::format("len=66+9,batch=3,heads=4,groups=2,n=16,p=8,chunk=64,{},offset.{}=2", kStates, tensor));
  }
}

// As list_smoke_cuts: several long sequences in any place, and each kind of state.
void list_standard_cuts(Lister& list) {
  if (!list.has("cu_seqlens")) return;
  const auto cut = [&](const std::string& settings, const char* pattern) {
    list.add_one(Suite::Standard, "edge", settings, pattern);
  };
  cut(fmt::format("len=1+4100+0+129+2049+5x9+700,heads=2,groups=2,n=72,p=88,pad=8,spare=900,{}", kStates),
      "slow");
  cut(fmt::format("len=64x3+3000+2817,heads=1,n=128,p=64,state_layout=pn,{},{}", kStates, kWideStates),
      "slow");
  cut(fmt::format("len=2600+2,heads=1,n=137,p=9,offset=1,{}", kStates), "slow");
  for (const char* pattern : {"extreme", "magnitudes", "positive"})
    cut("len=9+2400,heads=4,groups=2,n=64,p=16,with=initial_state", pattern);
  list.add(Suite::Standard, "typical", "bf16", "len=128x4+8192,heads=16,n=128,p=64");
}

void list_full(Lister& list) {
  const auto huge = [&](const std::string& settings) { list.add(Suite::Full, "huge", "bf16", settings); };
  for (const int count : {65535, 65536, 65537}) {
    huge(fmt::format("len=2x{0},batch={0},heads=1,n=8,p=8,chunk=16", count));
    if (list.takes("len")) huge(fmt::format("len={},heads=1,n=8,p=8,chunk=16", 16 * count));
    huge(fmt::format("len=17,batch=1,heads={0},groups={0},n=8,p=8,chunk=16", count));
  }
  // Five tokens, chunks or slots, of which the last lie past 2^31 and 2^32 elements.
  for (const std::string& tensor : list.tensors()) {
    const bool by_token = tensor.size() == 1 || tensor == "dt";
    const bool by_sequence = tensor == "initial_state" || tensor == "final_state";
    huge(fmt::format("len={},batch=5,heads=2,n=16,p=8,chunk=64,with=initial_state,stride.{}=1073741832",
                     by_token      ? "5"
                     : by_sequence ? "9x5"
                                   : "300",
                     tensor));
  }
  if (list.has("slot_mapping"))
    huge("len=70x4,batch=4,slots=270000,heads=2,n=128,p=64,chunk=64,inplace=1,with=slot_mapping");
  // One tensor of more than 2^31 elements without a gap.
  if (list.has("state")) {
    huge("batch=2100,heads=128,groups=8,n=128,p=64");
  } else if (list.has("x")) {
    huge("len=4096x65,heads=128,groups=8,n=16,p=64");
  } else if (list.has("final_state")) {
    huge("len=4096x130,heads=128,n=128,p=64");
  } else {
    huge(list.has("CB") ? "len=4096x260,groups=8,n=16" : "len=4096x4100,heads=128");
  }
}

std::string model(int heads, int groups, int n = 128, int p = 64) {
  return fmt::format("heads={},groups={},n={},p={}", heads, groups, n, p);
}

// Mamba-2, Codestral Mamba, Nemotron-H, Falcon-H1, Zamba2 and Granite, whole and over 2 to 8 GPUs.
Axis::Group models() {
  return {model(3, 1),          model(16, 1),        model(20, 1),          model(24, 1),
          model(32, 2),         model(48, 1),        model(64, 4),          model(64, 8),
          model(80, 1),         model(128, 8),       model(16, 1, 128, 80), model(8, 1, 256, 128),
          model(28, 2, 64, 64), model(16, 1, 16, 64)};
}

void declare_axes(Lister& list) {
  // Few heads, as one GPU of many has, keep the oracle quick.
  list.vary({Axis::Role::Model,
             {{model(10, 1), model(6, 1), model(16, 1)},
              {model(16, 4), model(8, 2), model(16, 8)},
              {model(4, 1, 256, 128), model(14, 1, 64, 64)}},
             models()});
  if (list.has("state")) return list.vary(axis_of(Axis::Role::Batch, {"batch=3", "batch=1"}));
  // One sequence goes past a chunk's end.
  list.vary(axis_of(Axis::Role::Model, {"chunk=256,len=259", "chunk=128,len=131+2", "chunk=64,len=5+66+1"}));
}

void sweep_models(CaseList& cases, const Lister& list) {
  const auto taken = [&](Axis::Group group) {
    for (std::string& level : group) level = list.taken_of(level);
    return group;
  };
  const Axis::Group small = taken({model(4, 1), model(4, 2)});
  if (list.has("state")) {
    sweep(cases, {halves(), taken(models())}, {levels("batch", {2, 1, 4})});
    return sweep(cases, {token_steps("batch")}, {halves(), small, {"", "with=slot_mapping"}});
  }
  sweep(cases, {taken(models())}, {halves(), {"chunk=128,len=131", "chunk=64,len=66+3"}});
  // One short chunk, whole chunks, and sequences that start inside one.
  sweep(cases, {levels("chunk", {32, 64, 128, 256}), taken({"len=19", "len=512", "len=300+7+130,packed=1"})},
        {halves(), small, taken({"", "with=initial_state"})});
}

void list(CaseList& cases) {
  Lister lister(cases);
  declare_axes(lister);
  list_smoke_shapes(lister);
  list_smoke_cuts(lister);
  list_smoke_values(lister);
  list_smoke_layouts(lister);
  list_standard(lister);
  list_standard_cuts(lister);
  list_full(lister);
  sweep_models(cases, lister);
}

}  // namespace

void add_cases(Op& op) {
  op.cases = list;
  CaseList bench(op, Suite::Full);
  Lister lister(bench);
  // An even batch, a ragged one, and one long sequence on one of eight GPUs. Raggedness costs the stages
  // little, so theirs is smaller.
  const std::string ragged = lister.has("cu_seqlens") ? "len=28672+128x32" : "len=7168+128x8,packed=1";
  for (const std::string& shape :
       {std::string("len=4096x8,batch=256,heads=128,groups=8"), ragged + ",batch=32,heads=128,groups=8",
        std::string("len=32768,batch=256,heads=16,groups=1")}) {
    lister.add(Suite::Full, "", "bf16", shape + ",n=128,p=64");
  }
  // States of f32 in a cache, updated where they are.
  if (lister.has("state")) {
    lister.add(
        Suite::Full, "", "bf16",
        "batch=64,heads=128,groups=8,n=128,p=64,state_layout=pn,inplace=1,with=slot_mapping,dtype.state=f32");
  }
  for (const Case& c : bench.cases()) op.bench_cases.push_back(c.id().substr(op.name.size() + 1));
}

}  // namespace kassay::ssm
