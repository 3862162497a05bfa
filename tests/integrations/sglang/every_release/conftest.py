"""These tests read the wheels that ../releases/run.sh downloads, so only it collects them."""

import os

if "DSA_TEST_SGLANG_WHEELS" not in os.environ:
    collect_ignore_glob = ["test_*.py"]
