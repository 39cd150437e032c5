#include "norm/kernel.h"

namespace kassay::detection::norm {
namespace {

const std::vector<std::string> kAll{"rmsnorm",
                                    "add_rmsnorm",
                                    "head_rmsnorm",
                                    "rmsnorm_dynamicquant",
                                    "add_rmsnorm_dynamicquant",
                                    "rmsnorm_smoothquant",
                                    "add_rmsnorm_smoothquant"};

// Each is held to the convention that it follows, where all of its ops have that one.
Right right(const char* name, const Method& method, const char* convention,
            std::vector<std::string> ops = kAll) {
  return {name,
          std::move(ops),
          kernel(method),
          {.convention = convention, .flags = KASSAY_CAPTURABLE | KASSAY_MAY_ALIAS}};
}

const Specimens kRights(
    {},
    {right("one 32-lane wave for a row, with FMA, and every intrinsic too large",
           {.lanes = 32, .vector = 1, .fma = true, .scaling = Scaling::Reciprocal, .nudge = Nudge::Larger},
           "round-once"),
     right("one chain from the last column, the weight first, and a scale of 1 for a zero row",
           {.order = Order::Backward,
            .root = Root::DivideBySqrt,
            .product = Product::WeightFirst,
            .zero_row_scale = 1},
           "round-once"),
     right("tiles of 512, subnormals flushed, and every intrinsic too small",
           {.order = Order::Tiles,
            .lanes = 512,
            .root = Root::DivideBySqrt,
            .product = Product::FactorsFirst,
            .scaling = Scaling::QmaxOverMax,
            .nudge = Nudge::Smaller,
            .flushes = true},
           "round-once"),
     right("a pairwise sum, √n applied apart, the offset by FMA, and the scale as it is stored",
           {.order = Order::Pairwise,
            .root = Root::ScaledByRootN,
            .product = Product::OffsetByFma,
            .scaling = Scaling::ByStoredScale,
            .nudge = Nudge::Mixed},
           "round-once"),
     right("an f64 sum, and ties away from zero",
           {.order = Order::Double, .halves = Round::Away, .codes = Round::Away}, "round-once+ties-away",
           {"add_rmsnorm", "rmsnorm_smoothquant"}),
     right("1024 lanes, v · r rounded before the weight, and subnormals flushed",
           {.lanes = 1024,
            .root = Root::RcpOfSqrt,
            .scaling = Scaling::Reciprocal,
            .round_norm = true,
            .nudge = Nudge::Mixed,
            .flushes = true},
           "round-norm", {"head_rmsnorm", "rmsnorm_dynamicquant"}),
     right("the sum rounded before the norm", {.lanes = 64, .vector = 4, .fma = true, .round_sum = true},
           "round-sum", {"add_rmsnorm", "add_rmsnorm_dynamicquant"}),
     right("v · r and y rounded before quantising",
           {.round_norm = true, .round_y = true, .nudge = Nudge::Larger}, "round-norm-y",
           {"add_rmsnorm_dynamicquant", "add_rmsnorm_smoothquant"}),
     right("rounded at every point that a convention has",
           {.root = Root::RcpOfSqrt,
            .round_sum = true,
            .round_norm = true,
            .round_y = true,
            .nudge = Nudge::Smaller},
           "round-sum-norm-y", {"add_rmsnorm_smoothquant"})});

}  // namespace
}  // namespace kassay::detection::norm
