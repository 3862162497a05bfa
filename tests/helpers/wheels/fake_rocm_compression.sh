#!/usr/bin/env bash
# Lets ROCm 10's LLVM load without ROCm: bash fake_rocm_compression.sh FOLDER_OF_LIBLLVM
#
# It needs AMD's own builds of zlib and zstd, which its package lacks. Generating code compresses
# nothing, so each of their functions here ends the process.
set -euo pipefail
cd "$1"

version=AMDROCM_SYSDEPS_1.0
nm --dynamic --undefined-only libLLVM.so |
  sed -n "s/.* \(.*\)@$version/void \1(void) { __builtin_trap(); }/p" |
  gcc -shared -fPIC -xc - -Wl,--default-symver,-soname,$version -o librocm_sysdeps_z.so.1
ln -sf librocm_sysdeps_z.so.1 librocm_sysdeps_zstd.so.1
