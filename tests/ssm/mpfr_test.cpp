// Each oracle against its formula, written token by token in 256-bit arithmetic.
#include <doctest/doctest.h>

#include "support.h"
#include "support/real.h"

namespace kassay::test {
namespace {

class Witness {
 public:
  explicit Witness(const std::string& id)
      : problem(problem_of(id)), expected_(expectations(problem, {"round-once"})) {}

  [[nodiscard]] Real at(const char* tensor, const Shape& index) const {
    return problem.has(tensor) ? problem.input(tensor).at(flat(tensor, index)) : 0;
  }
  [[nodiscard]] Index integer(const char* tensor, Index i) const {
    return problem.input(tensor).integers().at(i);
  }
  [[nodiscard]] Index dim(const char* name) const { return problem.dim(name); }
  [[nodiscard]] Index group(Index head) const { return head * dim("G") / dim("H"); }
  [[nodiscard]] Shape state(Index row, Index h, Index n, Index p) const {
    return problem.parameters.word("state_layout") == "np" ? Shape{row, h, n, p} : Shape{row, h, p, n};
  }

  [[nodiscard]] Real step(Index token, Index head) const {
    Real d = at("dt", {token, head}) + at("dt_bias", {head});
    if (problem.parameters.flag("softplus")) d = log1p(exp(d));
    const Real min = round_to(DType::F32, problem.parameters.real("dt_min")),
               max = round_to(DType::F32, problem.parameters.real("dt_max"));
    return d < min ? min : max < d ? max : d;
  }

  void check(const char* output, const Shape& index, const Real& truth) {
    const Interval got = expected_.at(output).at(flat(output, index));
    const double value = truth.to_double();
    INFO(output, " ", format_shape(index));
    // The interval is a few u times the sum of the terms' magnitudes, so this is close to f64's precision.
    REQUIRE(std::fabs(got.exact - value) <= 1e-6 * (got.hi - got.lo));
    REQUIRE(got.hi - got.lo < 1);
    ++checked_;
  }
  void check_y(Index token, Index head, Index p, const Real& sum) {
    const Real z = at("z", {token, head, p});
    check("y", {token, head, p}, (sum + at("D", {head}) * at("x", {token, head, p})) * z / (1 + exp(-z)));
  }
  [[nodiscard]] Index checked() const { return checked_; }

  // Calls visit(chunk, first token, length) for the chunks of a packed batch.
  template <class Visit>
  void for_each_chunk(Index b, Visit visit) const {
    const Index q = dim("Q"), begin = b == 0 ? 0 : integer("last_token_ids", b - 1),
                end = integer("last_token_ids", b);
    Index chunk = b == 0 ? 0 : (begin + q - 1) / q + b - 1;
    for (Index t = begin; t < end; t += q) visit(chunk++, t, std::min(q, end - t));
  }
  template <class Visit>
  void for_each_chunk(Visit visit) const {
    for (Index b = 0; b < dim("batch"); ++b) for_each_chunk(b, visit);
  }

  const Problem problem;

 private:
  [[nodiscard]] Index flat(const char* tensor, const Shape& index) const {
    Index at = 0;
    for (std::size_t axis = 0; axis < index.size(); ++axis)
      at = at * problem.type(tensor).shape[axis] + index[axis];
    return at;
  }

  std::map<std::string, std::vector<Interval>> expected_;
  Index checked_ = 0;
};

// Runs tokens `begin` up to `end` of one column, and checks each y and the last state.
void check_recurrence(Witness& w, Index begin, Index end, Index h, Index p, const char* from, const char* to,
                      Index row) {
  std::vector<Real> state;
  for (Index n = 0; n < w.dim("N"); ++n) state.push_back(w.at(from, w.state(row, h, n, p)));
  for (Index t = begin; t < end; ++t) {
    const Real d = w.step(t, h), factor = exp(w.at("A", {h}) * d);
    Real sum = 0;
    for (Index n = 0; n < w.dim("N"); ++n) {
      state[n] = factor * state[n] + d * w.at("B", {t, w.group(h), n}) * w.at("x", {t, h, p});
      sum += w.at("C", {t, w.group(h), n}) * state[n];
    }
    w.check_y(t, h, p, sum);
  }
  for (Index n = 0; n < w.dim("N"); ++n) w.check(to, w.state(row, h, n, p), state[n]);
}

TEST_CASE("the scan's chunked oracle equals the token-by-token recurrence") {
  for (const char* more :
       {"chunk=256", "chunk=48,state_layout=pn,dt_min=0.03,dt_max=0.1", "chunk=16,softplus=0"}) {
    Witness w(std::string("ssm_scan/bf16/len=70+0+135,heads=4,groups=2,n=3,p=2,with=initial_state,") + more);
    for (Index b = 0; b < 3; ++b) {
      for (Index i = 0; i < 8; ++i) {
        check_recurrence(w, w.integer("cu_seqlens", b), w.integer("cu_seqlens", b + 1), i / 2, i % 2,
                         "initial_state", "final_state", b);
      }
    }
    CHECK(w.checked() == (205 + 9) * 8);
  }
}

TEST_CASE("the update agrees with MPFR") {
  for (const char* layout : {"np", "pn"}) {
    Witness w(
        std::string("ssm_state_update/f16/batch=3,heads=4,groups=2,n=5,p=3,with=slot_mapping,state_layout=") +
        layout);
    for (Index b = 0; b < 3; ++b) {
      for (Index i = 0; i < 12; ++i)
        check_recurrence(w, b, b + 1, i / 3, i % 3, "state", "state_out", w.integer("slot_mapping", b));
    }
  }
}

TEST_CASE("the cumulative sum agrees with MPFR, and its padding repeats the last value") {
  Witness w("ssm_chunk_cumsum/bf16/len=19+0+8+3,heads=3,chunk=8,packed=1/sweep");
  w.for_each_chunk([&](Index c, Index first, Index length) {
    for (Index h = 0; h < 3; ++h) {
      Real sum = 0;
      for (Index i = 0; i < 8; ++i) {
        const Real d = i < length ? w.step(first + i, h) : 0;
        sum += d;
        w.check("delta", {c, h, i}, d);
        w.check("decay", {c, h, i}, w.at("A", {h}) * sum);
      }
    }
  });
  CHECK(w.checked() == 5 * 3 * 8 * 2);
}

TEST_CASE("the chunk states agree with MPFR") {
  Witness w("ssm_chunk_state/bf16/len=19+5,heads=4,groups=2,n=3,p=2,chunk=8,packed=1,state_layout=pn");
  w.for_each_chunk([&](Index c, Index first, Index length) {
    for (Index e = 0; e < 24; ++e) {
      const Index h = e / 6, n = e / 2 % 3, p = e % 2;
      Real sum = 0;
      for (Index i = 0; i < length; ++i) {
        sum += w.at("B", {first + i, w.group(h), n}) *
               exp(w.at("decay", {c, h, 7}) - w.at("decay", {c, h, i})) * w.at("delta", {c, h, i}) *
               w.at("x", {first + i, h, p});
      }
      w.check("chunk_states", w.state(c, h, n, p), sum);
    }
  });
}

TEST_CASE("state passing agrees with MPFR") {
  Witness w(
      "ssm_state_passing/bf16/len=19+0+33,heads=2,n=3,p=2,chunk=8,packed=1,with=initial_state+slot_mapping");
  for (Index e = 0; e < 36; ++e) {
    const Index b = e / 12, h = e / 6 % 2, n = e / 2 % 3, p = e % 2;
    Real state = w.at("initial_state", {b, h, n, p});
    w.for_each_chunk(b, [&](Index c, Index, Index) {
      w.check("entry_states", {c, h, n, p}, state);
      state = exp(w.at("decay", {c, h, 7})) * state + w.at("chunk_states", {c, h, n, p});
    });
    w.check("final_state", {w.integer("slot_mapping", b), h, n, p}, state);
  }
}

TEST_CASE("C·B agrees with MPFR") {
  Witness w("ssm_chunk_bmm/f16/len=11+5,groups=2,n=5,chunk=8,packed=1");
  w.for_each_chunk([&](Index c, Index first, Index length) {
    for (Index e = 0; e < 2 * length * length; ++e) {
      const Index g = e % 2, i = e / 2 / length, j = e / 2 % length;
      Real sum = 0;
      for (Index n = 0; n < 5; ++n) sum += w.at("C", {first + i, g, n}) * w.at("B", {first + j, g, n});
      w.check("CB", {c, g, i, j}, sum);
    }
  });
}

TEST_CASE("the chunk scan agrees with MPFR") {
  Witness w("ssm_chunk_scan/bf16/len=19+5,heads=4,groups=2,n=3,p=2,chunk=8,packed=1");
  w.for_each_chunk([&](Index c, Index first, Index length) {
    for (Index e = 0; e < 8 * length; ++e) {
      const Index i = e / 8, h = e / 2 % 4, p = e % 2;
      const Real a = w.at("decay", {c, h, i});
      Real sum = 0;
      for (Index n = 0; n < 3; ++n)
        sum += exp(a) * w.at("C", {first + i, w.group(h), n}) * w.at("entry_states", {c, h, n, p});
      for (Index j = 0; j <= i; ++j) {
        sum += w.at("CB", {c, w.group(h), i, j}) * exp(a - w.at("decay", {c, h, j})) *
               w.at("delta", {c, h, j}) * w.at("x", {first + j, h, p});
      }
      w.check_y(first + i, h, p, sum);
    }
  });
}

}  // namespace
}  // namespace kassay::test
