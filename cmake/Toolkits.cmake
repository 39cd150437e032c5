# Where the GPU toolkits are, and which architectures the cards here need.

set(KASSAY_SYSTEM_ROOT "" CACHE PATH "Stands before /usr/local, /opt and /sys in the search for toolkits and cards")
mark_as_advanced(KASSAY_SYSTEM_ROOT)

# The bin folders of the toolkits under `variables` of the environment, then of `folders`, then of their versions.
function(_kassay_toolkit_folders result variables folders)
  list(TRANSFORM folders PREPEND "${KASSAY_SYSTEM_ROOT}")
  list(TRANSFORM folders APPEND "-*" OUTPUT_VARIABLE patterns)
  file(GLOB versions ${patterns})
  list(SORT versions COMPARE NATURAL ORDER DESCENDING)
  set(named "")
  foreach(variable IN LISTS variables)
    list(APPEND named $ENV{${variable}})
  endforeach()
  set(roots ${named} ${folders} ${versions})
  list(TRANSFORM roots APPEND /bin)
  set(${result} ${roots} PARENT_SCOPE)
endfunction()

# The first nvcc that has C++20, or nothing. Ubuntu 22.04's own package is older, and is on the PATH.
function(kassay_find_nvcc result)
  _kassay_toolkit_folders(folders "CUDA_HOME;CUDA_PATH" "/usr/local/cuda;/opt/cuda")
  string(REPLACE ":" ";" path "$ENV{PATH}")
  set(${result} "" PARENT_SCOPE)
  foreach(folder IN LISTS path folders)
    execute_process(COMMAND "${folder}/nvcc" --version OUTPUT_VARIABLE text ERROR_QUIET)
    if(text MATCHES "release ([0-9]+)" AND CMAKE_MATCH_1 GREATER_EQUAL 12)
      set(${result} "${folder}/nvcc" PARENT_SCOPE)
      return()
    endif()
  endforeach()
endfunction()

# CMake finds ROCm by asking hipconfig, which it looks for only on the PATH.
function(kassay_put_rocm_on_path)
  _kassay_toolkit_folders(folders ROCM_PATH /opt/rocm)
  list(JOIN folders ":" folders)
  set(ENV{PATH} "$ENV{PATH}:${folders}")
endfunction()

# The cards of this machine as `--device` names them, by the drivers' own lists.
function(kassay_find_cards result)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE text ERROR_QUIET TIMEOUT 60)
  string(REPLACE "\n" ";" cards "${text}")
  list(FILTER cards INCLUDE REGEX "^[0-9]+\\.[0-9]$")
  list(TRANSFORM cards REPLACE "([0-9]+)\\.([0-9])" "sm_\\1\\2")
  file(GLOB nodes "${KASSAY_SYSTEM_ROOT}/sys/class/kfd/kfd/topology/nodes/*/properties")
  foreach(node IN LISTS nodes)
    # A container may not read the nodes of the cards that it was not given.
    execute_process(COMMAND cat "${node}" OUTPUT_VARIABLE text ERROR_QUIET)
    if(text MATCHES "gfx_target_version ([0-9]+)0([0-9])([0-9][0-9])\n")
      math(EXPR step "${CMAKE_MATCH_3}" OUTPUT_FORMAT HEXADECIMAL)
      string(REPLACE "0x" "gfx${CMAKE_MATCH_1}${CMAKE_MATCH_2}" card ${step})
      list(APPEND cards ${card})
    endif()
  endforeach()
  set(${result} ${cards} PARENT_SCOPE)
endfunction()

# CMAKE_CUDA_ARCHITECTURES for those of `cards` that the kernels can run on, or for Hopper if there is none.
function(kassay_cuda_architectures result nvcc cards)
  execute_process(COMMAND "${nvcc}" --list-gpu-code OUTPUT_VARIABLE known ERROR_QUIET)
  set(hopper 90a-real 90-virtual) # 90a has wgmma; the PTX serves later chips.
  set(architectures "")
  foreach(card IN LISTS cards)
    string(REPLACE "sm_" "" number ${card})
    if(card STREQUAL "sm_90")
      list(APPEND architectures ${hopper})
    elseif(number GREATER_EQUAL 80 AND known MATCHES "${card}\n")
      list(APPEND architectures ${number})
    elseif(number GREATER 90) # The card is newer than the toolkit.
      list(APPEND architectures 90-virtual)
    endif()
  endforeach()
  if(NOT architectures)
    set(architectures ${hopper})
  endif()
  list(REMOVE_DUPLICATES architectures)
  set(${result} ${architectures} PARENT_SCOPE)
endfunction()

# The same for CMAKE_HIP_ARCHITECTURES, or gfx942.
function(kassay_hip_architectures result cards)
  list(FILTER cards INCLUDE REGEX "^gfx(90a|942|950)$")
  if(NOT cards)
    set(cards gfx942)
  endif()
  set(${result} ${cards} PARENT_SCOPE)
endfunction()
