kassay_test(gemm kassay_compare mpfr)
