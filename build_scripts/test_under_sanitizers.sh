#!/usr/bin/env bash
# Runs the CPU backend and the emulator under AddressSanitizer and UBSan: make test-asan
# Arguments replace the choice of tests.
set -euo pipefail

site=$PWD/build/sanitized
export DSA_KERNELS_SANITIZE=1 DSA_KERNELS_PLATFORM=cpu
rm -rf "$site"
# With its symbols, so that a report gives lines.
SKBUILD_INSTALL_STRIP=false python -m pip install --quiet --no-build-isolation --no-deps --target "$site" .
python -m build_scripts.build_emulator

# Python is not instrumented, so the runtime must load first, and libstdc++ with it so that the
# runtime finds the exception functions that it wraps.
preload="$(g++ -print-file-name=libasan.so) $(g++ -print-file-name=libstdc++.so)"
# Python leaks by design, and the emulator's fibres switch stacks without telling the runtime.
export ASAN_OPTIONS=detect_leaks=0:detect_stack_use_after_return=0
export UBSAN_OPTIONS=print_stacktrace=1

if (($# == 0)); then
  names=$(python -c 'from dsa_kernels._families import FAMILIES; print(*FAMILIES)')
  read -ra families <<< "$names"
  set -- -n auto --dist worksteal -m "not gpu and not long" "${families[@]/#/tests/}" \
    tests/api/test_records.py tests/project/test_sanitized_build.py
fi
# A report ends the process, so pytest must not hold on to the standard error stream.
LD_PRELOAD=$preload PYTHONPATH=$site python -m pytest --capture=sys -m "not gpu" "$@"
