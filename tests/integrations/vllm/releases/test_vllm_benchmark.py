"""The engine benchmark's arguments and its audit, against the real release."""

import dataclasses
import importlib
from pathlib import Path
from unittest import mock

import pytest

from benchmarks.engine import vllm_side
from benchmarks.engine.audit import Audit
from benchmarks.engine.setups import SETUPS, VARIANTS, Start
from dsa_kernels.integrations.hook import Hook
from helpers import vllm_layers as vllm
from helpers.planted import plant


def test_vllm_knows_every_argument():
    known = dataclasses.fields(importlib.import_module("vllm.engine.arg_utils").EngineArgs)
    for setup in SETUPS.values():
        start = Start("vllm", setup, VARIANTS["decode"][0], 2**17, Path())
        assert vllm_side.engine_arguments(start).keys() <= {field.name for field in known}


@pytest.mark.usefixtures("worker")
@pytest.mark.parametrize("wrong", [None, "indexer", "attention"])
def test_the_audit_runs_both_and_sees_a_wrong_kernel(wrong):
    audit, config = Audit(), vllm.settings()
    layer = vllm.v32_layer(config)
    with (
        vllm.step(config, vllm.builders(config), vllm.batch([(1, 700), (9, 900)])),
        mock.patch.object(Hook, "__call__", lambda *args, **kwargs: audit.call(*args, **kwargs)),
        mock.patch("benchmarks.engine.audit.WORKER", mock.Mock(left={})),  # Its top-k needs a GPU.
        plant(wrong, lambda written: written.sub_(1)),
    ):
        vllm.run_layer(layer, vllm.queries(10, 8))
    report = audit.report()
    assert [calls for calls, _ in report.values()] == [1, 1]
    assert (report["winners"][1] > 0) == (wrong == "indexer")
    assert (report["attention"][1] > 0.004) == (wrong == "attention")
