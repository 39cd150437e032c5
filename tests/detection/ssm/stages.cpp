// The five stages, a chunk at a time.
#include "kernel.h"

namespace kassay::detection::ssm {
namespace {

struct Chunk {
  Index index, first_token, length;
};

class Stages {
 public:
  Stages(const Kernel& kernel, const kassay_call* call)
      : k_(kernel), call_(call), decay_(call, "decay"), q_((decay_ ? decay_ : array("CB")).shape[2]) {}

  void run() const {
    const std::string_view op = call_->op;
    if (op == "ssm_state_passing") return pass_states();
    const auto stage = op == "ssm_chunk_cumsum"  ? &Stages::cumsum
                       : op == "ssm_chunk_state" ? &Stages::chunk_state
                       : op == "ssm_chunk_bmm"   ? &Stages::bmm
                                                 : &Stages::chunk_scan;
    for (Index b = 0; b < array("last_token_ids").shape[0]; ++b) {
      for (const Chunk& chunk : chunks_of(b)) {
        for (Index h = 0; h < (decay_ ? decay_ : array("CB")).shape[1]; ++h) (this->*stage)(chunk, h);
      }
    }
  }

 private:
  [[nodiscard]] Array array(const char* name) const { return {call_, name}; }

  [[nodiscard]] std::vector<Chunk> chunks_of(Index b) const {
    const Array ids = array("last_token_ids");
    const bool packed = parameter(call_, "packed") != 0;
    const Index token = !packed  ? b * (call_->tensors[0].shape[0] / ids.shape[0])
                        : b == 0 ? 0
                                 : ids.integer(b - 1);
    const Index length = ids.integer(b) - (packed ? token : 0);
    Index index = b * ((decay_ ? decay_ : array("CB")).shape[0] / ids.shape[0]);
    if (packed) index = b == 0 ? 0 : (token + q_ - 1) / q_ + b - (k_.bug == Bug::ChunkOffset ? 0 : 1);
    std::vector<Chunk> chunks;
    for (Index done = 0; done < length; done += q_)
      chunks.push_back({index++, token + done, std::min(q_, length - done)});
    return chunks;
  }

  void cumsum(const Chunk& chunk, Index h) const {
    const Array delta = array("delta");
    Floats d = k_.step_sizes(call_, chunk.first_token, chunk.length, h);
    d.resize(q_, k_.bug == Bug::PaddingSteps ? k_.step_sizes(call_, -1, 1, h)[0] : 0);
    const Floats a = k_.cumulative_decay(call_, d, h);
    for (Index i = 0; i < q_; ++i) {
      delta.store(delta.offset(chunk.index, h, i), d[i]);
      decay_.store(decay_.offset(chunk.index, h, i),
                   k_.bug == Bug::ZeroPadding && i >= chunk.length ? 0 : a[i]);
    }
  }

  void chunk_state(const Chunk& owned, Index h) const {
    Chunk chunk = owned;
    const Array x = array("x"), b = array("B"), delta = array("delta");
    if (k_.bug == Bug::ReadsPadding) chunk.length = std::min(q_, x.shape[0] - chunk.first_token);
    Floats weights(chunk.length);
    for (Index i = 0; i < chunk.length; ++i)
      weights[i] =
          k_.decay(decay_(chunk.index, h, q_ - 1), decay_(chunk.index, h, i)) * delta(chunk.index, h, i);
    const Floats state =
        k_.chunk_state(x.dtype, rows(b, chunk.first_token, chunk.length, k_.group(x, b, h)),
                       transposed(rows(x, chunk.first_token, chunk.length, h), chunk.length), weights);
    store_state(k_.states(call_, "chunk_states"), chunk.index, h, state, Round::Even);
  }

  void bmm(const Chunk& chunk, Index g) const {
    Array b = array("B");
    const Array c = array("C"), out = array("CB");
    if (k_.bug == Bug::GroupsDense) b.strides[1] = b.shape[2];
    Floats left = rows(c, chunk.first_token, chunk.length, g),
           right = rows(b, chunk.first_token, chunk.length, g);
    if (k_.bug == Bug::Swapped) left.swap(right);
    const Index n = b.shape[2];
    for (Index i = 0; i < chunk.length; ++i) {
      for (Index j = 0; j < chunk.length; ++j)
        out.store(out.offset(chunk.index, g, i, j), k_.dot(&left[i * n], &right[j * n], n), k_.round);
    }
  }

  void chunk_scan(const Chunk& chunk, Index h) const {
    const Array x = array("x"), c = array("C"), scores = array("CB"), delta = array("delta");
    const Index g = k_.group(x, c, h), n = c.shape[2], p = x.shape[2];
    const Floats state = load_state(k_.states(call_, "entry_states"), chunk.index, h, n, p),
                 c_rows = rows(c, chunk.first_token, chunk.length, g);
    const Floats columns = transposed(rows(x, chunk.first_token, chunk.length, h), chunk.length);
    for (Index i = 0; i < chunk.length; ++i) {
      const float a = decay_(chunk.index, h, i), carried = k_.bug == Bug::StateNotDecayed ? 1 : k_.exp(a);
      Floats mixing(k_.bug == Bug::NoDiagonal ? i
                    : k_.bug == Bug::NoMask   ? std::min(i | 15, chunk.length - 1) + 1
                                              : i + 1);
      for (Index j = 0; j < std::ssize(mixing); ++j) {
        mixing[j] =
            k_.operand(x.dtype, scores(chunk.index, g, i, j) * k_.decay(a, decay_(chunk.index, h, j)) *
                                    delta(chunk.index, h, j));
      }
      Floats sums(k_.bug == Bug::RowTailDropped ? p / 8 * 8 : p);
      for (Index e = 0; e < std::ssize(sums); ++e) {
        sums[e] = k_.dot(mixing.data(), &columns[e * chunk.length], std::ssize(mixing),
                         carried * k_.dot(&c_rows[i * n], &state[e * n], n));
      }
      k_.read_out(call_, chunk.first_token + i, h, sums);
    }
  }

  void pass_states() const {
    const Array added = array("chunk_states"), initial = array("initial_state"),
                slots = array("slot_mapping"), final = array("final_state");
    const Index heads = added.shape[1], n = added.shape[2], p = added.shape[3],
                batch = array("last_token_ids").shape[0];
    std::vector<Floats> states(heads);
    for (Index b = 0; b < (k_.bug == Bug::GridCapped ? std::min<Index>(batch, 65535) : batch); ++b) {
      const std::vector<Chunk> chunks = chunks_of(b);
      for (Index h = 0; h < heads && !(k_.bug == Bug::EmptySkipped && chunks.empty()); ++h) {
        if (k_.bug != Bug::Leaks || b == 0)
          states[h] = load_state(k_.bug == Bug::InitialIgnored ? array("") : initial, b, h, n, p);
        for (const Chunk& chunk : chunks) pass_chunk(chunk, h, states[h]);
        store_state(final, slots && k_.bug != Bug::SlotsIgnored ? slots.integer(b) : b, h, states[h],
                    k_.round);
      }
    }
  }

  void pass_chunk(const Chunk& chunk, Index h, Floats& state) const {
    Array added = array("chunk_states");
    const Array entry = array("entry_states");
    const Index n = added.shape[2], p = added.shape[3];
    if (k_.bug == Bug::Offset32 && chunk.index > 0)
      added.strides[0] = static_cast<std::uint32_t>(added.offset(chunk.index)) / chunk.index;
    if (k_.bug != Bug::StoredLate) store_state(entry, chunk.index, h, state, k_.round);
    const Floats next = load_state(added, chunk.index, h, n, p);
    const auto factor_of = [&](Index head) {
      return k_.bug == Bug::ZeroPadding && chunk.length < q_ ? 1 : k_.exp(decay_(chunk.index, head, q_ - 1));
    };
    const float own = k_.bug == Bug::Dropped ? 0 : factor_of(h);
    for (Index i = 0; i < n * p; ++i) {
      const float factor =
          k_.bug == Bug::TileDecay ? factor_of(((h * n + i % n) * p + i / n) / 512 * 512 / (n * p)) : own;
      if (k_.bug == Bug::CarryIn16Bits) state[i] = round_to(entry.dtype, state[i]);
      state[i] = k_.fused ? std::fma(factor, state[i], next[i]) : factor * state[i] + next[i];
    }
    if (k_.bug == Bug::StoredLate) store_state(entry, chunk.index, h, state, k_.round);
  }

  const Kernel& k_;
  const kassay_call* call_;
  Array decay_;
  Index q_;
};

}  // namespace

void run_stage(const Kernel& kernel, const kassay_call* call) { Stages(kernel, call).run(); }

}  // namespace kassay::detection::ssm
