"""One step through a whole sparse layer, checked and timed: store, score, select and attend."""

import torch
from torch import Tensor

import dsa_kernels as dk
from dsa_kernels import reference
from dsa_kernels._cli.demo import best_device, microseconds
from dsa_kernels._families.attention.samples import TOLERANCE
from dsa_kernels._families.indexer.layout import HEAD_SIZE, PAGE_KEYS
from dsa_kernels._families.sample import bits
from dsa_kernels.reference._attention import KEY_SIZE, SLOT_BYTES

# DeepSeek-V3.2, on one GPU of eight.
INDEXER_HEADS, HEADS, SCALE = 64, 16, 192**-0.5
KEYS = 16_384  # Of each request.
QUERIES = (1, 4, 3, 1)  # Of each request: two decode, and the others verify drafts.
MOST_SCORE_ERROR = 5e-4  # Of a row's deviation, as a root mean square.


class Step:
    """The earlier tokens of some requests, and each stage for their newest ones."""

    def __init__(self, k: int, device: str, attention_device: str) -> None:
        seeded = torch.Generator().manual_seed(0)

        def normal(*shape: int, device: str = device) -> Tensor:
            return torch.randn(shape, generator=seeded, dtype=torch.bfloat16).to(device)

        rows, pages = sum(QUERIES), len(QUERIES) * KEYS // PAGE_KEYS
        table = torch.randperm(pages, generator=seeded).view(len(QUERIES), -1)
        slots = (table[..., None] * PAGE_KEYS + torch.arange(PAGE_KEYS)).flatten(1)
        is_new = torch.arange(KEYS) >= KEYS - torch.tensor(QUERIES)[:, None]
        self.k, self.table = k, table.int().to(device)
        self.lengths = (is_new.nonzero()[:, 1] + 1).int().to(device)
        self.cu_seqlens_q = torch.tensor([0, *QUERIES]).cumsum(0).int().to(device)

        self.indexer_cache = normal(0).new_zeros(pages, PAGE_KEYS, HEAD_SIZE + 4, dtype=torch.uint8)
        self.cache = self.indexer_cache.new_zeros(slots.numel(), SLOT_BYTES).to(attention_device)

        def tokens(slots: Tensor) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
            """The arguments of the two stores."""
            keys = normal(len(slots), KEY_SIZE, device=attention_device)
            return (
                (normal(len(slots), HEAD_SIZE), self.indexer_cache, slots.to(device)),
                (keys, self.cache, slots.to(attention_device)),
            )

        self.new_tokens = tokens(slots[~is_new])
        self.store()
        self.new_tokens = tokens(slots[is_new])
        self.indexer_q = normal(rows, INDEXER_HEADS, HEAD_SIZE), normal(rows, INDEXER_HEADS)
        self.q = normal(rows, HEADS, KEY_SIZE, device=attention_device)

    def store(self) -> None:
        dk.store_indexer_keys(*self.new_tokens[0], hadamard=True)
        dk.store_attention_keys(*self.new_tokens[1])

    def indexer_inputs(self) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        q, weights = dk.quantize_indexer_queries(*self.indexer_q, hadamard=True)
        return q, weights, self.indexer_cache.flatten(1), self.table, self.lengths

    def select(self) -> Tensor:
        inputs = self.indexer_inputs()
        return dk.indexer_topk(*inputs, self.k, cu_seqlens_q=self.cu_seqlens_q, slots=True)

    def attend(self, winners: Tensor) -> Tensor:
        return dk.sparse_attention(self.q, self.cache, winners, SCALE)


def _check_store(step: Step) -> tuple[bool, str]:
    (indexer_keys, *to_indexer), (keys, *to_attention) = step.new_tokens
    fp8 = step.indexer_inputs()[0].dtype
    indexer_cache, cache = step.indexer_cache.clone(), step.cache.clone()
    reference.store_indexer_keys(
        indexer_keys, indexer_cache, to_indexer[1], hadamard=True, dtype=fp8
    )
    reference.store_attention_keys(keys, cache, to_attention[1])
    step.store()
    is_right = torch.equal(step.indexer_cache, indexer_cache) and torch.equal(step.cache, cache)
    return is_right, "both caches equal the reference's, bit for bit"


def _check_select(step: Step, winners: Tensor) -> tuple[bool, str]:
    inputs, bounds = step.indexer_inputs(), step.cu_seqlens_q
    quantized = reference.quantize_indexer_queries(
        *step.indexer_q, hadamard=True, dtype=inputs[0].dtype
    )
    scores = dk.indexer_scores(*inputs, cu_seqlens_q=bounds)
    exact = reference.indexer_scores(*inputs, cu_seqlens_q=bounds)[:, : int(step.lengths.min())]
    error = ((scores[:, : exact.shape[1]] - exact).square().mean(1).sqrt() / exact.std(1)).max()
    best = reference.indexer_select(
        scores, step.table, step.lengths, step.k, cu_seqlens_q=bounds, slots=True
    )
    is_right = (
        all(map(torch.equal, map(bits, inputs[:2]), map(bits, quantized)))
        and bool(error <= MOST_SCORE_ERROR)
        and torch.equal(winners, best)
    )
    return is_right, f"scores within {error:.0e} of a deviation of fp64's; winners exact"


def _check_attend(step: Step, winners: Tensor) -> tuple[bool, str]:
    exact, _ = reference.sparse_attention(step.q, step.cache, winners, SCALE)
    error = torch.dist(step.attend(winners).double(), exact) / torch.linalg.norm(exact)
    return bool(error <= TOLERANCE), f"output within {error:.1e} of fp64's norm"


def run(k: int) -> bool:
    """Prints what happened. Returns whether every stage was right."""
    (device, backend), (attention_device, other) = best_device("indexer"), best_device("attention")
    print(f"backend   {backend}")
    if attention_device != device:
        print(f"attention {other}")
    print(f"layer     {sum(QUERIES)} new tokens in {len(QUERIES)} requests of {KEYS:,}")
    print(f"          {INDEXER_HEADS} heads choose {k:,} keys, and {HEADS} heads attend to them")

    step = Step(k, device, attention_device)
    stored = _check_store(step)
    chosen = step.select()
    winners = chosen.to(attention_device)
    stages = {
        "store": (stored, step.store, device),
        "select": (_check_select(step, chosen), step.select, device),
        "attend": (_check_attend(step, winners), lambda: step.attend(winners), attention_device),
    }
    if wrong := [name for name, ((is_right, _), *_) in stages.items() if not is_right]:
        print(f"check     WRONG: {', '.join(wrong)} differ from the reference")
        return False
    for name, ((_, finding), call, place) in stages.items():
        print(f"{name:9} {microseconds([call], place):9,.1f} us   {finding}")
    print("          Select scores the keys too. Each time is an eager call's, host included.")
    return True
