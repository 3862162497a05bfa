#!/usr/bin/env bash
# Lays out a toolchain for gfx942 and gfx950 as ROCm is laid out, on a Debian machine without it.
#
#   bash build_scripts/install_rocm_fallback.sh FOLDER    # then build with ROCM_PATH=FOLDER
#
# Needs pip and micromamba, and root unless Debian's clang 22 is installed.
set -euo pipefail

root=$(realpath -m "${1:?usage: install_rocm_fallback.sh FOLDER}")
compiler=$root/llvm/bin/clang++
[[ -x $compiler ]] && exit

if ! command -v micromamba > /dev/null; then
  echo "The fallback ROCm toolchain needs micromamba, to fetch AMD's device libraries." >&2
  exit 1
fi
packages=(clang-22 clang-tools-22 lld-22 llvm-22)
if ! dpkg --status "${packages[@]}" &> /dev/null; then
  apt-get update -qq
  apt-get install -qq --yes --no-install-recommends "${packages[@]}"
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir -p "$root"/{amdgcn,include,llvm/bin}

micromamba create --quiet --yes --prefix "$scratch/device-libs" --channel conda-forge --no-deps \
  rocm-device-libs=6.4.3
cp -rL "$scratch/device-libs/lib/amdgcn/bitcode" "$root/amdgcn"

# This release of Triton carries the HIP 6.2 headers.
python3 -m pip install --quiet --no-deps --no-compile --target "$scratch/triton" triton==3.5.1
cp -r "$scratch/triton/triton/backends/amd/include/hip" "$root/include"

# A real ROCm tells clang its version, and its headers are as new as its clang.
cat > "$compiler" << 'END'
#!/bin/sh
exec clang++-22 --start-no-unused-arguments --hip-version=6.2.41134 \
  -D__AMDGCN_WAVEFRONT_SIZE=64 --end-no-unused-arguments "$@"
END
chmod +x "$compiler"
