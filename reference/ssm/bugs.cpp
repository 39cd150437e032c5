#include "kassay/reference/ssm/bugs.h"

#include <numbers>

#include "kassay/reference/error/rules.h"
#include "kassay/reference/ssm/conventions.h"
#include "kassay/reference/ssm/oracles.h"
#include "kassay/reference/ssm/steps.h"

namespace kassay::ssm {
namespace {

using Planted = Scene<Taps>;
using Bug = KnownBug<Taps>;
using Plant = void (*)(Planted&);

Bugs joined(std::initializer_list<Bugs> lists) {
  Bugs all;
  for (const Bugs& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

// Takes an optional input out of the problem, and gives its values.
std::vector<double> take(Problem& problem, const char* input) {
  std::vector<double> values = problem.input(input).values();
  problem.inputs.erase(input);
  return values;
}

void add_bias_late(Planted& scene) {
  if (!scene.problem.has("dt_bias")) return;
  scene.taps.step.change = [bias = take(scene.problem, "dt_bias")](const Value& d, Index head) {
    return add(d, bias[head], Grouping::AsWritten);
  };
}

void overflow_softplus(Planted& scene) {
  scene.taps.softplus.change = [](const Value& d, const Value& v) {
    return d.replaced(
        [&](Index i, Interval plain) { return std::exp(v[i].exact) > kF32Max ? exactly(kInfinity) : plain; });
  };
}

void set_limits(Planted& scene, double least, double greatest) {
  scene.problem.parameters.set("dt_min", least);
  scene.problem.parameters.set("dt_max", greatest);
}

void take_unit_steps(Planted& scene) {
  if (!scene.problem.parameters.flag("softplus")) set_limits(scene, 1, 1);
}

Bugs step_bugs() {
  return {{"bias-after-softplus", "Matches if dt_bias is added after softplus, not before.", add_bias_late},
          {"no-cut-over", "Matches if softplus overflows to Inf from 88.7 on; it should cut over to d = v.",
           overflow_softplus},
          {"limits-ignored", "Matches if dt_min and dt_max are ignored.",
           [](Planted& scene) { set_limits(scene, -kInfinity, kInfinity); }},
          {"unit-step", "Matches if d is 1 where softplus is off, whatever dt is.", take_unit_steps}};
}

void interleave_groups(Planted& scene) {
  scene.taps.group.change = [groups = scene.problem.dim("G")](Index, Index head) { return head % groups; };
}

void transpose_states(Planted& scene) {
  Values& parameters = scene.problem.parameters;
  parameters.set("state_layout", parameters.word("state_layout") == "pn" ? "np" : "pn");
}

Bugs layout_bugs() {
  return {{"groups-interleaved", "Matches if head h uses group h % G, not h / (H/G).", interleave_groups},
          {"state-transposed", "Matches if each state is transposed: [P, N] for [N, P], or the reverse.",
           transpose_states}};
}

void skip_after_gate(Planted& scene) {
  if (!scene.problem.has("D")) return;
  scene.taps.y.change = [&scene, skip = take(scene.problem, "D")](const Value& y, Span tokens, Index head) {
    return y + value_of(read_rows(scene.problem.input("x"), tokens, head)) * skip[head];
  };
}

void gate_by_sigmoid(Planted& scene) {
  scene.taps.gate.change = [&scene](const Value&, Span tokens, Index head) {
    return sigmoid(value_of(read_rows(scene.problem.input("z"), tokens, head)));
  };
}

Bugs readout_bugs() {
  return joined({{{"skip-after-gate", "Matches if D·x is added after the gate, not before.", skip_after_gate},
                  {"sigmoid-gate", "Matches if the gate is sigmoid(z), not silu(z).", gate_by_sigmoid}},
                 layout_bugs()});
}

Bug state_dropped(Plant plant) {
  return {"state-dropped", "Matches if the state is dropped at each chunk edge.", plant};
}

// Each sequence walks those before it again, so the leak is followed only so far.
Bug state_leaks(Index sequences) {
  return {"state-leaks", "Matches if the state leaks from each sequence into the next.", [=](Planted& scene) {
            scene.taps.first_sequence.change = [=](Index own) { return std::max<Index>(own - sequences, 0); };
          }};
}

Bug padded_decay_zero(Plant plant) {
  return {"padded-decay-zero",
          "Matches if the decay is taken as 0 past a sequence's end; it repeats its last value there.",
          plant};
}

Bug exponent_capped() {
  return {"exponent-capped", "Matches if the exponent of a decay is capped at 0.", [](Planted& scene) {
            scene.taps.exponents.change = [](const Row& exponents) { return Row(exponents.min(0)); };
          }};
}

void restart_each_chunk(Planted& scene) {
  scene.taps.recurrence.change = [&scene, q = scene.problem.parameters.integer("chunk")](
                                     scan::Recurrence recurrence, Index token) {
    if (token <= 0 || token % q != 0) return recurrence;
    return scan::Recurrence(Matrix::Zero(scene.problem.dim("N"), scene.problem.dim("P")),
                            operand_rounding(scene), q);
  };
}

void sum_exclusively(Planted& scene) {
  scene.taps.decay.change = [](const Value& decay, const Chunk&, Index) {
    return decay.replaced([&](Index i, Interval) { return i == 0 ? exactly(0) : decay[i - 1]; });
  };
}

Value padded_with(const Value& x, const Chunk& chunk, Interval padding) {
  return x.replaced([&](Index i, Interval own) { return i < chunk.length ? own : padding; });
}

void write_zero_padding(Planted& scene) {
  scene.taps.decay.change = [](const Value& decay, const Chunk& chunk, Index) {
    return padded_with(decay, chunk, exactly(0));
  };
}

void step_through_padding(Planted& scene) {
  const StepSizes steps(scene, scene.variant.is(kPlainLog) ? Softplus::PlainLog : Softplus::Log1p);
  scene.taps.delta.change = [steps](const Value& delta, const Chunk& chunk, Index head) {
    return padded_with(delta, chunk, steps.of(0, head)[0]);
  };
}

void store_after_update(Planted& scene) {
  scene.taps.entry_state.change = [&problem = scene.problem](const Value& state, Index first) {
    const Index head_size = problem.dim("N") * problem.dim("P");
    std::vector<double> decays;
    for (Index i = first; i < first + state.size(); ++i)
      decays.push_back(i == first || i % head_size == 0 ? last_decay(problem, i / head_size) : decays.back());
    return exp(Value::given(decays, state.extent())) * state +
           Value::read(problem.input("chunk_states"), first, state.extent());
  };
}

void forget_between_chunks(Planted& scene) {
  change_input(scene.problem, "decay", [](Index, double) { return -kInfinity; });
}

void read_zero_padding(Planted& scene) {
  const Batch batch = Batch::of(scene.problem);
  change_input(scene.problem, "decay", [batch, heads = scene.problem.dim("H")](Index i, double decay) {
    const Index q = batch.chunk_size();
    return i % q < batch.chunk(i / q / heads).length ? decay : 0;
  });
}

void share_decay_over_tiles(Planted& scene) {
  scene.taps.sharing_a_decay.change = [](Index) { return Index{512}; };  // as in TensorRT-LLM
}

void read_decay_early(Planted& scene) {
  change_input(scene.problem, "decay",
               [decays = scene.problem.input("decay"), q = scene.problem.dim("Q")](Index i, double decay) {
                 return i % q == 0 ? decay : decays.at(i - 1);
               });
}

void decay_in_base_2(Planted& scene) {
  change_input(scene.problem, "decay", [](Index, double decay) { return decay * std::numbers::ln2; });
}

void mask_scores(Planted& scene) {
  scene.taps.scores.change = [](const Value& scores) {
    return scores.replaced([n = scores.extent().columns](Index i, Interval score) {
      return i % n > i / n ? exactly(0) : score;
    });
  };
}

void drop_diagonal(Planted& scene) {
  change_input(scene.problem, "CB", [q = scene.problem.dim("Q")](Index i, double score) {
    return i % q == i / q % q ? 0 : score;
  });
}

void keep_entry_state(Planted& scene) {
  scene.taps.entry_exponents.change = [](const Row& exponents) { return Row(Row::Zero(exponents.size())); };
}

void read_stale_state(Planted& scene) {
  scene.taps.state_for_y.change = [](const Uncertain&, const Matrix& before) {
    return Uncertain::stored(before);
  };
}

}  // namespace

Bugs scan_bugs() {
  return joined({{state_dropped(restart_each_chunk), state_leaks(4)}, step_bugs(), readout_bugs()});
}

Bugs cumsum_bugs() {
  const Bugs own{
      {"exclusive-sum", "Matches if the running sum leaves out each token's own step.", sum_exclusively},
      padded_decay_zero(write_zero_padding),
      {"padding-steps", "Matches if the padding past a sequence's end counts as dt = 0, not as d = 0.",
       step_through_padding}};
  return joined({own, step_bugs()});
}

Bugs chunk_state_bugs() { return joined({layout_bugs(), {exponent_capped()}}); }

Bugs state_passing_bugs() {
  return {{"stored-after-update",
           "Matches if each entry state is stored after its chunk's update, not before.", store_after_update},
          state_dropped(forget_between_chunks),
          state_leaks(16),
          padded_decay_zero(read_zero_padding),
          {"one-decay-per-tile",
           "Matches if each tile of 512 elements takes one decay, although it spans two heads.",
           share_decay_over_tiles},
          {"decay-one-short", "Matches if a chunk's decay is read at Q-2, not Q-1.", read_decay_early},
          {"decay-base-2", "Matches if the state decays by 2^decay, not exp(decay).", decay_in_base_2}};
}

Bugs bmm_bugs() {
  return {{"operands-swapped", "Matches B_i·C_j, the transpose of C_i·B_j.",
           [](Planted& scene) { std::swap(scene.problem.inputs.at("B"), scene.problem.inputs.at("C")); }},
          {"masked", "Matches if CB is zeroed above its diagonal; this stage has no mask.", mask_scores}};
}

Bugs chunk_scan_bugs() {
  const Bugs own{
      {"diagonal-dropped", "Matches if the mask leaves out each token's own term: j < i for j ≤ i.",
       drop_diagonal},
      {"state-not-decayed", "Matches if the entry state is not decayed within its chunk.", keep_entry_state},
      exponent_capped()};
  return joined({own, readout_bugs()});
}

Bugs update_bugs() {
  const Bug stale{"stale-state", "Matches if y is read from the state before its update.", read_stale_state};
  return joined({{stale}, step_bugs(), readout_bugs()});
}

}  // namespace kassay::ssm
