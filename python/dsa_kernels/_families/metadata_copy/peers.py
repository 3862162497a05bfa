"""The metadata copy beside its peers: decode with a real page table, to one backend or three."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dsa_kernels import Metadata
from dsa_kernels._bench.case import Call, Case, Contender, Workload, short

CAPACITY = 128 * 1024
PAGE_SIZE = 64
UNTOUCHED = -1


def _metadata(batch: int, length: int, device: str) -> Metadata:
    def random(*shape: int) -> Tensor:
        return torch.randint(2**31 - 1, shape, dtype=torch.int32, device=device)

    return Metadata(
        cache_seqlens=random(batch),
        cu_seqlens_k=random(batch + 1),
        page_table=random(batch, length),
        dsa_cache_seqlens=random(batch),
        dsa_cu_seqlens_k=random(batch + 1),
        real_page_table=random(batch, length // PAGE_SIZE),
    )


def _regions(source: Metadata, destination: Metadata) -> Iterator[tuple[Tensor, Tensor]]:
    """What a copy writes, and with what."""
    for field, values, target in zip(Metadata._fields, source, destination, strict=True):
        if values is not None and target is not None:
            columns = slice(1 if "cu_" in field else 0, values.shape[-1])
            yield target[..., columns], values[..., columns]


@dataclass
class CopyWorkload(Workload):
    source: Metadata
    destinations: list[Metadata]

    def _tensors(self) -> list[Tensor]:
        return [tensor for each in self.destinations for tensor in each if tensor is not None]

    def regions(self) -> list[tuple[Tensor, Tensor]]:
        return [pair for each in self.destinations for pair in _regions(self.source, each)]

    def producer(self) -> Call:
        return lambda: [tensor.mul_(1) for tensor in self.source if tensor is not None]

    def reset(self) -> None:
        for tensor in self._tensors():
            tensor.fill_(UNTOUCHED)

    def is_right(self, output: None, bit_for_bit: bool) -> bool:
        regions = self.regions()
        written = sum(int((tensor != UNTOUCHED).sum()) for tensor in self._tensors())
        nothing_else = written == sum(values.numel() for _, values in regions)
        return nothing_else and all(torch.equal(*pair) for pair in regions)


def upstream_call(module: Any, w: CopyWorkload) -> Call:
    """SGLang's two functions, which we offer under the same signatures."""
    single = len(w.destinations) == 1
    tensors: list[Tensor | None] = []
    for m in (w.source, *w.destinations):
        tensors += [m.cache_seqlens, m.cu_seqlens_k, m.page_table, m.dsa_cache_seqlens]
        tensors += [m.seqlens_expanded] if single else []
        tensors += [m.dsa_cu_seqlens_k, m.real_page_table, None, None]
    batch, length = w.source.page_table.shape
    if not single:
        multi = module.fused_metadata_copy_multi_cuda
        return functools.partial(multi, *tensors, batch, length, batch)
    # SGLang sizes its grid by `max_seqlen_k` even in decode mode, so it gets the real width.
    decode = 0
    sizes = (batch, length, length, batch)
    return functools.partial(module.fused_metadata_copy_cuda, *tensors, decode, *sizes)


def pytorch(_: Any, w: CopyWorkload) -> Call:
    regions = w.regions()
    return lambda: [target.copy_(values) for target, values in regions]


CONTENDERS = {
    "ours": Contender("dsa_kernels", upstream_call),
    "sglang": Contender(
        "sglang.kernels.ops.attention.dsa.fused_metadata_copy",
        upstream_call,
        needs_gpu=True,
        older_module="sglang.jit_kernel.fused_metadata_copy",
    ),
    "torch": Contender("torch", pytorch),
}


@dataclass(frozen=True)
class CopyCase(Case):
    contenders = CONTENDERS
    set = "copy"
    times_host = True

    batch: int
    length: int
    destinations: int

    @property
    def name(self) -> str:
        return f"copy {self.batch}x{short(self.length)} x{self.destinations}"

    @property
    def elements(self) -> int:
        return self.batch * self.length * self.destinations

    def smallest(self) -> "CopyCase":
        return type(self)(1, 8192, self.destinations)

    def workload(self, device: str) -> CopyWorkload:
        destinations = [_metadata(self.batch, CAPACITY, device) for _ in range(self.destinations)]
        return CopyWorkload(_metadata(self.batch, self.length, device), destinations)


CASES: list[Case] = [CopyCase(8, 32 * 1024, 1), CopyCase(8, 32 * 1024, 3)]
