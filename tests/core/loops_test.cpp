// The parallel loop and the matrix product under every oracle.
#include <doctest/doctest.h>

#include <algorithm>
#include <atomic>

#include "kassay/reference/cases/random.h"
#include "kassay/reference/support/parallel.h"
#include "kassay/reference/support/product.h"

namespace kassay::test {
namespace {

TEST_CASE("a parallel loop visits each index once, and stops when told to") {
  for (const Index count : {0, 1, 7, 100003}) {
    std::vector<int> visits(count);
    CHECK(parallel_while(count,
                         [&](Index i, int thread) { return ++visits[i] == 1 && thread < thread_count(); }));
    CHECK(std::ranges::count(visits, 1) == count);
  }
  std::atomic<Index> calls = 0;
  CHECK_FALSE(parallel_while(Index{1} << 40, [&](Index, int) { return ++calls < 100; }));
  CHECK(calls <= 100 + thread_count());
}

// Small whole numbers make every order of summing exact.
TEST_CASE_TEMPLATE("a product of any shape is right, and leaves the gaps alone", Scalar, float, double) {
  for (Index trial = 0; trial < 60; ++trial) {
    const Random random = Random(5).fork(trial);
    const Index m = 1 + random.below(0, 16), n = 1 + random.below(1, 140),
                depth = trial % 20 == 0 ? 0 : random.below(2, 300);
    const auto filled = [&](Index rows, Index stride) {
      std::vector<Scalar> values(rows * stride);
      for (Index i = 0; i < std::ssize(values); ++i)
        values[i] = static_cast<Scalar>(random.fork(stride).below(i, 19) - 9);
      return values;
    };
    const std::vector<Scalar> a = filled(m, depth + 1), b = filled(depth, n + 2);
    std::vector<Scalar> result = filled(m, n + 3), expected = result;
    const Product mode = trial % 2 == 0 ? Product::Assign : Product::Add;
    for (Index at = 0; at < m * n; ++at) {
      Scalar& sum = expected[at / n * (n + 3) + at % n];
      if (mode == Product::Assign) sum = 0;
      for (Index k = 0; k < depth; ++k) sum += a[at / n * (depth + 1) + k] * b[k * (n + 2) + at % n];
    }
    multiply<Scalar>({a.data(), m, depth, depth + 1}, {b.data(), depth, n, n + 2}, mode,
                     {result.data(), m, n, n + 3});
    CHECK(result == expected);
  }
}

}  // namespace
}  // namespace kassay::test
