"""These tests need a real vLLM on the path, so only run.sh, which sets that up, collects them."""

import os

if "DSA_TEST_VLLM" not in os.environ:
    collect_ignore_glob = ["test_*.py"]
