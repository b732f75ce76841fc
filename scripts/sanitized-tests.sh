#!/usr/bin/env bash
# Runs the tests of reading and loading against a module built with GCC's sanitizer $1:
# "address" (with "undefined") or "thread". Needs the test environment's Python on the PATH.
set -euo pipefail
cd "$(dirname "$0")/.."
build=$PWD/build/$1

if [ "$1" = thread ]; then
  flags=-fsanitize=thread runtime=libtsan.so
  tests=(tests/loading/test_{batches,blocks,views,order,faults,seek_points}.py tests/records/test_resident.py
    tests/storage/test_web.py)
else
  flags="-fsanitize=address,undefined -fno-sanitize-recover=all" runtime=libasan.so
  tests=(tests/records tests/dataset tests/recipes tests/loading tests/targets
    tests/storage/test_{web,kept_labels}.py)
fi
cmake -S . -B "$build" -G Ninja --log-level=WARNING -DCMAKE_CXX_FLAGS="-O1 -g $flags" \
  -DPython_EXECUTABLE="$(command -v python)" -Dnanobind_DIR="$(python -m nanobind --cmake_dir)"
cmake --build "$build" -- --quiet

# Every Python that the tests start then finds this module before the installed one.
cat > "$build/sitecustomize.py" <<'PYTHON'
import sys, _native
sys.modules["tonearm._native"] = _native
PYTHON
# The excluded tests cap memory or fork, which the sanitizers cannot work under.
PYTHONPATH=$build ASAN_OPTIONS=detect_leaks=0 TSAN_OPTIONS="halt_on_error=1" \
  LD_PRELOAD="$(c++ -print-file-name=$runtime) $(c++ -print-file-name=libstdc++.so)" \
  setarch -R python -m pytest -q --capture=sys -k "not capped and not fork and not jax and not torch and not device" \
  "${tests[@]}" "${@:2}"
