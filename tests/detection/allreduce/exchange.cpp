// Each rank publishes its input, sums its share of 16-byte packs, and collects the other shares.
#include <chrono>
#include <numeric>
#include <thread>

#include "allreduce/collective.h"

namespace kassay::detection::allreduce {
namespace {

float sent(const Recipe& recipe, kassay_dtype t, float value) {
  if (recipe.has(Flaw::ThroughF16)) return round_to(KASSAY_F16, value);
  if (recipe.has(Flaw::SentAsFp8)) return round_to(KASSAY_E4M3FN, value);
  if (recipe.has(Flaw::SubnormalsDropped) && t == KASSAY_F16 && std::fabs(value) < 0x1p-14F) return 0;
  return value;
}

void publish(const kassay_call* call, const Recipe& recipe, float* to) {
  Array x(call, "x");
  if (recipe.has(Flaw::InputStrideIgnored)) x.strides[0] = x.shape[1];
  if (recipe.has(Flaw::AlignedDown))
    x.data = static_cast<char*>(x.data) - reinterpret_cast<std::uintptr_t>(x.data) % 16;
  for (Index row = 0; row < x.shape[0]; ++row) {
    const Index start =
        recipe.has(Flaw::Offset32) ? static_cast<std::uint32_t>(x.offset(row)) : x.offset(row);
    for (Index j = 0; j < x.shape[1]; ++j) *to++ = sent(recipe, x.dtype, x.load(start + j));
  }
}

// A kernel that takes these bits for "not yet written" waits for them to change until it gives up.
bool holds_marker(const Recipe& recipe, const float* data, Index size) {
  const auto bits = [=](Index i) { return std::bit_cast<std::uint32_t>(data[i]); };
  for (Index i = 0; i < size; ++i) {
    if (bits(i) != 0x80000000) continue;
    if (recipe.has(Flaw::NegativeZeroMarker) ||
        (recipe.has(Flaw::WordMarker) && i % 2 == 1 && bits(i - 1) == 0))
      return true;
  }
  return false;
}

float sum_element(const kassay_call* call, const Recipe& recipe, kassay_dtype t, Index i, int owner) {
  int count = call->world;
  if (recipe.has(Flaw::LastRankLeftOut)) --count;
  if (recipe.has(Flaw::PowerOfTwoRanks)) count = std::bit_floor(static_cast<unsigned>(count));
  int first = recipe.order == Order::FromOwner ? owner : recipe.order == Order::Ring ? owner + 1 : 0;
  if (recipe.has(Flaw::OwnTermFirst)) first = call->rank;

  float terms[KASSAY_MAX_RANKS] = {};
  for (int turn = 0; turn < count; ++turn)
    terms[turn] = peer_data<float>(call, (first + turn) % call->world)[i];
  if (recipe.order == Order::FromLastRank) std::reverse(terms, terms + count);
  if (recipe.order == Order::InDouble) return static_cast<float>(std::accumulate(terms, terms + count, 0.0));

  const auto add = [&](float a, float b) {
    const float sum = recipe.flush ? flush(flush(a) + flush(b)) : a + b;
    return recipe.round_hops ? round_to(t, sum, recipe.round) : sum;
  };
  if (recipe.order != Order::Pairwise) return std::accumulate(terms + 1, terms + count, terms[0], add);
  for (int distance = 1; distance < count; distance *= 2) {
    for (int k = 0; k + distance < count; k += 2 * distance) terms[k] = add(terms[k], terms[k + distance]);
  }
  return terms[0];
}

}  // namespace

std::vector<float> exchange(const kassay_call* call, const Recipe& recipe) {
  const Array x(call, "x");
  const Index size = x.shape[0] * x.shape[1], pack = 16 / bytes_of(x.dtype);
  const Index share = (size + pack - 1) / pack / call->world * pack;
  const auto end_of = [&](int owner) { return owner + 1 == call->world ? size : (owner + 1) * share; };
  float* const own = peer_data<float>(call, call->rank);

  if (!recipe.has(Flaw::StaleCopy)) publish(call, recipe, own);
  if (holds_marker(recipe, own, size)) std::atomic_ref(*call->fault) = 1;
  if (!recipe.has(Flaw::NoEntryBarrier)) rank_barrier(call);

  std::vector<float> sum(size);
  if (recipe.has(Flaw::OwnTermFirst) || recipe.has(Flaw::NoExitBarrier)) {
    // In one shot, in which the last rank has a slow link.
    if (call->rank + 1 == call->world) std::this_thread::sleep_for(std::chrono::milliseconds(5));
    for (Index i = 0; i < size; ++i) sum[i] = sum_element(call, recipe, x.dtype, i, 0);
    if (!recipe.has(Flaw::NoExitBarrier)) rank_barrier(call);
    return sum;
  }
  for (Index i = call->rank * share; i < end_of(call->rank); ++i)
    own[size + i] = sum_element(call, recipe, x.dtype, i, call->rank);
  rank_barrier(call);
  for (int owner = 0; owner < call->world; ++owner) {
    const float* sums = peer_data<float>(call, owner) + size;
    std::copy(sums + owner * share, sums + end_of(owner), sum.begin() + owner * share);
  }
  if (recipe.has(Flaw::StaleCopy)) publish(call, recipe, own);
  if (recipe.has(Flaw::StaleCopy) || recipe.has(Flaw::NoEntryBarrier)) rank_barrier(call);
  return sum;
}

}  // namespace kassay::detection::allreduce
