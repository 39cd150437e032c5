# Copy to .github/workflows/. It expects `verify` on the runner's PATH, and a CMake project that builds
# build/libkernels.so, a kassay plugin. The base of the pull request is measured in the same job, so that both
# runs have the same GPU and no baseline can go stale.
name: Kernels

on: pull_request

permissions:
  contents: read

jobs:
  gate:
    runs-on: [self-hosted, linux]
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          path: head
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          path: base

      - name: Build both
        run: |
          rm -rf reports && mkdir reports
          touch head/kassay-accept.txt # where a pull request lists the changes that it intends
          for tree in base head; do
            cmake -S "$tree" -B "$tree/build" -DCMAKE_BUILD_TYPE=Release
            cmake --build "$tree/build" --parallel
          done

      - name: Measure the base
        # Status 1 says that the base has failures, which the pull request may be fixing.
        run: |
          verify --plugin base/build/libkernels.so --json reports/base.json || [ $? -eq 1 ]
          verify bench --plugin base/build/libkernels.so --json reports/base-speed.json || [ $? -eq 1 ]

      - name: Right, and as accurate
        run: >
          verify --plugin head/build/libkernels.so --baseline reports/base.json --accept head/kassay-accept.txt
          --json reports/head.json --junit reports/junit.xml --markdown "$GITHUB_STEP_SUMMARY"

      - name: As fast
        run: >
          verify bench --plugin head/build/libkernels.so --baseline reports/base-speed.json
          --accept head/kassay-accept.txt
          --json reports/head-speed.json --markdown "$GITHUB_STEP_SUMMARY"

      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: kassay-reports
          path: reports
