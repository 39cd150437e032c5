#include "kassay/reference/gemm/bugs.h"

#include <fmt/core.h>

#include "kassay/reference/gemm/layout.h"

namespace kassay::gemm {
namespace {

using Planted = Scene<Taps>;
using Bugs = std::vector<KnownBug<Taps>>;

// Element i of the input becomes its element source(i).
void misread(Planted& scene, const std::string& name, const std::function<Index(Index)>& source) {
  if (!scene.problem.has(name)) return;
  const Tensor original = scene.problem.input(name);
  scene.problem.inputs[name] = Tensor(original.type(), [=](Index first, Index count, std::byte* bits) {
    const Index width = bytes_of(original.dtype());
    for (Index i = 0; i < count; ++i) original.read_bits(source(first + i), 1, bits + i * width);
  });
}

// By row and column of the last two axes.
void misread_matrix(Planted& scene, const std::string& name,
                    Index (*source)(Index row, Index column, Index rows, Index columns)) {
  if (!scene.problem.has(name)) return;
  const Shape& shape = scene.problem.type(name).shape;
  const Index rows = shape[shape.size() - 2], columns = shape.back();
  misread(scene, name, [=](Index i) {
    return i - i % (rows * columns) + source(i / columns % rows, i % columns, rows, columns);
  });
}

Index by_columns(Index row, Index column, Index rows, Index /*columns*/) { return column * rows + row; }
Index first_row(Index /*row*/, Index column, Index /*rows*/, Index /*columns*/) { return column; }
Index first_column(Index row, Index /*column*/, Index /*rows*/, Index columns) { return row * columns; }

KnownBug<Taps> dropped_tail(Index tile) {
  return {fmt::format("k-tail-{}", tile),
          fmt::format("Matches if the products after the last whole {} of k are left out.", tile),
          [tile](Planted& scene) {
            const Index k = scene.problem.dim("k");
            if (k % tile == 0) return;
            for (const char* name : {"a", "b"})
              change_input(scene.problem, name,
                           [=](Index i, double x) { return i % k < k - k % tile ? x : 0; });
          }};
}

void swap_nibbles(Planted& scene) {
  if (operand_type(scene.problem) == DType::E2M1) misread(scene, "b", [](Index i) { return i ^ 1; });
}

// The fnuz formats have an exponent bias that is larger by one.
void confuse_fp8_formats(Planted& scene) {
  const DType type = operand_type(scene.problem);
  if (bytes_of(type) != 1 || !format_of(type).has_nan()) return;
  const double factor = format_of(type).has_negative_zero ? 0.5 : 2;
  for (const char* name : {"a", "b"})
    change_input(scene.problem, name, [=](Index, double x) { return factor * x; });
}

void read_unsigned(Planted& scene) {
  if (operand_type(scene.problem) == DType::I8)
    change_input(scene.problem, "a", [](Index, double x) { return x < 0 ? x + 256 : x; });
}

void flush_subnormal_codes(Planted& scene) {
  const Format& format = format_of(operand_type(scene.problem));
  if (format.bytes != 1 || format.is_integer()) return;
  for (const char* name : {"a", "b"})
    change_input(scene.problem, name,
                 [least = format.min_normal](Index, double x) { return std::fabs(x) < least ? 0 : x; });
}

void multiply_bias_by_alpha(Planted& scene) {
  if (!scene.problem.has("bias") || !scene.problem.has("alpha")) return;
  scene.taps.bias.change = [alpha = alpha_of(scene.problem)](double bias, Index, Index) {
    return bias * alpha;
  };
}

// With blocks along k, by the first block's scales.
void scale_the_bias(Planted& scene) {
  Problem& problem = scene.problem;
  if (!problem.has("bias")) return;
  scene.taps.bias.change = [&problem](double bias, Index row, Index column) {
    const Index height = problem.parameters.integer("b_block_n");
    return bias * alpha_of(problem) *
           problem.input("a_scale").at(problem.dim("a_rows") > 1 ? row * problem.dim("a_blocks") : 0) *
           problem.input("b_scale").at(height > 0 ? column / height * problem.dim("b_blocks") : 0);
  };
}

void add_scale_bugs(Bugs& bugs) {
  for (const std::string name : {"a_scale", "b_scale"}) {
    const std::string side = name.substr(0, 1);
    bugs.push_back({side + "-scale-transposed", "Matches if " + name + " is read column by column.",
                    [name](Planted& scene) { misread_matrix(scene, name, by_columns); }});
    bugs.push_back({side + "-scale-first-row", "Matches if the first row of " + name + " scales every row.",
                    [name](Planted& scene) { misread_matrix(scene, name, first_row); }});
    bugs.push_back({side + "-scale-first-block",
                    "Matches if the first block of " + name + " scales all of k.",
                    [name](Planted& scene) { misread_matrix(scene, name, first_column); }});
  }
  bugs.push_back(
      {"nibbles-swapped", "Matches if a and b disagree on which half of a byte comes first.", swap_nibbles});
  bugs.push_back({"fn-for-fnuz",
                  "Matches if the fn and fnuz formats are mixed up, a factor of 2 in each code.",
                  confuse_fp8_formats});
  bugs.push_back({"subnormal-codes", "Matches if subnormal codes are read as zero.", flush_subnormal_codes});
  bugs.push_back({"unsigned-codes", "Matches if the int8 codes of a are read as unsigned.", read_unsigned});
}

// Expert e reads the tensor of source[e].
void misread_experts(Planted& scene, const std::string& name, const std::vector<Index>& source) {
  if (!scene.problem.has(name) || source.empty()) return;
  const Index size = scene.problem.input(name).size() / std::ssize(source);
  misread(scene, name, [=](Index i) { return source[i / size] * size + i % size; });
}

void skip_empty_experts(Planted& scene) {
  const std::vector<Index> offsets = row_offsets(scene.problem);
  std::vector<Index> source;
  for (Index expert = 0, busy = 0; expert + 1 < std::ssize(offsets); ++expert) {
    source.push_back(busy);
    busy += offsets[expert] < offsets[expert + 1] ? 1 : 0;
  }
  for (const char* name : {"b", "b_scale"}) misread_experts(scene, name, source);
}

void add_expert_bugs(Bugs& bugs) {
  bugs.push_back(
      {"empty-experts-skipped", "Matches if experts with no rows are not counted.", skip_empty_experts});
  for (const std::string name : {"b", "b_scale"}) {
    bugs.push_back({name == "b" ? "first-experts-weights" : "first-experts-scales",
                    "Matches if every expert uses the first one's " + name + ".", [name](Planted& scene) {
                      misread_experts(scene, name, std::vector<Index>(scene.problem.dim("E")));
                    }});
  }
}

}  // namespace

std::vector<KnownBug<Taps>> known_bugs(const Op& op) {
  Bugs bugs{dropped_tail(16), dropped_tail(32), dropped_tail(64)};
  bugs.push_back({"b-transposed", "Matches if b is read as [k, n].",
                  [](Planted& scene) { misread_matrix(scene, "b", by_columns); }});
  if (op.find_tensor("a_scale") != nullptr) add_scale_bugs(bugs);
  if (op.find_tensor("a_scale") != nullptr && op.find_tensor("bias") != nullptr) {
    bugs.push_back({"bias-scaled", "Matches if the bias is scaled with the sum.", scale_the_bias});
    bugs.push_back({"bias-times-alpha", "Matches if alpha multiplies the bias too.", multiply_bias_by_alpha});
  }
  if (op.find_tensor("offsets") != nullptr) add_expert_bugs(bugs);
  return bugs;
}

}  // namespace kassay::gemm
