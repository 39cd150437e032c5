kassay_test(core kassay_compare mpfr)
