"""One mixed step through the indexer, checked and timed."""

import torch

from dsa_kernels import indexer_scores, indexer_topk, reference
from dsa_kernels._cli.demo import best_device, microseconds
from dsa_kernels._families.indexer.layout import HEAD_SIZE, PAGE_KEYS

HEADS, KEYS = 64, 16_384
QUERIES = (1, 4, 3, 1)  # Of each request: two decode, and the others verify drafts.
MOST_ERROR = 5e-4  # Of a row's deviation, as a root mean square.


def run(k: int) -> bool:
    """Prints what happened. Returns whether the result was right."""
    device, backend = best_device("indexer")
    seeded = torch.Generator().manual_seed(0)
    rows, pages = sum(QUERIES), len(QUERIES) * KEYS // PAGE_KEYS
    keys = torch.randn(pages, PAGE_KEYS, HEAD_SIZE, generator=seeded).to(torch.float8_e4m3fn)
    on_cpu = (
        torch.randn(rows, HEADS, HEAD_SIZE, generator=seeded).to(torch.float8_e4m3fn),
        torch.randn(rows, HEADS, generator=seeded),
        reference.pack_indexer_cache(keys, torch.rand(pages, PAGE_KEYS, generator=seeded) + 0.5),
        torch.randperm(pages, generator=seeded).view(len(QUERIES), -1).int(),
        torch.cat([torch.arange(KEYS - count, KEYS) + 1 for count in QUERIES]).int(),
        torch.tensor([0, *QUERIES]).cumsum(0).int(),
    )
    q, weights, cache, table, lengths, bounds = (each.to(device) for each in on_cpu)
    inputs = q, weights, cache, table, lengths

    def select() -> torch.Tensor:
        return indexer_topk(*inputs, k, cu_seqlens_q=bounds, slots=True)

    print(f"indexer   {rows} queries of {HEADS} heads, {len(QUERIES)} requests of {KEYS:,} keys")
    print(f"backend   {backend}")
    scores = indexer_scores(*inputs, cu_seqlens_q=bounds)
    exact = reference.indexer_scores(*inputs, cu_seqlens_q=bounds)[:, : int(lengths.min())]
    errors = (scores[:, : exact.shape[1]] - exact).square().mean(1).sqrt() / exact.std(1)
    best = reference.indexer_select(scores, table, lengths, k, cu_seqlens_q=bounds, slots=True)
    if not (errors.max() <= MOST_ERROR and torch.equal(select(), best)):
        print("check     WRONG: the scores or the winners differ from the reference")
        return False
    print(f"check     scores within {errors.max():.0e} of a deviation of fp64's; winners exact")
    print(f"time      {microseconds([select], device):,.1f} us to score and select")
    return True
