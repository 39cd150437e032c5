#include "kassay/reference/attention/oracle.h"

#include "kassay/reference/attention/lse.h"
#include "kassay/reference/op/yield.h"

namespace kassay::attention {
namespace {

class AttentionOracle {
 public:
  explicit AttentionOracle(const Scene<AttentionTaps>& scene)
      : blocks_(scene),
        factor_(base_factor(scene.problem.parameters.word("lse_base"))),
        mark_(scene.taps.empty_lse(empty_mark(scene.problem.parameters.word("empty_row")))),
        has_lse_(scene.problem.has("lse")) {}

  [[nodiscard]] Index blocks() const { return blocks_.count(); }

  void expect(Index number, const Sink& sink) const {
    const RowBlocks::Block block = blocks_.at(number);
    const std::vector<AttendedRow> rows = blocks_.attend(block);
    const Index count = std::ssize(rows);
    for (Index i = 0; i < count; ++i) yield(sink, rows[i].out, run_of(rows[i], "out", block.rows[i]));
    // One run for rows that are neighbours in memory.
    for (Index first = 0, end = 1; has_lse_ && first < count; first = end++) {
      while (end < count && block.rows[end] == block.rows[end - 1] + 1) ++end;
      const auto lse = [&](Index i) { return stored_lse(rows[first + i].lse, factor_, mark_); };
      yield(sink, Value::of({end - first, 1}, lse), {"lse", block.rows[first]});
    }
  }

 private:
  RowBlocks blocks_;
  double factor_;
  Interval mark_;
  bool has_lse_;
};

}  // namespace

Expected run_of(const AttendedRow& row, std::string_view output, Index index) {
  return {.output = output,
          .first = index * row.out.size(),
          .freedom = row.freedom,
          .aligned = row.aligned,
          .kinship = row.kinship};
}

Oracle make_attention_oracle(const Scene<AttentionTaps>& scene) { return oracle_of<AttentionOracle>(scene); }

}  // namespace kassay::attention
