#include "array_rules.h"

#include <map>
#include <stdexcept>

#include "kassay/reference/error/arrays/choices.h"
#include "kassay/reference/error/arrays/curves.h"
#include "kassay/reference/error/arrays/rows.h"
#include "kassay/reference/error/arrays/spread.h"
#include "kassay/reference/error/arrays/steps.h"
#include "kassay/reference/error/rules.h"

namespace kassay::python {
namespace {

using namespace arrays;  // NOLINT(google-build-using-namespace)
using Numbers = const std::vector<double>&;

struct Entry {
  std::size_t operands, numbers;
  std::function<Value(Operands, Numbers)> apply;
};
using Table = std::map<std::string, Entry>;

Entry unary(Value (*rule)(const Value&)) {
  return {1, 0, [rule](Operands v, Numbers) { return rule(v[0]); }};
}

Entry product_in(DType partial_type) {
  return {1, 0, [partial_type](Operands v, Numbers) { return running_product(v[0], partial_type); }};
}

// Its number says whether the errors of the operands may have one source.
Entry arithmetic(Operation operation, Value (*rule)(const Value&, const Value&)) {
  return {2, 1, [=](Operands v, Numbers n) {
            const Value result = rule(v[0], v[1]);
            return n[0] != 0 ? correlated(result, operation, v[0], v[1]) : result;
          }};
}

Entry activation(Activation function) {
  return {1, 0, [function](Operands v, Numbers) {
            return activate({.function = function, .polynomial_erf = true}, v[0]);
          }};
}

Entry whole(Whole direction) {
  return {1, 0, [direction](Operands v, Numbers) { return whole_part(v[0], direction); }};
}

Value regrouped_sum(const Value& a, const Value& b) { return add(a, b, Grouping::Distributed); }
Value regrouped_product(const Value& a, const Value& b) { return in_any_order(a) * in_any_order(b); }

// A number that a kernel is given in f64, or as a literal.
Value held_in_fp32(const Value& x) {
  return x.replaced([](Index, Interval v) { return hull(v, rounded(v, Rounder(DType::F32))); });
}

// The numbers are the count, whether ties go by index, and whether any order will do.
Ranking ranking_of(Numbers n) { return {static_cast<Index>(n[0]), n[1] != 0, n[2] != 0}; }

const Table& element_rules() {
  static const Table table{
      {"add", arithmetic(Operation::Add, operator+)},
      {"add_regrouped", arithmetic(Operation::Add, regrouped_sum)},
      {"subtract", arithmetic(Operation::Add, operator-)},
      {"subtract_regrouped",
       arithmetic(Operation::Add, [](const Value& a, const Value& b) { return regrouped_sum(a, -b); })},
      {"multiply", arithmetic(Operation::Multiply, regrouped_product)},
      {"divide", arithmetic(Operation::Divide, operator/)},
      {"negate", unary(operator-)},
      {"square", unary(square)},
      {"power", {1, 1, [](Operands v, Numbers n) { return power(v[0], n[0]); }}},
      {"sqrt", unary(kassay::sqrt)},
      {"rsqrt", unary(kassay::rsqrt)},
      {"exp", unary(kassay::exp)},
      {"log", unary(kassay::log)},
      {"expm1", unary(arrays::expm1)},
      {"log1p", unary(arrays::log1p)},
      {"sigmoid", unary(sigmoid)},
      {"softplus", {1, 0, [](Operands v, Numbers) { return softplus(v[0], Softplus::PlainLog); }}},
      {"tanh", unary(arrays::tanh)},
      {"erf", unary(arrays::erf)},
      {"sin", unary(arrays::sin)},
      {"cos", unary(arrays::cos)},
      {"silu", activation(Activation::Silu)},
      {"gelu", activation(Activation::Gelu)},
      {"gelu_tanh", activation(Activation::GeluTanh)},
      {"floor", whole(Whole::Down)},
      {"ceil", whole(Whole::Up)},
      {"trunc", whole(Whole::TowardZero)},
      {"round", whole(Whole::Nearest)},
      {"round_ties_away", whole(Whole::NearestTiesAway)},
      {"less", {2, 0, [](Operands v, Numbers) { return less(v[0], v[1], false); }}},
      {"less_or_equal", {2, 0, [](Operands v, Numbers) { return less(v[0], v[1], true); }}},
      {"equal", {2, 0, [](Operands v, Numbers) { return equal(v[0], v[1]); }}},
      {"is_nan", unary(is_nan)},
      {"where", {3, 0, [](Operands v, Numbers) { return where(v[0], v[1], v[2]); }}},
      {"maximum", {2, 0, [](Operands v, Numbers) { return maximum(v[0], v[1]); }}},
      {"minimum", {2, 0, [](Operands v, Numbers) { return -maximum(-v[0], -v[1]); }}},
      {"absolute", unary(absolute)},
      {"held_in_fp32", unary(held_in_fp32)},
      {"likely", unary(likely)},
      {"all_shared", unary(all_shared)},
  };
  return table;
}

const Table& row_rules() {
  static const Table table{
      {"sum", unary(row_sum)},
      {"maximum", unary(row_maximum)},
      {"running_product", product_in(DType::F32)},
      {"running_product_in_bf16", product_in(DType::BF16)},
      {"running_product_in_f16", product_in(DType::F16)},
      {"softmax", unary(softmax)},
      {"log_sum_exp", unary(log_sum_exp)},
      {"tf32", unary(rounded_to_tf32)},
      {"repeats", unary(repeats)},
      {"ranked_values",
       {1, 3, [](Operands v, Numbers n) { return ranked_values(v[0], ranking_of(n).count); }}},
      {"ranked_positions",
       {1, 3, [](Operands v, Numbers n) { return ranked_positions(v[0], ranking_of(n)); }}},
      {"chosen_positions",
       {2, 3, [](Operands v, Numbers n) { return ranked_positions(v[0], ranking_of(n), v[1]); }}},
  };
  return table;
}

Rule find(const Table& table, const std::string& name, std::size_t operands, Numbers numbers) {
  const auto found = table.find(name);
  if (found == table.end() || found->second.operands != operands || found->second.numbers != numbers.size())
    throw std::logic_error("no error rule " + name + " takes these operands");
  return [&entry = found->second, numbers](Operands values) { return entry.apply(values, numbers); };
}

}  // namespace

Rule element_rule(const std::string& name, std::size_t operands, const std::vector<double>& numbers) {
  return find(element_rules(), name, operands, numbers);
}

Rule row_rule(const std::string& name, std::size_t operands, const std::vector<double>& numbers) {
  return find(row_rules(), name, operands, numbers);
}

}  // namespace kassay::python
