"""These tests need a real SGLang on the path, so only run.sh, which sets that up, collects them."""

import os

if "DSA_TEST_SGLANG" not in os.environ:
    collect_ignore_glob = ["test_*.py"]
else:
    os.environ["DSA_KERNELS_UNTRIED"] = "on"
    if os.environ["DSA_TEST_SGLANG"] == "0.5.16":  # It has none of those routes.
        collect_ignore_glob = ["test_*_in_1_0.py"]
