"""Reads a file from torch, NumPy or safetensors into named entries. No file can run code."""

import importlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor


class UnusableFile(Exception):
    pass


def _from_numpy(array: Any) -> object:
    """A tensor, or the array itself if torch has no such type."""
    if array.dtype.kind not in "biuf" or array.dtype.itemsize > 8:
        return array
    return torch.from_numpy(array.astype(f"={array.dtype.kind}{array.dtype.itemsize}"))


class _PickledDtype:
    """Takes the place of `numpy.dtype`, whose own unpickling trusts the file with raw memory."""

    def __init__(self, code: str, *_: object) -> None:
        self.code = code

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.code = state[1] + self.code  # The byte order.

    def read(self, data: bytes) -> Any:
        return importlib.import_module("numpy").frombuffer(data, self.code)


class _PickledArray:
    """Takes the place of `numpy.ndarray`, for the same reason."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, dtype, is_fortran, data = state
        self.value = _from_numpy(dtype.read(data).reshape(shape, order="F" if is_fortran else "C"))


# What the NumPy arrays and numbers in a file from torch.save refer to, in NumPy 1 and 2.
_NUMPY_NAMES: list[Any] = [
    (bytes, "builtins.bytes"),
    (_PickledDtype, "numpy.dtype"),
    (_PickledArray, "numpy.ndarray"),
    *((_PickledArray, f"numpy.{core}.multiarray._reconstruct") for core in ("core", "_core")),
    *(
        (lambda dtype, data: dtype.read(data).item(), f"numpy.{core}.multiarray.scalar")
        for core in ("core", "_core")
    ),
]


def _load_torch(file: Path) -> object:
    with torch.serialization.safe_globals(_NUMPY_NAMES):
        return torch.load(file, map_location="cpu", weights_only=True)


def _load_numpy(file: Path) -> object:
    with file.open("rb") as stream:
        content = importlib.import_module("numpy").load(stream, allow_pickle=False)
        if isinstance(content, Mapping):
            return {name: _from_numpy(array) for name, array in content.items()}
        return _from_numpy(content)


def _load_safetensors(file: Path) -> object:
    return importlib.import_module("safetensors.torch").load(file.read_bytes())


# Each reader comes with what to say of a file that it cannot read.
_Format = tuple[Callable[[Path], object], str]
_TORCH: _Format = (
    _load_torch,
    "is not a file from torch.save that holds only tensors, arrays, dicts, lists and numbers. "
    "The name of another kind of file must end in .npy, .npz or .safetensors",
)
_NUMPY: _Format = (
    _load_numpy,
    "is not a whole NumPy file of plain arrays. A dict or a ragged list in one is a pickle, "
    "which could run code: save with numpy.savez(file, scores=..., lengths=...)",
)
_BY_SUFFIX: dict[str, _Format] = {
    ".npy": _NUMPY,
    ".npz": _NUMPY,
    ".safetensors": (_load_safetensors, "is not a whole safetensors file"),
}


def _is_numbers(content: object) -> bool:
    if isinstance(content, list | tuple):
        return all(map(_is_numbers, content))
    return isinstance(content, int | float) or (isinstance(content, Tensor) and content.ndim == 0)


def _entries(content: object, path: tuple[str, ...] = ()) -> Iterator[tuple[str, object]]:
    if isinstance(content, Mapping):
        for key, value in content.items():
            yield from _entries(value, (*path, str(key)))
    elif isinstance(content, list | tuple) and not _is_numbers(content):
        yield from _entries(dict(enumerate(content)), path)
    else:
        yield ".".join(path), content.value if isinstance(content, _PickledArray) else content


def read(file: Path) -> dict[str, object]:
    """Each value under its dotted path, such as `layers.0.scores`.

    Arrays become tensors. A list of numbers, nested or not, is one value.
    """
    load, complaint = _BY_SUFFIX.get(file.suffix.lower(), _TORCH)
    try:
        found = list(_entries(load(file)))
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise UnusableFile(error.strerror) from error
    except ModuleNotFoundError as error:
        package = str(error.name).partition(".")[0]
        raise UnusableFile(f"reading it needs a package: pip install {package}") from error
    except Exception as error:  # What a reader raises depends on the bytes.
        raise UnusableFile(complaint) from error
    entries: dict[str, object] = {}
    for name, value in found:
        if name in entries:
            raise UnusableFile(f"two of its entries have the name {name!r}")
        entries[name] = value
    return entries
