// Instructions that move values between lanes.
#include "kassay/device/isa/instructions/dpp.h"
#include "kassay/device/isa/instructions/lanewise.h"

namespace kassay::isa {
namespace {

using Pattern = int (*)(int lane, int n);

// A row is 16 lanes.
constexpr int in_row(int lane, int place) { return place >= 0 && place < 16 ? lane / 16 * 16 + place : -1; }

constexpr std::array<std::pair<const char*, Pattern>, 11> kPatterns{{
    {"row_shl", [](int lane, int n) { return in_row(lane, lane % 16 + n); }},
    {"row_shr", [](int lane, int n) { return in_row(lane, lane % 16 - n); }},
    {"row_ror", [](int lane, int n) { return in_row(lane, (lane - n) & 15); }},
    {"row_newbcast", [](int lane, int n) { return in_row(lane, n); }},
    {"row_mirror", [](int lane, int /*n*/) { return lane ^ 15; }},
    {"row_half_mirror", [](int lane, int /*n*/) { return lane ^ 7; }},
    {"row_bcast", [](int lane, int n) { return lane / (n + 1) * (n + 1) - 1; }},
    {"wave_shl", [](int lane, int /*n*/) { return lane + 1 < kLanes ? lane + 1 : -1; }},
    {"wave_shr", [](int lane, int /*n*/) { return lane - 1; }},
    {"wave_rol", [](int lane, int /*n*/) { return (lane + 1) % kLanes; }},
    {"wave_ror", [](int lane, int /*n*/) { return (lane - 1) & (kLanes - 1); }},
}};

// LDS carries the data, so the result needs a wait. An inactive lane gives 0.
template <class Move>
Action through_lds(Statement& statement, Move move) {
  statement.operands.front().is_loaded = true;
  return [move, d = statement.operands.front()](Wave& w) {
    Lanes result{};
    move(w, result);
    write_lanes(w.v[d.index], result.data(), w.exec());
    w.issue(Waits::kShared, d, w.exec());
  };
}

U32 value_of(const Wave& w, const Operand& data, U32 lane) {
  return (w.exec() >> lane & 1) != 0 ? w.v[data.index][lane] : 0;
}

void define_permutes() {
  for (const bool pulls : {false, true}) {
    define(pulls ? "ds_bpermute_b32" : "ds_permute_b32", [=](Statement& statement) {
      statement.expect_operands(3);
      const auto offset = static_cast<U32>(statement.take_number("offset"));
      const Operand address = statement.operands[1], data = statement.operands[2];
      return through_lds(statement, [=](const Wave& w, Lanes& result) {
        for_each_lane(w.exec(), [&](int lane) {
          const U32 other = (w.v[address.index][lane] + offset) / 4 % kLanes;
          result[pulls ? lane : other] = value_of(w, data, pulls ? other : lane);
        });
      });
    });
  }
  define("ds_swizzle_b32", [](Statement& statement) {
    statement.expect_operands(2);
    statement.take("offset");
    const U32 pattern = statement.word & 0xFFFF;
    if (pattern >= 0xC000) lack("the rotating and FFT modes of ds_swizzle_b32");
    return through_lds(statement, [pattern, data = statement.operands[1]](const Wave& w, Lanes& result) {
      for (U32 lane = 0; lane < kLanes; ++lane) {
        const U32 in_quad = (lane & ~3U) | (pattern >> 2 * (lane % 4) & 3);
        const U32 by_masks = (lane & 32) | ((((lane & pattern) | pattern >> 5) ^ pattern >> 10) & 31);
        result[lane] = value_of(w, data, pattern >= 0x8000 ? in_quad : by_masks);
      }
    });
  });
}

}  // namespace

std::optional<Dpp> Dpp::take(Statement& statement) {
  const I64 rows = statement.take_number("row_mask", -1), banks = statement.take_number("bank_mask");
  if (rows < 0) return {};
  Dpp dpp;
  dpp.zero_if_none_ = statement.take("bound_ctrl").has_value();
  const std::vector<int> quad = statement.take_list("quad_perm");
  for (int lane = 0; lane < kLanes; ++lane) {
    dpp.enabled_ |= static_cast<U64>(rows >> lane / 16 & banks >> lane / 4 % 4 & 1) << lane;
    if (!quad.empty()) dpp.source_[lane] = lane / 4 * 4 + quad.at(lane % 4);
  }
  for (const auto& [name, pattern] : kPatterns) {
    const auto count = statement.take(name);
    if (!count) continue;
    for (int lane = 0; lane < kLanes; ++lane) dpp.source_[lane] = pattern(lane, std::stoi("0" + *count));
  }
  return dpp;
}

U64 Dpp::move(const Lanes& from, U64 active, Lanes& to) const {
  U64 fed = 0;
  for (int lane = 0; lane < kLanes; ++lane) {
    const int source = source_[lane];
    const bool has_source = source >= 0 && (active >> source & 1) != 0;
    to[lane] = has_source ? from[source] : 0;
    fed |= U64{has_source} << lane;
  }
  return active & enabled_ & (zero_if_none_ ? kAllLanes : fed);
}

void define_cross_lane() {
  define_permutes();
  define("v_readfirstlane_b32", [](Statement& statement) -> Action {
    statement.expect_operands(2);
    return [d = statement.operands[0], x = statement.operands[1]](Wave& w) {
      w.write(d, w.read(x, std::countr_zero(w.exec()) % kLanes));
    };
  });
  define("v_readlane_b32", [](Statement& statement) -> Action {
    statement.expect_operands(3);
    return [d = statement.operands[0], x = statement.operands[1], lane = statement.operands[2]](Wave& w) {
      w.write(d, w.read(x, static_cast<int>(w.read(lane) % kLanes)));
    };
  });
  define("v_writelane_b32", [](Statement& statement) -> Action {
    statement.expect_operands(3);
    const Operand d = statement.operands[0], x = statement.operands[1].as(Type::kU32),
                  lane = statement.operands[2];
    return [=](Wave& w) { w.v[d.index][w.read(lane) % kLanes] = static_cast<U32>(w.read(x)); };
  });
  define("v_swap_b32", [](Statement& statement) -> Action {
    statement.expect_operands(2);
    return [a = statement.operands[0].index, b = statement.operands[1].index](Wave& w) {
      for_each_lane(w.exec(), [&](int lane) { std::swap(w.v[a][lane], w.v[b][lane]); });
    };
  });
  const Traits numbered{.last_source = {.kind = Operand::Kind::kVector, .index = kLaneNumbers, .count = 1}};
  static constexpr auto kBelow = [](U32 mask, U32 count) -> U32 {
    return std::popcount(count < 32 ? mask & ((1U << count) - 1) : mask);
  };
  vector(
      "v_mbcnt_lo_u32_b32", [](U32 mask, U32 sum, U32 lane) { return sum + kBelow(mask, lane); }, numbered);
  vector(
      "v_mbcnt_hi_u32_b32",
      [](U32 mask, U32 sum, U32 lane) { return sum + kBelow(mask, std::max(lane, 32U) - 32); }, numbered);
}

}  // namespace kassay::isa
