// Fills the inputs of any op of the family: a tensor of one name is made one way.
#include <algorithm>
#include <array>
#include <numeric>

#include "kassay/reference/cases/case_builder.h"
#include "kassay/reference/cases/patterns.h"
#include "kassay/reference/ssm/batch.h"
#include "kassay/reference/ssm/cases.h"
#include "kassay/reference/ssm/validation.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"

namespace kassay::ssm {
namespace {

enum class Kind : std::uint8_t {
  Normal,
  Slow,
  Extreme,
  Magnitudes,
  Positive,
  Constant,
  Specials,
  Sweep,
  Ties
};

const std::vector<Pattern> kPatterns{
    {"normal", "Normal values. Heads remember from 2 to 2,000 tokens."},
    {"slow", "Every head remembers 500 tokens or more."},
    {"extreme", "Some dt reach ±120, some z ±100, and every third head has A near -1000.", "range"},
    {"magnitudes", "Each head's x and each group's B and C have their own power of two.", "range"},
    {"positive", "x, B and C are mostly positive, as after a SiLU, so that sums do not cancel."},
    {"constant", "Every token is the same, so that rounding errors line up."},
    {"specials", "A few NaN and infinities in the second head and group.", "specials"},
    {"sweep", "dt runs evenly from -30 to 40, through each cut-over of softplus.", "range"},
    {"ties", "The states lie on ties of T and beside them."}};

// The numbers behind a case. Copied into each generator.
struct Model {
  Kind kind;
  DType t;
  Random random;
  bool softplus, biased;

  [[nodiscard]] double rate(Index head) const {
    // With steps near 0.07, and slow and fast heads side by side.
    constexpr std::array kExponents{-5, -1, -3, 2, -7, 0, -2, -4};
    const Index exponent = kind == Kind::Slow                       ? -6 - head % 3
                           : kind == Kind::Extreme && head % 3 == 2 ? 10
                                                                    : kExponents[head % kExponents.size()];
    return -power_of_two(exponent) * random.fork(1).uniform(head, 1, 2);
  }

  [[nodiscard]] double bias(Index head) const {
    return random.fork(2).uniform(head, softplus ? -3.5 : 0.01, softplus ? -2.5 : 0.03);
  }

  [[nodiscard]] double dt(Index i, Index heads) const {
    const Random draws = random.fork(3);
    if (kind == Kind::Constant) i %= heads;
    if (kind == Kind::Sweep) return draws.uniform(i, -30, 40);
    if (kind == Kind::Extreme && draws.fork(0).below(i, 16) == 0)
      return draws.sign(i) * draws.uniform(i, 10, 120);
    if (!softplus) return 0.05 + 0.05 * draws.normal(i);
    return draws.normal(i) - (biased ? 0 : 3);
  }

  // For the stages that are given d itself.
  [[nodiscard]] double step(Index i) const {
    const Random draws = random.fork(4);
    if (kind == Kind::Constant) return 0.07F;
    if (kind == Kind::Extreme && draws.fork(0).below(i, 16) == 0)
      return static_cast<float>(draws.sign(i) > 0 ? draws.uniform(i, 10, 120) : draws.uniform(i, 0, 1e-6));
    const double draw = draws.uniform(i);
    return static_cast<float>(0.005 + 0.2 * draw * draw);
  }

  // y is of the size of x, because C has the reciprocal of B's scale. Few heads cover both ends.
  [[nodiscard]] double x_scale(Index head) const {
    constexpr std::array kBf16{70, -70, 20, -30, 0, 45, -50, -10}, kF16{6, -14, 3, -9, 0, -18, -5, 5};
    return kind == Kind::Magnitudes ? power_of_two((t == DType::F16 ? kF16 : kBf16)[head % 8]) : 1;
  }
  [[nodiscard]] double b_scale(Index group) const {
    constexpr std::array kBf16{24, -30, 0, 8}, kF16{3, -4, 0, 1};
    return kind == Kind::Magnitudes ? power_of_two((t == DType::F16 ? kF16 : kBf16)[group % 4]) : 1;
  }
};

// A tensor [rows, count, width]. `scale_of` takes the middle index.
template <class ScaleOf>
Generator blocks_of(Kind kind, Random random, Index count, Index width, ScaleOf scale_of) {
  return [=](Index first, std::span<double> values) {
    const double mean = kind == Kind::Positive ? 1 : 0, deviation = kind == Kind::Positive ? 0.5 : 1;
    for (Index at = first, end = first + std::ssize(values); at < end;) {
      const Index middle = at / width % count, stop = std::min((at / width + 1) * width, end);
      const Index shift = kind == Kind::Constant ? at / (width * count) * (width * count) : 0;
      const double scale = scale_of(middle);
      fill_values(at - shift, values.subspan(at - first, stop - at),
                  [=](Index i) { return scale * (mean + deviation * random.normal(i)); });
      for (Index i = at; kind == Kind::Specials && middle == 1 && i < stop; ++i) {
        const Random draws = random.fork(0);
        if (draws.below(i, 4 * width + 64) == 0)
          values[i - first] = draws.sign(i) * (i % 2 == 0 ? kNaN : kInfinity);
      }
      at = stop;
    }
  };
}

// On a tie of T, or one fp32 step to either side.
Generator ties_of(DType t, Random random) {
  return each([=](Index i) {
    const double value = round_to(t, random.normal(i));
    const double tie = value + Rounder(t).ulp(value) / 2;
    return tie + static_cast<double>(i % 3 - 1) * Rounder(DType::F32).ulp(tie);
  });
}

// delta, or its running sum times A.
Generator chunk_steps(const Model& model, std::shared_ptr<const Batch> batch, Index heads, bool cumulative) {
  return [=, batch = std::move(batch)](Index first, std::span<double> values) {
    const Index q = batch->chunk_size(), end = first + std::ssize(values);
    for (Index row = first / q; row * q < end; ++row) {
      const Index length = batch->chunk(row / heads).length;
      const double rate = model.rate(row % heads);
      double sum = 0;
      for (Index i = row * q; i < std::min((row + 1) * q, end); ++i) {
        const double d = i - row * q < length ? model.step(i) : 0;
        sum += d;
        if (i >= first) values[i - first] = cumulative ? rate * sum : d;
      }
    }
  };
}

// As C·B would be, with zeros past a sequence's end.
Generator chunk_scores(const CaseBuilder& b, const Model& model, std::shared_ptr<const Batch> batch) {
  const double size = std::sqrt(static_cast<double>(b.setting("n")));
  const double mean = model.kind == Kind::Positive ? size * size : 0;
  return [=, batch = std::move(batch), groups = b.setting("groups"), random = b.random("CB")](
             Index first, std::span<double> values) {
    const Index q = batch->chunk_size(), end = first + std::ssize(values);
    for (Index row = first / q; row * q < end; ++row) {
      const Index length = batch->chunk(row / q / groups).length, filled = row % q < length ? length : 0;
      for (Index i = std::max(row * q, first); i < std::min((row + 1) * q, end); ++i) {
        values[i - first] =
            i - row * q < filled ? mean + size * random.normal(model.kind == Kind::Constant ? 0 : i) : 0;
      }
    }
  };
}

// Distinct slots in no order, the last slot among them. Costs nothing for the slots that are not used.
std::vector<Index> scattered_slots(const CaseBuilder& b, Index batch, Index slots) {
  const Random random = b.structure("slots");
  std::vector<Index> mapping = random.permutation(batch);
  for (Index& slot : mapping) slot = (slot + 1) * slots / batch - 1;
  if (std::ranges::is_sorted(mapping)) std::ranges::reverse(mapping);
  return mapping;
}

void lay_out_slots(CaseBuilder& b, Index batch) {
  const Index slots = b.values().has("slots") ? b.setting("slots")
                      : b.has("slot_mapping") ? batch + 3
                                              : batch;
  if (slots < batch || slots > 0x7FFFFFFF)
    throw InputError("slots must be from the number of sequences to 2^31 - 1");
  b.dim("slots", slots);
  b.default_parameter("slots", static_cast<double>(slots));
  if (!b.has("slot_mapping")) return;
  std::vector<Index> mapping = scattered_slots(b, batch, slots);
  const Index idle = b.values().has("idle") ? std::min(b.setting("idle"), batch) : 0;
  for (Index i = 0; i < idle; ++i) mapping[(i + 1) * batch / idle - 1] = -1;
  b.fill("slot_mapping", mapping);
}

Batch lay_out_sequences(CaseBuilder& b) {
  b.default_parameter("chunk", kUsualChunk);
  const std::vector<Index> lengths = b.values().integers("len");
  const Index batch = std::ssize(lengths), q = b.setting("chunk");
  std::vector<Index> ends(batch + 1);
  std::partial_sum(lengths.begin(), lengths.end(), ends.begin() + 1);
  b.dim("batch", batch);
  b.dim("Q", q);
  if (b.has("cu_seqlens")) b.fill("cu_seqlens", ends);
  ends.erase(ends.begin());
  const bool packed = b.has("cu_seqlens") || b.values().flag("packed");
  b.fill("last_token_ids", packed ? ends : lengths);
  const Index longest = std::ranges::max(lengths) + b.setting("spare");
  const Index tokens = packed ? ends.back() + b.setting("spare") : batch * longest;
  b.dim("tokens", tokens);
  b.dim("chunks", packed ? ceil_div(tokens, q) + batch : batch * ceil_div(longest, q));
  return packed ? Batch::packed(ends, q) : Batch::padded(lengths, q, longest, ceil_div(longest, q));
}

void generate(CaseBuilder& b) {
  const Values& values = b.values();
  const auto size = [&](const char* setting) { return values.has(setting) ? b.setting(setting) : 1; };
  const Index heads = size("heads"), groups = size("groups"), n = size("n"), p = size("p");
  const bool transposed = values.has("state_layout") && values.word("state_layout") == "pn";
  for (const auto& [dim, extent] : {std::pair{"H", heads},
                                    {"G", groups},
                                    {"N", n},
                                    {"P", p},
                                    {"N|P", transposed ? p : n},
                                    {"P|N", transposed ? n : p}}) {
    b.dim(dim, extent);
  }
  const auto kind = static_cast<Kind>(find_named(kPatterns, b.pattern()) - kPatterns.data());
  const Model model{kind, b.dtype("T"), b.random("model"), !values.has("softplus") || values.flag("softplus"),
                    b.has("dt_bias")};

  if (b.has("state")) {
    b.dim("batch", b.setting("batch"));
    lay_out_slots(b, b.setting("batch"));
  } else {
    const auto batch = std::make_shared<const Batch>(lay_out_sequences(b));
    if (b.op().find_tensor("slot_mapping") != nullptr) lay_out_slots(b, batch->size());
    if (find_named(b.op().inputs, "delta") != nullptr)
      b.fill("delta", chunk_steps(model, batch, heads, false));
    if (find_named(b.op().inputs, "decay") != nullptr)
      b.fill("decay", chunk_steps(model, batch, heads, true));
    if (b.has("CB") && b.has("x")) b.fill("CB", chunk_scores(b, model, batch));
  }

  b.fill("A", each([model](Index h) { return model.rate(h); }));
  b.fill("dt_bias", each([model](Index h) { return model.bias(h); }));
  b.fill("dt", each([model, heads](Index i) { return model.dt(i, heads); }));
  b.fill("D",
         each([random = b.random("D")](Index h) { return random.sign(h) * random.uniform(h, 0.5, 1.5); }));
  b.fill("z", each([kind, random = b.random("z")](Index i) {
           return random.normal(i) * (kind == Kind::Extreme && i % 7 == 0 ? 30 : 1.5);
         }));
  b.fill("x", blocks_of(kind, b.random("x"), heads, p, [model](Index h) { return model.x_scale(h); }));
  b.fill("B", blocks_of(kind, b.random("B"), groups, n, [model](Index g) { return model.b_scale(g); }));
  // Alone, the product C·B is swept too.
  b.fill("C", blocks_of(kind, b.random("C"), groups, n, [model, alone = !b.has("x")](Index g) {
           return alone ? model.b_scale(g) : 1 / model.b_scale(g);
         }));
  for (const TensorDeclaration& input : b.op().inputs) {
    if (input.name.find("state") == std::string::npos) continue;
    const Random random = b.random(input.name);
    const Index group_heads = std::max<Index>(heads / groups, 1);
    b.fill(input.name, kind == Kind::Ties
                           ? ties_of(model.t, random)
                           : blocks_of(kind, random, heads, element_count(Shape{n, p}), [=](Index h) {
                               return model.x_scale(h) * model.b_scale(h / group_heads);
                             }));
  }
}

bool has_dim(const Op& op, const char* dim) {
  return std::ranges::any_of(op.inputs,
                             [&](const TensorDeclaration& input) { return contains(input.dims, dim); });
}

}  // namespace

void add_generator(Op& op) {
  if (has_dim(op, "slots")) {
    op.settings = {
        integer_knob("batch", "3", "Sequences.", 1, 1 << 20),
        integer_knob("slots", "", "State slots; by default one a sequence, and 3 more with slot_mapping."),
        integer_knob("idle", "0", "Sequences whose slot is -1, with slot_mapping.", 0)};
  } else {
    op.settings = {
        integers_knob("len", "300", "The length of each sequence, as in 300+0+64x3."),
        integer_knob("spare", "0", "Unused tokens after the last sequence, or in a padded batch after each.",
                     0, 0x1p31)};
    if (find_named(op.parameters, "chunk") == nullptr)
      op.settings.push_back(integer_knob("chunk", "256", "Q, the tokens in a chunk.", 1, kLargestChunk));
  }
  if (has_dim(op, "H")) op.settings.push_back(integer_knob("heads", "4", "H.", 1, 1 << 20));
  if (has_dim(op, "G")) op.settings.push_back(integer_knob("groups", "1", "G.", 1, 1 << 20));
  if (has_dim(op, "N"))
    op.settings.push_back(integer_knob("n", "128", "N, the size of the state.", 1, 1 << 20));
  if (has_dim(op, "P")) op.settings.push_back(integer_knob("p", "64", "P, the width of a head.", 1, 1 << 20));

  const bool passes_states = op.find_tensor("decay") != nullptr && op.find_tensor("final_state") != nullptr;
  for (const Pattern& pattern : kPatterns) {
    const bool needs_decay = pattern.name == "slow" || pattern.name == "extreme";
    const bool needs_values =
        pattern.name == "magnitudes" || pattern.name == "positive" || pattern.name == "specials";
    if ((needs_decay && !has_dim(op, "H")) || (needs_values && !has_dim(op, "N")) ||
        (pattern.name == "sweep" && op.find_tensor("dt") == nullptr) ||
        (pattern.name == "ties" && !passes_states)) {
      continue;
    }
    op.patterns.push_back(pattern);
  }
  op.generate = generate;
}

}  // namespace kassay::ssm
