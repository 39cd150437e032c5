kassay_test(ssm kassay_compare mpfr)
