"""Turns a call that is being traced into a small one that our ops take or refuse alike.

`outline` is traced, so each test that it makes of a symbolic size becomes a condition of the
compiled graph, and a later call that would be judged otherwise is traced anew. It leaves free only
the sizes that change from step to step: the rows, and the widths of scores and tables.
"""

from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_scalar

# The number of positional arguments, and each argument's name, kind and description. It holds only
# constants and plain tuples, since it must pass from traced code to a real call.
Outline = tuple[int, tuple[tuple[str, str, Any], ...]]

_ROWS = 2  # Enough to show a row stride.
_WIDTH = 2048  # At least k.
_LARGEST = 2**21  # Every op takes this many rows and columns.

_TABLES = ("page_table", "page_tables", "page_table_size_1")
_HAVE_A_WIDTH = ("input", "score", "scores", *_TABLES)
# Other tensors have a row for each row of the call.
_OWN_ROWS = {
    **dict.fromkeys((*_TABLES, "cos_sin_cache", "k_buffer", "v_buffer"), _ROWS),
    "cu_seqlens_q": _ROWS + 1,
}
_STORE_FIELDS = ("value", "k_buffer", "v_buffer", "cache_loc", "k_scale", "v_scale")


def _sizes(name: str, tensor: Tensor, rows: tuple[int, ...]) -> tuple[int, ...]:
    sizes = []
    for dim, size in enumerate(tensor.shape):
        if dim == 0 and name in _OWN_ROWS:
            sizes.append(_OWN_ROWS[name])
        elif dim < len(rows) and name not in _OWN_ROWS:
            sizes.append(_ROWS if size == rows[dim] else _ROWS + (1 if size > rows[dim] else -1))
        elif name in _HAVE_A_WIDTH:
            # DeepSelect's options for padding matter only in rows that may be narrower than k.
            sizes.append(1 if name == "input" and size < _WIDTH else _WIDTH)
        else:
            sizes.append(int(guard_scalar(size)))
    return tuple(sizes)


def _describe(name: str, value: Any, rows: tuple[int, ...]) -> tuple[str, str, Any]:
    if isinstance(value, Tensor):
        repeats = tuple([1 if stride == 0 else 0 for stride in value.stride()])
        step = 2 if value.dim() and value.stride(-1) > 1 and value.size(-1) > 1 else 1
        return name, "tensor", (value.dtype, value.device, _sizes(name, value, rows), repeats, step)
    if name == "fused_args" and value is not None:
        fields = [each for each in _STORE_FIELDS if hasattr(value, each)]
        return name, "fields", tuple([_describe(f, getattr(value, f), rows) for f in fields])
    return name, "constant", guard_scalar(value) if isinstance(value, (int, float)) else value


def _may_be_one(query: Any, key: Any) -> bool:
    """Some releases of SGLang pass one tensor as both. Traced code cannot read a view's offset."""
    if not (isinstance(query, Tensor) and isinstance(key, Tensor)):
        return False
    bases = [each if each._base is None else each._base for each in (query, key)]
    return bases[0] is bases[1] and query.shape == key.shape


def outline(names: tuple[str, ...], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Outline | str:
    """Or why no small call can stand for this one. The first of `names` gives the rows."""
    given = {**dict(zip(names, args, strict=False)), **kwargs}
    first = given.get(names[0])
    if len(args) > len(names) or not isinstance(first, Tensor):
        return "unfamiliar arguments in compiled code"
    for size in first.shape:
        if size > _LARGEST:
            return "compiled code has a size that may be past a limit"
    if _may_be_one(given.get("q", given.get("query")), given.get("k", given.get("key"))):
        return "compiled code has a query and a key that may be one tensor"
    rows = tuple(first.shape if names[0] == "positions" else first.shape[:1])
    return len(args), tuple([_describe(name, value, rows) for name, value in given.items()])


def _zeros(
    dtype: torch.dtype,
    device: torch.device,
    sizes: tuple[int, ...],
    repeats: tuple[int, ...],
    step: int,
) -> Tensor:
    """Zero is a valid length, position, page and slot."""
    spaced = torch.zeros((*sizes, step), dtype=dtype, device=device)[..., 0]
    pairs = zip(spaced.stride(), repeats, strict=True)
    return spaced.as_strided(sizes, [0 if repeat else stride for stride, repeat in pairs])


def _values(described: tuple[tuple[str, str, Any], ...]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, kind, description in described:
        if kind == "tensor":
            values[name] = _zeros(*description)
        elif kind == "fields":
            values[name] = SimpleNamespace(**_values(description))
        else:
            values[name] = description
    return values


def arguments(outline: Outline) -> tuple[tuple[Any, ...], dict[str, Any]]:
    positional, described = outline
    values = list(_values(described).items())
    return tuple(value for _, value in values[:positional]), dict(values[positional:])
