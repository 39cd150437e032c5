kassay_pytest(program)

if(KASSAY_SANITIZE AND NOT DEFINED ENV{KASSAY_LONG_TESTS})
  set(share --shard 1/3) # Each case takes ten times as long there.
endif()

# Every portable kernel, on both emulated targets.
foreach(target IN ITEMS gfx942 sm_90)
  if(TARGET kassay_kernels_emu_${target})
    add_test(NAME smoke_${target} COMMAND verify --op all --device emu:${target} --max-skipped 0 ${share})
  endif()
endforeach()
if(TEST smoke_sm_90)
  # Under the sanitizers one target is enough.
  set_tests_properties(smoke_sm_90 PROPERTIES LABELS slow)
endif()
