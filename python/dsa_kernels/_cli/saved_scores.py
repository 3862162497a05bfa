"""Reads the demo's `--scores FILE`. Where the file leaves a doubt, it stops and says which.

No reader runs code from the file. Names are printed with `repr`, which escapes control characters.
"""

import importlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

NO_ENTRY = "none"  # For --lengths and --starts.


class UnusableFile(Exception):
    pass


@dataclass(frozen=True)
class SavedScores:
    scores: Tensor  # [rows, keys]
    lengths: Tensor
    starts: Tensor | None
    notes: list[str]  # What was read, and what was not.


def _from_numpy(array: Any) -> object:
    is_numbers = array.dtype.kind in "iuf"
    return torch.from_numpy(array.astype(array.dtype.newbyteorder("="))) if is_numbers else array


def _content(file: Path) -> object:
    if file.suffix.lower() == ".safetensors":
        return importlib.import_module("safetensors.torch").load(file.read_bytes())
    if file.suffix.lower() not in (".npy", ".npz"):
        return torch.load(file, map_location="cpu", weights_only=True)
    arrays = importlib.import_module("numpy").load(file, allow_pickle=False)
    if isinstance(arrays, Mapping):
        return {name: _from_numpy(array) for name, array in arrays.items()}
    return _from_numpy(arrays)


def _is_numbers(content: object) -> bool:
    if isinstance(content, list | tuple):
        return all(map(_is_numbers, content))
    return isinstance(content, int | float) or (isinstance(content, Tensor) and content.ndim == 0)


def _flatten(content: object, path: tuple[str, ...] = ()) -> Iterator[tuple[str, object]]:
    """Each value under its dotted path. A list of numbers, nested or not, is one value."""
    if isinstance(content, list | tuple) and not _is_numbers(content):
        content = dict(enumerate(content))
    if isinstance(content, Mapping):
        for key, value in content.items():
            yield from _flatten(value, (*path, str(key)))
    elif content is not None:
        yield ".".join(path), content


def _read(file: Path) -> dict[str, object]:
    try:
        found = [*_flatten(_content(file))]
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise UnusableFile(error.strerror) from error
    except ModuleNotFoundError as error:
        package = str(error.name).partition(".")[0]
        raise UnusableFile(f"reading it needs a package: pip install {package}") from error
    except Exception as error:  # What a reader raises depends on the bytes.
        raise UnusableFile(
            "it is damaged, or holds pickled objects, which could run code, or is neither from "
            "torch.save nor named as the .npy, .npz or .safetensors file that it is. Save NumPy's "
            "arrays and numbers with numpy.savez(file, scores=..., lengths=...)"
        ) from error
    if len(entries := dict(found)) < len(found):
        raise UnusableFile(f"two of its entries have one name: {[name for name, _ in found]}")
    return entries


def _is_dense(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_nested and not tensor.is_meta


def _holds_integers(value: object) -> bool:
    if isinstance(value, list | tuple):
        return bool(value) and all(map(_holds_integers, value))
    if isinstance(value, Tensor):
        return not (value.is_floating_point() or value.is_complex() or value.dtype == torch.bool)
    return type(value) is int


def _holds_whole_numbers(value: object) -> bool:
    """Lengths may have been saved as floats."""
    if isinstance(value, list | tuple):
        return bool(value) and all(map(_holds_whole_numbers, value))
    if isinstance(value, Tensor) and value.is_floating_point() and _is_dense(value):
        return bool(value.double().frac().eq(0).all())
    return _holds_integers(value) or (isinstance(value, float) and value.is_integer())


def _scores(entries: dict[str, object], key: str | None) -> tuple[str, Tensor]:
    if key is None:
        tensors = [(name, each) for name, each in entries.items() if isinstance(each, Tensor)]
        floating = [name for name, each in tensors if each.is_floating_point() and each.ndim]
        key = floating[0] if len(floating) == 1 and "scores" not in entries else "scores"
        if key not in entries and not floating:
            kinds = {n: str(getattr(v, "dtype", type(v).__name__)) for n, v in entries.items()}
            raise UnusableFile(f"it holds no floating-point tensor with a row, only {kinds}")
    if key not in entries:
        raise UnusableFile(f"it has no entry {key!r}. Choose one with --key: {[*entries]}")
    scores = entries[key]
    if not (isinstance(scores, Tensor) and scores.is_floating_point()):
        kind = getattr(scores, "dtype", type(scores).__name__)
        raise UnusableFile(f"{key!r} must be a floating-point tensor, but is {kind}")
    if not _is_dense(scores):
        raise UnusableFile(f"{key!r} must be a dense tensor with data")
    if scores.ndim == 0 or scores.numel() == 0:
        raise UnusableFile(f"{key!r} must hold a row, but has shape {[*scores.shape]}")
    return key, scores.detach()


def _for_each_row(name: str, value: object, rows: torch.Size) -> Tensor:
    """As float64, in which no integer wraps."""
    try:
        values = torch.as_tensor(value, dtype=torch.float64).to_dense().cpu()
    except (TypeError, ValueError, RuntimeError, OverflowError):
        values = None
    if values is None or not _holds_integers(value):
        raise UnusableFile(f"{name!r} must be an integer, or a tensor or even list of integers")
    if values.numel() == 1:
        return values.view(1).expand(rows.numel())
    sizes = zip(values.shape, rows, strict=True)
    if values.ndim != len(rows) or any(size not in (1, wanted) for size, wanted in sizes):
        raise UnusableFile(
            f"{name!r} has shape {[*values.shape]}. It must be one number, or have a dimension for "
            f"each leading dimension of the scores, {[*rows]}, of that size or 1"
        )
    return values.expand(rows).flatten()


def _names_of_windows(
    entries: dict[str, object], scores_name: str, options: dict[str, str | None]
) -> dict[str, str]:
    """The entries that are the lengths and the starts, where there are any."""
    names, unsettled = {}, []
    for role, option in options.items():
        name = "".join([*scores_name.rpartition(".")[:2], role]) if option is None else option
        if name in entries:
            names[role] = name
        elif option is None:
            unsettled.append(role)
        elif option != NO_ENTRY:
            raise UnusableFile(f"it has no entry {name!r}. Choose one with --{role}: {[*entries]}")
    settled = options.keys() - unsettled
    doubts = [
        name
        for name, value in entries.items()
        if name not in (scores_name, *names.values())
        and name.rpartition(".")[2] not in settled  # Those of another layer's scores.
        and _holds_whole_numbers(value)
    ]
    if doubts and unsettled:
        flags = " and ".join(f"--{role}" for role in unsettled)
        raise UnusableFile(
            f"the integers in {doubts} may be the rows' {' or '.join(unsettled)}. Pass {flags} "
            f"with the name of an entry, or with {NO_ENTRY!r}"
        )
    return names


def load(
    file: Path,
    key: str | None = None,
    lengths_key: str | None = None,
    starts_key: str | None = None,
) -> SavedScores:
    entries = _read(file)
    key, scores = _scores(entries, key)
    names = _names_of_windows(entries, key, {"lengths": lengths_key, "starts": starts_key})
    rows, width = scores.shape[:-1], scores.shape[-1]
    read = {role: _for_each_row(name, entries[name], rows) for role, name in names.items()}
    starts = read.get("starts", torch.zeros(rows.numel(), dtype=torch.float64))
    lengths = read.get("lengths", width - starts).clamp(min=0)
    if "lengths" in read:  # Servers give padding rows lengths of 0 and below, and any start.
        starts = torch.where(lengths > 0, starts, starts.clamp(0, width))
    if outside := ((starts < 0) | (starts + lengths > width)).nonzero().flatten().tolist():
        start, length = int(starts[outside[0]]), int(lengths[outside[0]])
        raise UnusableFile(
            f"by {[*names.values()]}, row {outside[0]} has {length} scores from column {start}, "
            f"which is outside the {width} columns. A length counts from its row's start"
        )

    notes = [f"{role} from {name!r}" for role, name in {"scores": key, **names}.items() if name]
    if "lengths" not in names:
        notes.append("no lengths were read, so every row runs to the last column")
    if scores.dtype not in (torch.float32, torch.bfloat16, torch.float16):
        notes.append(f"the file's {scores.dtype} scores are ranked as torch.float32")
        scores = scores.float()
    if unused := [name for name in entries if name not in (key, *names.values())]:
        notes.append(f"unused: {unused}")
    # Rows that shared their memory would stay in the cache for us, and not for torch.topk.
    scores = scores.reshape(-1, width).contiguous()
    return SavedScores(scores, lengths.int(), starts.int() if "starts" in names else None, notes)
