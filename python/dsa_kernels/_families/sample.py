"""Sample calls. Each comes with its inputs, its reference and its comparison.

The self-check, `python -m dsa_kernels check`, and the tests that must cover every family all run
these. Inputs and answers are made on the CPU, so a GPU runs no kernel but ours.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random

import torch
from torch import Generator, Tensor

Tensors = dict[str, Tensor]

POISON = -0x5A5A5A5B  # What an int32 output holds before the call.


@dataclass(frozen=True, kw_only=True)
class Sample(ABC):
    """The shapes and options of one call. Its `repr` names it in a report."""

    # Whether its inputs hold wrong values, such as a length past its row.
    is_wild: bool = False

    @abstractmethod
    def tensors(self, generator: Generator) -> Tensors:
        """Every input and output, contiguous and on the CPU. Only their contents are random.

        Each has its dtype named, since a server changes torch's default.
        """

    @abstractmethod
    def call(self, t: Tensors) -> None:
        """Calls the public function on `t`, wherever that now lies, and leaves the results in it.

        It is captured and compiled, so it reads no value, and takes the number of rows from `t`.
        """

    @abstractmethod
    def reference(self, t: Tensors) -> None:
        """Does to `t`, on the CPU, what `call` must."""

    def agrees(self, name: str, got: Tensors, expected: Tensors) -> bool:
        """Whether one tensor is right after the call. By default, every bit must be."""
        return torch.equal(bits(got[name]), bits(expected[name]))


@dataclass(frozen=True)
class Samples:
    """A family's samples, by their use."""

    # For a number of rows, a small call of each function and op. Between them they write every
    # output that an op has.
    forms: Callable[[int], Sequence[Sample]]
    # The launches that servers make most. With their references, they take a CPU thread 0.2 s.
    quick: Sequence[Sample]
    # Between them these reach every kernel and every kind of launch, on any GPU.
    launches: Sequence[Sample]
    # A call of a random size, for the soak.
    draw: Callable[[Random], Sample]
    # A small call that must raise `BadValueError`.
    wrong_value: Sample
    # Whether a GPU with less shared memory, or without clusters, takes other paths.
    follows_device_limits: bool = False


class Trial:
    """A sample's tensors, before the call and as the reference leaves them."""

    def __init__(self, sample: Sample, seed: int = 0) -> None:
        self.sample = sample
        self.before = sample.tensors(Generator("cpu").manual_seed(seed))
        self.expected = self.on("cpu")
        sample.reference(self.expected)

    def on(self, device: torch.device | str) -> Tensors:
        """Fresh copies for a call."""
        return {name: tensor.to(device, copy=True) for name, tensor in self.before.items()}

    def require_right(self, after: Tensors) -> None:
        """The inputs are compared too, since no call may change them."""
        got = {name: tensor.cpu() for name, tensor in after.items()}
        if wrong := [name for name in got if not self.sample.agrees(name, got, self.expected)]:
            raise WrongResult(f"wrong {', '.join(wrong)} after {self.sample}")

    def run(self, device: torch.device | str) -> Tensors:
        """Makes the call, and returns its tensors if they are right."""
        tensors = self.on(device)
        self.sample.call(tensors)
        self.require_right(tensors)
        return tensors


class WrongResult(Exception):
    """A kernel disagrees with its reference."""


def bits(tensor: Tensor) -> Tensor:
    """As integers, among which a NaN equals itself and the two zeros differ."""
    return tensor.view(
        {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[tensor.itemsize]
    )


def normal(generator: Generator, *shape: int) -> Tensor:
    return torch.randn(shape, generator=generator, dtype=torch.float32)


def integers(generator: Generator, end: int, *shape: int) -> Tensor:
    return torch.randint(end, shape, generator=generator, dtype=torch.int32)


def int32(values: Sequence[int]) -> Tensor:
    return torch.tensor(values, dtype=torch.int32)


def poisoned(*shape: int) -> Tensor:
    return torch.full(shape, POISON, dtype=torch.int32)


def log_uniform(random: Random, low: int, high: int) -> int:
    return round(low * math.pow(high / low, random.random()))
