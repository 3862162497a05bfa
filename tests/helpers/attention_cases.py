"""Inputs for sparse attention, and where it runs."""

from dataclasses import dataclass, replace

import pytest
import torch
from torch import Tensor

import dsa_kernels
from dsa_kernels import reference
from dsa_kernels._families.attention.samples import SCALE, gaussian_cache, is_close
from helpers.backends import Backend

# Without clusters, a GPU takes the form for sm80.
ATTENTION_BACKENDS = [
    Backend("cpu"),
    Backend("emulator32", lanes=32),
    Backend("emulator32-sm80", lanes=32, cluster_blocks=1),
    Backend("gpu", "cuda"),
    Backend("gpu-sm80", "cuda", cluster_blocks=1),
]
needs_gpu = pytest.mark.gpu(family="attention")
SLOTS = 600


@dataclass(frozen=True)
class Call:
    q: Tensor
    cache: Tensor
    slots: Tensor
    scale: float = SCALE

    def but(self, **changes):
        return replace(self, **changes)

    def run(self, **options):
        """Returns the output and the lse, which were NaN before."""
        out = self.q.new_full((*self.q.shape[:2], 512), torch.nan)
        lse = out[..., 0].float()
        dsa_kernels.sparse_attention(*vars(self).values(), **options, out=out, lse=lse)
        return out, lse

    def check(self, **options):
        """Each row must be within the tolerance, where the contract asks that only of them all."""
        out, lse = self.run(**options)
        exact, exact_lse = reference.sparse_attention(*vars(self).values(), **options)
        assert [row for row in range(len(out)) if not is_close(out[row], exact[row])] == []
        torch.testing.assert_close(lse.double(), exact_lse, rtol=1e-5, atol=1e-4)
        return out, lse

    def scales(self):
        """A view of the cache."""
        return self.cache[:, 512:528].view(torch.float32)

    def rope(self):
        return self.cache[:, 528:].view(torch.bfloat16)


def make_call(rows, heads, k, device="cpu"):
    q = 2 * torch.randn(rows, heads, 576).bfloat16()
    slots = torch.randint(SLOTS, (rows, k), dtype=torch.int32)
    return Call(q.to(device), gaussian_cache(SLOTS).to(device), slots.to(device))


def same_bits(first, second):
    """Of two results of `Call.run`."""
    return torch.equal(first[0].view(torch.int16), second[0].view(torch.int16)) and torch.equal(
        first[1].view(torch.int32), second[1].view(torch.int32)
    )
