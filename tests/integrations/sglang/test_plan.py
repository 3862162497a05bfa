"""Our answer to SGLang's `plan_topk_v2`."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from dsa_kernels.integrations.sglang import plan

HEADER = [2**31 - 1, 0]


@pytest.fixture(autouse=True)
def no_constants(monkeypatch):
    monkeypatch.setattr(plan, "_constants", {})
    monkeypatch.setattr(plan, "_views", {})


def plan_for(rows, device="cpu"):
    return plan.plan_topk_v2(torch.empty(rows, dtype=torch.int32, device=device))


def test_every_plan_stays_valid_as_batches_grow():
    with torch.inference_mode():
        plans = {rows: plan_for(rows) for rows in (0, 1, 64, 3, 8192)}
    for rows, each in plans.items():
        each.copy_(plan_for(rows))  # As SGLang refreshes a graph's plan.
        assert (each.shape, each.dtype, each.is_contiguous()) == ((rows + 1, 2), torch.int32, True)
        assert each[0].tolist() == HEADER


def test_a_step_allocates_and_writes_nothing():
    class OnlyViews(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            assert op.is_view
            return op(*args, **(kwargs or {}))

    lengths = torch.ones(16, dtype=torch.int32)
    captured = plan.plan_topk_v2(lengths)
    with OnlyViews():
        fresh = plan.plan_topk_v2(lengths)
    assert fresh.data_ptr() == captured.data_ptr()


@pytest.mark.gpu
def test_a_plan_made_in_a_graph_is_not_shared():
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = plan_for(4, "cuda")
    assert plan_for(4, "cuda")[0].tolist() == HEADER
    graph.replay()
    assert captured[0].tolist() == HEADER
