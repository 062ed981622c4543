#!/bin/bash
# The cpu backend's tests under AddressSanitizer and UndefinedBehaviorSanitizer: once on the best
# instruction set, and then for TRANSOM_FUZZ_SECONDS on each, with random calls from new seeds.
set -euo pipefail
cd "$(dirname "$0")/../.."

# Optimising, or inlining the checks, would make the build several times as long.
flags='-O0 -fsanitize=address,undefined -fno-sanitize-recover=all'
flags+=' --param=asan-instrumentation-with-call-threshold=0'
build=$PWD/build/sanitized
cmake -S kernels/native -B "$build" -G Ninja -DCMAKE_BUILD_TYPE=Sanitized -DCMAKE_CXX_FLAGS="$flags" \
  -DPython_EXECUTABLE="$(command -v python)" -Dnanobind_DIR="$(python -m nanobind --cmake_dir)" >/dev/null
cmake --build "$build" --parallel "$(nproc)" -- --quiet

export TRANSOM_TEST_EXTENSION=$(echo "$build"/_native*.so) PYTHONPATH=tests/fuzz${PYTHONPATH:+:$PYTHONPATH}
export ASAN_OPTIONS=detect_leaks=0:quarantine_size_mb=32 # Python never frees everything
export UBSAN_OPTIONS=print_stacktrace=1
export TRANSOM_TEST_SEED=${TRANSOM_TEST_SEED:-0} TRANSOM_TEST_EFFORT=0.3

sanitized_pytest() {
  # Python itself is not instrumented, so the runtime has to be loaded first. Its fixed memory
  # layout does not survive newer kernels' address randomisation.
  setarch "$(uname -m)" -R \
    env LD_PRELOAD="$(g++ -print-file-name=libasan.so) $(g++ -print-file-name=libstdc++.so)" \
    python -m pytest -p sanitized --quiet --exitfirst --capture=sys "$@"
}

random_calls=(tests/ops/test_{properties,validate_agrees}.py)
TRANSOM_TEST_TARGETS=cpu sanitized_pytest --numprocesses 2 --dist worksteal --max-worker-restart 0 \
  "${random_calls[@]}" tests/ops/test_gemm_*.py tests/backends/cpu/test_{bindings,every_kernel,paths}.py

SECONDS=0
while ((SECONDS < ${TRANSOM_FUZZ_SECONDS:-0})); do
  echo "seed $((TRANSOM_TEST_SEED += 1))"
  sanitized_pytest -k cpu "${random_calls[@]}"
done
