kassay_test(layer kassay_compare mpfr)
kassay_pytest(layer)
