"""The programs in examples/."""

import importlib
import itertools

import pytest

import dsa_kernels
from examples import speculative_decode_graph
from helpers.backends import skip_unless_supported
from helpers.ops_run import OpsRun

on_each_device = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
)


@pytest.fixture
def glm():
    pytest.importorskip("transformers", minversion="5.27")
    return importlib.import_module("examples.transformers_glm_dsa")


@on_each_device
def test_glm_chooses_and_attends_as_transformers_does(glm, device):
    skip_unless_supported("attention", device)
    with OpsRun() as ops:
        glm.main(device)
    selection = ["store_indexer_keys", "quantize_indexer_queries", "indexer_topk"]
    layer = [*selection, "store_attention_keys", "sparse_attention"]
    # An op is asked about a large call before it gets it, and so may come twice.
    assert [name for name, _ in itertools.groupby(ops.names)] == layer * 2 * glm.NEW_TOKENS


@pytest.mark.parametrize(
    ("name", "verdict"), [("store_indexer_keys", "too few"), ("store_attention_keys", "too much")]
)
def test_glm_notices_wrong_keys(glm, name, verdict, monkeypatch):
    store = getattr(dsa_kernels, name)
    monkeypatch.setattr(dsa_kernels, name, lambda keys, *rest: store(keys.roll(1, 0), *rest))
    monkeypatch.setattr(glm, "NEW_TOKENS", 1)
    with pytest.raises(SystemExit, match=verdict):
        glm.main("cpu")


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
