kassay_test(norm kassay_compare mpfr)
