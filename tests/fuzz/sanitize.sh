#!/bin/bash
# The cpu backend's property tests and mutated requests under AddressSanitizer and
# UndefinedBehaviorSanitizer: once, or with new seeds for TRANSOM_FUZZ_SECONDS.
set -euo pipefail
cd "$(dirname "$0")/../.."

build=$PWD/build/sanitized
cmake -S kernels/native -B "$build" -G Ninja -DCMAKE_BUILD_TYPE=Sanitized \
  -DCMAKE_CXX_FLAGS='-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all' \
  -DPython_EXECUTABLE="$(command -v python)" -Dnanobind_DIR="$(python -m nanobind --cmake_dir)" >/dev/null
cmake --build "$build" --parallel "$(nproc)" >/dev/null

# Python itself is not instrumented, so the runtime has to be loaded first. It never frees it all.
export LD_PRELOAD="$(g++ -print-file-name=libasan.so) $(g++ -print-file-name=libstdc++.so)"
export ASAN_OPTIONS=detect_leaks=0:quarantine_size_mb=32 UBSAN_OPTIONS=print_stacktrace=1
export TRANSOM_TEST_SEED=${TRANSOM_TEST_SEED:-0} TRANSOM_TEST_EFFORT=0.3

SECONDS=0
while
  python tests/fuzz/with_extension.py "$build"/_native*.so -q -x --capture=sys -k cpu \
    tests/kernels/test_properties.py tests/kernels/test_validate_agrees.py || exit
  ((SECONDS < ${TRANSOM_FUZZ_SECONDS:-0}))
do
  TRANSOM_TEST_SEED=$((TRANSOM_TEST_SEED + 1))
done
