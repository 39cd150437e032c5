// Writes expected/<name> from runs that come in any order and from any thread.
#pragma once

#include <array>
#include <map>
#include <mutex>

#include "kassay/golden/expectation.h"
#include "kassay/golden/hdf5/dataset.h"

namespace kassay {

class ExpectedWriter {
 public:
  ExpectedWriter(hdf5::Handle group, TensorType type, Spans owned);

  void add(const GoldenRun& run);
  void finish(const NoiseRule& rule);

 private:
  enum Part : std::uint8_t { kValue, kExact, kLo, kHi, kSigma, kParts };

  // A slab is held until its last owned element has come.
  struct OpenSlab {
    std::array<std::vector<std::byte>, kParts> bits;
    Index missing = 0;
  };
  struct EqualRows {
    Index elements = 0;
    double freedom = kInfinity;
  };

  [[nodiscard]] DType dtype_of(int part) const;
  const hdf5::Dataset& dataset(int part);
  void write_paired_values() const;
  void write_owned() const;
  [[nodiscard]] double noise_freedom() const;

  hdf5::Handle group_;
  TensorType type_;
  Spans owned_;
  Slabs slabs_;
  std::array<std::optional<hdf5::Dataset>, kParts> datasets_;
  // Packed, they have other slabs than the other parts, so they are held until the end.
  std::shared_ptr<std::byte> paired_values_;

  std::mutex mutex_;
  std::map<Index, OpenSlab> open_;
  std::map<std::uint64_t, EqualRows> noise_rows_;
  Index elements_ = 0;
};

}  // namespace kassay
