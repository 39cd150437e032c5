kassay_test(activation kassay_compare mpfr)
