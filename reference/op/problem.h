// One checked instance of an op: its inputs, its parameters and the types of its outputs.
#pragma once

#include <map>
#include <set>
#include <string>

#include "kassay/reference/op/op.h"

namespace kassay {

using DTypeMap = std::map<std::string, DType, std::less<>>;
using TensorTypeMap = std::map<std::string, TensorType, std::less<>>;

class Dimensions {
 public:
  [[nodiscard]] bool has(std::string_view name) const { return bound_.contains(name); }
  [[nodiscard]] Index at(std::string_view name) const;
  // Throws InputError, naming both sources, if the dimension already has another extent.
  void bind(const std::string& name, Index extent, const std::string& source);

  // The declared shape. Throws InputError if a dimension is unknown.
  [[nodiscard]] Shape shape_of(const TensorDeclaration& tensor) const;
  // Binds the tensor's dimensions from a caller's shape and gives the declared form of it. Extra leading
  // dimensions fold into the first (after the rank axis); missing and trailing ones of extent 1 are free.
  Shape fit(const TensorDeclaration& tensor, const Shape& given, bool rank_axis);

 private:
  struct Bound {
    Index extent;
    std::string source;
  };
  void bind_all(const TensorDeclaration& tensor, const Shape& shape, const std::string& source);

  std::map<std::string, Bound, std::less<>> bound_;
};

struct Problem {
  const Op* op = nullptr;
  TensorMap inputs;       // in their declared shapes
  TensorTypeMap outputs;  // those wanted
  Values parameters;      // all, canonical
  DTypeMap slots;
  Dimensions dimensions;

  [[nodiscard]] bool has(std::string_view tensor) const {
    return inputs.contains(tensor) || outputs.contains(tensor);
  }
  [[nodiscard]] const Tensor& input(std::string_view name) const;
  [[nodiscard]] const TensorType& type(std::string_view tensor) const;
  // Of a tensor or a slot.
  [[nodiscard]] DType dtype(std::string_view name) const;
  [[nodiscard]] std::vector<DType> slot_dtypes() const;
  [[nodiscard]] Index dim(std::string_view name) const { return dimensions.at(name); }
  // Ranks of a collective; 1 for other ops.
  [[nodiscard]] Index world() const { return op->collective ? dim("W") : 1; }

  // See Op::live. Normalised.
  [[nodiscard]] Spans live(std::string_view tensor) const;
  // What a kernel must move and compute at the least.
  [[nodiscard]] double bytes() const;
  [[nodiscard]] double flops() const { return op->flops ? op->flops(*this) : 0; }
};

// What a caller knows.
struct ProblemRequest {
  TensorMap inputs;
  Values parameters;
  TensorTypeMap outputs;           // outputs at hand, whose dtypes and shapes then count
  std::set<std::string> optional;  // optional outputs to expect besides those
  DTypeMap dtypes;                 // by slot or by output, for what the tensors leave open
};

// Throws InputError, naming the tensor or parameter and the rule.
Problem make_problem(const Op& op, const ProblemRequest& request);

// The dtypes that a tensor may have, given the slots. The first is the default.
std::vector<DType> allowed_dtypes(const TensorDeclaration& tensor, const DTypeMap& slots);
// Throws InputError, naming `what` and the choices.
void require_dtype(const std::string& what, DType dtype, const std::vector<DType>& allowed);

// The op's oracle, with a collective's expectations repeated for every rank.
Oracle make_oracle(const Problem& problem, const Variant& variant, const TensorMap& outputs);

}  // namespace kassay
