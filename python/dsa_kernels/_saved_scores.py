"""Reads the demo's `--scores FILE`."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import torch
from torch import Tensor

SCORE_NAMES = ("scores", "score", "logits")
LENGTH_NAMES = ("lengths", "seq_lens")


class UnusableFile(Exception):
    pass


def _tensors(content: object, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Tensor]]:
    """Each tensor under its dotted path, such as `layers.0.scores`."""
    if isinstance(content, Tensor):
        yield ".".join(path), content.detach()
    elif isinstance(content, Mapping | list | tuple):
        items = content.items() if isinstance(content, Mapping) else enumerate(content)
        for key, value in items:
            yield from _tensors(value, (*path, str(key)))


def _read(file: Path) -> dict[str, Tensor]:
    try:
        # `weights_only` keeps a file from running code.
        return dict(_tensors(torch.load(file, map_location="cpu", weights_only=True)))
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise UnusableFile(error.strerror) from error
    except Exception as error:  # What unpickling raises depends on the bytes.
        raise UnusableFile(
            "is not a file from torch.save that holds only tensors, dicts, lists and numbers"
        ) from error


def _choose(tensors: dict[str, Tensor], key: str | None) -> str:
    if not tensors:
        raise UnusableFile("holds no tensor")
    if key is None:
        floating = [name for name, tensor in tensors.items() if tensor.is_floating_point()]
        named = [name for name in tensors if name.rpartition(".")[2] in SCORE_NAMES]
        matches = named or floating or list(tensors)
    else:
        matches = [key] if key in tensors else []
    if len(matches) != 1:
        raise UnusableFile(f"choose one of its tensors with --key: {list(tensors)}")
    return matches[0]


def _as_rows(scores: Tensor) -> Tensor:
    if scores.layout != torch.strided or scores.is_nested or scores.is_meta:
        raise UnusableFile("the scores must be a dense tensor with data")
    if not scores.is_floating_point():
        raise UnusableFile(f"the scores must be floating point, but are {scores.dtype}")
    if scores.ndim == 0 or scores.numel() == 0:
        raise UnusableFile(f"the scores must hold a row, but have shape {list(scores.shape)}")
    if scores.dtype not in (torch.float32, torch.bfloat16, torch.float16):
        print(f"note      the file's {scores.dtype} scores are ranked as torch.float32")
        scores = scores.float()
    rows = scores.reshape(-1, scores.shape[-1])
    return rows if rows.stride(1) == 1 else rows.contiguous()


def _as_lengths(name: str, lengths: Tensor, scores: Tensor) -> Tensor:
    rows, width = scores.shape
    if lengths.dtype not in (torch.int32, torch.int64) or lengths.numel() != rows:
        raise UnusableFile(
            f"{name!r} must hold one int32 or int64 length for each of the {rows} rows, "
            f"but is {lengths.dtype} {list(lengths.shape)}"
        )
    if lengths.max() > width:
        raise UnusableFile(f"{name!r} reaches {int(lengths.max())}, past the {width} columns")
    return lengths.flatten().clamp(min=0).int()


def load(file: Path, key: str | None) -> tuple[Tensor, Tensor | None]:
    """Scores `[rows, keys]`, and the lengths if they were saved beside them."""
    tensors = _read(file)
    name = _choose(tensors, key)
    scores = _as_rows(tensors[name])
    parent, dot, _ = name.rpartition(".")
    for sibling in (parent + dot + length_name for length_name in LENGTH_NAMES):
        if sibling in tensors:
            return scores, _as_lengths(sibling, tensors[sibling], scores)
    return scores, None
