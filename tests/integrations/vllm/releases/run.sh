#!/usr/bin/env bash
# Tests the plugin inside a real vLLM release, on the CPU. Arguments go to pytest.
#
# `python` must have dsa-kernels installed, for its entry point, and the `test` group. It is left as
# it is: the release goes into a folder under build/vllm, which later runs reuse.
set -euo pipefail
cd "$(dirname "$0")/../../../.."
unset PYTHONDONTWRITEBYTECODE  # Or each new process compiles the server again.
here=tests/integrations/vllm/releases
release=${VLLM_RELEASE:-0.36.0}
folder=$PWD/build/vllm/$release

wanted=$(python --version && cat $here/requirements.txt $here/unpack.py)
if [[ ! -f $folder/.installed || $(<"$folder/.installed") != "$wanted" ]]; then
  rm -rf "$folder"
  python -m pip install --quiet --no-compile --no-warn-conflicts --target "$folder" \
    -r $here/requirements.txt
  python -m pip download --quiet --no-deps --only-binary :all: --dest "$folder" "vllm==$release"
  python $here/unpack.py "$folder"/vllm-*.whl "$folder"
  rm "$folder"/vllm-*.whl
  echo "$wanted" >"$folder/.installed"
fi
DSA_TEST_VLLM=$folder VLLM_TARGET_DEVICE=cpu PYTHONPATH=$folder python -m pytest $here "$@"
