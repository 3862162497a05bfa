"""These tests need a real vLLM on the path, so only run.sh, which sets that up, collects them."""

import json
import os
from pathlib import Path

import pytest

from dsa_kernels.integrations.vllm import releases

FOLDER = os.environ.get("DSA_TEST_VLLM")
if FOLDER is None:
    collect_ignore_glob = ["test_*.py"]
elif Path(FOLDER).name not in json.loads(releases.RECORD.read_text())["indexer"]:
    # Another release gets only our top-k.
    subjects = ("indexer", "attention", "mode", "record", "benchmark")
    collect_ignore_glob = [f"*_{each}.py" for each in subjects]


@pytest.fixture(scope="session")
def worker(tmp_path_factory):
    from helpers import vllm_layers

    with vllm_layers.worker(f"file://{tmp_path_factory.mktemp('worker')}/store"):
        yield
