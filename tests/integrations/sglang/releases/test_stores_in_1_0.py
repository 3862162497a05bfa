"""Our quantising and store inside `Indexer.forward_cuda`, against SGLang's separate steps."""

from unittest import mock

import pytest
import torch

from dsa_kernels.integrations import counts
from dsa_kernels.integrations.sglang import stores
from dsa_kernels.integrations.worker import WORKER
from helpers.ops_run import OpsRun
from helpers.sglang_indexer import K, Mode, indexers, serve

SYLVESTER = torch.tensor([[(-1.0) ** (i & j).bit_count() for i in range(128)] for j in range(128)])


def step(server, batch):
    """The queries and weights that reach the scorer, and the cache."""
    cache = server.pool.get_index_k_with_scale_buffer(1)
    cache.zero_()
    scorer = mock.Mock(return_value=None)
    with mock.patch.multiple(indexers.Indexer, _get_topk_paged=scorer, _get_topk_ragged=scorer):
        server.forward(batch)
    keys = cache[:, : 64 * 128].reshape(-1, 128).view(torch.float8_e4m3fn).float()
    keys *= cache[:, 64 * 128 :].contiguous().view(torch.float32).view(-1, 1)
    return [keys, *(call.args[2].float() * call.args[3] for call in scorer.call_args_list)]


@pytest.mark.parametrize(
    ("mode", "lengths", "launches"),
    [(Mode.DECODE, [380, 65], 2), (Mode.EXTEND, [129, 3], 2), (Mode.EXTEND, [K, 3], 1)],
    ids=["decode", "prefill", "too short to score"],
)
def test_the_transform_is_applied_once(mode, lengths, launches):
    with serve(32) as server:
        server.patch(indexers, "rotate_activation", lambda x: x @ SYLVESTER * 128**-0.5)
        batch = server.eager(mode, lengths)
        theirs = step(server, batch)
        del WORKER.left["stores"]
        with OpsRun() as ops:
            ours = step(server, batch)
    assert len([name for name in ops.names if "indexer" in name]) == len(ours) == launches
    for mine, other in zip(ours, theirs, strict=True):
        assert (mine - other).norm() < 1e-2 * other.norm()


def test_scales_are_powers_of_two_if_the_checkpoint_says_so():
    with serve(32) as server:
        del WORKER.left["stores"]
        server.indexer.scale_fmt = "ue8m0"
        _, scales = server.indexer._quantize_query(torch.randn(2, 32, 128), None)
    assert scales.shape == (2, 32, 1) and (scales.frexp().mantissa == 0.5).all()


def test_an_indexer_with_other_steps_keeps_all_three():
    with serve(32) as server:
        del WORKER.left["stores"]
        for name in ("use_dsa_indexer_fusion", "skip_rope", "dsa_enable_prefill_cp"):
            with mock.patch.object(server.indexer, name, True):
                assert [*stores._obstacles(server.indexer)]
        server.indexer.apply_hadamard = False
        step(server, server.eager(Mode.DECODE, [380]))
    calls = [each for name, each in counts.call_counts().items() if ".Indexer." in name]
    assert [(each["taken"], len(each["handed_back"])) for each in calls] == [(0, 1)] * 3
