"""Every backend converts to and from fp16 as torch does. Host code does it by hand."""

from collections.abc import Iterator

import pytest
import torch

import dsa_kernels
from helpers.backends import Backend
from helpers.fp16_cases import every_fp16, narrowed, rounding_boundaries

PAIRS = 64


def converted(values: torch.Tensor, dtype: torch.dtype, device: str) -> torch.Tensor:
    """Rotating (1, 0) gives the cosine, in the query's type."""
    cosines = torch.nn.functional.pad(values, (0, -len(values) % PAIRS)).view(-1, PAIRS)
    cache = torch.cat([cosines, torch.zeros_like(cosines)], dim=1).to(device)
    query = torch.zeros_like(cache, dtype=dtype)
    query[:, :PAIRS] = 1
    positions = torch.arange(len(cache), device=device)
    dsa_kernels.rotary_embedding(positions, query, None, 2 * PAIRS, cache)
    return query[:, :PAIRS].flatten()[: len(values)].cpu()


@pytest.fixture(params=[False, True], ids=["denormals", "flushing"])
def flushing(request: pytest.FixtureRequest) -> Iterator[None]:
    """The setting belongs to a thread, so all the work stays on this one."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.set_flush_denormal(request.param)
    yield
    torch.set_flush_denormal(False)
    torch.set_num_threads(threads)


def test_every_fp16_widens_exactly(backend: Backend, flushing: None) -> None:
    values = every_fp16()
    expected = values.float().view(torch.int32).masked_fill(values.isnan(), 0x7FFFFFFF)
    assert torch.equal(converted(values, torch.float32, backend.device).view(torch.int32), expected)


def test_rounding_is_to_nearest_even_at_every_boundary(backend: Backend, flushing: None) -> None:
    values = rounding_boundaries()
    result = converted(values, torch.float16, backend.device)
    assert torch.equal(result.view(torch.int16), narrowed(values))
