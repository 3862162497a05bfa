"""The programs in examples/."""

import importlib

import pytest
import torch

import dsa_kernels
from examples import speculative_decode_graph
from helpers.ops_run import OpsRun

on_each_device = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
)


@on_each_device
def test_glm_generates_the_same_tokens(device, monkeypatch):
    pytest.importorskip("transformers")
    example = importlib.import_module("examples.transformers_glm_dsa")
    model = example.small_model(device)
    expected = example.generate(model)

    example.use_dsa_kernels(model)
    with OpsRun() as ops:
        assert torch.equal(example.generate(model), expected)
    assert ops.names == ["topk"] * model.config.num_hidden_layers * example.NEW_TOKENS

    # The comparison can fail: other keys give other tokens.
    topk = dsa_kernels.topk
    monkeypatch.setattr(dsa_kernels, "topk", lambda scores, k: topk(scores.roll(1, -1), k))
    assert not torch.equal(example.generate(model), expected)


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
