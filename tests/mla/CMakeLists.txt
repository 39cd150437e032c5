kassay_test(mla kassay_compare mpfr)
