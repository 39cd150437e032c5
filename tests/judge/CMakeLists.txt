if(KASSAY_SANITIZE AND NOT DEFINED ENV{KASSAY_LONG_TESTS})
  # Only their size sets them apart, and they run in the plain build.
  set(test_arguments "--test-case-exclude=every element of a large output*,a small error shows at long context*")
endif()
kassay_test(judge kassay_compare)
