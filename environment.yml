# Everything that ./verify and tools/test need, for systems other than Debian 12 and Ubuntu 22.04 or 24.04, or with no
# root. CUDA and ROCm come from the system.
name: kassay
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gcc=13
  - gxx=13
  - cmake>=3.22
  - ninja
  - eigen>=3.4
  - hdf5>=1.10
  - zlib
  - cli11
  - fmt
  - nlohmann_json
  - libboost-devel
  # For the tests only.
  - doctest
  - mpfr
  - clang-format-14
  - clang-tools=22
  - shellcheck
  - ccache
  - git
  - openmpi
  - python>=3.11,<3.14
