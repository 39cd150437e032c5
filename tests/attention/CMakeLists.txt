kassay_test(attention kassay_compare mpfr)
