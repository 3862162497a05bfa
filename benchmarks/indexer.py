"""The indexer's cases: scoring and selection together, to slots, with k = 2048."""

from dataclasses import replace
from typing import Any

from benchmarks import indexer_scoring
from dsa_kernels._bench.case import Call, Case, Contender, Refused, short
from dsa_kernels._families.indexer import peers
from dsa_kernels._families.indexer.workload import IndexerWorkload

K = 2**10
HEADS = (64, 32)
# A decode graph is captured for the longest context, so the host never learns the live lengths.
DECODE_CAPACITY = 128 * K
# Decode and verify walk through caches of this size in all, so that their keys come from DRAM.
ROTATED_BYTES, BYTES_OF_A_KEY = 256 * 10**6, 132
SCORES_OF_A_GRAPH, MOST_CALLS = 2**25, 50


def pytorch_on_the_cpu(module: Any, w: IndexerWorkload) -> Call:
    if w.q.is_cuda:
        raise Refused("it is the peer on the CPU only")
    return peers.pytorch(module, w)


class IndexerCase(peers.IndexerCase):
    contenders = peers.CONTENDERS | {"torch": Contender("torch", pytorch_on_the_cpu)}


class UnevenCase(IndexerCase):
    """It is held against our own time on the same work spread evenly (targets.EVEN_BATCHES)."""

    contenders = {  # noqa: RUF012
        "ours": peers.CONTENDERS["ours"],
        "portable": replace(indexer_scoring.PORTABLE, bind=peers.ours),
    }


def in_a_loop(
    set_name: str, label: str, *groups: tuple[int, int, int], kind: type[IndexerCase] = IndexerCase
) -> list[IndexerCase]:
    """Each group is a number of requests, the rows of each, and its length."""
    requests = tuple((rows, length) for count, rows, length in groups for _ in range(count))
    is_decode = len(requests) > 1 or requests[0][0] <= peers.MOST_DRAFTS
    caches = -(-ROTATED_BYTES // (BYTES_OF_A_KEY * sum(n for _, n in requests))) if is_decode else 1
    calls = min(MOST_CALLS, SCORES_OF_A_GRAPH // sum(rows * n for rows, n in requests))
    calls = max(calls - calls % caches, caches)
    capacity = DECODE_CAPACITY if is_decode else 0
    return [kind(set_name, label, heads, requests, capacity, caches, calls) for heads in HEADS]


def steps(set_name: str, drafts: int, shapes: list[tuple[int, int]]) -> list[IndexerCase]:
    groups = {f"{count}x{length}K": (count, drafts, length * K) for count, length in shapes}
    return [case for label in groups for case in in_a_loop(set_name, label, groups[label])]


def one_request(set_name: str, rows: list[int], lengths: list[int]) -> list[IndexerCase]:
    groups = {f"{n}x{short(length * K)}": (1, n, length * K) for length in lengths for n in rows}
    return [case for label in groups for case in in_a_loop(set_name, label, groups[label])]


_STEPS = [(count, length) for count in (1, 8, 32, 64) for length in (8, 32, 128)]
_IN_A_LAYER = [
    IndexerCase(
        "indexer-layer",
        f"{count}x{length}K",
        heads,
        ((1, length * K),) * count,
        DECODE_CAPACITY,
        calls=MOST_CALLS,
        always_loops=False,
    )
    for count, length in ((1, 8), (1, 32), (1, 128), (8, 8), (8, 32), (32, 8))
    for heads in HEADS
]
# A row of at most k keys is not scored, so the second pair has the short rows above that.
_UNEVEN = {
    "128K+63x2K": [(1, 1, 128 * K), (63, 1, 2 * K)],
    "64x4064": [(64, 1, 4064)],
    "128K+63x4K": [(1, 1, 128 * K), (63, 1, 4 * K)],
    "64x6080": [(64, 1, 6080)],
    "2049+63x1-rows": [(31, 1, 32 * K), (1, 2049, 32 * K), (32, 1, 32 * K)],
    "64x33-rows": [(64, 33, 32 * K)],
    "193+63x1-rows": [(31, 1, 32 * K), (1, 193, 32 * K), (32, 1, 32 * K)],
    "64x4-rows": [(64, 4, 32 * K)],
}

CASES: list[Case] = [
    *steps("indexer-decode", 1, _STEPS),
    *_IN_A_LAYER,
    *steps("indexer-verify", 4, _STEPS),
    *steps("indexer-verify6", 6, [(8, 32), (32, 128)]),
    *one_request("indexer-extend", [16, 64, 256], [32, 128]),
    *one_request("indexer-prefill", [4096], [8, 32, 128, 512]),
    *(
        case
        for label, groups in _UNEVEN.items()
        for case in in_a_loop("indexer-uneven", label, *groups, kind=UnevenCase)
    ),
    *indexer_scoring.CASES,
]
