# Untested: this workflow has never been run. `.ci/run` has been run only on Linux x86-64.
name: CI

on:
  pull_request:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  run:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Make room for PyTorch's CUDA libraries and TensorFlow
        if: runner.os == 'Linux'
        run: sudo rm -rf /usr/share/dotnet /usr/local/lib/android /opt/ghc
      - name: Use GNU Make 4, and let the compiler find Homebrew's codecs
        if: runner.os == 'macOS'
        run: |
          brew install make
          prefix=$(brew --prefix)
          echo "$prefix/opt/make/libexec/gnubin" >> "$GITHUB_PATH"
          {
            echo "CMAKE_PREFIX_PATH=$prefix"
            echo "CPLUS_INCLUDE_PATH=$prefix/include"
            echo "LIBRARY_PATH=$prefix/lib"
          } >> "$GITHUB_ENV"
      - run: .ci/run
