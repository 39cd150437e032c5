#include "kassay/reference/layer/bugs.h"

#include "kassay/reference/error/arithmetic.h"
#include "kassay/reference/layer/conventions.h"

namespace kassay::layer {
namespace {

using Rope = Scene<RopeTaps>;
using Convolution = Scene<ConvolutionTaps>;
using Routing = Scene<RoutingTaps>;

// Column c of an input's last axis, which has n, is read from column source(c, n).
void misread_columns(Problem& problem, const std::string& name, Index (*source)(Index, Index)) {
  const Tensor original = problem.input(name);
  const Index n = original.shape().back();
  change_input(problem, name, [=](Index i, double) { return original.at(i - i % n + source(i % n, n)); });
}

// They wrap round the table.
void misread_positions(Rope& scene, const std::function<Index(Index token, Index position)>& misread) {
  change_input(scene.problem, "positions",
               [misread, rows = scene.problem.dim("positions")](Index i, double p) {
                 return static_cast<double>((misread(i, static_cast<Index>(p)) + rows) % rows);
               });
}

void negate_sines(Rope& scene) {
  change_input(scene.problem, "cos_sin", [n = scene.problem.dim("R")](Index i, double value) {
    return i % n < n / 2 ? value : -value;
  });
}

void read_positions_as_i32(Rope& scene) {
  const Tensor wide = scene.problem.input("positions");
  if (wide.dtype() != DType::I64) return;
  misread_positions(scene,
                    [wide](Index i, Index) { return i % 2 == 0 ? static_cast<Index>(wide.at(i / 2)) : 0; });
}

void use_updated_partner(Rope& scene) {
  scene.taps.partner.change = [stored = point_in_t(scene.problem, scene.variant, true, Rounds::Either)](
                                  const Value&, const Value& updated) { return stored(updated); };
}

void leak_history(Convolution& scene) {
  scene.taps.seen.change = [bounds = scene.problem.input("cu_seqlens").integers()](Moment moment) {
    const Index token = bounds[moment.sequence] + moment.offset;
    return token >= 0 ? Moment{0, token} : moment;
  };
}

void share_first_state(Convolution& scene) {
  const auto shared = [](Moment moment) { return moment.offset < 0 ? Moment{0, moment.offset} : moment; };
  scene.taps.seen.change = shared;
  scene.taps.kept.change = [shared](Moment moment, Index) { return shared(moment); };
}

void add_bias_last(Convolution& scene) {
  if (!scene.problem.has("bias")) return;
  const Value bias = Value::read(scene.problem.input("bias"), 0, {1, scene.problem.dim("C")});
  scene.problem.inputs.erase("bias");
  scene.taps.y.change = [bias](const Value& y) { return y + bias; };
}

// Slot s of S keeps the input at offset kept(the right offset, s, S).
void keep_other_inputs(Convolution& scene, Index (*kept)(Index, Index, Index)) {
  scene.taps.kept.change = [kept, slots = StateShape(scene.problem).slots](Moment moment, Index slot) {
    return Moment{moment.sequence, kept(moment.offset, slot, slots)};
  };
}

void add_bias_to_logits(Routing& scene) {
  if (!scene.problem.has("bias")) return;
  change_input(scene.problem, "logits", [bias = scene.problem.input("bias").values()](Index i, double logit) {
    return round_to(DType::F32, logit + bias[i % std::ssize(bias)]);
  });
  change_input(scene.problem, "bias", [](Index, double) { return 0.0; });
}

}  // namespace

std::vector<KnownBug<RopeTaps>> rope_bugs() {
  return {{"rotates-backwards", "Matches if the rotation goes the other way: the sine has the wrong sign.",
           negate_sines},
          {"sines-first", "Matches if a row of cos_sin is taken to hold the sines first.",
           [](Rope& scene) {
             misread_columns(scene.problem, "cos_sin", [](Index c, Index n) { return (c + n / 2) % n; });
           }},
          {"table-interleaved", "Matches if cosines and sines are taken to alternate in cos_sin.",
           [](Rope& scene) {
             misread_columns(scene.problem, "cos_sin",
                             [](Index c, Index n) { return 2 * c % n + 2 * c / n; });
           }},
          {"positions-ignored", "Matches if a token's own index is taken for its position.",
           [](Rope& scene) { misread_positions(scene, [](Index token, Index) { return token; }); }},
          {"position-plus-one", "Matches if each position is one too high.",
           [](Rope& scene) { misread_positions(scene, [](Index, Index p) { return p + 1; }); }},
          {"position-minus-one", "Matches if each position is one too low.",
           [](Rope& scene) { misread_positions(scene, [](Index, Index p) { return p - 1; }); }},
          {"position-in-16-bits", "Matches if a position is kept in 16 bits, and wraps at 65,536.",
           [](Rope& scene) { misread_positions(scene, [](Index, Index p) { return p % 65536; }); }},
          {"positions-as-i32", "Matches if the i64 positions are read as i32.", read_positions_as_i32},
          {"updated-partner", "Matches if a pair's second element is made from the first one's new value.",
           use_updated_partner}};
}

std::vector<KnownBug<ConvolutionTaps>> convolution_bugs() {
  return {
      {"taps-reversed", "Matches if the taps are reversed, so that weight[:, 0] meets the newest token.",
       [](Convolution& scene) {
         misread_columns(scene.problem, "weight", [](Index j, Index n) { return n - 1 - j; });
       }},
      {"history-leaks", "Matches if a sequence's first tokens see the end of the sequence before it.",
       leak_history},
      {"first-state-shared", "Matches if every sequence starts from the initial state of sequence 0.",
       share_first_state},
      {"bias-after-activation", "Matches if the bias is added after the activation.", add_bias_last},
      {"state-reversed", "Matches if final_state holds the newest input first.",
       [](Convolution& scene) {
         keep_other_inputs(scene, [](Index at, Index slot, Index n) { return at + n - 1 - 2 * slot; });
       }},
      {"state-stale", "Matches if final_state is one token behind.",
       [](Convolution& scene) { keep_other_inputs(scene, [](Index at, Index, Index) { return at - 1; }); }},
      {"short-state-zeroed",
       "Matches if a short sequence's final_state is filled up with zeros, not from its initial state.",
       [](Convolution& scene) {
         keep_other_inputs(scene, [](Index at, Index, Index n) { return at < 0 ? -n - 1 : at; });
       }},
      {"short-state-unshifted",
       "Matches if a short sequence's final_state keeps the oldest inputs of its initial state.",
       [](Convolution& scene) {
         keep_other_inputs(scene, [](Index at, Index slot, Index n) { return at < 0 ? slot - n : at; });
       }}};
}

std::vector<KnownBug<RoutingTaps>> routing_bugs() {
  return {
      {"biased-weights", "Matches if the weights include the bias, which is only for the choice.",
       [](Routing& scene) {
         scene.taps.to_weights.change = [](const Value&, const Value& biased) { return biased; };
       }},
      {"bias-on-logits", "Matches if the bias is added to the logits, not to the scores.",
       add_bias_to_logits},
      {"groups-ignored", "Matches if no group is dropped.",
       [](Routing& scene) {
         scene.problem.parameters.set("top_groups", scene.problem.parameters.real("groups"));
       }},
      {"group-by-best", "Matches if a group is scored by its best expert, not by its best two.",
       [](Routing& scene) { scene.taps.group_terms.change = [](Index) { return Index{1}; }; }},
      {"group-by-best-two", "Matches if a group is scored by its best two experts, though there is no bias.",
       [](Routing& scene) { scene.taps.group_terms.change = [](Index) { return Index{2}; }; }}};
}

}  // namespace kassay::layer
