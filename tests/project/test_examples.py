"""The programs in examples/."""

import importlib

import pytest

import dsa_kernels
from examples import speculative_decode_graph
from helpers import indexer_batches
from helpers.ops_run import OpsRun

on_each_device = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
)


@indexer_batches.on_each_device
def test_glm_chooses_the_keys_that_transformers_does(device, monkeypatch):
    pytest.importorskip("transformers", minversion="5.27")
    example = importlib.import_module("examples.transformers_glm_dsa")
    with OpsRun() as ops:
        example.main(device)
    assert ops.names == ["indexer_topk"] * 2 * example.NEW_TOKENS

    # The comparison can fail: other weights choose other keys.
    select = dsa_kernels.indexer_topk
    monkeypatch.setattr(
        dsa_kernels, "indexer_topk", lambda q, w, *rest, **options: select(q, -w, *rest, **options)
    )
    monkeypatch.setattr(example, "NEW_TOKENS", 1)
    with pytest.raises(SystemExit, match="too few"):
        example.main(device)


@on_each_device
def test_speculative_step_follows_growing_requests(device, capsys):
    speculative_decode_graph.main(device)
    _, first, *_, last = capsys.readouterr().out.splitlines()
    assert "[2048, 2041, 51] keys" in first
    assert ": [2048, 2048, " in last


def test_speculative_step_notices_stale_metadata(monkeypatch):
    copy, sources = dsa_kernels.copy_metadata, []

    def copy_only_once(source, destinations):
        if not sources:
            copy(source, destinations)
        sources.append(source)

    monkeypatch.setattr(dsa_kernels, "copy_metadata", copy_only_once)
    with pytest.raises(SystemExit, match="wrong result"):
        speculative_decode_graph.main("cpu", steps=2)
