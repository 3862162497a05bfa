"""vLLM's own `SparseIndexerTopk`, on CPU tensors. Its `torch` backend is the oracle."""

import importlib
from unittest import mock

import pytest
import torch

import dsa_kernels
from dsa_kernels import reference
from dsa_kernels.integrations.counts import logger
from helpers import real_vllm

real_vllm.load_with_untried_routes()
layer = importlib.import_module("vllm.model_executor.layers.indexer_topk")

K, WIDTH = 512, 3000
OPS = {
    "cooperative": "_C::cooperative_topk",
    "persistent": "_C::persistent_topk",
    "per_row": "_C::top_k_per_row_decode",
}


def ints(values):
    return torch.tensor(values, dtype=torch.int32)


@pytest.fixture(autouse=True)
def workspace():
    with mock.patch.object(layer, "current_workspace_manager") as manager:
        manager().get_simultaneous.return_value = [torch.empty(0, dtype=torch.uint8)]
        yield


def taken(op):
    return dsa_kernels.call_counts().get(op, {"taken": 0})["taken"]


def automatic(branch):
    """The default dispatcher, on a GPU that makes it take that branch."""
    dispatcher = layer.SparseIndexerTopk("auto")
    dispatcher._is_cuda = branch != "per_row"
    dispatcher._cooperative_capable = branch == "cooperative"
    return dispatcher


def decode(dispatcher, logits, seq_lens, next_n=1, k=K):
    buffer = torch.full((len(logits), k + 3), -5, dtype=torch.int32)
    dispatcher(logits, seq_lens, next_n, buffer[:, :k], k, logits.shape[1])
    assert (buffer[:, k:] == -5).all()
    return buffer[:, :k]


@pytest.mark.parametrize("branch", OPS)
@pytest.mark.parametrize(
    ("seq_lens", "next_n"),
    [
        ([3000, 513, 512, 1, 0, -3], 1),
        ([[3000], [513], [512], [1], [0], [-3]], 1),
        ([3000, 1], 3),
        ([[3000], [514]], 3),
        ([[2000, 2500, 3000], [-1, 0, 600]], 3),
    ],
)
def test_decode(branch, seq_lens, next_n):
    logits, before = torch.randn(6, WIDTH + 8)[:, :WIDTH], taken(OPS[branch])
    ours = decode(automatic(branch), logits, ints(seq_lens), next_n)
    theirs = decode(layer.SparseIndexerTopk("torch"), logits, ints(seq_lens), next_n)
    assert taken(OPS[branch]) == before + 1
    assert torch.equal(ours.sort().values, theirs.sort().values)
    assert torch.equal(ours < 0, theirs < 0)


def test_tied_bf16_scores_give_one_answer_in_any_batch():
    logits, lengths = torch.randn(100, WIDTH).round().bfloat16(), ints([WIDTH] * 100)
    dispatcher = automatic("cooperative")  # It changes op above 64 rows.
    expected = reference.topk(logits, K)
    for rows in (1, 64, 100):
        assert torch.equal(decode(dispatcher, logits[:rows], lengths[:rows]), expected[:rows])


@pytest.mark.parametrize("starts", [None, [0, 1, 1203, 2900, 7]])
def test_prefill_takes_ends_and_writes_positions_from_each_start(starts):
    logits, ends = torch.randn(5, WIDTH), [1000, 1203, 3000, 3000, 5]
    out, before = torch.zeros(5, K, dtype=torch.int32), taken("_C::top_k_per_row_prefill")
    automatic("per_row").forward_prefill(logits, starts and ints(starts), ints(ends), out, K)
    assert taken("_C::top_k_per_row_prefill") == before + 1
    for row, start, end, chosen in zip(logits, starts or [0] * 5, ends, out, strict=True):
        window = row[start:end]
        winners = sorted(window.topk(min(K, len(window))).indices.tolist())
        assert chosen.tolist() == winners + [-1] * (K - len(winners))


def test_rows_past_num_rows_are_left_alone():
    logits, out = torch.randn(4, WIDTH), torch.zeros(4, K, dtype=torch.int32)
    layer.ops.top_k_per_row_decode(logits, 1, ints([WIDTH] * 4), out, 3, WIDTH, 1, K)
    assert torch.equal(out[:3], reference.topk(logits[:3], K))
    assert not out[3].any()


def test_vllms_padding_is_valid():
    assert (decode(automatic("per_row"), torch.randn(1, WIDTH), ints([-2])) == -1).all()


def test_unsupported_calls_go_to_vllm_and_are_logged_once_and_counted():
    logits, lengths, out = torch.randn(2, 5000), ints([5000] * 2), torch.zeros(2, K).int()
    with mock.patch.object(logger, "warning") as warn:
        for _ in range(2):
            assert (decode(automatic("per_row"), logits, lengths, k=4096) == real_vllm.MARK).all()
        layer.ops.top_k_per_row_decode(logits, 1, lengths, out, 2, 2500, 1, K)
    assert (out == real_vllm.MARK).all()
    warn.assert_called_once()
    assert dsa_kernels.call_counts()[OPS["per_row"]]["handed_back"] == {
        "k must be from 1 to 2048, but is 4096": 2,
        "stride0 and stride1 must be the strides of logits": 1,
    }
