#include "kassay/reference/ssm/validation.h"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>

#include "kassay/reference/ssm/batch.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"

namespace kassay::ssm {
namespace {

bool declares(const Problem& problem, std::string_view parameter) {
  return find_named(problem.op->parameters, parameter) != nullptr;
}

// The first tensor at hand that has this dimension, with its shape.
std::string source_of(const Problem& problem, const std::string& dim) {
  for (const auto* side : {&problem.op->inputs, &problem.op->outputs}) {
    for (const TensorDeclaration& tensor : *side) {
      if (problem.has(tensor.name) && contains(tensor.dims, dim) &&
          !problem.type(tensor.name).shape.empty()) {
        return fmt::format("{} {}", tensor.name, format_shape(problem.type(tensor.name).shape));
      }
    }
  }
  return problem.op->name;
}

// For a parameter that an output's shape gives too.
void settle(Problem& problem, const std::string& parameter, const std::string& dim, Index fallback) {
  if (problem.parameters.has(parameter)) {
    problem.dimensions.bind(dim, problem.parameters.integer(parameter), "the parameter " + parameter);
  } else if (!problem.dimensions.has(dim)) {
    problem.dimensions.bind(dim, fallback, "the default");
  }
  problem.parameters.set(parameter, static_cast<double>(problem.dim(dim)));
}

void check_sizes(const Problem& problem) {
  const Dimensions& dims = problem.dimensions;
  for (const std::string dim : {"H", "G", "N", "P", "Q"}) {
    if (!dims.has(dim)) continue;
    if (dims.at(dim) == 0)
      throw InputError(fmt::format("{} has {} = 0; it must be at least 1", source_of(problem, dim), dim));
    const Index limit = dim == "Q" ? kLargestChunk : kLargestWidth;
    if (dims.has("G") && dim != "H" && dim != "G" && dims.at(dim) > limit) {
      throw InputError(
          fmt::format("{} has {} = {}; the limit is {}", source_of(problem, dim), dim, dims.at(dim), limit));
    }
  }
  if (dims.has("G") && dims.has("H") && dims.at("H") % dims.at("G") != 0) {
    throw InputError(fmt::format("{} has {} groups, which must divide the {} heads of {}",
                                 source_of(problem, "G"), dims.at("G"), dims.at("H"),
                                 source_of(problem, "H")));
  }
}

// A state's last axes are declared as "N|P" and "P|N".
void resolve_state_layout(Problem& problem) {
  const std::string& layout = problem.parameters.word("state_layout");
  Index rows = problem.dim("N"), columns = problem.dim("P");
  if (layout == "pn") std::swap(rows, columns);
  if (problem.dimensions.has("N|P") && (problem.dim("N|P") != rows || problem.dim("P|N") != columns)) {
    const bool swapped = problem.dim("N|P") == columns && problem.dim("P|N") == rows;
    throw InputError(
        fmt::format("{} must end in [{}, {}], for N = {}, P = {} and state_layout = {}{}",
                    source_of(problem, "N|P"), rows, columns, problem.dim("N"), problem.dim("P"), layout,
                    swapped ? fmt::format("; set state_layout = {}", layout == "np" ? "pn" : "np") : ""));
  }
  problem.dimensions.bind("N|P", rows, "state_layout");
  problem.dimensions.bind("P|N", columns, "state_layout");
}

// Running sums of lengths.
void check_ends(const Problem& problem, const std::string& name, const std::vector<Index>& ends) {
  for (Index b = 0; b < std::ssize(ends); ++b) {
    const Index before = b == 0 ? 0 : ends[b - 1];
    if (ends[b] >= before) continue;
    throw InputError(
        fmt::format("{} holds running sums of lengths and must not decrease, but {}[{}] = {} follows {}",
                    name, name, b, ends[b], before));
  }
  if (problem.dimensions.has("tokens") && !ends.empty() && ends.back() > problem.dim("tokens")) {
    throw InputError(fmt::format("{} ends at {}, past the {} tokens of {}", name, ends.back(),
                                 problem.dim("tokens"), source_of(problem, "tokens")));
  }
}

void check_cu_seqlens(const Problem& problem) {
  const std::vector<Index> bounds = problem.input("cu_seqlens").integers();
  if (bounds.front() != 0)
    throw InputError(fmt::format("cu_seqlens must begin with 0, not {}", bounds.front()));
  check_ends(problem, "cu_seqlens", bounds);
}

void resolve_packed(Problem& problem, const std::vector<Index>& ends) {
  check_ends(problem, "last_token_ids", ends);
  if (!problem.dimensions.has("chunks")) {
    problem.dimensions.bind("chunks", ceil_div(problem.dim("tokens"), problem.dim("Q")) + std::ssize(ends),
                            "packing");
  }
  const Batch batch = Batch::of(problem);
  for (Index b = 0; b < batch.size(); ++b) {
    const Sequence& sequence = batch.sequences()[b];
    const Index end = sequence.first_chunk + batch.chunk_count(sequence);
    if (sequence.length == 0 || end <= problem.dim("chunks")) continue;
    throw InputError(fmt::format(
        "last_token_ids puts sequence {} in chunks {} to {}, but {} has {} chunks; a packed sequence b > 0 "
        "begins at chunk ceil(last_token_ids[b-1] / Q) + b - 1",
        b, sequence.first_chunk, end - 1, source_of(problem, "chunks"), problem.dim("chunks")));
  }
}

void resolve_padded(Problem& problem, const std::vector<Index>& lengths) {
  const Index batch = std::ssize(lengths), q = problem.dim("Q");
  const std::string axis = problem.dimensions.has("tokens") ? "tokens" : "chunks";
  if (problem.dim(axis) % batch != 0) {
    throw InputError(fmt::format(
        "{} has {} {}, which the {} sequences of last_token_ids must share equally unless packed = 1",
        source_of(problem, axis), problem.dim(axis), axis, batch));
  }
  const Index room = problem.dim(axis) / batch * (axis == "tokens" ? 1 : q);
  for (Index b = 0; b < batch; ++b) {
    if (lengths[b] >= 0 && lengths[b] <= room) continue;
    throw InputError(
        fmt::format("last_token_ids[{}] = {}, but unless packed = 1 it is a length, and {} has room for 0 to "
                    "{} tokens a sequence",
                    b, lengths[b], source_of(problem, axis), room));
  }
  problem.dimensions.bind("chunks", batch * ceil_div(room, q),
                          fmt::format("a batch of {} sequences padded to {} tokens", batch, room));
}

void resolve_slots(Problem& problem) {
  // Only a decoding step has rows that stand for no sequence.
  const bool may_idle = problem.has("state");
  const std::vector<Index> slots = slots_of(problem);
  if (declares(problem, "slots")) {
    settle(problem, "slots", "slots", slots.empty() ? 0 : std::max<Index>(std::ranges::max(slots), 0) + 1);
  }
  const Index count = problem.dim("slots");
  if (!problem.has("slot_mapping")) {
    if (count >= std::ssize(slots)) return;
    throw InputError(fmt::format("{} has {} slots, too few for {} sequences", source_of(problem, "slots"),
                                 count, slots.size()));
  }
  std::unordered_map<Index, Index> owners;
  for (Index b = 0; b < std::ssize(slots); ++b) {
    if (slots[b] < 0 && may_idle) continue;
    if (slots[b] < 0 || slots[b] >= count) {
      throw InputError(
          fmt::format("slot_mapping[{}] = {} is out of range: there are {} slots", b, slots[b], count));
    }
    if (const auto [owner, fresh] = owners.try_emplace(slots[b], b); !fresh) {
      throw InputError(
          fmt::format("slot_mapping has the duplicate slot {}, at {} and {}; each sequence needs its own",
                      slots[b], owner->second, b));
    }
  }
}

}  // namespace

void resolve(Problem& problem) {
  const Values& parameters = problem.parameters;
  if (parameters.has("dt_min") && parameters.real("dt_min") > parameters.real("dt_max")) {
    throw InputError(fmt::format("dt_min = {} must not exceed dt_max = {}", parameters.word("dt_min"),
                                 parameters.word("dt_max")));
  }
  if (declares(problem, "chunk")) settle(problem, "chunk", "Q", kUsualChunk);
  check_sizes(problem);
  if (declares(problem, "state_layout")) resolve_state_layout(problem);
  if (problem.has("cu_seqlens")) check_cu_seqlens(problem);
  if (problem.has("last_token_ids")) {
    const std::vector<Index> ids = problem.input("last_token_ids").integers();
    (ids.empty() || parameters.flag("packed") ? resolve_packed : resolve_padded)(problem, ids);
  }
  if (problem.op->find_tensor("slot_mapping") != nullptr) resolve_slots(problem);
  // An output that is not at hand has no shape yet.
  if (problem.has("state_out") && problem.type("state_out").shape.empty()) {
    problem.outputs.at("state_out").dtype = problem.dtype("state");
  }
}

}  // namespace kassay::ssm
