kassay_test(arrays kassay_reference)
