// 256-bit reals on MPFR: the independent witness for oracles and number formats.
#pragma once

#include <mpfr.h>

namespace kassay::test {

class Real {
 public:
  Real(double value = 0) {  // NOLINT(google-explicit-constructor): formulas mix Real and double
    mpfr_init2(value_, kPrecision);
    mpfr_set_d(value_, value, MPFR_RNDN);
  }
  explicit Real(const char* decimal) : Real() { mpfr_set_str(value_, decimal, 10, MPFR_RNDN); }
  Real(const Real& other) : Real() { mpfr_set(value_, other.value_, MPFR_RNDN); }
  Real& operator=(const Real& other) {
    if (this != &other) mpfr_set(value_, other.value_, MPFR_RNDN);
    return *this;
  }
  ~Real() { mpfr_clear(value_); }

  [[nodiscard]] double to_double() const { return mpfr_get_d(value_, MPFR_RNDN); }

  friend Real operator+(const Real& a, const Real& b) { return a.apply(mpfr_add, b); }
  friend Real operator-(const Real& a, const Real& b) { return a.apply(mpfr_sub, b); }
  friend Real operator*(const Real& a, const Real& b) { return a.apply(mpfr_mul, b); }
  friend Real operator/(const Real& a, const Real& b) { return a.apply(mpfr_div, b); }
  friend Real operator-(const Real& a) { return a.apply(mpfr_neg); }
  friend bool operator<(const Real& a, const Real& b) { return mpfr_less_p(a.value_, b.value_) != 0; }
  Real& operator+=(const Real& other) { return *this = *this + other; }

  friend Real abs(const Real& a) { return a < 0 ? -a : a; }
  friend Real sqrt(const Real& a) { return a.apply(mpfr_sqrt); }
  friend Real exp(const Real& a) { return a.apply(mpfr_exp); }
  friend Real log(const Real& a) { return a.apply(mpfr_log); }
  friend Real log1p(const Real& a) { return a.apply(mpfr_log1p); }
  friend Real tanh(const Real& a) { return a.apply(mpfr_tanh); }
  friend Real erf(const Real& a) { return a.apply(mpfr_erf); }
  friend Real erfc(const Real& a) { return a.apply(mpfr_erfc); }
  friend Real acos(const Real& a) { return a.apply(mpfr_acos); }

 private:
  static constexpr mpfr_prec_t kPrecision = 256;

  Real apply(int (*function)(mpfr_ptr, mpfr_srcptr, mpfr_rnd_t)) const {
    Real result;
    function(result.value_, value_, MPFR_RNDN);
    return result;
  }
  Real apply(int (*function)(mpfr_ptr, mpfr_srcptr, mpfr_srcptr, mpfr_rnd_t), const Real& other) const {
    Real result;
    function(result.value_, value_, other.value_, MPFR_RNDN);
    return result;
  }

  mpfr_t value_;
};

}  // namespace kassay::test
