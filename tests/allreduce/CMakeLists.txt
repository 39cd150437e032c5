kassay_test(allreduce kassay_compare mpfr)
