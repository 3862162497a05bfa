"""The engine benchmark's arguments and its audit, against the real release."""

import importlib
from pathlib import Path
from unittest import mock

import pytest

from benchmarks.engine import sglang_side
from benchmarks.engine.audit import Audit
from benchmarks.engine.setups import SETUPS, VARIANTS, Start
from dsa_kernels.integrations.hook import Hook
from helpers.planted import plant
from helpers.sglang_attention import attend, queries, serve
from helpers.sglang_indexer import Mode


def test_sglang_knows_every_argument():
    known = importlib.import_module("sglang.srt.server_args").ServerArgs
    for setup in SETUPS.values():
        start = Start("sglang", setup, VARIANTS["invariance"][0], 2**17, Path())
        assert known(**sglang_side.engine_arguments(start)).enable_deterministic_inference


@pytest.mark.parametrize("wrong", [None, "indexer", "attention"])
def test_the_audit_runs_both_and_sees_a_wrong_kernel(wrong):
    audit = Audit()
    with (
        serve(8) as server,
        mock.patch.object(Hook, "__call__", lambda *args, **kwargs: audit.call(*args, **kwargs)),
        # SGLang's own top-k needs a GPU.
        mock.patch("benchmarks.engine.audit.WORKER", mock.Mock(left={})),
        plant(wrong, lambda written: written.add_(1)),
    ):
        batch = server.eager(Mode.TARGET_VERIFY, [380, 129])
        attend(server, batch, queries(server, batch), server.forward(batch))
        assert server.flash_mla.call_count == server.deep_gemm.scorings == 1
    report = audit.report()
    assert [calls for calls, _ in report.values()] == [1, 1]
    assert (report["winners"][1] > 0) == (wrong == "indexer")
    assert (report["attention"][1] > 0.004) == (wrong == "attention")
