kassay_test(harness kassay_harness)
