#include <doctest/doctest.h>

#include <atomic>

#include "kassay/golden/hdf5/slab_cache.h"
#include "kassay/reference/support/parallel.h"

namespace kassay {
namespace {

TEST_CASE("slabs cover a tensor in order, and each is a box") {
  for (const Shape& shape :
       std::vector<Shape>{{}, {1}, {4, 0}, {65536}, {65537}, {3, 70001}, {2, 301, 577}, {9, 2, 3, 4000}}) {
    INFO(format_shape(shape));
    const Slabs slabs(shape);
    Index next = 0;
    for (Index slab = 0; slab < slabs.count(); ++slab) {
      const Span span = slabs.span(slab);
      CHECK(span.begin == next);
      CHECK(span.end - span.begin <= Slabs::kMostElements);
      CHECK(slabs.holding(span.begin) == slab);
      CHECK(slabs.holding(span.end - 1) == slab);
      auto [last, count] = slabs.box(slab);
      CHECK(element_count(count) == span.end - span.begin);
      for (std::size_t axis = 0; axis < shape.size(); ++axis) last[axis] += count[axis] - 1;
      CHECK(last == unflatten(span.end - 1, shape));
      next = span.end;
    }
    CHECK(next == element_count(shape));
  }
}

TEST_CASE("a cache loads a slab once if it has room, and forgets it if not") {
  constexpr Index kRow = 50000, kRows = 6;
  for (const Index room : {kRows, Index{2}}) {
    std::atomic<Index> loads = 0;
    const Tensor tensor = std::make_shared<SlabCache>(room * kRow)
                              ->tensor({DType::I8, {kRows, kRow}}, [&](const Slabs&, Index slab) {
                                ++loads;
                                return SlabCache::Bytes(kRow, static_cast<std::byte>(slab));
                              });
    std::atomic<Index> wrong = 0;
    for (int pass = 0; pass < 2; ++pass) {
      parallel_for(kRows - 1, [&](Index row) {
        const auto value = static_cast<double>(row);
        wrong += Index{tensor.values((row + 1) * kRow - 1, 2) != std::vector{value, value + 1}};
      });
    }
    CHECK(wrong == 0);
    CHECK((loads == kRows) == (room == kRows));
  }
}

}  // namespace
}  // namespace kassay
