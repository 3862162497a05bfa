"""The route `attention`. The oracle is vLLM's own method, on the same step."""

import re
from unittest import mock

import pytest
import torch

from helpers import vllm_layers as vllm
from helpers.workers import run_ranks

pytestmark = pytest.mark.usefixtures("worker")

DECODE, VERIFY = [(1, 2048), (1, 129), (1, 1)], [(4, 1000), (4, 130), (0, 0)]
MIXED = [(1, 700), (2, 2), (9, 900)]


def outputs(heads, requests, drafts=0, padding=0, block_size=64, change=lambda layer: None):
    """With the route, and without it."""
    config = vllm.settings(heads, drafts)
    layer, common = vllm.v32_layer(config), vllm.batch(requests, block_size, padding)
    q = vllm.queries(common.num_actual_tokens, heads)
    change(layer)
    with vllm.step(config, vllm.builders(config, block_size), common):
        ours = vllm.run_layer(layer, q)[0]
        with vllm.without("attention"):
            return ours, vllm.run_layer(layer, q)[0]


def assert_taken_and_right(ours, theirs):
    assert vllm.calls("forward_mqa") == {"taken": 1, "handed_back": {}}
    assert (ours.float() - theirs.float()).norm() < 4e-3 * theirs.float().norm()


@pytest.mark.parametrize(
    ("heads", "requests", "drafts", "padding"),
    [(8, DECODE, 0, 0), (16, VERIFY, 3, 4), (16, MIXED, 0, 0), (32, DECODE, 0, 0)],
)
def test_attends_as_vllm_does(heads, requests, drafts, padding):
    assert_taken_and_right(*outputs(heads, requests, drafts, padding))


def spread(cache, gap):
    """As when other layers' pages lie between the blocks."""
    wider = torch.full((len(cache), cache[0].numel() + gap), 0xFF, dtype=torch.uint8)
    return wider[:, :-gap].view(cache.shape).copy_(cache)


@pytest.mark.parametrize("requests", [DECODE, MIXED])
def test_blocks_may_be_larger_and_apart(requests):
    def change(layer):
        layer.kv_cache = spread(layer.kv_cache.view(-1, 128, 656), 64 * 656)
        layer.indexer.k_cache.kv_cache = vllm.indexer_cache(128)

    assert_taken_and_right(*outputs(8, requests, block_size=128, change=change))


def test_decode_launches_only_our_op_after_vllms_conversion():
    config = vllm.settings()
    layer, q = vllm.v32_layer(config), vllm.queries(3, 8)
    step = vllm.builders(config)[layer.layer_name].build(0, vllm.batch(DECODE))
    slots = torch.zeros(3, vllm.K, dtype=torch.int32)
    shared = mock.patch.object(layer.impl.index_group, "_convert_once", return_value=slots)
    with shared, vllm.Launches() as launches:
        layer.impl.forward_mqa((q.latent, q.rotated), layer.kv_cache, step, layer)
    assert launches.names == ["sparse_attention"]


def apart_by_part_of_a_token(layer):
    layer.kv_cache = spread(layer.kv_cache, 8448)


def subclassed(layer):
    layer.impl.__class__ = type("WithSinks", (type(layer.impl),), {})


def with_hisparse(layer):
    group = layer.impl.index_group
    group.__class__ = type("HiSparseMLAIndexGroup", (type(group),), {})


@pytest.mark.parametrize(
    ("heads", "change", "reason"),
    [
        (64, lambda layer: None, "FlashMLA is faster for this batch of 64 heads"),
        (8, apart_by_part_of_a_token, "the cache's blocks are not whole tokens apart"),
        (8, subclassed, "attention is a WithSinks"),
        (8, with_hisparse, "HiSparse is on"),
        (8, lambda layer: setattr(layer.impl, "pcp_world_size", 2), "context parallelism is on"),
    ],
)
def test_other_calls_go_to_vllm(heads, change, reason):
    assert torch.equal(*outputs(heads, DECODE, change=change))
    assert vllm.calls("forward_mqa") == {"taken": 0, "handed_back": {reason: 1}}


def test_a_prefill_with_32_heads_goes_to_vllm():
    theirs = "_forward_fp8_kv_separate_prefill_decode"

    def change(layer):
        setattr(layer.impl, theirs, lambda q, *_: (torch.ones_like(q[..., :512]), None))

    assert (outputs(32, MIXED, change=change)[0] == 1).all()


SHARDQ = """
import os, traceback, torch
from helpers import vllm_layers as vllm
from dsa_kernels.integrations.vllm import deterministic_mode
from dsa_kernels.integrations.worker import WORKER

def run(is_sharded):
    torch.manual_seed(0)
    config = vllm.settings(16, ranks=RANKS)
    config.attention_config.sparse_mla_shard_q = is_sharded
    layer, q = vllm.v32_layer(config), vllm.queries(46, 16)
    q.latent = q.latent.roll(RANK, 1)  # Each rank has its own heads, and the whole indexer.
    with vllm.step(config, vllm.builders(config), vllm.batch([(1, 900), (2, 2), (43, 1500)])):
        ours = vllm.run_layer(layer, q)
        if WORKER.required:
            return ours[0]
        with vllm.without("indexer", "attention"):
            theirs = vllm.run_layer(layer, q)
    assert torch.equal(ours[1], theirs[1])
    assert (ours[0].float() - theirs[0].float()).norm() < 4e-3 * theirs[0].float().norm()
    print("rows", int((ours[1][:, 0] >= 0).sum()), vllm.calls("indexer"), vllm.calls("forward_mqa"))

with vllm.worker(ADDRESS, RANK, RANKS):
    run(True)
    with vllm.without("shardq"):
        run(True)
    os.environ["VLLM_BATCH_INVARIANT"] = "1"
    deterministic_mode.hook()
    print("same bits", torch.equal(run(True), run(False)))
    with vllm.without("shardq"):
        run(False)
        try:
            run(True)
        except RuntimeError as error:
            print(error, "in", traceback.extract_tb(error.__traceback__)[-2].name)
    torch.distributed.barrier()
"""


def test_shardq_on_two_ranks(tmp_path):
    """Each rank selects for its share of the prefill, and attends to it with all heads."""
    for output, rows in zip(run_ranks(SHARDQ, 2, tmp_path), (23, 24), strict=True):
        assert f"rows {rows} {{'taken': 1, 'handed_back': {{}}}} {{'taken': 1, " in output
        assert "FlashMLA is faster for this batch of 32 heads': 1" in output
        assert "same bits True" in output
        assert "{'taken': 1, 'handed_back': {\"shardq stays the server's: " in output
        assert re.search("cannot be kept, because shardq stays .* in build", output)
