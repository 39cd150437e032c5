#include "kassay/reference/gemm/layout.h"

#include <fmt/core.h>

#include <algorithm>

#include "kassay/reference/support/input_error.h"

namespace kassay::gemm {
namespace {

void check_offsets(const Problem& problem) {
  const std::vector<Index> offsets = row_offsets(problem);
  if (offsets.front() != 0) throw InputError(fmt::format("offsets must start at 0, not {}", offsets.front()));
  if (const auto fall = std::ranges::is_sorted_until(offsets); fall != offsets.end()) {
    throw InputError(fmt::format("offsets must not fall, but offsets[{}] is {} after {}",
                                 fall - offsets.begin(), *fall, *(fall - 1)));
  }
  if (offsets.back() > problem.dim("m"))
    throw InputError(
        fmt::format("offsets ends at {}, past the {} rows of a", offsets.back(), problem.dim("m")));
}

// The parameter that would give an axis this many blocks, if a power of two does.
std::string suggestion(const char* parameter, Index axis, Index blocks) {
  if (blocks == 1) return fmt::format("{} = 0", parameter);
  for (Index extent = 1; extent < axis; extent *= 2) {
    if (ceil_div(axis, extent) == blocks) return fmt::format("{} = {}", parameter, extent);
  }
  return "";
}

void check_a_scale(const Problem& problem) {
  const Index m = problem.dim("m"), k = problem.dim("k"), extent = problem.parameters.integer("a_block_k");
  const Index rows = problem.dim("a_rows"), blocks = problem.dim("a_blocks"),
              wanted = blocks_along(k, extent);
  const bool rows_fit = rows == 1 || rows == m;
  if (rows_fit && blocks == wanted) return;
  const std::string along_k = suggestion("a_block_k", k, blocks);
  const std::string hint = rows == wanted && blocks == m  ? "; it looks transposed"
                           : rows_fit && !along_k.empty() ? "; it would fit " + along_k
                                                          : "";
  throw InputError(fmt::format(
      "a_scale is [{0}, {1}], but must be [{2}, {3}] or [1, {3}], with k = {4} and a_block_k = {5}{6}", rows,
      blocks, m, wanted, k, extent, hint));
}

// A scale for each row of b needs no parameter, and may be [1, n], as torch._scaled_mm has it.
void take_scales_by_channel(Problem& problem) {
  const Index n = problem.dim("n"), rows = problem.dim("b_rows"), blocks = problem.dim("b_blocks");
  if (n < 2 || std::min(rows, blocks) != 1 || std::max(rows, blocks) != n ||
      problem.parameters.integer("b_block_n") > 1 ||
      blocks_along(problem.dim("k"), problem.parameters.integer("b_block_k")) > 1)
    return;
  problem.parameters.set("b_block_n", 1);
  if (blocks == 1) return;
  Tensor& scales = problem.inputs.at("b_scale");
  TensorType column = scales.type();
  std::iter_swap(column.shape.end() - 2, column.shape.end() - 1);
  scales = scales.viewed_as(column);
  problem.dimensions = {};
  for (const auto& [name, input] : problem.inputs)
    problem.dimensions.fit(*problem.op->find_tensor(name), input.type().shape, false);
}

void check_b_scale(const Problem& problem) {
  const Index n = problem.dim("n"), k = problem.dim("k");
  const Index block_n = problem.parameters.integer("b_block_n"),
              block_k = problem.parameters.integer("b_block_k");
  const Index rows = problem.dim("b_rows"), blocks = problem.dim("b_blocks");
  const Index wanted_rows = blocks_along(n, block_n), wanted = blocks_along(k, block_k);
  if (rows == wanted_rows && blocks == wanted) return;
  const std::string along_n = suggestion("b_block_n", n, rows), along_k = suggestion("b_block_k", k, blocks);
  std::string hint;
  if (rows == wanted && blocks == wanted_rows) {
    hint = "; it looks transposed";
  } else if (!along_n.empty() && !along_k.empty()) {
    hint = fmt::format("; it would fit {} and {}", along_n, along_k);
  }
  throw InputError(fmt::format(
      "b_scale is [{}, {}]{}, but must be [{}, {}], with n = {}, k = {}, b_block_n = {} and b_block_k = {}{}",
      rows, blocks, problem.has("offsets") ? " for each expert" : "", wanted_rows, wanted, n, k, block_n,
      block_k, hint));
}

}  // namespace

std::vector<Index> row_offsets(const Problem& problem) {
  return problem.has("offsets") ? problem.input("offsets").integers()
                                : std::vector<Index>{0, problem.dim("m")};
}

DType operand_type(const Problem& problem) { return problem.dtype(problem.slots.contains("Q") ? "Q" : "T"); }

void check_inputs(Problem& problem) {
  if (problem.has("offsets")) check_offsets(problem);
  if (problem.has("a_scale")) check_a_scale(problem);
  if (!problem.has("b_scale")) return;
  take_scales_by_channel(problem);
  check_b_scale(problem);
}

std::optional<Spans> live_elements(const Problem& problem, std::string_view tensor) {
  if (tensor != "a" && tensor != "y") return std::nullopt;
  return Spans{{0, row_offsets(problem).back() * problem.dim(tensor == "a" ? "k" : "n")}};
}

double count_flops(const Problem& problem) {
  return 2 * static_cast<double>(row_offsets(problem).back()) * static_cast<double>(problem.dim("n")) *
         static_cast<double>(problem.dim("k"));
}

Landmarks name_places(const Problem& problem) {
  Landmarks landmarks;
  const Index block = problem.has("b_scale") ? problem.parameters.integer("b_block_n") : 0;
  if (block > 1)
    landmarks.numberings.push_back({"n", "scale block", [block](Index column) { return column / block; }});
  if (!problem.has("offsets")) return landmarks;
  const std::vector<Index> offsets = row_offsets(problem);
  const auto starts = [offsets](Index row) { return std::ranges::count(offsets, row); };
  landmarks.numberings.push_back({"m", "expert", [offsets](Index row) -> Index {
                                    const auto next = std::ranges::upper_bound(offsets, row);
                                    return next == offsets.end() ? -1 : next - offsets.begin() - 1;
                                  }});
  landmarks.subsets = {
      {"m", "the first row of each later expert", [=](Index row) { return row > 0 && starts(row) > 0; }},
      {"m", "the last row of each expert", [=](Index row) { return starts(row + 1) > 0; }}};
  return landmarks;
}

}  // namespace kassay::gemm
