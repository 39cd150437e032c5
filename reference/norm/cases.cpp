#include "kassay/reference/norm/cases.h"

#include <fmt/core.h>

#include "kassay/reference/cases/model_sizes.h"
#include "kassay/reference/cases/sweep.h"

namespace kassay::norm {
namespace {

// Lists cases by the width of what is normalised together, so that one list serves rows and heads.
class Lister {
 public:
  explicit Lister(CaseList& list) : list_(list), op_(list.op()) {}

  [[nodiscard]] bool has(std::string_view tensor) const { return op_.find_tensor(tensor) != nullptr; }
  [[nodiscard]] bool by_head() const { return op_.name == "head_rmsnorm"; }
  [[nodiscard]] std::string bf16() const { return has("q") ? "bf16-i8" : "bf16"; }
  [[nodiscard]] std::string main_output() const { return has("q") ? "q" : "y"; }
  // The tensors of shape [m, n] that every case has.
  [[nodiscard]] std::vector<std::string> matrices() const {
    if (!has("residual")) return {"x", main_output()};
    return {"x", main_output(), "residual", "residual_out"};
  }

  void begin(Suite suite, const char* tag) {
    suite_ = suite;
    tag_ = tag;
  }

  // `rest` is "/pattern", or more settings before it.
  void add(const std::string& dtypes, Index m, Index width, const std::string& rest, Index heads = 1) {
    const std::string head_dim = by_head() ? fmt::format(",head_dim={}", width) : "";
    list_.add(suite_, tag_, fmt::format("{}/m={},n={}{}{}", dtypes, m, heads * width, head_dim, rest));
  }
  // Where the dtype hardly matters, cases take the dtypes in turn.
  void add_one(Index runs, Index width, const std::string& rest) {
    add_runs(op_.slots.front().allowed[turn_ % op_.slots.front().allowed.size()], runs, width, rest);
  }
  void add_each(Index runs, Index width, const std::string& rest) {
    for (const DType t : op_.slots.front().allowed) add_runs(t, runs, width, rest);
  }

 private:
  void add_runs(DType t, Index runs, Index width, const std::string& rest) {
    constexpr std::array kCodes{"i8", "e4m3fn", "i8", "e4m3fnuz", "i8", "e4m3fn", "e4m3fnuz"};
    const std::string dtypes = has("q") ? name_of(t) + "-" + kCodes[turn_ % kCodes.size()] : name_of(t);
    const Index heads = by_head() && runs > 3 ? 3 : 1;
    add(dtypes, ceil_div(runs, heads), width, rest, heads);
    ++turn_;
  }

  CaseList& list_;
  const Op& op_;
  Suite suite_ = Suite::Smoke;
  const char* tag_ = "";
  std::size_t turn_ = 0;
};

void list_values(Lister& list) {
  list.add_each(7, 200, ",eps=1e-6/near-eps");
  list.add_one(7, 1031, ",eps=1e-5/near-eps");
  list.add_one(7, 64, ",eps=0.01/near-eps");
  list.add_one(4, 96, ",eps=0/normal");
  list.add_each(210, 40, "/magnitudes");
  list.add_one(40, 72, ",eps=1e-30/magnitudes");
  list.add_each(8, 520, "/outliers");
  list.add_each(16, 136, "/zeros");
  list.add_one(9, 1027, "/zeros");
  list.add_each(12, 136, "/specials");
  list.add_one(8, 2051, "/specials");
  list.add_each(4, 264, ",weight_offset=1/normal");
  list.add_one(4, 77, ",weight_offset=1,dtype.weight=f32/normal");
  list.add_each(4, 384, ",dtype.weight=f32/normal");
  if (list.has("residual")) list.add_each(4, 1160, "/large-residual");
}

void list_widths(Lister& list) {
  // Around a vector, and around 32, 64, 128, 256 and 1024 lanes of one element or of one vector.
  for (const Index n : {1, 2, 7, 8, 9, 31, 33, 63, 65, 127, 129, 255, 257, 511, 513, 1023, 1025, 2047, 2049})
    list.add_one(5, n, "/normal");
  for (const Index n : {4224, 8191, 8200, 16392}) list.add_one(2, n, "/normal");
  list.add_one(1, 65536, "/normal");
  list.add_one(1, 1, "/normal");
  list.add_one(301, 24, "/normal");
  list.add_one(130, 130, "/dominant");
  list.add_one(72, 520, "/dominant");
  list.add_one(19, 4096, "/dominant");
  if (!list.by_head()) return;
  for (const Index head_dim : {48, 64, 72, 80, 96, 112, 128, 160, 192, 256})
    list.add_one(15, head_dim, "/normal");
  list.add_one(96, 96, "/dominant");
}

void list_layouts(Lister& list) {
  const std::string with_y = list.has("xscale") ? ",with=y" : "";
  for (const char* layout : {",pad=8", ",pad=1", ",offset=3,pad=3", ",calls=3"})
    list.add_one(5, 768, layout + with_y + "/normal");
  // Codes cannot take the place of x.
  if (!list.has("q") || list.has("residual") || !with_y.empty()) {
    for (const Index n : {768, 1031}) list.add_one(5, n, ",inplace=1" + with_y + "/normal");
    list.add_one(5, 2304, ",inplace=1,pad=8" + with_y + "/normal");
  }
  list.add_one(4, 2304, ",calls=3,graph=1/normal");
  int turn = 0;
  for (const std::string& tensor : list.matrices()) {
    list.add_one(5, 264, fmt::format(",stride.{}=1024/normal", tensor));
    list.add_one(5, 264, fmt::format(",offset.{}={}/normal", tensor, 1 << (turn++ % 3)));
  }
  list.add_one(5, 264, ",offset.x=4/normal");
  for (const char* tensor : {"weight", "xscale", "yscale"}) {
    if (list.has(tensor)) list.add_one(5, 264, fmt::format(",offset.{}=1/normal", tensor));
  }
}

void list_codes(Lister& list) {
  for (const char* dtypes : {"bf16-i8", "f16-i8", "f16-e4m3fn", "bf16-e4m3fnuz", "bf16-e5m2", "f16-e5m2fnuz"})
    list.add(dtypes, 2, 1024, "/ties");
  list.add("f16-e4m3fnuz", 2, 1024, ",qmax=224/ties");
  list.add("bf16-e4m3fn", 3, 520, ",qmax=240/normal");
  list.add("bf16-i8", 3, 520, ",qmax=63/normal");
  for (const char* dtypes : {"bf16-i8", "bf16-e4m3fn", "f16-e4m3fnuz"}) {
    list.add(dtypes, 8, 72, "/zeros");
    list.add(dtypes, 8, 264, ",scale_floor=0.001/zeros");
  }
  list.add("bf16-i8", 14, 200, ",scale_floor=0.01/near-eps");
  list.add("bf16-e4m3fn", 8, 72, "/specials");
  list.add("bf16-i8", 9, 520, ",dtype.yscale=bf16/normal");
  list.add("f16-e4m3fn", 9, 333, ",dtype.yscale=f16/normal");
  if (!list.has("xscale")) return list.add("bf16-i8", 4, 520, ",with=y/normal");
  list.add("bf16-i8", 4, 520, ",dtype.xscale=bf16,with=y/normal");
  list.add("f16-e4m3fnuz", 4, 333, ",dtype.xscale=f16,dtype.yscale=f16,dtype.weight=f32,with=y/normal");
}

void list_production(Lister& list) {
  list.begin(Suite::Standard, "typical");
  if (list.by_head()) {
    list.add("bf16", 16384, 128, "/normal", 64);
    for (const Index head_dim : {80, 96, 128, 192}) list.add("f16", 83, head_dim, "/normal", 32);
  } else {
    list.add(list.bf16(), 16384, 8192, "/normal");
    // DeepSeek-V3's hidden, query and KV widths; Llama-3 70B's; Mamba-2 2.7B's hidden and inner widths.
    for (const Index n : {7168, 1536, 512, 8192, 2560, 5120}) {
      list.add(list.bf16(), 1, n, ",eps=1e-6/normal");
      list.add_one(257, n, "/normal");
    }
  }
  list.begin(Suite::Standard, "edge");
  for (const Index n : {3584, 4095, 4097, 8193, 16384, 32768, 32776, 65535}) list.add_one(9, n, "/normal");
  list.add_one(1031, 8192, "/dominant");
  list.add_one(210, 4100, "/magnitudes");
  list.add_one(14, 8192, "/near-eps");
  list.add(list.bf16(), 65537, 8, "/normal");
  list.add_one(512, 4096, ",calls=12/normal");
}

void list_huge(Lister& list) {
  list.begin(Suite::Full, "huge");
  for (const Index m : {65535, 65536, 65537}) list.add(list.bf16(), m, 9, "/normal");
  if (list.by_head()) list.add("bf16", 1, 8, "/normal", 65537);
  for (const std::string& tensor : list.matrices())
    list.add(list.bf16(), 6, 520, fmt::format(",stride.{}=1073741832/normal", tensor));
  // Past 2^32 elements; with a residual, past 2^31, so that four tensors fit in memory.
  list.add(list.bf16(), list.has("residual") ? 262145 : 524289, list.by_head() ? 128 : 8192, "/normal",
           list.by_head() ? 64 : 1);
}

Axis::Group heads_of(Index head_dim, const std::vector<Index>& counts) {
  Axis::Group group;
  for (const Index count : counts)
    group.push_back(fmt::format("n={},head_dim={}", count * head_dim, head_dim));
  return group;
}

// The heads of q or of k, whole and over 2 to 8 GPUs.
Axis head_sizes() {
  Axis axis{Axis::Role::Model,
            {heads_of(128, {32, 8, 5, 4, 1}), heads_of(64, {32, 8, 2}), heads_of(256, {16, 4, 1})}};
  for (const Index head_dim : {16, 32, 64, 72, 80, 96, 112, 128, 160, 192, 256, 512})
    axis.rarer.push_back(heads_of(head_dim, {4}).front());
  return axis;
}

void sweep_heads(CaseList& list) {
  sweep(list, {halves(), head_sizes().rarer, {"m=7", "m=7,/near-eps"}}, {{"", "shared_weight=1"}});
  sweep(list, {token_steps("m")}, {halves(), heads_of(128, {32, 8, 5, 1}), {"", "shared_weight=1"}});
  sweep(list, {{"bf16,m=513"}, {"n=4096,head_dim=128", "n=2048,head_dim=64", "n=2048,head_dim=256"}});
}

// What is normalised is often a slice of a fused projection.
void sweep_slices(CaseList& list) { sweep(list, {halves(), hidden_widths().common, {"m=5,pad=64"}}); }

void list_cases(CaseList& cases) {
  Lister list(cases);
  // The patterns have up to eight kinds of row.
  cases.vary(axis_of(Axis::Role::Batch, {"m=9"}));
  cases.vary(list.by_head() ? head_sizes() : hidden_widths().axis());
  if (list.has("q")) cases.vary(axis_of(Axis::Role::Option, {"", "qmax=112"}));  // It fits every Q.
  list.begin(Suite::Smoke, "typical");
  list.add_each(6, list.by_head() ? 128 : 2880, "/normal");
  list.begin(Suite::Smoke, "edge");
  list_values(list);
  list_widths(list);
  list_layouts(list);
  if (list.has("q")) list_codes(list);
  list_production(list);
  list_huge(list);
  if (list.by_head()) return sweep_heads(cases);
  if (list.has("q")) return sweep_rows(cases, hidden_widths(), {"-e4m3fn", "-i8"});
  sweep_rows(cases, hidden_widths());
  sweep_slices(cases);
}

// For LayerNorm and the gated norm. Every second case of a width or a layout also has the settings `other`.
void list_shapes(CaseList& list, const std::string& other) {
  constexpr std::array kTypes{"bf16", "f16", "f32"};
  std::size_t turn = 0;
  const auto add = [&](Suite suite, const char* tag, const std::string& settings) {
    list.add(suite, tag,
             fmt::format("{}/{}{}/normal", kTypes[turn % 3], settings, turn % 2 == 1 ? other : ""));
    ++turn;
  };
  for (const char* settings :
       {"m=2,n=1", "m=5,n=7", "m=301,n=24", "m=5,n=65", "m=5,n=257", "m=3,n=1025", "m=2,n=8200",
        "m=1,n=33000", "m=5,n=768,pad=8", "m=5,n=264,offset=3,pad=3", "m=5,n=264,offset.x=1",
        "m=5,n=264,offset.weight=1", "m=5,n=1031,inplace=1", "m=4,n=2304,calls=3,graph=1"})
    add(Suite::Smoke, "edge", settings);
  for (const Index n : {2, 9, 31, 33, 127, 129, 511, 513, 2047, 2049, 4095, 4097, 4224, 8191, 16392, 65536})
    add(Suite::Standard, "edge", fmt::format("m=3,n={}", n));
  for (const char* settings : {"m=65537,n=8", "m=128,n=4096,calls=12", "m=5,n=264,offset.y=2",
                               "m=5,n=264,stride.x=1024", "m=5,n=264,stride.y=1024"})
    add(Suite::Standard, "edge", settings);
  for (const Index m : {65535, 65536, 65537}) add(Suite::Full, "huge", fmt::format("m={},n=9", m));
  for (const char* tensor : {"x", "z", "y"}) {
    if (list.op().find_tensor(tensor) != nullptr)
      list.add(Suite::Full, "huge", fmt::format("bf16/m=6,n=520,stride.{}=1073741832/normal", tensor));
  }
  list.add(Suite::Full, "huge", "bf16/m=262145,n=8192/normal");  // past 2^31 elements
}

void add_all(CaseList& list, Suite suite, const char* tag, std::initializer_list<const char*> ids) {
  for (const char* rest : ids) list.add(suite, tag, rest);
}

void list_layernorm(CaseList& list) {
  // large-mean has up to 14 kinds of row.
  list.vary(axis_of(Axis::Role::Batch, {"m=14"}));
  list.vary(hidden_widths().axis());
  add_all(list, Suite::Smoke, "typical",
          {"bf16/m=6,n=2880/normal", "f16/m=6,n=768/normal", "f32/m=6,n=1024/normal"});
  add_all(list, Suite::Smoke, "edge",
          {"bf16/m=32,n=1000/large-mean",
           "f16/m=26,n=776/large-mean",
           "f32/m=28,n=520/large-mean",
           "f32/m=14,n=4100/large-mean",
           "bf16/m=12,n=1031/trends",
           "f32/m=12,n=520/trends",
           "f16/m=7,n=200,eps=1e-6/near-eps",
           "f32/m=7,n=64,eps=0.01/near-eps",
           "bf16/m=4,n=96,eps=0/normal",
           "bf16/m=210,n=40/magnitudes",
           "f16/m=40,n=72/magnitudes",
           "f16/m=8,n=520/outliers",
           "bf16/m=16,n=136/zeros",
           "bf16/m=12,n=136/specials",
           "f32/m=8,n=2051/specials",
           "f16/m=72,n=520/dominant",
           "bf16/m=19,n=4096/dominant",
           "bf16/m=4,n=384,without=bias/normal",
           "f16/m=4,n=333,without=weight+bias/normal",
           "f32/m=4,n=384,without=weight/normal",
           "bf16/m=4,n=384,dtype.weight=f32,dtype.bias=f32/normal"});
  list_shapes(list, "");
  // GPT-2 and BERT, SigLIP, Whisper, Falcon and Command R.
  for (const Index n : {768, 1152, 1280, 4544, 8192}) {
    list.add(Suite::Standard, "typical", fmt::format("bf16/m=1,n={}/normal", n));
    list.add(Suite::Standard, "typical", fmt::format("f16/m=257,n={}/normal", n));
  }
  list.add(Suite::Standard, "typical", "bf16/m=4096,n=4096/normal");
  sweep_rows(list, hidden_widths());
}

void list_gated(CaseList& list) {
  list.vary(axis_of(Axis::Role::Batch, {"m=10"}));
  // Mamba-2's inner widths in one group and in eight, and the heads of gated delta networks.
  const Widths widths{
      {"n=64", "n=128", "n=256", "n=512", "n=1024", "n=1536", "n=2048", "n=3072", "n=4096", "n=5120",
       "n=2048,group=64", "n=4096,group=128", "n=4096,group=512", "n=7680,group=960", "n=8192,group=1024",
       "n=10240,group=1280", "n=16384,group=2048"},
      {"n=128", "n=1536", "n=5120", "n=4096,group=128", "n=4096,group=512", "n=7680,group=960"}};
  list.vary(widths.axis());
  add_all(list, Suite::Smoke, "typical",
          {"bf16/m=4,n=5120/normal", "f16/m=4,n=4096,group=512/normal", "f32/m=4,n=1536/normal",
           "bf16/m=48,n=128,eps=1e-6,norm_before_gate=1/normal"});
  add_all(list, Suite::Smoke, "edge",
          {"bf16/m=5,n=288,group=96/normal", "f32/m=5,n=231,group=33,norm_before_gate=1/normal",
           "f16/m=3,n=2880,group=960,norm_before_gate=1,pad=8/normal", "bf16/m=10,n=520/gates",
           "f32/m=10,n=264,norm_before_gate=1/gates", "f16/m=7,n=200,eps=1e-6/near-eps",
           "f32/m=7,n=64,eps=0.01,norm_before_gate=1/near-eps", "bf16/m=210,n=40/magnitudes",
           "f16/m=8,n=520,norm_before_gate=1/outliers", "bf16/m=8,n=272,group=136/zeros",
           "bf16/m=8,n=272,group=136/specials", "f16/m=16,n=131,norm_before_gate=1/specials",
           "f16/m=72,n=520/dominant", "bf16/m=19,n=4096,norm_before_gate=1/dominant",
           "bf16/m=4,n=384,dtype.weight=f32/normal", "bf16/m=5,n=264,stride.z=1024/normal",
           "f16/m=5,n=264,offset.z=1/normal"});
  list_shapes(list, ",norm_before_gate=1");
  add_all(list, Suite::Standard, "typical",
          {"bf16/m=1,n=5120/normal", "bf16/m=2048,n=5120/normal", "bf16/m=257,n=8192,group=1024/normal",
           "bf16/m=16384,n=128,eps=1e-6,norm_before_gate=1/normal"});
  sweep_rows(list, widths, {"", "norm_before_gate=1"});
}

}  // namespace

void add_cases(Op& op) {
  op.cases = op.name == "layernorm" ? list_layernorm : op.name == "gated_rmsnorm" ? list_gated : list_cases;
  if (op.find_tensor("q") != nullptr) {
    op.bench_cases = {"bf16-i8/m=16384,n=8192/normal", "bf16-e4m3fn/m=16384,n=8192/normal"};
  } else {
    op.bench_cases = {op.name == "head_rmsnorm" ? "bf16/m=16384,n=8192,head_dim=128/normal"
                                                : "bf16/m=16384,n=8192/normal"};
  }
}

}  // namespace kassay::norm
