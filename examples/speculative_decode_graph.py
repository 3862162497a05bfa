"""Captures a speculative decode step in one CUDA graph, and replays it as the requests grow.

    python examples/speculative_decode_graph.py

The step copies the attention metadata, rotates the indexer's queries and keys, and selects each
draft token's keys through the page table. Without a GPU it runs eagerly.
"""

from collections.abc import Callable

import torch
from torch import Tensor

import dsa_kernels
from dsa_kernels import Metadata, reference

K = 2048
PAGE_SIZE = 64
CAPACITY = 8192  # The graph's shapes depend on this, never on a request's length.
PROMPT_LENGTHS = [6000, 2040, 50]  # The second grows past K on the way.
DRAFT_TOKENS = 4
HEADS, HEAD_SIZE, ROTARY_SIZE = 4, 128, 64

REQUESTS = len(PROMPT_LENGTHS)
TOKENS = REQUESTS * DRAFT_TOKENS


def schedule(committed: Tensor, pages: Tensor) -> Metadata:
    """What a scheduler works out on the host: a row for each draft token, each one key longer."""

    def bounds(lengths: Tensor) -> Tensor:
        return torch.nn.functional.pad(lengths.cumsum(0), (1, 0))

    lengths = (committed[:, None] + torch.arange(1, DRAFT_TOKENS + 1)).flatten()
    fields = (
        committed + DRAFT_TOKENS,
        bounds(committed + DRAFT_TOKENS),
        pages.repeat_interleave(DRAFT_TOKENS, dim=0),
        lengths.clamp(max=K),
        bounds(lengths.clamp(max=K)),
        lengths,
    )
    return Metadata(*(field.int() for field in fields))


class Step:
    """Every tensor that `run` touches keeps its address, so that a graph can replay it."""

    def __init__(self, first: Metadata, device: str) -> None:
        fields = [field for field in first if field is not None]
        self.scheduled = Metadata(*(field.to(device, copy=True) for field in fields))
        self.metadata = Metadata(*(torch.zeros_like(field, device=device) for field in fields))
        frequencies = 1e4 ** -torch.linspace(0, 1, ROTARY_SIZE // 2)
        angles = torch.outer(torch.arange(float(CAPACITY)), frequencies)
        self.cos_sin_cache = torch.cat([angles.cos(), angles.sin()], dim=1).to(device)
        self.query = torch.zeros(TOKENS, HEADS, HEAD_SIZE, device=device)
        self.key = torch.zeros(TOKENS, 1, HEAD_SIZE, device=device)
        self.key_pool = torch.randn(REQUESTS * CAPACITY, HEAD_SIZE, device=device)
        self.scores = torch.zeros(TOKENS, CAPACITY, device=device)
        self.selected = torch.zeros(TOKENS, K, dtype=torch.int32, device=device)

    def load(self, scheduled: Metadata, query: Tensor, key: Tensor) -> None:
        inputs = zip((*self.scheduled, self.query, self.key), (*scheduled, query, key), strict=True)
        for buffer, values in inputs:
            if buffer is not None and values is not None:
                buffer.copy_(values)

    def run(self) -> None:
        dsa_kernels.copy_metadata(self.scheduled, [self.metadata])
        lengths, pages = self.metadata.seqlens_expanded, self.metadata.page_table
        assert lengths is not None
        positions = lengths - 1
        dsa_kernels.apply_rope_with_cos_sin_cache_inplace(
            self.query, self.key, self.cos_sin_cache, positions, is_neox=True
        )

        # A server has fused kernels for this part: store the new keys, then score every key.
        in_page = torch.arange(PAGE_SIZE, device=pages.device)
        slots = (pages[:, :, None] * PAGE_SIZE + in_page).flatten(1)
        self.key_pool.index_copy_(
            0, slots.gather(1, positions[:, None].long())[:, 0], self.key[:, 0]
        )
        keys = self.key_pool[slots[::DRAFT_TOKENS]]
        logits = self.query.view(REQUESTS, -1, HEAD_SIZE) @ keys.mT
        torch.sum(logits.view(TOKENS, HEADS, CAPACITY).relu(), dim=1, out=self.scores)

        dsa_kernels.topk_transform_paged(self.scores, lengths, pages, self.selected, PAGE_SIZE)


def capture(run: Callable[[], None]) -> Callable[[], None]:
    run()  # The matrix product sets itself up on first use, which a capture does not allow.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        run()
    return graph.replay


def matches_reference(step: Step, scheduled: Metadata, query: Tensor) -> bool:
    lengths = scheduled.seqlens_expanded
    assert lengths is not None
    rotated = reference.rotate(query, lengths - 1, step.cos_sin_cache.cpu(), is_neox=True)
    slots, _ = reference.paged_topk(step.scores.cpu(), K, lengths, scheduled.page_table, PAGE_SIZE)
    return torch.equal(step.query.cpu(), rotated) and torch.equal(step.selected.cpu(), slots)


def main(device: str, steps: int = 12) -> None:
    torch.manual_seed(0)
    committed = torch.tensor(PROMPT_LENGTHS)
    pages = torch.randperm(REQUESTS * CAPACITY // PAGE_SIZE).view(REQUESTS, -1)
    step = Step(schedule(committed, pages), device)
    run = capture(step.run) if device == "cuda" else step.run
    print("Replaying one graph." if device == "cuda" else "No GPU, so the step runs eagerly.")

    for _ in range(steps):
        scheduled = schedule(committed, pages)
        query = torch.randn(TOKENS, HEADS, HEAD_SIZE)
        step.load(scheduled, query, torch.randn(TOKENS, 1, HEAD_SIZE))
        run()
        if not matches_reference(step, scheduled, query):
            raise SystemExit(f"Lengths {committed.tolist()} gave a wrong result.")
        attended = (step.selected[::DRAFT_TOKENS] >= 0).sum(dim=1)
        print(f"lengths {committed.tolist()}: {attended.tolist()} keys selected, as the reference")
        committed += torch.randint(1, DRAFT_TOKENS + 1, (REQUESTS,))  # The accepted drafts.


if __name__ == "__main__":
    main("cuda" if torch.cuda.is_available() else "cpu")
