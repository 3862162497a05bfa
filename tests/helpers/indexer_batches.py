"""Inputs for the indexer, and checks of its results."""

from dataclasses import dataclass, replace

import pytest
import torch

import dsa_kernels
from dsa_kernels import reference
from dsa_kernels._families.indexer.layout import page_keys_of
from dsa_kernels._families.quantize.functions import native_fp8
from helpers.backends import INDEXER_BACKENDS

PAGE_KEYS, HEAD_SIZE, PAGE_BYTES = 64, 128, 8448
POISON = -99


def on_backends(backends, *emulator_marks):
    params = [
        pytest.param(
            each,
            id=each.name,
            marks=[*each.as_param().marks, *(emulator_marks if each.lanes else ())],
        )
        for each in backends
    ]
    return pytest.mark.parametrize("device", params, indirect=True)


on_each_device = on_backends(INDEXER_BACKENDS, pytest.mark.long)
on_each_gpu_scorer = on_backends(each for each in INDEXER_BACKENDS if each.device == "cuda")
for_each_head_count = pytest.mark.parametrize("heads", [32, 64])


@dataclass
class Batch:
    q: torch.Tensor
    weights: torch.Tensor
    cache: torch.Tensor
    page_table: torch.Tensor
    lengths: torch.Tensor
    cu_seqlens_q: torch.Tensor | None
    layout: str = "plain"

    @property
    def tensors(self):
        return self.q, self.weights, self.cache, self.page_table, self.lengths

    def to(self, device):
        moved = {
            name: each.to(device) for name, each in vars(self).items() if torch.is_tensor(each)
        }
        return replace(self, **moved)

    def as_decode(self):
        """Every row as a request of its own."""
        requests = reference.row_to_batch(self.cu_seqlens_q, len(self.q))
        return replace(self, page_table=self.page_table[requests], cu_seqlens_q=None)

    def scores(self, module=dsa_kernels, **options):
        return module.indexer_scores(
            *self.tensors, cu_seqlens_q=self.cu_seqlens_q, layout=self.layout, **options
        )

    def topk(self, k, module=dsa_kernels, **options):
        return module.indexer_topk(
            *self.tensors, k, cu_seqlens_q=self.cu_seqlens_q, layout=self.layout, **options
        )

    def is_live(self):
        positions = torch.arange(
            self.page_table.shape[1] * page_keys_of(self.cache), device=self.q.device
        )
        return positions < self.lengths[:, None]


def make_batch(
    requests,
    heads=64,
    device="cpu",
    exact=True,
    spare_columns=1,
    page_size=PAGE_KEYS,
    layout="plain",
    dtype=None,
):
    """Each request is its number of causal rows and the length of the last.

    With `exact`, all arithmetic is exact on any device. Otherwise the values are Gaussian. The
    pages are shuffled, and whatever no row may read is NaN or wild.
    """

    def values(*shape):
        if exact:
            return torch.randint(-3, 4, shape, device=device).float()
        return torch.randn(shape, device=device)

    dtype = dtype or native_fp8(torch.device(device))
    counts = [-(-length // page_size) for _, length in requests]
    pages, rows = sum(counts) + 1, sum(rows for rows, _ in requests)
    keys = values(pages, page_size, HEAD_SIZE)
    scales = torch.rand(pages, page_size, device=device) + 0.5
    if exact:
        scales = 2.0 ** (scales * 4).floor()
    table = torch.full((len(requests), max(counts) + spare_columns), 2**30, dtype=torch.int32)
    for index, own in enumerate(torch.randperm(pages)[1:].split(counts)):
        table[index, : len(own)] = own
        if used := requests[index][1] % page_size:
            keys[own[-1], used:] = scales[own[-1], used:] = torch.nan
    lengths = [max(length - back, 0) for rows, length in requests for back in range(rows)[::-1]]
    return Batch(
        values(rows, heads, HEAD_SIZE).to(dtype),
        values(rows, heads),
        reference.pack_indexer_cache(keys.to(dtype), scales, layout=layout),
        table,
        torch.tensor(lengths, dtype=torch.int32),
        torch.tensor([0, *(rows for rows, _ in requests)]).cumsum(0).int(),
        layout,
    ).to(device)


def check_exact_scores(batch):
    """Rows of the output lie apart, and what is between them must stay."""
    expected = batch.scores(reference)
    padded = expected.new_full((len(expected) + 2, expected.shape[1] + 3), POISON + 0.1)
    out = padded[1:-1, 1:-2]
    assert batch.scores(out=out) is out
    is_live = expected != -torch.inf
    assert torch.equal(out[is_live], expected[is_live])
    out.fill_(POISON + 0.1)
    assert (padded == POISON + 0.1).all()


def check_exact_topk(batch, k, **options):
    expected = batch.topk(k, reference, **options)
    padded = expected.new_full((len(expected) + 2, k + 3), POISON)
    out = padded[1:-1, 1:-2]
    assert batch.topk(k, out=out, **options) is out
    assert torch.equal(out, expected)
    out.fill_(POISON)
    assert (padded == POISON).all()
