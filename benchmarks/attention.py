"""Sparse attention's cases, over an FP8 cache of 2M slots."""

from dataclasses import replace

from dsa_kernels import _runtime
from dsa_kernels._bench.case import Case, Contender
from dsa_kernels._families.attention import peers
from dsa_kernels._families.attention.workload import K

SLOTS = 2**21
MOST_CALLS = 32
PREFILL_ROWS = 4096
CONTEXTS = {"128K": 128 * 1024, "8K": 8 * 1024, "random": None}
# Of one GPU among eight, for GLM-5 and for DeepSeek-V3.2.
FEW_HEADS = (8, 16)


CONTENDERS = peers.CONTENDERS | {
    # The form for sm80, which a GPU without clusters takes.
    "portable": Contender(
        "dsa_kernels",
        peers.ours,
        needs_gpu=True,
        context=lambda: _runtime.library.limit_devices(1, 0),
    )
}


class StepCase(peers.AttentionCase):
    contenders = CONTENDERS | {
        "triton": Contender(
            "sglang.kernels.ops.attention.dsa.triton_sparse_mla_decode",
            peers.sglangs_triton,
            needs_gpu=True,
        )
    }


class PrefillCase(peers.PrefillCase):
    contenders = CONTENDERS | {
        "bf16-flash-mla": Contender("vllm._flashmla_C", peers.bf16_flash_mla, needs_gpu=True)
    }


def step(set_name: str, heads: int, requests: int, drafts: int = 1) -> StepCase:
    label = f"{requests}x{drafts}" if drafts > 1 else str(requests)
    calls = min(MOST_CALLS, SLOTS // (requests * drafts * K))
    return StepCase(set_name, label, heads, requests, drafts, calls, SLOTS)


def prefill(set_name: str, heads: int, context: str) -> PrefillCase:
    label = f"{PREFILL_ROWS}x{context}"
    return PrefillCase(set_name, label, heads, 1, PREFILL_ROWS, 2, SLOTS, context=CONTEXTS[context])


CASES: list[Case] = [
    *(step("attention-decode", heads, n) for heads in FEW_HEADS for n in (1, 8, 32, 64, 128)),
    *(
        replace(step("attention-layer", heads, *shape), always_loops=False)
        for heads in FEW_HEADS
        for shape in ((1, 1), (8, 1), (1, 4))
    ),
    *(step("attention-verify", heads, n, 4) for heads in FEW_HEADS for n in (1, 8, 32)),
    *(
        prefill(f"attention-prefill{heads}", heads, each)
        for heads in FEW_HEADS
        for each in CONTEXTS
    ),
    *(
        case
        for heads in (32, 64, 128)
        for case in (
            *(step("attention-wide", heads, n) for n in (1, 32, 128)),
            prefill("attention-wide", heads, "128K"),
        )
    ),
]
