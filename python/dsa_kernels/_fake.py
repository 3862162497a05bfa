"""Fake implementations, which let `torch.compile` and `torch.export` trace the ops."""

from collections.abc import Iterable

import torch

from dsa_kernels._native import library


def _returns_nothing(*args: object, **kwargs: object) -> None:
    """Every op writes into tensors that its schema marks, so there is no shape to infer."""


def register(namespace: str, names: Iterable[str]) -> None:
    for name in names:
        torch.library.register_fake(f"{namespace}::{name}", _returns_nothing)


register("dsa_kernels", library.op_names)
