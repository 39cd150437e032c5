kassay_test(judge kassay_compare)
