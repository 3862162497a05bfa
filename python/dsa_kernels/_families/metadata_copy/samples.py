"""The metadata copy's sample calls."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from random import Random
from typing import Any

from torch import Generator

import dsa_kernels as dk
from dsa_kernels import Metadata, reference
from dsa_kernels._families.sample import Sample, Samples, Tensors, integers, log_uniform

PAGE_SIZE = 64
VERIFY = 1  # SGLang's `forward_mode`.


@dataclass(frozen=True)
class CopySample(Sample):
    requests: int
    columns: int
    destinations: int
    live_only: bool = False  # Only such a copy reads a value, so only it can be wild.

    def _shapes(self, spare: int) -> dict[str, tuple[int, ...]]:
        rows, pages = self.requests + spare, -(-self.columns // PAGE_SIZE)
        return {
            "cache_seqlens": (rows,),
            "cu_seqlens_k": (rows + 1,),
            "page_table": (rows, self.columns + 4 * spare),
            "dsa_cache_seqlens": (rows,),
            "dsa_cu_seqlens_k": (rows + 1,),
            "seqlens_expanded": (rows,),
            "real_page_table": (rows, pages + 4 * spare),
            "flashmla_num_splits": (rows + 1,),
            "flashmla_metadata": (132, 32),
        }

    def tensors(self, generator: Generator) -> Tensors:
        # The source is number 0. The first destination fits exactly, so that an overrun leaves its
        # allocation.
        t = {
            f"{field} {index}": integers(generator, 2**31 - 1, *shape)
            for index, spare in enumerate([0, *range(self.destinations)])
            for field, shape in self._shapes(spare).items()
        }
        if self.live_only:
            t["live_lengths"] = integers(generator, self.columns + 1, self.requests)
            if self.is_wild:
                t["live_lengths"][::2] = self.columns + PAGE_SIZE + 9
        return t

    def _metadata(self, t: Tensors) -> list[Metadata]:
        return [
            Metadata(*[t[f"{field} {index}"] for field in Metadata._fields])
            for index in range(1 + self.destinations)
        ]

    def _run(self, copy: Callable[..., None], t: Tensors) -> None:
        source, *destinations = self._metadata(t)
        page_size = PAGE_SIZE if self.live_only else 1
        copy(source, destinations, live_lengths=t.get("live_lengths"), page_size=page_size)

    def call(self, t: Tensors) -> None:
        self._run(dk.copy_metadata, t)

    def reference(self, t: Tensors) -> None:
        self._run(reference.copy_metadata, t)


class SGLangCopySample(CopySample):
    """SGLang's verify copy to one destination, or its decode copy to three."""

    def call(self, t: Tensors) -> None:
        is_single = self.destinations == 1
        arguments: list[Any] = []
        for m in self._metadata(t):
            arguments += [*m[:4], m.seqlens_expanded] if is_single else m[:4]
            arguments += [m.dsa_cu_seqlens_k, *m[6:]]
        rows, columns = t["page_table 0"].shape
        if is_single:
            arguments += [VERIFY, rows, -1, columns, rows]
            dk.fused_metadata_copy_cuda(*arguments)
        else:
            arguments += [rows, columns, rows]
            dk.fused_metadata_copy_multi_cuda(*arguments)

    def reference(self, t: Tensors) -> None:
        source, *destinations = self._metadata(t)
        if self.destinations > 1:
            source = source._replace(seqlens_expanded=None)
        reference.copy_metadata(source, destinations)


def _forms(rows: int) -> list[Sample]:
    return [
        CopySample(rows, 200 * rows, 2, live_only=True),
        SGLangCopySample(rows, 200 * rows, 1),
        SGLangCopySample(rows, 200 * rows, 3),
    ]


def _launches() -> Iterator[CopySample]:
    for destinations in range(1, 6):  # A launch takes four.
        for columns in (1028, 1027):
            yield CopySample(3, columns, destinations, live_only=destinations % 2 == 0)
        if destinations <= 4:  # Each thread takes several vectors.
            yield CopySample(10, 131072, destinations, live_only=destinations == 3)


def _draw(random: Random) -> CopySample:
    live_only = random.random() < 0.5
    return CopySample(
        requests=log_uniform(random, 1, 32),
        columns=log_uniform(random, 16, 4096) * random.choice([1, 4]),
        destinations=random.randint(1, 4),
        live_only=live_only,
        is_wild=live_only and random.random() < 0.5,
    )


SAMPLES = Samples(
    forms=_forms,
    quick=[CopySample(3, 1027, 1), CopySample(8, 8192, 3, live_only=True)],
    launches=[*_launches()],
    draw=_draw,
    wrong_value=CopySample(3, 100, 1, live_only=True, is_wild=True),
)
