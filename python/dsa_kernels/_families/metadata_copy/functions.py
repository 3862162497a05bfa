"""Copies a step's attention metadata into the buffers that captured graphs read."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from torch import Tensor

from dsa_kernels import _check, _runtime
from dsa_kernels._runtime.errors import wrong_type


class Metadata(NamedTuple):
    """The int32 tensors of one attention backend. A field that the source lacks is not copied."""

    cache_seqlens: Tensor
    cu_seqlens_k: Tensor
    page_table: Tensor
    dsa_cache_seqlens: Tensor
    dsa_cu_seqlens_k: Tensor
    seqlens_expanded: Tensor | None = None
    real_page_table: Tensor | None = None
    flashmla_num_splits: Tensor | None = None
    flashmla_metadata: Tensor | None = None


_FIELD_COUNT = len(Metadata._fields)
_REQUIRED_COUNT = _FIELD_COUNT - len(Metadata._field_defaults)


def _is_metadata(value: object) -> bool:
    return isinstance(value, (tuple, list)) and len(value) == _FIELD_COUNT


def _flatten(destinations: Sequence[Metadata]) -> tuple[list[Tensor], int]:
    """The tensors of the fields that every destination has, in turn, and a bit for each such."""
    if isinstance(destinations, Metadata) or not hasattr(destinations, "__iter__"):
        raise wrong_type("destinations", "a list of Metadata", destinations)
    destinations = [*destinations]
    for index, destination in enumerate(destinations):
        if not _is_metadata(destination):
            raise wrong_type(f"destinations[{index}]", "a Metadata", destination)
    tensors: list[Tensor] = []
    fields = (1 << _FIELD_COUNT) - 1
    for index, field in enumerate(zip(*destinations, strict=True)):
        for tensor in field if index >= _REQUIRED_COUNT else ():
            if tensor is None:
                fields ^= 1 << index
                break
        else:
            tensors += field
    return tensors, fields


def _require_live_lengths_fit(source: Metadata, live_lengths: Tensor, page_size: int) -> None:
    """Passes over what the op is about to refuse."""
    source = Metadata(*source)
    for name, tokens_per_column in (("page_table", 1), ("real_page_table", page_size)):
        table = getattr(source, name)
        if isinstance(table, Tensor) and table.dim() == 2 and tokens_per_column >= 1:
            tokens = table.shape[1] * tokens_per_column
            holds = (live_lengths >= 0) & (live_lengths.long() <= tokens)
            expected = f"from 0 to the {tokens} tokens that source.{name} covers"
            _check.require(holds, "live_lengths", live_lengths, expected)


def _copy(
    source: Metadata,
    tensors: list[Tensor],
    fields: int,
    live_lengths: Tensor | None,
    page_size: int,
) -> None:
    if not _is_metadata(source):
        raise wrong_type("source", "a Metadata", source)
    if _check.ENABLED and isinstance(live_lengths, Tensor):
        _require_live_lengths_fit(source, live_lengths, page_size)
    _runtime.call("copy_metadata_flat", *source, tensors, fields, live_lengths, page_size)


def copy_metadata(
    source: Metadata,
    destinations: Sequence[Metadata],
    *,
    live_lengths: Tensor | None = None,
    page_size: int = 1,
) -> None:
    """Copies `source` into the front of each destination, but for element 0 of the `cu_` fields.

    With `live_lengths`, row r of `page_table` stops after `live_lengths[r]` columns, and row r of
    `real_page_table` after the pages of `page_size` tokens that hold as many.
    """
    _copy(source, *_flatten(destinations), live_lengths, page_size)


class BoundMetadataCopy(Protocol):
    def __call__(
        self, source: Metadata, *, live_lengths: Tensor | None = None, page_size: int = 1
    ) -> None: ...


def bind_metadata_copy(destinations: Sequence[Metadata]) -> BoundMetadataCopy:
    """Returns `copy_metadata` with its destinations fixed and kept alive.

    It writes the elements that each destination has now, wherever their storage later moves.
    """
    tensors, fields = _flatten(destinations)
    # Aliases of our own keep their shapes, and the storage alive, if the caller's are reassigned.
    tensors = [*map(Tensor.detach, tensors)]

    def copy(source: Metadata, *, live_lengths: Tensor | None = None, page_size: int = 1) -> None:
        _copy(source, tensors, fields, live_lengths, page_size)

    return copy
