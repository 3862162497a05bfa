#!/usr/bin/env bash
# Tests the plugin inside real SGLang releases, on the CPU. Arguments go to pytest.
#
# `python` must have dsa-kernels installed, for its entry point, and pytest. It is left as it is:
# each release goes into a folder under build/sglang, which later runs reuse.
set -euo pipefail
cd "$(dirname "$0")/../../../.."
scratch=$PWD/build/sglang

# install FOLDER PIP_ARGUMENTS...
install() {
  local folder=$scratch/$1 wanted
  shift
  wanted=$(python --version && echo "$@" && cat tests/integrations/sglang/releases/requirements.txt)
  if [[ -f $folder/.installed && $(<"$folder/.installed") == "$wanted" ]]; then return; fi
  rm -rf "$folder"
  python -m pip install --quiet --no-compile --no-warn-conflicts --target "$folder" "$@"
  echo "$wanted" >"$folder/.installed"
}

install imports -r tests/integrations/sglang/releases/requirements.txt
install xgrammar --no-deps xgrammar==0.2.1  # Apart, because it would bring a torch of its own.
for release in 1.0.1 0.5.16; do
  echo "SGLang $release"
  install "$release" --no-deps "sglang==$release"
  DSA_TEST_SGLANG=$release \
    PYTHONPATH=$scratch/$release:$scratch/imports:$scratch/xgrammar:$PWD/tests/helpers/fakes \
    python -m pytest tests/integrations/sglang/releases "$@"
done
