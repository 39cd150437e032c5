kassay_pytest(program)

# Every portable kernel, on both emulated targets.
foreach(device IN ITEMS emu:gfx942 emu:sm_90)
  if(device IN_LIST KASSAY_PLATFORMS)
    string(REPLACE "emu:" "" target ${device})
    add_test(NAME smoke_${target} COMMAND verify --op all --device ${device} --max-skipped 0)
  endif()
endforeach()
if(TEST smoke_sm_90)
  # Under the sanitizers one target is enough.
  set_tests_properties(smoke_sm_90 PROPERTIES LABELS slow)
endif()
