kassay_test(quant kassay_compare mpfr)
